"""Reading boxes of an array, wherever it lies."""

import mmap
import sys
from collections.abc import Iterator, Sequence
from contextlib import suppress
from itertools import accumulate, pairwise, product
from math import prod
from typing import Any

import numpy as np

from tensorcore_backends import HOST, Array, backend_of, find_backend

from ..algebra.operands import as_array, is_labelled

Box = tuple[slice, ...]
Edges = Sequence[Sequence[int]]
"""For each mode, where its chunks begin."""

MAPPED_AT_ONCE = 2**23
"""Bytes of a mapped file that are touched before their pages are given back."""
_PAGE_OUT = 21
"""Linux's advice to reclaim pages without losing changes, which `mmap` does not name."""


def boxes(
    shape: Sequence[int], axes: Sequence[int], entries: int, edges: Edges | None = None
) -> Iterator[Box]:
    """Boxes of whole chunks, in the memory order `axes`, as large as `entries` allows."""
    edges = edges or [range(size) for size in shape]
    lengths = list(map(_longest, edges, shape))
    cuts = {}
    for mode in reversed(axes):
        count = max(entries // prod(lengths), 1)
        lengths[mode] = min(count * lengths[mode], shape[mode])
        cuts[mode] = [slice(*ends) for ends in pairwise([*edges[mode][::count], shape[mode]])]
    for box in product(*(cuts[mode] for mode in axes)):
        yield tuple(box[axes.index(mode)] for mode in range(len(shape)))


def _longest(edges: Sequence[int], size: int) -> int:
    if isinstance(edges, range):
        return min(edges.step, size)
    return max(stop - start for start, stop in pairwise([*edges, size]))


def extent(box: Box) -> tuple[int, ...]:
    return tuple(part.stop - part.start for part in box)


def within(outer: Box, inner: Box) -> Box:
    """A box of a box, in the terms of the whole."""
    pairs = zip(outer, inner, strict=True)
    return tuple(slice(o.start + i.start, o.start + i.stop) for o, i in pairs)


def broadcast_box(box: Box, shape: Sequence[int]) -> Box:
    """What stands for `box` in an array of this shape, which broadcasts to the whole."""
    parts = zip(box[len(box) - len(shape) :], shape, strict=True)
    return tuple(slice(0, 1) if size == 1 else part for part, size in parts)


def is_dask(value: Any) -> bool:
    return hasattr(value, "__dask_graph__") and hasattr(value, "numblocks")


class Reader:
    """Anything that can be sliced like an array."""

    def __init__(self, array: Any) -> None:
        self.array, self.shape = array, tuple(array.shape)
        self.resident = find_backend(array) is not None and _mapping(array) is None
        """Whether it is in memory already."""
        self.axes = tuple(range(len(self.shape)))
        """The modes, from the slowest in memory to the fastest."""
        if (backend := find_backend(array)) and (strides := backend.strides(array)):
            self.axes = tuple(sorted(self.axes, key=lambda mode: -abs(strides[mode])))

    @classmethod
    def of(cls, value: Any) -> "Reader | None":
        """None for what is not a dense array. It never loads a labelled array from its file."""
        if is_labelled(value) and (value.chunks is not None or value.variable._in_memory):
            value = value.data
        elif is_labelled(value):
            return cls(value.variable)
        if is_dask(value):
            return cls(value.copy().compute_chunk_sizes() if np.isnan(value.size) else value)
        sparse = hasattr(value, "nnz") or "sparse" in str(getattr(value, "layout", ""))
        if sparse or not all(hasattr(value, name) for name in ("shape", "dtype", "__getitem__")):
            return None
        backend = find_backend(value)
        return None if value.shape is None else cls(backend.detach(value) if backend else value)

    @property
    def sample(self) -> Array:
        """An array without entries, of this one's dtype, library and device."""
        if find_backend(self.array) in (None, HOST):
            return np.zeros((0,) * len(self.shape), self.array.dtype)
        return self.array[(slice(0, 0),) * len(self.shape)]

    @property
    def edges(self) -> Edges:
        chunks: Any = getattr(self.array, "chunks", None)
        if is_dask(self.array):
            return [sorted({0, *accumulate(sizes)})[:-1] for sizes in chunks]
        if stored := getattr(self.array, "encoding", {}).get("preferred_chunks"):
            chunks = [stored.get(name, 1) for name in self.array.dims]
        steps = chunks or (1,) * len(self.shape)
        return [range(0, size, step) for size, step in zip(self.shape, steps, strict=True)]

    @property
    def mapped(self) -> int:
        """The bytes of a mapped file that the array spans, however few of them are its own."""
        low, high = np.lib.array_utils.byte_bounds(self.array) if _mapping(self.array) else (0, 0)
        return high - low

    @property
    def decoded_at_once(self) -> int:
        """The bytes that the file's library needs in order to read a single entry."""
        whole = hasattr(self.array, "compressors") or getattr(self.array, "compression", None)
        return 2 * prod(self.array.chunks) * self.array.dtype.itemsize if whole else 0

    def read(self, box: Box) -> Array:
        """A NumPy array, with NaN for masked entries."""
        part = self.array[box] if box else self.array[...]
        if mapping := _mapping(part):
            view, part = np.asarray(part), np.empty_like(part, subok=False)
            _copy_and_release(view, part, *mapping)
        elif is_dask(part):
            part = part.compute()
        return host_block(part)


def host_block(values: Any) -> Array:
    array = as_array("data", values)
    return backend_of(array).to_host(array)


def _mapping(array: Any) -> tuple[mmap.mmap, int | None] | None:
    """The mapped file behind a NumPy array, and the advice that gives its pages back."""
    shared = False
    while isinstance(array, np.ndarray) and not hasattr(array, "mask"):
        shared |= isinstance(array, np.memmap) and array.mode in ("r", "r+", "w+")
        array = array.base
    if not isinstance(array, mmap.mmap):
        return None
    # Dropping the pages of a private mapping would lose the caller's changes.
    private = _PAGE_OUT if sys.platform == "linux" else None
    return array, getattr(mmap, "MADV_DONTNEED", None) if shared else private


def _copy_and_release(view: Array, copy: Array, file: mmap.mmap, advice: int | None) -> None:
    """Mapped pages count as the process's memory, and a thin view may touch all of them."""
    low, high = np.lib.array_utils.byte_bounds(view)
    if high - low > MAPPED_AT_ONCE:
        axis = int(np.argmax(np.abs(view.strides) * (np.array(view.shape) - 1)))
        halves = (np.array_split(array, 2, axis) for array in (view, copy))
        for piece, target in zip(*halves, strict=True):
            _copy_and_release(piece, target, file, advice)
        return
    copy[...] = view
    if advice is not None:
        # From well before the view: the kernel maps a fault's neighbours too.
        origin = np.frombuffer(file, np.uint8).ctypes.data
        start = max(low - origin - 2**21, 0) // mmap.PAGESIZE * mmap.PAGESIZE
        with suppress(OSError):
            file.madvise(advice, start, high - origin - start + 2**21)
