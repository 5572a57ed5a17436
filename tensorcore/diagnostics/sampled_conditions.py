"""Conditions on unit factors under which their observed fibres have no other decomposition."""

from collections.abc import Iterator, Sequence
from math import prod

import numpy as np

from tensorcore_backends import Array

from ..algebra.arrays import Factors, outer_lines
from ..solvers.algebraic import ConditionError
from ..solvers.algebraic.closing import firmness, full, row_grams
from ..solvers.algebraic.completion import split_part
from ..solvers.algebraic.compound import Minors, compound_obstacle
from ..solvers.algebraic.pattern import (
    count_squares,
    largest_component,
    observed_blocks,
    whole_fibres,
)
from ..solvers.algebraic.pencil import Grouping, all_groupings
from .hosting import merged, rank_of
from .sufficient_conditions import complete_proof, is_definite

_BLOCKS_TRIED = 4


def sampled_proofs(factors: Factors, mask: Array, tolerance: float) -> Iterator[str]:
    """The conditions of Sørensen and De Lathauwer (2019) that the observed fibres meet."""
    shape, rank, margin = [f.shape[1] for f in factors], len(factors[0]), 100 * tolerance
    if rank == 1 and _grows(factors, mask, _strongest_entry(factors, mask)):
        yield "a single term, which the observed entries connect"
    for grouping, fibres in whole_fibres(mask, shape, all_groupings(mask.ndim)):
        first, second = (outer_lines([factors[mode] for mode in group]) for group in grouping[:2])
        third = merged([factors[mode] for mode in grouping[2]])
        unmixes = rank_of(third, margin) == rank and _completes(first, second, fibres, margin)
        if unmixes and _observed_minors_independent(first, second, fibres, margin):
            yield (
                "the factor along the fibres has full column rank, so has the compound matrix of "
                "the observed 2×2 patterns, and the fibres connect each component"
            )
        blocks = observed_blocks(fibres)
        blocks.sort(key=lambda block: -prod(min(len(side), rank) for side in block))
        for rows, columns in blocks[:_BLOCKS_TRIED]:
            block = first[:, rows], second[:, columns], third
            proof = _block_proof(block, tolerance)
            if proof and (
                unmixes or _grows(factors, mask, _rows_fixed(block, rows, columns, grouping, shape))
            ):
                yield f"a wholly observed subtensor is unique, and fixes the other rows: {proof}"


def _block_proof(block: Factors, tolerance: float) -> str | None:
    norms = [np.linalg.norm(lines, axis=1, keepdims=True) for lines in block]
    weakest = min(norm.min() for norm in norms)
    if weakest < tolerance**0.5:
        return None
    unit = tuple(lines / norm for lines, norm in zip(block, norms, strict=True))
    return complete_proof(unit, tolerance / weakest)


def _observed_minors_independent(first: Array, second: Array, fibres: Array, margin: float) -> bool:
    rank = len(first)
    if rank == 1 or compound_obstacle(count_squares(fibres), rank):
        return False
    minors = Minors(first.T[:, None] * second.T, fibres, np.random.default_rng(0))
    pairs = minors.upper[0] < minors.upper[1]
    return is_definite(minors.gram()[np.ix_(pairs, pairs)], margin)


def _completes(first: Array, second: Array, fibres: Array, margin: float) -> bool:
    """Whether each term's nonzero entries are connected, and meet every other row and column."""
    for rows, columns in zip(abs(first) > margin, abs(second) > margin, strict=True):
        linked_rows, linked_columns = largest_component(fibres & np.outer(rows, columns))
        if (linked_rows != rows).any() or (linked_columns != columns).any():
            return False
        if not (fibres[:, columns].any(axis=1).all() and fibres[rows].any(axis=0).all()):
            return False
    return True


def _strongest_entry(factors: Factors, mask: Array) -> list[Array]:
    sizes = abs(full(factors) * mask)
    entry = np.unravel_index(sizes.argmax(), sizes.shape)
    return [np.arange(size) == index for size, index in zip(sizes.shape, entry, strict=True)]


def _rows_fixed(
    block: Factors, rows: Array, columns: Array, grouping: Grouping, shape: Sequence[int]
) -> list[Array]:
    """For each mode, the rows that a unique block fixes."""
    known = [np.ones(size, bool) for size in shape]
    for part, positions, group in zip(block, (rows, columns), grouping, strict=False):
        try:
            found = split_part(part, positions, [shape[mode] for mode in group])
        except ConditionError:
            return [np.zeros(size, bool) for size in shape]
        for mode, lines in zip(group, found, strict=True):
            known[mode] = lines.any(axis=0)
    return known


def _grows(factors: Factors, mask: Array, known: list[Array]) -> bool:
    """Whether linear equations lead from the known rows to all the others."""
    while not all(rows.all() for rows in known):
        before = sum(map(np.count_nonzero, known))
        for mode in range(mask.ndim):
            fixed = [lines * rows for lines, rows in zip(factors, known, strict=True)]
            firm = firmness(row_grams(mask, fixed, mode), factors, mode)
            known[mode] = known[mode] | (firm > 1e-12)
        if sum(map(np.count_nonzero, known)) == before:
            return False
    return True
