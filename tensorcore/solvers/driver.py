"""The one loop: runs a solver for several members at once, until each has finished.

The members are starts on one tensor, or the tensors of a stack.
"""

from collections.abc import Callable, Sequence
from functools import partial
from typing import Any, NamedTuple, TypeVar

import numpy as np

from tensorcore_backends import Array, backend_of, map_arrays

from ..algebra.arrays import Factors, dtype_name
from ..algebra.operands import moved_to
from ..data.form import is_stack
from .als import ALS
from .monitor import Monitor
from .outcome import Ending, stack_points
from .referee import Referee, Stopping
from .step import Problem, Solver, State

T = TypeVar("T")

GPU_STRIDE = 8
"""The most iterations between waits for a GPU's objectives. Shorter runs wait more often."""


class View(NamedTuple):
    """How a run relates to the caller's problem, when it works on a stand-in for the data."""

    offset: float = 0.0
    """What the objective lacks of the caller's."""
    expand: Callable[[Factors], Factors] = tuple
    """From its points to the caller's."""
    visible: bool = True
    """Whether that makes it the caller's objective, for the history and the callback to see."""


HIDDEN = View(visible=False)
"""For a run whose objective is not the caller's."""


class Snapshot(NamedTuple):
    """The members after one iteration."""

    state: State
    starts: Array
    """Each member's number."""
    objectives: Array
    """On the host, in the caller's terms."""
    running: Array
    view: View

    def endings(self, members: Sequence[int] | Array) -> list[Ending]:
        to_host = backend_of(self.state.objective).to_host
        fetched = map_arrays(to_host, (self.state.point, getattr(self.state.carry, "memory", None)))
        found = []
        for member in members:
            point, memory = map_arrays(lambda array, at=member: array[at : at + 1], fetched)
            start, objective = int(self.starts[member]), float(self.objectives[member])
            found.append(Ending(start, self.view.expand(point), objective, memory=memory))
        return found


class Progress(NamedTuple):
    """All that a run needs to go on from an iteration, before its members are judged."""

    state: State
    numbers: Array
    objectives: Array
    exact: bool
    referee: Any
    finished: tuple[Ending, ...]


def run(
    solver: Solver,
    problem: Problem,
    starts: Sequence[Ending],
    stopping: Stopping,
    monitor: Monitor,
    view: View,
    watch: Callable[[Snapshot], None],
    resume: Progress | None = None,
    keep: Callable[[Progress], None] | None = None,
) -> list[Ending]:
    """Iterate from all `starts` together. If the `view` is visible, `watch` sees each iteration.

    `keep` is handed the progress as it is made, from which a later call can `resume`.
    """
    members = _Members(solver, problem, starts, stopping, monitor, view)
    if resume is None:
        members.begin(members.placed(stack_points(starts)))
    else:
        members.restore(resume)
        members.judge()
    while members.referee.running.any():
        members.advance(watch)
        if keep is not None:
            keep(members.progress())
        members.judge()
    return [members.endings[start.start] for start in starts]


class _Members:
    def __init__(
        self,
        solver: Solver,
        problem: Problem,
        starts: Sequence[Ending],
        stopping: Stopping,
        monitor: Monitor,
        view: View,
    ) -> None:
        self.solver, self.problem, self.monitor, self.view = solver, problem, monitor, view
        self.template, self.limit = problem.data.template, stopping.max_iter
        self.backend = backend_of(self.template)
        self.device = self.backend.device_of(self.template)
        self.stride = 1 if self.device == "cpu" or monitor.callback else GPU_STRIDE
        self.referee = Referee(stopping, solver.patience, problem.data, len(starts))
        self.numbers = np.array([start.start for start in starts])
        self.endings: dict[int, Ending] = {}

    def placed(self, point: Factors) -> Factors:
        dtype = dtype_name(self.template)
        return tuple(self.backend.from_host(np.asarray(a, dtype), self.device) for a in point)

    def begin(self, point: Factors) -> None:
        self._continue_from(self.backend.compile(_begin)(self.solver, self.problem, point))

    def _continue_from(self, state: State) -> None:
        self.state, self.step = state, _stepper(self.solver, self.problem, state)

    def advance(self, watch: Callable[[Snapshot], None]) -> None:
        referee, to_host, states = self.referee, self.backend.to_host, []
        for _ in range(min(self.stride, max(referee.iteration, 1), self.limit - referee.iteration)):
            self.state = self.step(self.state)
            states.append(self.state)
        gains: Array = np.nan  # the least of the stride, whose last step may be a rejected one
        for state in states:
            objectives = np.fmin(to_host(state.objective), np.inf, dtype=float) + self.view.offset
            self.latest = Snapshot(state, self.numbers, objectives, referee.running, self.view)
            referee.observe(objectives, gains := np.fmin(gains, to_host(state.gain)))
            self.monitor.tick()
            if self.view.visible:
                watch(self.latest)

    def judge(self) -> None:
        exact, stopped = self.problem.exact, self.monitor.stopped
        if not (exact or stopped) and self.referee.stalled_in_rounding():
            self.problem = self.problem._replace(exact=True)
            self.begin(self.state.point)
        elif verdicts := self.referee.finish(exact, stopped):
            pairs = zip(self.latest.endings(list(verdicts)), verdicts.values(), strict=True)
            for ending, verdict in pairs:
                self.endings[ending.start] = ending._replace(**verdict._asdict(), exact=exact)
            # A compiled step keeps its shape: there, finished members run on unread.
            if not self.backend.compiles and self.referee.running.any():
                self._keep_only(self.referee.drop_finished())

    def _keep_only(self, kept: Array) -> None:
        self.numbers, data = self.numbers[kept], self.problem.data
        if is_stack(data):
            self.problem = self.problem._replace(data=take_members(data, kept, self.template))
        self._continue_from(take_members(self.state, kept, self.template))

    def progress(self) -> Progress:
        objectives, finished = self.latest.objectives, tuple(self.endings.values())
        notes = self.referee.notes()
        return Progress(self.state, self.numbers, objectives, self.problem.exact, notes, finished)

    def restore(self, saved: Progress) -> None:
        self.referee.restore(saved.referee)
        self.monitor.tick(self.referee.iteration)
        self.problem, self.numbers = self.problem._replace(exact=saved.exact), saved.numbers
        self.endings = {ending.start: ending for ending in saved.finished}
        self._continue_from(moved_to(saved.state, self.template))
        running = self.referee.running
        self.latest = Snapshot(self.state, self.numbers, saved.objectives, running, self.view)


def take_members(tree: T, members: Array, template: Array) -> T:
    """`tree`, whose arrays lie where `template` does, with only the given members."""
    backend = backend_of(template)
    indices = backend.from_host(members, backend.device_of(template))
    smaller: T = map_arrays(lambda array: backend.xp.take(array, indices, axis=0), tree)
    return smaller


def _stepper(solver: Solver, problem: Problem, state: State) -> Callable[[State], State]:
    backend = backend_of(problem.data.template)
    step = partial(backend.compile(_step), solver, problem)
    if not (isinstance(solver, ALS) and getattr(problem, "is_recordable", False)):
        return step
    return backend.replayed(step, problem.data.template, unknowns=state.point[0].shape[1])


def _begin(solver: Solver, problem: Problem, point: Factors) -> State:
    return solver.begin(problem, point)


def _step(solver: Solver, problem: Problem, state: State) -> State:
    return solver.step(problem, state)
