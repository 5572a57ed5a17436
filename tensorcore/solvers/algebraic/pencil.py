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
from ...algebra.stored import Stored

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
    tensors: Array, rank: int, grouping: Grouping, count: int, rng: np.random.Generator
) -> Factors:
    """For each of a stack of tensors, `count` estimates in a row, one from each of as many pencils.

    The factors are (tensors·count, rank, rows). The first pencil is made of the two strongest
    slices, the others of random mixtures. A singular pencil gives NaN.
    """
    stack, *shape = tensors.shape
    sizes = [[shape[mode] for mode in group] for group in grouping]
    order = [mode for group in grouping for mode in group]
    cubes = (
        Stored(tensors, tuple(range(len(shape)))).arranged(order).reshape(stack, *map(prod, sizes))
    )
    rows, columns, slices = (_leading_vectors(cubes, axis, rank)[:, None] for axis in (1, 2, 3))
    reduced = adjoint(rows) @ cubes.reshape(stack, 1, cubes.shape[1], -1)
    core = adjoint(columns) @ reduced.reshape(stack, rank, *cubes.shape[2:]) @ slices.conj()

    mixtures = rng.standard_normal((count, 2, core.shape[3]))
    mixtures[0] = np.eye(2, core.shape[3])
    strong, weak = np.moveaxis(core[:, None] @ mixtures[:, None].mT, -1, 0)
    vectors = _eigenvectors(weak @ HOST.invert(strong))
    lines = (
        *split_rank_one((rows @ vectors).mT, sizes[0]),
        *split_rank_one(HOST.invert(vectors) @ reduced, sizes[1] + sizes[2]),
    )
    return tuple(
        lines[order.index(mode)].reshape(-1, rank, size) for mode, size in enumerate(shape)
    )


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


def _leading_vectors(cubes: Array, axis: int, count: int) -> Array:
    unfoldings = np.moveaxis(cubes, axis, 1).reshape(len(cubes), cubes.shape[axis], -1)
    if unfoldings.shape[2] > 4 * unfoldings.shape[1]:
        unfoldings = HOST.triangle(unfoldings.mT).mT
    return np.linalg.svd(unfoldings, full_matrices=False)[0][..., :count]


def _eigenvectors(matrices: Array) -> Array:
    """Real matrices get real vectors: a conjugate pair, made by noise, gives its plane's basis."""
    usable = np.isfinite(matrices).all(axis=(-2, -1), keepdims=True)
    values, vectors = np.linalg.eig(np.where(usable, matrices, 0))
    if not np.iscomplexobj(matrices):
        vectors = np.where(values.imag[..., None, :] < 0, vectors.imag, vectors.real)
    return np.where(usable, vectors, np.nan)
