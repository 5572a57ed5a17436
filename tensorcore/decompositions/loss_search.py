"""Costs and starts of a search under another loss than least squares."""

from collections.abc import Sequence
from functools import partial
from math import prod
from typing import Any

import numpy as np

from tensorcore_backends import Array, backend_of, namespace

from ..algebra.arrays import Factors, dtype_name, product
from ..algebra.operands import on_host, placed_like
from ..constraints import Nonnegative
from ..constraints.binding import BoundMode
from ..data.dense import Dense
from ..data.excerpts import Probe, mapped
from ..data.form import Uneven
from ..data.scored import Scored, sums_of
from ..data.source import Prepared
from ..data.sparse import Sparse
from ..data.weighted import Weighted
from ..losses import Bernoulli
from ..solvers import Stochastic
from ..solvers.alignment import align, random_point, share_scale
from ..solvers.assurance import hidden_components
from ..solvers.compression import SMALL
from ..solvers.cp_problem import CPProblem
from ..solvers.loss_problem import LossProblem, lifted, total_loss
from ..solvers.outcome import Ending
from ..solvers.own_loss import OwnLoss
from ..solvers.starts import balance
from ..solvers.step import Solver
from . import cp_sampling
from .cp_inner import least_squares_points
from .cp_search import CPSearch
from .cp_setup import pose
from .loss_setup import LossJob

LIFT = 0.02
"""The share of its column's mean that each entry of a positive start has at least."""
RUNAWAY_LOG_ODDS = 1e4
TYPICAL_SWEEPS = 20
SEARCH_FLOPS = 3.5e10
SEARCH_SWEEPS = 30
"""The search may cost the larger of these two: so many operations, or sweeps over the data."""
MOST_STARTS = 40


class LossSearch(CPSearch):
    job: LossJob
    chosen: Solver

    def __init__(
        self,
        job: LossJob,
        rank: int,
        modes: Sequence[BoundMode],
        solver: Solver,
        squares: CPProblem,
        probe: Probe,
    ) -> None:
        """`squares` is the least-squares problem with the same constraints."""
        super().__init__(job, rank, modes, solver)
        self.squares, self.probe, self.loss = squares, probe, job.problem.entrywise
        form = job.form
        listed = 0 if isinstance(form, Dense | Weighted) else 4 * form.entries.count
        visits_all = not listed or (isinstance(form, Sparse) and not self.loss.linear_at_zero)
        self._work = listed / prod(form.shape) + visits_all
        """For each entry of the tensor, relative to a dense one."""

    @property
    def rows_are_free(self) -> bool:
        """Other constraints tie rows together, or weigh against the loss of all the data."""
        return self.job.problem.is_by_row and not any(
            mode.traits.penalized or mode.terms.zeros is not None for mode in self.modes
        )

    def sweep_flops(self, data: Any) -> float:
        rank, shape = self.rank, data.shape
        passes = len(shape) * self._work * prod(shape) * (rank * rank + 8 * rank + 100)
        return float(passes + 2e4 * sum(shape))

    def affordable_starts(self, data: Any) -> int:
        budget = max(SEARCH_FLOPS, SEARCH_SWEEPS * self.sweep_flops(self.data))
        budget *= 10 if self.on_gpu else 1
        return min(int(budget / (TYPICAL_SWEEPS * self.sweep_flops(data))), MOST_STARTS)

    def together(self, data: Any) -> int:
        each = max(self._work * prod(data.shape), self.rank**2 * sum(data.shape))
        return max(int((64 if self.on_gpu else 4) * SMALL // each), 1)

    def posed_on(self, form: Any) -> LossProblem:
        """The job's problem on its data or a stand-in for them; on the host if they are small."""
        problem: LossProblem = self.job.problem
        if form is not self.job.form:
            size = self.data.norm_squared * prod(form.shape) / prod(self.data.shape)
            data = Scored(sums_of(form, self.loss), form.shape, form.template, size)
            problem = problem._replace(data=data)
        small = isinstance(form, Dense | Weighted) and prod(form.shape) <= SMALL
        movable = not isinstance(self.loss, OwnLoss) or self.loss.on_host
        return on_host(problem) if small and movable else problem

    def loss_at(self, data: Scored, point: Factors) -> float:
        """Infinite where it is undefined."""
        evaluate = backend_of(data.template).compile(total_loss)
        loss = evaluate(data, self.job.problem.entrywise, placed_like(point, data.template))
        return float(np.fmin(on_host(loss), np.inf)[0])

    def random_starts(self, count: int, data: Any) -> list[Ending]:
        job, probe = self.job, self.probe
        norms = np.full(count, probe.size**2 * (probe.density or 1.0) * prod(data.shape))
        drawn = job.new_starts(
            random_point(job.rng, norms, self.rank, data.shape, False, self.modes)
        )
        starts = [start._replace(point=self.suited(start.point, data)) for start in drawn]
        if not any(mode.terms.l1 for mode in self.modes):
            return starts
        # A sparsity penalty would erase, for good, components that explain nothing yet.
        signs = [(Nonnegative(),) * self.loss.positive] * len(data.shape)
        free = pose(Prepared(data), signs, self.rank, dtype_name(data.template))[0]
        problem = job.problem._replace(data=data, rules=free.rules, balancer=free.balancer)
        warm = job.prepare("als without the penalty", self.chosen, problem, starts, 10)
        return [Ending(e.start, self.lifted(align(e.point, self.modes)[0])) for e in warm]

    def lifted(self, point: Factors, share: float = LIFT) -> Factors:
        """For a positive loss, with no entry at zero, where the loss could be infinite."""
        return tuple(lifted(factor, share) for factor in point) if self.loss.positive else point

    def suited(self, point: Factors, data: Scored) -> Factors:
        """As `lifted`. A caller's loss may need another scale than the data's: some are tried."""
        point = self.lifted(on_host(point))
        own = isinstance(self.loss, OwnLoss)
        if not own or (self.loss.aims_at_x and self.loss_at(data, point) < np.inf):
            return point
        scaled = ((point[0] * 4.0**-power, *point[1:]) for power in range(8))
        return share_scale(balance(min(scaled, key=partial(self.loss_at, data))), self.modes)

    def runs_away(self, point: Factors) -> bool:
        """Whether a component grows where that costs nothing: to certainty, or in the holes."""
        if isinstance(self.loss, Bernoulli):
            peaks = product([np.abs(factor).max(axis=2) for factor in point])
            return bool(peaks.max() > RUNAWAY_LOG_ODDS)
        form: Any = self.job.form
        in_doubt = isinstance(form, Uneven) and self.loss.aims_at_x
        return in_doubt and bool(hidden_components(form, point, share=0.1).any())

    def usual_range(self) -> tuple[float, float]:
        """Bounds that hold zero and most of the data, whatever their outliers."""
        low, high = np.quantile(np.append(self.probe.values, 0.0), (0.1, 0.9)).tolist()
        return min(low - (high - low) / 2, 0.0), max(high + (high - low) / 2, 0.0)

    def guesses(self, sampling: Stochastic | None) -> list[Ending]:
        """Least-squares fits of what the loss aims at; for a robust one, clipped."""
        loss, form = self.loss, self.job.form
        if isinstance(form, Sparse) and isinstance(loss, Bernoulli):
            return []  # its target is not sparse
        data = mapped(form, partial(clipped, *self.usual_range()) if loss.robust else loss.target)
        plan = None if sampling is None else partial(cp_sampling.plan, sampling)
        problem = self.squares._replace(data=data)
        if data.norm_squared == 0:
            return []
        points = least_squares_points(self, "least squares", problem, self.modes, plan)
        return [self.job.new_starts(self.suited(point, self.data))[0] for point in points[:2]]


def clipped(low: float, high: float, values: Array) -> Array:
    return namespace(values).clip(values, low, high)


def with_redrawn(point: Factors, fresh: Factors, rng: np.random.Generator) -> Factors:
    """`point` with up to half of its components taken from `fresh`."""
    rank = point[0].shape[1]
    redrawn = rng.permutation(rank)[:, None] < rng.integers(1, max(rank // 2, 2) + 1)
    return tuple(map(partial(np.where, redrawn), fresh, point))
