"""NumPy's sums over coordinate data: compiled, threaded, and free of temporaries per entry.

Work is cut by entries, not rows, so that a few heavy rows cannot stall it. The cuts depend on the
data alone, which makes the result the same for any number of threads.
"""

from collections.abc import Callable
from typing import Any

import numpy as np

from . import entry_loops
from .gathering import EntrySums, Picked
from .lanes import LINE
from .protocol import Array
from .workers import share

TASK = 2**21
"""About how many numbers a task should handle, to be worth handing to a thread."""
MOST_TASKS = 64


class CompiledSums(EntrySums):
    def totals(self, picked: Picked) -> Array:
        members, rank = picked.size
        (tables, indices), like = _packed(picked, 8 if rank <= 8 else 16)
        out = np.empty((members, len(indices[0])), tables[0].dtype)
        cuts = _cuts(out.shape[1], members * max(rank, 8))
        share(lambda n: entry_loops.totals(tables, indices, like, out, *cuts[n]), len(cuts))
        return out

    def by_row(self, starts: Array, values: Array, picked: Picked) -> Array:
        members, rank = picked.size
        if len(values) < members:  # all members' components share the planes
            joined = [factor.reshape(1, members * rank, -1) for factor in picked.factors]
            return self.by_row(starts, values, Picked(joined, picked.indices)).reshape(
                members, rank, -1
            )
        planes = -(-rank // 32)
        (tables, indices), like = _packed(picked, 8 * -(-rank // (8 * planes)))
        values = np.ascontiguousarray(values, tables[0].dtype)
        cuts = _cuts(values.shape[1], members * max(rank, 8))
        out = np.zeros((members, rank, len(starts) - 1 + len(cuts)), values.dtype)
        arguments = tables, indices, like, values, starts, out
        return _run_by_row(entry_loops.by_row, arguments, starts, cuts, out)

    def outer_by_row(
        self, starts: Array, values: Array, left: Picked, right: Picked | None
    ) -> Array:
        (members, height), width = left.size, (right or left).size[1]
        if right is None and height == 1:  # a tile would be nearly all padding
            squares = Picked([factor.conj() * factor for factor in left.factors], left.indices)
            return self.by_row(starts, values, squares)[:, None]
        first, like = _packed(left, entry_loops.TILE)
        second = right and _packed(right, entry_loops.TILE)[0]
        values = np.ascontiguousarray(values, left.factors[0].dtype)
        cuts = _cuts(values.shape[1], members * max(height * width // 2, 16))
        out = np.zeros((members, len(starts) - 1 + len(cuts), height, width), values.dtype)
        arguments = first, second, like, values, starts, out
        rows_last = out.transpose(0, 2, 3, 1)
        return _run_by_row(entry_loops.outer_by_row, arguments, starts, cuts, rows_last)


def sort_by_row(
    rows: Array, size: int, others: tuple[Array, ...]
) -> tuple[Array, Array, tuple[Array, ...]]:
    """Where each row starts, where each sorted entry stood, and the others in the sorted order."""
    starts = np.concatenate([[0], np.cumsum(np.bincount(rows, minlength=size))])
    positions = np.empty(len(rows), np.int32 if len(rows) < 2**31 else np.int64)
    moved = tuple(map(np.empty_like, others))
    entry_loops.sort_by_row(rows, others, starts.copy(), positions, moved)
    return starts, positions, moved


def _cuts(length: int, width: int) -> list[tuple[int, int]]:
    count = min(max(length * width // TASK, 1), MOST_TASKS, length)
    return [(length * n // count, length * (n + 1) // count) for n in range(count)]


def _run_by_row(
    loop: Callable[..., None],
    arguments: Any,
    starts: Array,
    cuts: list[tuple[int, int]],
    out: Array,
) -> Array:
    """`out` has the rows last, and after them a spare one for each task."""
    rows = len(starts) - 1
    shared = (np.searchsorted(starts, [first for first, _ in cuts], "right") - 1).tolist()
    share(lambda n: loop(*arguments, (*cuts[n], shared[n], rows + n)), len(cuts))
    for n in range(1, len(cuts)):
        out[..., shared[n]] += out[..., rows + n]
    return out[..., :rows]


def _packed(picked: Picked, width: int) -> tuple[Any, tuple[Any, ...]]:
    """The tables with their indices, and the tuple that tells the loops their width."""
    dtype = picked.factors[0].dtype
    tables = tuple(_table(np.ascontiguousarray(f, dtype), width) for f in picked.factors)
    return (tables, tuple(picked.indices)), (dtype.type(0),) * width


def _table(factor: Array, width: int) -> Array:
    members, rank, rows = factor.shape
    shape = members * -(-rank // width), rows, width
    memory = np.empty(shape[0] * rows * width * factor.itemsize + LINE, np.uint8)
    table = np.ndarray(shape, factor.dtype, memory, -memory.ctypes.data % LINE)
    cuts = _cuts(rows, 4 * members * rank)
    share(lambda n: entry_loops.pack(factor, table, *cuts[n]), len(cuts))
    return table
