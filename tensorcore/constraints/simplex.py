"""Rows that are proportions."""

from dataclasses import dataclass

from tensorcore_backends import Array, backend_of, namespace

from ..algebra.arrays import at_least, tiny
from .base import Structure
from .elementary import Nonnegative, Ridge, Smooth, Zeros
from .rule import Rule, Traits, Unpenalized
from .splitting import SplittingRule, split_on_host
from .terms import Terms


class Simplex(Structure):
    """Each row is nonnegative and sums to one. The factor is returned at that scale."""

    needs_real = by_row = True
    companions = (Nonnegative, Zeros, Smooth, Ridge)

    def traits(self, terms: Terms) -> Traits:
        return terms.traits()._replace(fixes_scale=True, fixes_sign=True, pins_scale=True)

    def rule(self, terms: Terms) -> Rule:
        if terms.zeros is not None and (empty := terms.zeros.all(axis=0)).any():
            raise ValueError(
                f"Zeros holds all of row {empty.argmax()} at zero, so that it cannot sum to one; "
                "free one of its entries"
            )
        operator = SimplexProjection(terms.allowed())
        return split_on_host(operator, terms) if terms.roughness else SplittingRule(operator)


@dataclass(frozen=True)
class SimplexProjection(Unpenalized):
    allowed: Array | None

    def metric(self, curvature: Array) -> Array:
        # A nearly weightless component would take up the row's whole excess, and its rounding.
        largest = namespace(curvature).max(curvature, axis=1, keepdims=True)
        return curvature + 1e-4 * largest + tiny(curvature)

    def nearest(self, values: Array) -> Array:
        return self.prox(values, namespace(values).ones_like(values))

    def prox(self, values: Array, curvature: Array) -> Array:
        """Spread each row's excess over its entries, dropping those that it takes below zero."""
        backend = backend_of(values)
        xp = backend.xp
        softness = xp.min(curvature, axis=1, keepdims=True) / curvature
        active = xp.ones_like(values) if self.allowed is None else 0 * values + self.allowed
        # Moving a row along `softness` changes nothing, and this keeps huge values from cancelling.
        heights = xp.where(active > 0, values / softness, -xp.inf)
        values = (values / softness - xp.max(heights, axis=1, keepdims=True)) * softness

        def drop(state: tuple[Array, Array, Array]) -> tuple[Array, Array, Array]:
            active = state[0]
            excess = xp.sum(active * values, axis=1, keepdims=True) - 1
            level = excess / xp.sum(active * softness, axis=1, keepdims=True)
            shares = active * (values - level * softness)
            return xp.where(shares > 0, active, 0.0), shares, shares >= 0

        start = active, values, active < 0
        shares = at_least(backend.repeat(drop, start, values.shape[1], lambda s: s[2])[1], 0.0)
        return shares / xp.sum(shares, axis=1, keepdims=True)
