"""Decompositions by linear algebra alone. They are small, and run on the host."""

from .search import algebraic_start, decompose
from .settings import Algebraic, ConditionError

__all__ = ["Algebraic", "ConditionError", "algebraic_start", "decompose"]
