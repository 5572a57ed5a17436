"""The objective of a PARAFAC2 model with constrained profiles.

No update can meet both the constraints and the common cross-product, so the profiles are split in
two: one copy obeys the rule, the other is `mixing @ bases`, and ADMM draws them together.
"""

from typing import Any, NamedTuple

import numpy as np

from tensorcore_backends import Array, namespace

from ..algebra.arrays import (
    Factors,
    adjoint,
    conj,
    gram,
    identity,
    per_member,
    real,
    squared_norms,
    term_sizes,
    tiny,
)
from ..algebra.equations import NormalEquations
from ..constraints.balancing import Balancer
from ..constraints.rule import Rule
from ..data.slices import Slices, profile_pulls, projected
from .als import straight_ahead, unknown_objective
from .cp_problem import begin_all, penalties
from .parafac2_problem import factors_of, nearest_bases

GAP_PRICE = 30.0
"""What the copies' gap costs, against the same misfit: a fit must close it to converge."""
STIFFENING = 1.02
"""The growth of the pull between the copies in each sweep that fails to narrow their gap."""
STIFFEST = 1e4


class Split(NamedTuple):
    """The parts of a point. ADMM's state is among them, so that it outlasts a run."""

    scores: Array
    mixing: Array
    loadings: Array
    bases: Array
    profiles: Array
    """The copy that obeys the constraints, and that the model returns."""
    duals: Array
    stiffness: Array
    """For each member, the pull between the copies relative to the loss's curvature."""

    @classmethod
    def at(cls, point: Factors, profiles: Array) -> "Split":
        """A start, from a NumPy point of `Parafac2Problem` and profiles near its own."""
        scores, mixing, loadings, bases = point
        duals, stiffness = np.zeros_like(profiles), np.ones(len(scores))
        return cls(scores, mixing, loadings, bases, profiles, duals, stiffness)

    @property
    def factors(self) -> Factors:
        return self.scores, self.profiles, self.loadings

    def curvatures(self) -> Array:
        """The loss's along each profile, evened so that those of absent components are held too."""
        own = real(conj(self.scores) * self.scores).mT * squared_norms(self.loadings)[:, None, :]
        return (own + namespace(own).mean(own, axis=1, keepdims=True)) / 2 + tiny(own)

    def gap(self) -> Array:
        """The squared distance between the copies, in the units of the loss."""
        distances = squared_norms(self.profiles - factors_of(self[:4])[1])
        return namespace(distances).sum(self.curvatures() * distances, axis=(1, 2))


class SplitProblem(NamedTuple):
    data: Slices
    rules: tuple[Rule, ...]
    """That of the profiles is a `RaggedRule`."""
    balancer: Balancer
    """For the profiles of all slices joined end to end."""
    exact: bool = False
    descends: bool = False

    def begin(self, point: Factors) -> tuple[Factors, Any, Array]:
        split = Split(*point)
        (scores, profiles, loadings), memories = begin_all(self.rules, split.factors)
        split = split._replace(scores=scores, profiles=profiles, loadings=loadings)
        return tuple(split), (*memories, split.gap()), unknown_objective(point)

    def extrapolate(self, point: Factors, previous: Factors, momentum: Array) -> Factors:
        return straight_ahead(point, previous, momentum)

    def sweep(self, point: Factors, memory: Any) -> tuple[Factors, Any, Array]:
        data, split, (*memories, last_gap) = self.data, Split(*point), memory
        values = data.values if data.missing is None else data.filled(*split.factors)
        split, memories[1] = self._update_profiles(values, split, memories[1])
        images, grams = projected(values, split.profiles), gram(split.profiles)
        equations = _loading_equations(images, grams, split.scores)
        loadings, memories[2] = self.rules[2].update(equations, split.loadings, memories[2])
        equations = _score_equations(images, grams, loadings)
        scores, memories[0] = self.rules[0].update(equations, split.scores, memories[0])
        split = split._replace(scores=scores, loadings=loadings)
        if self.exact or data.missing is not None:
            loss = self.loss(split)
        else:
            loss = data.norm_squared + equations.cost(scores)
        split = self._balanced(split)
        gap = split.gap()
        objective = loss + penalties(self.rules, split.factors) + GAP_PRICE * gap
        return tuple(_stiffened(split, gap >= last_gap)), (*memories, gap), objective

    def _update_profiles(self, values: Array, split: Split, memory: Any) -> tuple[Split, Any]:
        """One round of ADMM."""
        xp, (scores, mixing, loadings, *_) = namespace(values), split
        curvatures = split.curvatures()[..., None]
        pull = per_member(split.stiffness, curvatures) * curvatures
        grams = _outer(scores) * gram(loadings)[:, None, ...]
        anchors = factors_of(split[:4])[1] - split.duals
        equations = NormalEquations(
            (grams + pull * identity(scores.shape[1], scores))[..., None],
            profile_pulls(values, scores, loadings) + pull * anchors,
        )
        profiles, memory = self.rules[1].update(equations, split.profiles, memory)
        targets = profiles + split.duals
        pulled = pull * targets
        bases = nearest_bases(mixing, pulled)
        mixing = xp.sum(pulled @ adjoint(bases), axis=1) / xp.sum(pull, axis=1)
        duals = targets - mixing[:, None, ...] @ bases
        return split._replace(mixing=mixing, bases=bases, profiles=profiles, duals=duals), memory

    def _balanced(self, split: Split) -> Split:
        if not self.balancer.carriers:
            return split
        xp = namespace(split.scores)
        joined = xp.permute_dims(split.profiles, (0, 2, 1, 3))
        joined = xp.reshape(joined, (*joined.shape[:2], -1))
        scores, scaled, loadings = self.balancer.apply((split.scores, joined, split.loadings))
        before, after = (squared_norms(lines) + tiny(lines) for lines in (joined, scaled))
        growth = xp.sqrt(after / before)[..., None]
        profiles, duals = (part * growth[:, None, ...] for part in (split.profiles, split.duals))
        mixing = split.mixing * growth
        return Split(scores, mixing, loadings, split.bases, profiles, duals, split.stiffness)

    def loss(self, point: Factors) -> Array:
        return namespace(point[0]).sum(self.data.losses(*Split(*point).factors), axis=1)

    def penalty(self, point: Factors) -> Array:
        split = Split(*point)
        return penalties(self.rules, split.factors) + GAP_PRICE * split.gap()

    def term_sizes(self, point: Factors) -> Array:
        return term_sizes(point[:3])


def _outer(scores: Array) -> Array:
    """conj(c_r)·c_s for each slice's scores c."""
    return conj(scores).mT[..., None] * scores.mT[:, :, None, :]


def _loading_equations(images: Array, grams: Array, scores: Array) -> NormalEquations:
    xp = namespace(images)
    rhs = xp.sum(conj(scores).mT[..., None] * images, axis=1)
    return NormalEquations(xp.sum(_outer(scores) * grams, axis=1)[..., None], rhs)


def _score_equations(images: Array, grams: Array, loadings: Array) -> NormalEquations:
    xp = namespace(images)
    by_slice = xp.permute_dims(grams * gram(loadings)[:, None, ...], (0, 2, 3, 1))
    return NormalEquations(by_slice, xp.sum(images * conj(loadings)[:, None, ...], axis=3).mT)


def _stiffened(split: Split, stuck: Array) -> Split:
    """The sets are not convex, so that ADMM can circle until the pull is strong enough."""
    xp, before = namespace(stuck), split.stiffness
    after = xp.where(stuck & (real(before) < STIFFEST), STIFFENING * before, before)
    duals = split.duals * per_member(before / after, split.duals)
    return split._replace(duals=duals, stiffness=after)
