"""Rank-one completion: vectors whose outer product has the given observed entries.

Row i of a rank-one matrix is parallel to the right vector b on its observed columns. The squared
violations, weighted by the rows' energies, form a Laplacian of the graph of observed entries, and
b is its null vector. Every entry has a say, so noise averages out instead of adding up along paths.
"""

from collections.abc import Sequence

import numpy as np

from tensorcore_backends import Array

from ...algebra.arrays import Factors, epsilon, squared_norms, tiny
from .pattern import largest_component
from .pencil import split_rank_one
from .subspaces import gram_null_lines

_MAX_COLUMNS = 400
_AMBIGUOUS = (
    "the rank-1 completion is ambiguous: the pattern is disconnected once the fibres in which a "
    "component vanishes are left out"
)


def completion_cost(rows: int, columns: int) -> float:
    width = min(rows, columns, _MAX_COLUMNS)
    return 2 * max(rows, columns) * width**2 + 10 * width**3


def split_observed(lines: Array, observed: Array, lengths: Sequence[int]) -> Factors:
    """`split_rank_one` from the observed positions alone. Rows out of reach are left zero."""
    if len(lengths) == 1 or observed.all():
        return split_rank_one(lines * observed, lengths)
    matrices, edges = lines.reshape(len(lines), lengths[0], -1), observed.reshape(lengths[0], -1)
    if len(edges) >= edges.shape[1]:
        first, rest = _complete_matrices(matrices, edges)
    else:
        rest, first = _complete_matrices(matrices.mT, edges.T)
    return first, *split_observed(rest, rest.any(axis=0), lengths[1:])


def _complete_matrices(matrices: Array, edges: Array) -> tuple[Array, Array]:
    """Left and right vectors, on a connected part of the graph that is small enough for `eigh`."""
    fullest = np.argsort(-edges.sum(axis=0), kind="stable")[:_MAX_COLUMNS]
    rows, kept = largest_component(edges[:, fullest])
    part = np.ix_(rows, fullest[kept])
    left, right = (np.zeros((len(matrices), size), matrices.dtype) for size in edges.shape)
    mask = edges[part].astype(float)
    for component, matrix in enumerate(matrices):
        entries = matrix[part] * mask
        vector = _right_vector(entries, mask)
        right[component, fullest[kept]] = vector
        left[component, rows] = entries @ vector.conj() / (mask @ abs(vector) ** 2 + tiny(mask))
    return left, right


def _right_vector(entries: Array, mask: Array) -> Array:
    # A row with one entry says nothing about the right vector.
    linking = mask.sum(axis=1) > 1
    entries, mask = entries[linking], mask[linking]
    energies = squared_norms(entries)
    degrees = energies @ mask
    # Unscaled, the smallest eigenvector of a noisy Laplacian would sit on the weakest column.
    scales = (degrees + epsilon(mask) * degrees.max() + tiny(mask)) ** -0.5
    laplacian = (np.diag(degrees) - entries.T @ entries.conj()) * np.outer(scales, scales)

    def violations(rows: Array) -> Array:
        along = np.vecdot(entries, rows) / (energies + tiny(mask))
        return rows - along[:, None] * entries

    def apply(lines: Array) -> Array:
        return (energies @ violations(violations(mask * (lines * scales))))[None] * scales

    vector = gram_null_lines(laplacian, 1, _AMBIGUOUS, apply)[0] * scales
    return vector / np.linalg.norm(vector)
