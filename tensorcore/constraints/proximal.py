"""The user's own set or penalty."""

import inspect
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np

from tensorcore_backends import Array

from .ball import shrink
from .base import Structure, check_callable, checked_result
from .elementary import Ridge, Smooth
from .host import Callback, in_double
from .rule import Rule, Traits
from .splitting import split_on_host
from .terms import Terms

_VANISHING_STEP = 1e-30
"""At this step a proximal operator only projects on its feasible set."""


@dataclass(frozen=True, eq=False, repr=False)
class Proximal(Structure):
    """Any set or penalty, through a function of a NumPy matrix (rows × rank) that returns another.

    `function(matrix)` gives the nearest feasible matrix. `function(matrix, step)` gives the Z of
    least ½‖Z − matrix‖² + step·penalty(Z); then pass `penalty(matrix)` too, so that the objective
    includes it. A fit first tries the function on random matrices, to learn whether columns may be
    rescaled, negated and reordered.
    """

    by_row = True
    companions = (Smooth, Ridge)

    function: Callable[..., Array]
    penalty: Callable[[Array], float] | None = None

    def __post_init__(self) -> None:
        check_callable("function", self.function)
        if self.penalty is not None:
            check_callable("penalty", self.penalty)
            if not _takes_step(self.function):
                raise TypeError("with a penalty, function must take (matrix, step)")

    def traits(self, terms: Terms) -> Traits:
        operator = self._operator(Terms(terms.rows, terms.rank, terms.dtype))
        own, others = _probe(operator, terms), terms.traits()
        return own._replace(penalized=own.penalized or others.penalized)

    def rule(self, terms: Terms) -> Rule:
        measurable = self.traits(terms).measurable
        return split_on_host(self._operator(terms), terms, measurable=measurable)

    def _operator(self, terms: Terms) -> "UserOperator":
        return UserOperator(
            Callback(self.function),
            _takes_step(self.function),
            None if self.penalty is None else Callback(self.penalty),
            (round(np.log2(terms.share)), round(np.log2(terms.unit))),
            terms.ball,
        )


def _takes_step(function: Callable[..., Array]) -> bool:
    """Whether the second parameter is required, or is called `step`."""
    try:
        parameters = list(inspect.signature(function).parameters.values())
    except (TypeError, ValueError):
        return False
    if len(parameters) < 2:
        return False
    second = parameters[1]
    positional = second.kind in (second.POSITIONAL_ONLY, second.POSITIONAL_OR_KEYWORD)
    return positional and (second.default is second.empty or second.name == "step")


@dataclass(frozen=True)
class UserOperator:
    """The user's functions, applied member by member in the data's own units."""

    function: Callback
    takes_step: bool
    measure: Callback | None
    exponents: tuple[int, int]
    """The powers of two by which the factor and the data were divided."""
    ball: bool

    def metric(self, curvature: Array) -> Array:
        return curvature.max(axis=(1, 2), keepdims=True)

    def prox(self, values: Array, curvature: Array) -> Array:
        share, unit = self.exponents
        return self.apply(values, np.ldexp(0.5 / curvature.ravel(), 2 * (share - unit)))

    def nearest(self, values: Array) -> Array:
        return self.apply(values, np.full(len(values), _VANISHING_STEP))

    def apply(self, values: Array, steps: Array) -> Array:
        share, results = 2.0 ** self.exponents[0], np.empty_like(values)
        for member, lines in enumerate(values):
            matrix = np.multiply(lines.T, share, order="C")
            step = (float(steps[member]),) if self.takes_step else ()
            result = self.function.function(matrix, *step)
            results[member] = checked_result("the function of Proximal", result, matrix).T / share
        return shrink(results) if self.ball else results

    def penalty(self, factor: Array) -> Array:
        if self.measure is None:
            return np.zeros(len(factor))
        share, unit = self.exponents
        values = [self.measure.function(lines.T * 2.0**share) for lines in factor]
        checked = [checked_result("the penalty of Proximal", v, np.zeros(())) for v in values]
        return np.ldexp(checked, -2 * unit)


def _probe(operator: UserOperator, terms: Terms) -> Traits:
    """Find the operator's symmetries from what it does to random matrices of several sizes."""
    rng = np.random.default_rng(0)
    draws: Any = rng.standard_normal((2, 3, terms.rank, terms.rows))
    samples = draws[0] + 1j * draws[1] if terms.is_complex else draws[0]
    samples = in_double(samples * np.array([1e-4, 1, 1e4])[:, None, None])
    steps = np.full(len(samples), 0.3)
    images, feasible = operator.apply(samples, steps), operator.nearest(samples)
    if not np.isfinite(images).all() or not np.isfinite(operator.penalty(images)).all():
        raise ValueError("Proximal gave NaN or infinity for a finite matrix; check its functions")

    def commutes(change: Callable[[Array], Array]) -> bool:
        return _close(operator.apply(change(samples), steps), change(images))

    def keeps_feasible(scales: Array | float) -> bool:
        return _close(operator.nearest(feasible * scales), feasible * scales)

    penalized = not _close(operator.apply(images, steps), images) or not _close(images, feasible)
    uneven = rng.uniform(0.5, 2, (terms.rank, 1))
    # A function that moves even its own results is a penalty at one fixed step, not a set.
    shrinks, grows = (keeps_feasible(s * uneven) or not keeps_feasible(1) for s in (1e-3, 1e3))
    phase, first = (0.6 + 0.8j if terms.is_complex else -1), np.arange(terms.rank)[:, None] == 0
    by_position = not commutes(lambda lines: np.roll(lines, 1, axis=1))
    return Traits(
        penalized=penalized or operator.measure is not None,
        fixes_scale=not (shrinks and grows),
        fixes_sign=not all(
            commutes(np.where(flipped, phase, 1).__mul__) for flipped in (first, ~first)
        ),
        by_position=by_position,
        fixes_order=by_position,
        convex=False,
        measurable=operator.measure is not None or not penalized,
        pins_scale=not shrinks,
    )


def _close(left: Array, right: Array) -> bool:
    errors, sizes = (np.abs(a).max(axis=(1, 2)) for a in (left - right, right))
    return bool((errors <= 1e-6 * sizes).all())
