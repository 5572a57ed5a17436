"""The TT-SVD of an array (Oseledets, 2011)."""

from collections.abc import Sequence

import numpy as np

from tensorcore_backends import Array, Precision, backend_of, namespace

from ..algebra.arrays import epsilon
from ..algebra.operands import on_host, placed_like
from ..algebra.stored import Stored
from ..algebra.trains import ScaledTrain, halves
from ..data.dense import Dense
from .row_truncation import leading_rows


def train_svd(
    data: Dense,
    ranks: Sequence[int] | None,
    error: float,
    method: str,
    rng: np.random.Generator,
    precision: Precision,
) -> ScaledTrain:
    """To at most `ranks`, or else within `error`. What one step spares goes to the later ones."""
    *sizes, last = data.shape
    whole = _as_matrix(data.tensor.arranged(), sizes[0])
    cores: list[Array] = []
    rest, allowed = whole, error**2 * data.norm_squared
    for bond, size in enumerate(sizes):
        matrix = _as_matrix(rest, size * (cores[-1].shape[2] if cores else 1))
        share = allowed / (len(sizes) - bond) if error else None
        rank = ranks[bond] if ranks else matrix.shape[0]
        lines, rest, discarded = leading_rows(matrix, rank, share, method, rng)
        cores.append(lines.T.reshape(-1, size, len(lines)))
        allowed -= discarded
    cores.append(on_host(rest).reshape(-1, last, 1))
    loss = data.norm_squared - float(np.vdot(cores[-1], cores[-1]).real)
    if precision != "highest" or loss <= 1e5 * epsilon(whole) * data.norm_squared:
        loss = _residual(whole, cores)
    return ScaledTrain(tuple(cores), 0, loss, data.norm_squared)


def _as_matrix(values: Array, rows: int) -> Array:
    return backend_of(values).contiguous(namespace(values).reshape(values, (rows, -1)))


def _residual(values: Array, cores: Sequence[Array]) -> float:
    left, right = halves(cores)
    backend, matrix = backend_of(values), Stored(_as_matrix(values, len(left)), (0, 1))
    with backend.computing(backend.device_of(values)):
        factors = placed_like((left.T[None], right[None]), values)
        return float(backend.compile(Dense.cp_loss)(Dense(matrix, 0.0), factors)[0])
