"""Where the entries of coordinate data lie."""

from math import prod
from typing import NamedTuple

import numpy as np

from tensorcore_backends import HOST, Array, backend_of, transfer


class Grouping(NamedTuple):
    """The entries, sorted by their row in one mode."""

    starts: Array
    """Row i has the entries from `starts[i]` up to `starts[i + 1]`."""
    positions: Array
    """Where each stood before sorting."""
    others: tuple[Array, ...]
    """Their indices in the other modes."""


class Pattern:
    """One NumPy vector of indices for each mode. It remembers the groupings that it has made."""

    def __init__(self, indices: tuple[Array, ...], shape: tuple[int, ...]) -> None:
        self.indices, self.shape = indices, shape
        self._groupings: dict[int, Grouping] = {}

    def __reduce__(self) -> tuple[type, tuple[object, ...]]:
        return Pattern, (self.indices, self.shape)

    def select(self, which: Array) -> "Pattern":
        return Pattern(tuple(index[which] for index in self.indices), self.shape)

    def without(self, mode: int) -> "Pattern":
        """The fibres along `mode` in which the entries lie."""
        return Pattern(*(part[:mode] + part[mode + 1 :] for part in (self.indices, self.shape)))

    def grouping(self, mode: int) -> Grouping:
        from tensorcore_backends.entry_kernels import sort_by_row

        if mode not in self._groupings:
            found = sort_by_row(self.indices[mode], self.shape[mode], self.without(mode).indices)
            self._groupings[mode] = Grouping(*found)
        return self._groupings[mode]

    def groupings(self) -> tuple[Grouping, ...]:
        """Those of all modes."""
        from tensorcore_backends.workers import share

        modes = range(len(self.shape))
        share(self.grouping, len(modes))
        return tuple(map(self.grouping, modes))

    def repeats(self) -> tuple[Array, Array] | None:
        """If coordinates repeat: an order that sorts the entries, and which of them are new."""
        keys = np.zeros(len(self.indices[0]), np.int64)
        for index, size in zip(self.indices, self.shape, strict=True):
            keys *= size | 1  # odd, so that a key which wraps around still depends on every mode
            keys += index
        if np.all(keys[1:] > keys[:-1]) or np.diff(np.sort(keys)).all():
            return None
        wraps = prod(size | 1 for size in self.shape) >= 2**63
        order = np.lexsort(self.indices[::-1]) if wraps else np.argsort(keys)
        fresh = np.arange(len(keys)) == 0
        for part in self.indices if wraps else [keys]:
            fresh[1:] |= np.diff(part[order]) != 0
        return None if fresh.all() else (order, fresh)


def checked_coordinates(coords: Array, shape: tuple[int, ...]) -> Array:
    """`coords`, a row for each entry, as the narrowest NumPy indices, unless they are traced."""
    backend = backend_of(coords)
    if coords.ndim != 2 or coords.shape[1] != len(shape):
        raise ValueError(
            f"coords must have shape (entries, {len(shape)}), got {tuple(coords.shape)}"
        )
    if not backend.xp.isdtype(coords.dtype, "integral"):
        raise TypeError(f"coords must be integers, got {coords.dtype}")
    if backend.is_traced(coords):
        return coords
    # Out of range, libraries raise, clip or wrap around.
    indices = transfer(coords, HOST, "cpu")
    for column, size in zip(indices.T, shape, strict=True):
        if column.size and not 0 <= int(column.min()) <= int(column.max()) < size:
            outside = indices[(column < 0) | (column >= size)][0]
            raise ValueError(f"coords holds {outside.tolist()}, outside the shape {shape}")
    return indices.astype("int32" if max(shape) < 2**31 else "int64", order="F")
