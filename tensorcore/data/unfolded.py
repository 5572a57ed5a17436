"""The Gram matrix of a sparse tensor's unfolding, as an operator."""

from typing import NamedTuple

import numpy as np

from tensorcore_backends import Array, backend_of

from ..algebra.entries import Entries
from ..algebra.operands import on_host, placed_like
from ..algebra.pattern import Pattern

BLOCK = 16
"""How many lines pass through the fibres at once. Each takes memory in proportion to those."""


class ModeGram(NamedTuple):
    """An unfolding times its adjoint, never formed. It acts on NumPy lines: (count, rows)."""

    diagonal: Array
    """What the fibres with a single entry add, or whatever else is to be added to the diagonal."""
    crowded: Entries | None
    """The other fibres, as the columns of a matrix."""

    @classmethod
    def of(cls, entries: Entries, mode: int, hollow: bool = False) -> "ModeGram":
        """If `hollow`, less its diagonal, which for a sample of a tensor is far too large."""
        (values, indices), size = on_host((entries.values, entries.indices)), entries.shape[mode]
        others = [other for other in range(len(indices)) if other != mode]
        across = Pattern(*(tuple(part[m] for m in others) for part in (indices, entries.shape)))
        energies = np.abs(values) ** 2
        alone = np.zeros(size) if hollow else np.bincount(indices[mode], energies, size)
        if not (repeats := across.repeats()):
            return cls(alone, None)
        order, fresh = repeats
        shared = ~fresh | np.append(~fresh[1:], False)
        kept, rows = order[shared], indices[mode][order[shared]]
        fibres = np.cumsum(fresh[shared], dtype=rows.dtype) - 1
        matrix = Pattern((rows, fibres), (size, int(fibres[-1]) + 1))
        crowded = Entries.of(matrix, placed_like(values[kept], entries.values))
        return cls(alone - np.bincount(rows, energies[kept], size), crowded)

    def apply(self, lines: Array) -> Array:
        image = self.diagonal * lines
        if self.crowded is not None:
            product = backend_of(self.crowded.values).compile(_through_fibres)
            for first in range(0, len(lines), BLOCK):
                block = placed_like(lines[None, first : first + BLOCK], self.crowded.values)
                image[first : first + BLOCK] += on_host(product(self.crowded, block))[0]
        return image


def _through_fibres(matrix: Entries, lines: Array) -> Array:
    return matrix.mttkrp([lines, matrix.mttkrp([lines, lines], 1)], 0)
