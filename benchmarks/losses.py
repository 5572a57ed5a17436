"""Other losses than least squares, and randomized block sampling."""

import contextlib
import io
import time
import warnings
from functools import partial

import numpy as np
import pyttb
from scipy.special import kl_div

import tensorcore as tc

from . import real_data
from .problems import hide, planted, planted_nonnegative
from .timing import Timing, table, timed, times_sign

ALGORITHMS = ("mu", "pdnr", "pqnr")
HANDICAP = 10
"""The peer gets so many times as long as the whole default fit takes."""


def cp_apr(tensor, rank, algorithm, seconds):
    """The model and the time, or None where pyttb fails. It stops only between its sweeps."""
    np.random.seed(0)
    started = time.perf_counter()
    with warnings.catch_warnings(), contextlib.redirect_stdout(io.StringIO()):
        warnings.simplefilter("ignore")
        try:
            model = pyttb.cp_apr(tensor, rank, algorithm=algorithm, stoptime=seconds, printitn=0)[0]
        except AssertionError:
            return None
    return model.full().data, Timing(time.perf_counter() - started)


def arrival(fit, target):
    """When a default fit first has an objective as low as `target`."""
    started = time.perf_counter()
    reached = fit(callback=lambda info: info.objective <= target).report.objective <= target
    return Timing(time.perf_counter() - started, reached)


def poisson(ranks=(3, 5, 10)):
    rows = []
    for _, X, _ in real_data.available([("taxi", real_data.taxi, None)]):
        sparse, dense = tc.SparseTensor(np.argwhere(X), X[X > 0], X.shape), pyttb.tensor(X)
        inputs = {"dense": (X, dense), "sparse": (sparse, dense.to_sptensor())}
        for rank in ranks:
            for form, (data, tensor) in inputs.items():
                fit = partial(tc.cpd, data, rank, loss="poisson")
                model, ours = timed(fit, repeats=1)
                runs = {a: cp_apr(tensor, rank, a, HANDICAP * ours.seconds) for a in ALGORITHMS}
                loss, theirs, name = min(
                    (kl_div(X, run[0]).sum(), run[1], name) for name, run in runs.items() if run
                )
                own = f"{kl_div(X, model.full()).sum():,.0f}"
                peer = [name, theirs, f"{loss:,.0f}", arrival(fit, loss)]
                rows.append([f"{form}, rank {rank}", ours, own, *peer])
    header = ["case", "tensorcore", "loss", "best of `cp_apr`", "time", "loss", "we pass it after"]
    caption = (
        f"The whole default fit against pyttb's algorithms, each given {HANDICAP} times as long. "
        "The loss is the negative log-likelihood less that of a perfect fit."
    )
    return table("Poisson on the taxi counts", header, rows, caption)


def outliers(seeds=10):
    def error(shape, rank, size, loss, seed):
        rng = np.random.default_rng(seed)
        X, truth = planted(shape, rank, congruence=0.5, noise=0.02, seed=seed)
        X += size * X.std() * rng.standard_normal(shape) * (rng.random(shape) < 0.05)
        with warnings.catch_warnings():
            warnings.simplefilter("ignore")  # least squares is apt to degenerate
            model = tc.cpd(X, rank, loss=loss)
        return np.linalg.norm(model.full() - truth.full()) / np.linalg.norm(truth.full())

    rows = []
    for shape, rank in [((20, 25, 30), 3), ((200, 30, 20), 5), ((12, 12, 12, 12), 4)]:
        for size in (10, 100, 10_000):
            worst = (
                max(error(shape, rank, size, loss, seed) for seed in range(seeds))
                for loss in ("huber", "absolute")
            )
            best = min(error(shape, rank, size, "squared", seed) for seed in range(seeds))
            rows.append(
                [f"{times_sign(shape)}, rank {rank}", size, *map("{:.2g}".format, (*worst, best))]
            )
    header = ["case", "outliers' size", "Huber, worst", "absolute, worst", "least squares, best"]
    caption = f"Distance to the planted tensor over {seeds} seeds, with 2% noise and 5% outliers."
    return table("Gross outliers", header, rows, caption)


def stochastic(shape=(300, 300, 300), rank=8):
    X, truth = planted_nonnegative(shape, rank)
    counts = np.random.default_rng(0).poisson(5 * truth.full()).astype(float)
    cases = [
        ("complete", X, {}),
        ("half missing", hide(X, 0.5), {}),
        ("Poisson", counts, {"loss": "poisson"}),
    ]
    rows = []
    for name, data, options in cases:
        ways = [{"method": "stochastic"}, {}, {"method": "als", "init": "random", "starts": 1}]
        fits = [timed(partial(tc.cpd, data, rank, **options, **way), repeats=1) for way in ways]
        best = min(model.report.objective for model, _ in fits)
        cells = (f"{time}, +{model.report.objective / best - 1:.0e}" for model, time in fits)
        rows.append([name, *cells])
    title = f"Randomized block sampling, {times_sign(shape)} at rank {rank}"
    header = ["case", '`"stochastic"`', '`"auto"`', "ALS from one random start"]
    return table(title, header, rows, "The time, and the objective's excess over the lowest.")
