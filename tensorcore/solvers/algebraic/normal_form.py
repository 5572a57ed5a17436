"""One factor of full column rank, at ranks too high for the 2×2 minors.

The bilinear forms that vanish on the slices vanish at every (a_r, b_r). Multiplied by all monomials
in a of degree d − 1, they leave only the span of the a_r^d ⊗ b_r, which is a tensor with two
factors of full column rank (Telen and Vannieuwenhoven, 2022).
"""

from collections import Counter
from itertools import combinations_with_replacement, count
from math import comb

import numpy as np

from tensorcore_backends import Array

from ...algebra.arrays import Factors
from .eigenspaces import first_factor
from .pencil import split_rank_one
from .subspaces import null_lines, remaining_factor

MAX_UNKNOWNS = 1600
_DEFICIENT = "the data are rank-deficient: their slices span too few dimensions"
_AMBIGUOUS = "the normal form has more solutions than the rank: the decomposition may not be unique"


def normal_form_obstacle(shape: tuple[int, ...], rank: int) -> str | None:
    rows, columns, slices = shape
    if slices < rank or (rows - 1) * (columns - 1) < rank:
        return "a normal form needs rank ≤ fibre length and rank ≤ (rows − 1)(columns − 1)"
    if _unknowns(shape, _degree(shape, rank)) > MAX_UNKNOWNS:
        return f"the normal form is beyond the size limit, {MAX_UNKNOWNS} unknowns"
    return None


def normal_form_cost(shape: tuple[int, ...], rank: int) -> float:
    return 20 * _unknowns(shape, _degree(shape, rank)) ** 3


def normal_form_factors(core: Array, rank: int, rng: np.random.Generator) -> Factors:
    """The factors of a complete (rows, columns, rank) tensor."""
    rows, columns, _ = core.shape
    slices = core.reshape(-1, rank)
    forms = null_lines(slices.T, len(slices) - rank, _DEFICIENT).reshape(-1, rows, columns)
    shift = _shift(rows, _degree(core.shape, rank))
    multiples = np.tensordot(forms, shift, (1, 2)).transpose(0, 3, 2, 1)
    solutions = null_lines(multiples.reshape(-1, len(shift) * columns), rank, _AMBIGUOUS)
    # Indexed by solution, then by column and monomial of degree d − 1, then by row.
    pencil = np.tensordot(solutions.reshape(rank, -1, columns), shift, (1, 0))
    mixing = first_factor(pencil.reshape(rank, -1, rows), rng)
    unmixed = np.linalg.solve(mixing, pencil.reshape(rank, -1))
    second, _, first = split_rank_one(unmixed, pencil.shape[1:])
    return first, second, remaining_factor(core, first, second)


def _unknowns(shape: tuple[int, ...], degree: int) -> int:
    return comb(shape[0] + degree - 1, degree) * shape[1]


def _degree(shape: tuple[int, ...], rank: int) -> int:
    """The lowest degree that gives enough equations, or the first beyond the size limit."""
    rows, columns, _ = shape

    def suffices(degree: int) -> bool:
        equations = (rows * columns - rank) * comb(rows + degree - 2, degree - 1)
        return equations >= _unknowns(shape, degree) - rank

    return next(d for d in count(2) if suffices(d) or _unknowns(shape, d) > MAX_UNKNOWNS)


def _shift(variables: int, degree: int) -> Array:
    """Entry (M, m, i) is the coefficient of M in x_i m, for monomials scaled to be orthonormal."""
    lower = {
        m: n for n, m in enumerate(combinations_with_replacement(range(variables), degree - 1))
    }
    higher = list(combinations_with_replacement(range(variables), degree))
    table = np.zeros((len(higher), len(lower), variables))
    for row, monomial in enumerate(higher):
        for variable, power in Counter(monomial).items():
            place = monomial.index(variable)
            table[row, lower[monomial[:place] + monomial[place + 1 :]], variable] = power**0.5
    return table
