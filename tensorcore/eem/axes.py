"""The wavelength axes of labelled arrays: finding, matching and interpolating along them."""

import re
from collections.abc import Iterable
from typing import Any, NamedTuple

import numpy as np
import xarray as xr

from tensorcore_backends import Array

_NAMES = {
    "emission": re.compile(r"(?<![a-z])em(i\w*|m|ax\w*|wl|wave\w*)?(?![a-z])", re.IGNORECASE),
    "excitation": re.compile(r"(?<![a-z])ex(c|cit\w*|ax\w*|wl|wave\w*)?(?![a-z])", re.IGNORECASE),
}


def find_mode(kind: str, modes: Iterable[Any], owner: str) -> Any:
    """Which of the names `modes` means "emission" or "excitation"."""
    modes = list(modes)
    found = [kind] if kind in modes else [mode for mode in modes if _NAMES[kind].search(str(mode))]
    if len(found) != 1:
        raise ValueError(
            f"{owner} must have one mode named {kind}, with wavelengths in nm as its labels; "
            f"it has {', '.join(map(str, modes)) or 'no named modes'}"
        )
    return found[0]


def as_wavelengths(name: str, values: Any) -> Array:
    try:
        wavelengths = np.array(values, float)
    except (TypeError, ValueError):
        wavelengths = np.empty(0)
    if wavelengths.ndim != 1 or not len(wavelengths) or not (wavelengths >= 100).all():
        raise ValueError(f"{name} must be a sequence of wavelengths in nm")
    if len(np.unique(wavelengths)) < len(wavelengths):
        raise ValueError(f"{name} has the same wavelength twice")
    return wavelengths


class Landscapes(NamedTuple):
    """A caller's labelled array as (…, emission, excitation), with ascending wavelengths."""

    given: xr.DataArray
    arranged: xr.DataArray
    emission: Array
    excitation: Array

    @property
    def values(self) -> Array:
        return self.arranged.values

    @property
    def samples(self) -> list[Any] | None:
        """The samples' labels, if they have any."""
        if self.arranged.ndim == 2:
            label = self.arranged.coords.get("sample")
            return None if label is None else [label.item()]
        index = self.arranged.indexes.get(self.arranged.dims[0])
        return None if index is None else list(index)

    def holding(self, values: Array) -> xr.DataArray:
        """New values, laid out and labelled like the caller's array."""
        result = self.arranged.copy(data=values.astype(self.values.dtype, copy=False))
        order = {mode: self.given[mode].values for mode in result.dims[-2:]}
        if any(not np.array_equal(result[mode], labels) for mode, labels in order.items()):
            result = result.sel(order)
        return result.transpose(*self.given.dims)


def landscapes(name: str, array: Any) -> Landscapes:
    if not isinstance(array, xr.DataArray):
        raise TypeError(
            f"{name} must be an xarray.DataArray with emission and excitation wavelengths, "
            f"as tc.eem.read gives; got {type(array).__name__}. Label it: xarray.DataArray(X, "
            '{"emission": em, "excitation": ex}, ("sample", "emission", "excitation"))'
        )
    axes = {}
    for kind in _NAMES:
        mode = find_mode(kind, array.dims, name)
        axes[mode] = as_wavelengths(f"the labels of {name}'s mode {mode!r}", array[mode].values)
    arranged = array.transpose(..., *axes)
    if any((np.diff(axis) < 0).any() for axis in axes.values()):
        arranged = arranged.isel({mode: np.argsort(axis) for mode, axis in axes.items()})
    if arranged.dtype.kind != "f":
        arranged = arranged.astype(float)
    return Landscapes(array, arranged, *map(np.sort, axes.values()))


def jitter(axis: Array) -> float:
    """How far apart two instruments' or two runs' readings of one wavelength may be."""
    return min(1.0, 0.5 * float(np.median(np.diff(axis)))) if len(axis) > 1 else 1.0


def nearest(axis: Array, wanted: Array) -> Array | None:
    """Where the `wanted` wavelengths lie on `axis` but for jitter, or None if one does not."""
    places = np.searchsorted((axis[1:] + axis[:-1]) / 2, wanted)
    return places if (np.abs(axis[places] - wanted) <= jitter(axis)).all() else None


def interpolated(axis: Array, values: Array, wanted: Array) -> Array:
    """A spectrum at other wavelengths, linearly, and NaN beyond its ends."""
    known = ~np.isnan(values)
    if not known.any():
        return np.full(len(wanted), np.nan)
    axis, reach = axis[known], jitter(axis)
    inside = (wanted >= axis[0] - reach) & (wanted <= axis[-1] + reach)
    return np.where(inside, np.interp(wanted, axis, values[known]), np.nan)


def span(axis: Array) -> str:
    return f"{len(axis)} wavelengths from {axis[0]:g} to {axis[-1]:g} nm"
