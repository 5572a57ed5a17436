"""When each of the concurrent starts has finished."""

from collections import deque
from typing import Any, NamedTuple

import numpy as np

from tensorcore_backends import Array

from ..algebra.arrays import epsilon
from ..algebra.operands import on_host
from ..data.form import Measured, is_stack

SETTLED = 2e-6
"""A relative gain below which a start that is not followed further still marks an optimum."""
HORIZON = 4
"""In units of the solver's patience, how long a trailing start is given to catch up."""


class Stopping(NamedTuple):
    max_iter: int
    tol: float
    """On the objective's relative decrease. Zero never stops."""
    eased: float = 0.0
    """A looser tolerance on the recent average decrease, approached as the fit drags on."""
    rival: float = np.inf
    """The best objective known from elsewhere."""
    expected: float = np.inf
    """A first iteration that gets no lower than this confirms that the start was the optimum."""


class Verdict(NamedTuple):
    converged: bool
    settled: bool


def resolution(data: Measured) -> Any:
    """The rounding error of a loss from the normal equations; for a stack, one for each tensor."""
    return 8 * epsilon(data.template) * on_host(data.norm_squared)


class Referee:
    """Follows the members' objectives on the host."""

    def __init__(self, stopping: Stopping, patience: int, data: Measured, members: int) -> None:
        self.iteration = 0
        self.running = np.ones(members, bool)
        self._stopping, self._patience = stopping, patience
        self._rival, self._competing = stopping.rival, not is_stack(data)
        self._past: deque[Array] = deque(maxlen=max(patience // 2, 1) + 1)
        """The members' latest objectives, oldest first."""
        self._resolution = np.zeros(members) + resolution(data)
        self._eps = epsilon(data.template)

    def observe(self, objectives: Array, gains: Array) -> None:
        self.iteration += 1
        self._objectives, self._gains = objectives, gains
        self._past.append(objectives)

    def stalled_in_rounding(self) -> bool:
        """Whether progress is lost in the errors of the fast loss, where that still matters."""
        objectives, tol = self._objectives, self._stopping.tol
        coarse = self._resolution > (4 * max(tol, SETTLED) if tol else 1e-2) * objectives
        if self.iteration == self._stopping.max_iter or not coarse.any():
            return False
        stalled = coarse & self.running & (np.minimum(self._gains, objectives) <= self._resolution)
        return bool(stalled[objectives.argmin()] if self._competing else stalled.any())

    def finish(self, exact: bool, stopped: bool) -> dict[int, Verdict]:
        """End the members that are done, and return them."""
        last = stopped or self.iteration == self._stopping.max_iter
        if self._stopping.tol == 0 and not last:
            return {}
        size, gain = np.abs(self._objectives), self._gains
        noise = self._resolution * (self._eps if exact else 1 / 8)
        converged = (gain <= self._stopping.tol * size + noise) | self._crawling(size)
        if self.iteration == 1:
            converged |= self._objectives >= self._stopping.expected
        if exact:  # the residual is nothing but rounding errors
            converged |= size <= 32 * noise
        failed = size == np.inf
        done = self.running & (last or converged | failed | self._hopeless())
        if not done.any():
            return {}
        self.running = self.running & ~done
        if self._competing:
            self._rival = min(self._rival, self._objectives[done].min())
        converged &= ~failed
        settled = converged | (gain < SETTLED * size)
        members = np.flatnonzero(done).tolist()
        return {m: Verdict(bool(converged[m]), bool(settled[m])) for m in members}

    def drop_finished(self) -> Array:
        """Forget the finished members. Returns the positions of the others."""
        kept = np.flatnonzero(self.running)
        self.running, self._resolution = self.running[kept], self._resolution[kept]
        self._past = deque((objectives[kept] for objectives in self._past), self._past.maxlen)
        return kept

    def notes(self) -> tuple[Any, ...]:
        """What it has seen so far, for `restore`."""
        past = tuple(self._past)
        return self.iteration, self.running, self._rival, self._resolution, self._gains, past

    def restore(self, notes: tuple[Any, ...]) -> None:
        self.iteration, self.running, self._rival, self._resolution, self._gains, past = notes
        self._past.extend(past)
        self._objectives, limit = past[-1], max(self._stopping.max_iter, self.iteration)
        self._stopping = self._stopping._replace(max_iter=limit)

    def _pace(self) -> Array:
        """The average decrease of late. Restarts and rejected steps make single ones erratic."""
        return np.abs(self._past[0] - self._past[-1]) / (len(self._past) - 1)

    def _crawling(self, size: Array) -> Array:
        """Fits that are not of low rank, or that diverge, improve ever more slowly without end."""
        tol, eased = self._stopping.tol, self._stopping.eased
        if self.iteration <= self._patience or not eased:
            return False
        return self._pace() < min(tol * (self.iteration / self._patience) ** 3, eased) * size

    def _hopeless(self) -> Array:
        """The members that, at their present pace, would not catch up for a long while."""
        if self.iteration < max(self._patience, 4):
            return False
        # Not the lowest ever seen: where objectives may rise, a member would trail its own past.
        rival = min(self._rival, self._objectives.min()) if self._competing else self._rival
        return self._objectives - rival > HORIZON * self._patience * self._pace()
