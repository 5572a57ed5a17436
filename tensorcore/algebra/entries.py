"""The entries of coordinate data, and every sum over them that a fit needs."""

from collections.abc import Sequence
from dataclasses import dataclass
from math import prod

from tensorcore_backends import HOST, Array, Picked, backend_of, namespace

from .arrays import conj, dot, identity, like
from .operands import doubled, moved_to, on_host
from .pattern import Grouping, Pattern
from .stored import Stored

LONG = 32
"""A mode of more rows that is left whole is sorted by, and not multiplied with the identity."""


@dataclass(frozen=True)
class Entries:
    """A tree whose methods are pure. No two entries have the same coordinates.

    Factors are (members, rank, rows). Numbers that belong to the entries are (members, entries), or
    (1, entries) where the members share them, in the order of `values`; real ones may go with
    complex factors. Methods that sum by row read only the factors of the other modes.
    """

    values: Array
    """(entries,), in the precision of the fit."""
    indices: tuple[Array, ...]
    """For each mode, every entry's row: integer vectors that lie where the values do."""
    shape: tuple[int, ...]
    groupings: tuple[Grouping, ...]
    weights: Array | None
    """The entries' real, positive weights; None where all are 1. `model_at` ignores them, as do
    the other methods when they are handed numbers."""
    sorted_values: tuple[Array, ...]
    """For each mode, the values times their weights, in the order of its grouping."""
    sorted_weights: tuple[Array, ...]

    @classmethod
    def of(cls, pattern: Pattern, values: Array, weights: Array | None = None) -> "Entries":
        indices, groupings = moved_to((pattern.indices, pattern.groupings()), values)
        return cls(values, indices, pattern.shape, groupings, None, (), ()).with_values(
            values, weights
        )

    def with_values(self, values: Array, weights: Array | None = None) -> "Entries":
        """Other numbers at the same coordinates."""
        xp, modes = namespace(values), range(len(self.shape))

        def by_mode(numbers: Array) -> tuple[Array, ...]:
            numbers = xp.astype(numbers, values.dtype, copy=False)[None, :]
            return tuple(self._sorted(numbers, mode) for mode in modes)

        if weights is None:
            ordered = by_mode(values), (xp.ones_like(values)[None, :],) * len(modes)
        else:
            ordered = by_mode(values * weights), by_mode(weights)
        return Entries(values, self.indices, self.shape, self.groupings, weights, *ordered)

    @property
    def count(self) -> int:
        return int(self.values.shape[0])

    def listed(self) -> tuple[Pattern, Array]:
        """The coordinates and the values, on the host."""
        return Pattern(on_host(self.indices), self.shape), on_host(self.values)

    def norm_squared(self) -> float:
        """The weighted sum of squares, added up in double precision."""
        values = doubled(self.values[None, :])
        return float(dot(values, self.weigh(values))[0])

    def model_at(self, factors: Sequence[Array]) -> Array:
        """The CP models' values at the entries: (members, entries)."""
        return backend_of(self.values).entry_sums().totals(Picked(factors, self.indices))

    def mttkrp(self, factors: Sequence[Array], mode: int, numbers: Array | None = None) -> Array:
        """Each row's sum of number times the conjugate product of the other factors' rows.

        (members, rank, rows). The numbers are by default the values times their weights.
        """
        ordered = self.sorted_values[mode] if numbers is None else self._sorted(numbers, mode)
        return _mttkrp(self.groupings[mode], ordered, _others(factors, mode))

    def grams(self, factors: Sequence[Array], mode: int, weights: Array | None = None) -> Array:
        """Each row's Gram matrix, as `NormalEquations` takes it: (members, rank, rank, rows).

        The weights are real, and by default the entries' own.
        """
        picked = Picked(_others(factors, mode), self.groupings[mode].others)
        return self._grams(picked, mode, weights)

    def row_sums(self, numbers: Array, mode: int) -> Array:
        """Each row's sum of the numbers, in their dtype: (members, rows)."""
        xp, grouping = namespace(numbers), self.groupings[mode]
        ones = xp.ones((numbers.shape[0], 1, self.shape[int(mode == 0)]), **like(numbers))
        ordered, picked = self._sorted(numbers, mode), Picked([ones], grouping.others[:1])
        return backend_of(numbers).entry_sums().by_row(grouping.starts, ordered, picked)[:, 0, :]

    def weigh(self, numbers: Array) -> Array:
        return numbers if self.weights is None else numbers * self.weights

    def project(
        self, factors: Sequence[Array | None], mode: int, numbers: Array | None = None
    ) -> Stored:
        """The tensor of the numbers, as in `mttkrp`, times the adjoints of the other factors."""
        others = _others(range(len(factors)), mode)
        whole = [m for m in others if factors[m] is None and self.shape[m] > LONG]
        rows = (mode, *sorted(whole, key=lambda m: -self.shape[m])[: len(others) - 1])
        lines, grouping = self._explicit(factors, rows), self._grouped_by(rows)
        if numbers is None and len(rows) == 1:
            ordered = self.sorted_values[mode]
        else:
            numbers = self.weigh(self.values[None, :]) if numbers is None else numbers
            ordered = namespace(numbers).take(numbers, grouping.positions, axis=1)
        rows_of = dict(zip((m for m in others if m not in rows), grouping.others, strict=True))
        halves = _halves({other: lines[other].shape[1] for other in rows_of})
        left, right = (
            Picked(_all_pairings([conj(lines[m]) for m in half]), [rows_of[m] for m in half])
            for half in halves
        )
        sums, xp = backend_of(ordered).entry_sums(), namespace(ordered)
        if halves[1]:
            found = sums.outer_by_row(grouping.starts, ordered, left, right)
        else:
            found = sums.by_row(grouping.starts, ordered, left)[:, :, None, :]
        axes = (*rows, *halves[0], *halves[1])
        lengths = (self.shape[m] if m in rows else lines[m].shape[1] for m in axes)
        values = xp.reshape(xp.permute_dims(found, (0, 3, 1, 2)), (found.shape[0], *lengths))
        return Stored(values, axes)

    def tucker_at(self, core: Stored, factors: Sequence[Array | None]) -> Array:
        """The Tucker models' values at the entries: (members, entries)."""
        merged = max(range(len(factors)), key=lambda mode: core.shape[mode])
        terms = _all_pairings(_others(self._explicit(factors, [merged]), merged))
        terms.insert(merged, _expanded(core, factors, merged).matrix(merged).mT)
        return self.model_at(terms)

    def tucker_grams(self, core: Stored, factors: Sequence[Array | None], mode: int) -> Array:
        """As `grams`, for one factor of a Tucker model."""
        xp, grouping = namespace(self.values), self.groupings[mode]
        others, rank = _others(range(len(factors)), mode), core.shape[mode]
        merged = max(others, key=lambda other: core.shape[other])
        rest = [other for other in others if other != merged]
        lines = self._explicit(factors, [merged])
        slices = _expanded(core, factors, merged).arranged((mode, *rest, merged))
        slices = xp.reshape(slices, (core.members, rank, -1, self.shape[merged]))
        # Each slice of the core makes a CP model in the other modes, whose values are regressors.
        terms, sums = _all_pairings([lines[m] for m in rest]), backend_of(slices).entry_sums()
        indices = [grouping.others[others.index(other)] for other in (merged, *rest)]
        models = (Picked([slices[:, r, ...], *terms], indices) for r in range(rank))
        regressors = xp.stack([sums.totals(model) for model in models], axis=1)
        in_turn = xp.arange(self.count, **like(grouping.positions))
        return self._grams(Picked([regressors], [in_turn]), mode, None)

    def _grams(self, picked: Picked, mode: int, weights: Array | None) -> Array:
        ordered = self.sorted_weights[mode] if weights is None else self._sorted(weights, mode)
        sums = backend_of(self.values).entry_sums()
        return sums.outer_by_row(self.groupings[mode].starts, ordered, picked, None)

    def _sorted(self, numbers: Array, mode: int) -> Array:
        return namespace(numbers).take(numbers, self.groupings[mode].positions, axis=1)

    def _grouped_by(self, modes: Sequence[int]) -> Grouping:
        """As if these modes were one."""
        if len(modes) == 1:
            return self.groupings[modes[0]]
        xp, rows = namespace(self.values), self.indices[modes[0]]
        for mode in modes[1:]:
            rows = rows * self.shape[mode] + self.indices[mode]
        order, count = xp.argsort(rows), prod(self.shape[mode] for mode in modes)
        starts = xp.searchsorted(xp.take(rows, order), xp.arange(count + 1, **like(rows)))
        others = (xp.take(index, order) for m, index in enumerate(self.indices) if m not in modes)
        return Grouping(starts, order, tuple(others))

    def _explicit(self, factors: Sequence[Array | None], skipped: Sequence[int]) -> list[Array]:
        """With the identity for each mode that is left whole, unless it is `skipped`."""
        xp = namespace(self.values)
        members = next(factor.shape[0] for factor in factors if factor is not None)
        return [
            xp.broadcast_to(identity(n, self.values), (members, n, n))
            if lines is None and mode not in skipped
            else lines
            for mode, (lines, n) in enumerate(zip(factors, self.shape, strict=True))
        ]


def listed_mttkrp(pattern: Pattern, values: Array, matrices: Sequence[Array], mode: int) -> Array:
    """The public product, from the other modes' (rows, rank) matrices. It can be differentiated."""
    backend = backend_of(values)
    if backend is not HOST and all(map(backend.is_on_host, [values, *matrices])):
        plain = [backend.to_host(matrix) for matrix in matrices]
        return moved_to(listed_mttkrp(pattern, backend.to_host(values), plain, mode), values)
    grouping = moved_to(pattern.grouping(mode), values)
    ordered = backend.xp.take(values, grouping.positions)[None, :]
    return _mttkrp(grouping, ordered, [matrix.mT[None, ...] for matrix in matrices])[0, ...].mT


def _mttkrp(grouping: Grouping, ordered: Array, others: Sequence[Array]) -> Array:
    picked = Picked([conj(factor) for factor in others], grouping.others)
    return backend_of(ordered).entry_sums().by_row(grouping.starts, ordered, picked)


def _expanded(core: Stored, factors: Sequence[Array | None], mode: int) -> Stored:
    return core if (lines := factors[mode]) is None else core.multiply(lines.mT, mode)


def _others(items: Sequence[Array], mode: int) -> list[Array]:
    return [items[other] for other in range(len(items)) if other != mode]


def _halves(ranks: dict[int, int]) -> tuple[list[int], list[int]]:
    """The modes in two groups whose ranks have about the same product. The first is not empty."""
    halves: tuple[list[int], list[int]] = [], []
    for mode in sorted(ranks, key=lambda mode: -ranks[mode]):
        min(halves, key=lambda half: prod(ranks[m] for m in half)).append(mode)
    return halves


def _all_pairings(factors: Sequence[Array]) -> list[Array]:
    """The lines, repeated so that their entrywise product is each row's Kronecker product."""
    ranks, repeated = [factor.shape[1] for factor in factors], []
    for position, factor in enumerate(factors):
        xp, (members, rank, rows) = namespace(factor), factor.shape
        spread = (members, prod(ranks[:position]), rank, prod(ranks[position + 1 :]), rows)
        lines = xp.broadcast_to(factor[:, None, :, None, :], spread)
        repeated.append(xp.reshape(lines, (members, -1, rows)))
    return repeated
