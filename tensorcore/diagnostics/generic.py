"""Uniqueness for factors drawn at random, from the shape and the rank alone.

The statements hold over the complex numbers. A real decomposition that is unique among the complex
ones is unique among the real ones.
"""

from collections.abc import Iterable, Sequence
from math import prod

from ..errors import check_integer
from ..solvers.algebraic.pencil import all_groupings
from ..solvers.algebraic.subspaces import merged_lengths
from .verdict import Uniqueness

Shape = tuple[int, ...]

# Chiantini, Ottaviani and Vannieuwenhoven (2014) settled every shape of up to so many entries.
_SETTLED_ENTRIES = 15_000
_EXCEPTIONS = {((4, 4, 3), 5), ((4, 4, 4), 6), ((6, 6, 3), 8), ((2, 2, 2, 2, 2), 5)}
# Hauenstein, Oeding, Ottaviani and Sommese (2019): unique with no entry to spare.
_PERFECT_AND_UNIQUE = {((5, 4, 3), 6), ((3, 2, 2, 2), 4)}


def generic_uniqueness(shape: Sequence[int], rank: int) -> Uniqueness:
    """Whether almost every sum of `rank` terms of this shape has no other such decomposition."""
    if isinstance(shape, str) or not isinstance(shape, Iterable):
        raise TypeError(f"shape must be a sequence of lengths, got {shape!r}")
    lengths = [check_integer(f"shape[{mode}]", length) for mode, length in enumerate(shape)]
    if len(lengths) < 2:
        raise ValueError(f"shape must have at least 2 modes, got {tuple(lengths)}")
    rank = check_integer("rank", rank)
    # The terms span no more than `rank` dimensions of any mode.
    core = tuple(sorted((min(length, rank) for length in lengths if length > 1), reverse=True))
    for criterion in (by_counting, _by_classification, _by_bounds):
        if (verdict := criterion(core, rank)) is not None:
            return verdict
    return Uniqueness(None, "there are entries enough, but no known result covers the shape")


def count_parameters(shape: Sequence[int], rank: int) -> int:
    return rank * (sum(shape) - len(shape) + 1)


def by_counting(core: Shape, rank: int) -> Uniqueness | None:
    """What follows from the dimensions that the factors span."""
    if rank == 1:
        return Uniqueness(True, "a single term is unique")
    if sum(length > 1 for length in core) < 3:
        return Uniqueness(False, "the terms form a matrix, whose factors can be rotated")
    parameters = count_parameters(core, rank)
    if parameters > prod(core):
        reason = f"{parameters} parameters exceed the {prod(core)} entries of the {core} core"
        return Uniqueness(False, reason)
    return None


def _by_classification(core: Shape, rank: int) -> Uniqueness | None:
    longest, *others = core
    bound = prod(others) - sum(others) + len(others)
    if longest >= rank:
        # At the bound the fibres' span meets the rank-one tensors in too many points, unless
        # those are matrices of two rows.
        if rank < bound or others == [rank, 2]:
            return Uniqueness(True, "one mode is as long as the rank, and the others leave room")
        return Uniqueness(False, f"with one mode so long, the rank must be below {bound}")
    if (core, rank) in _EXCEPTIONS or (core, rank) == ((longest, longest, 2, 2), 2 * longest - 1):
        return Uniqueness(False, f"rank {rank} in shape {core} is one of the known exceptions")
    if (core, rank) in _PERFECT_AND_UNIQUE:
        return Uniqueness(True, f"rank {rank} in shape {core} is known to be unique")
    if count_parameters(core, rank) < prod(core) <= _SETTLED_ENTRIES:
        return Uniqueness(True, "there are more entries than parameters, and no exception applies")
    return None


def _by_bounds(core: Shape, rank: int) -> Uniqueness | None:
    for grouping in all_groupings(len(core)):
        if sum(min(length, rank) for length in merged_lengths(core, grouping)) >= 2 * rank + 2:
            return Uniqueness(True, "Kruskal's condition holds")
    if len(core) == 3 and 4 * rank <= prod(2 ** (length.bit_length() - 1) for length in core[1:]):
        return Uniqueness(True, "the rank is within the bound of Chiantini and Ottaviani")
    part = list(core)
    while prod(part) > _SETTLED_ENTRIES:
        part[part.index(max(part))] -= 1
    smaller = tuple(sorted((length for length in part if length > 1), reverse=True))
    if smaller != core and generic_uniqueness(smaller, rank).unique:
        return Uniqueness(True, f"it is unique already in the smaller shape {smaller}")
    return None
