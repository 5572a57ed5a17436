"""Rules for what acts on each entry alone: bounds, fixed zeros and the L1 penalty."""

import math
from dataclasses import dataclass
from typing import Any

from tensorcore_backends import Array, backend_of, namespace

from ..algebra.arrays import at_least, conj, dot, is_eager_on_cpu, real, tiny
from ..algebra.equations import NormalEquations, damped
from .ball import shrink, shrink_weighted
from .rule import Unpenalized
from .sweeps import ROUNDS, Columns
from .terms import Terms


@dataclass(frozen=True)
class Box(Unpenalized):
    """Bounds, fixed zeros and an L1 penalty, each None where absent, so that it costs nothing."""

    lower: Array | None
    upper: Array | None
    l1: Array | None
    allowed: Array | None

    @classmethod
    def of(cls, terms: Terms) -> "Box":
        bounds = terms.inward(terms.lower, terms.upper)
        lower, upper = (bound if math.isfinite(bound) else None for bound in bounds)
        return cls(lower, upper, terms.real_array(terms.l1) if terms.l1 else None, terms.allowed())

    def clear(self, values: Array) -> Array:
        """`values` with the fixed zeros in place."""
        return values if self.allowed is None else values * self.allowed

    def clip(self, values: Array) -> Array:
        if self.lower is not None:
            values = namespace(values).maximum(values, self.lower)
        if self.upper is not None:
            values = namespace(values).minimum(values, self.upper)
        return values

    def prox(self, values: Array, curvature: Array) -> Array:
        """The z within the bounds of least curvature·|z − values|² + l1·|z|. Zeros stay zero."""
        if self.l1 is not None:
            size = namespace(values).abs(values)
            kept = at_least(size - self.l1 / (2 * curvature), 0.0)
            values = values * (kept / (size + tiny(size)))
        return self.clip(values)

    def penalty(self, factor: Array) -> Array:
        if self.l1 is None:
            return super().penalty(factor)
        xp = namespace(factor)
        return self.l1 * xp.sum(xp.abs(factor), axis=(1, 2))


@dataclass(frozen=True)
class EntrywiseRule:
    """Column sweeps within a box, or within a cone and the unit ball."""

    box: Box
    ball: bool

    def begin(self, factor: Array) -> tuple[Array, Any]:
        feasible = self.box.clip(self.box.clear(factor))
        return shrink(feasible) if self.ball else feasible, ()

    def update(self, equations: NormalEquations, factor: Array, memory: Any) -> tuple[Array, Any]:
        if jumps := equations.shared and not self.ball and self.box.l1 is None:
            jumped, is_optimum = self._jump(equations, factor)
            if is_eager_on_cpu(factor) and is_optimum:
                return jumped, memory  # here it costs nothing to look
            factor = _better_rows(equations, factor, jumped)
        columns = Columns.of(equations)
        if self.box.allowed is not None:
            # A fixed zero is an entry whose target is zero.
            mixing = columns.mixing * self.box.allowed[:, None, :]
            columns = columns._replace(mixing=mixing, offset=self.box.clear(columns.offset))
        costly = self.ball and not equations.shared
        return columns.sweep(factor, self._solve, 2 if costly or jumps else ROUNDS), memory

    def penalty(self, factor: Array) -> Array:
        return self.box.penalty(factor)

    def _jump(self, equations: NormalEquations, factor: Array) -> tuple[Array, Array]:
        """A feasible factor, and whether it is the optimum: it is if no row meets two bounds.

        Each row's free optimum moves to the bounds that it crosses, its other entries making up.
        """
        backend = backend_of(factor)
        xp, inverse = backend.xp, backend.invert(damped(equations.gram[..., 0]))
        free = factor + inverse @ equations.descent(factor)
        clipped = self.box.clip(self.box.clear(free))
        crossed = clipped != free
        moved = free + inverse @ ((clipped - free) / xp.linalg.diagonal(inverse)[..., None])
        moved = xp.where(crossed, clipped, moved)
        feasible = self.box.clip(self.box.clear(moved))
        single = xp.sum(xp.astype(crossed, xp.int8), axis=1, keepdims=True) <= 1
        return feasible, xp.all(single & (feasible == moved))

    def _solve(self, target: Array, curvature: Array, position: Any) -> Array:
        column = self.box.prox(target, curvature)
        return shrink_weighted(column, curvature) if self.ball else column


def _better_rows(equations: NormalEquations, old: Array, new: Array) -> Array:
    xp = namespace(old)
    slope = equations.descent((old + new) / 2)
    return xp.where(xp.sum(real(conj(new - old) * slope), axis=1, keepdims=True) > 0, new, old)


@dataclass(frozen=True)
class CoreRule:
    """Entrywise constraints on a Tucker core, held as (members, 1, size) in row-major order."""

    box: Box
    ridge: Array
    penalized: bool
    """There is a penalty or a bound, which scale could escape by moving into the factors."""

    def project(self, values: Array) -> Array:
        """The nearest feasible core."""
        return self.box.clip(self.box.clear(values))

    def prox(self, values: Array, curvature: Array | float) -> Array:
        """The feasible z of least Σ curvature·|z − values|² + penalty(z)."""
        curvature = curvature + tiny(values)
        total = curvature + self.ridge
        return self.box.prox(self.box.clear(values) * (curvature / total), total)

    def penalty(self, values: Array) -> Array:
        return self.box.penalty(values) + self.ridge * dot(values, values)
