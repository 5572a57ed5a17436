"""Recognizing data that are better read in blocks than held in memory."""

import os
from dataclasses import dataclass, replace
from math import prod
from typing import Any

import numpy as np

from tensorcore_backends import Array, Backend

from ..algebra.operands import as_array, working_dtype
from .blocks import Blocks, LocalBlocks
from .cluster import ClusterBlocks, client_of
from .memory import COPIES, Budget, check_memory_limit, default_limit, machine_memory
from .readers import Reader
from .sketch import Probe
from .source import Implicit, Prepared, Source
from .stream import Stream
from .survey import survey
from .tiles import Recipe

FETCHED = 2**14
"""Entries up to which an array on a cluster is smaller than the sums of a single pass."""


def recognize(data: Any, memory_limit: Any) -> "Chunked | None":
    """None for data that fit easily, which are read once and fitted in memory."""
    limit = check_memory_limit(memory_limit)
    if isinstance(data, str | os.PathLike):
        raise TypeError(
            f"data must be a dense array of numbers, got {type(data).__name__}; for a file, pass "
            "tc.load(path, lazy=True), which leaves a large array on the disk"
        )
    reader = Reader.of(data)
    if reader is None or not reader.shape or (reader.resident and limit is None):
        return None
    budget, entries = Budget(limit or default_limit()), prod(reader.shape)
    size = entries * np.dtype(working_dtype(as_array("data", reader.sample))).itemsize
    large = COPIES * size > budget.limit or (limit is not None and reader.mapped > limit / 2)
    if large or (entries > FETCHED and client_of(reader.array)):
        return Chunked(reader, budget)
    return None


@dataclass(frozen=True)
class Chunked(Implicit):
    reader: Reader
    budget: Budget
    trailing: tuple[int, ...] = ()
    """Further modes, of size one."""

    @property
    def shape(self) -> tuple[int, ...]:
        return self.reader.shape + self.trailing

    @property
    def sample(self) -> Array:
        return as_array("data", self.reader.sample)

    def with_trailing_mode(self) -> "Chunked":
        return replace(self, trailing=(*self.trailing, 1))

    def expanded(self) -> Array:
        size = prod(self.shape) * self.sample.itemsize
        if size > machine_memory() and not isinstance(self.reader.array, np.ndarray):
            raise ValueError(
                f"data of shape {self.shape} take {size / 1e9:,.1f} GB, more than this machine "
                "has; only cpd, tucker and mlsvd read data in blocks"
            )
        return as_array("data", self.reader.array)

    def prepare(self, source: Source, backend: Backend, device: str, rank: int | None) -> Prepared:
        shape, free = self.shape, backend.free_memory(device)
        budget = self.budget if free is None else self.budget._replace(on_device=free)
        axes = (*self.reader.axes, *range(len(self.reader.axes), len(shape)))
        recipe = Recipe(axes, source.dtype, backend.name, device, mean_weight=1.0)
        stream = Stream(self._blocks(source.weights, budget), shape, recipe, budget)
        sizes = source.core_sizes or tuple(min((rank or 1) + 2, rows) for rows in shape)
        factors = sum(size * rows for size, rows in zip(sizes, shape, strict=True) if size < rows)
        stream.require(factors, "the factors")
        # A CP fit can do without a core.
        wanted = rank is None or stream.holds_a_core(sizes)
        return survey(stream, source, Probe.random(stream, sizes) if wanted else None)

    def _blocks(self, weights: Any, budget: Budget) -> Blocks:
        if weights is not None and not isinstance(weights, Reader):
            weights = Reader(weights[(..., *(0,) * len(self.trailing))])
        if client := client_of(self.reader.array):
            return ClusterBlocks(client, self.reader, weights)
        budget.require(self.reader.decoded_at_once, "decoding a chunk", "store smaller chunks")
        return LocalBlocks(self.reader, weights, budget)
