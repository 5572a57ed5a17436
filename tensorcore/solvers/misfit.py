"""Judging a robust fit by residuals that are capped, so that no outlier counts for much.

Under Huber's loss, a component may gain more from one outlier than from a weak but true term. Here
it gains one entry's worth.
"""

from math import prod
from typing import NamedTuple

import numpy as np

from tensorcore_backends import Array

from ..algebra.arrays import Factors, unit_lines
from ..data.excerpts import Probe

TRIALS = 8
POWER_STEPS = 10


class Misfit(NamedTuple):
    """Its points have one member, and are on the host."""

    probe: Probe
    cap: float

    def of(self, point: Factors) -> float:
        """About how many of the probe's entries are missed by the cap or more."""
        return float(np.sum(self._residuals(point) ** 2))

    def most_dispensable(self, point: Factors) -> int:
        components = np.arange(point[0].shape[1])
        without = (point[0] * (components != dropped)[:, None] for dropped in components)
        return int(np.argmin([self.of((first, *point[1:])) for first in without]))

    def missed_term(self, point: Factors, rng: np.random.Generator) -> Factors:
        """The strongest rank-one term in the capped residuals, by power iterations."""
        residuals, indices = self._residuals(point), self.probe.indices
        lines = [rng.standard_normal((TRIALS, factor.shape[2])) for factor in point]
        # Each trial begins at an entry that is missed, whose fibres show a term however sparse.
        seeds = np.argsort(rng.exponential(size=len(residuals)) / (residuals**2 + 1e-9))[:TRIALS]
        for line, index in zip(lines, indices, strict=True):
            line[np.arange(len(seeds)), index[seeds]] += 3 * line.shape[1] ** 0.5
        picked = [line[:, index] for line, index in zip(lines, indices, strict=True)]
        for mode in list(range(len(lines))) * POWER_STEPS:
            terms = prod(picked[:mode] + picked[mode + 1 :], start=residuals)
            sums = np.array([np.bincount(indices[mode], t, lines[mode].shape[1]) for t in terms])
            lines[mode] = unit_lines(sums)
            picked[mode] = lines[mode][:, indices[mode]]
        values = prod(picked, start=np.ones(1))
        overlaps = values @ residuals
        best = np.argmax(overlaps)
        size = self.cap * overlaps[best] / (values[best] @ values[best] or 1.0)
        return tuple(size ** (1 / len(lines)) * line[best][None, None] for line in lines)

    def _residuals(self, point: Factors) -> Array:
        return np.clip((self.probe.values - self.probe.model(point)) / self.cap, -1, 1)
