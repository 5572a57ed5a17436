"""Scores of new samples in a fitted CP model."""

from typing import Any

import numpy as np

from tensorcore_backends import Array, Precision, backend_of

from ..algebra.arrays import DTYPES, Factors
from ..algebra.equations import NormalEquations
from ..algebra.operands import as_array, is_labelled, on_host, placed_like, working_dtype
from ..constraints.binding import bind, from_row_constraints, parse
from ..constraints.rule import Rule
from ..data import coordinate_intake
from ..data.form import DataForm
from ..data.intake import prepare, read_any_source, read_source
from ..data.source import Source
from ..errors import check_mode
from ..models import CP, Model
from .delivery import deliver
from .loss_setup import check_loss, fitted_to, kept_nonnegative, loss_of
from .loss_transform import scores_under
from .options import computing

UPDATES = 2000
"""A limit on the updates of the scores; they stop once they no longer change."""


def transform(
    model: CP,
    new_data: Any,
    mode: int | str,
    *,
    constraints: Any = "fitted",
    loss: Any = "fitted",
    entry_weights: Any = None,
    backend: str | None = None,
    device: Any = None,
    precision: Precision = "highest",
) -> Array:
    """See `CP.transform`."""
    mode = check_mode(mode, len(model.shape), model.labels)
    source = _new_samples(model, new_data, mode, entry_weights)
    if isinstance(constraints, str) and constraints == "fitted":
        given = from_row_constraints(model.row_constraints.get(mode, ()))
    else:
        given = parse(constraints, 1, None)[0]
    loss = loss_of(model) if isinstance(loss, str) and loss == "fitted" else check_loss(loss)
    weights, matrices = on_host((model.weights, model.factors))
    rows = source.shape[mode]
    lines = [matrix.T[None] for matrix in matrices]
    lines[mode] = np.zeros((1, model.rank, rows))
    double = DTYPES[2 * source.dtype.startswith("complex") + 1]
    working = source if loss is None else source._replace(dtype=double)
    with computing(working, backend, device, precision) as (chosen, place):
        prepared = prepare(working, chosen, place, model.rank)
        if loss is not None:
            loss, prepared, probe = fitted_to(loss, prepared)
            given = tuple(kept_nonnegative([given])[0]) if loss.positive else given
        form, unit, weight_unit = prepared
        [bound] = bind([given], [rows], [model.rank], double, unit, weight_unit=weight_unit)
        # Where the fit kept the scores' scale it penalized them as they are; else with the weights.
        sizes = np.ones(model.rank) if bound.traits.fixes_scale else np.abs(weights)
        live = sizes > 0
        other = mode - 1
        lines[other] = lines[other] * (weights / np.where(live, sizes, 1))[:, None]
        scale = bound.unit if bound.traits.fixes_scale else unit
        lines[other] = lines[other] * (scale / unit)
        point = placed_like(tuple(line.astype(double) for line in lines), form.template)
        equations = on_host(backend_of(form.template).compile(_equations)(form, point, mode))
        scores = _solve(bound.rule, equations)
        if loss is not None:
            lines[mode] = scores if loss.aims_at_x else lines[mode]
            scores = scores_under(loss, form, probe, tuple(lines), mode, bound.rule)
        return deliver(source, (scores[0] * scale / np.where(live, sizes, np.inf)[:, None]).T)


def _new_samples(model: CP, new_data: Any, mode: int, entry_weights: Any) -> Source:
    if is_labelled(new_data) and model.labels:
        new_data = like_the_model(new_data, model, mode)
    listed = coordinate_intake.recognize(new_data.data if is_labelled(new_data) else new_data)
    sample = as_array("new_data", new_data) if listed is None else listed.sample
    dtype = working_dtype(sample, *model.factors)
    if listed is None:
        source = read_source(new_data, entry_weights, dtype)
    else:
        source = read_any_source(new_data, entry_weights, dtype, None)
    given, fitted = list(source.shape), list(model.shape)
    if given[:mode] + given[mode + 1 :] != fitted[:mode] + fitted[mode + 1 :] or len(given) != len(
        fitted
    ):
        raise ValueError(
            f"new_data has shape {source.shape}, but must match the model's {model.shape} in every "
            f"mode but {mode}; give a single sample an axis of length 1"
        )
    return source


def like_the_model(new_data: Any, model: Model, mode: int) -> Any:
    """Labelled data with their modes and axis values in the model's order."""
    labels = model.labels or {}
    axes = {
        name: values
        for position, (name, values) in enumerate(labels.items())
        if position != mode and values is not None and name in new_data.indexes
    }
    try:
        return new_data.transpose(*labels).sel(axes)
    except (KeyError, ValueError) as error:
        raise ValueError(f"the labels of new_data do not match the model's: {error}") from error


def _equations(data: DataForm, point: Factors, mode: int) -> NormalEquations:
    return dict(data.cp_equations(point))[mode]


def _solve(rule: Rule, equations: NormalEquations) -> Array:
    scores, memory = rule.begin(equations.minimize(np.zeros_like(equations.rhs)))
    for _ in range(UPDATES):
        previous = scores
        scores, memory = rule.update(equations, scores, memory)
        if np.abs(scores - previous).max() <= 1e-13 * np.abs(scores).max():
            break
    return scores
