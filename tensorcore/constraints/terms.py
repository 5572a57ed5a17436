"""All that one mode's constraints ask for, merged so that one rule can serve it jointly."""

import math
from dataclasses import dataclass, replace
from enum import IntEnum

import numpy as np

from tensorcore_backends import Array

from .rule import Traits


class Shape(IntEnum):
    """How a column's entries are ordered."""

    ANY = 0
    UNIMODAL = 1
    INCREASING = 2
    DECREASING = 3


@dataclass(frozen=True, eq=False)
class Terms:
    """The size of a factor, and the bounds and penalties on it."""

    rows: int
    rank: int
    dtype: str
    lower: float = -math.inf
    upper: float = math.inf
    zeros: Array | None = None
    """(rank, rows), true where an entry is held at zero."""
    shape: Shape = Shape.ANY
    l1: float = 0.0
    ridge: float = 0.0
    roughness: tuple[tuple[float, int], ...] = ()
    """The strength and the order of each penalty on differences."""
    ball: bool = False
    """Columns are held to norm ≤ 1."""
    unit: float = 1.0
    """What the data were divided by."""
    share: float = 1.0
    """What this factor is divided by."""

    @property
    def is_complex(self) -> bool:
        return self.dtype.startswith("complex")

    @property
    def has_bounds(self) -> bool:
        return self.lower > -math.inf or self.upper < math.inf

    def traits(self) -> Traits:
        sized = any(0 < abs(bound) < math.inf for bound in (self.lower, self.upper))
        by_position = self.zeros is not None and bool((self.zeros != self.zeros[0]).any())
        return Traits(
            penalized=sized or bool(self.l1 or self.ridge or self.roughness),
            fixes_scale=sized,
            fixes_sign=self.lower != -self.upper or self.shape != Shape.ANY,
            by_position=by_position,
            fixes_order=by_position,
            convex=self.shape != Shape.UNIMODAL,
        )

    def rescaled(self, unit: float, share: float) -> "Terms":
        """The same problem once the data are divided by `unit` and this factor by `share`."""
        ratio = share / unit
        largest = math.sqrt(np.finfo(self.dtype).max)  # erases a factor, and still squares
        return replace(
            self,
            lower=self.lower / share,
            upper=self.upper / share,
            l1=min(self.l1 * ratio / unit, largest),
            ridge=min(self.ridge * ratio * ratio, largest),
            roughness=tuple((min(s * ratio * ratio, largest), k) for s, k in self.roughness),
            unit=unit,
            share=share,
        )

    def real_array(self, values: Array) -> Array:
        """Real `values` in the fit's precision."""
        with np.errstate(over="ignore"):
            return np.array(values, np.finfo(self.dtype).dtype)

    def inward(self, lower: Array, upper: Array) -> tuple[Array, Array]:
        """Bounds in the fit's precision, rounded so that they admit nothing new."""
        low, high = self.real_array(lower), self.real_array(upper)
        return (
            np.where(low < np.asarray(lower), np.nextafter(low, high), low),
            np.where(high > np.asarray(upper), np.nextafter(high, low), high),
        )

    def allowed(self) -> Array | None:
        """(rank, rows): 0 where an entry is held at zero and 1 elsewhere."""
        return None if self.zeros is None else self.real_array(~self.zeros)

    def require_tall(self, name: str) -> None:
        if self.rows < self.rank:
            raise ValueError(
                f"{name} needs at least as many rows as components, but there are {self.rows} "
                f"rows and {self.rank} components; lower the rank, or constrain a longer mode"
            )

    def lines(self, name: str, matrix: Array) -> Array:
        """The columns of a user's matrix as lines, in the fit's precision."""
        if matrix.shape[0] != self.rows:
            raise ValueError(
                f"{name} has {matrix.shape[0]} rows but the mode has {self.rows}; "
                "give one row for each index of the mode"
            )
        if matrix.dtype.kind == "c" and not self.is_complex:
            raise ValueError(f"{name} is complex but the data are real; fit with a complex dtype")
        return np.array(matrix.T, self.dtype, order="C")
