"""Starts for CP models that suit the constraints: unconstrained models adapted, or random ones."""

from collections.abc import Sequence

import numpy as np

from tensorcore_backends import Array

from ..algebra.arrays import Factors, gram, product, squared_norms, unit_lines
from ..algebra.equations import damped
from ..algebra.operands import on_host
from ..constraints.binding import BoundMode
from ..constraints.rule import Free
from ..constraints.simplex import Simplex
from .starts import balance, normal


def align(factors: Factors, modes: Sequence[BoundMode]) -> tuple[Factors, Array]:
    """The models in the order and signs that are nearest to feasible, and how near that is.

    Nearness is the lowest cosine between a component and its projection.
    """
    if any(mode.traits.by_position for mode in modes):
        factors = _reordered(factors, modes)
    kept, flipped = (
        np.array([_cosines(sign * f, mode) for f, mode in zip(factors, modes, strict=True)])
        for sign in (1, -1)
    )
    signs = np.where(flipped > kept, -1, 1)
    # The signs of a component must multiply to one; the mode that cares least makes them.
    giving_way = np.abs(kept - flipped).argmin(axis=0) == np.arange(len(modes))[:, None, None]
    signs = np.where(giving_way, signs * signs.prod(axis=0), signs)
    cosines = np.where(signs > 0, kept, flipped)
    signed = tuple(factor * sign[..., None] for factor, sign in zip(factors, signs, strict=True))
    scaled = share_scale(signed, modes)
    for position, mode in enumerate(modes):
        if isinstance(mode.structure, Simplex):  # only at their lengths can its lines be feasible
            lines = scaled[position]
            cosines[position] = np.vecdot(unit_lines(lines), unit_lines(project(lines, mode)))
    return scaled, cosines.prod(axis=0).min(axis=1)


def random_point(
    rng: np.random.Generator,
    norms: Array,
    rank: int,
    shape: Sequence[int],
    complex_: bool,
    modes: Sequence[BoundMode],
) -> Factors:
    """One model for each of the given squared norms, positive in the modes that must be."""
    drawn = (normal(rng, (len(norms), rank, rows), complex_) for rows in shape)
    signed = zip(drawn, modes, strict=True)
    factors = tuple(np.abs(f).astype(f.dtype) if _wants_positive(m) else f for f, m in signed)
    present = product([gram(factor) for factor in factors]).real.sum(axis=(1, 2))
    scale = (norms / present)[:, None, None] ** (0.5 / len(factors))
    return share_scale(balance(tuple(factor * scale for factor in factors)), modes)


def _wants_positive(mode: BoundMode) -> bool:
    return mode.terms.lower >= 0 or (mode.traits.fixes_sign and mode.traits.pins_scale)


def share_scale(factors: Factors, modes: Sequence[BoundMode]) -> Factors:
    """The same models, with their scale in the modes that the constraints leave it to."""
    pinned = [mode.traits.pins_scale for mode in modes]
    carriers = [m for m, mode in enumerate(modes) if mode.traits.penalized and not pinned[m]]
    carriers = carriers or [m for m in range(len(modes)) if not pinned[m]]
    if len(carriers) in (0, len(modes)):
        return factors
    size = product([np.sqrt(squared_norms(factor)) for factor in factors])[..., None]
    lines = [unit_lines(factor) for factor in factors]
    for position in np.flatnonzero(pinned).tolist():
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
    if isinstance(mode.structure, Simplex):  # there they would crawl to this least-squares solution
        sums = np.linalg.solve(damped(gram(lines)), lines.sum(axis=2, keepdims=True))
        if (sums > 0).all():
            return sums
    for _ in range(20):
        along = np.vecdot(lines, project(scale * lines, mode)).real[..., None]
        scale = np.where(along > 0, along, scale)
    return scale


def _cosines(factor: Array, mode: BoundMode) -> Array:
    if isinstance(mode.rule, Free):
        return np.ones(factor.shape[:2])
    lines = unit_lines(factor)
    return np.vecdot(lines, unit_lines(project(lines, mode))).real


def _reordered(factors: Factors, modes: Sequence[BoundMode]) -> Factors:
    from scipy.optimize import linear_sum_assignment

    members, rank, _ = factors[0].shape
    positions = np.arange(rank)
    suitability = np.ones((members, rank, rank))
    for factor, mode in zip(factors, modes, strict=True):
        for shift in range(rank * mode.traits.by_position):
            components = np.roll(positions, shift)
            lines = factor[:, components]
            best = np.maximum(_cosines(lines, mode), _cosines(-lines, mode))
            suitability[:, positions, components] *= best
    order = np.array([linear_sum_assignment(table, maximize=True)[1] for table in suitability])
    return tuple(np.take_along_axis(factor, order[..., None], axis=1) for factor in factors)
