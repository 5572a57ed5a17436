"""Rank selection: its speed against TensorLy with TLViz, and how often it finds a planted rank."""

import time
from functools import partial
from itertools import product

import numpy as np
from tensorly.decomposition import non_negative_parafac, parafac
from tlviz.factor_tools import degeneracy_score, factor_match_score
from tlviz.model_evaluation import core_consistency

import tensorcore as tc

from . import real_data
from .peers import error_of
from .problems import add_noise
from .timing import Timing, table, timed

RANKS = range(1, 7)
CONVERGING = partial(parafac, n_iter_max=2000)


def looped(X, selection, peer):
    """The fits behind `selection`, start for start, by `peer`, checked by TLViz.

    Returns the relative error at each rank.
    """

    def best(part, ours):
        missing = np.isnan(part)
        fit = partial(peer, np.nan_to_num(part), ours.rank, init="random", mask=1.0 * ~missing)
        models = [fit(random_state=seed) for seed in range(len(ours.report.starts))]
        return min(models, key=partial(error_of, part))

    errors = {}
    for rank, ours in selection.models.items():
        model = best(X, ours)
        core_consistency(model, np.where(np.isnan(X), model.to_tensor(), X), normalised=False)
        degeneracy_score(model)
        for split in selection.halves[rank].splits:
            halves = map(best, (X[samples] for samples in split.samples), split.models)
            factor_match_score(*halves, skip_mode=0, consider_weights=False)
        errors[rank] = error_of(X, model)
    return errors


def speed():
    def dorrit():
        return real_data.dorrit(outliers=False)[0]

    cases = [
        ("nonnegative", dorrit, ("nonnegative", non_negative_parafac)),
        ("unconstrained", dorrit, (None, parafac)),
        ("unconstrained, TensorLy to convergence", dorrit, (None, CONVERGING)),
    ]
    rows = []
    for name, X, (constraints, peer) in real_data.available(cases):
        selection, ours = timed(
            partial(tc.diagnostics.select_rank, X, RANKS, constraints=constraints)
        )
        started = time.perf_counter()  # one run: it takes seconds, and needs no warming
        errors = looped(X, selection, peer)
        theirs = Timing(time.perf_counter() - started)
        error, their_error = selection.model.report.relative_error, errors[selection.rank]
        ratio = f"{theirs.seconds / ours.seconds:.1f}×"
        rows.append(
            [name, selection.rank, ours, f"{error:.5f}", theirs, f"{their_error:.5f}", ratio]
        )
    header = ["case", "rank", "tensorcore", "error", "TensorLy and TLViz", "error", "ratio"]
    caption = (
        "Ranks 1 to 6, with the same splits into halves and as many starts on both sides. TensorLy "
        "stops by default after 100 iterations. The errors are those at the recommended rank."
    )
    return table("Rank selection on Dorrit, 23 samples", header, rows, caption)


def planted(
    rng, rank, shape=(20, 25, 15), noise=0.1, congruence=0.0, weakest=1.0, missing=0.0, uneven=0.0
):
    """Columns with the given congruence in every mode, and noise that may differ by entry."""
    factors = [
        np.sqrt(1 - congruence) * rng.standard_normal((rows, rank))
        + np.sqrt(congruence) * rng.standard_normal((rows, 1))
        for rows in shape
    ]
    clean = tc.CP(np.geomspace(1, weakest, rank), factors).full()
    errors = (add_noise(rng, clean, noise) - clean) * (np.abs(clean) / clean.std()) ** uneven
    return np.where(rng.random(shape) < missing, np.nan, clean + errors)


PROBLEMS = {
    "no noise": partial(planted, noise=0.0),
    "10% noise": planted,
    "100% noise": partial(planted, noise=1.0),
    "noise in proportion to the signal": partial(planted, uneven=1.0),
    "congruence 0.5": partial(planted, congruence=0.5),
    "congruence 0.9, 2% noise": partial(planted, congruence=0.9, noise=0.02),
    "weakest component 5% of the strongest": partial(planted, weakest=0.05),
    "60% missing": partial(planted, missing=0.6),
    "4 samples": partial(planted, shape=(4, 25, 15)),
    "2 samples, 30% missing": partial(planted, shape=(2, 25, 15), missing=0.3),
    "8×7×6, 30% noise": partial(planted, shape=(8, 7, 6), noise=0.3),
    "90% missing": partial(planted, missing=0.9),
    "congruence 0.8, noise in proportion": partial(planted, congruence=0.8, uneven=1.0),
    "order 4": partial(planted, shape=(10, 9, 8, 7)),
    "pure noise": lambda rng, _: rng.standard_normal((20, 25, 15)),
}


def hit_rates(seeds=range(1)):
    rows = []
    for name, problem in PROBLEMS.items():
        misses = []
        for seed, rank in product(seeds, (2, 3, 4, 5)):
            X = problem(np.random.default_rng([seed, rank]), rank)
            found = tc.diagnostics.select_rank(X, rank + 2, seed=seed)
            misses.append(found.rank * found.supported - rank * (name != "pure noise"))
        rows.append([name, *(np.sum(np.sign(misses) == sign) for sign in (0, -1, 1))])
    caption = "Ranks 2 to 5, by default 20×25×15. For pure noise, no rank should be supported."
    header = ["problem", "right", "too low", "too high"]
    return table("Planted ranks that `select_rank` finds", header, rows, caption)


def tables():
    return "\n".join([speed(), hit_rates()])
