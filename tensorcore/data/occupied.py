"""Coordinate data without their empty slices, of which hashed or raw identifiers leave many."""

from collections.abc import Mapping
from typing import NamedTuple

import numpy as np

from tensorcore_backends import Array

from ..algebra.entries import Entries
from ..algebra.operands import on_host
from ..algebra.pattern import Pattern
from .leftover import Listed


class Occupied(NamedTuple):
    rows: dict[int, Array]
    """For each mode that is shortened, the rows that stay."""
    shape: tuple[int, ...]
    """The original one."""

    @classmethod
    def of(cls, entries: Entries, fewest: Mapping[int, int]) -> "Occupied":
        """Of the modes in `fewest`, those that are mostly empty shrink, to no fewer rows."""
        rows = {}
        for mode, least in fewest.items():
            used = np.diff(on_host(entries.groupings[mode].starts)) > 0
            used[:least] |= used.sum() < least
            if 2 * used.sum() <= len(used):
                rows[mode] = np.flatnonzero(used)
        return cls(rows, entries.shape)

    def narrow(self, data: Listed) -> Listed:
        if not self.rows:
            return data
        indices, shape = list(on_host(data.entries.indices)), list(self.shape)
        for mode, rows in self.rows.items():
            renumbered = np.zeros(shape[mode], indices[mode].dtype)
            renumbered[rows] = np.arange(len(rows))
            indices[mode], shape[mode] = renumbered[indices[mode]], len(rows)
        pattern = Pattern(tuple(indices), tuple(shape))
        return data.of(Entries.of(pattern, data.entries.values, data.entries.weights))

    def widen(self, mode: int, lines: Array) -> Array:
        """NumPy lines at their original length, with zeros for the empty slices."""
        if mode not in self.rows:
            return lines
        whole = np.zeros((*lines.shape[:-1], self.shape[mode]), lines.dtype)
        whole[..., self.rows[mode]] = lines
        return whole
