"""Gauss-Newton steps with Levenberg-Marquardt damping."""

from dataclasses import dataclass
from typing import ClassVar, NamedTuple

from tensorcore_backends import Array, namespace

from ..algebra.arrays import Factors, at_least, choose, dot_all, tiny
from ..errors import check_integer, check_nonnegative
from .cp_problem import CPProblem
from .step import State


class _Carry(NamedTuple):
    descents: Factors
    damping: Array
    proposal: Factors


@dataclass(frozen=True)
class GaussNewton:
    """Levenberg-Marquardt. An iteration reads the data as often as an ALS sweep does.

    `damping` is the first damping, relative to the curvature. `inner_iterations` limits the
    conjugate gradients on the factors' Gram matrices, and `weighted_iterations` those that read
    the entry weights; with none of these, the weights are approximated by ones of rank one.
    """

    damping: float = 0.1
    inner_iterations: int = 12
    weighted_iterations: int = 8

    name: ClassVar[str] = "gauss-newton"
    patience: ClassVar[int] = 15
    most_iterations: ClassVar[int] = 500

    def __post_init__(self) -> None:
        check_integer("inner_iterations", self.inner_iterations)
        check_integer("weighted_iterations", self.weighted_iterations, minimum=0)
        check_nonnegative("damping", self.damping)

    def begin(self, problem: CPProblem, point: Factors) -> State:
        objective, descents, _ = problem.linearize(point)
        damping = namespace(objective).zeros_like(objective) + self.damping
        return self._propose(problem, point, objective, descents, damping)

    def step(self, problem: CPProblem, state: State) -> State:
        xp = namespace(state.objective)
        old = state.carry
        trial = tuple(a + change for a, change in zip(state.point, old.proposal, strict=True))
        objective, descents, _ = problem.linearize(trial)
        decrease = state.objective - objective
        # Nielsen's rule: the better the prediction was, the more the damping falls.
        ratio = decrease / (state.gain + tiny(decrease))
        eased = old.damping * at_least(1 - (2 * ratio - 1) ** 3, 0.2)
        raised = xp.where(old.damping < 1e12, 6 * old.damping + 1e-7, old.damping)
        kept = choose(
            decrease >= 0,
            (trial, objective, descents, eased),
            (state.point, state.objective, old.descents, raised),
        )
        return self._propose(problem, *kept)

    def _propose(
        self,
        problem: CPProblem,
        point: Factors,
        objective: Array,
        descents: Factors,
        damping: Array,
    ) -> State:
        """The gain is the proposal's predicted one, so that stopping needs no further pass."""
        limits = self.inner_iterations, self.weighted_iterations
        proposal = problem.data.gauss_newton_step(point, descents, damping, *limits)
        gain = namespace(objective).abs(dot_all(descents, proposal))
        return State(point, objective, gain, _Carry(descents, damping, proposal))
