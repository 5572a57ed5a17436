"""A limit on the cosines between columns, which keeps components from cancelling each other.

A factor is lengths·√cosines·Q for some orthonormal lines Q, and the best Q is a polar factor. What
is left is convex in the factor's Gram matrix, and the limit is a box on the cosines: projected
gradient steps stay exactly feasible and stop only at the optimum.
"""

from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np

from tensorcore_backends import Array

from ..algebra.arrays import adjoint, choose, dot, dot_all, per_member, tiny
from ..algebra.equations import NormalEquations
from ..errors import check_nonnegative
from .ball import norms
from .base import Structure
from .elementary import Ridge
from .host import OnHost
from .orthogonal import polar
from .quadratic import nearness, shared_bound, touching
from .rule import Rule, Traits, Unpenalized
from .terms import Terms

_STEPS = 25
_LEAST_EIGENVALUE = 1e-12


@dataclass(frozen=True, eq=False, repr=False)
class Coherence(Structure):
    """No two columns have a cosine larger in magnitude than `limit`, from 0 to 1."""

    companions = (Ridge,)

    limit: float

    def __post_init__(self) -> None:
        self._settle(limit=check_nonnegative("limit", self.limit))
        if self.limit > 1:
            raise ValueError(f"limit bounds a cosine, so it must be at most 1, got {self.limit}")

    def traits(self, terms: Terms) -> Traits:
        return terms.traits()._replace(convex=False)

    def rule(self, terms: Terms) -> Rule:
        terms.require_tall("Coherence")
        # The margin keeps the limit through the rounding of the factor and of its normalization.
        limit = max(self.limit - 16 * float(np.finfo(terms.dtype).eps), 0.0)
        return OnHost(CoherenceRule(terms.real_array(limit), terms.ball))


class _Point(NamedTuple):
    """Cosines and lengths, with the best factor that has them, its cost and its slopes."""

    place: tuple[Array, Array]
    factor: Array
    cost: Array
    slopes: tuple[Array, Array]
    curvatures: tuple[Array, Array]
    """Estimates, which scale the steps."""


def _evaluate(equations: NormalEquations, cosines: Array, lengths: Array) -> _Point:
    gram, rhs, diagonal = equations.gram[..., 0], equations.rhs, equations.diagonal()
    values, vectors = np.linalg.eigh(cosines)
    valid = values[:, 0] > _LEAST_EIGENVALUE / 2
    roots = np.sqrt(np.maximum(values, _LEAST_EIGENVALUE))[:, None, :]
    root, inverse_root = vectors * roots, vectors / roots
    frame = polar(adjoint(root) @ (lengths * rhs))
    directions = root @ frame
    factor = lengths * directions
    descent = equations.descent(factor)
    cost = np.where(valid, -dot(factor, descent + rhs), np.inf)

    turning = (lengths * descent) @ adjoint(inverse_root @ frame)
    off_diagonal = 1 - np.eye(gram.shape[-1])
    slopes = (
        -(turning + adjoint(turning)) / 2 * off_diagonal,
        -2 * np.vecdot(directions, descent).real[..., None],
    )
    # Two columns open their angle like springs in series, the stiffer the nearer the rest are.
    softness = 1 / (lengths**2 * diagonal + tiny(rhs) ** 0.5)
    crowding = norms(inverse_root)
    stiffness = crowding * crowding.mT / (softness + softness.mT)
    return _Point((cosines, lengths), factor, cost, slopes, (stiffness, 2 * diagonal))


def _split(factor: Array) -> tuple[Array, Array]:
    """The cosines between the lines, and their lengths."""
    lengths = norms(factor)
    directions = factor / (lengths + tiny(factor))
    cosines = directions @ adjoint(directions)
    return np.where(np.eye(factor.shape[1], dtype=bool), 1, cosines), lengths


@dataclass(frozen=True)
class CoherenceRule(Unpenalized):
    limit: Array
    ball: bool

    def begin(self, factor: Array) -> tuple[Array, Any]:
        return self.update(nearness(factor), factor, ())

    def update(self, equations: NormalEquations, factor: Array, memory: Any) -> tuple[Array, Any]:
        free = equations.minimize(factor)
        place = _split(free)
        inside = np.logical_and(
            *((a == b).all(axis=(1, 2)) for a, b in zip(place, self._clip(*place), strict=True))
        )
        if inside.all():
            return free, memory
        bound = touching(equations, shared_bound(equations), factor)
        # Only the span of the right-hand side matters, so the search is rank × rank.
        span, triangle = np.linalg.qr(bound.rhs.mT)
        small = bound._replace(rhs=triangle.mT)
        near, far = (_evaluate(small, *self._retract(*p)) for p in (_split(factor), place))
        best = self._descend(small, choose(far.cost < near.cost, far, near))
        return choose(inside, free, best.factor @ span.mT), memory

    def _clip(self, cosines: Array, lengths: Array) -> tuple[Array, Array]:
        limits = np.where(np.eye(cosines.shape[-1], dtype=bool), 1, self.limit)
        sizes = np.abs(cosines)
        clipped = np.where(sizes > limits, cosines * (limits / sizes), cosines)
        return clipped, lengths.clip(-1, 1) if self.ball else lengths

    def _retract(self, cosines: Array, lengths: Array) -> tuple[Array, Array]:
        """Clip, and then draw the cosines toward zero until some factor has them."""
        cosines, lengths = self._clip(cosines, lengths)
        least = np.linalg.eigvalsh(cosines)[:, :1, None]
        lift = np.where(least < _LEAST_EIGENVALUE, 1e-6 - least, 0)
        return (cosines + lift * np.eye(cosines.shape[-1])) / (1 + lift), lengths

    def _descend(self, equations: NormalEquations, point: _Point) -> _Point:
        """Projected gradient steps of Barzilai and Borwein's length, kept where they descend."""
        length, goal = np.ones(len(point.cost)), None
        for _ in range(_STEPS):
            pairs = zip(point.place, point.slopes, point.curvatures, strict=True)
            place = self._clip(*(x - per_member(length, x) * g / h for x, g, h in pairs))
            steps = _differences(place, point.place)
            promise = -dot_all(steps, point.slopes)
            if goal is None:
                goal = np.maximum(1e-4 * promise, 1e-15 * np.abs(point.cost))
            if not (promise > goal).any():
                break
            trial = _evaluate(equations, *place)
            expected = dot_all(steps, [h * s for h, s in zip(point.curvatures, steps, strict=True)])
            found = dot_all(steps, _differences(trial.slopes, point.slopes))
            secant = np.where(found > 0, expected / found, length).clip(1e-6, 1e4)
            better = trial.cost < point.cost
            length = np.where(better, secant, length / 4)
            point = choose(better, trial, point)
        return point


def _differences(news: tuple[Array, ...], olds: tuple[Array, ...]) -> list[Array]:
    return [new - old for new, old in zip(news, olds, strict=True)]
