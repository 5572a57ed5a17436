"""Rough Poisson fits of a small tensor, many at once, by expectation-maximization with momentum.

A step needs one division for each entry and no logarithm, so it costs far less than a Newton sweep.
"""

import numpy as np

from tensorcore_backends import Array

from ..algebra.arrays import Factors, outer_lines
from ..algebra.dimension_tree import balanced_cut

MOMENTUM = 0.85
CALM = 3
"""The steps without momentum at either end."""
FLOOR = 1e-6
"""Relative to an even spread. An entry that reached zero could never grow again."""


def improved(counts: Array, point: Factors, steps: int) -> tuple[Factors, Array]:
    """The members after so many steps, and their losses, which are infinite where they failed."""
    cut = balanced_cut(counts.shape)
    matrix = counts.reshape(np.prod(counts.shape[:cut]), -1)
    point = previous = tuple(factor.astype(counts.dtype) for factor in point)
    for step in range(steps):
        point = plain = _step(matrix, point, cut)
        if CALM <= step < steps - CALM:
            pairs = zip(plain, previous, strict=True)
            point = tuple(new * np.clip(new / old, 0.5, 2) ** MOMENTUM for new, old in pairs)
        previous = plain
    losses = [_loss(matrix, *halves) for halves in zip(*_halves(point, cut), strict=True)]
    return point, np.fmin(losses, np.inf)


def _halves(point: Factors, cut: int) -> tuple[Array, Array]:
    return outer_lines(point[:cut]), outer_lines(point[cut:])


def _step(matrix: Array, point: Factors, cut: int) -> Factors:
    """Each count is shared out among the components, whose margins are the new factors."""
    left, right = (half.copy() for half in _halves(point, cut))
    ratios = np.empty_like(matrix)
    for rows, columns in zip(left, right, strict=True):
        np.divide(matrix, np.matmul(rows.T, columns, out=ratios), out=ratios)
        by_row, by_column = columns @ ratios.T, rows @ ratios
        rows *= by_row
        columns *= by_column
    margins = [*_margins(left, point[:cut]), *_margins(right, point[cut:])]
    sizes = margins[0].sum(axis=2, keepdims=True)
    first, *others = (margin + FLOOR * (sizes + 1) / margin.shape[2] for margin in margins)
    return first, *(factor / factor.sum(axis=2, keepdims=True) for factor in others)


def _margins(joint: Array, factors: Factors) -> list[Array]:
    margins = []
    for factor in factors[:-1]:
        joint = joint.reshape(*factor.shape, -1)
        margins.append(joint @ np.ones(joint.shape[3], joint.dtype))
        joint = np.ones(joint.shape[2], joint.dtype) @ joint
    return [*margins, joint]


def _loss(matrix: Array, rows: Array, columns: Array) -> float:
    model = rows.T @ columns
    logs = np.log(matrix / model + np.finfo(matrix.dtype).tiny)
    return float(np.sum(model - matrix + matrix * logs, dtype=float))
