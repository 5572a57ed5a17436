"""Replaying a PyTorch step as a CUDA graph, which saves launching its many small kernels."""

from collections.abc import Callable
from typing import Any, Generic

import torch

from .protocol import Array, T
from .trees import map_arrays

EAGER_STEPS = 16
"""A recording costs as much as several steps, so a run must first show that it is long."""


class Replayed(Generic[T]):
    """A pure function from a state to the next, whose other inputs stay where they are."""

    def __init__(self, step: Callable[[T], T], device: Any) -> None:
        self._step, self._device = step, device
        self._calls = 0
        self._graph: Any = None

    def __call__(self, state: T) -> T:
        self._calls += 1
        if self._calls == EAGER_STEPS:
            self._record(state)
        if self._graph is None:
            return self._step(state)
        map_arrays(torch.Tensor.copy_, self._input, state)
        with torch.cuda.device(self._device):
            self._graph.replay()
        # The next replay overwrites the output, and the driver reads states some steps late.
        fresh: T = map_arrays(torch.clone, self._output)
        return fresh

    def _record(self, state: T) -> None:
        self._input: T = map_arrays(_plain_copy, state)
        graph = torch.cuda.CUDAGraph()
        caller, side = torch.cuda.current_stream(self._device), torch.cuda.Stream(self._device)
        side.wait_stream(caller)
        try:
            with torch.cuda.device(self._device), torch.cuda.stream(side):
                self._step(self._input)  # libraries set up their workspaces for this stream
                side.synchronize()
                graph.capture_begin(capture_error_mode="thread_local")
                try:
                    self._output = self._step(self._input)
                finally:
                    graph.capture_end()
            self._graph = graph
        except RuntimeError:  # some kernel cannot be recorded, so the run stays eager
            return
        finally:
            caller.wait_stream(side)


def _plain_copy(array: Array) -> Array:
    return array.clone(memory_format=torch.contiguous_format)
