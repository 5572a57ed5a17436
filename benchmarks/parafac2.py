"""PARAFAC2 against TensorLy, and with nonnegative factors against matcouply."""

import time
from functools import partial

import numpy as np
from scipy.io import loadmat
from tensorly.decomposition import parafac2 as tensorly_parafac2

import tensorcore as tc

from .complete import WITHIN
from .peers import typical_start
from .real_data import SHARED, available, chromatograms
from .timing import Timing, race_table, timed

LIMIT = 1.5
"""The seconds that a peer's start may take."""


def drifting_peaks(count, rows, columns, rank):
    """Nonnegative slices of unequal lengths whose peaks move together, with 10% noise."""
    rng = np.random.default_rng(0)
    window = 3 * rows // 4
    centres = np.linspace(0.25, 0.75, rank) * window
    peaks = np.exp(-0.5 * ((np.arange(window)[:, None] - centres) / (window / 12)) ** 2)
    loadings, slices = rng.random((columns, rank)), []
    for _ in range(count):
        profiles = np.pad(peaks, (rng.integers(0, rows // 8 + 1, 2), (0, 0)))
        slices.append((profiles * rng.uniform(0.1, 1.1, rank)) @ loadings.T)
    size = np.sqrt(np.mean(np.concatenate(slices) ** 2))
    return [matrix + 0.1 * size * rng.standard_normal(matrix.shape) for matrix in slices]


def hplc():
    return list(chromatograms()[:, 525:630])


def etch():
    content = loadmat(SHARED / "etch" / "MACHINE_Data.mat", simplify_cells=True)
    return [np.array(batch, float) for batch in content["LAMDATA"]["calibration"]]


def tensorly_progress(slices, rank, seed, iterations):
    """The error after each iteration."""
    options = {"random_state": seed, "tol": 1e-300, "return_errors": True}
    return np.array(tensorly_parafac2(slices, rank, iterations, **options)[1])


def matcouply_progress(slices, rank, seed, iterations):
    """The same, but infinite until the constraints hold to matcouply's default tolerance."""
    from matcouply.decomposition import parafac2_aoadmm

    options = {"random_state": seed, "tol": 1e-300, "return_errors": True, "non_negative": True}
    record = parafac2_aoadmm(slices, rank, n_iter_max=iterations, **options)[1]
    gaps = [max(map(max, by_mode)) for by_mode in record.feasibility_gaps]
    return np.where(np.array(gaps) <= 1e-4, record.rec_errors, np.inf)[1:]


def time_to(target, progress):
    """The share of a run's time that passed before it reached `target`, for a typical start."""

    def run(seed, iterations):
        started = time.perf_counter()
        errors = progress(seed, iterations)
        return errors, time.perf_counter() - started

    def attempt(seed, limit):
        count = 20
        for _ in range(4):
            errors, seconds = run(seed, count)
            if errors.min() <= target:
                return Timing(seconds * (np.argmax(errors <= target) + 1) / len(errors))
            if seconds > limit:
                break
            count = int(count * min(5, 1.2 * limit / seconds)) + 1
        return Timing(seconds, reached=False)

    return typical_start(attempt, LIMIT)


def free_races(cases):
    """Both sides are stopped at one error, just above that of our converged fit."""
    for name, slices, rank in available(cases):
        fit = partial(tc.parafac2, slices, rank, starts=1)
        model, whole = timed(fit, budget=0.5)
        enough = WITHIN**2 * model.report.objective
        _, ours = timed(partial(fit, callback=lambda info, at=enough: info.objective <= at))
        target = WITHIN * model.report.relative_error
        theirs = time_to(target, partial(tensorly_progress, slices, rank))
        yield f"{name}, rank {rank} (to convergence: {whole})", ours, [theirs]


def nonnegative_races(cases):
    """Our fit runs to convergence, since the profiles' cross-products agree only then."""
    for name, slices, rank in available(cases):
        fit = partial(tc.parafac2, slices, rank, starts=1, constraints="nonnegative")
        model, ours = timed(fit, budget=0.5)
        target = WITHIN * model.report.relative_error
        theirs = time_to(target, partial(matcouply_progress, slices, rank))
        yield f"{name}, rank {rank}", ours, [theirs]


def tables() -> str:
    medium = ("50 slices of about 50×40", partial(drifting_peaks, 50, 56, 40, 3), 3)
    large = ("200 slices of about 60×100", partial(drifting_peaks, 200, 68, 100, 4), 4)
    chromatography = [("HPLC, 4 slices of 105×60", hplc, rank) for rank in (2, 3)]
    free = free_races([medium, large, *chromatography, ("etch, 108 ragged batches", etch, 2)])
    nonnegative = nonnegative_races([medium, *chromatography])
    return "\n".join(
        [
            race_table("PARAFAC2 to equal error, one start each", ["TensorLy"], free),
            race_table("Nonnegative PARAFAC2, one start each", ["matcouply"], nonnegative),
        ]
    )
