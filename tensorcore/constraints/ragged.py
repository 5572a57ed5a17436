"""One mode's constraints on many factors of unequal lengths, such as the profiles of PARAFAC2."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np

from tensorcore_backends import Array, map_arrays, namespace

from ..algebra.arrays import like
from ..algebra.equations import NormalEquations
from .entrywise import EntrywiseRule
from .rule import Free, Ridged, Rule


class _Group(NamedTuple):
    """The slices that one rule serves together."""

    rule: Rule
    slices: Array
    rows: int

    def pick(self, array: Array) -> Array:
        """This group's part of a (members, slices, …) array, each slice as a member."""
        return _merged(namespace(array).take(array, self.slices, axis=1))

    def lines(self, factors: Array) -> Array:
        return self.pick(factors[..., : self.rows])

    def by_member(self, array: Array) -> Array:
        count = self.slices.shape[0]
        return namespace(array).reshape(array, (array.shape[0] // count, count, *array.shape[1:]))


@dataclass(frozen=True)
class RaggedRule:
    """A rule for (members, slices, rank, rows) factors that are zero past each slice's length."""

    groups: tuple[_Group, ...]
    positions: Array
    """Where each slice is once the groups are joined."""
    inside: Array
    """(slices, 1, rows), false in the padding."""

    @classmethod
    def of(cls, lengths: Array, rule_for: Callable[[int], Rule]) -> "RaggedRule":
        """Slices are grouped by length, unless the constraints act on each entry alone."""
        longest = int(lengths.max())
        sizes = np.full_like(lengths, longest) if _ignores_length(rule_for(longest)) else lengths
        groups = tuple(
            _Group(rule_for(rows), np.flatnonzero(sizes == rows), rows)
            for rows in np.unique(sizes).tolist()
        )
        positions = np.argsort(np.concatenate([group.slices for group in groups]))
        return cls(groups, positions, np.arange(longest) < lengths[:, None, None])

    def begin(self, factor: Array) -> tuple[Array, Any]:
        return self._joined([group.rule.begin(group.lines(factor)) for group in self.groups])

    def update(self, equations: NormalEquations, factor: Array, memory: Any) -> tuple[Array, Any]:
        results = []
        for group, kept in zip(self.groups, memory, strict=True):
            own = NormalEquations(group.pick(equations.gram), group.lines(equations.rhs))
            results.append(group.rule.update(own, group.lines(factor), map_arrays(_merged, kept)))
        return self._joined(results)

    def penalty(self, factor: Array) -> Array:
        xp = namespace(factor)
        each = [group.by_member(group.rule.penalty(group.lines(factor))) for group in self.groups]
        return xp.sum(xp.concat(each, axis=1), axis=1)

    def _joined(self, results: Sequence[tuple[Array, Any]]) -> tuple[Array, Any]:
        """The groups' factors as one padded array, and their memories."""
        xp, rows = namespace(self.inside), self.inside.shape[2]
        parts, memories = [], []
        for group, result in zip(self.groups, results, strict=True):
            lines, memory = map_arrays(group.by_member, result)
            padding = xp.zeros((*lines.shape[:3], rows - group.rows), **like(lines))
            parts.append(xp.concat([lines, padding], axis=3))
            memories.append(memory)
        joined = xp.take(xp.concat(parts, axis=1), self.positions, axis=1)
        return xp.where(self.inside, joined, 0.0), tuple(memories)


def _merged(array: Array) -> Array:
    return namespace(array).reshape(array, (array.shape[0] * array.shape[1], *array.shape[2:]))


def _ignores_length(rule: Rule) -> bool:
    if isinstance(rule, Ridged):
        return _ignores_length(rule.rule)
    return isinstance(rule, Free) or (isinstance(rule, EntrywiseRule) and rule.box.allowed is None)
