"""A factor that is known."""

from dataclasses import dataclass
from typing import Any

from tensorcore_backends import Array, namespace

from ..algebra.equations import NormalEquations
from .base import Structure, check_matrix
from .rule import Rule, Traits, Unpenalized
from .terms import Terms


@dataclass(frozen=True, eq=False, repr=False)
class Fixed(Structure):
    """The factor is `matrix` (rows × rank), and the components keep its order and scale."""

    matrix: Array

    def __post_init__(self) -> None:
        self._settle(matrix=check_matrix("matrix", self.matrix))

    def traits(self, terms: Terms) -> Traits:
        return Traits(
            fixes_scale=True,
            fixes_sign=True,
            by_position=True,
            fixes_order=True,
            pins_scale=True,
        )

    def rule(self, terms: Terms) -> Rule:
        if self.matrix.shape[1] != terms.rank:
            raise ValueError(
                f"the matrix of Fixed has {self.matrix.shape[1]} columns but the rank is "
                f"{terms.rank}; give one column for each component"
            )
        return FixedRule(terms.lines("the matrix of Fixed", self.matrix))


@dataclass(frozen=True)
class FixedRule(Unpenalized):
    lines: Array

    def begin(self, factor: Array) -> tuple[Array, Any]:
        return namespace(factor).zeros_like(factor) + self.lines, ()

    def update(self, equations: NormalEquations, factor: Array, memory: Any) -> tuple[Array, Any]:
        return self.begin(factor)
