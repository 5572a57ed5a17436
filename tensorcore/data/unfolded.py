"""The Gram matrix of a sparse tensor's unfolding, as an operator on the host."""

from typing import Any, NamedTuple

import numpy as np

from tensorcore_backends import Array

from ..algebra.pattern import Pattern

BLOCK = 16
"""How many lines pass through the fibres at once. Each takes memory in proportion to those."""


class ModeGram(NamedTuple):
    """An unfolding times its adjoint, never formed. It acts on (count, rows) lines."""

    diagonal: Array
    """What the fibres with a single entry add, or whatever else is to be added to the diagonal."""
    crowded: Any = None
    """The other fibres, as the rows of a SciPy matrix."""

    @classmethod
    def of(cls, pattern: Pattern, values: Array, mode: int, hollow: bool = False) -> "ModeGram":
        """If `hollow`, less its diagonal, which for a sample of a tensor is far too large."""
        from scipy.sparse import csr_array

        rows, size, energies = pattern.indices[mode], pattern.shape[mode], np.abs(values) ** 2
        alone = np.zeros(size) if hollow else np.bincount(rows, energies, size)
        if not (repeats := pattern.without(mode).repeats()):
            return cls(alone)
        order, fresh = repeats
        shared = ~fresh | np.append(~fresh[1:], False)
        kept, starts = order[shared], np.flatnonzero(np.append(fresh[shared], True))
        crowded = csr_array((values[kept], rows[kept], starts), (len(starts) - 1, size))
        return cls(alone - np.bincount(crowded.indices, np.abs(crowded.data) ** 2, size), crowded)

    def apply(self, lines: Array) -> Array:
        image = self.diagonal * lines
        for first in range(0, 0 if self.crowded is None else len(lines), BLOCK):
            block = slice(first, first + BLOCK)
            image[block] += (self.crowded.T @ (self.crowded @ lines[block].T.conj()).conj()).T
        return image
