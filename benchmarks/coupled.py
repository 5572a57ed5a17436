"""Coupled matrix-tensor fits against TensorLy's, to equal error and from one start each."""

import time
from functools import partial

import numpy as np
import tensorly
from tensorly.decomposition._cmtf_als import coupled_matrix_tensor_3d_factorization

import tensorcore as tc

from .timing import Timing, race_table, timed, times_sign

CASES = (  # the tensor's shape, the matrix's columns, the rank, the columns' congruence
    ((50, 40, 30), 40, 3, 0.0),
    ((50, 40, 30), 40, 3, 0.7),
    ((100, 80, 60), 100, 5, 0.0),
    ((100, 80, 60), 100, 5, 0.5),
    ((150, 120, 100), 200, 8, 0.0),
)
NOISE = 0.1
MARGIN = 1e-3
"""TensorLy is stopped as soon as its error is within this share of ours."""
LIMIT = 2.5
"""Seconds after which TensorLy is given no longer run."""


def planted_pair(shape, columns, rank, congruence):
    rng = np.random.default_rng(0)
    mixing = np.linalg.cholesky(congruence + (1 - congruence) * np.eye(rank)).T
    A, B, C, V = (rng.standard_normal((rows, rank)) @ mixing for rows in (*shape, columns))
    clean = tc.CP(None, [A, B, C]).full(), A @ V.T
    return [data + NOISE * data.std() * rng.standard_normal(data.shape) for data in clean]


def joint_error(datasets, models):
    pairs = zip(datasets, models, strict=True)
    loss = sum(np.sum((data - tensorly.cp_to_tensor(tuple(model))) ** 2) for data, model in pairs)
    return np.sqrt(loss / sum(np.sum(data**2) for data in datasets))


def tensorly_coupled(datasets, rank, target):
    """From its default start: find the iterations it needs, then time just those."""

    def fit(count):
        return coupled_matrix_tensor_3d_factorization(*datasets, rank, n_iter_max=count, tol=0)

    count, norm_squared = 4, sum(np.sum(data**2) for data in datasets)
    while True:
        started = time.perf_counter()
        *models, losses = fit(count)
        spent = time.perf_counter() - started
        if joint_error(datasets, models) <= target:
            needed = 1 + int(np.sum(np.array(losses) > target**2 * norm_squared))
            return timed(partial(fit, min(needed, count)), repeats=3, budget=1)[1]
        if spent > LIMIT / 2:
            return Timing(spent, reached=False)
        count *= 3


def race(shape, columns, rank, congruence):
    datasets = planted_pair(shape, columns, rank, congruence)
    model, ours = timed(lambda: tc.coupled(datasets, rank, ["ijk", "il"], starts=1))
    target = (1 + MARGIN) * joint_error(datasets, model.models)
    case = f"{times_sign(shape)} and {shape[0]}×{columns}, rank {rank}, congruence {congruence}"
    return case, ours, [tensorly_coupled(datasets, rank, target)]


def tables() -> str:
    title = "Coupled matrix and tensor, one start each, to equal error"
    return race_table(title, ["TensorLy"], [race(*case) for case in CASES])
