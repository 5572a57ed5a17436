"""The objective of a CP model."""

from typing import Any, NamedTuple

from tensorcore_backends import Array

from ..algebra.arrays import Factors, dot, term_sizes
from ..algebra.equations import NormalEquations
from ..constraints.balancing import Balancer
from ..constraints.entrywise import EntrywiseRule
from ..constraints.rule import Free, Rule
from ..data.dense import Dense
from ..data.form import DataForm
from .als import straight_ahead, unknown_objective


class CPProblem(NamedTuple):
    data: DataForm
    rules: tuple[Rule, ...]
    balancer: Balancer = Balancer((), ())
    exact: bool = False
    descends: bool = True

    @classmethod
    def free(cls, data: DataForm) -> "CPProblem":
        return cls(data, (Free(),) * len(data.shape))

    @property
    def is_free(self) -> bool:
        return all(isinstance(rule, Free) for rule in self.rules)

    @property
    def is_recordable(self) -> bool:
        """Whether a step is known to need nothing from the host, so that a GPU can replay it."""
        plain = all(isinstance(rule, Free | EntrywiseRule) for rule in self.rules)
        return plain and isinstance(self.data, Dense)

    def begin(self, factors: Factors) -> tuple[Factors, Any, Array]:
        point, memory = begin_all(self.rules, factors)
        if self.exact:  # where terms cancel, even a first sweep may fail
            return point, memory, self.loss(point) + self.penalty(point)
        return point, memory, unknown_objective(point)

    def extrapolate(self, point: Factors, previous: Factors, momentum: Array) -> Factors:
        return straight_ahead(point, previous, momentum)

    def sweep(self, point: Factors, memory: Any) -> tuple[Factors, Any, Array]:
        factors, memories = list(point), list(memory)
        for mode, equations in self.data.cp_equations(factors):
            factors[mode], memories[mode] = self.rules[mode].update(
                equations, factors[mode], memories[mode]
            )
        if self.exact:
            loss = self.loss(tuple(factors))
        else:
            loss = self.data.norm_squared + equations.cost(factors[mode])
        point = self.balancer.apply(tuple(factors))
        return point, tuple(memories), loss + self.penalty(point)

    def loss(self, point: Factors) -> Array:
        return self.data.cp_loss(point)

    def penalty(self, point: Factors) -> Array | int:
        return penalties(self.rules, point)

    def term_sizes(self, point: Factors) -> Array:
        return term_sizes(point)

    def linearize(self, factors: Factors) -> tuple[Array, Factors, list[NormalEquations]]:
        """The loss, half its negative gradient, and each mode's equations."""
        by_mode = dict(self.data.cp_equations(factors))
        equations = [by_mode[mode] for mode in range(len(factors))]
        descents = tuple(e.descent(factor) for e, factor in zip(equations, factors, strict=True))
        if self.exact:
            return self.loss(factors), descents, equations
        loss = self.data.norm_squared - dot(factors[0], equations[0].rhs + descents[0])
        return loss, descents, equations


def begin_all(rules: tuple[Rule, ...], factors: Factors) -> tuple[Factors, Any]:
    """Feasible factors near the given ones, and the rules' first memories."""
    begun = [rule.begin(factor) for rule, factor in zip(rules, factors, strict=True)]
    return tuple(factor for factor, _ in begun), tuple(memory for _, memory in begun)


def penalties(rules: tuple[Rule, ...], factors: Factors) -> Array | int:
    pairs = zip(rules, factors, strict=True)
    return sum(rule.penalty(factor) for rule, factor in pairs if not isinstance(rule, Free))
