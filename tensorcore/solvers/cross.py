"""A tensor train from a few fibres: cross approximation (Oseledets and Tyrtyshnikov, 2010).

A sweep reads, for each mode, the fibres between the rows chosen so far on its left and the columns
on its right, and chooses new rows of nearly maximal volume. The next sweep runs the other way.
Ranks grow through extra columns, which pass through the sampled entries that are fitted worst.
"""

import itertools
import math
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from tensorcore_backends import Array

from ..algebra.arrays import unit_lines
from ..algebra.trains import rank_within, reversed_train, tails_of
from ..data.entry_reader import EntryReader
from ..models.tensor_train import train_at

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
        cls, read: EntryReader, shape: Sequence[int], count: int, rng: np.random.Generator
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


class Cross:
    """Sweeps until random entries are met within a share of `error`, or no better at `ranks`."""

    def __init__(
        self,
        read: EntryReader,
        shape: Sequence[int],
        ranks: Sequence[int] | None,
        error: float,
        floor: float,
        rng: np.random.Generator,
    ) -> None:
        """Relative singular values below `floor` are rounding errors."""
        self.read, self.shape, self.ranks, self.rng = read, shape, ranks, rng
        self.error, self.floor = error, floor
        self.cut = max(0.025 * error / math.sqrt(len(shape)), floor)
        self.guides = Sample.drawn(read, shape, GUIDES, rng)

    def run(self, budget: int) -> tuple[Sequence[Array], bool]:
        """The best cores, and whether they settled before `budget` entries had been read."""
        columns = [np.zeros((0, modes), int) for modes in range(len(self.shape) - 1, 0, -1)]
        best: Sequence[Array] = ()
        misfits, lowest, stalls, reached = np.abs(self.guides.values), math.inf, 0, 0
        for sweep in itertools.count():
            way = -1 if sweep % 2 else 1
            columns, limits = self._widened(columns, misfits, way)
            if (cost := self.read.count + _cost(self.shape[::way], columns, limits)) > budget:
                if not best:
                    raise ValueError(
                        f"one sweep alone reads {cost:,} entries; raise max_evaluations"
                    )
                return best, False
            cores, columns = _sweep(self.read, way, self.shape[::way], columns, limits, self.cut)
            misfits, size = self.guides.misfits(cores), sum(map(len, columns))
            error, grew = self.guides.share(misfits), size > reached
            gained = error < 0.8 * lowest
            if error <= lowest or not best:
                best, lowest = cores, error
            if self._suffices(error, gained, grew):
                # The guides have steered the sweeps, so new ones must agree. A dear fit gets more.
                count = max(GUIDES, min(self.read.count // 10, budget - self.read.count))
                fresh = Sample.drawn(self.read, self.shape, count, self.rng)
                if self._suffices(error := fresh.share(fresh.misfits(cores)), gained, grew):
                    return cores, True
                self.guides = Sample(*map(np.concatenate, zip(self.guides, fresh, strict=True)))
                best, lowest, misfits = cores, error, self.guides.misfits(cores)
            stalls, reached = 0 if gained or grew else stalls + 1, max(size, reached)
            if stalls == PATIENCE:
                break
            self.cut = max(self.cut / 10, self.floor) if stalls else self.cut
        return best, True

    def _suffices(self, error: float, gained: bool, grew: bool) -> bool:
        """A perfect fit proves little while ranks grow: what is amiss may lie in few entries."""
        if error <= len(self.shape) * self.floor:
            return not grew
        return error <= self.error * (0.25 if gained else 0.6)

    def _widened(
        self, columns: Sequence[Array], misfits: Array, way: int
    ) -> tuple[list[Array], Sequence[int]]:
        """The columns for the next sweep, and the most that its ranks may be."""
        worst, shape = self.guides.indices[np.argsort(-misfits), ::way], self.shape[::way]
        if self.ranks:
            widths = [rank + EXTRA * bool(len(columns[0])) for rank in self.ranks[::way]]
        else:
            widths = [len(known) + max(EXTRA, len(known) // 2) for known in columns]
        pairs = zip(columns, widths, strict=True)
        wider = [_extended(known, worst, width, shape, self.rng) for known, width in pairs]
        return wider, self.ranks[::way] if self.ranks else widths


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
    read: EntryReader,
    way: int,
    shape: Sequence[int],
    columns: Sequence[Array],
    limits: Sequence[int],
    cut: float,
) -> tuple[list[Array], list[Array]]:
    """The interpolating cores, and the chosen rows as the columns of the sweep back."""
    cores, chosen = [], [np.zeros((1, 0), int)]
    for size, known, limit in zip(shape[:-1], columns, limits, strict=True):
        fibres = _fibres(read, way, chosen[-1], size, known)
        basis, strengths, _ = np.linalg.svd(unit_lines(fibres.T).T, full_matrices=False)
        rank = min(rank_within(tails_of(strengths), (cut * strengths[0]) ** 2), limit)
        rows, coefficients = _maxvol(basis[:, :rank])
        cores.append(coefficients.reshape(-1, size, rank))
        chosen.append(np.column_stack([chosen[-1][rows // size], rows % size]))
    last = _fibres(read, way, chosen[-1], shape[-1], np.zeros((1, 0), int))
    cores.append(last.reshape(-1, shape[-1], 1))
    return cores if way > 0 else reversed_train(cores), [rows[:, ::-1] for rows in chosen[:0:-1]]


def _fibres(read: EntryReader, way: int, rows: Array, size: int, columns: Array) -> Array:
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
