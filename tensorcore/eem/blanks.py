"""What a blank is for: subtraction, and intensities in Raman units."""

import os
from typing import Any

import numpy as np
import xarray as xr

from tensorcore_backends import Array

from ..errors import check_nonnegative
from .axes import Landscapes, as_wavelengths, landscapes, nearest, span
from .names import is_blank
from .pairing import factors, partners, per_sample
from .reading import read

_EXCITATION, _BAND = 350, np.array([371.0, 428.0])
_NEAR_ENOUGH = 2.5


def subtract_blank(eems: xr.DataArray, blank: Any = None) -> xr.DataArray:
    """`eems` less a blank: an array, a file, or the name of one of the samples.

    Several blanks are matched to the samples by name, or averaged if all are named as blanks.
    With no `blank`, those among `eems` are used, and left out of the result.
    """
    data = landscapes("eems", eems)
    blanks = _blanks(data, blank)
    if blank is None:
        mode = blanks.arranged.dims[0]
        data = landscapes("eems", eems.drop_sel({mode: blanks.samples}))
    rows, columns = (
        nearest(blanks.emission, data.emission),
        nearest(blanks.excitation, data.excitation),
    )
    if rows is None or columns is None:
        raise ValueError(
            f"blank lacks wavelengths of eems: its emission has {span(blanks.emission)} and its "
            f"excitation {span(blanks.excitation)}, against {span(data.emission)} and "
            f"{span(data.excitation)}; measure or select the same ones"
        )
    matrices = blanks.values[..., rows, :][..., columns].reshape(-1, len(rows), len(columns))
    return data.holding(data.values - _matched(data, blanks, matrices))


def raman_area(blank: Any, excitation: float = _EXCITATION, emission: Any = None) -> Any:
    """The integral of water's Raman band: a float, or a labelled vector for several blanks.

    `emission` gives its limits in nm: by default 371 to 428 at an excitation of 350, and the same
    shifts in wavenumber at any other. The scan nearest to `excitation` is used.
    """
    data = landscapes("blank", read(blank) if isinstance(blank, str | os.PathLike) else blank)
    distances = np.abs(data.excitation - check_nonnegative("excitation", excitation))
    if distances.min() > _NEAR_ENOUGH:
        raise ValueError(
            f"blank has no scan at an excitation of {excitation:g} nm: "
            f"it has {span(data.excitation)}"
        )
    column = distances.argmin()
    if emission is None:
        emission = 1 / (1 / _BAND + (1 / data.excitation[column] - 1 / _EXCITATION))
    low, high = np.sort(as_wavelengths("emission", emission))[[0, -1]]
    axis = data.emission
    if not axis[0] <= low < high <= axis[-1]:
        raise ValueError(
            f"blank does not cover the emission from {low:g} to {high:g} nm: it has {span(axis)}"
        )
    grid = np.r_[low, axis[(axis > low) & (axis < high)], high]
    scans = np.apply_along_axis(lambda s: np.interp(grid, axis, s), -1, data.values[..., column])
    areas = (scans[..., 1:] + scans[..., :-1]) @ np.diff(grid) / 2
    if np.isnan(areas).any():
        raise ValueError("blank has missing cells in its Raman band; use it with its scatter")
    if areas.size == 1:
        return areas.item()
    return data.arranged[..., 0, 0].drop_vars(data.arranged.dims[-2:]).copy(data=areas)


def raman_normalize(
    eems: xr.DataArray, blank: Any = None, *, area: Any = None, **band: Any
) -> xr.DataArray:
    """`eems` in Raman units: divided by the `raman_area` of `blank`, or by a known `area`.

    `blank` is as in `subtract_blank`, and `band` holds the options of `raman_area`.
    """
    data = landscapes("eems", eems)
    is_matrix = isinstance(blank, str | os.PathLike | None) or np.ndim(blank) >= 2
    if area is not None and blank is not None:
        raise ValueError("give blank or area, not both")
    if area is None and is_matrix:
        blanks = _blanks(data, blank)
        areas = np.ravel(raman_area(blanks.arranged, **band))
        # What is left of a blank after its own subtraction is rounding, or noise of either sign.
        if (areas <= 1e-9 * np.nanmax(np.abs(data.values))).any():
            raise ValueError("blank has no Raman band; use it as measured, before any subtraction")
        divisors = np.asarray(_matched(data, blanks, areas))[..., None, None]
    else:
        divisors = factors("area", data, blank if area is None else area)
    return data.holding(data.values / divisors).assign_attrs(units="Raman units")


def _blanks(data: Landscapes, blank: Any) -> Landscapes:
    samples = (data.samples or []) if data.values.ndim == 3 else []
    if blank is None or (isinstance(blank, str) and blank in samples):
        chosen = [
            k for k, s in enumerate(samples) if (is_blank(s) if blank is None else s == blank)
        ]
        if not chosen:
            raise ValueError("no sample of eems is named as a blank; pass one as blank")
        blank = data.arranged[chosen]
    elif isinstance(blank, str | os.PathLike):
        blank = read(blank)
    elif isinstance(blank, np.ndarray):
        blank = _labelled_like(data, blank)
    return landscapes("blank", blank)


def _labelled_like(data: Landscapes, blank: Array) -> xr.DataArray:
    """A plain array lies like the caller's `eems`, with or without the samples' mode."""
    spectral = data.arranged.dims[-2:]
    modes = [m for m in data.given.dims if m in spectral or blank.ndim == data.given.ndim]
    sizes = dict(zip(modes, blank.shape, strict=False))
    if blank.ndim != len(modes) or any(sizes[m] != data.given.sizes[m] for m in spectral):
        raise ValueError(
            f"blank has shape {blank.shape} but eems has {data.given.shape}; label its wavelengths"
        )
    return xr.DataArray(blank, {mode: data.given[mode].values for mode in spectral}, modes)


def _matched(data: Landscapes, blanks: Landscapes, values: Array) -> Array:
    """From `values`, which has an entry for each blank, that of each sample's blank."""
    labels = blanks.samples
    if len(values) == 1:
        return values[0]
    try:
        return per_sample("blank", data, values, labels)
    except ValueError:
        paired = any(place is not None for place in partners(data.samples or [], labels or []))
        own = set(labels or ()) <= set(data.samples or ())
        if labels is None or not all(map(is_blank, labels)) or (paired and not own):
            raise
        return values.mean(axis=0)
