"""The two ceilings of a device: how fast it multiplies, and how fast it reads its memory."""

from functools import partial
from typing import NamedTuple

import numpy as np

from tensorcore_backends import Array, Backend, namespace

from .planted import draw, flops_per_product
from .stopwatch import laps

_SIDES = (256, 512, 1024, 2048, 4096, 8192)
_COLUMNS = 4096
_CPU_BYTES, _GPU_BYTES = 2**29, 2**31
"""Read to measure bandwidth: beyond the caches, and long against the launch of a GPU kernel."""


class Roofline(NamedTuple):
    gflops: float
    gbytes: float

    def floor(self, flops: int, traffic: int) -> float:
        """The fewest seconds in which these operations and bytes could be done."""
        return max(flops / self.gflops, traffic / self.gbytes) / 1e9


def measure_roofline(
    backend: Backend, device: str, dtype: str, budget: float, quick: bool
) -> Roofline:
    """Each ceiling is the best lap of its best kernel. Call this within `backend.computing`."""
    volume = (_CPU_BYTES if device == "cpu" else _GPU_BYTES) // (4 if quick else 1)
    return Roofline(
        _peak_flops(backend, device, dtype, budget) / 1e9,
        _peak_bandwidth(backend, device, dtype, budget, volume) / 1e9,
    )


def _peak_flops(backend: Backend, device: str, dtype: str, budget: float) -> float:
    rates = []
    for side in _SIDES:
        # Two matrices, since BLAS halves the work of a matrix with its own transpose.
        left, right = (_filled(backend, device, dtype, side, side) for _ in range(2))
        seconds = min(laps(partial(backend.compile(_product), left, right), budget / 4).warm)
        rates.append(flops_per_product(dtype) * side**3 / seconds)
        if 8 * seconds > budget / 2:  # the next side is eight times the work
            break
    return max(rates)


def _peak_bandwidth(backend: Backend, device: str, dtype: str, budget: float, volume: int) -> float:
    rows = volume // (_COLUMNS * np.dtype(dtype).itemsize)
    matrix = _filled(backend, device, dtype, rows, _COLUMNS)
    # Which of these runs on all cores, or coalesces its reads, differs from library to library.
    kernels = [
        partial(backend.compile(_total), matrix),
        partial(backend.compile(_product), matrix, _filled(backend, device, dtype, _COLUMNS, 1)),
        partial(backend.compile(_product), _filled(backend, device, dtype, 1, rows), matrix),
    ]
    return volume / min(min(laps(kernel, budget / 4).warm) for kernel in kernels)


def _filled(backend: Backend, device: str, dtype: str, *shape: int) -> Array:
    """Repeats of a random block: zeros can run faster, and drawing every entry takes long."""
    block = draw(np.random.default_rng(0), (65537,), dtype).astype(dtype)
    return backend.from_host(np.resize(block, shape), device)


def _product(left: Array, right: Array) -> Array:
    return left @ right


def _total(matrix: Array) -> Array:
    return namespace(matrix).sum(matrix)
