"""The one loop: runs a solver for several members at once, until each has finished.

The members are starts on one tensor, or the tensors of a stack.
"""

from collections.abc import Callable, Sequence
from functools import partial
from typing import NamedTuple, TypeVar

import numpy as np

from tensorcore_backends import Array, backend_of, map_arrays

from ..algebra.arrays import Factors, dtype_name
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


def run(
    solver: Solver,
    problem: Problem,
    starts: Sequence[Ending],
    stopping: Stopping,
    monitor: Monitor,
    view: View,
    watch: Callable[[Snapshot], None],
) -> list[Ending]:
    """Iterate from all `starts` together. If the `view` is visible, `watch` sees each iteration."""
    template = problem.data.template
    backend, dtype = backend_of(template), dtype_name(template)
    device = backend.device_of(template)
    stride = 1 if device == "cpu" or monitor.callback else GPU_STRIDE
    point = tuple(backend.from_host(np.asarray(a, dtype), device) for a in stack_points(starts))
    state = backend.compile(_begin)(solver, problem, point)
    step = _stepper(solver, problem, state)
    referee = Referee(stopping, solver.patience, problem.data, len(starts))
    numbers, endings = np.array([start.start for start in starts]), {}
    while referee.running.any():
        count = min(stride, max(referee.iteration, 1), stopping.max_iter - referee.iteration)
        gains: Array = np.nan  # the least of the stride, whose last step may be a rejected one
        for seen in [state := step(state) for _ in range(count)]:
            objectives = np.fmin(backend.to_host(seen.objective), np.inf, dtype=float) + view.offset
            snapshot = Snapshot(seen, numbers, objectives, referee.running, view)
            referee.observe(objectives, gains := np.fmin(gains, backend.to_host(seen.gain)))
            monitor.tick()
            if view.visible:
                watch(snapshot)
        if not (problem.exact or monitor.stopped) and referee.stalled_in_rounding():
            problem = problem._replace(exact=True)
            state = backend.compile(_begin)(solver, problem, state.point)
            step = _stepper(solver, problem, state)
        elif verdicts := referee.finish(problem.exact, monitor.stopped):
            for ending, verdict in zip(
                snapshot.endings(list(verdicts)), verdicts.values(), strict=True
            ):
                endings[ending.start] = ending._replace(**verdict._asdict(), exact=problem.exact)
            # A compiled step keeps its shape: there, finished members run on unread.
            if not backend.compiles and referee.running.any():
                kept = referee.drop_finished()
                numbers, state = numbers[kept], take_members(state, kept, template)
                if is_stack(problem.data):
                    problem = problem._replace(data=take_members(problem.data, kept, template))
                step = _stepper(solver, problem, state)
    return [endings[start.start] for start in starts]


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
