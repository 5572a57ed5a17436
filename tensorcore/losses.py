"""Losses for `cpd`. Each says what it costs to model an entry x by m."""

import math
from abc import ABC, abstractmethod
from dataclasses import dataclass
from typing import ClassVar

from tensorcore_backends import Array, namespace

from .algebra.arrays import epsilon, tiny
from .errors import check_nonnegative

__all__ = ["Absolute", "Bernoulli", "Gamma", "Huber", "Loss", "Poisson", "Squared"]


class Loss(ABC):
    """An entrywise loss. Only `value` and `gradient` are needed; the rest speeds a fit up."""

    positive: ClassVar[bool] = False
    """The model must not be negative, so every factor is kept nonnegative."""
    domain: ClassVar[tuple[float, float]] = (-math.inf, math.inf)
    """The least and the largest value that the data may hold."""
    aims_at_x: ClassVar[bool] = True
    """The loss is least where m = x, unlike one in which m is a logarithm."""
    robust: ClassVar[bool] = False
    """An entry's pull on the model is bounded, so the search may clip the data's extremes."""
    majorizes: ClassVar[bool] = False
    """The parabola of `gradient` and `curvature` lies above the loss: no step needs checking."""
    degree: ClassVar[int | None] = None
    """The p for which value(c·x, c·m) = cᵖ·value(x, m), if there is one."""
    linear_at_zero: ClassVar[bool] = False
    """value(0, m) = m, so that the zeros of a sparse tensor need no visit."""
    portable: ClassVar[bool] = False
    """The methods take the arrays of every backend, and are not given NumPy's in their place."""

    @abstractmethod
    def value(self, x: Array, m: Array) -> Array: ...

    @abstractmethod
    def gradient(self, x: Array, m: Array) -> Array:
        """The derivative of `value` by m."""

    def curvature(self, x: Array, m: Array) -> Array | None:
        """The second derivative by m, or a stand-in, never negative. None has it estimated."""
        return None

    def derivatives(self, x: Array, m: Array) -> tuple[Array, Array]:
        """`gradient` and `curvature`, which may share their work."""
        return self.gradient(x, m), self.curvature(x, m)

    def target(self, x: Array) -> Array:
        """The values whose least-squares fit is a good start."""
        return x


class _Builtin(Loss):
    portable = True

    def gradient(self, x: Array, m: Array) -> Array:
        return self.derivatives(x, m)[0]

    def curvature(self, x: Array, m: Array) -> Array:
        return self.derivatives(x, m)[1]


@dataclass(frozen=True)
class Squared(_Builtin):
    """(x − m)², the default."""

    majorizes, degree = True, 2

    def value(self, x: Array, m: Array) -> Array:
        return (m - x) ** 2

    def derivatives(self, x: Array, m: Array) -> tuple[Array, Array]:
        gradient = 2 * (m - x)
        return gradient, namespace(gradient).full_like(gradient, 2.0)


@dataclass(frozen=True)
class Huber(_Builtin):
    """r² for residuals r up to `delta` in size, and 2·delta·|r| − delta² beyond.

    By default `delta` is 1.345 times a robust estimate of the residuals' standard deviation.
    """

    delta: float | None = None

    robust, majorizes, degree = True, True, 2

    def __post_init__(self) -> None:
        if self.delta is not None:
            vars(self)["delta"] = check_nonnegative("delta", self.delta)
            if self.delta == 0:
                raise ValueError("delta must be above 0, got 0; for that limit use loss='absolute'")

    def value(self, x: Array, m: Array) -> Array:
        residual = m - x
        inner = namespace(residual).clip(residual, -self._threshold, self._threshold)
        return inner * (2 * residual - inner)

    def derivatives(self, x: Array, m: Array) -> tuple[Array, Array]:
        return _reweighted(m - x, self._threshold, 2 * self._threshold)

    @property
    def _threshold(self) -> float:
        if self.delta is None:
            raise ValueError("delta is chosen during a fit; to evaluate the loss, give Huber one")
        return self.delta


@dataclass(frozen=True)
class Absolute(_Builtin):
    """|x − m|. Steps see its corner rounded off within `rounding`, which a fit chooses itself."""

    rounding: float = 0.0

    robust, majorizes, degree = True, True, 1

    def value(self, x: Array, m: Array) -> Array:
        return abs(m - x)

    def derivatives(self, x: Array, m: Array) -> tuple[Array, Array]:
        return _reweighted(m - x, self.rounding + tiny(m), 1.0)


def _reweighted(residual: Array, bend: float, slope: float) -> tuple[Array, Array]:
    """For a loss that is a parabola up to `bend`, and has this `slope` beyond."""
    xp = namespace(residual)
    weights = slope / xp.clip(xp.abs(residual), bend, math.inf)
    return weights * residual, weights


@dataclass(frozen=True)
class Poisson(_Builtin):
    """m − x + x·log(x/m): the negative log-likelihood of counts x with mean m, less its least."""

    positive, domain, degree, linear_at_zero = True, (0.0, math.inf), 1, True

    def value(self, x: Array, m: Array) -> Array:
        ratio = x / (m + tiny(m))
        # Squared, so that a count where the mean is zero overflows to its true cost, infinity.
        return (m - x) + x * (0.5 * namespace(m).log(ratio * ratio + tiny(m)))

    def derivatives(self, x: Array, m: Array) -> tuple[Array, Array]:
        inverse = 1 / (m + tiny(m))
        ratio = x * inverse
        return 1 - ratio, ratio * inverse


@dataclass(frozen=True)
class Gamma(_Builtin):
    """x/m − log(x/m) − 1: for positive data whose noise is proportional to their mean m."""

    positive, domain, degree = True, (math.ulp(0.0), math.inf), 0

    def value(self, x: Array, m: Array) -> Array:
        ratio = x / m
        return (ratio - 1) - namespace(m).log(ratio)

    def derivatives(self, x: Array, m: Array) -> tuple[Array, Array]:
        """With the expected second derivative: the true one is negative where m > 2x."""
        weights = 1 / (m * m)
        return weights * (m - x), weights


@dataclass(frozen=True)
class Bernoulli(_Builtin):
    """log(1 + eᵐ) − x·m: the negative log-likelihood of zeros and ones with log-odds m."""

    domain, aims_at_x = (0.0, 1.0), False

    def value(self, x: Array, m: Array) -> Array:
        xp = namespace(m)
        size = xp.abs(m)
        return (0.5 * (size + m) - x * m) + xp.log1p(xp.exp(-size))

    def derivatives(self, x: Array, m: Array) -> tuple[Array, Array]:
        chance = 0.5 + 0.5 * namespace(m).tanh(0.5 * m)
        return chance - x, chance * (1 - chance) + epsilon(m)

    def target(self, x: Array) -> Array:
        """Newton's step from even odds."""
        return 4 * x - 2
