"""Conditions on unit factors under which their complete tensor has no other decomposition."""

from collections.abc import Sequence
from functools import cache
from itertools import combinations
from math import comb, prod

import numpy as np

from tensorcore_backends import Array

from ..algebra.arrays import Factors, gram, product
from ..solvers.algebraic import Algebraic, ConditionError, decompose
from ..solvers.algebraic.closing import full
from ..solvers.algebraic.pencil import Grouping, all_groupings
from ..solvers.algebraic.routes import core_shape
from .hosting import merged, rank_of, shortest
from .kruskal import kruskal_bounds

_GROUPINGS_TRIED = 30
_MAX_SUBSETS = 20_000
_MAX_COMPOUND_ENTRIES = 2e7
_MAX_CORE_ENTRIES = 1e6


def complete_proof(factors: Factors, tolerance: float) -> str | None:
    """The sufficient condition that the complete tensor meets, if any."""
    rank, margin = len(factors[0]), 100 * tolerance
    if rank == 1:
        return "a single term is unique"

    @cache
    def facts(group: tuple[int, ...]) -> tuple[Array, int, int]:
        """The group's merged factor, its rank, and a lower bound on its Kruskal rank."""
        lines = merged([factors[mode] for mode in group])
        return lines, rank_of(lines, margin), kruskal_bounds(lines, margin, _MAX_SUBSETS)[0]

    groupings = _roomiest([lines.shape[1] for lines in factors], rank)
    for grouping in groupings:
        k_ranks = [facts(group)[2] for group in grouping]
        if sorted(k_ranks)[1] == rank and min(k_ranks) >= 2:
            return "two factors have full column rank, and the third has no proportional columns"
        if sum(k_ranks) >= 2 * rank + 2:
            return f"Kruskal's condition holds: {' + '.join(map(str, k_ranks))} ≥ {2 * rank + 2}"
    for grouping in groupings[:6]:
        (first, _, k_first), (second, _, k_second), (_, spanned, k_third) = map(facts, grouping)
        size = rank - spanned + 2
        # Domanov and De Lathauwer (2013); for size 2, Jiang and Sidiropoulos (2004).
        spread = max(min(k_first, k_second - 1), min(k_first - 1, k_second)) + k_third > rank
        if spread and _compounds_independent(first, second, size, margin):
            return (
                f"one factor has rank {spanned}, and the Khatri-Rao product of the others' "
                f"compound matrices of order {size} has full column rank"
            )
    return _constructive_proof(factors) if tolerance < 1e-10 else None


def _roomiest(shape: Sequence[int], rank: int) -> list[Grouping]:
    def room(grouping: Grouping) -> tuple[int, int]:
        lengths = core_shape(tuple(shape), grouping, rank)
        return sum(lengths), lengths[2]

    distinct = [grouping for grouping in all_groupings(len(shape)) if grouping[0] < grouping[1]]
    return sorted(distinct, key=room, reverse=True)[:_GROUPINGS_TRIED]


def _compounds_independent(first: Array, second: Array, size: int, margin: float) -> bool:
    """Whether C(A) ⊙ C(B) has full column rank. By Cauchy-Binet, C(A)ᴴC(A) is C(AᴴA)."""
    count = comb(len(first), size)
    rows = comb(first.shape[1], size) * comb(second.shape[1], size)
    if rows < count or (count * size) ** 2 > _MAX_COMPOUND_ENTRIES:
        return False
    subsets = np.array(list(combinations(range(len(first)), size)))
    minors = subsets[:, None, :, None], subsets[None, :, None, :]
    products = product([np.linalg.det(gram(lines)[minors]) for lines in (first, second)])
    return is_definite(products, margin)


def is_definite(products: Array, margin: float) -> bool:
    values = np.linalg.eigvalsh(products)
    return bool(values[0] > max(margin**2, 1e-13) * max(values[-1], 1))


def _constructive_proof(factors: Factors) -> str | None:
    """An algebraic variant succeeds only where every step has a single solution."""
    lines = [shortest(factor) for factor in factors]
    shape = [factor.shape[1] for factor in lines]
    if prod(shape) > _MAX_CORE_ENTRIES:
        return None
    core = full(lines)
    try:
        found, variant = decompose(core, None, len(lines[0]), Algebraic(), np.random.default_rng(0))
    except ConditionError:
        return None
    if np.linalg.norm(core - full(found)) > 1e-10 * np.linalg.norm(core):
        return None
    return f"linear algebra recovers the terms from the tensor ({variant})"
