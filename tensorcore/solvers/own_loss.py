"""A caller's loss, completed to what a fit needs."""

from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from tensorcore_backends import Array, backend_of, namespace

from ..algebra.arrays import epsilon, tiny
from ..losses import Loss


class _Given:
    """The object, as a leaf of a tree. A compiler takes it for new in each fit, as it may be."""

    def __init__(self, loss: Any, unit: float) -> None:
        self.loss, self.unit, self.__name__ = loss, unit, type(loss).__name__


@dataclass(frozen=True)
class OwnLoss(Loss):
    """It takes data that were divided by a unit, and gives the caller's object the true ones."""

    given: _Given
    size: float
    """That of a typical entry."""
    on_host: bool
    bends: bool = False
    """Whether the object knows its curvature."""
    aims_at_x: bool = True  # type: ignore[misc]
    robust: bool = False  # type: ignore[misc]
    positive: bool = False  # type: ignore[misc]
    majorizes: bool = False  # type: ignore[misc]
    linear_at_zero: bool = False  # type: ignore[misc]

    @classmethod
    def of(cls, loss: Any, unit: float, size: float, x: Array) -> "OwnLoss":
        """What the object does not say of itself shows at a few entries `x` of the data."""
        xp, on_host = namespace(x), not getattr(loss, "portable", False) and _takes_numpy(loss, x)
        trial, x = cls(_Given(loss, unit), size, on_host), x[None, :]
        far = xp.abs(x) + size
        if not any(xp.any(xp.isfinite(trial.value(x, share * far))) for share in (1, 0.1)):
            raise ValueError("loss.value is NaN or infinite for these data; check its domain")
        pulls = [xp.abs(trial.gradient(x + steps * size, x)) for steps in (1e2, 1e4)]
        aims = not any(xp.any(trial.value(x, s * x) < trial.value(x, x)) for s in (0.8, 1.25))
        sample = backend_of(x).to_host(far) if on_host else far
        bends = hasattr(loss, "curvature") and loss.curvature(sample, sample) is not None
        return replace(
            trial,
            bends=bends,
            aims_at_x=aims,
            robust=aims and bool(xp.all(pulls[1] <= 2 * pulls[0])),
            positive=getattr(loss, "positive", False)
            or bool(xp.any(xp.isnan(trial.value(x, -far)))),
            majorizes=bends and getattr(loss, "majorizes", False),
            linear_at_zero=unit == 1 and getattr(loss, "linear_at_zero", False),
        )

    @property
    def unit(self) -> float:
        return self.given.unit

    def value(self, x: Array, m: Array) -> Array:
        return self._call("value", x, m)

    def gradient(self, x: Array, m: Array) -> Array:
        return self.unit * self._call("gradient", x, m)

    def derivatives(self, x: Array, m: Array) -> tuple[Array, Array]:
        """Without a curvature, a secant of the gradient stands in for it.

        One from m to just beyond x is the weight of reweighted least squares, which suits corners
        and flat tails. Where m does not aim at x, a short one must do.
        """
        xp, slopes = namespace(m), self.gradient(x, m)
        if self.bends:
            return slopes, self.unit * (self.unit * self._call("curvature", x, m))
        if self.aims_at_x:
            margin = epsilon(m) ** 0.5 * (xp.abs(x) + self.size)
            other, least = xp.where(m > x, x - margin, x + margin), 0.0
        else:
            reach = xp.abs(m) + self.size / (1 + self.size * self.unit)
            other, least = m + 0.01 * reach, 0.01 * xp.abs(slopes) / reach
        secants = (slopes - self.gradient(x, other)) / (m - other)
        return slopes, xp.where(xp.isfinite(secants), xp.abs(secants), 0.0) + least

    def target(self, x: Array) -> Array:
        if getattr(type(self.given.loss), "target", Loss.target) is Loss.target:
            return x
        return self._call("target", x) / self.unit

    def _call(self, name: str, *arrays: Array) -> Array:
        backend = backend_of(arrays[-1])
        if self.positive and len(arrays) == 2:  # 0·log(m) and 0/m have limits where m vanishes
            arrays = arrays[0], arrays[1] + tiny(arrays[1]) ** 0.5
        arguments: tuple[Any, ...] = self.given, name, *backend.xp.broadcast_arrays(*arrays)
        if self.on_host:
            return backend.call_on_host(_evaluate, arrays[-1], *arguments)
        return _evaluate(*arguments)


def _evaluate(given: _Given, name: str, *arrays: Array) -> Array:
    with np.errstate(all="ignore"):
        result = getattr(given.loss, name)(*(given.unit * array for array in arrays))
    if tuple(getattr(result, "shape", ())) != tuple(arrays[0].shape):
        raise ValueError(
            f"loss.{name} must work entry by entry, but for arrays of shape {arrays[0].shape} it "
            f"gave one of shape {getattr(result, 'shape', ())}; do not sum over the entries"
        )
    return namespace(result).astype(result, arrays[0].dtype, copy=False)


def _takes_numpy(loss: Any, x: Array) -> bool:
    """If not, it is written for the fit's own library."""
    values = np.abs(backend_of(x).to_host(x))
    try:
        return isinstance(loss.value(values, values + 1), np.ndarray)
    except (TypeError, AttributeError):
        return False
