"""The Kruskal rank: the largest k such that every k columns are linearly independent."""

from itertools import combinations, islice
from math import comb
from typing import Any

import numpy as np

from tensorcore_backends import Array

from .hosting import checked_lines, rank_of, shortest

MAX_SUBSETS = 200_000
_MAX_OPERATIONS = 1e9
_BATCH = 2000


def kruskal_rank(matrix: Any) -> int:
    """The largest k such that every k columns of `matrix` are linearly independent.

    Dependent columns call for a search of their subsets, which raises `ValueError` where it would
    exceed 200,000 subsets of one size, or fewer of a large size.
    """
    lines, tolerance = checked_lines("matrix", matrix)
    lower, upper = kruskal_bounds(lines, tolerance)
    if lower < upper:
        raise ValueError(
            f"matrix has a Kruskal rank from {lower} to {upper}; telling which takes "
            f"{comb(len(lines), lower + 1):,} subsets of columns, beyond the size limit"
        )
    return lower


def kruskal_bounds(lines: Array, tolerance: float, subsets: int = MAX_SUBSETS) -> tuple[int, int]:
    """Bounds on the Kruskal rank of unit lines, which meet unless the search is too large."""
    lines = shortest(lines)
    count, upper = len(lines), rank_of(lines, tolerance)

    def affordable(size: int) -> bool:
        return comb(count, size) <= min(subsets, _MAX_OPERATIONS / (size**2 * lines.shape[1]))

    # Most matrices reach the upper bound, which one size then settles.
    while upper > 0 and (upper == count or affordable(upper)):
        if upper == count or _all_independent(lines, upper, tolerance):
            return upper, upper
        upper -= 1
    lower = 0
    while lower < upper and affordable(lower + 1):
        if not _all_independent(lines, lower + 1, tolerance):
            return lower, lower
        lower += 1
    return lower, upper


def _all_independent(lines: Array, size: int, tolerance: float) -> bool:
    subsets = combinations(range(len(lines)), size)
    while batch := list(islice(subsets, _BATCH)):
        if np.linalg.svdvals(lines[np.array(batch)])[:, -1].min() <= tolerance:
            return False
    return True
