"""Turning an unconstrained CP model into a start that suits the constraints."""

from collections.abc import Sequence

import numpy as np

from tensorcore_backends import Array

from ..algebra.arrays import Factors, product, squared_norms, unit_lines
from ..algebra.operands import on_host
from ..constraints.binding import BoundMode


def align(factors: Factors, modes: Sequence[BoundMode]) -> tuple[Factors, float]:
    """The model in the order and signs that are nearest to feasible, and how near that is.

    Nearness is the lowest cosine between a component and its projection.
    """
    if any(mode.traits.by_position for mode in modes):
        factors = _reordered(factors, modes)
    kept, flipped = (
        np.array(
            [_cosines(sign * factor, mode) for factor, mode in zip(factors, modes, strict=True)]
        )
        for sign in (1, -1)
    )
    signs = np.where(flipped > kept, -1, 1)
    # The signs of a component must multiply to one; the mode that cares least makes them.
    giving_way = np.abs(kept - flipped).argmin(axis=0), np.arange(kept.shape[1])
    signs[giving_way] *= signs.prod(axis=0)
    nearness = np.where(signs > 0, kept, flipped).prod(axis=0).min()
    signed = tuple(factor * sign[:, None] for factor, sign in zip(factors, signs, strict=True))
    return share_scale(signed, modes), float(nearness)


def share_scale(factors: Factors, modes: Sequence[BoundMode]) -> Factors:
    """The same models, with their scale in the modes that the constraints leave it to."""
    pinned = [mode.traits.pins_scale for mode in modes]
    carriers = [m for m, mode in enumerate(modes) if mode.traits.penalized and not pinned[m]]
    carriers = carriers or [m for m in range(len(modes)) if not pinned[m]]
    if len(carriers) in (0, len(modes)):
        return factors
    size = product([np.sqrt(squared_norms(factor)) for factor in factors])[..., None]
    lines = [unit_lines(factor) for factor in factors]
    for position in np.flatnonzero(pinned):
        scale = pinned_scale(lines[position], modes[position])
        lines[position], size = lines[position] * scale, size / scale
    return tuple(
        line * size ** (1 / len(carriers)) if position in carriers else line
        for position, line in enumerate(lines)
    )


def project(factor: Array, mode: BoundMode) -> Array:
    """The nearest feasible factor, on the host."""
    return on_host(mode.rule).begin(factor)[0]


def pinned_scale(lines: Array, mode: BoundMode) -> Array:
    """The lengths at which unit lines are nearest to feasible, by alternating projections."""
    scale = np.ones((*lines.shape[:2], 1))
    for _ in range(20):
        along = np.vecdot(lines, project(scale * lines, mode)).real[..., None]
        scale = np.where(along > 0, along, scale)
    return scale


def _cosines(factor: Array, mode: BoundMode) -> Array:
    if not (mode.traits.fixes_sign or mode.traits.by_position):
        return np.ones(factor.shape[1])
    lines = unit_lines(factor)
    return np.vecdot(lines, unit_lines(project(lines, mode))).real[0]


def _reordered(factors: Factors, modes: Sequence[BoundMode]) -> Factors:
    from scipy.optimize import linear_sum_assignment

    rank = factors[0].shape[1]
    positions = np.arange(rank)
    suitability = np.ones((rank, rank))
    for factor, mode in zip(factors, modes, strict=True):
        for shift in range(rank * mode.traits.by_position):
            components = np.roll(positions, shift)
            lines = factor[:, components]
            best = np.maximum(_cosines(lines, mode), _cosines(-lines, mode))
            suitability[positions, components] *= best
    order = linear_sum_assignment(suitability, maximize=True)[1]
    return tuple(factor[:, order] for factor in factors)
