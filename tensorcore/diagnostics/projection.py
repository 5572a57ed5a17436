"""Every sample's scores and residual under the loadings of a model of some of them."""

import numpy as np

from tensorcore_backends import Array

from ..algebra.arrays import outer_lines
from ..algebra.operands import on_host
from ..algebra.products import multilinear_product
from ..constraints.orthogonal import polar
from ..data.row_grams import column_pairs, unpack_pairs
from ..models import Parafac2, Tucker
from .components import Fitted, column_space, factors_of, unit_components
from .study import Study

IMPUTATIONS = 20
"""Rounds in which a PARAFAC2 slice's profiles and missing entries are estimated in turn."""


def project(model: Fitted, study: Study) -> tuple[Array, Array]:
    """The scores in some basis, and each sample's weighted sum of squared residuals."""
    if isinstance(model, Parafac2):
        return _project_slices(model, study)
    basis = column_space(_regressors(model, study.mode).T)
    values, weights = study.by_sample(study.filled), study.by_sample(study.weights)
    sums = column_pairs(basis.T[None]) @ weights.T
    grams = unpack_pairs(sums, basis.shape[1])[0].transpose(2, 0, 1)
    scores = (np.linalg.pinv(grams) @ ((weights * values) @ basis.conj())[..., None])[..., 0]
    return scores, np.sum(weights * np.abs(values - scores @ basis.T) ** 2, axis=1)


def _regressors(model: Fitted, mode: int) -> Array:
    """The patterns, one per row, of which each sample is a combination."""
    if isinstance(model, Tucker):
        factors = list(factors_of(model))
        factors[mode] = np.eye(model.ranks[mode])
        patterns = multilinear_product(on_host(model.core), factors)
        return np.moveaxis(patterns, mode, 0).reshape(len(factors[mode]), -1)
    lines = unit_components(model)[1]
    return outer_lines(lines[:mode] + lines[mode + 1 :])


def _project_slices(model: Parafac2, study: Study) -> tuple[Array, Array]:
    slices = [matrix[:rows] for matrix, rows in zip(study.values, study.lengths, strict=True)]
    scores, profiles, loadings = on_host((model.transform(slices), model.profiles, model.loadings))
    mixing = np.linalg.qr(max(profiles, key=len), mode="r")
    losses = []
    for matrix, amounts in zip(slices, scores, strict=True):
        pattern, holes = (mixing * amounts) @ loadings.T, np.isnan(matrix)
        fitted = np.zeros_like(matrix)
        for _ in range(IMPUTATIONS if holes.any() else 1):
            overlap = pattern @ np.where(holes, fitted, matrix).conj().T
            fitted = polar(overlap).conj().T @ pattern
        losses.append(np.nansum(np.abs(matrix - fitted) ** 2))
    return scores, np.array(losses)
