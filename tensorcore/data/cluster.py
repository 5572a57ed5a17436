"""The blocks of a Dask array, which stay on the workers of a dask.distributed cluster."""

import sys
from collections import defaultdict
from functools import partial
from importlib import import_module
from itertools import accumulate, pairwise, product
from math import prod
from typing import Any

import numpy as np

from .blocks import Block, Blocks, Task, Term, merged
from .readers import Box, Reader, extent, host_block, is_dask

GROUP_BYTES = 2**28
"""About the most that one task takes as input. Dask holds all of a task's input in memory."""


def client_of(array: Any) -> Any:
    """The dask.distributed client that computes `array`, if there is one."""
    distributed = sys.modules.get("distributed")
    if distributed is None or not is_dask(array):
        return None
    scheduler = import_module("dask.base").get_scheduler(collections=[array])
    owner = getattr(scheduler, "__self__", None)
    if isinstance(owner, distributed.Client):
        return owner
    return next((future.client for future in distributed.futures_of(array)), None)


class ClusterBlocks(Blocks):
    """In a pass, each worker is sent the task once and returns one set of sums.

    Tasks prefer the worker that holds their blocks, without being bound to it. So if it dies, Dask
    computes its blocks again elsewhere and the pass goes on.
    """

    remote = True

    def __init__(self, client: Any, values: Reader, weights: Reader | None) -> None:
        super().__init__()
        array = values.array
        held = client.persist(array if weights is None else _paired(array, weights))
        futures = {future.key: future for future in client.futures_of(held)}
        cuts = (
            [slice(*ends) for ends in pairwise(accumulate(sizes, initial=0))]
            for sizes in array.chunks
        )
        placed = zip(np.ndindex(array.numblocks), product(*cuts), strict=True)
        self._blocks = [
            (box, futures[(held.name, *index)]) for index, box in placed if 0 not in extent(box)
        ]
        self._client, self._itemsize = client, array.dtype.itemsize
        self._threads: dict[str, int] = {}
        self._groups: dict[str | None, list[list[tuple[Box, Any]]]] = {}

    def add_up(self, task: Task) -> list[Term]:
        import dask

        if not self._groups or self._client.nthreads() != self._threads:
            self._locate()
        # Long factors are meant to travel.
        with dask.config.set({"distributed.admin.large-graph-warning-threshold": 2**62}):
            sums = [self._submit(task, worker) for worker in self._groups]
        return merged(*self._client.gather(sums))

    def _locate(self) -> None:
        """Group the blocks by worker, so that each of its threads has work."""
        futures = [future for _, future in self._blocks]
        import_module("distributed").wait(futures)
        self._threads, holders = self._client.nthreads(), self._client.who_has(futures)
        owned: dict[str | None, list[tuple[Box, Any]]] = defaultdict(list)
        for box, future in self._blocks:
            workers = holders.get(future.key) or [None]  # lost just now, or failed
            owned[min(workers, key=lambda worker: len(owned.get(worker, ())))].append((box, future))
        self._groups = {}
        for worker, blocks in owned.items():
            size = self._itemsize * sum(prod(extent(box)) for box, _ in blocks)
            count = min(max(self._threads.get(worker or "", 1), size // GROUP_BYTES), len(blocks))
            self._groups[worker] = [blocks[first::count] for first in range(count)]

    def _submit(self, task: Task, worker: str | None) -> Any:
        place = {"workers": [worker], "allow_other_workers": True} if worker else {}
        submit, groups = partial(self._client.submit, pure=False, **place), self._groups[worker]
        if len(groups) == 1:
            return submit(partial(_add_up_group, task), *_arguments(groups[0]))
        shared = submit(partial(Task, *task))
        return submit(merged, *(submit(_add_up_group, shared, *_arguments(g)) for g in groups))


def _arguments(group: list[tuple[Box, Any]]) -> tuple[Any, ...]:
    ends = np.array([[(part.start, part.stop) for part in box] for box, _ in group])
    return ends, *(future for _, future in group)


def _add_up_group(task: Task, ends: Any, *contents: Any) -> list[Term]:
    return task.add_up(map(_block, ends.tolist(), contents))


def _block(ends: list[list[int]], content: Any) -> Block:
    values, weights = content if isinstance(content, tuple) else (content, None)
    box = tuple(slice(*pair) for pair in ends)
    return Block(box, host_block(values), None if weights is None else host_block(weights))


def _paired(values: Any, weights: Reader) -> Any:
    """An array whose blocks are tuples, so that weights lie on the worker of their values."""
    da = import_module("dask.array")
    lazy = weights.array if is_dask(weights.array) else weights.read(_everything(weights.shape))
    padded = da.asarray(lazy)[(None,) * (values.ndim - len(weights.shape))]
    pairs = zip(values.chunks, padded.shape, strict=True)
    matching = padded.rechunk(tuple(sizes if size > 1 else 1 for sizes, size in pairs))
    return da.map_blocks(_pair, values, matching, meta=values._meta, chunks=values.chunks)


def _everything(shape: tuple[int, ...]) -> Box:
    return tuple(slice(0, size) for size in shape)


def _pair(values: Any, weights: Any) -> tuple[Any, Any]:
    return values, weights
