"""The components of CP, PARAFAC2 and Tucker models in one form, on the host."""

from typing import Any

import numpy as np

from tensorcore_backends import Array

from ..algebra.arrays import Factors, gram, product, unit_lines
from ..algebra.operands import on_host
from ..models import CP, Parafac2, Tucker

Fitted = CP | Parafac2 | Tucker
DEGENERATE = -0.85
"""The congruence below which two components count as cancelling each other."""


def checked_model(name: str, model: Any) -> Fitted:
    """`model`, which may be the pair (weights, factors) that TensorLy uses, or just factors."""
    if isinstance(model, tuple | list) and len(model) == 2 and isinstance(model[1], tuple | list):
        model = CP(model[0], tuple(model[1]))
    elif isinstance(model, tuple | list) and {getattr(f, "ndim", 0) for f in model} == {2}:
        model = CP(None, tuple(model))
    if not isinstance(model, Fitted):
        raise TypeError(
            f"{name} must be a CP, Parafac2 or Tucker model, got {type(model).__name__}; see tc.CP"
        )
    if not all(np.isfinite(factor).all() for factor in factors_of(model)):
        raise ValueError(f"{name} holds NaN or infinity; give a finite model")
    return model


def factors_of(model: Fitted) -> Factors:
    """A matrix per mode. CP's weights are in mode 0, and PARAFAC2's profiles lie end to end."""
    first, *rest = on_host(tuple(model))
    if isinstance(model, Parafac2):
        return first, np.concatenate(rest[0]), rest[1]
    return (rest[0][0] * first, *rest[0][1:]) if isinstance(model, CP) else tuple(rest[0])


def unit_components(model: Fitted) -> tuple[Array, Factors]:
    """The components' sizes, and each mode's (rank, rows) lines of norm 1 or 0."""
    factors = factors_of(model)
    lines = tuple(unit_lines(factor.T) for factor in factors)
    norms = [np.vecdot(unit, factor.T).real for unit, factor in zip(lines, factors, strict=True)]
    return product(norms), lines


def degeneracy(model: Fitted) -> float:
    """The lowest congruence between two components, or 1 for a single one."""
    if isinstance(model, Tucker):
        return 1.0
    congruences = product([gram(lines) for lines in unit_components(model)[1]])
    return float(congruences.real.min())


def findings(*models: Fitted) -> tuple[str, ...]:
    """What the fits of these models would have warned of."""
    found = {
        "degenerate": any(degeneracy(model) < DEGENERATE for model in models),
        "not converged": any(model.report and not model.report.converged for model in models),
    }
    return tuple(finding for finding, holds in found.items() if holds)


def column_space(matrix: Array) -> Array:
    """Orthonormal columns with the span of those of `matrix`, whatever their sizes."""
    basis, values, _ = np.linalg.svd(unit_lines(matrix.T).T, full_matrices=False)
    return basis[:, values > 1e-12 * values[0]]
