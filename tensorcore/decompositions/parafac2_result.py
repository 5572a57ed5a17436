"""Between a solver's points and PARAFAC2 models in their standard form, on the host."""

from collections.abc import Sequence

import numpy as np

from tensorcore_backends import Array

from ..algebra.arrays import Factors, adjoint
from ..algebra.operands import on_host
from ..algebra.subspace import leading_phases, phases_of
from ..constraints.ball import norms
from ..constraints.binding import BoundMode
from ..constraints.orthogonal import polar
from ..constraints.rule import Free
from ..data.slice_intake import Ragged
from ..models import Parafac2
from ..solvers.outcome import Ending
from ..solvers.parafac2_problem import factors_of, nearest_bases
from ..solvers.parafac2_splitting import Split
from .delivery import deliver, parameters_of


def is_split(point: Factors) -> bool:
    return len(point) == len(Split._fields)


def build_parafac2s(
    ragged: Ragged, modes: Sequence[BoundMode], unit: float, endings: Sequence[Ending]
) -> list[Parafac2]:
    return [_build(ragged, modes, unit, ending) for ending in endings]


def _build(ragged: Ragged, modes: Sequence[BoundMode], unit: float, ending: Ending) -> Parafac2:
    point = on_host(ending.point)
    factors = Split(*point).factors if is_split(point) else _unpadded(point, ragged)
    sizes = [norms(part) for part in point[:3]]
    scores, profiles, loadings = with_signs(_with_scale(factors, sizes, modes, unit), modes)
    if not any(mode.traits.fixes_order for mode in modes):
        order = np.argsort(-np.prod(sizes, axis=0).ravel(), kind="stable")
        scores, profiles, loadings = scores[:, order], profiles[:, :, order], loadings[:, order]
    trimmed = tuple(lines.T[:rows] for lines, rows in zip(profiles[0], ragged.lengths, strict=True))
    remembered = ending._replace(memory=ending.memory and (ending.memory[0], ending.memory[2]))
    [parameters] = parameters_of(
        {0: modes[0], 2: modes[2]}, (scores.mT, None, loadings.mT), [remembered]
    )
    return Parafac2(
        *deliver(ragged.source, (scores[0].T, trimmed, loadings[0].T)),
        labels=ragged.source.labels,
        parameters=parameters,
        score_constraints=modes[0].row_constraints,
    )


def _unpadded(point: Factors, ragged: Ragged) -> Factors:
    """The factors. A direction that the data leave open may have strayed into the padding."""
    bases = point[3]
    inside = np.arange(bases.shape[3]) < ragged.spans(bases.shape[2])[:, None, None]
    return factors_of((*point[:3], polar(bases * inside) if (bases * ~inside).any() else bases))


def _with_scale(
    factors: Factors, sizes: Sequence[Array], modes: Sequence[BoundMode], unit: float
) -> Factors:
    """In the caller's units, with the components' sizes in the first mode that may take them."""
    scales = [
        np.full(size.shape, mode.unit) if mode.traits.fixes_scale else 1 / np.where(size, size, 1)
        for size, mode in zip(sizes, modes, strict=True)
    ]
    carrier = min(range(3), key=lambda position: modes[position].traits.fixes_scale)
    scales[carrier] = unit / scales[carrier - 1] / scales[carrier - 2]
    return tuple(factor * scale for factor, scale in zip(factors, scales, strict=True))


def with_signs(factors: Factors, modes: Sequence[BoundMode]) -> Factors:
    """One model's factors, with the signs or phases that its constraints leave open resolved.

    The slices' scores point the same way, each component's have a positive sum, and the largest
    entry of each loading is positive. The profiles compensate, or else the scores.
    """
    scores, profiles, loadings = factors
    free_scores, free_profiles, free_loadings = (not mode.traits.fixes_sign for mode in modes)
    if free_profiles and isinstance(modes[0].rule, Free):
        phases = slice_phases(scores[0], scores[0])
        scores, profiles = scores * phases.conj(), profiles * phases[:, None, None]
    if free_loadings and (free_profiles or free_scores):
        phases = leading_phases(loadings)
        loadings = loadings * phases.conj()
        if free_profiles:
            profiles = profiles * phases
        else:
            scores = scores * phases
    if free_scores and free_profiles:
        phases = phases_of(scores.sum(axis=2, keepdims=True))
        scores, profiles = scores * phases.conj(), profiles * phases
    return scores, profiles, loadings


def slice_phases(scores: Array, reference: Array) -> Array:
    """Each slice's sign or phase along the main direction of the (rank, slices) `reference`."""
    peaks = np.abs(reference).max(axis=1, keepdims=True)
    peaks = np.where(peaks, peaks, 1)
    direction = np.linalg.svd(reference / peaks, full_matrices=False)[0][:, 0]
    direction = direction * phases_of((direction.conj() @ (reference / peaks)).sum())
    return phases_of(direction.conj() @ (scores / peaks))


def point_near(factors: Factors) -> Factors:
    """A point of `Parafac2Problem` with about these factors: the same, if they are a fit's."""
    scores, profiles, loadings = factors
    # A slice shorter than the rank has only a part of the cross-product.
    fullest = np.sum(np.abs(profiles[0]).any(axis=1), axis=1).argmax()
    mixing = profiles[:, fullest] @ adjoint(polar(profiles[:, fullest]))
    return scores, mixing, loadings, nearest_bases(mixing, profiles)


def lines_of(model: Parafac2, rows: int) -> Factors:
    """A model's factors as a solver holds them, with the profiles padded to `rows`."""
    scores, profiles, loadings = on_host(tuple(model))
    if not all(np.isfinite(array).all() for array in (scores, loadings, *profiles)):
        raise ValueError("the model holds NaN or infinity; give a finite model")
    padded = np.stack([np.pad(p.T, ((0, 0), (0, rows - len(p)))) for p in profiles])
    return scores.T[None], padded[None], loadings.T[None]
