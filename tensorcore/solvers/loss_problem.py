"""The objective of a CP model under any entrywise loss, and alternating Newton steps on it.

Around the present model, each row of a factor has a weighted least-squares problem, which the
constraints' rules solve. Such steps can overshoot. So at first, and after a sweep has failed, each
row's step is checked against its loss, and the row is damped by as much as its parabola fell short.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, ClassVar, NamedTuple

import numpy as np

from tensorcore_backends import Array, namespace

from ..algebra.arrays import Factors, at_least, epsilon, identity, is_eager_on_cpu, tiny
from ..algebra.equations import NormalEquations, multiply_rows
from ..constraints.balancing import Balancer
from ..constraints.entrywise import EntrywiseRule
from ..constraints.rule import Free, Ridged, Rule
from ..data.scored import Scored
from ..losses import Loss
from .als import ALS, straight_ahead
from .cp_problem import begin_all, penalties
from .step import State

TOO_STEEP = 1.9
"""The loss may bend this much more than the parabola. From twice as much, a step gains nothing."""
WARY_SWEEPS = 2
"""How many sweeps in a row must pass their checks before these, half of the work, are dropped."""


class _Trust(NamedTuple):
    """What a sweep remembers, after the rules' own memories."""

    dampings: Factors
    wary: Array
    """How many more sweeps are checked."""
    forgone: Array
    """The gain of the steps that proved too long: while there is any, a fit has not converged."""


class LossProblem(NamedTuple):
    data: Scored
    entrywise: Loss
    rules: tuple[Rule, ...]
    balancer: Balancer
    descends: bool
    repeats: int = 1
    """How often an inexact rule runs on the equations that one pass over the data gave."""
    exact: bool = True

    @property
    def is_by_row(self) -> bool:
        return all(map(_is_by_row, self.rules))

    def begin(self, factors: Factors) -> tuple[Factors, Any, Array]:
        xp = namespace(factors[0])
        point, memories = begin_all(self.rules, factors)
        objective = self.loss(point) + self.penalty(point)
        zeros = xp.zeros_like(objective)
        trust = _Trust(tuple(xp.ones_like(f[:, 0, :]) for f in point), zeros + 1, zeros)
        return point, (*memories, trust), xp.where(xp.isnan(objective), xp.inf, objective)

    def extrapolate(self, point: Factors, previous: Factors, momentum: Array) -> Factors:
        ahead = straight_ahead(point, previous, momentum)
        if self.entrywise.positive:
            ahead = tuple(at_least(new, now / 2) for new, now in zip(ahead, point, strict=True))
        pairs = zip(self.rules, ahead, strict=True)
        return tuple(rule.begin(f)[0] if _is_by_row(rule) else f for rule, f in pairs)

    def sweep(self, point: Factors, memory: Any) -> tuple[Factors, Any, Array]:
        *memories, trust = memory
        factors, dampings, forgone = list(point), list(trust.dampings), 0 * trust.wary
        xp, wary = namespace(forgone), trust.wary[:, None] > 0
        checked = not (self.entrywise.majorizes or _known_false(wary))
        for mode, rule in enumerate(self.rules):
            old, before = factors[mode], self._slice_losses(factors, mode) if checked else None
            gradient, gram = self._parabolas(factors, mode)
            gram = gram * dampings[mode][:, None, None, :]
            equations = NormalEquations(gram, multiply_rows(gram, old) - gradient / 2)
            for _ in range(1 if isinstance(rule, Free) else self.repeats):
                factors[mode], memories[mode] = rule.update(
                    equations, factors[mode], memories[mode]
                )
            if before is None:
                dampings[mode] = at_least(dampings[mode] / 2, 1.0)
                continue
            after, step = self._slice_losses(factors, mode), factors[mode] - old
            bend = xp.sum(step * multiply_rows(gram, step), axis=1)
            excess = self._excess(before, after - xp.sum(gradient * step, axis=1), bend)
            excess = xp.where(wary, excess, 0.0)
            dampings[mode] = xp.clip(dampings[mode] * xp.clip(excess, 0.5, 16.0), 1.0, 1e12)
            failed = excess > TOO_STEEP
            forgone = forgone + xp.sum(xp.where(failed & xp.isfinite(bend), bend, 0.0), axis=1)
            if _is_by_row(rule):
                factors[mode] = xp.where(failed[:, None, :], old, factors[mode])
                after = xp.where(failed, before, after)
        loss = xp.sum(after, axis=1) if checked else self.loss(tuple(factors))
        point = self.balancer.apply(tuple(factors))
        trust = _Trust(tuple(dampings), trust.wary, forgone)
        return point, (*memories, trust), loss + self.penalty(point)

    def _excess(self, before: Array, without_slope: Array, bend: Array) -> Array:
        """How much more each row's loss bent over a step than its parabola did."""
        xp, typical = namespace(before), self.data.norm_squared / before.shape[1]
        noise = 64 * epsilon(before) * (xp.abs(before) + typical) + tiny(before)
        excess = (without_slope - before + noise) / (bend + noise)
        return xp.where(xp.isfinite(before), xp.where(xp.isfinite(excess), excess, xp.inf), 1.0)

    def _slice_losses(self, factors: Sequence[Array], mode: int) -> Array:
        return self.data.sums.slice_losses(self.entrywise, factors, [mode])[0]

    def _parabolas(self, factors: list[Array], mode: int) -> tuple[Array, Array]:
        """Each row's gradient, and half its second derivatives."""
        gradient, hessian = self.data.sums.derivatives(self.entrywise, factors, mode)
        if self.entrywise.positive:
            # Newton's step on a logarithm overshoots zero. With Coleman and Li's term it cannot.
            xp, factor = namespace(gradient), factors[mode]
            room = factor + 1e-3 * xp.mean(factor, axis=2, keepdims=True) + tiny(factor) ** 0.5
            braking = (at_least(gradient, 0.0) / room)[:, :, None, :]
            hessian = hessian + braking * identity(factor.shape[1], factor)[..., None]
        return gradient, hessian / 2

    def loss(self, point: Factors) -> Array:
        return total_loss(self.data, self.entrywise, point)

    def penalty(self, point: Factors) -> Array | int:
        return penalties(self.rules, point)

    def term_sizes(self, point: Factors) -> Array:
        return namespace(point[0]).zeros_like(point[0][:, 0, 0])

    def linearize(self, factors: Factors) -> tuple[Array, Factors, list[NormalEquations]]:
        """The loss, half its negative gradient, and for each mode the equations of a step."""
        parabolas = [self._parabolas(list(factors), mode) for mode in range(len(factors))]
        equations = [NormalEquations(gram, -gradient / 2) for gradient, gram in parabolas]
        return self.loss(factors), tuple(each.rhs for each in equations), equations


def total_loss(data: Scored, loss: Loss, point: Factors) -> Array:
    [by_slice] = data.sums.slice_losses(loss, point, [len(point) - 1])
    return namespace(by_slice).sum(by_slice, axis=1)


def lifted(factor: Array, share: float) -> Array:
    """A NumPy factor's sizes, raised to that share of their line's mean."""
    sizes = np.abs(factor)
    means = sizes.mean(axis=2, keepdims=True)
    return np.maximum(sizes, share * np.where(means > 0, means, sizes.mean() or 1.0))


def _known_false(mask: Array) -> bool:
    return is_eager_on_cpu(mask) and not namespace(mask).any(mask)


def _is_by_row(rule: Rule) -> bool:
    """Whether any mixture of the rows of two feasible factors is feasible, and cheaply reached."""
    if isinstance(rule, Ridged):
        return _is_by_row(rule.rule)
    return isinstance(rule, Free) or (isinstance(rule, EntrywiseRule) and not rule.ball)


@dataclass(frozen=True)
class Reweighted(ALS):
    """ALS on a `LossProblem`, where a sweep may gain nothing only because it needs more damping."""

    patience: ClassVar[int] = 15

    def step(self, problem: Any, state: State) -> State:
        new = super().step(problem, state)
        if problem.entrywise.majorizes:
            return new
        xp, (*memories, trust) = namespace(new.gain), new.carry.memory
        in_doubt = (new.gain == 0) | (trust.forgone > 0)
        forgone = xp.where(in_doubt & (trust.wary == 0), xp.inf, trust.forgone)
        wary = xp.where(in_doubt, float(WARY_SWEEPS), at_least(trust.wary - 1, 0.0))
        carry = new.carry._replace(memory=(*memories, trust._replace(wary=wary)))
        return new._replace(gain=new.gain + forgone, carry=carry)
