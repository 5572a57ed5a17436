"""Core consistency: whether a model's components need interactions that it does not have."""

from typing import Any

import numpy as np

from tensorcore_backends import Array

from ..algebra.arrays import Factors
from ..models import Parafac2, Tucker
from .components import Fitted, checked_model, unit_components
from .study import Study, padded

LARGEST_CORE = 10**8
"""The most entries, rank to the power of the order, of a core that is estimated."""


def core_consistency(model: Any, data: Any, *, entry_weights: Any = None) -> float:
    """How near the least-squares Tucker core of the model's factors is to its own, in percent.

    It is 100·(1 − ‖core − identity‖²/rank): near 100 for a valid model, and below 50, often far
    below zero, for one with too many components. The components' sizes are put into mode 0, and
    only observed entries count.

    Args:
        model: A CP or PARAFAC2 model.
        data: What it was fitted to.
        entry_weights: Those of the fit.
    """
    checked = checked_model("model", model)
    if isinstance(checked, Tucker):
        raise TypeError(
            "model must be a CP or Parafac2: core consistency is not defined for a Tucker model, "
            "whose core is free; compare its ranks with cross_validate"
        )
    return consistency(checked, Study.of(checked, data, 0, {"entry_weights": entry_weights}))


def consistency(model: Fitted, study: Study) -> float:
    sizes, lines = unit_components(model)
    rank, order = len(sizes), len(lines)
    if rank**order > LARGEST_CORE:
        raise ValueError(
            f"model of rank {rank} and order {order} has a core of more than {LARGEST_CORE:,} "
            "entries, too many for core consistency; use split_half or cross_validate"
        )
    left, values, right = zip(*(np.linalg.svd(a.T, False) for a in lines), strict=True)
    bases = list(left)
    if isinstance(model, Parafac2):  # each slice has a basis of its own
        slices = np.split(bases[1], np.cumsum(study.lengths)[:-1])
        bases[1] = padded(slices, study.values.shape[1])
    core = _least_squares_core(study.filled / study.peak, study.weights, tuple(bases))
    inverses = [v.conj().T * _reciprocal(s, 1e-14) for s, v in zip(values, right, strict=True)]
    inverses[0] = inverses[0] * _reciprocal(sizes / study.peak, 0)[:, None]
    core = _multiply(core, tuple(inverses))
    core[np.diag_indices(rank, order)] -= 1
    return float(100 * (1 - np.vdot(core, core).real / rank))


def _reciprocal(values: Array, cutoff: float) -> Array:
    return 1 / np.where(values > cutoff, values, np.inf)


def _multiply(tensor: Array, matrices: Factors, backward: bool = False) -> Array:
    """A matrix in each mode. Mode 1 may have one per slice, while mode 0 is at its full length."""
    for mode in range(tensor.ndim)[:: -1 if backward else 1]:
        tensor = (matrices[mode] @ tensor.swapaxes(mode, -2)).swapaxes(mode, -2)
    return tensor


def _least_squares_core(values: Array, weights: Array, bases: Factors) -> Array:
    """In orthonormal bases only the weights stand between a projection and the solution."""
    from scipy.sparse.linalg import LinearOperator, cg

    def project(tensor: Array) -> Array:
        return _multiply(weights * tensor, tuple(basis.conj().mT for basis in bases), backward=True)

    weights = weights / weights.max()
    rhs = project(values)

    def normal(core: Array) -> Array:
        return project(_multiply(core.reshape(rhs.shape), bases)).ravel()

    operator = LinearOperator((rhs.size, rhs.size), normal, dtype=rhs.dtype)
    return cg(operator, rhs.ravel(), rtol=1e-11, maxiter=1000)[0].reshape(rhs.shape)
