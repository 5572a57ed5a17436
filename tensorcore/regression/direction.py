"""The best rank-one term of a tensor on the host. A regression needs one for each component."""

import numpy as np

from tensorcore_backends import Array

from ..algebra.arrays import conj, squared_norms, tiny, unit_lines
from ..algebra.dimension_tree import mttkrps
from ..algebra.stored import Stored
from ..algebra.subspace import exact_lines
from ..solvers.starts import normal

RANDOM_STARTS = 23
FIRST_SWEEPS, MOST_SWEEPS = 20, 2000
"""For all starts, and then for the best one."""
SETTLED = 1e-9
"""The change in a unit vector's entries at which sweeps end."""


def leading_term(tensor: Array) -> list[Array]:
    """Its unit vector in each mode, up to a phase, by power iterations from several starts."""
    if tensor.ndim <= 2:
        matrix = np.atleast_2d(tensor)
        left = exact_lines(matrix, 1)[0, 0]
        return [left, unit_lines(left.conj() @ matrix)][2 - tensor.ndim :]
    stored, rng, starts = Stored.of(tensor), np.random.default_rng(0), []
    for mode, rows in enumerate(tensor.shape):
        drawn = normal(rng, (1, RANDOM_STARTS, rows), np.iscomplexobj(tensor))
        starts.append(np.hstack([exact_lines(stored.unfolding(mode), 1), drawn]))
    lines, sizes = _swept(stored, starts, FIRST_SWEEPS)
    lines, _ = _swept(stored, [line[:, [sizes.argmax()]] for line in lines], MOST_SWEEPS)
    return [line[0, 0] for line in lines]


def _swept(tensor: Stored, starts: list[Array], sweeps: int) -> tuple[list[Array], Array]:
    """Where (1, starts, rows) lines end, and the sizes of their terms."""
    lines = list(starts)
    for _ in range(sweeps):
        before = list(lines)
        for mode, pulls in mttkrps(tensor, lambda other: conj(lines[other])):
            sizes = np.sqrt(squared_norms(pulls))
            lines[mode] = pulls / (sizes[..., None] + tiny(sizes))
        if np.abs(lines[mode] - before[mode]).max() <= SETTLED:
            break
    return lines, sizes
