"""One iterative fit: its runs, their shared budget, and the report on them."""

import math
from collections.abc import Callable, Sequence
from dataclasses import replace
from typing import Generic, TypeVar

from tensorcore_backends import Array, backend_of

from ..algebra.arrays import Factors, epsilon
from ..algebra.operands import placed_like
from ..data.intake import Prepared
from ..errors import ConvergenceWarning, warn
from ..models import Model, Report
from ..solvers import driver
from ..solvers.driver import View
from ..solvers.monitor import Monitor
from ..solvers.outcome import Ending, distinct
from ..solvers.referee import Stopping, resolution
from ..solvers.step import Problem, Solver
from .options import Options

M = TypeVar("M", bound=Model)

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
        build: Callable[[Ending], M],
        tolerances: tuple[float, float],
    ) -> None:
        """`tolerances` are the default one and the one that it eases to."""
        self.data, self.options, self.rng = prepared.form, options, options.rng
        self.problem = problem._replace(exact=options.precision == "fast")
        unit = prepared.unit * math.sqrt(prepared.weight_unit)
        self.monitor = Monitor(title, build, options.progress, options.callback, unit)
        self.resolution = resolution(self.data)
        self._build, self._tolerances = build, tolerances
        self._reached: dict[int, float] = {}
        self._count = 0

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
        rough: bool = True,
        counted: bool = True,
    ) -> list[Ending]:
        """A run ahead of the last one. Unless `counted`, it only prepares a start."""
        options = self.options
        view = view._replace(visible=view.visible and options.tol != 0 and self.can_search)
        allowance = self._allowance(final=False) if view.visible else options.max_iter
        limit = min(limit, solver.most_iterations, allowance or math.inf)
        tol = options.tol or self._tolerances[0]
        stopping = Stopping(
            int(limit), max(tol, ROUGH * rough), max(self._tolerances[1], 10 * ROUGH), rival
        )
        endings = self._run(name, solver, problem, starts, stopping, view)
        if counted:
            self._reached.update((ending.start, ending.objective) for ending in endings)
        return endings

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

    def confirm(self, solver: Solver, start: Ending) -> list[Ending]:
        """As `finish`, from the clear-cut optimum of a compressed copy of the data.

        All that such a start lacks lies outside the copy's subspaces, where the modes do not
        interact. One sweep removes nearly all of it, and if that was little, no second is needed.
        """
        slack = min(1e3 * self._tolerances[0], 1e-4) * start.objective
        trusted = self.options.tol is None and slack > self.resolution
        return self.finish(solver, [start], 1, start.objective - slack if trusted else math.inf)

    def shortlist(self, endings: Sequence[Ending]) -> list[Ending]:
        """The endings that are worth a last run: the best, and a few other optima."""
        return distinct(endings, self.resolution)[: 1 + ALTERNATIVES]

    def conclude(self, plan: Callable[[], Sequence[Ending]]) -> M:
        """Carry out `plan`, and build the model with its report and alternatives."""
        try:
            endings = plan()
        except _Stopped:
            assert self.monitor.best is not None
            endings = [self.monitor.best()._replace(objective=math.nan)]
        finally:
            self.monitor.close()
        measured = [(ending, *self._measure(ending)) for ending in self.shortlist(endings)]
        measured.sort(key=lambda row: row[1] + row[2])
        leader, loss, penalty = measured[0]
        if not (leader.converged or self.monitor.stopped or self.options.tol == 0):
            warn(
                f"the fit had not converged after {len(self.monitor.history)} iterations; "
                "raise max_iter, or continue from this model with init=",
                ConvergenceWarning,
            )
        best, *others = (
            replace(self._build(row[0]), report=self._report(*row, loss + penalty))
            for row in measured
        )
        return replace(best, alternatives=tuple(others))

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
        with self.monitor.stage(name, problem.data.template):
            endings = driver.run(solver, problem, starts, stopping, self.monitor, view)
        if self.monitor.stopped:
            raise _Stopped
        return endings

    def _measure(self, ending: Ending) -> tuple[float, float]:
        """The loss and the penalty, the loss from the residual where rounding could show."""
        template = self.data.template
        backend, point = backend_of(template), placed_like(ending.point, template)
        with backend.computing(backend.device_of(template)):
            penalty, terms = map(float, backend.compile(_sizes)(self.problem, point))
            loss = ending.objective - penalty
            cancelled = penalty + (0 if ending.exact else terms + self.data.norm_squared)
            trusted = 64 * epsilon(template) * cancelled <= 1e-3 * loss < math.inf
            if self.options.precision == "fast" or not trusted:
                loss = float(backend.compile(_loss)(self.problem, point))
        if not math.isfinite(loss + penalty):
            raise ValueError("the fit overflowed; rescale the data, the weights or init")
        return loss, penalty

    def _report(self, ending: Ending, loss: float, penalty: float, lowest: float) -> Report:
        """Objectives met on the way are held to `lowest`, which rounding may have undercut."""
        monitor, norm_squared = self.monitor, self.data.norm_squared
        floor = monitor.in_user_units(lowest)
        history = [
            max(value, floor) if self.problem.descends else value for value in monitor.history
        ]
        reached = {**self._reached, ending.start: loss + penalty}
        return Report(
            relative_error=math.sqrt(loss / norm_squared) if norm_squared else float(loss > 0),
            objective=monitor.in_user_units(loss + penalty),
            converged=ending.converged,
            iterations=len(history),
            history=(*history[:-1], floor)[: len(history)],
            starts=tuple(max(monitor.in_user_units(reached[n]), floor) for n in sorted(reached)),
            stages=tuple(monitor.stages),
        )


def _sizes(problem: Problem, point: Factors) -> tuple[Array, Array]:
    terms = problem.term_sizes(point)
    return (problem.penalty(point) + 0 * terms)[0], terms[0]


def _loss(problem: Problem, point: Factors) -> Array:
    return problem.loss(point)[0]
