"""Sparse and incomplete tensors: sweeps against GenTen, memory, and completion."""

import math
import os
import time
import tracemalloc
import warnings

import numpy as np

import tensorcore as tc
from tensorcore.hardware.isolation import isolated

from .timing import Timing, table, timed, times_sign

SWEEP_CASES = [
    ((20_000, 15_000, 10_000), 3_000_000, 16),
    ((100_000, 50_000, 1_000), 3_000_000, 16),
    ((20_000, 15_000, 10_000), 2_000_000, 32),
    ((6_000, 5_000, 4_000, 1_000), 2_000_000, 16),
    ((40_000, 10_000, 200, 24), 3_000_000, 10),
]
GENTEN_METHODS = "Default", "Perm"
"""The default is "Single" on one thread. The atomic and duplicated methods take longer."""


def skewed(shape, count, seed=0):
    """Coordinates whose rows' popularity follows a power law, some repeating, and counts."""
    rng = np.random.default_rng(seed)
    coords = np.empty((count, len(shape)), np.int32)
    for mode, rows in enumerate(shape):
        coords[:, mode] = rng.permutation(rows)[(rows * rng.random(count) ** 3).astype(int)]
    return coords, 1.0 + rng.poisson(1.0, count)


def sampled(shape, rank, count, seed, held_out=100_000):
    """Entries of a planted model as an incomplete tensor, then other coordinates and values."""
    rng = np.random.default_rng(seed)
    truth = tc.CP(None, [rng.standard_normal((rows, rank)) for rows in shape])
    flat = rng.choice(math.prod(shape), count + held_out, replace=False)
    coords = np.stack(np.unravel_index(flat, shape), axis=1)
    values = truth.at(coords)
    known = tc.IncompleteTensor(coords[:count], values[:count], shape)
    return known, coords[count:], values[count:]


def _als(tensor, rank, sweeps, **options):
    with warnings.catch_warnings():
        warnings.simplefilter("ignore", tc.DegeneracyWarning)  # the entries are random
        return tc.cpd(tensor, rank, method="als", init="random", tol=0, max_iter=sweeps, **options)


def _ours(tensor, rank, sweeps=20):
    """The median time of a sweep, and that of all the rest, which sorts the entries anew."""
    stamps = []

    def run():
        stamps.clear()
        fresh = tc.SparseTensor(tensor.coords, tensor.values, tensor.shape)
        _als(fresh, rank, sweeps, callback=lambda _: stamps.append(time.perf_counter()))

    whole = timed(run, repeats=1)[1].seconds
    return _split(whole, np.diff(stamps))


def _split(whole, gaps):
    """`gaps` lie between the ends of the sweeps."""
    sweep = np.median(gaps)
    return Timing(sweep), Timing(whole - sum(gaps) - sweep)


def genten_runs(tensor, rank, threads):
    """For a child process: GenTen prints much, and takes its thread count on import."""
    os.environ.update(OMP_NUM_THREADS=str(threads), OMP_PROC_BIND="spread", OMP_PLACES="threads")
    import pygenten

    for method in GENTEN_METHODS:
        options = {"maxiters": 3, "tol": 0.0, "printitn": 0, "seed": 1}
        started = time.perf_counter()
        theirs = pygenten.Sptensor(tensor.shape, tensor.coords.copy(), tensor.values.copy())
        history = pygenten.cp_als(
            theirs, rank=rank, mttkrp_method=getattr(pygenten, f"Mttkrp{method}"), **options
        )[2]
        stamps = [history[n].cum_time for n in (1, 2, 3)]
        yield *_split(time.perf_counter() - started, np.diff(stamps)), f"{method}, {threads}"


def _genten(tensor, rank):
    counts = {1, len(os.sched_getaffinity(0))}
    outcomes = [isolated(genten_runs, tensor, rank, threads, timeout=60) for threads in counts]
    if failure := next((outcome.failure for outcome in outcomes if outcome.failure), None):
        raise RuntimeError(f"GenTen failed: {failure.message}")
    return min(run for outcome in outcomes for run in outcome.items)


def sweeps():
    rows = []
    for shape, count, rank in SWEEP_CASES:
        tensor = tc.SparseTensor(*skewed(shape, count), shape)
        theirs, their_setup, setting = _genten(tensor, rank)
        ours, our_setup = _ours(tensor, rank)
        case = f"{times_sign(shape)}, {tensor.nnz / 1e6:.1f} M entries, rank {rank}"
        ratio = f"{theirs.seconds / ours.seconds:.1f}×"
        rows.append([case, ours, theirs, ratio, our_setup, their_setup, setting])
    header = ["case", "tensorcore", "GenTen", "ratio", "our set-up", "GenTen's", "method, threads"]
    caption = (
        "GenTen runs with its fastest MTTKRP method, on one thread or on all. Set-up is all of a "
        "call but the sweeps: checking and sorting the coordinates, the start, and the result."
    )
    return table("One ALS sweep on a sparse tensor with skewed entries", header, rows, caption)


def memory(counts=(3_000_000, 10_000_000, 30_000_000), shape=(200_000, 100_000, 50_000), rank=10):
    rows = []
    _als(tc.SparseTensor(*skewed(shape, 1000), shape), rank, 1)  # compiling takes memory too
    for count in counts:
        coords, values = skewed(shape, count)
        tracemalloc.start()
        _als(tc.SparseTensor(coords, values, shape), rank, 3)
        peak = tracemalloc.get_traced_memory()[1]
        tracemalloc.stop()
        rows.append([f"{count / 1e6:.0f} M", f"{peak / 1e6:,.0f} MB", f"{peak / count:.0f}"])
    caption = f"{times_sign(shape)}, rank {rank}: the peak allocation beyond the caller's arrays."
    return table("Memory of a sparse fit", ["entries", "peak", "bytes per entry"], rows, caption)


def completion(shape=(1400, 1200, 900), rank=5, counts=(1_500_000, 300_000, 210_000), seeds=5):
    rows = []
    tc.cpd(sampled((30, 30, 30), rank, 9000, 0, held_out=1)[0], rank)  # loads the kernels
    for count in counts:
        errors, seconds = [], []
        for seed in range(seeds):
            known, coords, values = sampled(shape, rank, count, seed)
            started = time.perf_counter()
            model = tc.cpd(known, rank)
            seconds.append(time.perf_counter() - started)
            errors.append(np.linalg.norm(model.at(coords) - values) / np.linalg.norm(values))
        share = f"{count:,} ({count / math.prod(shape):.2%})"
        rows.append([share, f"{max(errors):.0e}", Timing(np.median(seconds)), Timing(max(seconds))])
    header = ["entries", "worst held-out error", "median time", "longest"]
    caption = f"{times_sign(shape)}, rank {rank}, default options, {seeds} planted models."
    return table("Completion from few entries", header, rows, caption)
