"""CP factors from the eigenvectors of a pencil of two slices (Leurgans, Ross and Abel, 1993).

Exact where two factors have full column rank and the third has no proportional columns.
"""

from collections.abc import Sequence
from functools import lru_cache
from itertools import permutations, product
from math import prod

import numpy as np

from tensorcore_backends import HOST, Array

from ...algebra.arrays import Factors, adjoint, squared_norms, tiny

Grouping = tuple[tuple[int, ...], ...]


@lru_cache(maxsize=16)
def all_groupings(order: int) -> list[Grouping]:
    """Ways to deal the modes into three groups, none of them empty."""
    modes = range(order)
    if order <= 5:
        choices = list(product(range(3), repeat=order))
    else:  # too many to list: cut the modes into three runs
        choices = [
            tuple(roles[(mode >= first) + (mode >= second)] for mode in modes)
            for first, second in permutations(modes, 2)
            for roles in permutations(range(3))
        ]
    merged = [
        tuple(tuple(mode for mode in modes if roles[mode] == role) for role in range(3))
        for roles in dict.fromkeys(choices)
    ]
    return [grouping for grouping in merged if all(grouping)]


@lru_cache(maxsize=256)
def groupings(shape: tuple[int, ...], rank: int) -> list[Grouping]:
    """Ways to merge modes into the rows, columns and slices of a pencil, most promising first."""

    def lengths(grouping: Grouping) -> list[int]:
        return [prod(shape[mode] for mode in group) for group in grouping]

    def promise(grouping: Grouping) -> tuple[int, ...]:
        # Merged modes are better conditioned, and more slices give more pencils to choose from.
        rows, columns, slices = lengths(grouping)
        return min(slices, rank), min(rows, columns), rows

    merged = all_groupings(len(shape))
    usable = [g for g in merged if min(lengths(g)[:2]) >= rank and lengths(g)[2] >= min(rank, 2)]
    return sorted(usable, key=promise, reverse=True)


def pencil_factors(
    tensor: Array, rank: int, grouping: Grouping, count: int, rng: np.random.Generator
) -> Factors:
    """`count` estimates as (count, rank, rows) factors, one from each of as many pencils.

    The first pencil is made of the two strongest slices, the others of random mixtures. A
    singular pencil gives NaN.
    """
    sizes = [[tensor.shape[mode] for mode in group] for group in grouping]
    order = [mode for group in grouping for mode in group]
    cube = tensor.transpose(order).reshape([prod(group) for group in sizes])
    rows, columns, slices = (_leading_vectors(cube, axis, rank) for axis in range(3))
    reduced = (adjoint(rows) @ cube.reshape(len(cube), -1)).reshape(rank, *cube.shape[1:])
    core = adjoint(columns) @ reduced @ slices.conj()

    mixtures = rng.standard_normal((count, 2, core.shape[2]))
    mixtures[0] = np.eye(2, core.shape[2])
    strong, weak = np.moveaxis(core @ mixtures[:, None].mT, -1, 0)
    vectors = _eigenvectors(weak @ HOST.invert(strong))
    unmixed = HOST.invert(vectors) @ reduced.reshape(rank, -1)
    lines = (
        *split_rank_one((rows @ vectors).mT, sizes[0]),
        *split_rank_one(unmixed, sizes[1] + sizes[2]),
    )
    return tuple(lines[order.index(mode)] for mode in range(tensor.ndim))


def split_rank_one(lines: Array, lengths: Sequence[int]) -> Factors:
    """Vectors of the given lengths whose Kronecker product is near each of (…, length) lines."""
    vectors = []
    for length in lengths[:-1]:
        matrices = lines.reshape(*lines.shape[:-1], length, -1)
        # Power iteration from the largest row, which is exact at once for rank one.
        largest = squared_norms(matrices).argmax(axis=-1)[..., None, None]
        right = np.take_along_axis(matrices, largest, axis=-2)
        for _ in range(2):
            left = matrices @ adjoint(right)
            left = left / (np.linalg.norm(left, axis=-2, keepdims=True) + tiny(left))
            right = adjoint(left) @ matrices
        vectors.append(left[..., 0])
        lines = right[..., 0, :]
    return (*vectors, lines)


def _leading_vectors(cube: Array, axis: int, count: int) -> Array:
    unfolding = np.moveaxis(cube, axis, 0).reshape(cube.shape[axis], -1)
    if unfolding.shape[1] > len(unfolding):
        unfolding = np.linalg.qr(unfolding.T, mode="r").T
    return np.linalg.svd(unfolding, full_matrices=False)[0][:, :count]


def _eigenvectors(matrices: Array) -> Array:
    """Real matrices get real vectors: a conjugate pair, made by noise, gives its plane's basis."""
    usable = np.isfinite(matrices).all(axis=(1, 2), keepdims=True)
    values, vectors = np.linalg.eig(np.where(usable, matrices, 0))
    if not np.iscomplexobj(matrices):
        vectors = np.where(values.imag[:, None, :] < 0, vectors.imag, vectors.real)
    return np.where(usable, vectors, np.nan)
