"""The one loop: runs a solver from several starts at once until each has finished."""

from collections.abc import Callable, Sequence
from functools import partial
from typing import NamedTuple

import numpy as np

from tensorcore_backends import Array, backend_of, map_arrays

from ..algebra.arrays import Factors, dtype_name
from .monitor import Monitor
from .outcome import Ending, stack_points
from .referee import Referee, Stopping
from .step import Problem, Solver, State

GPU_STRIDE = 8
"""Iterations between reads of a GPU's objectives; each read drains its queue."""


class View(NamedTuple):
    """How a run relates to the caller's problem, when it works on a stand-in for the data."""

    offset: float = 0.0
    """What the objective lacks of the caller's."""
    expand: Callable[[Factors], Factors] = tuple
    """From its points to the caller's."""
    visible: bool = True
    """Whether that makes it the caller's objective, for the history and the callback to see."""


def run(
    solver: Solver,
    problem: Problem,
    starts: Sequence[Ending],
    stopping: Stopping,
    monitor: Monitor,
    view: View,
) -> list[Ending]:
    """Iterate from all `starts` together. The endings are in the caller's terms."""
    template = problem.data.template
    backend, dtype = backend_of(template), dtype_name(template)
    device = backend.device_of(template)
    begin, step = backend.compile(_begin), backend.compile(_step)
    stride = 1 if device == "cpu" or monitor.callback else GPU_STRIDE
    point = tuple(backend.from_host(np.asarray(a, dtype), device) for a in stack_points(starts))
    state = begin(solver, problem, point)
    referee = Referee(stopping, solver.patience, problem.data, len(starts))
    numbers = [start.start for start in starts]
    endings: dict[int, Ending] = {}

    def fetch(state: State, member: int, start: int) -> Ending:
        point, objective, memory = map_arrays(
            lambda array: backend.to_host(array)[member : member + 1],
            (state.point, state.objective, getattr(state.carry, "memory", None)),
        )
        value = np.fmin(float(objective[0]) + view.offset, np.inf)
        return Ending(start, view.expand(point), value, memory=memory)

    while referee.running.any():
        states = []
        for _ in range(min(stride, stopping.max_iter - referee.iteration)):
            state = step(solver, problem, state)
            states.append(state)
        for seen in states:
            objectives = backend.to_host(seen.objective).astype(float) + view.offset
            leader = referee.observe(objectives, backend.to_host(seen.gain))
            monitor.tick()
            if view.visible:
                ending = partial(fetch, seen, leader, numbers[leader])
                monitor.record(objectives[leader], ending, lowest=problem.descends)
        if not (problem.exact or monitor.stopped) and referee.stalled_in_rounding(leader):
            problem = problem._replace(exact=True)
            state = begin(solver, problem, state.point)
            continue
        for member, converged, settled in referee.finish(problem.exact, monitor.stopped):
            endings[numbers[member]] = fetch(state, member, numbers[member])._replace(
                converged=converged, settled=settled, exact=problem.exact
            )
        # A compiled step keeps its shape: there, finished members run on unread.
        if not backend.compiles and 0 < referee.running.sum() < len(numbers):
            kept = referee.drop_finished()
            numbers = [numbers[member] for member in kept]
            take = partial(_take, indices=backend.from_host(kept, device))
            state = map_arrays(take, state)
    return [endings[start.start] for start in starts]


def _begin(solver: Solver, problem: Problem, point: Factors) -> State:
    return solver.begin(problem, point)


def _step(solver: Solver, problem: Problem, state: State) -> State:
    return solver.step(problem, state)


def _take(array: Array, indices: Array) -> Array:
    return backend_of(array).xp.take(array, indices, axis=0)
