"""Replaying a PyTorch step as a CUDA graph, which saves launching its many small kernels.

A recording that fails can leave PyTorch's allocator and random generator believing that it still
goes on. So only steps that should record are tried, and after one failure none is.
"""

import gc
import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from functools import cache, partial
from typing import Any, Generic

import torch

from .protocol import Array, T
from .trees import map_arrays

EAGER_STEPS = 16
"""A recording costs as much as several steps, so a run must first show that it is long."""
MOST_ENTRIES = 2**27
"""On larger data the kernels take longer than their launches, and a graph gains nothing."""
MOST_UNKNOWNS = 16
"""Some versions hand stacks of larger systems to MAGMA, which cannot be recorded."""

_RECORDING = threading.Lock()
_FAILED = threading.Event()


def suits_a_graph(entries: int, unknowns: int) -> bool:
    """Whether to record a step on so many entries that solves for so many unknowns."""
    wants_magma = "Magma" in str(torch.backends.cuda.preferred_linalg_library())
    return entries < MOST_ENTRIES and unknowns <= MOST_UNKNOWNS and not wants_magma


class Replayed(Generic[T]):
    """A pure function from a state to the next, whose other inputs stay where they are."""

    def __init__(self, step: Callable[[T], T], device: Any) -> None:
        self._step, self._device = step, device
        self._calls = 0
        self._graph: Any = None

    def __call__(self, state: T) -> T:
        self._calls += 1
        if self._calls == EAGER_STEPS:
            with _RECORDING:  # PyTorch allows one at a time in a process
                self._record(state)
        if self._graph is None:
            return self._step(state)
        map_arrays(torch.Tensor.copy_, self._input, state)
        self._graph.replay()
        # The next replay overwrites the output, and the driver reads states some steps late.
        fresh: T = map_arrays(torch.clone, self._output)
        return fresh

    def _record(self, state: T) -> None:
        if _FAILED.is_set():
            return
        self._input: T = map_arrays(_plain_copy, state)
        try:
            self._graph, self._output = _capture(partial(self._step, self._input), self._device)
        except RuntimeError:
            _FAILED.set()
            # Only the end of a successful recording releases the random generator.
            with suppress(RuntimeError):
                _capture(partial(torch.ones, 1, device=self._device), self._device)


def _plain_copy(array: Array) -> Array:
    return array.clone(memory_format=torch.contiguous_format)


def _capture(work: Callable[[], T], device: Any) -> tuple[Any, T]:
    """A graph of `work`, and the arrays that its replays write to."""
    graph = torch.cuda.CUDAGraph()
    with _on_side_stream(device) as stream, _without_collection():
        work()  # libraries set up their workspaces for this stream
        stream.synchronize()
        graph.capture_begin(capture_error_mode="thread_local")
        try:
            return graph, work()
        finally:
            graph.capture_end()


@cache
def _side_stream(device: Any) -> Any:
    """Always the same, since cuBLAS keeps a workspace for every stream that it has seen."""
    return torch.cuda.Stream(device)  # type: ignore[no-untyped-call]


@contextmanager
def _on_side_stream(device: Any) -> Iterator[Any]:
    caller, side = torch.cuda.current_stream(device), _side_stream(device)
    side.wait_stream(caller)
    try:
        with torch.cuda.device(device), torch.cuda.stream(side):
            yield side
    finally:
        caller.wait_stream(side)


@contextmanager
def _without_collection() -> Iterator[None]:
    """Freeing someone's discarded graph would spoil the recording."""
    was_enabled = gc.isenabled()
    gc.disable()
    try:
        yield
    finally:
        if was_enabled:
            gc.enable()
