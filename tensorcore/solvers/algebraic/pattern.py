"""What a pattern of observed entries offers: whole fibres, 2×2 patterns, blocks and links.

A mask has length 1 along the axes in which it does not vary. A matrix of fibres is a bipartite
graph, with an edge between row i and column j where that fibre is observed.
"""

from collections.abc import Iterator, Sequence
from itertools import combinations

import numpy as np

from tensorcore_backends import Array

from .pencil import Grouping
from .subspaces import merge, merged_lengths

_GROUPINGS_TRIED = 12


def shortened(mask: Array) -> Array:
    """The mask with length 1 along every axis in which it does not vary."""
    for axis in range(mask.ndim):
        first = mask.take([0], axis)
        if (mask == first).all():
            mask = first
    return mask


def seen(mask: Array, *modes: int) -> Array:
    """For each index in the given modes, whether any entry that has it is observed."""
    return mask.any(axis=tuple(axis for axis in range(mask.ndim) if axis not in modes))


def whole_fibres(
    mask: Array, shape: Sequence[int], groupings: Sequence[Grouping]
) -> Iterator[tuple[Grouping, Array]]:
    """Groupings with the matrix of their wholly observed fibres, those that keep most first."""
    whole = {along: mask.all(axis=along, keepdims=True) for along in {g[2] for g in groupings}}
    shares = {along: fibres.mean() for along, fibres in whole.items()}

    def promise(grouping: Grouping) -> tuple[float, int, int]:
        rows, columns, length = merged_lengths(shape, grouping)
        return shares[grouping[2]], length, min(rows, columns)

    # Rows and columns play the same part.
    distinct = [g for g in groupings if g[0] < g[1] or (g[1], g[0], g[2]) not in groupings]
    for grouping in sorted(distinct, key=promise, reverse=True)[:_GROUPINGS_TRIED]:
        lengths = [1 if mode in grouping[2] else size for mode, size in enumerate(shape)]
        yield grouping, merge(np.broadcast_to(whole[grouping[2]], lengths), grouping)[:, :, 0]


def overlaps(fibres: Array) -> Array:
    """For rows i < k, the number of columns observed in both; zero for i ≥ k."""
    edges = fibres.astype(np.float32)
    return np.triu(edges @ edges.T, 1).astype(np.int64)


def count_squares(fibres: Array) -> int:
    """The number of wholly observed 2×2 patterns."""
    shared = overlaps(fibres if len(fibres) <= fibres.shape[1] else fibres.T)
    return int((shared * (shared - 1)).sum()) // 2


def observed_blocks(fibres: Array) -> list[tuple[Array, Array]]:
    """The rows and columns of wholly observed blocks, found greedily, the largest first."""
    turned = [(rows, columns) for columns, rows in _growing_blocks(fibres.T)]
    blocks = [*_growing_blocks(fibres), *turned]
    return sorted(blocks, key=lambda block: len(block[0]) * len(block[1]), reverse=True)


def _growing_blocks(fibres: Array) -> Iterator[tuple[Array, Array]]:
    """From the fullest row on, add the row that costs fewest columns."""
    kept = fibres.sum(axis=1)
    columns = np.ones(fibres.shape[1], bool)
    width = len(columns) + 1
    while (kept < width).any():
        row = np.where(kept < width, kept, -1).argmax()
        width = kept[row]
        if width < 2:
            return
        kept = kept - fibres[:, columns & ~fibres[row]].sum(axis=1)
        columns = columns & fibres[row]
        if np.count_nonzero(kept == width) > 1:
            yield np.flatnonzero(kept == width), np.flatnonzero(columns)


def largest_component(edges: Array) -> tuple[Array, Array]:
    """Which rows and columns belong to the connected part of the graph that has most of them."""
    left = edges.any(axis=1)
    best = np.zeros_like(left), np.zeros(edges.shape[1], bool)
    while left.any():
        rows, columns = np.zeros_like(left), np.zeros_like(best[1])
        frontier = np.arange(len(left)) == left.argmax()
        while frontier.any():
            rows |= frontier
            reached = edges[frontier].any(axis=0) & ~columns
            columns |= reached
            frontier = edges[:, reached].any(axis=1) & ~rows
        left &= ~rows
        if rows.sum() + columns.sum() > best[0].sum() + best[1].sum():
            best = rows, columns
    return best


def is_connected(edges: Array) -> bool:
    return all(side.all() for side in largest_component(edges))


def disconnection(mask: Array) -> str | None:
    """Where the observed entries fall into parts that can be scaled separately, if they do."""
    varying = [mode for mode, length in enumerate(mask.shape) if length > 1]
    for first, second in combinations(varying, 2):
        if not is_connected(seen(mask, first, second)):
            return (
                f"the pattern is disconnected: in modes {first} and {second} the observed entries "
                "fall into parts that share no index, so nothing fixes the entries between them"
            )
    return None
