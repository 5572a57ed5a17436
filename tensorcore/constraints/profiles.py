"""Host rules for columns that are profiles along their mode: unimodal, monotone or smooth."""

import math
from dataclasses import dataclass
from typing import Any

import numpy as np

from tensorcore_backends import Array, namespace

from ..algebra.arrays import squared_norms
from ..algebra.equations import NormalEquations
from .ball import shrink
from .sweeps import Columns
from .terms import Shape, Terms


@dataclass(frozen=True)
class Limits:
    """The bounds, zeros, L1 penalty and shape of real columns, which the kernels honour jointly."""

    lower: Array
    upper: Array
    """(rank, size), with both bounds zero at a fixed zero."""
    l1: Array
    shape: int

    @classmethod
    def of(cls, terms: Terms) -> "Limits":
        if terms.is_complex and terms.l1:
            raise ValueError("Smooth cannot be combined with L1 on complex data; drop one of them")
        held = np.zeros((terms.rank, terms.rows), bool) if terms.zeros is None else terms.zeros
        lower, upper = (np.where(held, 0, b) for b in terms.inward(terms.lower, terms.upper))
        return cls(lower, upper, terms.real_array(terms.l1), int(terms.shape))

    def project(self, targets: Array, curvature: Array, position: int) -> Array:
        """The feasible z of least Σ curvature·(z − target)² + l1·|z|, for (members, 1, size)."""
        from . import kernels

        weights = curvature if curvature.shape == targets.shape else curvature + 0 * targets
        targets, weights = map(np.ascontiguousarray, (targets[:, 0], weights[:, 0]))
        return kernels.project(targets, weights, self._at(position))[:, None]

    def nearest(self, factor: Array) -> Array:
        """The nearest feasible factor, whatever the penalty."""
        if np.iscomplexobj(factor):
            return self.nearest(factor.real) + 1j * self.nearest(factor.imag)
        hard = Limits(self.lower, self.upper, np.zeros(()), self.shape)
        columns = [hard.project(factor[:, [r]], np.ones(1), r) for r in range(factor.shape[1])]
        return np.concatenate(columns, axis=1)

    def minimize(self, bands: Array, linear: Array, start: Array, position: int) -> Array:
        """The feasible z of least zᵀ·band·z − 2·linear·z + l1·|z|, for (members, size) arrays."""
        from . import kernels

        if np.iscomplexobj(linear):
            parts = (
                self.minimize(bands, p(linear), p(start), position) for p in (np.real, np.imag)
            )
            return next(parts) + 1j * next(parts)
        bands, linear, start = map(np.ascontiguousarray, (bands, linear, start))
        limits = self._at(position)
        near = kernels.minimize(bands, linear, start, limits)
        if self.shape != Shape.UNIMODAL:
            return near
        # Descent cannot carry a peak across a valley; the shapeless optimum shows where else it is.
        shapeless = kernels.minimize(bands, linear, near, (*limits[:3], int(Shape.ANY)))
        far = kernels.minimize(bands, linear, shapeless, limits)
        better = kernels.cost_changes(bands, linear, near, far, limits[2]) < 0
        return np.where(better[:, None], far, near)

    def penalty(self, factor: Array) -> Array:
        return self.l1 * np.abs(factor).sum(axis=(1, 2))

    def _at(self, position: int) -> tuple[Array, Array, float, int]:
        return self.lower[position], self.upper[position], float(self.l1), self.shape


@dataclass(frozen=True)
class Roughness:
    """A sum of penalties on differences down the columns."""

    strengths: Array
    orders: tuple[int, ...]

    @classmethod
    def of(cls, terms: Terms) -> "Roughness":
        strengths = terms.real_array([strength for strength, _ in terms.roughness])
        return cls(strengths, tuple(order for _, order in terms.roughness))

    def band(self, rows: int) -> Array:
        """The diagonals of the penalty's matrix, from the main one outward."""
        band = np.zeros((max(self.orders) + 1, rows))
        for strength, order in zip(self.strengths, self.orders, strict=True):
            stencil = [(-1) ** k * math.comb(order, k) for k in range(order + 1)]
            for first in range(order + 1):
                for second in range(first, order + 1):
                    entries = band[second - first, first : rows - order + first]
                    entries += strength * stencil[first] * stencil[second]
        return band

    def differences(self, lines: Array) -> Array:
        """The vector, along the last axis, whose squared norm is the penalty on each line."""
        xp = namespace(lines)
        roots = xp.sqrt(self.strengths)
        parts = [roots[term] * xp.diff(lines, n=order) for term, order in enumerate(self.orders)]
        return xp.concat([lines[..., :0], *parts], axis=-1)

    def by_line(self, lines: Array) -> Array:
        """The penalty on each line, on any backend."""
        return squared_norms(self.differences(lines))

    def penalty(self, factor: Array) -> Array:
        return self.by_line(factor).sum(axis=1)

    def descent(self, factor: Array) -> Array:
        """Half the penalty's negative gradient."""
        total = np.zeros_like(factor)
        for strength, order in zip(self.strengths, self.orders, strict=True):
            padded = np.pad(np.diff(factor, order), [(0, 0), (0, 0), (order, order)])
            total -= (-1) ** order * strength * np.diff(padded, order)
        return total

    def largest_curvature(self) -> float:
        return float(self.strengths @ 4.0 ** np.array(self.orders))


def with_diagonal(band: Array, curvature: Array) -> Array:
    """For each member, `band` with its (members, 1, rows or 1) curvature on the diagonal."""
    bands = np.repeat(band[None], len(curvature), axis=0)
    bands[:, :1] += curvature
    return bands


@dataclass(frozen=True)
class ShapeRule:
    """Column sweeps by isotonic or unimodal regression."""

    limits: Limits
    ball: bool

    def begin(self, factor: Array) -> tuple[Array, Any]:
        feasible = self.limits.nearest(factor)
        return shrink(feasible) if self.ball else feasible, ()

    def update(self, equations: NormalEquations, factor: Array, memory: Any) -> tuple[Array, Any]:
        def solve(target: Array, curvature: Array, position: int) -> Array:
            column = self.limits.project(target, curvature, position)
            return shrink(column) if self.ball else column

        return Columns.of(equations, uniform=self.ball).sweep(factor, solve), memory

    def penalty(self, factor: Array) -> Array:
        return self.limits.penalty(factor)


@dataclass(frozen=True)
class SmoothRule:
    """Column sweeps in which each column is a banded quadratic program, solved exactly."""

    limits: Limits
    roughness: Roughness

    def begin(self, factor: Array) -> tuple[Array, Any]:
        return self.limits.nearest(factor), ()

    def update(self, equations: NormalEquations, factor: Array, memory: Any) -> tuple[Array, Any]:
        band, latest = self.roughness.band(factor.shape[-1]), factor.copy()

        def solve(target: Array, curvature: Array, position: int) -> Array:
            bands, linear = with_diagonal(band, curvature), (curvature * target)[:, 0]
            latest[:, position] = self.limits.minimize(bands, linear, latest[:, position], position)
            return latest[:, position, None]

        return Columns.of(equations).sweep(factor, solve), memory

    def penalty(self, factor: Array) -> Array:
        return self.limits.penalty(factor) + self.roughness.penalty(factor)
