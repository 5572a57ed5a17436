"""When each of the concurrent starts has finished."""

from collections import deque
from typing import NamedTuple

import numpy as np

from tensorcore_backends import Array

from ..algebra.arrays import epsilon
from ..data.form import DataForm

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


def resolution(data: DataForm) -> float:
    """The rounding error of a loss that is computed from the normal equations."""
    return 8 * epsilon(data.template) * data.norm_squared


class Referee:
    """Follows the members' objectives on the host."""

    def __init__(self, stopping: Stopping, patience: int, data: DataForm, members: int) -> None:
        self.iteration = 0
        self.running = np.ones(members, bool)
        self._stopping, self._patience = stopping, patience
        self._rival = stopping.rival
        self._past: deque[Array] = deque(maxlen=max(patience // 2, 1) + 1)
        """The members' latest objectives, oldest first."""
        self._resolution = resolution(data)
        self._perfect = epsilon(data.template) * self._resolution
        """The loss of a residual that is nothing but rounding errors."""

    def observe(self, objectives: Array, gains: Array) -> int:
        """Take note of an iteration. Returns the member that leads."""
        self.iteration += 1
        self._objectives = np.fmin(objectives, np.inf)
        self._gains = gains
        self._past.append(self._objectives)
        leader = int(self._objectives.argmin())
        self._rival = min(self._rival, self._objectives[leader])
        return leader

    def stalled_in_rounding(self, leader: int) -> bool:
        """Whether progress is lost in the errors of the fast loss, where that still matters."""
        objective = self._objectives[leader]
        wanted = 4 * max(self._stopping.tol, SETTLED) if self._stopping.tol else 1e-2
        return bool(
            min(self._gains[leader], objective) <= self._resolution > wanted * objective
            and self.iteration < self._stopping.max_iter
        )

    def finish(self, exact: bool, stopped: bool) -> list[tuple[int, bool, bool]]:
        """End the members that are done. Returns each with whether it converged and settled."""
        last = stopped or self.iteration == self._stopping.max_iter
        if self._stopping.tol == 0 and not last:
            return []
        size, gain = np.abs(self._objectives), self._gains
        noise = self._perfect if exact else self._resolution / 8
        converged = (gain <= self._stopping.tol * size + noise) | self._crawling(size)
        if self.iteration == 1:
            converged |= self._objectives >= self._stopping.expected
        if exact:
            converged |= size <= 32 * self._perfect
        failed = size == np.inf
        done = self.running & (last or converged | failed | self._hopeless())
        if not done.any():
            return []
        self.running = self.running & ~done
        converged &= ~failed
        settled = converged | (gain < SETTLED * size)
        return [(int(m), bool(converged[m]), bool(settled[m])) for m in np.flatnonzero(done)]

    def drop_finished(self) -> Array:
        """Forget the finished members. Returns the positions of the others."""
        kept = np.flatnonzero(self.running)
        self.running = self.running[kept]
        self._past = deque((objectives[kept] for objectives in self._past), self._past.maxlen)
        return kept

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
        return self._objectives - self._rival > HORIZON * self._patience * self._pace()
