"""Ranges and null spaces of host matrices, and the one rule that decides their dimensions."""

from collections.abc import Callable, Sequence
from math import prod

import numpy as np

from tensorcore_backends import Array

from ...algebra.arrays import adjoint, outer_lines
from .pencil import Grouping
from .settings import ConditionError

ROUNDING = 1e-13
"""Singular values below this share of the largest are rounding errors."""
GRAM_ROUNDING = 1e-14
"""The same for the eigenvalues of a Gram matrix."""
SINGLE_ROUNDING = 1e-6
"""A share that data which have been through single precision do not exceed."""

_DEPENDENT = 1e-10
"""`ROUNDING` for matrices that earlier steps have computed, and whose errors have grown."""
_OVERSAMPLING = 10


def numerical_rank(values: Array, limit: int) -> int:
    """How many of the first `limit` singular values stand clear of rounding errors."""
    floor = ROUNDING * values[0]
    if len(values) > limit and values[limit] < SINGLE_ROUNDING * values[0]:
        floor = max(floor, 3 * values[limit])
    return int(np.count_nonzero(values[:limit] > floor))


def leading_svd(matrix: Array, count: int) -> tuple[Array, Array, Array]:
    """At least the first `count` + 2 singular triplets, or all that there are."""
    width = count + _OVERSAMPLING
    if min(matrix.shape) <= 3 * width:
        return np.linalg.svd(matrix, full_matrices=False)
    # A sketch is exact where the rank is low; one power step serves noisy data.
    sketch = matrix @ np.random.default_rng(0).standard_normal((matrix.shape[1], width))
    rows = adjoint(np.linalg.qr(sketch).Q) @ matrix
    basis = np.linalg.qr(matrix @ np.linalg.qr(adjoint(rows)).Q).Q
    left, values, right = np.linalg.svd(adjoint(basis) @ matrix, full_matrices=False)
    return basis @ left, values, right


def mode_spectrum(tensor: Array, mode: int, count: int) -> tuple[Array, Array]:
    """The leading singular vectors and values of an unfolding."""
    unfolding = np.moveaxis(tensor, mode, 0).reshape(tensor.shape[mode], -1)
    _, values, vectors = leading_svd(unfolding.T, count)
    return vectors.T, values


def project(tensor: Array, mode: int, basis: Array) -> Array:
    """The coordinates of the mode's fibres in an orthonormal basis."""
    return (tensor.swapaxes(mode, -1) @ basis.conj()).swapaxes(mode, -1)


def compress(tensor: Array, rank: int) -> tuple[Array, list[Array]]:
    """A core and a basis per mode, of the mode's numerical rank but at most `rank`."""
    bases = []
    for mode in range(tensor.ndim):
        vectors, values = mode_spectrum(tensor, mode, rank)
        bases.append(vectors[:, : max(numerical_rank(values, rank), 1)])
        tensor = project(tensor, mode, bases[-1])
    return tensor, bases


def merged_lengths(shape: Sequence[int], grouping: Grouping) -> tuple[int, ...]:
    return tuple(prod(shape[mode] for mode in group) for group in grouping)


def merge(tensor: Array, grouping: Grouping) -> Array:
    """The tensor with one mode for each group."""
    return tensor.transpose(sum(grouping, ())).reshape(merged_lengths(tensor.shape, grouping))


def null_lines(matrix: Array, count: int, ambiguity: str) -> Array:
    """The `count` orthonormal lines x that `matrix @ x` shrinks most. More of them are an error."""
    width = matrix.shape[1]
    _, values, right = np.linalg.svd(matrix, full_matrices=len(matrix) < width)
    rank = width - count
    if numerical_rank(values, rank) < rank or values[rank - 1] < _DEPENDENT * values[0]:
        raise ConditionError(ambiguity)
    return right[rank:].conj()


def gram_null_lines(
    gram: Array, count: int, ambiguity: str, apply: Callable[[Array], Array]
) -> Array:
    """`null_lines` of a matrix P, given PᴴP and a function that applies P, then Pᴴ, to lines."""
    values, vectors = np.linalg.eigh(gram)
    lines = vectors[:, :count].T
    if count == len(values):
        return lines
    scale = max(values[-1], 1.0)
    null, gap = values[count - 1] / scale, values[count] / scale
    if gap < GRAM_ROUNDING or gap < min(SINGLE_ROUNDING**2, 10 * null):
        raise ConditionError(ambiguity)
    if null < 100 * GRAM_ROUNDING and gap < 1e-3:
        # PᴴP squares the condition number. Residuals computed through P win those digits back.
        others = vectors[:, count:]
        for _ in range(1 if gap > 1e-8 else 4):
            lines = lines - (apply(lines) @ others.conj() / values[count:]) @ others.T
    return lines


def remaining_factor(cube: Array, first: Array, second: Array) -> Array:
    """The third factor of a complete tensor, by least squares."""
    products = outer_lines([first, second]).T
    lines, _, rank, _ = np.linalg.lstsq(products, cube.reshape(-1, cube.shape[2]), _DEPENDENT)
    if rank < len(first):
        raise ConditionError("a factor is not determined: the components are linearly dependent")
    return lines
