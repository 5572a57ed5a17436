"""Sums over the entries of coordinate data, by gathers and segment sums in bounded chunks.

These serve any backend, and can be differentiated. NumPy has kernels of its own (`entry_kernels`).
"""

from collections.abc import Iterator, Sequence
from functools import reduce
from math import prod
from operator import mul
from typing import TYPE_CHECKING, Any, NamedTuple

if TYPE_CHECKING:
    from .protocol import Backend

CHUNK = 2**25
"""How many numbers a temporary may hold."""


class Picked(NamedTuple):
    """For each entry, the entrywise product of one row from each of some factors."""

    factors: Sequence[Any]
    """Each (members, rank, rows)."""
    indices: Sequence[Any]
    """For each factor, the row of every entry."""

    @property
    def size(self) -> tuple[int, int]:
        """The members and the rank."""
        return self.factors[0].shape[0], self.factors[0].shape[1]


class EntrySums:
    """The results' axes are (members, …). The first factors set their dtype.

    Where there are `starts`, the entries are sorted by row, and row i has those from `starts[i]` up
    to `starts[i + 1]`. Their `values` are (members or 1, entries).
    """

    def __init__(self, backend: "Backend") -> None:
        self._backend = backend

    def totals(self, picked: Picked) -> Any:
        """Each entry's products, summed over the rank: (members, entries)."""
        xp, chunks = self._backend.xp, _chunks(picked.indices[0].shape[0], prod(picked.size))
        return xp.concat([xp.sum(self._gather(picked, part), axis=-1) for part in chunks]).mT

    def by_row(self, starts: Any, values: Any, picked: Picked) -> Any:
        """Each row's sum of value times products: (members, rank, rows)."""
        terms = (
            (part, values[:, part].mT[..., None] * self._gather(picked, part))
            for part in _chunks(values.shape[1], prod(picked.size))
        )
        return self._add_up(starts, terms)

    def outer_by_row(self, starts: Any, values: Any, left: Picked, right: Picked | None) -> Any:
        """Each row's sum of value times left ⊗ right: (members, left rank, right rank, rows).

        Without `right`, of conj(left) ⊗ left, and the values must be real in all but dtype.
        """
        xp = self._backend.xp

        def terms(part: slice) -> Any:
            first = self._gather(left, part)
            second = first if right is None else self._gather(right, part)
            if right is None and xp.isdtype(first.dtype, "complex floating"):
                first = xp.conj(first)
            return (values[:, part].mT[..., None] * first)[..., None] * second[..., None, :]

        chunks = _chunks(values.shape[1], prod(left.size) * (right or left).size[1])
        return self._add_up(starts, ((part, terms(part)) for part in chunks))

    def _gather(self, picked: Picked, part: slice) -> Any:
        """(entries, members, rank)."""
        xp = self._backend.xp
        tables = (xp.permute_dims(factor, (2, 0, 1)) for factor in picked.factors)
        pairs = zip(tables, picked.indices, strict=True)
        return reduce(mul, (xp.take(table, index[part], axis=0) for table, index in pairs))

    def _add_up(self, starts: Any, chunks: Iterator[tuple[slice, Any]]) -> Any:
        xp, total, device = self._backend.xp, None, getattr(starts, "device", None)
        for part, terms in chunks:
            if total is None:
                shape = (starts.shape[0] - 1, *terms.shape[1:])
                total = xp.zeros(shape, dtype=terms.dtype, device=device)
            positions = xp.arange(part.start, part.stop, dtype=starts.dtype, device=device)
            rows = xp.searchsorted(starts, positions, side="right") - 1
            total = self._backend.add_segments(total, rows, terms)
        return xp.permute_dims(total, (*range(1, terms.ndim), 0))


def _chunks(entries: int, width: int) -> list[slice]:
    size = max(CHUNK // width, 1)
    return [slice(first, min(first + size, entries)) for first in range(0, max(entries, 1), size)]
