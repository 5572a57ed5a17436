"""Tensor trains beside TensorLy's, and CP fits straight from a model.

Run `python -m benchmarks.structured`; it prints Markdown tables.
"""

import tracemalloc
from functools import partial

import numpy as np

import tensorcore as tc

from .problems import add_noise
from .timing import table, timed, times_sign


def random_train(rng, shape, rank):
    bonds = [1, *[rank] * (len(shape) - 1), 1]
    return tc.TensorTrain(
        [rng.standard_normal((bonds[m], n, bonds[m + 1])) for m, n in enumerate(shape)]
    )


def random_cp(rng, shape, rank, draw="standard_normal"):
    factors = [getattr(rng, draw)((rows, rank)) for rows in shape]
    return tc.CP(None, [factor / np.linalg.norm(factor, axis=0) for factor in factors])


def hilbert(shape):
    return 1 / (1 + sum(np.indices(shape, sparse=True)))


def describe(shape):
    return f"{shape[0]}^{len(shape)}" if len(set(shape)) == 1 else times_sign(shape)


def race(case, tensor, ours, theirs):
    (model, our_time), (cores, their_time) = timed(ours), timed(theirs)
    errors = [
        f"{np.linalg.norm(tensor - train.full()) / np.linalg.norm(tensor):.3e}"
        for train in (model, tc.TensorTrain(cores))
    ]
    return [case, our_time, their_time, f"{their_time.seconds / our_time.seconds:.1f}×", *errors]


RACE = ["case", "tensorcore", "TensorLy", "ratio", "error", "TensorLy's error"]


def train_svd():
    from tensorly.decomposition import tensor_train

    rng, rows = np.random.default_rng(0), []
    for shape, rank in [
        ((200,) * 3, 10),
        ((50,) * 4, 10),
        ((50,) * 4, 40),
        ((14,) * 6, 8),
        ((2,) * 22, 8),
    ]:
        tensor = add_noise(rng, random_train(rng, shape, rank).full(), 0.01)
        fits = (partial(fit, tensor, rank) for fit in (tc.tensor_train, tensor_train))
        rows.append(race(f"{describe(shape)}, rank {rank}, 1% noise", tensor, *fits))
    tensor = hilbert((50,) * 4)
    fits = (partial(fit, tensor, 12) for fit in (tc.tensor_train, tensor_train))
    rows.append(race("50^4, rank 12, 1/(1 + Σi)", tensor, *fits))
    return table("Tensor train by SVD", RACE, rows)


def train_cross():
    from tensorly.contrib.decomposition import tensor_train_cross

    rng, rows = np.random.default_rng(0), []
    cases = [
        ("1/(1 + Σi)", hilbert((50,) * 4), 6),
        ("1/(1 + Σi)", hilbert((14,) * 6), 5),
        ("planted", random_train(rng, (50,) * 4, 10).full(), 10),
        ("planted", random_train(rng, (200,) * 3, 20).full(), 20),
    ]
    for name, tensor, rank in cases:
        ranks = [1, *[rank] * (tensor.ndim - 1), 1]
        ours = partial(tc.tensor_train, tensor, ranks, method="cross")
        theirs = partial(tensor_train_cross, tensor, ranks, random_state=0)
        rows.append(race(f"{describe(tensor.shape)}, rank {rank}, {name}", tensor, ours, theirs))
    return table("Tensor train by cross approximation", RACE, rows)


def cp_from_models():
    rng, rows = np.random.default_rng(0), []
    cases = [
        ((5000,) * 4, 10, tc.mlsvd, None),
        ((5000,) * 4, 10, tc.tensor_train, None),
        ((5000,) * 4, 10, tc.mlsvd, "nonnegative"),
        ((2000,) * 4, 30, tc.mlsvd, None),
        ((10,) * 100, 5, tc.tensor_train, None),
    ]
    for shape, rank, convert, constraints in cases:
        model = convert(random_cp(rng, shape, rank, "random" if constraints else "standard_normal"))
        fit = partial(tc.cpd, model, rank, constraints=constraints)
        found, time = timed(fit)
        tracemalloc.start()
        fit()
        peak = tracemalloc.get_traced_memory()[1]
        tracemalloc.stop()
        case = f"{describe(shape)}, rank {rank}{f', {constraints}' if constraints else ''}"
        error = f"{found.report.relative_error:.0e}"
        rows.append([case, type(model).__name__, time, f"{peak / 1e6:.0f} MB", error])
    return table("CP straight from a model", ["case", "from", "time", "memory", "error"], rows)


if __name__ == "__main__":
    print(train_svd(), train_cross(), cp_from_models(), sep="\n")
