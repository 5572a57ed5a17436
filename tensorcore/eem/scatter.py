"""Rayleigh and Raman scatter, which is not trilinear and so must not reach a model."""

from typing import Any

import numpy as np
import xarray as xr

from tensorcore_backends import Array

from ..errors import check_choice, check_nonnegative
from .axes import landscapes

_RAYLEIGH, _RAMAN = 20, 5
"""The default half-widths, in nm."""


def remove_scatter(
    eems: xr.DataArray,
    width: Any = None,
    *,
    rayleigh: Any = None,
    raman: Any = None,
    interpolate: bool = False,
    below: str | None = None,
    raman_shift: float = 3400,
) -> xr.DataArray:
    """`eems` with its bands of scatter missing, or interpolated along the emission.

    `rayleigh` and `raman` are half-widths in nm: a number, or a pair for the first and second
    order; 0 keeps a band. `width` stands for those not given. `below` says what becomes of the
    emission short of the first Rayleigh band: "keep", "zero" (the default when interpolating)
    or "missing". `raman_shift` is the solvent's, in 1/cm.
    """
    data = landscapes("eems", eems)
    emission, excitation = data.emission[:, None], data.excitation
    if check_nonnegative("raman_shift", raman_shift) * excitation[-1] >= 1e7:
        raise ValueError(f"raman_shift must be in 1/cm, about 3400 for water; got {raman_shift}")
    shifted = 1 / (1 / excitation - raman_shift * 1e-7)
    widths = half_widths(width, rayleigh, raman)
    centres = excitation, 2 * excitation, shifted, 2 * shifted
    bands = np.any(
        [(np.abs(emission - c) <= w) & (w > 0) for c, w in zip(centres, widths, strict=True)],
        axis=0,
    )
    if below is None:
        # Were it missing, a component's loadings would be free where its other spectrum is near 0.
        below = "zero" if interpolate and widths[0] else "keep"
    values = np.where(bands, np.nan, data.values)
    if check_choice("below", below, ("missing", "zero", "keep")) != "keep":
        values[..., (emission < excitation) & ~bands] = 0 if below == "zero" else np.nan
    if interpolate:
        for column, centre in enumerate(excitation):
            _bridge(values[..., column], data.emission, bands[:, column], centre, widths[0])
    return data.holding(values)


def half_widths(width: Any, rayleigh: Any, raman: Any) -> list[float]:
    """Of the first and second Rayleigh band, and of the first and second Raman band."""
    return [
        *_widths("rayleigh", rayleigh, _widths("width", width, [_RAYLEIGH] * 2)),
        *_widths("raman", raman, _widths("width", width, [_RAMAN] * 2)),
    ]


def _widths(name: str, given: Any, defaults: list[float]) -> list[float]:
    pair = list(given) if isinstance(given, list | tuple | np.ndarray) else [given, given]
    if len(pair) != 2:
        raise ValueError(f"{name} must be a half-width in nm, or one for each order; got {given}")
    return [
        default if w is None or w is True else 0 if w is False else check_nonnegative(name, w)
        for w, default in zip(pair, defaults, strict=True)
    ]


def _bridge(scans: Array, emission: Array, gaps: Array, centre: float, width: float) -> None:
    """Fill the `gaps` of emission scans in place, by cubics that do not overshoot.

    A scan that opens inside the first Rayleigh band rises from zero at the band's start; one
    that opens or ends inside another band keeps its nearest value.
    """
    from scipy.interpolate import PchipInterpolator

    lines = scans.reshape(-1, len(emission))
    filled = lines[:, gaps]
    known = np.isfinite(lines)
    groups: dict[bytes, list[int]] = {}
    for line, pattern in enumerate(known):
        groups.setdefault(pattern.tobytes(), []).append(line)
    for members in groups.values():
        pattern = known[members[0]]
        x, y = emission[pattern], lines[members][:, pattern]
        if len(x) and emission[0] <= centre + width < x[0]:
            x, y = np.r_[centre - width, x], np.c_[np.zeros(len(y)), y]
        if len(x) > 1:
            filled[members] = PchipInterpolator(x, y, axis=1)(emission[gaps].clip(x[0], x[-1]))
        elif len(x):
            filled[members] = y
    scans[..., gaps] = filled.reshape(*scans.shape[:-1], -1)
