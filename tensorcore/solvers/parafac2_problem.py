"""The objective of a PARAFAC2 model whose profiles have no further constraint.

A point is (scores, mixing, loadings, bases). The profiles of slice k are `mixing @ bases[k]`, with
orthonormal lines in `bases[k]`, and the first three parts are a CP model of the projected slices.
"""

from typing import Any, NamedTuple

from tensorcore_backends import Array, namespace

from ..algebra.arrays import Factors, adjoint, term_sizes
from ..algebra.stored import Stored
from ..constraints.balancing import Balancer
from ..constraints.orthogonal import polar
from ..constraints.rule import Free, Rule
from ..data.dense import Dense
from ..data.slices import Slices, profile_pulls, projected
from .als import straight_ahead, unknown_objective
from .cp_problem import CPProblem, begin_all, penalties

INNER_SWEEPS = 2
"""Sweeps of the small CP model for each round of Procrustes problems, which costs more."""


class Parafac2Problem(NamedTuple):
    data: Slices
    rules: tuple[Rule, ...] = (Free(),) * 3
    balancer: Balancer = Balancer((), ())
    exact: bool = False
    descends: bool = True

    def begin(self, point: Factors) -> tuple[Factors, Any, Array]:
        factors, memory = begin_all(self.rules, point[:3])
        return (*factors, point[3]), memory, unknown_objective(point)

    def extrapolate(self, point: Factors, previous: Factors, momentum: Array) -> Factors:
        if self.data.missing is None:  # the sweep will not read the bases
            return *straight_ahead(point[:3], previous[:3], momentum), point[3]
        return straight_ahead(point, previous, momentum)

    def sweep(self, point: Factors, memory: Any) -> tuple[Factors, Any, Array]:
        """All slices' Procrustes problems at once, then sweeps of the small CP model."""
        data, (scores, mixing, loadings, _) = self.data, point
        values = data.values if data.missing is None else data.filled(*factors_of(point))
        bases = nearest_bases(mixing, profile_pulls(values, scores, loadings))
        # With the data's norm, this tensor's fast loss is that of the slices.
        small = Dense(Stored(projected(values, bases), (0, 1, 2)), data.norm_squared)
        inner = CPProblem(small, self.rules, self.balancer)
        factors = point[:3]
        for _ in range(INNER_SWEEPS):
            factors, memory, objective = inner.sweep(factors, memory)
        point = (*factors, bases)
        if self.exact or data.missing is not None:
            objective = self.loss(point) + self.penalty(point)
        return point, memory, objective

    def loss(self, point: Factors) -> Array:
        return namespace(point[0]).sum(self.data.losses(*factors_of(point)), axis=1)

    def penalty(self, point: Factors) -> Array | int:
        return penalties(self.rules, point[:3])

    def term_sizes(self, point: Factors) -> Array:
        return term_sizes(point[:3])


def factors_of(point: Factors) -> Factors:
    """The scores, the profiles and the loadings."""
    scores, mixing, loadings, bases = point
    return scores, mixing[:, None, ...] @ bases, loadings


def nearest_bases(mixing: Array, targets: Array) -> Array:
    """For each slice, the bases whose profiles have the largest inner product with its target."""
    return polar(adjoint(mixing)[:, None, ...] @ targets)
