"""Checks of a model: whether it is unique, and how sensitive it is."""

from .conditioning import condition_number
from .generic import generic_uniqueness
from .identifiability import uniqueness
from .kruskal import kruskal_rank
from .verdict import Uniqueness

__all__ = ["Uniqueness", "condition_number", "generic_uniqueness", "kruskal_rank", "uniqueness"]
