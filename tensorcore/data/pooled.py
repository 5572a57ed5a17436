"""Counts with their similar slices added up.

Sums of Poisson counts are Poisson counts, and their CP model is that of the data with its rows
added up likewise. Unlike a random block of the same size, the pooled tensor has seen every count.
"""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from tensorcore_backends import Array

from ..algebra.arrays import Factors

REGROUPINGS = 8


class Pooled(NamedTuple):
    """All on the host."""

    counts: Array
    pools: tuple[Array, ...]
    """For each mode, the pool of every row."""
    shares: tuple[Array, ...]
    """And its part of that pool's counts."""

    @classmethod
    def of(
        cls, counts: Array, lengths: Sequence[int], features: int, rng: np.random.Generator
    ) -> "Pooled":
        """With so many pools in each mode, told apart by so many principal components."""
        pools, shares = [], []
        for length in lengths:
            slices = counts.reshape(len(counts), -1)
            totals, pool = slices.sum(axis=1, dtype=float), np.arange(len(slices))
            if length < len(slices):
                pool = _k_means(_profiles(slices, totals, features, rng), totals, length, rng)
                slices = (pool == np.arange(length)[:, None]).astype(slices.dtype) @ slices
            pools.append(pool)
            shares.append(_divided(totals, np.bincount(pool, totals)[pool]))
            counts = slices.T.reshape(*counts.shape[1:], length)  # the next mode comes first
        return cls(np.ascontiguousarray(counts), tuple(pools), tuple(shares))

    def expand(self, point: Factors) -> Factors:
        parts = zip(point, self.pools, self.shares, strict=True)
        return tuple(factor[..., pool] * share for factor, pool, share in parts)


def _profiles(slices: Array, totals: Array, features: int, rng: np.random.Generator) -> Array:
    """A point for each slice, at about the Hellinger distances between their proportions."""
    roots = np.sqrt(slices)
    basis = rng.standard_normal((len(roots), features)).astype(roots.dtype)
    basis = np.linalg.qr(roots @ (basis.T @ roots).T)[0]
    lines = basis.T @ roots
    energies, axes = np.linalg.eigh((lines @ lines.T).astype(float))
    return _divided(basis @ axes * np.sqrt(np.abs(energies)), np.sqrt(totals)[:, None])


def _k_means(points: Array, weights: Array, count: int, rng: np.random.Generator) -> Array:
    """Each point's cluster, from seeds that are drawn far from the earlier ones."""
    centres, costs = np.empty((count, points.shape[1])), np.full(len(points), 4.0)
    for centre in centres:
        chances = np.cumsum(weights * costs)
        centre[:] = points[np.searchsorted(chances, rng.random() * chances[-1])]
        costs = np.minimum(costs, np.sum((points - centre) ** 2, axis=1))
    for _ in range(REGROUPINGS):
        nearest = np.argmax(points @ centres.T - np.sum(centres**2, axis=1) / 2, axis=1)
        members = (nearest == np.arange(count)[:, None]) * weights
        centres = _divided(members @ points, members.sum(axis=1, keepdims=True))
    return nearest


def _divided(top: Array, bottom: Array) -> Array:
    return top / np.where(bottom > 0, bottom, 1)
