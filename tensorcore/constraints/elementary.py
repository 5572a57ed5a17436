"""The constraints that merge with each other: bounds, zeros, shapes and penalties."""

import math
import numbers
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from tensorcore_backends import Array

from ..errors import check_integer, check_nonnegative
from .base import Constraint, host_copy
from .terms import Shape, Terms


class Nonnegative(Constraint):
    """Every entry is at least zero."""

    needs_real = by_row = True

    def add_to(self, terms: Terms) -> Terms:
        return replace(terms, lower=max(terms.lower, 0.0))


@dataclass(frozen=True, eq=False, repr=False)
class Bounded(Constraint):
    """Every entry lies from `lo` to `hi`. Either may be None or infinite.

    A bound other than zero fixes the factor's scale, and holds the free modes' columns to norm ≤ 1.
    """

    needs_real = by_row = True

    lo: float | None = None
    hi: float | None = None

    def __post_init__(self) -> None:
        lo, hi = _check_bound("lo", self.lo, -math.inf), _check_bound("hi", self.hi, math.inf)
        if not lo < hi:
            raise ValueError(f"Bounded needs lo < hi, got lo={lo} and hi={hi}")
        self._settle(lo=lo, hi=hi)

    def add_to(self, terms: Terms) -> Terms:
        lo, hi = self.arguments()
        return replace(terms, lower=max(terms.lower, lo), upper=min(terms.upper, hi))


def _check_bound(name: str, value: Any, default: float) -> float:
    if value is None:
        return default
    if isinstance(value, bool) or not isinstance(value, numbers.Real):
        raise TypeError(f"{name} must be a real number or None, got {value!r}")
    return float(value)


@dataclass(frozen=True, eq=False, repr=False)
class Zeros(Constraint):
    """The entries where `mask` (rows × rank) is true are zero. Components keep the mask's order."""

    mask: Array

    def __post_init__(self) -> None:
        mask = host_copy("mask", self.mask)
        if not np.isin(mask, (0, 1)).all():
            raise ValueError("mask must hold booleans, True where an entry is held at zero")
        self._settle(mask=host_copy("mask", mask != 0))

    def add_to(self, terms: Terms) -> Terms:
        if self.mask.shape != (terms.rows, terms.rank):
            raise ValueError(
                f"the mask of Zeros has shape {self.mask.shape} but must have the factor's, "
                f"{(terms.rows, terms.rank)}"
            )
        held = self.mask.T if terms.zeros is None else self.mask.T | terms.zeros
        return replace(terms, zeros=np.ascontiguousarray(held))


class Unimodal(Constraint):
    """Each column rises to one peak and then falls. It may be flat in places, or negative."""

    needs_real = True

    def add_to(self, terms: Terms) -> Terms:
        # A monotone column is unimodal already.
        return replace(terms, shape=max(terms.shape, Shape.UNIMODAL))


@dataclass(frozen=True, eq=False, repr=False)
class Monotone(Constraint):
    """Each column never falls, or with `increasing=False` never rises."""

    needs_real = True

    increasing: bool = True

    def __post_init__(self) -> None:
        if not isinstance(self.increasing, (bool, np.bool_)):
            raise TypeError(f"increasing must be True or False, got {self.increasing!r}")

    def add_to(self, terms: Terms) -> Terms:
        shape = Shape.INCREASING if self.increasing else Shape.DECREASING
        if terms.shape not in (Shape.ANY, Shape.UNIMODAL, shape):
            raise ValueError("Monotone is given in both directions; keep one")
        return replace(terms, shape=shape)


@dataclass(frozen=True, eq=False, repr=False)
class Penalty(Constraint):
    """A term added to the loss Σ w·|x − m|². The free modes' columns are held to norm ≤ 1."""

    strength: float

    def __post_init__(self) -> None:
        self._settle(strength=check_nonnegative("strength", self.strength))


class L1(Penalty):
    """Adds strength·Σ|a| over the factor's entries, which makes the small ones exactly zero."""

    by_row = True

    def add_to(self, terms: Terms) -> Terms:
        return replace(terms, l1=terms.l1 + self.strength)


class Ridge(Penalty):
    """Adds strength·Σ|a|² over the factor's entries, which keeps components from diverging."""

    by_row = True

    def add_to(self, terms: Terms) -> Terms:
        return replace(terms, ridge=terms.ridge + self.strength)


@dataclass(frozen=True, eq=False, repr=False)
class Smooth(Penalty):
    """Adds strength·Σ|d|² over the differences d of the given `order` down each column."""

    order: int = 2

    def __post_init__(self) -> None:
        super().__post_init__()
        self._settle(order=check_integer("order", self.order))

    def add_to(self, terms: Terms) -> Terms:
        if terms.rows <= self.order:
            raise ValueError(
                f"Smooth of order {self.order} needs more than {self.order} rows, but the mode "
                f"has {terms.rows}; lower the order, or smooth only the longer modes"
            )
        added = ((self.strength, self.order),) if self.strength else ()
        return replace(terms, roughness=terms.roughness + added)
