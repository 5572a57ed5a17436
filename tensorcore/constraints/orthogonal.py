"""Mutually orthogonal columns."""

from dataclasses import dataclass
from typing import Any

from tensorcore_backends import Array, backend_of, namespace

from ..algebra.arrays import at_least, choose, dot, epsilon, like, tiny
from ..algebra.equations import NormalEquations
from .ball import norms, shrink, shrink_weighted
from .base import Structure
from .elementary import Nonnegative, Ridge
from .quadratic import cost_change, nearness, shared_bound, touching
from .rule import Rule, Traits, Unpenalized
from .terms import Terms

_ROTATIONS = 4


class Orthogonal(Structure):
    """The columns are mutually orthogonal, each of any norm.

    With `Nonnegative`, each row belongs to at most one component: the rows are clustered.
    """

    companions = (Nonnegative, Ridge)

    def traits(self, terms: Terms) -> Traits:
        return terms.traits()._replace(convex=False)

    def rule(self, terms: Terms) -> Rule:
        terms.require_tall("Orthogonal")
        return ClusterRule(terms.ball) if terms.has_bounds else OrthogonalRule(terms.ball)


def polar(lines: Array) -> Array:
    """The orthonormal lines nearest to `lines`."""
    xp = namespace(lines)
    # NumPy's SVD raises on the infinities of a trial sweep that is about to be rejected.
    left, _, right = xp.linalg.svd(xp.where(xp.isfinite(lines), lines, 0.0), full_matrices=False)
    return left @ right


@dataclass(frozen=True)
class OrthogonalRule(Unpenalized):
    """Alternates between the directions, by Procrustes, and the norms."""

    ball: bool

    def begin(self, factor: Array) -> tuple[Array, Any]:
        return self._rotate(nearness(factor), factor), ()

    def update(self, equations: NormalEquations, factor: Array, memory: Any) -> tuple[Array, Any]:
        bound = shared_bound(equations)
        enough = 1e4 * epsilon(factor) ** 2 * dot(factor, factor)

        def advance(state: tuple[Array, Array]) -> tuple[Array, Array]:
            rotated = self._rotate(touching(equations, bound, state[0]), state[0])
            step = rotated - state[0]
            return rotated, dot(step, step)

        start, backend = (factor, enough), backend_of(factor)
        return backend.repeat(advance, start, _ROTATIONS, lambda s: s[1] <= enough)[0], memory

    def _rotate(self, equations: NormalEquations, factor: Array) -> Array:
        # Orthogonal columns see only the diagonal of a shared Gram matrix.
        directions = polar(norms(factor) * equations.rhs)
        pulls = backend_of(factor).inner(directions, equations.rhs)[..., None]
        lines = directions * (pulls / equations.diagonal())
        return shrink(lines) if self.ball else lines


@dataclass(frozen=True)
class ClusterRule(Unpenalized):
    """Gives each row to the component that fits it best."""

    ball: bool

    def begin(self, factor: Array) -> tuple[Array, Any]:
        feasible = _keep_best(at_least(factor, 0.0), factor)
        return shrink(feasible) if self.ball else feasible, ()

    def update(self, equations: NormalEquations, factor: Array, memory: Any) -> tuple[Array, Any]:
        curvature = equations.diagonal() + tiny(factor)
        alone = at_least((equations.rhs + tiny(factor) * factor) / curvature, 0.0)
        moved = _keep_best(alone, curvature * alone**2)
        if not self.ball:
            return moved, memory
        # The ball couples the rows, so the clusters as they were may be better.
        moved, kept = (shrink_weighted(a, curvature) for a in (moved, _keep_best(alone, factor)))
        return choose(cost_change(equations, kept, moved) < 0, moved, kept), memory


def _keep_best(values: Array, scores: Array) -> Array:
    """`values`, zero in each row but for the component of the highest score."""
    xp = namespace(values)
    best = xp.argmax(scores, axis=1, keepdims=True)
    return xp.where(best == xp.arange(values.shape[1], **like(best))[:, None], values, 0.0)
