"""A tensor train from a few fibres: cross approximation (Oseledets and Tyrtyshnikov, 2010).

A sweep reads, for each mode, the fibres between the rows chosen so far on its left and the columns
on its right, and chooses new rows of nearly maximal volume. The next sweep runs the other way.
Ranks grow through extra columns, which pass through the sampled entries that are fitted worst.
"""

import itertools
import math
from collections.abc import Callable, Sequence
from typing import NamedTuple

import numpy as np

from tensorcore_backends import Array

from ..algebra.arrays import unit_lines
from ..algebra.trains import rank_within, reversed_train, tails_of
from ..models.tensor_train import train_at

Reader = Callable[[Array], Array]
"""From (entries, order) indices to NumPy values."""

GUIDES = 400
"""How many random entries judge the sweeps and steer them."""
EXTRA = 3
"""The fewest extra columns."""
PATIENCE = 3
"""How many sweeps in a row may gain neither accuracy nor rank."""
DOMINANCE = 1.05
"""No exchange of one row raises the volume by more."""


class Sample(NamedTuple):
    indices: Array
    values: Array

    @classmethod
    def drawn(
        cls, read: Reader, shape: Sequence[int], count: int, rng: np.random.Generator
    ) -> "Sample":
        """Entries at random, or all if there are no more."""
        if math.prod(shape) > count:
            indices = rng.integers(shape, size=(count, len(shape)))
        else:
            indices = np.array(list(itertools.product(*map(range, shape))))
        return cls(indices, read(indices))

    def misfits(self, cores: Sequence[Array]) -> Array:
        return np.abs(train_at(cores, self.indices) - self.values)

    def share(self, misfits: Array) -> float:
        """Their norm, relative to that of the values. Squares could overflow."""
        missed, whole = math.hypot(*misfits), math.hypot(*np.abs(self.values))
        return missed / whole if whole else float(missed > 0)


class Crossing(NamedTuple):
    cores: Sequence[Array]
    error: float
    """On the entries that steered the sweeps, and so too hopeful."""
    settled: bool
    """False if the evaluations ran out first."""


def cross(
    read: Reader,
    guides: Sample,
    shape: Sequence[int],
    ranks: Sequence[int] | None,
    error: float,
    floor: float,
    budget: int,
    rng: np.random.Generator,
) -> Crossing:
    """Sweep until the guides are met within `error`, or no longer better at the given `ranks`.

    Relative singular values below `floor` are rounding errors. At most `budget` entries are read.
    """
    order, cut = len(shape), max(0.1 * error / math.sqrt(len(shape)), floor)
    columns = [np.zeros((0, order - bond - 1), int) for bond in range(order - 1)]
    misfits, best, stalls, reached = np.abs(guides.values), Crossing((), math.inf, True), 0, 0
    for sweep in itertools.count():
        way = -1 if sweep % 2 else 1
        worst = guides.indices[np.argsort(-misfits), ::way]
        widths = ranks[::way] if ranks else [len(c) + max(EXTRA, len(c) // 2) for c in columns]
        columns = [
            _extended(known, worst, width + EXTRA * bool(ranks and sweep), shape[::way], rng)
            for known, width in zip(columns, widths, strict=True)
        ]
        limits = ranks[::way] if ranks else [len(known) for known in columns]
        if (cost := _cost(shape[::way], columns, limits)) > budget:
            if not sweep:
                raise ValueError(f"one sweep reads {cost:,} entries; raise max_evaluations")
            return best._replace(settled=False)
        cores, rows, cost = _sweep(read, way, shape[::way], columns, limits, cut)
        cores, budget = cores if way > 0 else reversed_train(cores), budget - cost
        columns = [chosen[:, ::-1] for chosen in rows[::-1]]
        misfits, size = guides.misfits(cores), sum(map(len, rows))
        found = Crossing(cores, guides.share(misfits), True)
        gained = found.error < 0.9 * best.error or size > reached
        stalls, reached = 0 if gained else stalls + 1, max(size, reached)
        best = found if found.error <= best.error or not sweep else best
        # One sweep's random columns, like the guides, may have missed all that is large.
        if (sweep and best.error <= max(error, order * floor)) or stalls == PATIENCE:
            break
        cut = cut if gained else max(cut / 10, floor)
    return best


def _extended(
    known: Array, worst: Array, width: int, shape: Sequence[int], rng: np.random.Generator
) -> Array:
    """At most `width` distinct columns: the known ones, and in turn worst and random ones."""
    modes, count = known.shape[1], 4 * width
    drawn = rng.integers(shape[-modes:], size=(count, modes))
    steered = worst[: count // 2, -modes:]
    drawn[: 2 * len(steered) : 2] = steered
    distinct = dict.fromkeys(map(tuple, np.concat([known, drawn]).tolist()))
    return np.array(list(distinct)[:width])


def _cost(shape: Sequence[int], columns: Sequence[Array], limits: Sequence[int]) -> int:
    """The most entries that a sweep can read."""
    rows, total = 1, 0
    for size, known, limit in zip(shape, columns, limits, strict=False):
        total += rows * size * len(known)
        rows = min(rows * size, len(known), limit)
    return total + rows * shape[-1]


def _sweep(
    read: Reader,
    way: int,
    shape: Sequence[int],
    columns: Sequence[Array],
    limits: Sequence[int],
    cut: float,
) -> tuple[list[Array], list[Array], int]:
    """The interpolating cores, the rows chosen at each bond, and how many entries were read."""
    cores, chosen, cost = [], [np.zeros((1, 0), int)], 0
    for size, known, limit in zip(shape[:-1], columns, limits, strict=True):
        fibres = _fibres(read, way, chosen[-1], size, known)
        basis, strengths, _ = np.linalg.svd(unit_lines(fibres.T).T, full_matrices=False)
        rank = min(rank_within(tails_of(strengths), (cut * strengths[0]) ** 2), limit)
        rows, coefficients = _maxvol(basis[:, :rank])
        cores.append(coefficients.reshape(-1, size, rank))
        chosen.append(np.column_stack([chosen[-1][rows // size], rows % size]))
        cost += fibres.size
    last = _fibres(read, way, chosen[-1], shape[-1], np.zeros((1, 0), int))
    return [*cores, last.reshape(-1, shape[-1], 1)], chosen[1:], cost + last.size


def _fibres(read: Reader, way: int, rows: Array, size: int, columns: Array) -> Array:
    mode = rows.shape[1]
    indices = np.empty((mode + 1 + columns.shape[1], len(rows), size, len(columns)), np.int64)
    ordered = indices[::way]
    ordered[:mode] = rows.T[:, :, None, None]
    ordered[mode] = np.arange(size)[:, None]
    ordered[mode + 1 :] = columns.T[:, None, None, :]
    return read(indices.reshape(len(indices), -1).T).reshape(-1, len(columns))


def _maxvol(basis: Array) -> tuple[Array, Array]:
    """Rows of nearly maximal volume, and every row in their terms (Goreinov and others, 2010)."""
    from scipy.linalg import lu

    rank = basis.shape[1]
    rows = np.argsort(lu(basis, p_indices=True, check_finite=False)[0])[:rank]
    coefficients = basis @ np.linalg.inv(basis[rows])
    for _ in range(4 * rank):
        row, column = divmod(int(np.abs(coefficients).argmax()), rank)
        if abs(pivot := coefficients[row, column]) <= DOMINANCE:
            break
        change = coefficients[row] - (np.arange(rank) == column)
        coefficients -= np.outer(coefficients[:, column] / pivot, change)
        rows[column] = row
    return rows, coefficients
