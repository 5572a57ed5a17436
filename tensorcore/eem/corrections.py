"""Corrections that multiply: for the instrument's response, inner filters and dilution."""

import os
from collections.abc import Callable
from typing import Any, TypeAlias

import numpy as np
import xarray as xr

from tensorcore_backends import Array

from ..errors import check_nonnegative, warn
from .axes import as_wavelengths, interpolated, landscapes, span
from .names import listed
from .pairing import factors, per_sample
from .reading import read_absorbance

Caution: TypeAlias = Callable[[str], None]

RELIABLE_ABSORBANCE = 1.5
"""The sum of the absorbances per cm at both wavelengths up to which the correction holds."""
_IMPOSSIBLE_ABSORBANCE = 10


def correct_spectra(
    eems: xr.DataArray, emission: Any = None, excitation: Any = None
) -> xr.DataArray:
    """`eems` times the instrument's correction factors for either axis or both.

    Each is a file, a labelled vector, two columns (wavelength, factor), or a factor for each of
    the wavelengths of `eems`. Cells beyond a curve's ends become missing, with a warning.
    """
    if emission is None and excitation is None:
        raise ValueError("give the correction factors as emission=, excitation= or both")
    return spectra_corrected(eems, emission, excitation, warn)


def spectra_corrected(
    eems: xr.DataArray, emission: Any, excitation: Any, caution: Caution
) -> xr.DataArray:
    data = landscapes("eems", eems)
    down, across = (
        _curve(name, given, eems[mode].values.astype(float), caution)
        for name, given, mode in zip(
            ("emission", "excitation"), (emission, excitation), data.arranged.dims[-2:], strict=True
        )
    )
    return data.holding(data.values * down[:, None] * across)


def _curve(name: str, given: Any, wavelengths: Array, caution: Caution) -> Array:
    """The factors at the `wavelengths`, in ascending order of these."""
    if given is None:
        return np.ones(len(wavelengths))
    if isinstance(given, str | os.PathLike):
        given = read_absorbance(given)
    if spectrum := _spectrum(given):
        axis, values = spectrum
    elif (values := np.array(given, float).squeeze()).shape == wavelengths.shape:
        axis = wavelengths
    else:
        raise ValueError(
            f"{name} must be one curve of wavelengths and factors, or {len(wavelengths)} factors; "
            f"got shape {values.shape}"
        )
    if (values < 0).any() or np.isinf(values).any():
        raise ValueError(f"{name} must hold correction factors, which are finite and not negative")
    found = _resampled(f"the {name} correction", axis, values[None], np.sort(wavelengths), caution)
    return found[0]


def _spectrum(given: Any) -> tuple[Any, Array] | None:
    """The wavelengths and values of a labelled vector, of two columns or of two rows."""
    if isinstance(given, xr.DataArray) and (given := given.squeeze()).ndim == 1 and given.indexes:
        return given[given.dims[0]].values, given.values.astype(float)
    if np.ndim(given) == 1 and hasattr(given, "items"):  # a pandas Series
        return given.index, np.array(given, float)
    if np.ndim(given) == 2 and 2 in np.shape(given):
        pairs = np.array(given, float)
        axis, values = pairs.T if pairs.shape[1] == 2 else pairs
        return axis, values
    return None


def _resampled(name: str, axis: Any, spectra: Array, wanted: Array, caution: Caution) -> Array:
    axis = as_wavelengths(f"the axis of {name}", axis)
    order = np.argsort(axis)
    found = np.stack([interpolated(axis[order], spectrum[order], wanted) for spectrum in spectra])
    if np.isnan(found).all(axis=1).any():
        raise ValueError(f"{name} has no value at any of the {span(wanted)}")
    if (beyond := np.isnan(found).any(axis=0)).any():
        caution(f"{name} does not reach {span(wanted[beyond])}; those cells become missing")
    return found


def correct_inner_filter(
    eems: xr.DataArray, absorbance: Any, path_length: float = 1.0, *, cell_width: float = 1.0
) -> xr.DataArray:
    """`eems` times 10^((A(excitation) + A(emission)) / 2), with A across the fluorescence cell.

    `absorbance` is what `read_absorbance` takes or gives, and is matched to the samples by name;
    two columns (wavelength, absorbance) serve all samples.
    It was measured over `path_length` cm, and the fluorescence in a cell `cell_width` cm wide.
    """
    return inner_filter_corrected(eems, absorbance, path_length, cell_width, warn)


def inner_filter_corrected(
    eems: xr.DataArray, absorbance: Any, path_length: float, cell_width: float, caution: Caution
) -> xr.DataArray:
    data = landscapes("eems", eems)
    for name, length in {"path_length": path_length, "cell_width": cell_width}.items():
        if check_nonnegative(name, length) == 0:
            raise ValueError(f"{name} must be a length in cm above 0")
    if not isinstance(absorbance, xr.DataArray):
        absorbance = _labelled_absorbance(absorbance)
    if absorbance.ndim not in (1, 2):
        raise ValueError(f"absorbance must be (sample, wavelength), got {absorbance.dims}")
    absorbance = absorbance.transpose(..., *{"wavelength"} & set(absorbance.dims))
    labels = absorbance.indexes.get(absorbance.dims[0]) if absorbance.ndim == 2 else None
    spectra = np.atleast_2d(absorbance.values).astype(float)
    # One spectrum and one sample belong together whatever their names.
    alone = len(spectra) == 1 and data.values[..., 0, 0].size == 1
    named = None if alone or labels is None else list(labels)
    own = per_sample("absorbance", data, spectra, named, of_blanks=0)
    axis, lines = absorbance[absorbance.dims[-1]].values, own.reshape(-1, own.shape[-1])
    name = "the absorbance"
    if data.samples and (short := _shorter(lines)):
        name += f" of {listed([str(data.samples[k]) for k in short])}"
    down, across = (
        _resampled(name, axis, lines, wanted, caution).reshape(*own.shape[:-1], -1)
        for wanted in (data.emission, data.excitation)
    )
    if max(np.nanmax(np.abs(down)), np.nanmax(np.abs(across))) > _IMPOSSIBLE_ABSORBANCE:
        raise ValueError(
            f"absorbance exceeds {_IMPOSSIBLE_ABSORBANCE}, which no instrument measures; give "
            "decadic absorbance, not transmittance or absorption coefficients"
        )
    total = (down[..., None] + across[..., None, :]) * cell_width / path_length
    fluorescent = np.broadcast_to(total, data.values.shape) * (
        data.emission[:, None] > data.excitation
    )
    if (dark := (fluorescent > RELIABLE_ABSORBANCE).any(axis=(-2, -1))).any():
        places = np.unique(np.atleast_1d(dark).nonzero()[0])
        which = listed([str(data.samples[k] if data.samples else k) for k in places])
        caution(
            f"the absorbances of {which} add up to over {RELIABLE_ABSORBANCE}, where the "
            "inner-filter correction is unreliable; dilute and measure again"
        )
    return data.holding(data.values * 10 ** (total / 2))


def _shorter(spectra: Array) -> list[int]:
    """Those that lack an end that others have, as a truncated file does."""
    lacking = np.isnan(spectra[:, [0, -1]])
    return list(np.flatnonzero((lacking & ~lacking.all(axis=0)).any(axis=1)))


def _labelled_absorbance(given: Any) -> xr.DataArray:
    if (spectrum := _spectrum(given)) is None:
        return read_absorbance(given)
    return xr.DataArray(spectrum[1], [("wavelength", np.asarray(spectrum[0]))])


def correct_dilution(eems: xr.DataArray, factor: Any) -> xr.DataArray:
    """`eems` times `factor`, 10 for tenfold: a number, a sequence, or a mapping by sample."""
    data = landscapes("eems", eems)
    return data.holding(data.values * factors("factor", data, factor, of_blanks=1))
