"""What runs in a worker process: the measurements of one backend, device and dtype."""

import math
from collections.abc import Iterator
from functools import partial
from typing import Any, NamedTuple

import numpy as np

from tensorcore_backends import Array, get_backend, map_arrays

from .isolation import Failure
from .machine import hardware_of, loaded_versions
from .planted import Planted, flops_per_product, plant
from .results import OK, Place, Row, Setup
from .roofline import Roofline, measure_roofline
from .stopwatch import laps, timed
from .tasks import TASKS, Cost, rounding_tolerance


class Workload(NamedTuple):
    size: int
    rank: int
    tasks: tuple[str, ...]
    quick: bool

    @property
    def budget(self) -> float:
        """The seconds for which each measurement is repeated."""
        return 0.1 if self.quick else 1.0


class Bench(NamedTuple):
    """A problem on a device whose ceilings are known."""

    place: Place
    workload: Workload
    roofline: Roofline
    problem: Planted
    tensor: Array
    factors: list[Array]
    transfer_seconds: float

    @classmethod
    def prepare(cls, place: Place, workload: Workload) -> "Bench":
        """Call this, and use the result, within the backend's `computing`."""
        backend = get_backend(place.backend)
        send = partial(backend.from_host, device=place.device)
        problem = plant(workload.size, workload.rank, place.dtype)
        # Ahead of the transfer and the first calls, so that none pays for waking the device.
        roofline = measure_roofline(
            backend, place.device, place.dtype, workload.budget, workload.quick
        )
        tensor, seconds = timed(partial(send, problem.tensor))
        factors = map_arrays(send, problem.factors)
        return cls(place, workload, roofline, problem, tensor, factors, seconds)

    def describe(self) -> Setup:
        return Setup(
            *self.place,
            hardware=hardware_of(self.tensor),
            peak_gflops=self.roofline.gflops,
            peak_gbytes=self.roofline.gbytes,
            transfer_seconds=self.transfer_seconds,
            versions=loaded_versions(),
        )

    def row(self, name: str) -> Row:
        try:
            return self._measure(name)
        except Exception as error:
            return Row(*self.place, name, *Failure.of(error))

    def _measure(self, name: str) -> Row:
        task, (size, rank, *_) = TASKS[name], self.workload
        call = partial(task.call, self.tensor, self.factors)
        times = laps(call, self.workload.budget, task.own_clock)
        error = task.error(self.problem, times.result)
        tolerance = task.tolerance or rounding_tolerance(self.place.dtype)
        if not error <= tolerance:
            message = f"the result is off by {error:.2g}, where {tolerance:.2g} is allowed"
            finite = error if math.isfinite(error) else None
            return Row(*self.place, name, "wrong", message, error=finite)
        return Row(
            *self.place,
            name,
            OK,
            error=error,
            first_seconds=times.first,
            warm_up_seconds=times.warm_up,
            seconds=times.median,
            spread=times.spread,
            repeats=len(times.warm),
            **(self._rates(task.cost(size, rank), times.median) if task.cost else {}),
        )

    def _rates(self, cost: Cost, seconds: float) -> dict[str, Any]:
        flops = flops_per_product(self.place.dtype) * cost.products
        traffic = cost.passes * self.workload.size**3 * np.dtype(self.place.dtype).itemsize
        return {
            "flops": flops,
            "bytes": traffic,
            "gflops": flops / seconds / 1e9,
            "gbytes": traffic / seconds / 1e9,
            "roofline_share": self.roofline.floor(flops, traffic) / seconds,
        }


def measure(place: Place, workload: Workload) -> Iterator[Setup | Row]:
    """The setup, then each task's row as soon as it is known."""
    with get_backend(place.backend).computing(place.device):
        bench = Bench.prepare(place, workload)
        yield bench.describe()
        yield from map(bench.row, workload.tasks)


def list_devices(backend: str) -> Iterator[str]:
    """Nothing, for a backend that is not installed."""
    try:
        found = get_backend(backend)
    except ValueError:
        return
    yield from found.devices()
