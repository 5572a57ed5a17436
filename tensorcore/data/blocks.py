"""The seam between a tensor in blocks and what is computed on it: map over the blocks, add up."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import ThreadPoolExecutor
from math import prod
from typing import NamedTuple

import numpy as np

from tensorcore_backends import Array

from .memory import Budget
from .readers import Box, Reader, boxes, broadcast_box, extent, within

WORTH_A_THREAD = 2**18
"""Entries from which reading a block ahead gains more than the handing over costs."""


class Block(NamedTuple):
    """NumPy arrays, in mode order."""

    box: Box
    values: Array
    weights: Array | None
    """They broadcast to the values."""

    def of_order(self, order: int) -> "Block":
        """With trailing modes of size one, and with as many axes in the weights."""
        extra, weights = order - len(self.box), self.weights
        trailing = (..., *(None,) * extra)
        if weights is not None:
            weights = np.array(weights, ndmin=len(self.box), copy=None)[trailing]
        return Block((*self.box, *(slice(0, 1),) * extra), self.values[trailing], weights)

    def part(self, box: Box) -> "Block":
        weights = self.weights
        if weights is not None:
            weights = weights[broadcast_box(box, weights.shape)]
        return Block(within(self.box, box), self.values[box], weights)


class Term(NamedTuple):
    """One block's share of a sum."""

    values: Array
    along: tuple[int | None, ...] = ()
    """For each of its last axes, the mode whose rows in the block it runs over, if any."""
    combine: str = "add"
    """The NumPy function that joins it with the others' shares."""


class Task(NamedTuple):
    """What one pass computes."""

    terms: Callable[[Block], list[Term]]
    shape: tuple[int, ...]
    axes: tuple[int, ...]
    entries: int
    """The most that `terms` is given at once."""

    def add_up(self, blocks: Iterable[Block]) -> list[Term]:
        """The sums over these blocks, in double precision and with rows for the whole tensor."""
        totals: list[Term] = []
        for tile in self._tiles(blocks):
            terms = self.terms(tile)
            totals = totals or [self._zero(term) for term in terms]
            for total, term in zip(totals, terms, strict=True):
                rows = (slice(None) if mode is None else tile.box[mode] for mode in term.along)
                _join(total.values[(..., *rows)], term)
        return totals

    def _tiles(self, blocks: Iterable[Block]) -> Iterator[Block]:
        for block in blocks:
            whole = block.of_order(len(self.shape))
            yield from map(whole.part, boxes(whole.values.shape, self.axes, self.entries))

    def _zero(self, term: Term) -> Term:
        sizes = list(np.shape(term.values))
        for axis, mode in enumerate(term.along, -len(term.along)):
            sizes[axis] = sizes[axis] if mode is None else self.shape[mode]
        return term._replace(values=np.zeros(sizes, np.result_type(term.values, np.float64)))


def merged(*sums: list[Term]) -> list[Term]:
    """The sums over several sets of blocks as one. The given ones stay as they are."""
    totals = [term._replace(values=term.values.copy()) for term in sums[0]]
    for terms in sums[1:]:
        for total, term in zip(totals, terms, strict=True):
            _join(total.values, term)
    return totals


def _join(total: Array, term: Term) -> None:
    getattr(np, term.combine)(total, term.values, out=total)


class Blocks(ABC):
    """Where a tensor's blocks are."""

    remote = False
    """Whether sums cross a network, so that they should stay as small as factors."""

    def __init__(self) -> None:
        self.passes: list[float] = []
        """The seconds that each has taken."""

    @abstractmethod
    def add_up(self, task: Task) -> list[Term]:
        """One pass over all the blocks."""


class LocalBlocks(Blocks):
    """Blocks that this process reads in turn; where there is room, while it works on the last."""

    def __init__(self, values: Reader, weights: Reader | None, budget: Budget) -> None:
        super().__init__()
        self._values, self._weights, self._budget = values, weights, budget

    def add_up(self, task: Task) -> list[Term]:
        most = max(task.entries, task.entries * self._budget.block // self._budget.tile)
        size = prod(extent(next(self._boxes(task.entries, most))))
        wanted = self._boxes(task.entries, most)
        if self._values.resident or not WORTH_A_THREAD <= size <= max(most // 4, task.entries):
            return task.add_up(map(self._read, wanted))
        with ThreadPoolExecutor(1) as thread:
            return task.add_up(self._read_ahead(wanted, thread))

    def _boxes(self, entries: int, most: int) -> Iterator[Box]:
        """Whole chunks, unless a single one has more than `most` entries."""
        values = self._values
        for box in boxes(values.shape, values.axes, entries, values.edges):
            yield from (within(box, piece) for piece in boxes(extent(box), values.axes, most))

    def _read(self, box: Box) -> Block:
        weights = self._weights and self._weights.read(broadcast_box(box, self._weights.shape))
        return Block(box, self._values.read(box), weights)

    def _read_ahead(self, wanted: Iterator[Box], thread: ThreadPoolExecutor) -> Iterator[Block]:
        coming = thread.submit(self._read, next(wanted))
        for box in wanted:
            block, coming = coming.result(), thread.submit(self._read, box)
            yield block
        yield coming.result()
