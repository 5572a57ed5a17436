"""The algebraic solver against random-start ALS, under noise, and at scale.

Run `python -m benchmarks.algebraic`; it prints Markdown tables.
"""

import time
import tracemalloc
import warnings

import numpy as np

import tensorcore as tc
from tensorcore.solvers.algebraic import Algebraic, ConditionError

from .problems import add_noise
from .timing import table

SUCCESS = 1e-6
TRIALS = 30


def gaussian_tensor(rng, shape, rank):
    return tc.CP(None, [rng.standard_normal((rows, rank)) for rows in shape]).full()


def hide_fibres(rng, tensor, share):
    """Draw patterns until no slice is wholly missing, since no method could restore one."""
    while True:
        observed = rng.random(tensor.shape[:2]) >= share
        if observed.any(axis=0).all() and observed.any(axis=1).all():
            return np.where(observed[:, :, None], tensor, np.nan)


def timed_error(truth, data, rank, **options):
    """The relative error on all entries, NaN for a refusal, and the seconds taken."""
    began = time.perf_counter()
    try:
        model = tc.cpd(data, rank, **options)
    except ConditionError:
        return np.nan, time.perf_counter() - began
    seconds = time.perf_counter() - began
    return np.linalg.norm(model.full() - truth) / np.linalg.norm(truth), seconds


def missing_fibres_table(shape=(30, 30, 12), rank=8):
    methods = {
        "algebraic": {"method": "algebraic"},
        "ALS": {"method": "als", "init": "random", "starts": 1, "max_iter": 500},
    }
    rows = []
    for share in (0.3, 0.5, 0.7, 0.8, 0.85, 0.9):
        rng = np.random.default_rng(0)
        truths = [gaussian_tensor(rng, shape, rank) for _ in range(TRIALS)]
        problems = [(truth, hide_fibres(rng, truth, share)) for truth in truths]
        rows.append([f"{share:.0%}"])
        for options in methods.values():
            errors, seconds = np.transpose([timed_error(*p, rank, **options) for p in problems])
            rows[-1] += [
                f"{np.sum(errors < SUCCESS)}",
                f"{np.sum(errors >= SUCCESS)}",
                f"{1e3 * np.median(seconds):.1f}",
            ]
    caption = (
        f"Exact {'×'.join(map(str, shape))} tensors of rank {rank} with fibres missing, {TRIALS} "
        f"to a row. Recovered means an error below {SUCCESS:.0e} on all entries; the problems "
        "neither recovered nor wrong were refused. ALS has one random start and 500 sweeps."
    )
    columns = [
        f"{name}: {what}" for name in methods for what in ("recovered", "wrong", "median ms")
    ]
    return table("Success as fibres are removed", ["fibres missing", *columns], rows, caption)


def noise_table(shape=(20, 20, 20), rank=15):
    variants = {"one pencil": "pencil", "several pencils": "eigenspaces"}
    rows = []
    for level in (1e-6, 1e-4, 1e-3, 1e-2, 1e-1):
        rng = np.random.default_rng(0)
        truths = [gaussian_tensor(rng, shape, rank) for _ in range(TRIALS)]
        problems = [(truth, add_noise(rng, truth, level)) for truth in truths]
        rows.append([f"{level:.0e}"])
        for variant in variants.values():
            method = Algebraic(variant, modes=(0, 1, 2))
            errors = [timed_error(*problem, rank, method=method)[0] for problem in problems]
            rows[-1] += [f"{np.median(errors):.1e}", f"{np.max(errors):.1e}"]
    caption = (
        f"Distance from the noiseless tensor, {'×'.join(map(str, shape))} at rank {rank}, "
        f"{TRIALS} tensors to a row."
    )
    columns = [f"{name}: {what}" for name in variants for what in ("median", "worst")]
    return table("One pencil or several", ["relative noise", *columns], rows, caption)


def scale_table(shape=(200, 200, 50), rank=20):
    rng = np.random.default_rng(0)
    truth = gaussian_tensor(rng, shape, rank)
    data = hide_fibres(rng, truth, 0.5)
    error, seconds = timed_error(truth, data, rank, method="algebraic")
    tracemalloc.start()
    tc.cpd(data, rank, method="algebraic")
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    return table(
        f"{'×'.join(map(str, shape))} at rank {rank}, with half of the fibres missing",
        ["error on all entries", "seconds", "peak of the fit's arrays, MB"],
        [[f"{error:.1e}", f"{seconds:.2f}", f"{peak / 1e6:.0f}"]],
    )


def tables() -> str:
    with warnings.catch_warnings():
        warnings.simplefilter("ignore", tc.ConvergenceWarning)
        warnings.simplefilter("ignore", tc.DegeneracyWarning)
        return "\n".join([missing_fibres_table(), noise_table(), scale_table()])


if __name__ == "__main__":
    print(tables())
