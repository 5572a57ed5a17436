"""The condition number of a CP decomposition (Breiding and Vannieuwenhoven, 2018).

It is one over the smallest singular value of the Terracini matrix, whose columns are orthonormal
bases of the terms' tangent spaces. That matrix has a row per entry, but its Gram matrix follows
from those of the factors, and each mode needs only one dimension beyond its factor's span.
"""

from math import inf, prod

import numpy as np

from tensorcore_backends import Array

from ..algebra.arrays import Factors, gram, outer_lines, product_without
from ..models import CP
from .generic import count_parameters
from .hosting import has_zero_term, shortest, unit_factors

_MAX_DENSE = 1500
_MAX_EXPLICIT_ENTRIES = 1e7
_MAX_STEPS = 5000
_WINDOW = 30
"""The steps over which the eigenvalue must have settled."""
_FLOOR = 1e-14
_TRUSTED = 1e-8
"""Eigenvalues above this keep half their digits."""


def condition_number(model: CP) -> float:
    """The most by which a small change of the tensor is magnified in its terms; at least 1.

    Orthogonal terms give 1, and terms that can move without changing their sum give infinity. The
    weights play no part. Large models lose precision above 1e6, and count as infinite above 1e7.
    """
    factors, _ = unit_factors(model)
    rank = len(factors[0])
    lines = tuple(
        np.pad(shortest(factor), ((0, 0), (0, int(factor.shape[1] > rank)))) for factor in factors
    )
    shape = [factor.shape[1] for factor in lines]
    if count_parameters(shape, rank) > prod(shape) or has_zero_term(lines):
        return inf
    terracini = _Terracini(lines)
    smallest, floor = terracini.smallest_eigenvalue(), _FLOOR
    if smallest < _TRUSTED and prod(shape) * terracini.size <= _MAX_EXPLICIT_ENTRIES:
        smallest, floor = terracini.smallest_singular_value() ** 2, 1e-29
    return max(float(smallest**-0.5), 1.0) if smallest > floor else inf


class _Terracini:
    """The derivative of the tensor by the lines of all modes, set side by side as (rank, width).

    A line's change along itself only repeats that of the first mode. Those directions are given
    the singular value 1, which the smallest never exceeds.
    """

    def __init__(self, lines: Factors) -> None:
        self.lines, self.rank = lines, len(lines[0])
        self.grams = [gram(factor) for factor in lines]
        ends = np.cumsum([factor.shape[1] for factor in lines])
        self.cuts, self.size = ends[:-1], self.rank * int(ends[-1])

    def _split(self, vectors: Array) -> list[Array]:
        return np.split(vectors.reshape(len(vectors), self.rank, -1), self.cuts, axis=2)

    def _tangent(self, vectors: Array) -> Array:
        first, *others = self._split(vectors)
        across = [
            change - np.vecdot(factor, change)[..., None] * factor
            for change, factor in zip(others, self.lines[1:], strict=True)
        ]
        return np.concatenate([first, *across], axis=2).reshape(vectors.shape)

    def apply_gram(self, vectors: Array) -> Array:
        tangent = self._tangent(vectors)
        changes = self._split(tangent)
        overlaps = [f.conj() @ change.mT for f, change in zip(self.lines, changes, strict=True)]
        images = []
        for mode, (factor, change) in enumerate(zip(self.lines, changes, strict=True)):
            others = [other for other in range(len(changes)) if other != mode]
            coupling = sum(product_without(self.grams, mode, m) * overlaps[m] for m in others)
            images.append(product_without(self.grams, mode) @ change + coupling @ factor)
        image = np.concatenate(images, axis=2).reshape(vectors.shape)
        return self._tangent(image) + vectors - tangent

    def smallest_eigenvalue(self) -> float:
        if self.size > _MAX_DENSE:
            return self._by_iteration()
        return float(np.linalg.eigvalsh(self.apply_gram(np.eye(self.size)))[0])

    def _precondition(self, vectors: Array, inverses: list[Array]) -> Array:
        parts = [
            inverse @ part for inverse, part in zip(inverses, self._split(vectors), strict=True)
        ]
        return self._tangent(np.concatenate(parts, axis=2).reshape(vectors.shape))

    def _by_iteration(self) -> float:
        """Locally optimal conjugate gradients, preconditioned by the modes' own blocks."""
        ridge = 1e-12 * np.eye(self.rank)
        modes = range(len(self.lines))
        inverses = [np.linalg.inv(product_without(self.grams, mode) + ridge) for mode in modes]
        space = self._tangent(np.random.default_rng(0).standard_normal((2, self.size)))
        history = []
        for _ in range(_MAX_STEPS):
            space = np.linalg.qr(space.T).Q.T
            images = self.apply_gram(space)
            values, mixtures = np.linalg.eigh(space.conj() @ images.T)
            best = mixtures[:, 0]
            history.append(float(values[0]))
            if len(history) > _WINDOW and history[-_WINDOW] < (1 + 1e-7) * values[0] + _FLOOR / 10:
                return history[-1]
            step = self._precondition((best @ (images - values[0] * space))[None], inverses)
            space = np.vstack([best @ space, step, best[1:] @ space[1:]])
        raise ValueError(
            f"model is too ill-conditioned for its size ({self.size} parameters in its core): its "
            f"condition number exceeds {abs(history[-1]) ** -0.5:.3g}, where the search ended"
        )

    def smallest_singular_value(self) -> float:
        """From the matrix itself, which keeps the digits that its Gram matrix loses."""
        basis = np.eye(self.size)
        tangent = self._tangent(basis)
        matrix = 0
        for mode, change in enumerate(self._split(tangent)):
            others = outer_lines(self.lines[:mode] + self.lines[mode + 1 :])
            before = prod(factor.shape[1] for factor in self.lines[:mode])
            block = (change.mT @ others).reshape(self.size, change.shape[2], before, -1)
            matrix = matrix + block.swapaxes(1, 2).reshape(self.size, -1)
        return float(np.linalg.svdvals(np.hstack([matrix, basis - tangent]))[-1])
