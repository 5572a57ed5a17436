"""When each of the concurrent starts has finished."""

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
    """A looser tolerance, approached as the fit outlasts the solver's patience."""
    rival: float = np.inf
    """The best objective known from elsewhere."""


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
        self._gains = [np.full(members, np.inf)] * 3
        self._resolution = resolution(data)
        self._perfect = epsilon(data.template) * self._resolution
        """The loss of a residual that is nothing but rounding errors."""

    def observe(self, objectives: Array, gains: Array) -> int:
        """Take note of an iteration. Returns the member that leads."""
        self.iteration += 1
        self._objectives = np.fmin(objectives, np.inf)
        self._gains = [gains, *self._gains[:2]]
        leader = int(self._objectives.argmin())
        self._rival = min(self._rival, self._objectives[leader])
        return leader

    def stalled_in_rounding(self, leader: int) -> bool:
        """Whether progress is lost in the errors of the fast loss, where that still matters."""
        objective = self._objectives[leader]
        wanted = 4 * max(self._tolerance(), SETTLED) if self._stopping.tol else 1e-2
        return bool(
            min(self._gains[0][leader], objective) <= self._resolution > wanted * objective
            and self.iteration < self._stopping.max_iter
        )

    def finish(self, exact: bool, stopped: bool) -> list[tuple[int, bool, bool]]:
        """End the members that are done. Returns each with whether it converged and settled."""
        last = stopped or self.iteration == self._stopping.max_iter
        if self._stopping.tol == 0 and not last:
            return []
        size, gain = np.abs(self._objectives), self._gains[0]
        noise = self._perfect if exact else self._resolution / 8
        converged = (gain <= self._tolerance() * size + noise) & (size < np.inf)
        done = self.running & (last or converged | self._hopeless() | np.isnan(gain))
        if not done.any():
            return []
        self.running = self.running & ~done
        settled = converged | (gain < SETTLED * size)
        return [(int(m), bool(converged[m]), bool(settled[m])) for m in np.flatnonzero(done)]

    def drop_finished(self) -> Array:
        """Forget the finished members. Returns the positions of the others."""
        kept = np.flatnonzero(self.running)
        self.running = self.running[kept]
        self._gains = [gains[kept] for gains in self._gains]
        return kept

    def _tolerance(self) -> float:
        _, tol, eased, _ = self._stopping
        return max(tol, min(tol * (self.iteration / self._patience) ** 2, eased))

    def _hopeless(self) -> Array:
        """The members that, at their present pace, would not catch up for a long while."""
        if self.iteration < self._patience:
            return False
        gains = np.array(self._gains)
        pace = np.where(gains < np.inf, gains, 0).max(axis=0)
        return self._objectives - self._rival > HORIZON * self._patience * pace
