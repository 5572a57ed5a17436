"""The objective of a Tucker model with weights or constraints."""

import math
from typing import Any, NamedTuple

from tensorcore_backends import Array, backend_of, namespace

from ..algebra.arrays import Factors, at_least, conj, dot, epsilon, gram, per_member, tiny
from ..algebra.equations import NormalEquations, damped
from ..algebra.stored import Stored
from ..constraints.ball import norms
from ..constraints.binding import CoreRule
from ..constraints.rule import Rule
from ..data.form import DataForm, TuckerFactors, each
from .als import straight_ahead, unknown_objective
from .cp_problem import begin_all, penalties
from .tucker_point import join, split

CORE_ITERATIONS = 24
"""Proximal gradient steps on a constrained core in each sweep. They never read the data."""
TAME = 1000
"""The ratio of the terms' squared norms to the data's beyond which their cancelling counts."""
FAITHFUL = 1e-4
"""The share of the loss that rounding a model's entries may change."""


class TuckerProblem(NamedTuple):
    data: DataForm
    modes: tuple[int, ...]
    """Those that have a factor."""
    rules: tuple[Rule, ...]
    core_rule: CoreRule | None = None
    confines_core: bool = False
    """Whether the core is held to norm 1, so that a penalized factor cannot hide scale in it."""
    exact: bool = False
    descends: bool = True

    def begin(self, point: Factors) -> tuple[Factors, Any, Array]:
        lines, memories = begin_all(self.rules, point[:-1])
        point = (*lines, self._feasible(point[-1]))
        if self.exact:  # where terms cancel, even a first sweep may fail
            return point, memories, self.loss(point) + self.penalty(point)
        return point, memories, unknown_objective(point)

    def extrapolate(self, point: Factors, previous: Factors, momentum: Array) -> Factors:
        *lines, core = straight_ahead(point, previous, momentum)
        return (*lines, self._feasible(core))

    def sweep(self, point: Factors, memory: Any) -> tuple[Factors, Any, Array]:
        core, factors = split(point, self.modes)
        memories = list(memory)
        for mode, reduced in self.data.projections(factors):
            rhs = conj(core.matrix(mode)) @ reduced.matrix(mode).mT
            equations = NormalEquations(self.data.tucker_gram(core, factors, mode), rhs)
            place = self.modes.index(mode)
            factors[mode], memories[place] = self.rules[place].update(
                equations, factors[mode], memories[place]
            )
        projected = reduced.multiply(conj(factors[mode]), mode).arranged()
        values, loss = self._update_core(core.values, factors, projected)
        point = join(Stored(values, core.axes), factors)
        rounding = self._rounding(values, factors)
        if self.exact:
            loss = self.loss(point)
            unfaithful = epsilon(values) * rounding > FAITHFUL * loss
            loss = namespace(loss).where(unfaithful, math.inf, loss)
        else:
            loss = loss + rounding
        return point, tuple(memories), loss + self.penalty(point)

    def loss(self, point: Factors) -> Array:
        return self.data.tucker_loss(*split(point, self.modes))

    def penalty(self, point: Factors) -> Array | int:
        return penalties(self.rules, point[:-1]) + self._core_penalty(point[-1])

    def term_sizes(self, point: Factors) -> Array:
        core, factors = split(point, self.modes)
        xp = namespace(core.values)
        lengths = each(lambda f: xp.abs(gram(f)), factors)
        sizes = xp.abs(core.values)
        return dot(sizes, _times(sizes, lengths))

    def _rounding(self, core: Array, factors: TuckerFactors) -> Array:
        """By how much cancelling terms may have lowered the fast loss. Zero for most models.

        Columns escape a constraint on their shape by growing alike while the core grows without
        bound. A sweep must not be accepted for the rounding errors that this brings.
        """
        sizes = core
        for mode, lines in enumerate(factors):
            if lines is not None:
                along = (-1 if other == mode else 1 for other in range(len(factors)))
                sizes = sizes * namespace(core).reshape(norms(lines), (lines.shape[0], *along))
        return epsilon(core) / 2 * at_least(dot(sizes, sizes) - TAME * self.data.norm_squared, 0.0)

    def _update_core(self, core: Array, factors: TuckerFactors, rhs: Array) -> tuple[Array, Array]:
        """Head for the best core were all weights equal, as far as pays under the true ones."""
        xp, axes = namespace(core), tuple(range(len(factors)))

        def curvature(values: Array) -> Array:
            return self.data.core_curvature(Stored(values, axes), factors).arranged()

        descent = rhs - curvature(core)
        grams = each(gram, factors)
        if self.core_rule is None and not self.confines_core:
            inverses = each(lambda g: backend_of(g).invert(damped(g)), grams)
            move, longest = _times(descent, inverses), xp.inf
        else:
            move, longest = self._constrained_core(core, grams, descent) - core, 1.0
        slope, bend = dot(descent, move), dot(move, curvature(move))
        # A convex penalty rises along the way at most in proportion.
        rise = self._core_penalty(core + move) - self._core_penalty(core)
        length = at_least((slope - rise / 2) / (bend + tiny(bend)), 0.0)
        length = xp.where(length < longest * (1 - 1e-3), length, longest)
        loss = (
            self.data.norm_squared - dot(core, rhs + descent) + length * (length * bend - 2 * slope)
        )
        return self._feasible(core + per_member(length, move) * move), loss

    def _constrained_core(self, core: Array, grams: list[Array], descent: Array) -> Array:
        """Accelerated proximal gradients (Beck and Teboulle, 2009), restarted on overshooting."""
        backend, weight = backend_of(core), self.data.mean_weight
        xp = backend.xp
        # The row sums of |H| bound the curvature entry by entry.
        bound = weight * _times(xp.ones_like(xp.abs(core)), each(xp.abs, grams)) + tiny(core)
        if self.confines_core:
            bound = xp.max(bound, axis=tuple(range(1, core.ndim)), keepdims=True) + 0 * bound

        def advance(state: tuple[Array, Array, Array]) -> tuple[Array, Array, Array]:
            now, ahead, streak = state
            pull = descent - weight * _times(ahead - core, grams)
            new = self._prox(ahead + pull / bound, bound)
            streak = xp.where(dot(new - ahead, bound * (new - now)) > 0, streak + 1, 0.0)
            return new, new + per_member(streak / (streak + 3), new) * (new - now), streak

        first = (core, core, xp.zeros_like(dot(core, core)))
        return backend.repeat(advance, first, CORE_ITERATIONS, lambda state: state[2] < 0)[0]

    def _prox(self, core: Array, curvature: Array) -> Array:
        xp = namespace(core)
        if self.core_rule is not None:
            core = xp.reshape(self.core_rule.prox(_flat(core), _flat(curvature)), core.shape)
        if self.confines_core:
            core = core / per_member(xp.sqrt(at_least(dot(core, core), 1.0)), core)
        return core

    def _feasible(self, core: Array) -> Array:
        if self.core_rule is None and not self.confines_core:
            return core
        xp = namespace(core)
        return self._prox(core, xp.full_like(xp.abs(core), 1 / tiny(core)))

    def _core_penalty(self, core: Array) -> Array | int:
        return 0 if self.core_rule is None else self.core_rule.penalty(_flat(core))


def _flat(core: Array) -> Array:
    return namespace(core).reshape(core, (core.shape[0], 1, -1))


def _times(core: Array, matrices: list[Array]) -> Array:
    return Stored(core, tuple(range(len(matrices)))).multiply_all(matrices).arranged()
