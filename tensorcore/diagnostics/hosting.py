"""Matrices and models as NumPy arrays in double precision, with unit components."""

from collections.abc import Sequence
from functools import reduce
from typing import Any

import numpy as np

from tensorcore_backends import HOST, Array, backend_of, transfer

from ..algebra.arrays import Factors, outer_lines, unit_lines
from ..algebra.operands import as_array, working_dtype
from ..models import CP


def on_host(name: str, value: Any) -> Array:
    array = as_array(name, value)
    return transfer(backend_of(array).detach(array), HOST, "cpu")


def checked_lines(name: str, value: Any) -> tuple[Array, float]:
    """A matrix's columns as lines of norm 1 or 0, and the size below which their digits end."""
    matrix = on_host(name, value)
    if matrix.ndim != 2 or matrix.size == 0:
        raise ValueError(f"{name} must have rows and columns, got shape {matrix.shape}")
    if not np.isfinite(matrix).all():
        raise ValueError(f"{name} holds NaN or infinity")
    dtype = working_dtype(matrix)
    lines = unit_lines(matrix.T.astype(np.promote_types(dtype, "float64")))
    return lines, 10 * len(lines) ** 0.5 * float(np.finfo(dtype).eps)


def unit_factors(model: Any) -> tuple[Factors, float]:
    """`checked_lines` of each factor of a CP model, with zeros for a component of weight 0."""
    if not isinstance(model, CP):
        raise TypeError(f"model must be a CP, got {type(model).__name__}; see tc.CP")
    present = checked_lines("weights", on_host("weights", model.weights)[None])[0] != 0
    found = [checked_lines(f"factors[{mode}]", factor) for mode, factor in enumerate(model.factors)]
    dtype = np.result_type(*(lines for lines, _ in found))
    factors = tuple((lines * present).astype(dtype) for lines, _ in found)
    return factors, max(tolerance for _, tolerance in found)


def shortest(lines: Array) -> Array:
    """Lines with the same inner products, no longer than they are many."""
    triangle: Array = np.linalg.qr(lines.T, mode="r")
    return triangle.T


def rank_of(lines: Array, tolerance: float) -> int:
    return int(np.linalg.matrix_rank(lines, tol=tolerance))


def has_zero_term(factors: Factors) -> bool:
    return not all(lines.any(axis=1).all() for lines in factors)


def merged(factors: Sequence[Array]) -> Array:
    """Lines with the inner products of the factors' Khatri-Rao product."""
    return reduce(lambda left, right: shortest(outer_lines([left, right])), map(shortest, factors))
