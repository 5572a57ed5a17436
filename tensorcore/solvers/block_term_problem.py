"""The objective of block terms: that of a CP model whose first factor is vectors @ dependency.

A point holds the vectors, (members, terms, rows), and then the other modes' factors.
"""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from typing import Any, NamedTuple, cast

from tensorcore_backends import Array, namespace

from ..algebra.arrays import Factors, conj, real, term_sizes
from ..algebra.equations import NormalEquations
from ..constraints.balancing import Balancer
from ..constraints.rule import Rule
from ..data.form import DataForm
from .als import straight_ahead, unknown_objective
from .cp_problem import CPProblem, begin_all, penalties


def as_cp(point: Sequence[Array], dependency: Array) -> Factors:
    """The same models, with a line in mode 0 for each component."""
    return dependency.mT @ point[0], *point[1:]


class _Tied(NamedTuple):
    """What a CP sweep asks of the data, with the equations of mode 0 in terms of the vectors."""

    data: DataForm
    dependency: Array

    @property
    def norm_squared(self) -> float | Array:
        return self.data.norm_squared

    def cp_equations(self, point: Sequence[Array]) -> Iterator[tuple[int, NormalEquations]]:
        factors = list(as_cp(point, self.dependency))
        for mode, equations in self.data.cp_equations(factors):
            yield mode, equations if mode else self._for_vectors(equations)
            factors[mode] = point[mode] if mode else self.dependency.mT @ point[0]

    def cp_loss(self, point: Factors) -> Array:
        return self.data.cp_loss(as_cp(point, self.dependency))

    def _for_vectors(self, equations: NormalEquations) -> NormalEquations:
        xp, gather = namespace(self.dependency), conj(self.dependency)
        grams = gather @ xp.permute_dims(equations.gram, (0, 3, 1, 2)) @ self.dependency.mT
        return NormalEquations(xp.permute_dims(grams, (0, 2, 3, 1)), gather @ equations.rhs)


@dataclass(frozen=True)
class TermBalancer:
    """A `Balancer` for block terms: scale moves within a component, and within a whole term."""

    balancer: Balancer
    membership: Array | None
    """Which components each term holds. None where terms share some, and cannot be rescaled."""

    def apply(self, point: Factors) -> Factors:
        within = replace(
            self.balancer,
            carriers=tuple(carrier for carrier in self.balancer.carriers if carrier.mode),
            confined=tuple(mode for mode in self.balancer.confined if mode),
        )
        point = within.apply(point)
        if self.membership is None or not self.balancer.carriers:
            return point
        membership, sizes = real(self.membership), self.balancer.sizes(point)
        xp, scaled = namespace(membership), list(point)
        for mode in filter(None, sizes):
            # A bound is met by a term's longest column; a penalty is paid by all of them.
            over_term = xp.max if mode in self.balancer.confined else xp.sum
            sizes[mode] = over_term(sizes[mode][:, None, :] * membership, axis=2)
        for mode, scales in self.balancer.scales(sizes).items():
            scaled[mode] = point[mode] * (scales @ membership if mode else scales)[..., None]
        return tuple(scaled)


class BlockTermProblem(NamedTuple):
    data: DataForm
    rules: tuple[Rule, ...]
    dependency: Array
    """Terms × components."""
    balancer: TermBalancer
    exact: bool = False
    descends: bool = True

    def begin(self, point: Factors) -> tuple[Factors, Any, Array]:
        return *begin_all(self.rules, point), unknown_objective(point)

    def extrapolate(self, point: Factors, previous: Factors, momentum: Array) -> Factors:
        return straight_ahead(point, previous, momentum)

    def sweep(self, point: Factors, memory: Any) -> tuple[Factors, Any, Array]:
        data = cast(DataForm, _Tied(self.data, self.dependency))
        tied = CPProblem(data, self.rules, cast(Balancer, self.balancer), self.exact)
        return tied.sweep(point, memory)

    def loss(self, point: Factors) -> Array:
        return _Tied(self.data, self.dependency).cp_loss(point)

    def penalty(self, point: Factors) -> Array | int:
        return penalties(self.rules, point)

    def term_sizes(self, point: Factors) -> Array:
        return term_sizes(as_cp(point, self.dependency))
