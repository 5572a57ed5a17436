"""The least-squares problem for one factor: what data forms give and constraints solve."""

from collections.abc import Callable
from typing import NamedTuple

from tensorcore_backends import Array, backend_of, namespace

from .arrays import dot, epsilon, identity, real, tiny


class NormalEquations(NamedTuple):
    """The loss as a function of one factor: a constant plus Σ_i a_iᴴ·gram_i·a_i − 2 Re a_iᴴ·rhs_i.

    Here a_i is row i of the factor, which is held as (members, rank, rows) like `rhs`. `gram` is
    (members, rank, rank, rows), or (members, rank, rank, 1) where all rows share one matrix.
    """

    gram: Array
    rhs: Array

    @property
    def shared(self) -> bool:
        return bool(self.gram.shape[-1] == 1)

    def apply(self, factor: Array) -> Array:
        """Each row times its Gram matrix."""
        return multiply_rows(self.gram, factor)

    def descent(self, factor: Array) -> Array:
        """Half the negative gradient of the loss at `factor`."""
        return self.rhs - self.apply(factor)

    def cost(self, factor: Array) -> Array:
        """The loss at `factor`, less its constant, for each member."""
        return dot(factor, self.apply(factor) - 2 * self.rhs)

    def diagonal(self) -> Array:
        """The curvature along each entry of the factor: (members, rank, rows or 1)."""
        xp = namespace(self.gram)
        return real(xp.linalg.diagonal(xp.permute_dims(self.gram, (0, 3, 1, 2)))).mT

    def inverse(self, shift: Array | float = 0.0) -> Callable[[Array], Array]:
        """A function that solves (gram + diag(shift))·x = b, for many b.

        `shift` broadcasts against `diagonal()`. Singular matrices are damped at rounding level.
        """
        inverses = backend_of(self.gram).invert(self._damped(shift))
        by_row = namespace(inverses).permute_dims(inverses, (0, 2, 3, 1))
        return lambda rhs: multiply_rows(by_row, rhs)

    def minimize(self, factor: Array) -> Array:
        """The least-squares solution. Where it is not unique, one close to `factor`."""
        descent = self.descent(factor)
        backend, (_, rank, rows) = backend_of(descent), factor.shape
        if not self.shared:
            return factor + backend.solve(self._damped(0.0), descent.mT[..., None])[..., 0].mT
        # LAPACK's triangular solves are slow for many right-hand sides; a product is not.
        matrices = damped(self.gram[..., 0])
        if rows > rank:
            return factor + backend.invert(matrices) @ descent
        return factor + backend.solve(matrices, descent)

    def _damped(self, shift: Array | float) -> Array:
        """(members, rows or 1, rank, rank) matrices that are safely positive definite."""
        matrices = namespace(self.gram).permute_dims(self.gram, (0, 3, 1, 2))
        return damped(matrices, shift if isinstance(shift, float) else shift.mT[..., None])


def damped(matrices: Array, shift: Array | float = 0.0) -> Array:
    """Positive semidefinite matrices plus `shift`·I, made definite by a rounding-level raise."""
    unit = identity(matrices.shape[-1], matrices)
    return matrices + (4 * unit.shape[0] * epsilon(unit) * matrices + (tiny(unit) + shift)) * unit


def multiply_rows(matrices: Array, factor: Array) -> Array:
    """(members, rank, rank, rows or 1) matrices times the rows of a factor."""
    if matrices.shape[-1] == 1:
        return matrices[..., 0] @ factor
    return namespace(factor).sum(matrices * factor[:, None, ...], axis=2)
