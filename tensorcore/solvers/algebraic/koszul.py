"""No factor of full column rank: a Koszul flattening restores the slices that are lacking.

The flattening maps ω ⊗ β to Σ ⟨β, c_r⟩ (ω ∧ a_r) ⊗ b_r, for forms ω of degree p on q dimensions of
the first mode. Each term adds C(q − 1, p) to its rank. Where those ranks add up, its range holds
every (ω ∧ a_r) ⊗ b_r: linear equations for the span of the a_r ⊗ b_r, which is a tensor whose
third factor has full column rank (after Kothari, Moitra and Wein, 2024).
"""

from functools import lru_cache
from itertools import combinations
from math import comb
from typing import NamedTuple

import numpy as np

from tensorcore_backends import Array

from ...algebra.arrays import Factors
from .closing import full
from .compound import compound_cost, compound_factors, compound_obstacle
from .settings import ConditionError
from .subspaces import null_lines, remaining_factor

MAX_SIDE = 1500
_MAX_DIMENSIONS = 10
_SMALL_SIDE = 150
_DEFICIENT = "the Koszul flattening has too low a rank: the rank is too high, for the shape or data"
_AMBIGUOUS = "the Koszul flattening leaves too large a span: the rank is too high for the shape"


class Flattening(NamedTuple):
    side: int
    dimensions: int
    degree: int


@lru_cache(maxsize=1024)
def flattenings(shape: tuple[int, ...], rank: int) -> list[Flattening]:
    """Those that have room for the rank and give enough equations, the most promising first."""
    rows, columns, slices = shape
    found = []
    for q in range(3, min(rows, _MAX_DIMENSIONS) + 1):
        for p in range(1, q - 1):
            needed = rank * comb(q - 1, p)
            height, width = comb(q, p + 1) * columns, comb(q, p) * slices
            solvable = (height - needed) * comb(q, p) >= q * columns - rank > 0
            if needed <= width and solvable and comb(q, 2) * comb(columns, 2) >= comb(rank, 2):
                found.append((needed / min(height, width), Flattening(max(height, width), q, p)))
    # Among the cheap ones, room to spare makes for accuracy.
    found.sort(key=lambda entry: (max(entry[1].side, _SMALL_SIDE), entry[0]))
    return [flattening for _, flattening in found]


def koszul_obstacle(shape: tuple[int, ...], rank: int) -> str | None:
    options = flattenings(shape, rank)
    if not options:
        return "no Koszul flattening has room for the rank"
    if options[0].side > MAX_SIDE:
        return f"a Koszul flattening of side {options[0].side} is beyond the size limit, {MAX_SIDE}"
    return compound_obstacle(comb(rank, 2), rank)


def koszul_cost(shape: tuple[int, ...], rank: int) -> float:
    side, dimensions, _ = flattenings(shape, rank)[0]
    return 40 * side**3 + compound_cost(dimensions, shape[1], rank)


def koszul_factors(core: Array, rank: int, rng: np.random.Generator) -> Factors:
    """The factors of a complete tensor whose first mode is ordered by strength."""
    _, dimensions, degree = _generic_flattening(core.shape, rank)
    part = core[:dimensions]
    span = _rank_one_span(part, rank, degree)
    first, second, _ = compound_factors(span, rank, rng)
    third = remaining_factor(part, first, second)
    return remaining_factor(core.transpose(1, 2, 0), second, third), second, third


@lru_cache(maxsize=256)
def _generic_flattening(shape: tuple[int, ...], rank: int) -> Flattening:
    """The first that works on a random tensor: counts promise too much, and noise hides that."""
    rng = np.random.default_rng(0)
    tensor = full([rng.standard_normal((rank, size)) for size in shape])
    for option in [option for option in flattenings(shape, rank) if option.side <= MAX_SIDE][:4]:
        try:
            _rank_one_span(tensor[: option.dimensions], rank, option.degree)
        except ConditionError:
            continue
        return option
    raise ConditionError(_AMBIGUOUS)


def _rank_one_span(core: Array, rank: int, degree: int) -> Array:
    """A (rows, columns, rank) basis of the matrices a_r b_rᵀ."""
    rows, columns, _ = core.shape
    wedge = _wedge(rows, degree)
    height = len(wedge) * columns
    flattening = np.tensordot(wedge, core, 1).transpose(0, 2, 1, 3).reshape(height, -1)
    normals = null_lines(flattening.T, height - rank * comb(rows - 1, degree), _DEFICIENT)
    equations = np.tensordot(normals.reshape(-1, len(wedge), columns), wedge, (1, 0))
    equations = equations.transpose(0, 2, 3, 1).reshape(-1, rows * columns)
    return null_lines(equations, rank, _AMBIGUOUS).T.reshape(rows, columns, rank)


def _wedge(dimensions: int, degree: int) -> Array:
    """Entry (T, S, i) is the coefficient of the basis form e_T in e_i ∧ e_S."""
    sources = {subset: n for n, subset in enumerate(combinations(range(dimensions), degree))}
    targets = list(combinations(range(dimensions), degree + 1))
    table = np.zeros((len(targets), len(sources), dimensions))
    for row, target in enumerate(targets):
        for place, index in enumerate(target):
            table[row, sources[target[:place] + target[place + 1 :]], index] = (-1) ** place
    return table
