"""Estimates of the missing entries of samples, from the patterns that the samples share.

The responses have no say in them. If they had, a fit would put into the holes what predicts them.
"""

from math import inf, sqrt
from typing import NamedTuple

import numpy as np

from tensorcore_backends import Array

from ..algebra.arrays import epsilon
from ..algebra.equations import damped
from ..algebra.operands import on_host
from ..algebra.subspace import exact_lines
from ..errors import ConvergenceWarning, warn
from .samples import Table

MOST_PATTERNS = 12


class Patterns(NamedTuple):
    """A centred sample is `loadings` times scores of unit variance, plus noise of that size."""

    loadings: Array
    noise: float

    @classmethod
    def of(cls, centred: Table, units: Array, loadings: Array) -> "Patterns":
        """Those of `units @ loadings`, a model of `centred` with orthonormal scores."""
        noise = centred.distance(units, loadings) / sqrt(max(_freedom(centred, len(loadings)), 1))
        return cls(loadings.T / sqrt(len(units)), noise)

    def fill(self, centred: Table) -> Table:
        """The samples with the most probable values in their holes."""
        if centred.observed is None:
            return centred
        scale = np.abs(self.loadings).max() or 1.0
        loadings, count = self.loadings / scale, self.loadings.shape[1]
        pairs = (loadings.conj()[:, :, None] * loadings[:, None, :]).reshape(len(loadings), -1)
        grams = Table(centred.observed).times(pairs).reshape(-1, count, count)
        ridge = float((self.noise / scale) ** 2 + epsilon(centred.values))
        scores = np.linalg.solve(damped(grams, ridge), centred.times(loadings.conj())[..., None])
        estimate = centred.placed(scores[..., 0]) @ centred.placed(loadings.T)
        return Table(centred.values + (1 - centred.observed) * estimate)


class Completion(NamedTuple):
    mean: Array
    centred: Table
    """Without holes."""
    patterns: Patterns | None
    """None where there were none."""
    iterations: int = 1
    converged: bool = True


def complete(table: Table, tol: float, max_iter: int) -> Completion:
    """Fill the holes from principal components: as many as lower the expected error there."""
    offset = table.mean()
    table = table.less(offset)  # once, so that an offset costs no digits in what follows
    if table.observed is None:
        return Completion(offset, table, None)
    best = Completion(np.zeros_like(offset), Table(table.values), None, iterations=0)
    lowest, size = inf, table.norm()
    for count in range(1, MOST_PATTERNS + 1):
        found, noise = _refined(table, best, count, tol, max_iter)
        # Generalized cross-validation, up to a constant factor.
        error = noise / sqrt(max(_freedom(table, count), 1))
        if error >= lowest:
            break
        best, lowest = found, error
        if noise <= _rounding(table) * size or _freedom(table, count + 1) <= 0:
            break
    if not best.converged and tol > 0:
        warn(
            f"the estimates of missing entries had not converged after {max_iter} iterations; "
            "raise max_iter or tol",
            ConvergenceWarning,
        )
    return best._replace(mean=best.mean + offset)


def _refined(
    table: Table, start: Completion, count: int, tol: float, max_iter: int
) -> tuple[Completion, float]:
    """Find `count` components and refill the holes, in turn. Also gives the size of the noise."""
    counts, size = table.counts(), table.norm() or 1.0
    holes = table.values.shape[0] * np.count_nonzero(counts) - counts.sum()
    mean, filled, iterations, converged = start.mean, start.centred, 0, False
    while iterations < max_iter and not converged:
        shift = filled.mean()
        mean, centred = mean + shift, filled.less(shift)
        units = on_host(exact_lines(centred.values / size, count))[0].T
        loadings = centred.mixed(units.conj().T)
        patterns = Patterns.of(centred._replace(observed=table.observed), units, loadings)
        filled = patterns.fill(table.less(mean))
        moved = Table(filled.values - centred.values).norm()
        converged = moved <= tol * patterns.noise * sqrt(holes) + _rounding(table) * size
        iterations += 1
    found = Completion(mean, filled, patterns, start.iterations + iterations, converged)
    return found, patterns.noise


def _rounding(table: Table) -> float:
    """The share of the data's norm below which nothing is resolved."""
    return max(1e-10, 10 * epsilon(table.values))


def _freedom(table: Table, count: int) -> int:
    """The observed entries, less the free parameters of the means and of `count` components."""
    counts = table.counts()
    samples, variables = table.values.shape[0] - 1, int(np.count_nonzero(counts))
    if count >= min(samples, variables):
        return 0
    return int(counts.sum() - variables - count * (samples + variables - count))
