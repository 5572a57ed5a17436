"""The linear solves that end every variant: each factor once more, from all observed entries.

A row that is not known yet is zero, and so drops out of the other modes' equations by itself.
"""

from collections.abc import Sequence

import numpy as np

from tensorcore_backends import Array

from ...algebra import mttkrp
from ...algebra.arrays import Factors, gram, outer_lines, product_without, squared_norms, tiny
from ...algebra.dimension_tree import balanced_cut
from .settings import ConditionError
from .subspaces import GRAM_ROUNDING


def full(factors: Sequence[Array]) -> Array:
    shape = [lines.shape[1] for lines in factors]
    cut = balanced_cut(shape)
    return (outer_lines(factors[:cut]).T @ outer_lines(factors[cut:])).reshape(shape)


def residual(tensor: Array, mask: Array, factors: Sequence[Array]) -> Array:
    model = full(factors)
    np.subtract(tensor, model, out=model)
    return model if mask.size == 1 else np.multiply(model, mask, out=model)


def row_grams(mask: Array, factors: Sequence[Array], mode: int) -> Array:
    """The matrices of the rows' normal equations; one for all if the mask is the same for all."""
    rank = len(factors[0])
    products = [
        gram(lines).T.reshape(1, -1)
        if length == 1
        else (lines.T[:, :, None] * lines.T.conj()[:, None]).reshape(length, -1)
        for lines, length in zip(factors, mask.shape, strict=True)
    ]
    return mttkrp(mask.astype(factors[0].dtype), products, mode).reshape(-1, rank, rank)


def firmness(grams: Array, factors: Sequence[Array], mode: int) -> Array:
    """From 0 to 1, how well each row's equations determine it. Rounding errors count as 0."""
    complete = product_without([squared_norms(lines) for lines in factors], mode)
    best = grams.diagonal(axis1=1, axis2=2).real.max(axis=0)
    scales = (np.maximum(best, 1e-4 * complete) + tiny(grams)) ** -0.5
    smallest = np.linalg.eigvalsh(grams * np.outer(scales, scales))[:, 0]
    return np.where(smallest > GRAM_ROUNDING, smallest, 0)


def close(tensor: Array, mask: Array, estimate: Factors) -> Factors:
    """Extend an estimate to the rows that it lacks, then solve for each factor in turn."""
    factors = [lines.astype(tensor.dtype) for lines in estimate]
    _extend(tensor, mask, factors)
    for mode in range(tensor.ndim):
        grams = row_grams(mask, factors, mode)
        if not firmness(grams, factors, mode).all():
            raise _undetermined(mask, mode)
        factors[mode] += _correction(tensor, mask, factors, mode, grams, slice(None))
    return tuple(factors)


def _extend(tensor: Array, mask: Array, factors: list[Array]) -> None:
    unknown = [~lines.any(axis=0) for lines in factors]
    while modes := [mode for mode, rows in enumerate(unknown) if rows.any()]:
        grams = {mode: row_grams(mask, factors, mode) for mode in modes}
        firm = {mode: firmness(grams[mode], factors, mode) * unknown[mode] for mode in modes}
        mode = max(modes, key=lambda mode: firm[mode].max())
        if not firm[mode].any():
            raise _undetermined(mask, mode)
        # Shaky rows wait for more equations, since others will build on them.
        rows = firm[mode] > firm[mode].max() / 100
        for _ in range(2):  # the second solve wins back what the normal equations lose
            factors[mode][:, rows] += _correction(tensor, mask, factors, mode, grams[mode], rows)
        unknown[mode] &= ~rows


def _correction(
    tensor: Array, mask: Array, factors: list[Array], mode: int, grams: Array, rows: Array
) -> Array:
    """What least squares adds to the given rows. As a correction it keeps exact rows exact."""
    pull = mttkrp(residual(tensor, mask, factors), [lines.T for lines in factors], mode)[rows]
    if len(grams) == 1:
        return np.linalg.solve(grams[0], pull.T)
    return np.linalg.solve(grams[rows], pull[:, :, None])[:, :, 0].T


def _undetermined(mask: Array, mode: int) -> ConditionError:
    if mask.size == 1:
        return ConditionError(
            f"the factor of mode {mode} is not determined: the components are linearly dependent"
        )
    return ConditionError(
        f"the completion is ambiguous: a slice in mode {mode} has too few observed entries, or is "
        "disconnected from the rest once the entries in which a component vanishes are left out"
    )
