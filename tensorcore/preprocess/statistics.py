"""Means and scales of the observed entries."""

from math import inf, prod
from typing import NamedTuple

import numpy as np

from tensorcore_backends import Array, namespace

from ..algebra.arrays import epsilon
from ..algebra.operands import on_host, placed_like
from ..errors import ConvergenceWarning, warn
from .data import Data

_MAX_SWEEPS = 1000


class Statistics(NamedTuple):
    """By mode, arrays that broadcast against the data. NaN where nothing was observed."""

    means: dict[int, Array]
    scales: dict[int, Array]

    def applied(self, values: Array) -> Array:
        for mean in self.means.values():
            values = values - placed_like(mean, values)
        for size in self.scales.values():
            values = values / placed_like(size, values)
        return values

    def undone(self, values: Array) -> Array:
        for size in self.scales.values():
            values = values * placed_like(size, values)
        for mean in self.means.values():
            values = values + placed_like(mean, values)
        return values

    def joined(self, other: "Statistics") -> "Statistics":
        return Statistics(self.means | other.means, self.scales | other.scales)

    def same_as(self, other: "Statistics") -> bool:
        return all(
            np.allclose(ours[mode], theirs[mode], rtol=1e-6, atol=0, equal_nan=True)
            for ours, theirs in zip(self, other, strict=True)
            for mode in ours
        )


def _mean(values: Array, axes: tuple[int, ...]) -> Array:
    """Of the observed entries; NaN where there are none."""
    xp = namespace(values)
    if not xp.any(xp.isnan(totals := xp.sum(values, axis=axes, keepdims=True))):
        return totals / prod(values.shape[axis] for axis in axes)
    observed = values == values
    counts = xp.astype(xp.count_nonzero(observed, axis=axes, keepdims=True), values.dtype)
    totals = xp.sum(xp.where(observed, values, 0.0), axis=axes, keepdims=True)
    return xp.where(counts == 0, xp.nan, totals / xp.where(counts == 0, 1.0, counts))


def _slab_sizes(values: Array, mode: int) -> Array:
    """Root mean squares, formed so that no square overflows. A slab of zeros has size 1."""
    xp = namespace(values)
    others = tuple(axis for axis in range(values.ndim) if axis != mode)
    sizes = xp.abs(values)
    peaks = _largest(sizes, others)
    peaks = xp.where(peaks > 0, peaks, 1.0)
    found = peaks * xp.sqrt(_mean((sizes / peaks) ** 2, others))
    return xp.where(found == 0, 1.0, found)


def _largest(sizes: Array, axes: tuple[int, ...]) -> Array:
    """Of the observed entries; 0 where there are none."""
    xp = namespace(sizes)
    if xp.any(xp.isnan(peaks := xp.max(sizes, axis=axes, keepdims=True))):
        return xp.max(xp.where(sizes == sizes, sizes, 0.0), axis=axes, keepdims=True)
    return peaks


def _peak(values: Array) -> float:
    xp = namespace(values)
    return float(xp.max(_largest(xp.abs(values), tuple(range(values.ndim)))))


def measure(data: Data, across: list[int], within: list[int]) -> Statistics:
    """The modes take turns until all are satisfied, since each disturbs the others."""
    values, means, scales = data.values, dict[int, Array](), dict[int, Array]()
    tolerance = 32 * epsilon(values)
    negligible = tolerance * _peak(values) if len(across) > 1 else inf
    for sweep in range(_MAX_SWEEPS if across else 0):
        change = 0.0
        for mode in across:
            # The rows of ragged slices do not correspond, so their means are pooled.
            mean = _mean(values, (0, 1) if data.ragged and mode == 0 else (mode,))
            values, means[mode] = values - mean, means.get(mode, 0) + mean
            change = max(change, _peak(mean))
        # A second sweep takes out the first one's rounding, which scaling would magnify.
        if sweep and change <= negligible:
            break
    for _ in range(_MAX_SWEEPS if within else 0):
        change = 0.0
        for mode in within:
            sizes = _slab_sizes(values, mode)
            values, scales[mode] = values / sizes, scales.get(mode, 1) * sizes
            change = max(change, _peak(sizes - 1))
        if len(within) == 1 or change <= tolerance:
            break
    else:
        if within and change > 1e-4:
            warn(
                f"the slabs of modes {within} cannot all be brought to one size, and differ by "
                f"{change:.2%}; scale within fewer modes",
                ConvergenceWarning,
            )
    return Statistics(*({m: on_host(a) for m, a in part.items()} for part in (means, scales)))
