"""Starts for shifted models, as factors on the host. The first sweep finds their shifts.

Shifts leave the span of the fibres alone. Where profiles lie apart, a fibre holds one component
only, so the other modes' factors are sought among the fibres at the corners of that span.
"""

import math
from typing import NamedTuple

import numpy as np

from tensorcore_backends import Array, namespace

from ..algebra.arrays import Factors, is_complex, outer_lines, squared_norms, unit_lines
from ..algebra.operands import on_host, placed_like
from ..algebra.stored import Stored
from ..algebra.subspace import coordinates, exact_lines, power_step
from ..data.dense import Dense
from ..data.weighted import Weighted
from ..solvers.starts import normal

POWER_STEPS = 3


class FibreSpan(NamedTuple):
    """The leading subspace of the fibres, of which each sample has one at each position."""

    basis: Array
    """(dimensions, entries of a fibre), orthonormal."""
    fibres: Array
    """(dimensions, samples · length): their coordinates."""
    shape: tuple[int, ...]
    """Samples, length, then the other modes."""

    @classmethod
    def of(
        cls, merged: Dense | Weighted, samples: int, rank: int, rng: np.random.Generator
    ) -> "FibreSpan":
        rows, *others = merged.shape
        tensor = _levelled(merged) if isinstance(merged, Weighted) else merged.tensor
        matrix, size = tensor.grouped(rows).mT, math.prod(others)
        lines = normal(rng, (1, min(rank + 2, size, rows), size), is_complex(matrix))
        lines = placed_like(lines, matrix)
        for _ in range(POWER_STEPS):
            lines = power_step(matrix, lines)
        basis, fibres = on_host((lines, coordinates(matrix, lines)))
        leading = exact_lines(fibres, min(rank, basis.shape[1]))[0]
        fibres = leading.conj() @ fibres[0]
        return cls(leading @ basis[0], fibres, (samples, rows // samples, *others))

    def start(self, rank: int, rng: np.random.Generator, boldness: float) -> Factors:
        """Scores, profiles and the other modes' factors. More `boldness` varies them more."""
        samples, length, *others = self.shape
        corners = self._corners(rank, rng, boldness) @ self.basis
        terms = Stored(corners.reshape(rank, *others), tuple(range(len(others))))
        lines = [exact_lines(terms.unfolding(mode), 1)[:, 0] for mode in range(len(others))]
        mixing = coordinates(outer_lines(lines).T, self.basis)
        curves = (np.linalg.pinv(mixing, rtol=1e-3) @ self.fibres).reshape(rank, samples, length)
        energies = squared_norms(curves)
        chosen = _draw(rng, energies, boldness)
        profiles = unit_lines(curves[np.arange(rank), chosen])
        return tuple(part[None] for part in (np.sqrt(energies), profiles, *lines))

    def _corners(self, rank: int, rng: np.random.Generator, boldness: float) -> Array:
        """Fibres that each reach far beyond the span of those before: successive projections."""
        corners, left = [], self.fibres
        for count in range(rank):
            if count % len(self.basis) == 0:  # the span is used up
                left = self.fibres
            chosen = _draw(rng, np.sum(np.abs(left) ** 2, axis=0), boldness + (count >= len(left)))
            direction = unit_lines(left[:, chosen])
            corners.append(self.fibres[:, chosen])
            left = left - np.outer(direction, direction.conj() @ left)
        return np.array(corners)


def _levelled(data: Weighted) -> Stored:
    """The values, faded where their weights are low. High weights would only distort them."""
    if data.is_binary:
        return data.tensor
    xp, observed = namespace(data.weights), data.weights > 0
    logs = xp.log(xp.where(observed, data.weights, 1.0))
    typical = math.exp(float(xp.sum(logs)) / int(xp.count_nonzero(observed)))
    return Stored(data.tensor.values * xp.clip(data.weights / typical, max=1.0), data.tensor.axes)


def _draw(rng: np.random.Generator, sizes: Array, boldness: float) -> Array:
    """Positions along the last axis, with odds of size^(1 / boldness); at 0, the largest."""
    return np.argmax(np.log(sizes) + boldness * rng.gumbel(size=sizes.shape), axis=-1)
