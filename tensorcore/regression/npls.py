"""Multilinear partial least squares, as an estimator that scikit-learn accepts but need not be."""

import os
from math import prod
from typing import Any, Self

import numpy as np

from tensorcore_backends import Array

from ..algebra.operands import as_array, on_host
from ..data.source import Source
from ..decompositions.delivery import deliver
from ..decompositions.reporting import make_report
from ..errors import check_integer, check_nonnegative
from ..estimator import Estimator
from ..models import NPLSModel
from ..solvers.monitor import Monitor
from .components import Settings, fit_components
from .prediction import build_model, predict, transform
from .samples import (
    Table,
    as_table,
    check_counts,
    read_responses,
    read_samples,
    warn_of_unobserved,
)
from .validation import CrossValidation, assign_folds, held_out_predictions


class NPLS(Estimator):
    """Regression of responses on samples that are tensors, through a few rank-one weight tensors.

    X and y are centred, not scaled. For a matrix X this is ordinary PLS. NaN means missing.

    Args:
        n_components: How many scores the responses are regressed on.
        shape: The shape of one sample, for flat 2-D input. One size may be -1.
        tol: With missing entries, stop once their estimates move by less than this share of
            the noise.
        max_iter: With missing entries, a limit on each run of iterations that estimates them.
        backend, device: Where to compute; by default where X lies.

    Attributes:
        model_: The `NPLSModel`, which can be saved, plotted and moved.
        x_scores_: Samples × components, orthogonal.
        x_weights_: For each mode of a sample, unit columns that make up the weight tensors.
        x_loadings_, y_loadings_: Centred X and y are about these times the scores.
        coef_, intercept_: A prediction is the sum of `coef_` times the sample, plus `intercept_`.
    """

    def __init__(
        self,
        n_components: int = 2,
        *,
        shape: Any = None,
        tol: float = 1e-3,
        max_iter: int = 1000,
        backend: str | None = None,
        device: Any = None,
    ) -> None:
        self.n_components, self.shape = n_components, shape
        self.tol, self.max_iter = tol, max_iter
        self.backend, self.device = backend, device

    def fit(self, X: Any, y: Any) -> Self:
        """`X` has the samples along axis 0, and `y` a value or a row of values for each."""
        source, responses = self._read(X, y)
        settings = self._settings(source, len(responses))
        with as_table(source, self.backend, self.device) as table:
            warn_of_unobserved(source, table)
            size = table.norm() or 1.0
            monitor = Monitor("NPLS", unit=size)
            with monitor.stage("components, one after another", table.values):
                fit, filling = fit_components(table, _as_matrix(responses), settings)
            loss = (fit.unexplained(table) / size) ** 2
            report = make_report(monitor, loss, loss, filling.converged, (), [loss])
            self.model_ = build_model(source, fit, responses.shape[1:], report)
        self.n_features_in_, self.n_iter_ = prod(settings.shape), filling.iterations
        return self

    def predict(self, X: Any) -> Array:
        """The responses of new samples, in the library and on the device of `X`."""
        return predict(self._model, X, self.backend, self.device)

    def transform(self, X: Any) -> Array:
        """The scores of new samples."""
        return transform(self._model, X, self.backend, self.device)

    def fit_transform(self, X: Any, y: Any) -> Array:
        return self.fit(X, y).transform(X)

    def score(self, X: Any, y: Any, sample_weight: Any = None) -> float:
        """R² over the observed values of `y`, averaged over the responses."""
        truth, predicted = _as_matrix(read_responses(y)), _as_matrix(on_host(self.predict(X)))
        if truth.shape != predicted.shape:
            raise ValueError(f"y has shape {truth.shape}, but the predictions {predicted.shape}")
        given = 1.0 if sample_weight is None else on_host(as_array("sample_weight", sample_weight))
        weights = ~np.isnan(truth) * np.reshape(given, (-1, 1))
        truth = np.nan_to_num(truth)
        peaks = np.where(truth.any(axis=0), np.abs(truth).max(axis=0), 1)
        truth, predicted = truth / peaks, predicted / peaks
        errors, spreads = (
            np.average(np.abs(truth - guess) ** 2, axis=0, weights=weights)
            for guess in (predicted, np.average(truth, axis=0, weights=weights))
        )
        unexplained = np.divide(errors, spreads, out=np.sign(errors), where=spreads > 0)
        return float(1 - unexplained.mean())

    def cross_validate(
        self, X: Any, y: Any, groups: Any = None, folds: int | None = None
    ) -> CrossValidation:
        """The error on held-out samples for 1 to `n_components`. The estimator is not changed.

        Samples with equal `groups` are held out together. By default each group is held out in
        turn, or each sample if there are none; `folds` deals them into so many sets.
        """
        source, responses = self._read(X, y)
        fold_of = assign_folds(len(responses), groups, folds)
        settings = self._settings(source, len(responses) - np.bincount(fold_of).max())
        with as_table(source, self.backend, self.device) as table:
            warn_of_unobserved(source, table)
            found = held_out_predictions(table, _as_matrix(responses), fold_of, settings)
            found = found.reshape(len(found), *responses.shape)
            errors = (found - responses)[:, ~np.isnan(responses)]
            rmse = np.array([Table(row).norm() / np.sqrt(len(row)) for row in errors])
            return CrossValidation(
                int(rmse.argmin()) + 1, deliver(source, rmse, real=True), deliver(source, found)
            )

    def save(self, path: str | os.PathLike[str]) -> None:
        """Write `model_`. What `load_model` reads back has `predict` and `transform`."""
        self._model.save(path)

    @property
    def x_scores_(self) -> Array:
        return self._model.factors[0]

    @property
    def x_weights_(self) -> tuple[Array, ...]:
        return self._model.factors[1:]

    @property
    def x_loadings_(self) -> Array:
        return self._model.x_loadings

    @property
    def y_loadings_(self) -> Array:
        return self._model.y_loadings

    @property
    def coef_(self) -> Array:
        return self._model.coefficients

    @property
    def intercept_(self) -> Array:
        return self._model.intercept

    def __sklearn_is_fitted__(self) -> bool:
        return hasattr(self, "model_")

    def __sklearn_tags__(self) -> Any:
        from sklearn.utils import InputTags, RegressorTags, Tags, TargetTags, TransformerTags

        return Tags(
            estimator_type="regressor",
            target_tags=TargetTags(required=True, multi_output=True),
            transformer_tags=TransformerTags(preserves_dtype=["float64", "float32"]),
            regressor_tags=RegressorTags(),
            input_tags=InputTags(three_d_array=True, allow_nan=True),
        )

    @property
    def _model(self) -> NPLSModel:
        self._require_fit()
        return self.model_

    def _read(self, X: Any, y: Any) -> tuple[Source, Array]:
        responses = read_responses(y)
        source = read_samples(X, self.shape, responses)
        check_counts(source.shape[0], responses)
        return source, responses

    def _settings(self, source: Source, samples: int) -> Settings:
        count, shape = check_integer("n_components", self.n_components), source.shape[1:]
        if count > min(samples, prod(shape)):
            raise ValueError(
                f"n_components must be at most {min(samples, prod(shape))} for a fit with "
                f"n_samples={samples} and n_features={prod(shape)}, got {count}"
            )
        tol = check_nonnegative("tol", self.tol)
        return Settings(shape, count, tol, check_integer("max_iter", self.max_iter))


def _as_matrix(responses: Array) -> Array:
    return responses.reshape(len(responses), -1)
