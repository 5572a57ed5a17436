"""Two factors of full column rank: several pencils, each splitting only where that is safe.

One pencil must tell all components apart at once, and its closest eigenvalues set its error. Here
a pencil only separates clusters that lie far apart, and each cluster, a smaller tensor, gets
pencils of its own (Evert, Vandecappelle and De Lathauwer, 2022).
"""

import numpy as np

from tensorcore_backends import HOST, Array

from ...algebra.arrays import Factors, gram
from .pencil import pencil_factors, split_rank_one
from .settings import ConditionError
from .subspaces import GRAM_ROUNDING, mode_spectrum, project

_PENCILS = 8
_SMALLEST_GAP = 1e-7
_PROPORTIONAL = "two components are proportional in the third factor, so any mixture of them fits"
_SINGULAR = "the pencil is singular: the data do not have two factors of full column rank"


def eigenspace_factors(core: Array, rank: int, rng: np.random.Generator) -> Factors:
    """The factors of a (rank, rank, slices) tensor."""
    first = first_factor(core, rng)
    unmixed = np.linalg.solve(first, core.reshape(rank, -1))
    return first.T, *split_rank_one(unmixed, core.shape[1:])


def single_pencil_factors(core: Array, rank: int, rng: np.random.Generator) -> Factors:
    """The same from the two strongest slices alone."""
    factors = tuple(
        lines[0] for lines in pencil_factors(core[None], rank, ((0,), (1,), (2,)), 1, rng)
    )
    if not all(np.isfinite(lines).all() for lines in factors):
        raise ConditionError(_SINGULAR)
    if proportional_pairs(factors[2]).any():
        raise ConditionError(_PROPORTIONAL)
    return factors


def proportional_pairs(lines: Array) -> Array:
    """For each two different lines, whether one is a multiple of the other."""
    products = np.abs(gram(lines))
    norms = np.sqrt(products.diagonal())
    return np.triu(products >= (1 - GRAM_ROUNDING) * np.outer(norms, norms), 1)


def first_factor(core: Array, rng: np.random.Generator) -> Array:
    """The first factor, in columns, of a tensor whose rank is the length of its first mode."""
    size = len(core)
    if size == 1:
        return np.ones((1, 1), core.dtype)
    for mode in (1, 2):
        core = project(core, mode, mode_spectrum(core, mode, size)[0][:, :size])
    spaces = _separated_eigenspaces(core, rng)
    if len(spaces) == 1:
        return spaces[0]
    unmixed = np.linalg.solve(np.hstack(spaces), core.reshape(size, -1)).reshape(core.shape)
    blocks = np.split(unmixed, np.cumsum([space.shape[1] for space in spaces[:-1]]))
    return np.hstack(
        [space @ first_factor(block, rng) for space, block in zip(spaces, blocks, strict=True)]
    )


def _separated_eigenspaces(core: Array, rng: np.random.Generator) -> list[Array]:
    """Orthonormal bases of the clusters of the pencil that has the widest gap between two."""
    quotients = _quotients(core, rng)
    values, vectors = np.linalg.eig(quotients)
    if _chordal_distances(values).max() < _SMALLEST_GAP:
        raise ConditionError(_PROPORTIONAL)
    if not np.iscomplexobj(core):
        # Noise can turn close eigenvalues into a conjugate pair, which shares a real plane.
        vectors = np.where(values.imag[:, None, :] < 0, vectors.imag, vectors.real)
        values = values.real + 1j * np.abs(values.imag)
    orders, gaps = _chains(_chordal_distances(values))
    # A large quotient comes from a nearly singular slice, and has lost digits.
    best = np.argmax(gaps.max(axis=1) / (1 + 1e-3 * np.linalg.norm(quotients, axis=(1, 2))))
    cuts = np.flatnonzero(gaps[best] > max(gaps[best].max() / 2, _SMALLEST_GAP / 10))
    return [np.linalg.qr(vectors[best][:, cluster]).Q for cluster in np.split(orders[best], cuts)]


def _quotients(core: Array, rng: np.random.Generator) -> Array:
    """S₂S₁⁻¹ for pairs of orthogonal mixtures of the slices, from the strongest two to all."""
    slices = core.shape[2]
    mixed = np.linspace(2, slices, _PENCILS).round()[:, None, None]
    mixtures = rng.standard_normal((_PENCILS, slices, 2)) * (np.arange(slices)[:, None] < mixed)
    first, second = np.moveaxis(core @ np.linalg.qr(mixtures).Q[:, None], -1, 0)
    quotients = second @ HOST.invert(first)
    regular = np.isfinite(quotients).all(axis=(1, 2))
    if not regular.any():
        raise ConditionError(_SINGULAR)
    return quotients[regular]


def _chordal_distances(values: Array) -> Array:
    """The sines of the angles between the directions (1, λ), pencil by pencil."""
    lengths = np.hypot(1, np.abs(values))
    return np.abs(values[:, :, None] - values[:, None]) / (lengths[:, :, None] * lengths[:, None])


def _chains(distances: Array) -> tuple[Array, Array]:
    """The points in the order in which a shortest spanning tree reaches them, and each step.

    Cutting that order at its long steps leaves clusters that are at least so far apart.
    """
    count, size, _ = distances.shape
    pencils = np.arange(count)
    orders, gaps = np.zeros((count, size), int), np.zeros((count, size))
    nearest, reached = distances[:, 0], np.zeros((count, size), bool)
    for step in range(1, size):
        reached[pencils, orders[:, step - 1]] = True
        orders[:, step] = np.where(reached, np.inf, nearest).argmin(axis=1)
        gaps[:, step] = nearest[pencils, orders[:, step]]
        nearest = np.minimum(nearest, distances[pencils, orders[:, step]])
    return orders, gaps
