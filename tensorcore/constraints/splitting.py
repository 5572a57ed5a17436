"""ADMM, for constraints that are known only through a proximal operator."""

from dataclasses import dataclass
from typing import Any, NamedTuple, Protocol

import numpy as np

from tensorcore_backends import Array, backend_of, namespace

from ..algebra.arrays import choose, dot, epsilon, tiny, total
from ..algebra.equations import NormalEquations
from .host import OnHost
from .profiles import Limits, Roughness, with_diagonal
from .quadratic import cost_change, dominating_diagonal
from .rule import Rule
from .terms import Terms

_STEPS = 8
_COUPLING = 0.25
"""ADMM's parameter, as a multiple of the loss's curvature."""
_RESIDUAL = 1e-2
"""The squared residual at which ADMM stops, relative to the squared distance that it has come."""


class Operator(Protocol):
    """A set, a penalty or both, on a whole factor."""

    def metric(self, curvature: Array) -> Array:
        """A curvature at least this large that `prox` can work with."""

    def prox(self, values: Array, curvature: Array) -> Array:
        """The feasible z of least Σ curvature·|z − values|² + penalty(z)."""

    def nearest(self, values: Array) -> Array:
        """The nearest feasible factor."""

    def penalty(self, factor: Array) -> Array:
        """What a feasible factor adds to the objective, for each member."""


@dataclass(frozen=True)
class Smoother:
    """The operator of a roughness penalty, on the host."""

    roughness: Roughness
    unlimited: Limits

    @classmethod
    def of(cls, terms: Terms) -> "Smoother":
        return cls(Roughness.of(terms), Limits.of(Terms(terms.rows, 1, terms.dtype)))

    def prox(self, values: Array, curvature: Array) -> Array:
        rows = values.shape[-1]
        weights = np.broadcast_to(curvature, values.shape).reshape(-1, 1, rows)
        lines = values.reshape(-1, rows)
        bands = with_diagonal(self.roughness.band(rows), weights)
        return self.unlimited.minimize(bands, weights[:, 0] * lines, lines, 0).reshape(values.shape)


class _Split(NamedTuple):
    """ADMM's copy of the factor and its scaled dual for each operator, and its progress."""

    copies: tuple[Array, ...]
    duals: tuple[Array, ...]
    done: Array


@dataclass(frozen=True)
class SplittingRule:
    """ADMM with warm duals. Where it fails to descend, a proximal gradient step takes its place."""

    operator: Operator
    smoother: Smoother | None = None
    measurable: bool = True

    def begin(self, factor: Array) -> tuple[Array, Any]:
        zeros = namespace(factor).zeros_like(factor)
        return self.operator.nearest(factor), (zeros,) * len(self._operators())

    def update(self, equations: NormalEquations, factor: Array, memory: Any) -> tuple[Array, Any]:
        split = self._iterate(equations, factor, memory)
        if not self.measurable:
            return split.copies[0], split.duals
        found, safe = split.copies[0], self._gradient_step(equations, factor)
        change = cost_change(equations, safe, found) + (self.penalty(found) - self.penalty(safe))
        return choose(change <= 0, found, safe), split.duals

    def penalty(self, factor: Array) -> Array:
        own = self.operator.penalty(factor)
        return own if self.smoother is None else own + self.smoother.roughness.penalty(factor)

    def _operators(self) -> tuple[Operator | Smoother, ...]:
        return (self.operator,) if self.smoother is None else (self.operator, self.smoother)

    def _iterate(self, equations: NormalEquations, factor: Array, duals: Any) -> _Split:
        operators = self._operators()
        coupling = _COUPLING * self.operator.metric(equations.diagonal()) + tiny(factor)
        solve, descent = equations.inverse(len(operators) * coupling), equations.descent(factor)
        rounding = (8 * epsilon(factor)) ** 2 * dot(factor, factor)

        def advance(old: _Split) -> _Split:
            pulls = [z - u - factor for z, u in zip(old.copies, old.duals, strict=True)]
            step = solve(descent + coupling * total(pulls))
            fitted = factor + step
            copies, new_duals, residual = [], [], 0 * rounding
            for operator, previous, dual in zip(operators, old.copies, old.duals, strict=True):
                copy = operator.prox(fitted + dual, coupling)
                gap, move = fitted - copy, copy - previous
                copies.append(copy)
                new_duals.append(dual + gap)
                residual = residual + dot(gap, gap) + dot(move, move)
            done = residual <= _RESIDUAL * dot(step, step) + rounding
            return _Split(tuple(copies), tuple(new_duals), done)

        start = _Split((factor,) * len(operators), duals, rounding < 0)
        return backend_of(factor).repeat(advance, start, _STEPS, lambda split: split.done)

    def _gradient_step(self, equations: NormalEquations, factor: Array) -> Array:
        curvature = dominating_diagonal(equations.gram, equations.diagonal()) + tiny(factor)
        descent = equations.descent(factor)
        if self.smoother is not None:
            curvature = curvature + self.smoother.roughness.largest_curvature()
            descent = descent + self.smoother.roughness.descent(factor)
        curvature = self.operator.metric(curvature)
        return self.operator.prox(factor + descent / curvature, curvature)


def split_on_host(operator: Operator, terms: Terms, *, measurable: bool = True) -> Rule:
    """The rule of a NumPy operator, joined by the mode's roughness penalty if it has one."""
    smoother = Smoother.of(terms) if terms.roughness else None
    duals = (np.zeros((terms.rank, terms.rows), terms.dtype),) * (1 if smoother is None else 2)
    return OnHost(SplittingRule(operator, smoother, measurable), duals, penalized=True)
