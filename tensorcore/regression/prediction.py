"""Between components on the host and the model that callers hold, and its use on new samples."""

from math import prod
from typing import Any

import numpy as np

from tensorcore_backends import Array

from ..algebra.operands import as_array, is_labelled, on_host
from ..data.source import Source
from ..decompositions.delivery import deliver
from ..decompositions.transform import like_the_model
from ..models import NPLSModel, Report
from .components import Components
from .holes import Patterns
from .samples import as_table, read_samples


def build_model(
    source: Source, fit: Components, responses: tuple[int, ...], report: Report
) -> NPLSModel:
    """`responses` is the shape of one sample's."""
    sample = source.shape[1:]
    arrays = {
        "x_mean": fit.x_mean.reshape(sample),
        "y_mean": fit.y_mean.reshape(responses),
        "factors": (fit.scores, *fit.weights),
        "rotations": fit.rotations.reshape(*sample, -1),
        "x_loadings": fit.x_loadings.reshape(*sample, -1),
        "y_loadings": fit.y_loadings.reshape(*responses, -1),
        "patterns": fit.patterns.loadings.reshape(*sample, -1),
    }
    placed = {name: deliver(source, array) for name, array in arrays.items()}
    noise = deliver(source, np.array(fit.patterns.noise), real=True)
    return NPLSModel(**placed, noise=noise, report=report, labels=source.labels)


def predict(model: NPLSModel, X: Any, backend: str | None = None, device: Any = None) -> Array:
    source = _new_samples(model, X)
    with as_table(source, backend, device) as table:
        predicted = _components(model).predict(table)
        return deliver(source, predicted.reshape(len(predicted), *model.y_mean.shape))


def transform(model: NPLSModel, X: Any, backend: str | None = None, device: Any = None) -> Array:
    source = _new_samples(model, X)
    with as_table(source, backend, device) as table:
        return deliver(source, _components(model).scores_of(table))


def _new_samples(model: NPLSModel, X: Any) -> Source:
    if is_labelled(X) and model.labels:
        X = like_the_model(X, model, 0)
    array, expected = as_array("X", X), prod(model.shape[1:])
    if array.ndim == 2 and array.shape[1] != expected:
        raise ValueError(
            f"X has {array.shape[1]} features, but NPLS is expecting {expected} features as input: "
            f"samples of shape {model.shape[1:]} along axis 0"
        )
    return read_samples(array, model.shape[1:], model.x_mean)


def _components(model: NPLSModel) -> Components:
    x_mean, y_mean, (scores, *weights), *matrices, noise = on_host(tuple(model))
    *flat, patterns = (matrix.reshape(-1, matrix.shape[-1]) for matrix in matrices)
    rotations, x_loadings, y_loadings = flat
    return Components(
        x_mean.ravel(),
        y_mean.ravel(),
        scores,
        tuple(weights),
        rotations,
        x_loadings,
        y_loadings,
        Patterns(patterns, float(noise)),
    )
