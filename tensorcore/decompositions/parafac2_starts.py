"""Unconstrained PARAFAC2 points, made into starts for a constrained fit."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from tensorcore_backends import Array, namespace

from ..algebra.arrays import Factors
from ..algebra.operands import on_host
from ..algebra.subspace import phases_of
from ..constraints.binding import BoundMode
from ..constraints.rule import Free
from ..data.slices import Slices
from ..solvers.alignment import align
from ..solvers.parafac2_problem import factors_of
from ..solvers.parafac2_splitting import Split
from .parafac2_result import point_near, with_signs


def adapted(point: Factors, modes: Sequence[BoundMode]) -> Factors:
    """The point in the order, signs and scale that suit the constraints."""
    scores_mode, profile_mode, loadings_mode = modes
    if point[3].any():
        point = point_near(with_signs(factors_of(point), list(map(_unsigned, modes))))
    # The profiles' constraints say nothing about the small matrix that mixes them.
    mixing_mode = replace(_unsigned(profile_mode), rule=Free())
    (scores, *rest), _ = align(point[:3], (scores_mode, mixing_mode, loadings_mode))
    return np.abs(scores) if scores_mode.terms.lower >= 0 else scores, *rest, point[3]


def split_at(point: Factors, modes: Sequence[BoundMode], data: Slices) -> Factors:
    """The point of a `SplitProblem`, whose profiles have constraints of their own."""
    scores, profiles, loadings = factors_of(point)
    if data.missing is not None and profiles.any():
        scores, profiles = _with_short_slices_spread(scores, profiles, data.values)
        point = point_near((scores, profiles, loadings))
    if modes[1].traits.fixes_sign and profiles.any():
        signs = phases_of(np.sum(profiles**3, axis=3, keepdims=True))
        profiles = profiles * signs
        if not modes[0].traits.fixes_sign:
            scores = scores * signs[..., 0].mT
        point = point_near((scores, profiles, loadings))
    return tuple(Split.at(point, profiles))


def _with_short_slices_spread(scores: Array, profiles: Array, values: Array) -> tuple[Array, Array]:
    """For slices shorter than the rank, typical scores, and profiles in the added rows.

    Their free fit is arbitrary, and would pull the cross-product away from the others'.
    """
    rank = scores.shape[1]
    lengths = on_host(namespace(values).any(values != 0, axis=2)).sum(axis=1)
    short = np.flatnonzero(lengths < rank)
    if len(short) in (0, len(lengths)):
        return scores, profiles
    scores, profiles = scores.copy(), profiles.copy()
    typical = np.median(np.abs(np.delete(scores, short, axis=2)), axis=2)
    sizes = np.linalg.norm(profiles[0, lengths.argmax()], axis=1)
    for k in short:
        scores[..., k] = typical
        profiles[0, k] = sizes[:, None] * np.eye(rank, profiles.shape[3], lengths[k])
    return scores, profiles


def _unsigned(mode: BoundMode) -> BoundMode:
    """The mode, as if its constraints said nothing of signs and order."""
    return replace(mode, traits=mode.traits._replace(fixes_sign=False, by_position=False))
