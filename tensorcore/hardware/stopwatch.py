"""Timing calls whose work may go on after they return."""

import time
from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np

from tensorcore_backends import backend_of, map_arrays

_FEWEST_REPEATS, _MOST_REPEATS = 3, 200


class Laps(NamedTuple):
    result: Any
    """Of the last call."""
    first: float
    warm_up: float
    """What the first call took beyond a later one: to compile, plan and allocate."""
    warm: list[float]

    @property
    def median(self) -> float:
        return float(np.median(self.warm))

    @property
    def spread(self) -> float:
        """The interquartile range, as a share of the median."""
        return float(np.ptp(np.percentile(self.warm, [25, 75]))) / self.median


def timed(call: Callable[[], Any]) -> tuple[Any, float]:
    """The result, and the seconds until every array in it has been computed."""
    started = time.perf_counter()
    result = call()
    map_arrays(lambda array: backend_of(array).synchronize(array), result)
    return result, time.perf_counter() - started


def laps(
    call: Callable[[], Any], budget: float, own_clock: Callable[[Any], float] | None = None
) -> Laps:
    """Time a first call, then repeat it for `budget` seconds.

    With `own_clock`, a warm lap is the time that it reads from the result.
    """
    result, first = timed(call)
    calls, warm = list[float](), list[float]()
    while len(calls) < _FEWEST_REPEATS or (sum(calls) < budget and len(calls) < _MOST_REPEATS):
        result, seconds = timed(call)
        calls.append(seconds)
        warm.append(own_clock(result) if own_clock else seconds)
    return Laps(result, first, max(first - float(np.median(calls)), 0.0), warm)
