"""Constraints on factors: `tc.cpd(X, 3, constraints={0: "nonnegative", 1: Smooth(0.1)})`."""

from .base import Constraint
from .basis import Basis, BSpline
from .coherence import Coherence
from .dictionary import Dictionary
from .elementary import L1, Bounded, Monotone, Nonnegative, Ridge, Smooth, Unimodal, Zeros
from .exponential import Exponential
from .fixed import Fixed
from .orthogonal import Orthogonal
from .parametric import Parametric
from .proximal import Proximal
from .simplex import Simplex

__all__ = [
    "L1",
    "BSpline",
    "Basis",
    "Bounded",
    "Coherence",
    "Constraint",
    "Dictionary",
    "Exponential",
    "Fixed",
    "Monotone",
    "Nonnegative",
    "Orthogonal",
    "Parametric",
    "Proximal",
    "Ridge",
    "Simplex",
    "Smooth",
    "Unimodal",
    "Zeros",
]
