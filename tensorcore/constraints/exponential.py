"""Columns that are powers of a pole."""

from dataclasses import dataclass
from typing import Any

import numpy as np

from tensorcore_backends import Array

from ..algebra.arrays import unit_lines
from .base import Structure
from .curves import CurveRule
from .elementary import Nonnegative, Ridge
from .rule import Rule, Traits
from .terms import Terms

_LARGEST_POLE = 1e15
"""Beyond this and its inverse, a column is a single spike to rounding."""


class Exponential(Structure):
    """Each column is c·z^t for t = 0, 1, …, decaying or growing. Complex data have complex poles z.

    The poles are in `model.parameters[mode]["poles"]`. With `Nonnegative`, c and z are at least 0.
    """

    companions = (Nonnegative, Ridge)

    def traits(self, terms: Terms) -> Traits:
        return terms.traits()._replace(convex=False)

    def rule(self, terms: Terms) -> Rule:
        return _curve_rule(terms).on_host(terms)

    def parameters(self, terms: Terms, lines: Array, memory: Any) -> dict[str, Array]:
        return {"poles": _poles(_curve_rule(terms).describe(lines, None)).astype(lines.dtype)}


def _curve_rule(terms: Terms) -> CurveRule:
    rates = np.geomspace(0.25 / terms.rows, 4, 16)
    poles = np.exp(np.concatenate([-rates, [0], rates]))
    pool = _coordinates(np.concatenate([poles, -poles]).astype(terms.dtype))
    bounds = [[0 if terms.has_bounds else -_LARGEST_POLE], [_LARGEST_POLE]]
    return CurveRule.of(Powers(terms.rows), pool, np.tile(bounds, pool.shape[1]), terms)


def _coordinates(poles: Array) -> Array:
    return np.stack([poles.real, poles.imag], -1) if np.iscomplexobj(poles) else poles[..., None]


def _poles(coordinates: Array) -> Array:
    poles = coordinates @ np.array([1, 1j]) if coordinates.shape[-1] == 2 else coordinates[..., 0]
    return np.where(np.abs(poles) < 1 / _LARGEST_POLE, 1 / _LARGEST_POLE, poles)


@dataclass(frozen=True)
class Powers:
    """The family z^t, with the pole's real and, if complex, imaginary part as parameters."""

    rows: int

    def curves(self, parameters: Array) -> Array:
        poles, times = _poles(parameters)[..., None], np.arange(self.rows)
        sizes = np.abs(poles)
        # Counting from its largest entry, no curve overflows.
        envelope = unit_lines(np.exp(np.log(sizes) * (times - (sizes > 1) * times[-1])))
        if np.iscomplexobj(poles):
            return envelope * np.exp(1j * np.angle(poles) * times)
        return np.where((poles < 0) & (times % 2 == 1), -envelope, envelope)

    def slopes(self, parameters: Array, curves: Array) -> Array:
        along_real = np.arange(self.rows) * curves / _poles(parameters)[..., None]
        parts = [along_real, 1j * along_real] if np.iscomplexobj(curves) else [along_real]
        slopes, curves = np.stack(parts, axis=-2), curves[..., None, :]
        return slopes - curves * np.vecdot(curves, slopes).real[..., None]

    def guesses(self, lines: Array) -> list[Array]:
        """By shift invariance, which is exact without noise, and by the spectrum's peak."""
        early, late = lines[..., :-1], lines[..., 1:]
        poles = [np.vecdot(early, late) / np.vecdot(early, early)]
        if np.iscomplexobj(lines):
            length = 4 * self.rows
            peaks = np.abs(np.fft.fft(lines, length)).argmax(axis=-1)
            poles.append(np.exp(2j * np.pi * peaks / length))
        return [_coordinates(guess) for guess in poles]
