"""The components of multilinear partial least squares, one after another.

Each weight tensor is the rank-one tensor whose score covaries most with what earlier scores leave
of y. That remainder is orthogonal to those scores, so X need not be deflated, and is only read.
"""

from collections.abc import Sequence
from math import sqrt
from typing import NamedTuple

import numpy as np

from tensorcore_backends import Array

from ..algebra.arrays import adjoint, dtype_name, epsilon, outer_lines
from ..algebra.subspace import leading_phases
from .direction import leading_term
from .holes import Completion, Patterns, complete
from .samples import Table


class Components(NamedTuple):
    """A regression on the host, with flat samples. Components lie along the last axis."""

    x_mean: Array
    y_mean: Array
    scores: Array
    weights: tuple[Array, ...]
    rotations: Array
    x_loadings: Array
    y_loadings: Array
    patterns: Patterns

    def scores_of(self, table: Table) -> Array:
        return self.patterns.fill(table.less(self.x_mean)).times(self.rotations)

    def predict(self, table: Table) -> Array:
        return self.y_mean + self.scores_of(table) @ self.y_loadings.T

    def unexplained(self, table: Table) -> float:
        """The norm of what the scores leave of the observed entries of the training samples."""
        scores = np.column_stack([np.ones(len(self.scores)), self.scores])
        return table.distance(scores, np.vstack([self.x_mean, self.x_loadings.T]))


class Settings(NamedTuple):
    shape: tuple[int, ...]
    """That of one sample."""
    n_components: int
    tol: float
    max_iter: int


def fit_components(table: Table, y: Array, settings: Settings) -> tuple[Components, Completion]:
    """The regression of samples × responses `y` on `table`, and how its holes were filled."""
    seen = table.counts() > 0
    if not seen.any() or np.isnan(y).all(axis=0).any():
        raise ValueError("X and each response in y need an observed entry, but all are NaN")
    shape, count, tol, max_iter = settings
    completion = complete(table, tol, max_iter)
    x_mean, centred, patterns, *_ = completion
    units, rotations, lengths, weights = _extract(centred, y, shape, count, seen)
    y_mean, y_loadings = _regress(units, y)
    loadings = centred.mixed(adjoint(units))
    fit = Components(
        x_mean,
        y_mean,
        units * lengths,
        weights,
        rotations * lengths,
        loadings.T / lengths,
        y_loadings.T / lengths,
        patterns or Patterns.of(centred._replace(observed=table.observed), units, loadings),
    )
    return fit, completion


def _extract(
    table: Table, y: Array, shape: Sequence[int], count: int, seen: Array
) -> tuple[Array, Array, Array, tuple[Array, ...]]:
    """Orthonormal scores, the rotations that give them, their own lengths, and the weights.

    Components for which nothing is left, in X or in y, are zero.
    """
    dtype = np.result_type(dtype_name(table.values), y)
    units, rotations, *weights = (np.zeros((n, count), dtype) for n in (len(y), len(seen), *shape))
    lengths, rounding = np.ones(count), 4 * epsilon(table.values) * table.norm()
    y = y - np.nanmean(y, axis=0)
    y = y / (np.nanmax(np.abs(y)) or 1.0)
    for index in range(count):
        mean, slopes = _regress(units, y)
        covariances = table.mixed(adjoint(np.nan_to_num(y - mean - units @ slopes))).conj()
        if np.abs(covariances).max() <= rounding / sqrt(len(seen)):
            break
        lines = _leading_direction(covariances, shape)
        weight = outer_lines([line[None] for line in lines])[0] * seen
        score, rotation = _orthogonal(table.times(weight), weight, units, rotations)
        if (length := Table(score).norm()) <= rounding:
            break
        units[:, index], rotations[:, index] = score / length, rotation / length
        lengths[index] = length
        for matrix, line in zip(weights, lines, strict=True):
            matrix[:, index] = line
    return units, rotations, lengths, tuple(weights)


def _regress(units: Array, y: Array) -> tuple[Array, Array]:
    """The intercepts and slopes of each response's observed values."""
    design, known = np.column_stack([np.ones(len(y)), units]), ~np.isnan(y)
    mean = np.nanmean(y, axis=0)
    if known.all():
        solution = np.linalg.lstsq(design, y - mean)[0]
    else:
        columns = zip(known.T, (y - mean).T, strict=True)
        solution = np.transpose([np.linalg.lstsq(design[at], c[at])[0] for at, c in columns])
    return mean + solution[0], solution[1:]


def _orthogonal(score: Array, weight: Array, units: Array, rotations: Array) -> tuple[Array, Array]:
    """A score less its parts along earlier ones, and the weights that give it directly."""
    for _ in range(2):  # once leaves rounding errors of the size of what was removed
        overlaps = adjoint(units) @ score
        score, weight = score - units @ overlaps, weight - rotations @ overlaps
    return score, weight


def _leading_direction(covariances: Array, shape: Sequence[int]) -> list[Array]:
    """For each mode of a sample, the unit vector of the best rank-one term in responses × shape."""
    tensor = (covariances / np.abs(covariances).max()).reshape(-1, *shape)
    found = leading_term(tensor.squeeze())
    lines = [found.pop(0) if size > 1 else np.ones(1) for size in tensor.shape][1:]
    return [line * leading_phases(line).conj() for line in lines]
