"""TensorLy and pyttb, stopped the moment they reach a target error that they could not know."""

import contextlib
import io
import time

import numpy as np
import pyttb
import tensorly
from tensorly.decomposition import constrained_parafac, non_negative_parafac_hals, parafac

from .timing import Timing, timed


def error_of(X, model):
    """The relative error over the entries that are not NaN."""
    return np.sqrt(np.nansum((X - tensorly.cp_to_tensor(model)) ** 2) / np.nansum(X**2))


def typical_start(attempt, limit):
    """The median of three random starts. `attempt(seed, limit)` gives a Timing."""
    faster, slower = sorted(attempt(seed, limit) for seed in (0, 1))
    if not faster.reached:
        return faster
    return sorted([faster, slower, attempt(2, slower.seconds)])[1]


def tensorly_cp(X, rank, target, limit):
    """`parafac` from a random start with line search, which beats its defaults."""
    missing = np.isnan(X)
    mask, values = (~missing * 1.0, np.nan_to_num(X)) if missing.any() else (None, X)

    def attempt(seed, limit):
        spent, resumed, reached, calls = 0.0, None, False, 0

        def watch(model, error):
            nonlocal spent, resumed, reached, calls
            # The clock starts at the first call, and stops while the error is checked.
            spent += time.perf_counter() - resumed if resumed else 0
            calls += 1
            if mask is None or calls < 30 or calls % 10 == 0:
                reached = (error if mask is None else error_of(X, model)) <= target
            resumed = time.perf_counter()
            return bool(reached or spent > limit)

        options = {"init": "random", "random_state": seed, "linesearch": True, "mask": mask}
        parafac(values, rank, n_iter_max=10**6, tol=1e-300, callback=watch, **options)
        return Timing(spent, reached)

    return typical_start(attempt, limit)


def in_instalments(advance, error, target, limit):
    """For a peer without callbacks: find the iterations it needs, then time those in one call.

    `advance(start, iterations)` continues from a seed or from its own last result.
    """

    def attempt(seed, limit):
        model, total, spent = seed, 0, 0.0
        while spent < 1.3 * limit:
            count, started = max(2, total // 8), time.perf_counter()
            model, total = advance(model, count), total + count
            spent += time.perf_counter() - started
            if error(model) <= target:
                return timed(lambda total=total: advance(seed, total), budget=0.2)[1]
        return Timing(limit, reached=False)

    return typical_start(attempt, limit)


def pyttb_sweeps(tensor, rank, start, count):
    if isinstance(start, int):
        rng = np.random.default_rng(start)
        start = pyttb.ktensor([np.asfortranarray(rng.random((n, rank))) for n in tensor.shape])
    return pyttb.cp_als(tensor, rank, stoptol=0, maxiters=count, init=start, printitn=0)[0]


def pyttb_cp(X, rank, target, limit):
    tensor = pyttb.tensor(X)
    return in_instalments(
        lambda start, count: pyttb_sweeps(tensor, rank, start, count),
        lambda model: error_of(X, (model.weights, model.factor_matrices)),
        target,
        limit,
    )


def _tensorly_restartable(fit, X, rank, target, limit):
    def advance(start, count):
        seeded = isinstance(start, int)
        return fit(
            X, rank, count, "random" if seeded else start, random_state=start if seeded else 0
        )

    return in_instalments(advance, lambda model: error_of(X, model), target, limit)


def tensorly_hals(X, rank, target, limit):
    def fit(*arguments, **options):
        return non_negative_parafac_hals(*arguments, tol=0, **options)

    return _tensorly_restartable(fit, X, rank, target, limit)


def tensorly_constrained(X, rank, **constraints):
    """`constrained_parafac` at its defaults. Returns the model and its timing, or None."""
    try:
        return timed(lambda: constrained_parafac(X, rank, random_state=0, **constraints), repeats=1)
    except np.linalg.LinAlgError:
        return None


def pyttb_tucker(X, ranks):
    """`tucker_als` at its defaults. Returns its relative error and its timing."""
    tensor = pyttb.tensor(X)

    def fit():
        np.random.seed(0)
        with contextlib.redirect_stdout(io.StringIO()):
            return pyttb.tucker_als(tensor, list(ranks), printitn=0)[2]

    output, timing = timed(fit, repeats=3)
    return 1 - output["fit"], timing
