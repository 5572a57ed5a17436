"""How a CP fit under another loss than least squares finds its starts and finishes.

Least-squares fits give the first starts, and random ones follow within a budget. Large tensors are
searched on random blocks. Robust losses are approached through Huber's with a shrinking threshold.
"""

from collections.abc import Sequence
from functools import partial
from math import prod
from typing import Any

import numpy as np

from tensorcore_backends import backend_of, namespace

from ..algebra.arrays import Factors, epsilon
from ..algebra.operands import on_host, placed_like
from ..constraints.binding import BoundMode
from ..data.dense import Dense
from ..data.excerpts import Probe, mapped
from ..data.sparse import Sparse
from ..data.weighted import Weighted
from ..losses import Absolute, Bernoulli, Huber
from ..solvers import Stochastic
from ..solvers.alignment import random_point, share_scale
from ..solvers.compression import SMALL
from ..solvers.cp_problem import CPProblem
from ..solvers.driver import HIDDEN, View
from ..solvers.loss_problem import LossProblem, Reweighted
from ..solvers.outcome import Ending, ranked
from ..solvers.own_loss import OwnLoss
from ..solvers.starts import balance
from ..solvers.step import Solver
from . import cp_sampling
from .cp_inner import least_squares_points
from .cp_sampling import Sampler, density_of, explore_sample
from .cp_search import CPSearch
from .loss_setup import LossJob, scored

EFFICIENT = 1.345 * 1.4826
"""Huber's threshold over the median residual, for 95% efficiency under normal noise."""
ROUNDING = 1e-4
"""The same for the corner of the absolute loss."""
LIFT = 0.02
"""The share of its column's mean that each entry of a positive start has at least."""
AUTO_SAMPLES = Stochastic(first=100, last=1600)


class LossSearch(CPSearch):
    job: LossJob

    def __init__(
        self,
        job: LossJob,
        rank: int,
        modes: Sequence[BoundMode],
        solver: Solver,
        squares: CPProblem,
        probe: Probe,
    ) -> None:
        super().__init__(job, rank, modes, solver)
        self.squares, self.probe, self.loss = squares, probe, job.problem.entrywise
        self.is_robust = isinstance(self.loss, Huber | Absolute)
        self._norm = probe.size**2 * probe.density * prod(self.data.shape)

    def sweep_flops(self, data: Any) -> float:
        shape, rank = self.data.shape, self.rank
        return len(shape) * self._work() * (rank * rank + 8 * rank + 100) + 2e4 * sum(shape)

    def _work(self) -> float:
        """In entries of a dense tensor."""
        form = self.job.form
        visits_all = isinstance(form, Sparse) and not self.loss.linear_at_zero
        listed = 0 if isinstance(form, Dense | Weighted) else 4 * form.entries.count
        return float(listed + (prod(form.shape) if visits_all or not listed else 0))

    def together(self, data: Any) -> int:
        each = max(self._work(), self.rank**2 * sum(self.data.shape))
        return max(int((64 if self.on_gpu else 1) * SMALL // each), 1)

    def random_starts(self, count: int, data: Any) -> list[Ending]:
        job, shape = self.job, self.data.shape
        point = random_point(
            job.rng, np.full(count, self._norm), self.rank, shape, False, self.modes
        )
        starts = job.new_starts(point)
        if any(mode.terms.l1 for mode in self.modes):
            # A sparsity penalty would erase, for good, components that explain nothing yet.
            return self.suited(starts)
        return self.suited(starts)

    def suited(self, starts: Sequence[Ending]) -> list[Ending]:
        """Starts at which the loss is finite, and from which all entries can still move."""
        points = [on_host(start.point) for start in starts]
        if self.loss.positive:
            points = [tuple(map(_lifted, point)) for point in points]
        if isinstance(self.loss, OwnLoss) and not self.loss.aims_at_x:
            points = [self._best_scaled(point) for point in points]
        return [Ending(start.start, point) for start, point in zip(starts, points, strict=True)]

    def _best_scaled(self, point: Factors) -> Factors:
        """Where the model is not in the data's units, neither is a start that is made of them."""
        template = self.data.template
        evaluate = partial(backend_of(template).compile(LossProblem.loss), self.job.problem)
        scaled = [(point[0] * 4.0**-power, *point[1:]) for power in range(8)]
        losses = [on_host(evaluate(placed_like(each, template)))[0] for each in scaled]
        return share_scale(balance(scaled[np.fmin(losses, np.inf).argmin()]), self.modes)

    def spread(self, ending: Ending) -> float:
        """The median size of the residuals, as far as the precision can tell it."""
        residuals = np.abs(self.probe.values - self.probe.model(on_host(ending.point)))
        floor = 100 * epsilon(self.data.template) * self.probe.size
        return max(float(np.median(residuals)) if residuals.size else 0.0, floor)


def _lifted(factor: Any) -> Any:
    sizes = np.abs(factor)
    means = sizes.mean(axis=2, keepdims=True)
    return np.maximum(sizes, LIFT * np.where(means > 0, means, sizes.mean() or 1.0))


def plan(search: LossSearch, sampling: Stochastic | None, given: Factors | None) -> list[Ending]:
    """From the `given` point if there is one."""
    job, options = search.job, search.options
    sampler = _sampler(search, sampling, given)
    if given is not None:
        guesses = _continuing(search, given)
    else:
        guesses = _guesses(search, sampling) if options.init == "auto" else []
    guesses = guesses[: options.starts] or search.random_starts(1, search.data)
    alone = given is not None or (options.init == "random" and options.tol == 0)
    wanted = options.starts or (1 if alone else max(search.affordable_starts(search.data), 2))
    problem = job.problem
    if sampler is not None:
        problem = _on(problem, sampler.sample(sampler.sizes[0]))
    elif prod(search.data.shape) <= SMALL and not isinstance(search.loss, OwnLoss):
        problem = on_host(problem)
    if search.is_robust and not (given is not None and wanted == 1):
        problem = problem._replace(entrywise=_widened(search, guesses[0]))
    if sampler is not None:
        endings = explore_sample(search, problem, guesses, 1 if alone else 6)
    elif wanted > 1:
        endings = search.explore(problem, HIDDEN if search.is_robust else View(), guesses, wanted)
    else:
        endings = guesses
    if search.is_robust:
        endings = _sharpened(search, problem, endings, gradually=given is None)
    if sampler is None:
        return search.polish(endings)
    best = sampler.grow(
        ranked(endings)[0], lambda form, at: (_on(job.problem, form), search.suited([at])[0])
    )
    if sampling is not None:
        sampler.ease_tolerance()
    return search.finish([best] if _is_finite(search, best) else search.suited([best]))


def _on(problem: LossProblem, form: Any) -> LossProblem:
    return problem._replace(data=scored(form, problem.entrywise, like=problem.data))


def _sampler(search: LossSearch, sampling: Stochastic | None, given: Any) -> Sampler | None:
    form = search.job.form
    large = isinstance(form, Dense | Weighted) and prod(form.shape) > 4 * SMALL
    by_itself = large and given is None and search.options.init == "auto"
    if sampling is None and not by_itself:
        return None
    density = min(density_of(form), search.probe.density)
    sampler = Sampler(search, form, sampling or AUTO_SAMPLES, density)
    return sampler if sampler.sizes else None


def _is_finite(search: LossSearch, ending: Ending) -> bool:
    template = search.data.template
    evaluate = backend_of(template).compile(LossProblem.loss)
    point = placed_like(ending.point, template)
    return bool(np.isfinite(on_host(evaluate(search.job.problem, point))).all())


def _continuing(search: LossSearch, given: Factors) -> list[Ending]:
    [start] = search.job.new_starts(given)
    feasible = not search.loss.positive or all(np.all(factor >= 0) for factor in given)
    return [start] if feasible and _is_finite(search, start) else search.suited([start])


def _guesses(search: LossSearch, sampling: Stochastic | None) -> list[Ending]:
    """Least-squares fits of what the loss aims at; first, if it may be robust, without extremes."""
    loss, form, targets = search.loss, search.job.form, {}
    if search.is_robust or (isinstance(loss, OwnLoss) and loss.aims_at_x):
        low, high = np.quantile(np.append(search.probe.values, 0.0), (0.1, 0.9)).tolist()
        low, high = min(low - (high - low) / 2, 0.0), max(high + (high - low) / 2, 0.0)
        targets["least squares on clipped data"] = lambda x: namespace(x).clip(x, low, high)
    if not search.is_robust and not (isinstance(loss, Bernoulli) and isinstance(form, Sparse)):
        targets["least squares"] = loss.target
    inner_plan = None if sampling is None else partial(cp_sampling.plan, sampling)
    points = []
    for purpose, target in targets.items():
        data = mapped(form, target)
        if data.norm_squared > 0:
            problem = search.squares._replace(data=data)
            points += least_squares_points(search, purpose, problem, search.modes, inner_plan)[:2]
    return search.suited([search.job.new_starts(point)[0] for point in points])


def _widened(search: LossSearch, start: Ending) -> Huber:
    """A threshold that leaves the errors of `start` within the parabola."""
    least = search.loss.delta if isinstance(search.loss, Huber) else None
    return Huber(max(EFFICIENT * search.spread(start), least or 0.0))


def _sharpened(
    search: LossSearch, problem: LossProblem, endings: Sequence[Ending], gradually: bool
) -> list[Ending]:
    """Settle the loss's threshold by the best fit, and bring that and its rivals down to it."""
    job, loss = search.job, search.loss
    leaders, delta = job.shortlist(endings), np.inf
    if isinstance(problem.entrywise, Huber):
        delta = problem.entrywise.delta or np.inf
    goal = _goal(search, leaders[0])
    for _ in range(40):
        if not gradually or delta < 1.05 * goal:
            break
        delta = max(goal, min(delta, EFFICIENT * search.spread(leaders[0])) / 8)
        run = (
            f"als under Huber({delta:.3g})",
            Reweighted(),
            problem._replace(entrywise=Huber(delta)),
        )
        leaders = ranked(job.prepare(*run, leaders, 30, tol=1e-5))
        goal = _goal(search, leaders[0])
    final = Huber(goal) if isinstance(loss, Huber) else Absolute(goal)
    job.problem = job.problem._replace(entrywise=final)
    if isinstance(loss, Huber) and loss.delta is None:
        job.note(f"threshold {goal * job.unit!r}")
    followed = {leader.start for leader in leaders}
    job.remeasured([ending for ending in endings if ending.start not in followed])
    return job.remeasured(leaders)


def _goal(search: LossSearch, best: Ending) -> float:
    if isinstance(search.loss, Huber):
        return search.loss.delta or EFFICIENT * search.spread(best)
    return max(ROUNDING * search.spread(best), epsilon(search.data.template) * search.probe.size)
