"""The tensor-train model."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from itertools import pairwise
from math import prod
from typing import Any

from tensorcore_backends import Array, namespace

from ..algebra.operands import as_array, operands
from ..algebra.trains import train_entries, train_mttkrps, train_shape
from .factored import Factored

MOST_ENTRIES = 2**40
"""Beyond any memory: `full` would fill it with partial products before it failed."""
GATHERED = 2**18
"""How many entries of a core `at` gathers at a time."""


@dataclass(frozen=True, eq=False, repr=False)
class TensorTrain(Factored):
    """Entry (i, j, …) is the product of the matrices `cores[0][:, i]`, `cores[1][:, j]`, …"""

    array_fields = ("cores",)

    cores: tuple[Array, ...]

    def __post_init__(self) -> None:
        super().__post_init__()
        cores = tuple(as_array(f"cores[{m}]", core) for m, core in enumerate(self.cores))
        shapes = [tuple(core.shape) for core in cores]
        if len(cores) < 2 or any(len(shape) != 3 or 0 in shape for shape in shapes):
            raise ValueError(
                "cores must hold at least 2 arrays of shape (rank before, size, rank after), "
                f"got shapes {shapes}"
            )
        if (shapes[0][0], shapes[-1][2]) != (1, 1):
            raise ValueError(
                f"cores must begin and end with rank 1, got shapes {shapes[0]} and {shapes[-1]}"
            )
        for mode, (left, right) in enumerate(pairwise(shapes)):
            if left[2] != right[0]:
                raise ValueError(
                    f"cores[{mode}] of shape {left} must end with the rank that begins "
                    f"cores[{mode + 1}] of shape {right}"
                )
        vars(self).update(cores=cores)

    @property
    def shape(self) -> tuple[int, ...]:
        return train_shape(self.cores)

    @property
    def ranks(self) -> tuple[int, ...]:
        """The ranks between the cores: one fewer than there are modes."""
        return tuple(core.shape[0] for core in self.cores[1:])

    @property
    def _sample(self) -> Array:
        return self.cores[0]

    def _size(self) -> str:
        return f"ranks={self.ranks}" if len(self.cores) <= 12 else f"ranks≤{max(self.ranks)}"

    def named_arrays(self) -> dict[str, Array]:
        return {f"cores[{mode}]": core for mode, core in enumerate(self.cores)}

    def __iter__(self) -> Iterator[Array]:
        return iter(self.cores)

    def full(self) -> Array:
        if prod(self.shape) > MOST_ENTRIES:
            raise ValueError(
                f"a tensor of shape {self.shape} is too large to form; read entries with at(coords)"
            )
        with operands(self.named_arrays()) as cores:
            return train_entries(cores)

    def at(self, coords: Any) -> Array:
        """The entries at `coords`, an array of indices from 0 with one row per entry."""
        with self._indexing(coords) as (cores, indices):
            return train_at(cores, indices)

    @staticmethod
    def _contracted(arrays: Sequence[Array], matrices: Sequence[Array], mode: int) -> Array:
        # The lines of `mode` have no bearing on its own product, but the sweep reads them.
        xp, columns = namespace(arrays[0]), matrices[mode - 1][:1, :]
        unread = xp.broadcast_to(columns, (arrays[mode].shape[1], columns.shape[1]))
        products = train_mttkrps(arrays, lambda m: (unread if m == mode else matrices[m]).mT)
        return next(lines for m, lines in products if m == mode).mT

    def plot(self) -> Any:
        """A matplotlib figure of the strongest directions along each mode."""
        from ..plot.several import plot_train

        return plot_train(self)


def train_at(cores: Sequence[Array], indices: Array) -> Array:
    xp, count = namespace(cores[0]), indices.shape[0]
    slices = [xp.permute_dims(core, (1, 0, 2)) for core in cores]
    # Few blocks, as a compiler would unroll them.
    step = max(GATHERED // max(core.shape[0] * core.shape[2] for core in cores), count // 64, 1)
    blocks = []
    for start in range(0, max(count, 1), step):
        rows = indices[start : min(start + step, count), :] if count else indices
        lines = xp.take(slices[0], rows[:, 0], axis=0)
        for mode in range(1, len(cores)):
            lines = lines @ xp.take(slices[mode], rows[:, mode], axis=0)
        blocks.append(lines[:, 0, 0])
    return xp.concat(blocks)
