"""Constraints on factors."""

from .base import Constraint
from .elementary import L1, Bounded, Monotone, Nonnegative, Ridge, Smooth, Unimodal, Zeros

__all__ = [
    "L1",
    "Bounded",
    "Constraint",
    "Monotone",
    "Nonnegative",
    "Ridge",
    "Smooth",
    "Unimodal",
    "Zeros",
]
