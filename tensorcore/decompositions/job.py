"""One iterative fit: its runs, their shared budget, and the report on them."""

import math
from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import partial
from typing import Any, Generic, TypeVar, cast

import numpy as np

from ..algebra.arrays import Factors, dtype_name, epsilon
from ..data.source import Prepared
from ..errors import ConvergenceWarning, warn
from ..models import Model, Report
from ..solvers import driver
from ..solvers.driver import HIDDEN, Progress, Snapshot, View
from ..solvers.monitor import Monitor
from ..solvers.outcome import Ending, distinct
from ..solvers.referee import Stopping, resolution
from ..solvers.step import Problem, Solver
from .checkpoint import Checkpoint, Identity
from .options import Options
from .reporting import ending_at, make_report, measure, share_of

M = TypeVar("M", bound=Model)
T = TypeVar("T")

ALTERNATIVES = 3
"""How many poorer optima are refined and kept."""
ROUGH = 1e-6
"""The tolerance that suffices to tell starts apart."""


class _Stopped(Exception):
    """The callback asked to stop."""


class Job(Generic[M]):
    def __init__(
        self,
        title: str,
        prepared: Prepared,
        problem: Problem,
        options: Options,
        build: Callable[[Sequence[Ending]], Sequence[M]],
        tolerances: tuple[float, float],
    ) -> None:
        """`tolerances` are the default one and the one that it eases to."""
        self.data, self.options, self.rng = prepared.form, options, options.rng
        self.problem = problem._replace(exact=options.precision == "fast")
        self.monitor = Monitor(title, options.progress, options.callback, prepared.objective_unit)
        self.resolution = resolution(self.data)
        self.build, self._tolerances = build, tolerances
        self._reached: dict[int, float] = {}
        self._count = 0
        self._leader: Callable[[], list[Ending]] = list
        self._checkpoint = options.checkpoint
        if self._checkpoint is not None:
            self._open(self._checkpoint, title, prepared)

    def remembered(self, name: str, compute: Callable[[], T]) -> T:
        """`compute()`, a tree of tuples, arrays and numbers; or what a checkpoint holds of it."""
        checkpoint = self._checkpoint
        return compute() if checkpoint is None else checkpoint.remembered(name, compute, self.rng)

    def new_starts(self, points: Factors) -> list[Ending]:
        """One start for each member of `points`."""
        first, self._count = self._count, self._count + len(points[0])
        return [
            Ending(first + member, tuple(part[member : member + 1] for part in points))
            for member in range(len(points[0]))
        ]

    @property
    def can_search(self) -> bool:
        return self._allowance(final=False) > 0

    def prepare(
        self,
        name: str,
        solver: Solver,
        problem: Problem,
        starts: Sequence[Ending],
        limit: float,
        view: View = HIDDEN,
        tol: float | None = None,
    ) -> list[Ending]:
        """A short run on something other than the caller's problem, to improve starts for it."""
        stopping = self._searching(min(limit, self.options.max_iter or math.inf), ROUGH)
        stopping = stopping if tol is None else stopping._replace(tol=tol)
        return self._run(name, solver, problem, starts, stopping, view._replace(visible=False))

    def search(
        self,
        name: str,
        solver: Solver,
        problem: Problem,
        starts: Sequence[Ending],
        view: View,
        *,
        rival: float = math.inf,
        limit: float = math.inf,
        finest: float = ROUGH,
    ) -> list[Ending]:
        """A run of starts ahead of the last one, that is no more precise than `finest`."""
        options = self.options
        view = view._replace(visible=view.visible and options.tol != 0 and self.can_search)
        allowance = self._allowance(final=False) if view.visible else options.max_iter
        limit = min(limit, solver.most_iterations, allowance or math.inf)
        stopping = self._searching(limit, finest)._replace(rival=rival)
        endings = self._run(name, solver, problem, starts, stopping, view)
        self._reached.update((ending.start, ending.objective) for ending in endings)
        return endings

    def _searching(self, limit: float, finest: float) -> Stopping:
        tol, eased = self._tolerances
        return Stopping(int(limit), max(self.options.tol or tol, finest), max(eased, 10 * ROUGH))

    def finish(
        self, solver: Solver, starts: Sequence[Ending], together: int, expected: float = math.inf
    ) -> list[Ending]:
        """The last run, on the data, with at most `together` members at a time."""
        options = self.options
        tol, eased = self._tolerances if options.tol is None else (options.tol, 0.0)
        limit = min(self._allowance(final=True), options.max_iter or solver.most_iterations)
        problem = self.problem
        if tol and 8 * ROUGH * starts[0].objective < self.resolution:
            problem = problem._replace(exact=True)
        endings: list[Ending] = []
        for first in range(0, len(starts), together):
            rival = min((ending.objective for ending in endings), default=math.inf)
            stopping = Stopping(int(limit), tol, eased, rival, expected)
            view = View(visible=not endings or options.max_iter is None)
            group = starts[first : first + together]
            endings += self._run(solver.name, solver, problem, group, stopping, view)
        self._reached.update((ending.start, ending.objective) for ending in endings)
        return endings

    def confirm(self, solver: Solver, start: Ending, slack: float = 0.0) -> list[Ending]:
        """As `finish`, from the clear-cut optimum of a compressed copy of the data.

        All that such a start lacks lies outside the copy's subspaces, where the modes do not
        interact. One sweep removes nearly all of it, and if that was little, or no more than
        `slack`, no second is needed.
        """
        slack = max(slack, min(1e3 * self._tolerances[0], 1e-4) * start.objective)
        trusted = self.options.tol is None and min(slack, start.objective) > self.resolution
        return self.finish(solver, [start], 1, start.objective - slack if trusted else math.inf)

    def remeasure(self, endings: Sequence[Ending]) -> None:
        """Report starts that ran under another objective by their values under the present one."""
        for ending in endings:
            self._reached[ending.start] = self._objective_at(ending)

    def shortlist(self, endings: Sequence[Ending]) -> list[Ending]:
        """The endings that are worth a last run: the best, and a few other optima."""
        return distinct(endings, self.resolution)[: 1 + ALTERNATIVES]

    def conclude(self, plan: Callable[[], Sequence[Ending]]) -> M:
        """Carry out `plan`, and build the model with its report and alternatives."""
        try:
            endings = plan()
        except _Stopped:
            endings = [self._leader()[0]._replace(objective=math.nan)]
        finally:
            self.monitor.close()
            if self._checkpoint is not None:
                self._checkpoint.save()
        measured = sorted(map(self._measure, self.shortlist(endings)), key=lambda row: row[2])
        leader, _, lowest = measured[0]
        if not (leader.converged or self.monitor.stopped or self.options.tol == 0):
            warn(
                f"the fit had not converged after {len(self.monitor.history)} iterations; "
                "raise max_iter, or continue from this model with init=",
                ConvergenceWarning,
            )
        best, *others = self.build([row[0] for row in measured])
        first, *reports = (self._report(*row, lowest) for row in measured)
        others = [
            replace(model, report=report) for model, report in zip(others, reports, strict=True)
        ]
        return replace(best, report=first, alternatives=tuple(others))

    def _measure(self, ending: Ending) -> tuple[Ending, float, float]:
        """The ending with its loss and its objective."""
        [loss], [penalty] = measure(self.problem, [ending], self.options.precision == "fast")
        return ending, float(loss), float(loss + penalty)

    def _objective_at(self, ending: Ending) -> float:
        """From the data, whatever the ending says of itself."""
        return self._measure(ending._replace(objective=math.nan))[2]

    def _allowance(self, final: bool) -> float:
        """Of a caller's `max_iter`, the search may spend half."""
        if self.options.max_iter is None:
            return math.inf
        return self.options.max_iter // (1 if final else 2) - len(self.monitor.history)

    def _run(
        self,
        name: str,
        solver: Solver,
        problem: Problem,
        starts: Sequence[Ending],
        stopping: Stopping,
        view: View,
    ) -> list[Ending]:
        resume, keep = self._take_up(name, starts, view)
        with self.monitor.stage(name, problem.data.template):
            endings = driver.run(
                solver, problem, starts, stopping, self.monitor, view, self._watch, resume, keep
            )
        if self.monitor.stopped:
            raise _Stopped
        return endings

    def _open(self, checkpoint: Checkpoint, title: str, prepared: Prepared) -> None:
        """The data are known by their norm, and by the objective of the best model so far."""
        options, template = self.options, self.data.template
        init = options.init if isinstance(options.init, str) else tuple(options.init)
        model = self.problem._replace(data=cast(Any, None))
        data = dtype_name(template), self.data.norm_squared, prepared.objective_unit
        identity = Identity.of((title, checkpoint.seed, options.starts, init, model, data))
        checkpoint.open(identity, 1e3 * epsilon(template), self.rng)

    def _take_up(
        self, name: str, starts: Sequence[Ending], view: View
    ) -> tuple[Progress | None, Callable[[Progress], None] | None]:
        """Where a checkpoint has this run, and how to keep its further progress there."""
        checkpoint, history = self._checkpoint, self.monitor.history
        if checkpoint is None:
            return None, None
        before, shapes = len(history), [part.shape for part in starts[0].point]
        key = name, view.visible, before, shapes, [start.start for start in starts]

        def keep(progress: Progress) -> None:
            reached, leader = len(history), self._leader
            checkpoint.keep(lambda: (progress, np.array(history[before:reached]), leader()))

        if (saved := checkpoint.next(repr(key))) is None:
            return None, keep
        progress, objectives, leader = saved
        history += objectives.tolist()
        self._leader = leader.copy
        if leader and checkpoint.is_at_the_end:
            measured = self._objective_at(leader[0])
            if not math.isclose(measured, history[-1], rel_tol=1e-3, abs_tol=1e3 * self.resolution):
                raise checkpoint.mismatch()
        return progress, keep

    def _watch(self, snapshot: Snapshot) -> None:
        """Record the best start so far."""
        leader, history = int(snapshot.objectives.argmin()), self.monitor.history
        objective = float(snapshot.objectives[leader])
        if not history or objective <= history[-1] or not self.problem.descends:
            self._leader = partial(snapshot.endings, [leader])
        else:
            objective = history[-1]
        fetch = self._leader
        self.monitor.record(objective, lambda: self.build(fetch())[0])

    def relative_squared_error(self, ending: Ending, loss: float) -> float:
        return share_of(loss, self.data.norm_squared)

    def _report(self, ending: Ending, loss: float, objective: float, lowest: float) -> Report:
        history = ending_at(self.monitor.history, lowest, self.problem.descends)
        reached = {**self._reached, ending.start: objective}
        starts = [max(reached[number], lowest) for number in sorted(reached)]
        relative = self.relative_squared_error(ending, loss)
        return make_report(self.monitor, relative, objective, ending.converged, history, starts)
