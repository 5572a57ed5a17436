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

from ..algebra.arrays import epsilon, gram, product, unit_lines
from ..algebra.operands import on_host
from ..data.excerpts import mapped
from ..data.sampled import Sampled
from ..losses import Absolute, Huber
from ..solvers.loss_problem import LossProblem, Reweighted
from ..solvers.outcome import Ending, agrees, ranked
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
DOUBLED = 0.5
"""The congruence from which a failed redraw is tried again."""


def has_threshold(search: LossSearch) -> bool:
    return isinstance(search.loss, Huber | Absolute)


def without_extremes(search: LossSearch) -> Any:
    low, high = search.usual_range()
    margin = EXTREME * max(high - low, getattr(search.loss, "delta", None) or 0.0)
    return mapped(search.job.form, partial(clipped, -margin, margin))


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
    # On small blocks, fitting an outlier could pay better than a true component.
    fixed = continued or search.options.starts or isinstance(problem.data.sums, Sampled)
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
    point, components = on_host(best.point), np.arange(search.rank)[:, None]
    double = _likeness(best).argmax()
    smallest = product([np.abs(factor[0]).sum(axis=1) for factor in point]).argmin()
    count = min(max(search.affordable_starts(problem.data) // 4, 2), 4)
    starts = [
        fresh._replace(point=tuple(map(partial(np.where, components == spare), fresh.point, point)))
        for fresh, spare in zip(
            search.random_starts(count, problem.data), cycle((double, smallest))
        )
    ]
    delta = max(EFFICIENT * _spread(search, best), _threshold(search, best))
    name, wide = "als with a component redrawn", max(delta, search.probe.model(point).std() / 2)
    starts = _run(search, name, problem, starts, wide)
    kept, *others = _run(search, name, problem, [best, *starts], delta)
    closer = (each for each in ranked(others) if _spread(search, each) < _spread(search, kept))
    rival = next(closer, kept)
    return None if agrees(kept, rival, search.job.resolution) else rival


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
