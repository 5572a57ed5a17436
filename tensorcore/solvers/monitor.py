"""The record of a fit while it runs: history, stages, progress bar and callback."""

import math
import sys
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, replace
from typing import Any

from tensorcore_backends import Array, backend_of

from ..models import Stage

BAR_DELAY = 1.0
"""Seconds before a progress bar appears unasked."""


@dataclass(frozen=True)
class Info:
    """What a callback is told after each iteration."""

    iteration: int
    """Counted from 1."""
    objective: float
    """The lowest among the starts so far."""
    model: Callable[[], Any]
    """Builds the model that has this objective."""


class Monitor:
    def __init__(
        self,
        title: str,
        progress: bool | None = False,
        callback: Callable[[Info], object] | None = None,
        unit: float = 1.0,
    ) -> None:
        """`unit` is the square root of what turns the solver's objectives into the caller's."""
        self.callback = callback
        self.history: list[float] = []
        """In the solver's units."""
        self.stages: list[Stage] = []
        self.stopped = False
        self._title, self._unit = title, unit
        self._ticks = 0
        self._bar: Any = None
        wanted = progress or (progress is None and _has_audience())
        self._bar_due = time.perf_counter() + (0 if progress else BAR_DELAY) if wanted else math.inf

    def in_user_units(self, objective: float) -> float:
        """For data beyond 1e±154 the objective leaves the range of floats, and saturates."""
        return min(max(float(objective), 0.0) * self._unit * self._unit, sys.float_info.max)

    @contextmanager
    def stage(self, name: str, template: Array) -> Iterator[None]:
        """Time a part of the fit that runs where `template` lies."""
        backend, ticks, started = backend_of(template), self._ticks, time.perf_counter()
        yield
        seconds = time.perf_counter() - started
        device = backend.device_of(template)
        self.stages.append(Stage(name, backend.name, device, seconds, self._ticks - ticks))

    def rename_stage(self, detail: str) -> None:
        """Add to the last stage's name what became known as it ran."""
        last = self.stages.pop()
        self.stages.append(replace(last, name=f"{last.name}: {detail}"))

    def tick(self, count: int = 1) -> None:
        """Count iterations of any kind."""
        self._ticks += count
        if self._bar is None and time.perf_counter() >= self._bar_due:
            from tqdm.auto import tqdm

            self._bar = tqdm(desc=self._title, initial=self._ticks - count, leave=False)
        if self._bar is not None:
            if self.history:
                objective = self.in_user_units(self.history[-1])
                self._bar.set_postfix_str(f"objective={objective:.6g}", refresh=False)
            self._bar.update(count)

    def record(self, objective: float, model: Callable[[], Any]) -> None:
        """Note an iteration on the caller's problem."""
        self.history.append(objective)
        if self.callback is not None:
            info = Info(len(self.history), self.in_user_units(objective), model)
            self.stopped = bool(self.callback(info))

    def close(self) -> None:
        if self._bar is not None:
            self._bar.close()


def _has_audience() -> bool:
    return "ipykernel" in sys.modules or (sys.stderr is not None and sys.stderr.isatty())
