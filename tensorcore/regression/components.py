"""The components of multilinear partial least squares, one after another.

Each weight tensor is the rank-one tensor whose score covaries most with what earlier scores leave
of y. That remainder is orthogonal to those scores, so X need not be deflated, and is only read.
"""

from collections.abc import Sequence
from math import sqrt
from typing import NamedTuple

import numpy as np

from tensorcore_backends import Array

from ..algebra.arrays import adjoint, epsilon, outer_lines
from ..algebra.subspace import leading_phases
from ..decompositions.cpd import cpd
from ..errors import ConvergenceWarning, warn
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
    noise: float = 0.0

    def scores_of(self, table: Table) -> Array:
        return self.completed(table).times(self.rotations)

    def completed(self, table: Table) -> Table:
        """The centred samples, their holes filled with what their observed entries suggest."""
        centred = table.less(self.x_mean)
        if centred.observed is None:
            return centred
        spreads = np.hypot.reduce(np.abs(self.scores), axis=0) / sqrt(len(self.scores))
        loadings = self.x_loadings * spreads
        return centred.filled(centred.estimate(loadings, self.noise), loadings)

    def predict(self, table: Table) -> Array:
        return self.y_mean + self.scores_of(table) @ self.y_loadings.T


class Settings(NamedTuple):
    shape: tuple[int, ...]
    """That of one sample."""
    count: int
    tol: float
    max_iter: int


def fit_components(table: Table, y: Array, settings: Settings) -> tuple[Components, int]:
    """The regression of samples × responses `y` on `table`, and how many fits that took.

    Holes start at their variable's mean, and are refilled from each fit for the next.
    """
    counts, unknown = table.counts(), np.isnan(y)
    if not counts.any() or unknown.all(axis=0).any():
        raise ValueError("X and each response in y need an observed entry, but all are NaN")
    # Centred once, so that an offset costs no digits in what follows.
    offset = table.mean()
    table, y = table.less(offset), np.where(unknown, np.nanmean(y, axis=0), y)
    filled, size = Table(table.values), table.norm()
    tol = max(settings.tol, 100 * epsilon(table.values))
    for fits in range(1, settings.max_iter + 1):
        fit = _fit_complete(filled, y, settings, counts > 0)
        fit = fit._replace(noise=_noise(table, fit, int(counts.sum())))
        if table.observed is None and not unknown.any():
            break
        refilled = fit.completed(table).less(-fit.x_mean)
        new_y = np.where(unknown, fit.predict(refilled), y)
        moved = Table(refilled.values - filled.values).norm()
        if moved <= tol * size and Table(new_y - y).norm() <= tol * Table(y - fit.y_mean).norm():
            break
        filled, y = refilled, new_y
    else:
        warn(
            f"the estimates of missing entries had not converged after {fits} fits; "
            "raise max_iter, or use fewer components",
            ConvergenceWarning,
        )
    return fit._replace(x_mean=fit.x_mean + offset), fits


def _fit_complete(table: Table, y: Array, settings: Settings, seen: Array) -> Components:
    """Components for which nothing is left, in X or in y, are zero."""
    x_mean, y_mean, count = table.mean(), y.mean(axis=0), settings.count
    table, left = table.less(x_mean), y - y_mean
    x_size, y_size = table.norm(), Table(left).norm() or 1.0
    rounding = 4 * epsilon(table.values) * x_size

    def columns(rows: int) -> Array:
        return np.zeros((rows, count), np.result_type(x_mean, y))

    weights = tuple(map(columns, settings.shape))
    units, rotations, x_loadings = columns(len(y)), columns(len(x_mean)), columns(len(x_mean))
    lengths, left = np.ones(count), left / y_size
    for index in range(count):
        covariances = table.mixed(adjoint(left)).conj()
        if np.abs(covariances).max() <= rounding / sqrt(len(x_mean)):
            break
        lines = _leading_direction(covariances, settings.shape)
        weight = outer_lines([line[None] for line in lines])[0] * seen
        score, rotation = _orthogonal(table.times(weight), weight, units, rotations)
        if (length := Table(score).norm()) <= rounding:
            break
        lengths[index], units[:, index], rotations[:, index] = (
            length,
            score / length,
            rotation / length,
        )
        x_loadings[:, index] = table.mixed(units[:, index].conj())
        left = left - np.outer(units[:, index], units[:, index].conj() @ left)
        for matrix, line in zip(weights, lines, strict=True):
            matrix[:, index] = line
    y_loadings = (adjoint(units) @ (y - y_mean)).T / lengths
    return Components(
        x_mean,
        y_mean,
        units * lengths,
        weights,
        rotations * lengths,
        x_loadings / lengths,
        y_loadings,
    )


def _orthogonal(score: Array, weight: Array, units: Array, rotations: Array) -> tuple[Array, Array]:
    """A score less its parts along earlier ones, and the weights that give it directly."""
    for _ in range(2):  # once leaves rounding errors of the size of what was removed
        overlaps = adjoint(units) @ score
        score, weight = score - units @ overlaps, weight - rotations @ overlaps
    return score, weight


def _leading_direction(covariances: Array, shape: Sequence[int]) -> list[Array]:
    """For each mode of a sample, the unit vector of the best rank-one term in responses × shape."""
    tensor = (covariances / np.abs(covariances).max()).reshape(-1, *shape)
    proper = tensor.squeeze()
    if proper.ndim > 2:
        found = [factor[:, 0] for factor in cpd(proper, 1, tol=1e-14, progress=False).factors]
    else:
        left, _, right = np.linalg.svd(np.atleast_2d(proper), full_matrices=False)
        found = [left[:, 0], right[0]][2 - proper.ndim :]
    lines = [found.pop(0) if size > 1 else np.ones(1) for size in tensor.shape][1:]
    return [line * leading_phases(line).conj() for line in lines]


def _noise(table: Table, fit: Components, observed: int) -> float:
    """The root mean square of the observed residual, by its degrees of freedom."""
    samples, count = fit.scores.shape
    variables = max(np.count_nonzero(table.counts()), 1)
    residual = table.less(fit.x_mean).values - table.placed(fit.scores) @ table.placed(
        fit.x_loadings.T
    )
    seen = residual if table.observed is None else residual * table.observed
    freedom = observed - variables - count * (samples - 1 + variables - count)
    return Table(seen).norm() / sqrt(max(freedom, 1))
