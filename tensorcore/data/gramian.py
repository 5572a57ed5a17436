"""The Gauss-Newton system of a CP model on complete data, solved without touching the data.

Its matrix depends on the factors' Gram matrices alone. A mode couples to the others only within
the span of its own factor; outside that span the system is block diagonal. So the coupled part has
about order·rank² unknowns whatever the tensor's size, and all modes fit in one stacked array.
"""

from collections.abc import Sequence
from functools import partial
from math import prod
from operator import matmul
from typing import NamedTuple

from tensorcore_backends import Array, backend_of, namespace

from ..algebra.arrays import (
    Factors,
    conj,
    epsilon,
    identity,
    product_without,
    real,
    tiny,
)
from ..algebra.krylov import conjugate_gradient
from ..algebra.subspace import widened

DIRECT = 110
"""Up to so many unknowns, factorizing is faster than iterating."""
TOLERANCE = 1e-2
"""How far conjugate gradients shrink the residual. The next step corrects the rest."""


class Gramian(NamedTuple):
    """The damped matrix JᴴJ + λD. Arrays are stacked by mode along axis 1."""

    bases: tuple[Array | None, ...]
    """Orthonormal columns that span each factor; None where the mode is short enough as it is."""
    coordinates: Array
    """The factors in those bases, padded to one width."""
    blocks: Array
    """The diagonal blocks: the product of the other modes' Gram matrices, plus the damping."""
    shift: Array
    """The diagonal of the damping."""
    inverses: Array
    couplings: Array
    """At (n, m), the product of the Gram matrices but for those two; zero where n = m."""

    @classmethod
    def at(cls, factors: Factors, damping: Array) -> "Gramian":
        """`damping` is λ for each member, relative to the curvature."""
        backend = backend_of(factors[0])
        xp, rank, modes = backend.xp, factors[0].shape[1], range(len(factors))
        bases, lines = zip(*map(_span, factors), strict=True)
        coordinates = _stack(lines)
        stacked = conj(coordinates) @ coordinates.mT
        grams = [stacked[:, mode, ...] for mode in modes]
        zero = xp.zeros_like(grams[0])
        pairs = [zero if n == m else product_without(grams, n, m) for n in modes for m in modes]
        couplings = xp.reshape(xp.stack(pairs, axis=1), (-1, len(modes), len(modes), rank, rank))
        blocks = xp.stack([product_without(grams, mode) for mode in modes], axis=1)
        curvature = real(xp.linalg.diagonal(blocks))
        typical = xp.sum(curvature, axis=-1, keepdims=True) / rank
        relative = damping[:, None, None] + 4 * rank * epsilon(blocks)
        shift = relative * (curvature + typical) + tiny(blocks)
        blocks = blocks + shift[..., None] * identity(rank, blocks)
        return cls(bases, coordinates, blocks, shift, backend.invert(blocks), couplings)

    def solve(self, descents: Factors, limit: int) -> Factors:
        """The step for these right-hand sides, with at most `limit` conjugate gradients."""
        spanned = list(zip(descents, self.bases, strict=True))
        inside = _stack([g if basis is None else g @ conj(basis) for g, basis in spanned])
        if prod(inside.shape[1:]) <= DIRECT:
            coupled = self._solve_directly(inside)
        else:
            smooth = partial(matmul, self.inverses)
            coupled = conjugate_gradient(self._apply, smooth, inside, limit, TOLERANCE)
        steps = []
        for mode, (descent, basis) in enumerate(spanned):
            if basis is None:
                steps.append(coupled[:, mode, :, : descent.shape[2]])
                continue
            part = (slice(None), mode, slice(None), slice(basis.shape[2]))
            outside = descent - inside[part] @ basis.mT
            steps.append(self.inverses[:, mode, ...] @ outside + coupled[part] @ basis.mT)
        return tuple(steps)

    def _solve_directly(self, rhs: Array) -> Array:
        """Through the matrix of `_apply`, its rows and columns both (mode, component, position)."""
        backend, (members, order, _, width) = backend_of(rhs), rhs.shape
        xp, lines = backend.xp, self.coordinates
        couplings = xp.permute_dims(self.couplings, (0, 1, 3, 2, 4))[:, :, :, None, :, :, None]
        overlaps = (
            couplings * xp.permute_dims(conj(lines), (0, 2, 1, 3))[:, None, :, None, :, None, :]
        )
        matrix = overlaps * lines.mT[:, :, None, :, None, :, None]
        same = (
            identity(order, rhs)[:, None, None, :, None, None]
            * identity(width, rhs)[:, None, None, :]
        )
        matrix = matrix + same * self.blocks[:, :, :, None, None, :, None]
        size = prod(rhs.shape[1:])
        flat = backend.solve(
            xp.reshape(matrix, (members, size, size)), xp.reshape(rhs, (members, size, 1))
        )
        return xp.reshape(flat, rhs.shape)

    def _apply(self, step: Array) -> Array:
        overlaps = conj(self.coordinates) @ step.mT
        mixing = namespace(step).sum(self.couplings * overlaps[:, None, ...], axis=2)
        return self.blocks @ step + mixing @ self.coordinates


def _span(factor: Array) -> tuple[Array | None, Array]:
    _, rank, rows = factor.shape
    if rows <= 2 * rank + 8:
        return None, factor
    basis, triangle = namespace(factor).linalg.qr(factor.mT)
    return basis, triangle.mT


def _stack(lines: Sequence[Array]) -> Array:
    width = max(array.shape[2] for array in lines)
    return namespace(lines[0]).stack([widened(array, width) for array in lines], axis=1)
