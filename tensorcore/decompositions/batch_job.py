"""One fit for each tensor of a stack, all run together."""

import math
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from tensorcore_backends import Array, backend_of

from ..algebra.arrays import Factors
from ..algebra.operands import on_host
from ..data.source import Prepared
from ..errors import ConvergenceWarning, warn
from ..models import Report
from ..solvers import driver
from ..solvers.driver import HIDDEN, Snapshot, View, take_members
from ..solvers.monitor import Monitor
from ..solvers.outcome import SAME_OPTIMUM, Ending
from ..solvers.referee import Stopping, resolution
from ..solvers.step import Problem, Solver
from .options import Options
from .reporting import ending_at, make_report, measure, share_of
from .rounds import is_scarce, tempered


class BatchJob:
    """Keeps each tensor's best ending over rounds of one start per tensor."""

    def __init__(
        self,
        title: str,
        prepared: Prepared,
        problem: Problem,
        options: Options,
        build: Callable[[Sequence[Ending]], Any],
        tolerances: tuple[float, float],
    ) -> None:
        self.data, self.options = prepared.form, options
        self.problem = problem._replace(exact=options.precision == "fast")
        self.monitor = Monitor(title, options.progress, options.callback, prepared.objective_unit)
        self.norms = np.asarray(on_host(self.data.norm_squared))
        self.count = len(self.norms)
        self.best: list[Any] = [None] * self.count
        self.lowest = np.full(self.count, math.inf)
        self.hits = np.zeros(self.count, int)
        """How many starts have agreed on each tensor's best objective."""
        self._build, self._tolerances = build, tolerances
        self._histories: list[list[float]] = [[] for _ in self.best]
        self._reached: list[list[float]] = [[] for _ in self.best]

    def run(self, solver: Solver, point: Factors, tensors: Array, parameters: int) -> None:
        """One round. `point` has a start for every tensor, but only the given ones must run."""
        options, problem, template = self.options, self.problem, self.data.template
        if backend_of(template).compiles:
            tensors = np.arange(self.count)  # a new shape would cost more than the others do
        elif len(tensors) < self.count:
            problem = problem._replace(data=take_members(self.data, tensors, template))
        starts = [Ending(n, tuple(part[n : n + 1] for part in point)) for n in tensors.tolist()]
        continued = self.best[0] is None and not isinstance(options.init, str)
        if is_scarce(self.data, parameters) and not continued:
            starts = tempered(self._prepare, problem, starts)
        tol, eased = self._tolerances if options.tol is None else (options.tol, 0.0)
        stopping = Stopping(options.max_iter or solver.most_iterations, tol, eased)
        with self.monitor.stage(f"{solver.name} on {len(starts)} tensors", template):
            endings = driver.run(
                solver, problem, starts, stopping, self.monitor, View(), self._watch
            )
        slack = resolution(self.data)
        for ending in endings:
            self._keep(ending, slack[ending.start])

    def conclude(self, plan: Callable[[], None]) -> Any:
        """Carry out `plan`, and build the batch with its reports."""
        try:
            plan()
        finally:
            self.monitor.close()
        losses, penalties = measure(self.problem, self.best, self.options.precision == "fast")
        unfinished = [n for n, ending in enumerate(self.best) if not ending.converged]
        if unfinished and not self.monitor.stopped and self.options.tol != 0:
            warn(
                f"the fits of {len(unfinished)} tensors, the first being number {unfinished[0]}, "
                "had not converged; raise max_iter, or continue from these models with init=",
                ConvergenceWarning,
            )
        rows = enumerate(zip(losses.tolist(), (losses + penalties).tolist(), strict=True))
        return self._build(self.best).with_reports([self._report(n, *row) for n, row in rows])

    def _prepare(
        self, name: str, solver: Solver, problem: Problem, starts: Sequence[Ending], limit: float
    ) -> list[Ending]:
        stopping = Stopping(int(limit), 0.0)
        with self.monitor.stage(name, problem.data.template):
            return driver.run(solver, problem, starts, stopping, self.monitor, HIDDEN, self._watch)

    def _keep(self, ending: Ending, slack: float) -> None:
        number, best = ending.start, self.best[ending.start]
        self._reached[number].append(ending.objective)
        gap = math.inf if best is None else best.objective - ending.objective
        same = abs(gap) <= SAME_OPTIMUM * abs(ending.objective) + slack < math.inf
        if best is None or gap > 0:
            self.best[number], self.lowest[number] = ending, ending.objective
            self.hits[number] *= same
        self.hits[number] += same or gap > 0

    def _watch(self, snapshot: Snapshot) -> None:
        members = np.flatnonzero(snapshot.running)
        tensors = snapshot.starts[members]
        lowest, known = self.lowest.copy(), list(self.best)
        leading = members[snapshot.objectives[members] <= lowest[tensors]]
        lowest[snapshot.starts[leading]] = snapshot.objectives[leading]
        for number in tensors.tolist():
            self._histories[number].append(lowest[number])

        def models() -> Any:
            newer = {ending.start: ending for ending in snapshot.endings(leading)}
            return self._build([newer.get(number, old) for number, old in enumerate(known)])

        self.monitor.record(float(lowest.sum()), models)

    def _report(self, number: int, loss: float, objective: float) -> Report:
        history = ending_at(self._histories[number], objective, self.problem.descends)
        lowest = min(self._reached[number])
        starts = [
            objective if value == lowest else max(value, objective)
            for value in self._reached[number]
        ]
        relative = share_of(loss, self.norms[number])
        return make_report(
            self.monitor, relative, objective, self.best[number].converged, history, starts
        )
