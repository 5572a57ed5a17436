"""The compiled loops over coordinate data. Each works on the entries from `first` up to `last`.

A table is a factor as (planes, rows, lanes): every member's components in planes of one width,
padded with zeros. The loops by row add to `out`. A row that began before `first` is another task's
too, and so goes to the position `spill`.
"""

from collections.abc import Callable
from typing import Any

import numpy as np
from numba import njit

from .lanes import conjugate, gathered, outer, plus, prefetch, scaled, store, total, zeros
from .protocol import Array

TILE = 8
"""The width of the planes for outer products, whose sums then fill the registers."""
RUN = 256
"""The most entries in one running sum, which keeps its rounding error small."""
AHEAD = np.uintp(32)
"""How many entries before their turn the rows are asked for."""


def _compiled(loop: Callable[..., None]) -> Callable[..., None]:
    try:
        compiled: Callable[..., None] = njit(nogil=True, cache=True)(loop)
    except RuntimeError:  # no folder can be written to
        compiled = njit(nogil=True)(loop)
    return compiled


@_compiled
def pack(factor: Array, table: Array, first: int, last: int) -> None:
    """Fill some rows of a table."""
    members, rank, _ = factor.shape
    planes, width = len(table) // members, table.shape[2]
    for plane in range(len(table)):
        member, offset = plane // planes, plane % planes * width
        used = min(width, rank - offset)
        for row in range(np.uintp(first), np.uintp(last)):
            for lane in range(used):
                table[plane, row, lane] = factor[member, offset + lane, row]
            for lane in range(used, width):
                table[plane, row, lane] = 0


@_compiled
def totals(tables: Any, indices: Any, like: Any, out: Array, first: int, last: int) -> None:
    planes = len(tables[0]) // len(out)
    for member in range(len(out)):
        for entry in range(np.uintp(first), np.uintp(last)):
            sums = gathered(tables, indices, member * planes, entry, like)
            for plane in range(member * planes + 1, (member + 1) * planes):
                sums = plus(sums, gathered(tables, indices, plane, entry, like))
            out[member, entry] = total(sums)


@_compiled
def by_row(
    tables: Any, indices: Any, like: Any, values: Array, starts: Array, out: Array, span: Any
) -> None:
    """`out` is (members, rank, rows)."""
    first, last, first_row, spill = span
    width, planes = len(like), len(tables[0]) // len(out)
    scratch = np.empty(width, out.dtype)
    for plane in range(len(tables[0])):
        member, offset = plane // planes, plane % planes * width
        begin, row = first, first_row
        while begin < last:
            while starts[row + 1] <= begin:
                row += 1
            end, sums = min(starts[row + 1], last, begin + RUN), zeros(like)
            for entry in range(np.uintp(begin), np.uintp(end)):
                prefetch(tables, indices, plane, min(entry + AHEAD, np.uintp(last - 1)), like)
                term = gathered(tables, indices, plane, entry, like)
                sums = plus(sums, scaled(values[member, entry], term))
            store(scratch, sums)
            target = np.uintp(spill if starts[row] < first else row)
            for lane in range(min(width, out.shape[1] - offset)):
                out[member, offset + lane, target] += scratch[lane]
            begin = end


@_compiled
def outer_by_row(
    left: Any, right: Any, like: Any, values: Array, starts: Array, out: Array, span: Any
) -> None:
    """`out` is (members, rows, left rank, right rank). Each side is its tables and its indices."""
    first, last, first_row, spill = span
    members, _, height, width = out.shape
    across = -(-width // TILE)
    scratch = np.empty((TILE, TILE), out.dtype)
    for plane in range(len(left[0][0])):
        member, down = divmod(plane, len(left[0][0]) // members)
        weights = values[member % len(values)]
        for along in range(down if right is None else 0, across):
            begin, row, partner = first, first_row, member * across + along
            while begin < last:
                while starts[row + 1] <= begin:
                    row += 1
                end = min(starts[row + 1], last, begin + RUN)
                sums = outer(zeros(like), zeros(like))
                for entry in range(np.uintp(begin), np.uintp(end)):
                    one = other = gathered(left[0], left[1], plane, entry, like)
                    if right is not None:
                        other = gathered(right[0], right[1], partner, entry, like)
                    else:
                        one = conjugate(one)
                        if along != down:
                            other = gathered(left[0], left[1], partner, entry, like)
                    sums = plus(sums, outer(one, scaled(weights[entry], other)))
                store(scratch, sums)
                target = spill if starts[row] < first else row
                for r in range(TILE * down, min(TILE * down + TILE, height)):
                    for s in range(TILE * along, min(TILE * along + TILE, width)):
                        term = scratch[r % TILE, s % TILE]
                        out[member, target, r, s] += term
                        if right is None and along != down:
                            out[member, target, s, r] += term.conjugate()
                begin = end


@_compiled
def sort_by_row(rows: Array, others: Any, ends: Array, positions: Array, moved: Any) -> None:
    """A counting sort. `ends` comes in as where each row starts."""
    for entry in range(len(rows)):
        place = ends[rows[entry]]
        ends[rows[entry]] = place + 1
        positions[place] = entry
    for mode in range(len(others)):
        source, target = others[mode], moved[mode]
        for place in range(len(rows)):
            target[place] = source[positions[place]]
