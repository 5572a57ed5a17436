"""Columns that follow the user's formula."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np

from tensorcore_backends import Array

from ..algebra.arrays import unit_lines
from .base import Structure, check_callable, checked_result, host_copy
from .curves import CurveRule
from .elementary import Nonnegative, Ridge
from .host import Callback
from .rule import Rule, Traits
from .terms import Terms

_SAMPLES = 256


@dataclass(frozen=True, eq=False, repr=False)
class Parametric(Structure):
    """Each column is an amplitude times `function(parameters)`, which maps NumPy vectors.

    `initial` is a guess at the parameter vector, or a matrix with several guesses as rows. `bounds`
    is a pair (lower, upper) of numbers or vectors. The search starts from the guesses and from
    samples around them, or between finite bounds. The function may return NaN where it has no
    curve. The fitted vectors are the rows of `model.parameters[mode]["parameters"]`.
    """

    companions = (Nonnegative, Ridge)

    function: Callable[[Array], Array]
    initial: Array
    bounds: Array = (-np.inf, np.inf)

    def __post_init__(self) -> None:
        check_callable("function", self.function)
        initial = host_copy("initial", self.initial)
        if initial.dtype.kind == "c" or not np.isfinite(initial).all():
            raise ValueError("initial must hold finite real numbers")
        if initial.ndim > 2 or initial.size == 0:
            raise ValueError(
                f"initial must be a vector of parameters or a matrix with one in each row, "
                f"got shape {initial.shape}"
            )
        initial = np.atleast_2d(initial).astype(float)
        self._settle(initial=initial, bounds=_check_bounds(self.bounds, initial))

    def traits(self, terms: Terms) -> Traits:
        return terms.traits()._replace(convex=False)

    def rule(self, terms: Terms) -> Rule:
        return self._curve_rule(terms).on_host(terms)

    def parameters(self, terms: Terms, lines: Array, memory: Any) -> dict[str, Array]:
        return {"parameters": terms.real_array(self._curve_rule(terms).describe(lines, memory))}

    def _curve_rule(self, terms: Terms) -> CurveRule:
        sizes = np.abs(self.initial).max(axis=0)
        sizes = np.where(sizes > 0, sizes, 1)
        family = Formula(
            Callback(self.function),
            np.zeros(terms.rows, terms.dtype),
            terms.real_array(sizes),
            terms.inward(*self.bounds)[1],
            terms.has_bounds,
        )
        with np.errstate(all="ignore"):
            if not np.isfinite(family.curves(self.initial)).all():
                wanted = "nonnegative" if terms.has_bounds else "nonzero"
                raise ValueError(
                    f"the function of Parametric must give a finite, {wanted} curve at initial; "
                    "choose another guess"
                )
        pool = np.vstack([self.initial, self._samples(sizes)])
        return CurveRule.of(family, pool, self.bounds, terms)

    def _samples(self, sizes: Array) -> Array:
        """Even between finite bounds; elsewhere a guess times a factor, which keeps its sign."""
        rng, (lower, upper) = np.random.default_rng(0), self.bounds
        guesses = self.initial[np.arange(_SAMPLES) % len(self.initial)]
        noise = rng.standard_normal(guesses.shape)
        around = np.where(guesses == 0, sizes * noise, guesses * np.exp(noise))
        finite = np.isfinite(self.bounds).all(axis=0)
        between = rng.uniform(np.where(finite, lower, 0), np.where(finite, upper, 0), noise.shape)
        return np.where(finite, between, around)


def _check_bounds(bounds: Any, initial: Array) -> Array:
    """`bounds` as a (2, count) array."""
    count = initial.shape[1]
    try:
        lower, upper = (np.broadcast_to(np.asarray(side, float), count) for side in bounds)
    except (TypeError, ValueError):
        raise ValueError(
            f"bounds must be a pair (lower, upper), each a number or {count} of them; "
            f"got {bounds!r}"
        ) from None
    if not ((lower <= initial) & (initial <= upper) & (lower < upper)).all():
        raise ValueError(
            f"bounds must have lower < upper, with initial between them; got {lower} and {upper}"
        )
    return np.array([lower, upper])


@dataclass(frozen=True)
class Formula:
    """The user's family, differentiated by finite differences."""

    function: Callback
    template: Array
    """A curve's shape and dtype."""
    sizes: Array
    """The parameters' typical magnitudes."""
    upper: Array
    nonnegative: bool

    def curves(self, parameters: Array) -> Array:
        vectors = parameters.reshape(-1, parameters.shape[-1])
        curves = np.empty((len(vectors), len(self.template)), np.result_type(self.template, float))
        for curve, vector in zip(curves, vectors, strict=True):
            result = self.function.function(vector.copy())
            curve[:] = checked_result("the function of Parametric", result, self.template)
        valid: Array = curves.any(axis=1) & ~(self.nonnegative & (curves.real < 0).any(axis=1))
        curves = np.where(valid[:, None], unit_lines(curves), np.nan)
        return curves.reshape(*parameters.shape[:-1], -1)

    def slopes(self, parameters: Array, curves: Array) -> Array:
        steps = 1.5e-8 * np.maximum(np.abs(parameters), 1e-2 * self.sizes)
        steps = np.where(parameters + steps > self.upper, -steps, steps)[..., None]
        moved = self.curves(parameters[..., None, :] + steps * np.eye(len(self.sizes)))
        return (moved - curves[..., None, :]) / steps

    def guesses(self, lines: Array) -> list[Array]:
        return []
