"""Reaching a robust loss through Huber's, with a threshold that shrinks to the residuals' size.

Until the last run the data's extremes are clipped. Beyond the threshold an entry pulls equally hard
however far off it is, so that changes no optimum; but it keeps outliers from drowning all progress
in the objective, and from earning components of their own.
"""

from collections.abc import Sequence
from functools import partial
from itertools import cycle
from typing import Any

import numpy as np

from tensorcore_backends import Array

from ..algebra.arrays import Factors, epsilon, gram, product, unit_lines
from ..algebra.operands import on_host
from ..data.excerpts import mapped
from ..data.sampled import Sampled
from ..losses import Absolute, Huber
from ..solvers.alignment import align
from ..solvers.loss_problem import LossProblem, Reweighted
from ..solvers.misfit import Misfit
from ..solvers.outcome import Ending
from .loss_search import LossSearch, clipped

EFFICIENT = 1.345 * 1.4826
"""Huber's threshold over the median residual, for 95% efficiency under normal noise."""
NEARLY_ABSOLUTE = 0.03
"""The same where the absolute loss takes over, whose corner is rounded by this share of that."""
EXTREME = 10
"""In units of the data's usual range."""
SHRINKING = 6
MOST_STAGES = 40
MOST_REDRAWS = 4
CLEARLY_CLOSER = 0.8
CAP = 3
"""In thresholds, the residual from which an entry counts as missed."""
FEW = 5
"""How many entries a spare component may catch by chance."""
DOUBLED = 0.5
"""The congruence from which a failed redraw is tried again."""


def has_threshold(search: LossSearch) -> bool:
    return isinstance(search.loss, Huber | Absolute)


def without_extremes(search: LossSearch, peak: float = 0.0) -> Any:
    """`peak` is a value that the model is known to reach."""
    margin = EXTREME * max(_usual_width(search), peak)
    return mapped(search.job.form, partial(clipped, -margin, margin))


def _usual_width(search: LossSearch) -> float:
    low, high = search.usual_range()
    return max(high - low, getattr(search.loss, "delta", None) or 0.0)


def widen(search: LossSearch, guesses: Sequence[Ending]) -> None:
    """Search with a threshold that leaves the errors of the first guess within the parabola."""
    spread = _spread(search, guesses[0]) if guesses else search.probe.size
    wide = Huber(max(EFFICIENT * spread, getattr(search.loss, "delta", None) or 0.0))
    search.job.problem = search.job.problem._replace(entrywise=wide)


def sharpened(
    search: LossSearch, problem: LossProblem, endings: Sequence[Ending], continued: bool
) -> Ending:
    """The best of the endings, once they have been followed down to the last threshold."""
    given = getattr(search.loss, "delta", None) if continued else None
    best = _followed(search, problem, _leaders(search, endings), given or np.inf)
    sampled = isinstance(problem.data.sums, Sampled)
    peak = np.abs(search.probe.model(on_host(best.point))).max(initial=0.0)
    if not sampled and 2 * peak > EXTREME * _usual_width(search):  # true peaks were clipped too
        problem = search.posed_on(without_extremes(search, peak))
        best = _followed(search, problem, [best], given or np.inf)
    # On small blocks, fitting an outlier could pay better than a true component.
    fixed = continued or search.options.starts or sampled or not search.probe.values.size
    for _ in range(0 if fixed else MOST_REDRAWS):
        if better := _redrawn(search, problem, best):
            best = _followed(search, problem, [better], np.inf)
        elif _likeness(best).max() < DOUBLED:
            break
    settle(search, best)
    return best


def _leaders(search: LossSearch, endings: Sequence[Ending]) -> list[Ending]:
    """By their objectives, unless one has clearly smaller residuals than the first.

    Fitting an outlier may lower the objective, but not the typical residual.
    """
    leaders, closest = search.job.shortlist(endings), min(endings, key=partial(_spread, search))
    if _spread(search, closest) < CLEARLY_CLOSER * _spread(search, leaders[0]):
        return [closest]
    return leaders


def _followed(
    search: LossSearch, problem: LossProblem, leaders: Sequence[Ending], delta: float
) -> Ending:
    for _ in range(MOST_STAGES):
        goal = _threshold(search, leaders[0])
        if delta < 1.05 * goal:
            break
        delta = max(goal, min(delta, EFFICIENT * _spread(search, leaders[0])) / SHRINKING)
        endings = _run(search, "als with a smaller threshold", problem, leaders, delta)
        leaders = _leaders(search, endings)
    return leaders[0]


def _redrawn(search: LossSearch, problem: LossProblem, best: Ending) -> Ending | None:
    """A better fit with a dispensable component drawn anew, if there is one.

    A weak component's place may have gone to a double of another, or to an outlier.
    """
    point, delta = (
        on_host(best.point),
        max(EFFICIENT * _spread(search, best), _threshold(search, best)),
    )
    misfit = Misfit(search.probe, CAP * delta)
    spares = misfit.most_dispensable(point), _likeness(best).argmax()

    def replaced(spare: int, fresh: Factors) -> Factors:
        return tuple(map(partial(np.where, np.arange(search.rank)[:, None] == spare), fresh, point))

    count = min(max(search.affordable_starts(problem.data) // 4, 2), 4)
    drawn = zip(cycle(spares), search.random_starts(count, problem.data))
    starts = [fresh._replace(point=replaced(spare, fresh.point)) for spare, fresh in drawn]
    name, wide = "als with a component redrawn", max(delta, search.probe.model(point).std() / 2)
    starts = _run(search, name, problem, starts, wide)
    missed = replaced(spares[0], misfit.missed_term(point, search.job.rng))
    aimed = search.job.new_starts(align(missed, search.modes)[0])
    starts += _run(search, name, problem, aimed, misfit.cap)
    endings = _run(search, name, problem, [best, *starts], delta)
    kept, *misfits = (misfit.of(on_host(ending.point)) for ending in endings)
    return endings[1 + np.argmin(misfits)] if min(misfits) < 0.999 * kept - FEW else None


def _likeness(ending: Ending) -> Array:
    """Each component's greatest congruence, in size, with one before it."""
    cosines = product([gram(unit_lines(factor[0])) for factor in on_host(ending.point)])
    return np.tril(np.abs(cosines), -1).max(axis=1)


def _run(
    search: LossSearch, name: str, problem: LossProblem, starts: Sequence[Ending], delta: float
) -> list[Ending]:
    # Only the residuals within the threshold can still shrink.
    tol = max(1e-4 * min(delta / search.probe.size, 0.1), epsilon(problem.data.template))
    under = problem._replace(entrywise=Huber(delta))
    return search.job.prepare(name, Reweighted(), under, starts, 50, tol=tol)


def settle(search: LossSearch, best: Ending) -> None:
    """Fix what the caller's loss has left to the residuals."""
    job, loss, threshold = search.job, search.loss, _threshold(search, best)
    final = Huber(threshold) if isinstance(loss, Huber) else Absolute(NEARLY_ABSOLUTE * threshold)
    job.problem = job.problem._replace(entrywise=final)


def announce(search: LossSearch) -> None:
    """Without the threshold that the fit chose, its objective could not be checked."""
    job = search.job
    if isinstance(search.loss, Huber) and search.loss.delta is None:
        with job.monitor.stage(
            f"threshold {job.problem.entrywise.delta * job.unit!r}", np.empty(0)
        ):
            pass


def _threshold(search: LossSearch, best: Ending) -> float:
    if isinstance(search.loss, Huber):
        return search.loss.delta or EFFICIENT * _spread(search, best)
    least = 8 * epsilon(search.data.template) * search.probe.size
    return max(NEARLY_ABSOLUTE * _spread(search, best), least)


def _spread(search: LossSearch, ending: Ending) -> float:
    """The median size of the residuals, as far as the precision can tell it."""
    probe = search.probe
    residuals = np.abs(probe.values - probe.model(on_host(ending.point)))
    floor = epsilon(search.data.template) ** 0.75 * probe.size
    return max(float(np.median(residuals)) if residuals.size else 0.0, floor)
