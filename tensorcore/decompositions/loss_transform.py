"""Scores of new samples under another loss than least squares."""

from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

from tensorcore_backends import Array

from ..algebra.arrays import Factors
from ..algebra.operands import moved_to, placed_like
from ..constraints.balancing import Balancer
from ..constraints.rule import Rule
from ..data.excerpts import Probe
from ..data.scored import Scored, Sums, sums_of
from ..losses import Loss
from ..solvers import driver
from ..solvers.loss_problem import LossProblem, Reweighted, lifted
from ..solvers.monitor import Monitor
from ..solvers.outcome import Ending
from ..solvers.referee import Stopping
from .loss_setup import typical_loss

STOPPING = Stopping(max_iter=1000, tol=1e-14)
TRACE = 1e-12
"""What a positive model is given where it has zeros. A new count there would else cost infinity."""


def scores_under(
    loss: Loss, form: Any, probe: Probe, point: Factors, mode: int, rule: Rule
) -> Array:
    """The best factor for `mode`, from the one in `point`. Both are on the host."""
    if loss.positive:
        point = tuple(lifted(f, 0.1 if m == mode else TRACE) for m, f in enumerate(point))
    sums = _OneMode(sums_of(form, loss), placed_like(point, form.template), mode)
    data = Scored(sums, (form.shape[mode],), form.template, typical_loss(form, loss, probe))
    problem = LossProblem(data, loss, (moved_to(rule, form.template),), Balancer((), ()), True, 5)
    run = Reweighted(), problem, [Ending(0, (point[mode],))], STOPPING, Monitor("transform")
    [ending] = driver.run(*run, driver.HIDDEN, lambda _: None)
    if not np.isfinite(ending.objective):
        raise ValueError("the loss of new_data is not finite under this model and its constraints")
    return ending.point[0]


class _OneMode(NamedTuple):
    """Sums as a function of one factor, the others being held."""

    sums: Sums
    held: Factors
    mode: int

    def derivatives(self, loss: Loss, factors: Sequence[Array], mode: int) -> tuple[Array, Array]:
        return self.sums.derivatives(loss, self._all(*factors), self.mode)

    def slice_losses(self, loss: Loss, factors: Sequence[Array], modes: Sequence[int]) -> Factors:
        return self.sums.slice_losses(loss, self._all(*factors), [self.mode])

    def _all(self, factor: Array) -> Factors:
        return *self.held[: self.mode], factor, *self.held[self.mode + 1 :]
