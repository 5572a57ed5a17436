"""Cross-validation of every number of components at once."""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

import numpy as np

from tensorcore_backends import HOST, Array, find_backend, transfer

from ..errors import check_integer
from .components import Settings, fit_components
from .samples import Table


@dataclass(frozen=True, eq=False)
class CrossValidation:
    """Errors on held-out samples. Row a − 1 of each array belongs to a components."""

    n_components: int
    """The number with the lowest error."""
    rmse: Array
    """Over all held-out responses."""
    predictions: Array
    """Each sample's, by the fit that did not see it: shaped like y in each row."""


def held_out_predictions(table: Table, y: Array, fold_of: Array, settings: Settings) -> Array:
    """Components × samples × responses."""
    predictions = np.empty((settings.n_components, *y.shape), np.result_type(table.mean(), y))
    for fold in np.unique(fold_of):
        kept, held = np.flatnonzero(fold_of != fold), np.flatnonzero(fold_of == fold)
        each = _predictions(table.rows(kept), y[kept], table.rows(held), settings)
        predictions[:, held] = list(each)
    return predictions


def _predictions(known: Table, y: Array, new: Table, settings: Settings) -> Iterator[Array]:
    fills_from_components = known.observed is None and new.observed is not None
    if not (fills_from_components or np.isnan(y).any()):
        fit, _ = fit_components(known, y, settings)
        parts = fit.scores_of(new).T[:, :, None] * fit.y_loadings.T[:, None, :]
        yield from fit.y_mean + np.cumsum(parts, axis=0)
    else:  # the smaller fits are not parts of the largest
        for count in range(1, settings.n_components + 1):
            yield fit_components(known, y, settings._replace(n_components=count))[0].predict(new)


def assign_folds(samples: int, groups: Any, folds: Any) -> Array:
    """Each sample's fold. Groups are dealt out in turn, in sorted order."""
    if groups is None:
        groups = np.arange(samples)
    names = np.asarray(transfer(groups, HOST, "cpu") if find_backend(groups) else groups)
    if names.shape != (samples,):
        raise ValueError(f"groups must name one for each of {samples} samples, got {names.shape}")
    distinct, numbers = np.unique(names, return_inverse=True)
    count = len(distinct) if folds is None else check_integer("folds", folds, minimum=2)
    if not 2 <= count <= len(distinct):
        raise ValueError(
            f"{max(count, 2)} folds need as many groups, but there are {len(distinct)}"
        )
    return numbers % count
