"""Which axis of a matrix is the emission: light leaves at longer wavelengths than it came."""

import numpy as np

from .formats import Matrix

_RAYLEIGH_REACH = 25
_ENOUGH_CELLS = 30


def emission_in_rows(matrix: Matrix) -> bool | None:
    """None where the evidence is weak or contradicts itself."""
    if matrix.emission_in_rows is not None:
        return matrix.emission_in_rows
    by_signal, by_area = _by_signal(matrix), _by_area(matrix)
    if by_signal is None:
        return _by_ranges(matrix) if by_area is None else by_area
    return by_signal if by_area in (None, by_signal) else None


def _by_signal(matrix: Matrix) -> bool | None:
    """Where the axes overlap, fluorescence and Raman scatter lie on one side of the diagonal."""
    rows, columns = matrix.rows, matrix.columns
    down = (rows >= columns[0]) & (rows <= columns[-1])
    across = (columns >= rows[0]) & (columns <= rows[-1])
    values, shifts = matrix.values[down][:, across], rows[down, None] - columns[across]
    sides = [values[(sign * shifts > _RAYLEIGH_REACH) & ~np.isnan(values)] for sign in (1, -1)]
    if min(map(len, sides)) < _ENOUGH_CELLS:
        return None if max(map(len, sides)) < 10 * _ENOUGH_CELLS else len(sides[0]) > len(sides[1])
    peak = max(np.abs(side).max() for side in sides) or 1
    ours, theirs = (np.std(side / peak) for side in sides)
    return None if max(ours, theirs) <= 2 * min(ours, theirs) else bool(ours > theirs)


def _by_area(matrix: Matrix) -> bool | None:
    """Nobody spends four fifths of a measurement where no fluorescence can be."""
    share = np.mean(matrix.rows[:, None] > matrix.columns)
    return None if 0.2 < share < 0.8 else bool(share > 0.5)


def _by_ranges(matrix: Matrix) -> bool | None:
    """The emission starts no earlier than the excitation, ends later, and is no coarser."""
    for emission, excitation in ((matrix.rows, matrix.columns), (matrix.columns, matrix.rows)):
        later = emission[0] >= excitation[0] and emission[-1] > excitation[-1]
        if later and np.ptp(emission) * len(excitation) <= 1.1 * np.ptp(excitation) * len(emission):
            return emission is matrix.rows
    return None
