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

ALGORITHMS = {"mu": 2, "pdnr": 1000}
"""With the sweeps between looks at the loss; a restart sets "pdnr" back. pyttb's third algorithm,
"pqnr", stops with an AssertionError on these counts."""
ALLOWANCE = 15
"""Seconds for each. By its own tolerance it would go on for minutes."""
FINAL = 1e-4
"""A loss within this share of its last one counts as that."""


def cp_apr(X, rank, algorithm):
    """Its last loss, and when it first came close. The time spent on measuring is left out."""
    np.random.seed(0)
    tensor, model, seconds, course = pyttb.tensor(X), "random", 0.0, []
    while seconds < ALLOWANCE:
        started = time.perf_counter()
        with warnings.catch_warnings(), contextlib.redirect_stdout(io.StringIO()):
            warnings.simplefilter("ignore")
            limits = {"maxiters": ALGORITHMS[algorithm], "stoptime": ALLOWANCE}
            model = pyttb.cp_apr(tensor, rank, algorithm, init=model, printitn=0, **limits)[0]
        seconds += time.perf_counter() - started
        course.append((kl_div(X, model.full().data).sum(), seconds))
    last = course[-1][0]
    arrival = next(when for loss, when in course if loss <= (1 + FINAL) * last)
    return last, Timing(arrival, reached=arrival < course[-2:][0][1]), algorithm


def poisson(ranks=(3, 5, 10, 20)):
    rows = []
    for _, X, _ in real_data.available([("taxi", real_data.taxi, None)]):
        sparse = tc.SparseTensor(np.argwhere(X), X[X > 0], X.shape)
        for rank in ranks:
            fits = [partial(tc.cpd, data, rank, loss="poisson") for data in (X, sparse)]
            models, ours = zip(*(timed(fit, repeats=1) for fit in fits), strict=True)
            own = max(kl_div(X, model.full()).sum() for model in models)
            for loss, theirs, name in (cp_apr(X, rank, algorithm) for algorithm in ALGORITHMS):
                ratio = f"{'' if theirs.reached else '> '}{theirs.seconds / max(ours).seconds:.0f}×"
                rows.append([rank, *ours, f"{own:,.0f}", name, theirs, f"{loss:,.0f}", ratio])
    header = ["rank", "dense", "sparse", "loss", "`cp_apr`", "time", "loss", "ratio"]
    caption = (
        "The whole default fit, against the time that pyttb needs to come within "
        f"{FINAL:.2%} of the loss that it has after {ALLOWANCE} s; > marks a run that was still "
        "improving. It gets the dense array, on which it is faster. The loss is the negative "
        "log-likelihood less that of a perfect fit."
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
