"""One factor of full column rank: the 2×2 minors single out the rank-one matrices in a span.

The fibres span E = (A ⊙ B) W⁻¹. The minors of the matrices E w are linear in V = w wᵀ; call that
map P. Where C₂(A) ⊙ C₂(B) has full column rank, its null space is {W Λ Wᵀ}, a tensor with three
factors of full rank (De Lathauwer, 2006). Minors that touch a missing fibre are left out
(Sørensen and De Lathauwer, 2019).

P is never formed. For two rows X and Y of E, on the columns that both have, the minors are the
entries of X V Yᵀ − Y V Xᵀ, so PᴴP is a sum of Kronecker products of small Gram matrices.
"""

from collections.abc import Iterator
from math import comb

import numpy as np

from tensorcore_backends import Array

from ...algebra.arrays import Factors, adjoint, squared_norms
from .eigenspaces import first_factor
from .pattern import overlaps
from .pencil import split_rank_one
from .subspaces import gram_null_lines

MAX_RANK = 64
_BLOCK_ENTRIES = 2**20
_AMBIGUOUS = (
    "the 2×2 minors leave a null space larger than the rank: too few observed 2×2 patterns are "
    "independent, or the decomposition is not unique"
)


def compound_obstacle(squares: int, rank: int) -> str | None:
    """Why so many 2×2 patterns cannot do for this rank, if they cannot."""
    if squares < comb(rank, 2):
        return f"too few observed 2×2 patterns: {squares}, where rank {rank} needs {comb(rank, 2)}"
    if rank > MAX_RANK:
        return f"rank {rank} is beyond the size limit of the compound variant, rank {MAX_RANK}"
    return None


def compound_cost(rows: int, columns: int, rank: int) -> float:
    rows, columns = sorted((rows, columns))
    pairs = min(comb(rows, 2), _pair_limit(rows, rank))
    return pairs * (8 * columns * rank**2 + 4 * rank**4) + 10 * comb(rank + 1, 2) ** 3


def compound_factors(core: Array, rank: int, rng: np.random.Generator) -> Factors:
    """The factors of a complete (rows, columns, rank) tensor."""
    basis, triangle = np.linalg.qr(core.reshape(-1, rank))
    unmixing = rank_one_mixtures(basis.reshape(core.shape), np.ones(core.shape[:2], bool), rng)
    lines = split_rank_one((basis @ unmixing).T, core.shape[:2])
    return *lines, np.linalg.solve(unmixing, triangle)


def rank_one_mixtures(basis: Array, fibres: Array, rng: np.random.Generator) -> Array:
    """W such that each matrix `basis @ W[:, r]` has rank one where `fibres` is true."""
    minors = Minors(basis, fibres, rng)
    null = gram_null_lines(minors.gram(), basis.shape[2], _AMBIGUOUS, minors.apply)
    return first_factor(minors.unpack(null).transpose(1, 2, 0), rng)


def _pair_limit(rows: int, rank: int) -> int:
    """Enough pairs of rows for ten times the equations needed, and to average noise."""
    return max(10 * comb(rank, 2), 8 * rows)


class Minors:
    """P for a (rows, columns, rank) basis of unit matrices. It acts on packed upper triangles."""

    def __init__(self, basis: Array, fibres: Array, rng: np.random.Generator) -> None:
        if len(fibres) > fibres.shape[1]:
            basis, fibres = basis.swapaxes(0, 1), fibres.T
        self.basis, self.fibres, self.rank = basis, fibres, basis.shape[2]
        self.upper = np.triu_indices(self.rank)
        # These make the packed coordinates orthonormal.
        self.weights = np.where(self.upper[0] == self.upper[1], 0.5, 0.5**0.5)
        self.pairs = self._row_pairs(rng)
        self.scale = 1.0

    def _row_pairs(self, rng: np.random.Generator) -> Array:
        """The pairs that hold a 2×2 pattern or, of very many, a sample that favours the strong."""
        pairs = np.argwhere(overlaps(self.fibres) > 1)
        strengths = np.sqrt(squared_norms(self.basis)) * self.fibres
        shared = (strengths @ strengths.T)[tuple(pairs.T)]
        lottery = np.argsort(-shared / rng.exponential(size=len(pairs)))
        return pairs[lottery[: _pair_limit(len(self.fibres), self.rank)]]

    def _blocks(self, entries_per_pair: int) -> Iterator[Array]:
        """[X Y] for some pairs at a time, zero in the columns that either row lacks."""
        step = max(_BLOCK_ENTRIES // (entries_per_pair + 2 * self.basis[0].size), 1)
        for start in range(0, len(self.pairs), step):
            first, second = self.pairs[start : start + step].T
            both = np.concatenate([self.basis[first], self.basis[second]], axis=2)
            both *= (self.fibres[first] & self.fibres[second])[:, :, None]
            yield both

    def gram(self) -> Array:
        """PᴴP, scaled so that its rounding errors are those of a matrix of norm 1."""
        rank, size = self.rank, self.rank**2
        total, scale = np.zeros((size, size), self.basis.dtype), 0.0
        for both in self._blocks(size):
            xx, xy, yx, yy = (
                quarter.reshape(-1, size)
                for half in np.split(adjoint(both) @ both, 2, axis=1)
                for quarter in np.split(half, 2, axis=2)
            )
            total += np.vstack([xx, -xy]).T @ np.vstack([yy, yx])
            scale += xx[:, :: rank + 1].real.sum(axis=1) @ yy[:, :: rank + 1].real.sum(axis=1)
        # The floor keeps patterns that hold nothing but rounding errors from being scaled up.
        self.scale = max(scale / size, 1e-12)
        half = self.pack(total.reshape((rank,) * 4).swapaxes(1, 2))
        return self.pack(half.transpose(2, 0, 1)).T / self.scale

    def apply(self, lines: Array) -> Array:
        """`gram()` times each line, by way of the minors themselves."""
        matrices = self.unpack(lines)[:, None]
        total = np.zeros_like(matrices[:, 0])
        for both in self._blocks(4 * self.rank**3):
            x, y = np.split(np.linalg.qr(both, mode="r"), 2, axis=2)
            products = x @ matrices @ y.mT
            total += (adjoint(x) @ (products - products.mT) @ y.conj()).sum(axis=1)
        return self.pack(total) / self.scale

    def pack(self, matrices: Array) -> Array:
        rows, columns = self.upper
        return (matrices[..., rows, columns] + matrices[..., columns, rows]) * self.weights

    def unpack(self, lines: Array) -> Array:
        matrices = np.zeros((len(lines), self.rank, self.rank), lines.dtype)
        matrices[:, *self.upper] = lines * self.weights
        return matrices + matrices.mT
