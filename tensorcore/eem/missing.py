"""Cells that hold a number but no measurement."""

import numbers
from typing import Any

import numpy as np
import xarray as xr

from tensorcore_backends import Array

from .axes import Landscapes, landscapes

_CEILINGS = (999.9, 999.999, 1000, 9999, 9999.9, 65535)
_PLATEAU = 4
_MARGIN = 30
"""How far from the Rayleigh lines, in nm, a scan that avoids them may start or stop."""


def mark_missing(
    eems: xr.DataArray, *, saturated: float | bool = False, unmeasured: float | bool = False
) -> xr.DataArray:
    """With NaN in the cells at or above `saturated`, and in those equal to `unmeasured`.

    True finds them: a matrix's largest value if it is a detector's usual ceiling or a plateau,
    and the zeros that pad a scan below the excitation or beyond twice the excitation.
    """
    data = landscapes("eems", eems)
    values, marked = data.values, np.zeros(data.values.shape, bool)
    if _is_asked("saturated", saturated):
        marked |= _at_ceiling(values) if saturated is True else values >= saturated
    if _is_asked("unmeasured", unmeasured):
        marked |= _padding(data) if unmeasured is True else values == unmeasured
    return data.holding(np.where(marked, np.nan, values))


def _is_asked(name: str, value: Any) -> bool:
    if value is not None and not isinstance(value, numbers.Real):
        raise TypeError(f"{name} must be a number, True or False, got {value!r}")
    return value is not None and value is not False


def _at_ceiling(values: Array) -> Array:
    def top(cells: Array) -> tuple[Array, Array]:
        peak = np.fmax.reduce(cells, axis=(-2, -1), keepdims=True)
        return peak, np.sum(cells == peak, axis=(-2, -1), keepdims=True)

    peak, count = top(values)
    _, runners_up = top(np.where(values < peak, values, np.nan))
    # In coarsely rounded data the next value down is as frequent as the largest.
    plateau = (count >= _PLATEAU * runners_up) & (runners_up > 0)
    return (values == peak) & (plateau | np.isin(peak, np.array(_CEILINGS, values.dtype)))


def _padding(data: Landscapes) -> Array:
    zero, emission = data.values == 0, data.emission[:, None]
    leading = np.logical_and.accumulate(zero, axis=-2)
    trailing = np.logical_and.accumulate(zero[..., ::-1, :], axis=-2)[..., ::-1, :]
    return _padded(leading, emission < data.excitation + _MARGIN) | _padded(
        trailing, emission > 2 * data.excitation - _MARGIN
    )


def _padded(runs: Array, region: Array) -> Array:
    """The runs of zeros in a region, unless they are so few that noise explains them."""
    cells = runs & region
    return cells & (cells.sum(axis=(-2, -1), keepdims=True) > region.sum() / 10)
