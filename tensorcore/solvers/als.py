"""Alternating sweeps, extrapolated, for any problem that can sweep."""

from dataclasses import dataclass
from typing import Any, ClassVar, NamedTuple, Protocol

from tensorcore_backends import Array, namespace

from ..algebra.arrays import Factors, choose, per_member, real
from .step import State


class Sweeping(Protocol):
    @property
    def descends(self) -> bool: ...

    def begin(self, point: Factors) -> tuple[Factors, Any, Array]:
        """A feasible point near the given one, a first memory, and the objective or infinity."""

    def sweep(self, point: Factors, memory: Any) -> tuple[Factors, Any, Array]:
        """The point after each of its parts is updated in turn, the memory and the objective."""

    def extrapolate(self, point: Factors, previous: Factors, momentum: Array) -> Factors: ...


def straight_ahead(point: Factors, previous: Factors, momentum: Array) -> Factors:
    moves = zip(point, previous, strict=True)
    return tuple(now + per_member(momentum, now) * (now - old) for now, old in moves)


def unknown_objective(point: Factors) -> Array:
    xp = namespace(point[0])
    return xp.full_like(real(point[0][:, 0, 0]), xp.inf)


class _Carry(NamedTuple):
    memory: Any
    previous: Factors
    streak: Array
    """Sweeps since the last restart."""


@dataclass(frozen=True)
class ALS:
    """Alternating least squares, with Nesterov's extrapolation between sweeps.

    An extrapolated sweep that raises the objective is discarded and the momentum restarts.
    """

    extrapolate: bool = True

    name: ClassVar[str] = "als"
    patience: ClassVar[int] = 40
    most_iterations: ClassVar[int] = 2000

    def begin(self, problem: Sweeping, point: Factors) -> State:
        point, memory, objective = problem.begin(point)
        carry = _Carry(memory, point, namespace(objective).zeros_like(objective))
        return State(point, objective, unknown_objective(point), carry)

    def step(self, problem: Sweeping, state: State) -> State:
        xp = namespace(state.objective)
        memory, previous, streak = state.carry
        start = state.point
        if self.extrapolate and problem.descends:
            start = problem.extrapolate(state.point, previous, streak / (streak + 2))
        point, memory, objective = problem.sweep(start, memory)
        decrease = state.objective - objective
        accepted = decrease >= 0 if problem.descends else xp.isfinite(objective)
        # A failed extrapolation says nothing of convergence; a failed plain sweep does.
        failed = xp.where(streak > 0, xp.inf, xp.zeros_like(streak))
        # The move away from an arbitrary start is no direction to follow.
        longer = xp.where(xp.isfinite(decrease), streak + 1, streak)
        point, objective, gain, streak = choose(
            accepted,
            (point, objective, xp.abs(decrease), longer),
            (state.point, state.objective, failed, xp.zeros_like(streak)),
        )
        return State(point, objective, gain, _Carry(memory, state.point, streak))
