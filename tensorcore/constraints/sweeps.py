"""Updating a factor one column at a time, each exactly given the others (HALS)."""

from collections.abc import Callable
from typing import Any, NamedTuple

from tensorcore_backends import Array, backend_of, namespace

from ..algebra.arrays import identity, tiny
from ..algebra.equations import NormalEquations

ROUNDS = 3
"""Passes over the columns in one update."""

ColumnSolver = Callable[[Array, Array, Any], Array]
"""From a target, its curvature and the column's position, the z of least
Σ curvature·|z − target|² + penalty(z). The arrays are (members, 1, rows or 1)."""


class Columns(NamedTuple):
    """Normal equations seen by column: column r's target is offset[r] + mixing[r]·factor."""

    mixing: Array
    offset: Array
    curvature: Array

    @classmethod
    def of(cls, equations: NormalEquations, *, uniform: bool = False) -> "Columns":
        """With `uniform`, all rows get the largest curvature: shorter steps, the same optimum."""
        curvature = equations.diagonal()
        if uniform:
            curvature = namespace(curvature).max(curvature, axis=-1, keepdims=True)
        # An entry with no curvature becomes its own target.
        curvature = curvature + tiny(curvature)
        unit = identity(curvature.shape[1], equations.gram)[..., None]
        mixing = unit - equations.gram / curvature[:, :, None, :]
        return cls(mixing, equations.rhs / curvature, curvature)

    def sweep(self, factor: Array, solve: ColumnSolver, rounds: int = ROUNDS) -> Array:
        """`factor` after `rounds` passes over its columns."""
        backend = backend_of(factor)
        if backend.compiles:
            return self._sweep_in_loop(factor, solve, rounds)
        xp, shared = backend.xp, self.mixing.shape[-1] == 1
        mixing = self.mixing[..., 0] if shared else self.mixing
        columns = []
        for position in range(factor.shape[1]):
            line = (slice(None), slice(position, position + 1), ...)
            weights = mixing[line] if shared else mixing[:, position, ...]
            columns.append((position, line, weights, self.offset[line], self.curvature[line]))
        # Writing into a private copy saves rebuilding the factor for each column.
        factor = factor * 1
        for position, line, weights, offset, curvature in columns * rounds:
            mixed = weights @ factor if shared else xp.sum(weights * factor, axis=1, keepdims=True)
            factor[line] = solve(offset + mixed, curvature, position)
        return factor

    def _sweep_in_loop(self, factor: Array, solve: ColumnSolver, rounds: int) -> Array:
        """The same for a compiler, which has immutable arrays and is slow on long programs."""
        backend, rank = backend_of(factor), factor.shape[1]
        xp = backend.xp

        def advance(state: tuple[Array, Array]) -> tuple[Array, Array]:
            lines, count = state
            position = count % rank
            mixing, offset, curvature = (xp.take(part, position, axis=1) for part in self)
            target = offset + xp.sum(mixing * lines[:, None, ...], axis=2)
            chosen = (xp.arange(rank) == position)[:, None]
            return xp.where(chosen, solve(target, curvature, position), lines), count + 1

        steps = rounds * rank
        start = factor, xp.zeros(1, dtype=xp.int32)
        return backend.repeat(advance, start, steps, lambda state: state[1] == steps)[0]
