"""Scores of new slices in a fitted PARAFAC2 model."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from tensorcore_backends import Array, Precision

from ..algebra.arrays import Factors, squared_norms
from ..algebra.operands import moved_to, working_dtype
from ..constraints.binding import BoundMode, bind, from_row_constraints, parse
from ..data.slice_intake import Ragged, prepare_slices, read_slices
from ..models import Parafac2
from ..solvers import ALS
from ..solvers.outcome import Ending
from ..solvers.parafac2_problem import Parafac2Problem
from .delivery import deliver
from .job import Job
from .options import check_options, computing
from .parafac2_result import lines_of, point_near, slice_phases
from .parafac2_signs import EVERY_PATTERN_UP_TO, scores_only, with_best_signs

TOLERANCE = 1e-12


def transform(
    model: Parafac2,
    new_slices: Any,
    *,
    constraints: Any = "fitted",
    backend: str | None = None,
    device: Any = None,
    precision: Precision = "highest",
) -> Array:
    """See `Parafac2.transform`."""
    ragged = _new_slices(model, new_slices)
    source, count = ragged.source, len(ragged.lengths)
    fitted = isinstance(constraints, str) and constraints == "fitted"
    given = from_row_constraints(model.score_constraints) if fitted else parse(constraints, 1)[0]
    known, mixing, loadings, _ = point_near(lines_of(model, max(model.shape[1], model.rank)))
    options = check_options((Parafac2,), precision=precision, progress=False)
    with computing(source, backend, device, precision) as place:
        data, prepared = prepare_slices(ragged, *place, model.rank)
        [bound] = bind([given], [count], [model.rank], source.dtype, prepared.unit)
        scale = bound.unit if bound.traits.fixes_scale else prepared.unit
        problem = Parafac2Problem(data, scores_only(moved_to(bound.rule, data.template)))
        job = Job[Parafac2]("transform", prepared, problem, options, _no_models, (TOLERANCE, 0))
        typical = np.sqrt(squared_norms(known / scale) / known.shape[2])[..., None]
        bases = np.zeros((1, count, model.rank, data.shape[1]))
        start = typical.repeat(count, axis=2), mixing * (scale / prepared.unit), loadings, bases
        scores = _solve(job, problem, start) * scale
        return deliver(source, _signed(scores, known[0], bound).T)


def _new_slices(model: Parafac2, new_slices: Any) -> Ragged:
    source, lengths = read_slices(new_slices, least_rows=model.rank)
    if source.shape[2] != model.shape[2]:
        raise ValueError(
            f"the new slices have {source.shape[2]} columns but the model has {model.shape[2]}"
        )
    if source.labels and model.labels:
        given, fitted = (list(labels.values())[2] for labels in (source.labels, model.labels))
        if given is not None and fitted is not None and not np.array_equal(given, fitted):
            raise ValueError("the column labels of the new slices do not match the model's")
    return Ragged(source._replace(dtype=working_dtype(source.array, model.loadings)), lengths)


def _no_models(endings: Sequence[Ending]) -> list[Parafac2]:
    """Only the scores are wanted of this job."""
    return []


def _solve(job: Job[Parafac2], problem: Parafac2Problem, point: Factors) -> Array:
    rank = point[0].shape[1]
    for _ in range(2 if rank <= EVERY_PATTERN_UP_TO else rank):
        point, changed = with_best_signs(job, problem, point, sweeps=ALS.patience - 1)
        if not changed:
            break
    return job.finish(ALS(), [Ending(0, point)], 1)[0].point[0][0]


def _signed(scores: Array, known: Array, bound: BoundMode) -> Array:
    """A slice's scores fit as well when all are negated: point them like the model's."""
    return scores if bound.traits.fixes_sign else scores * slice_phases(scores, known).conj()
