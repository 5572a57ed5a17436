"""Rank-one completion: vectors whose outer product has the given observed entries.

Row i of a rank-one matrix is parallel to the right vector b on its observed columns. The squared
violations, weighted by the rows' energies, form a Laplacian of the graph of observed entries, and
b is its null vector. Every entry has a say, so noise averages out instead of adding up along paths.
"""

from collections.abc import Sequence
from math import prod

import numpy as np

from tensorcore_backends import Array

from ...algebra.arrays import Factors, epsilon, squared_norms, tiny
from .pattern import largest_component
from .pencil import split_rank_one
from .subspaces import ROUNDING, gram_null_lines

_MAX_COLUMNS = 400
_NEGLIGIBLE = 1e-8
_AMBIGUOUS = (
    "the rank-1 completion is ambiguous: the pattern is connected only through fibres in which a "
    "component nearly vanishes"
)


def completion_cost(rows: int, columns: int) -> float:
    width = min(rows, columns, _MAX_COLUMNS)
    return 2 * max(rows, columns) * width**2 + 10 * width**3


def split_observed(lines: Array, observed: Array, lengths: Sequence[int]) -> Factors:
    """`split_rank_one` from the observed positions alone.

    A row that they do not determine in every line is left zero in all.
    """
    if len(lengths) == 1 or observed.all():
        return split_rank_one(lines * observed, lengths)
    terms = [_split_line(np.where(observed, line, np.nan), lengths) for line in lines]
    return tuple(_known_to_all(np.array(factor)) for factor in zip(*terms, strict=True))


def split_part(part: Array, positions: Array, lengths: Sequence[int]) -> Factors:
    """`split_observed` for lines of which only the given positions are at hand."""
    lines = np.zeros((len(part), prod(lengths)), part.dtype)
    lines[:, positions] = part
    return split_observed(lines, np.isin(np.arange(lines.shape[1]), positions), lengths)


def _known_to_all(lines: Array) -> Array:
    """Zero in the rows where any line is NaN, and in lines of which only rounding errors remain."""
    kept = np.where(np.isnan(lines).any(axis=0), 0, lines)
    remains = squared_norms(kept) > _NEGLIGIBLE**2 * squared_norms(np.nan_to_num(lines))
    return kept * remains[:, None]


def _split_line(line: Array, lengths: Sequence[int]) -> Factors:
    """Here and below, NaN stands for what is unknown."""
    if len(lengths) == 1:
        return (line,)
    matrix = line.reshape(lengths[0], -1)
    if len(matrix) >= matrix.shape[1]:
        first, rest = _complete(matrix)
    else:
        rest, first = _complete(matrix.T)
    return first, *_split_line(rest, lengths[1:])


def _complete(matrix: Array) -> tuple[Array, Array]:
    """Left and right vectors, from a connected part that is small enough for `eigh`."""
    mask = ~np.isnan(matrix)
    entries = np.where(mask, matrix, 0)
    # A zero does not tell whether its row or its column vanishes, so it links nothing.
    links = abs(entries) > _NEGLIGIBLE * abs(entries).max()
    links[:, np.argsort(-links.sum(axis=0), kind="stable")[_MAX_COLUMNS:]] = False
    rows, columns = largest_component(links)
    right = np.zeros(len(columns), matrix.dtype)
    if rows.any():
        right[columns] = _right_vector(entries[rows][:, columns], mask[rows][:, columns])
    left = _partner(entries, mask, right)
    return left, _partner(entries.T, mask.T, np.nan_to_num(left))


def _partner(entries: Array, mask: Array, right: Array) -> Array:
    """The left vector that goes best with a right one, which is zero where unknown."""
    energies = mask @ abs(right) ** 2
    reached = energies > (_NEGLIGIBLE * abs(right).max()) ** 2
    left = np.where(reached, entries @ right.conj() / (energies + tiny(right)), np.nan)
    return np.where(abs(left) < ROUNDING * abs(left).max(initial=0, where=reached), 0, left)


def _right_vector(entries: Array, mask: Array) -> Array:
    # A row with one entry says nothing about the right vector.
    linking = mask.sum(axis=1) > 1
    entries, mask = entries[linking], mask[linking].astype(float)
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
