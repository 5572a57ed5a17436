"""Limited-memory BFGS, preconditioned by each mode's normal equations."""

from dataclasses import dataclass
from typing import ClassVar, NamedTuple

from tensorcore_backends import Array, namespace

from ..algebra.arrays import Factors, choose, dot, per_member, split_rows, tiny
from ..algebra.equations import NormalEquations
from ..errors import check_integer
from .cp_problem import CPProblem
from .step import State


class _Pair(NamedTuple):
    """A past step and the gradient's change over it, with the modes joined along the rows."""

    step: Array
    change: Array
    weight: Array
    """One over their inner product, or zero for a pair that is to be ignored."""


class _Carry(NamedTuple):
    descent: Array
    pairs: tuple[_Pair, ...]
    proposal: Array


@dataclass(frozen=True)
class LBFGS:
    """L-BFGS that remembers `memory` steps. An iteration is one evaluation, backtracking too."""

    memory: int = 8

    name: ClassVar[str] = "lbfgs"
    patience: ClassVar[int] = 60
    most_iterations: ClassVar[int] = 3000

    def __post_init__(self) -> None:
        check_integer("memory", self.memory)

    def begin(self, problem: CPProblem, point: Factors) -> State:
        objective, descents, equations = problem.linearize(point)
        xp = namespace(objective)
        descent = xp.concat(descents, axis=2)
        empty = _Pair(xp.zeros_like(descent), xp.zeros_like(descent), xp.zeros_like(objective))
        pairs = (empty,) * self.memory
        carry = _Carry(descent, pairs, _direction(descent, pairs, equations))
        return State(point, objective, objective + xp.inf, carry)

    def step(self, problem: CPProblem, state: State) -> State:
        xp = namespace(state.objective)
        old = state.carry
        moves = zip(state.point, split_rows(old.proposal, state.point), strict=True)
        trial = tuple(factor + move for factor, move in moves)
        objective, descents, equations = problem.linearize(trial)
        descent = xp.concat(descents, axis=2)
        change = old.descent - descent
        curvature = dot(old.proposal, change)
        weight = xp.where(curvature > tiny(curvature), 1 / curvature, 0.0)
        pairs = (*old.pairs[1:], _Pair(old.proposal, change, weight))
        decrease = state.objective - objective
        point, objective, carry = choose(
            decrease >= 1e-4 * dot(old.descent, old.proposal),
            (trial, objective, _Carry(descent, pairs, _direction(descent, pairs, equations))),
            (state.point, state.objective, old._replace(proposal=0.25 * old.proposal)),
        )
        gain = state.objective - objective + xp.abs(dot(carry.descent, carry.proposal))
        return State(point, objective, gain, carry)


def _direction(descent: Array, pairs: tuple[_Pair, ...], equations: list[NormalEquations]) -> Array:
    """Nocedal's two-loop recursion."""
    amounts = []
    for pair in reversed(pairs):
        amounts.append(pair.weight * dot(pair.step, descent))
        descent = descent - per_member(amounts[-1], descent) * pair.change
    parts = zip(equations, split_rows(descent, [e.rhs for e in equations]), strict=True)
    # Every mode would correct the same residual, so each takes its share.
    solved = [block.inverse(1e-4 * block.diagonal())(part) / 2 for block, part in parts]
    direction = namespace(descent).concat(solved, axis=2)
    for pair, amount in zip(pairs, reversed(amounts), strict=True):
        correction = amount - pair.weight * dot(pair.change, direction)
        direction = direction + per_member(correction, direction) * pair.step
    return direction
