"""The leading eigenvectors of a Hermitian operator, on the host."""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from tensorcore_backends import Array

from ..algebra.arrays import adjoint
from ..algebra.subspace import orthonormal
from .starts import normal

OVERSAMPLING = 3
DEPTH = 3
"""How many blocks the space holds before it is cut back to the best one."""
DIRECT = 64
"""Up to so many rows the operator is written out."""


class Effort(NamedTuple):
    tol: float
    """Rounds end once one raises the sum of the eigenvalues by less than this share."""
    rounds: int


ROUGH, PRECISE = Effort(1e-3, 4), Effort(1e-10, 30)


def leading_eigenlines(
    apply: Callable[[Array], Array],
    shape: tuple[int, int],
    complex_: bool,
    rng: np.random.Generator,
    effort: Effort,
) -> tuple[Array, Array]:
    """Orthonormal lines of the given shape, and their eigenvalues, descending.

    Whole blocks find a repeated eigenvalue, which sparse data often have, as often as it occurs.
    """
    (count, rows), width = shape, shape[0] + OVERSAMPLING
    if rows <= max(DIRECT, 2 * DEPTH * width):
        space = np.eye(rows, dtype=complex if complex_ else float)
        return _ritz(space, apply(space), count)
    space = orthonormal(apply(normal(rng, (width, rows), complex_)))
    images = apply(space)
    captured = _ritz(space, images, count)[1].sum()
    for _ in range(effort.rounds):
        for _ in range(DEPTH - 1):
            fresh = _beyond(space, images[-width:], rng)
            space, images = np.vstack([space, fresh]), np.vstack([images, apply(fresh)])
        mixing, values = _ritz(space, images, width)
        space, images = mixing @ space, mixing @ images
        before, captured = captured, values[:count].sum()
        if captured - before <= effort.tol * abs(captured):
            break
    return space[:count], values[:count]


def _ritz(space: Array, images: Array, count: int) -> tuple[Array, Array]:
    values, vectors = np.linalg.eigh(space.conj() @ images.T)
    return vectors.T[::-1][:count], values[::-1][:count]


def _beyond(space: Array, lines: Array, rng: np.random.Generator) -> Array:
    """As many orthonormal lines, that span what `lines` have outside `space`."""
    for _ in range(2):
        lines = lines - (lines @ adjoint(space)) @ space
        sizes, mixing = np.linalg.eigh(lines.conj() @ lines.T)
        # Where the space is invariant already, any other direction will do.
        lost = sizes <= 1e-13 * sizes[-1] + 1e-200
        lines = (mixing.T @ lines) / np.sqrt(np.where(lost, 1, sizes))[:, None]
        lines[lost] = rng.standard_normal((lost.sum(), lines.shape[1])) / lines.shape[1] ** 0.5
    return lines
