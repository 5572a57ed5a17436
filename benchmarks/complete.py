"""Races on complete data."""

import tracemalloc
from functools import partial

import numpy as np
import pyttb
from tensorly.decomposition import parafac

import tensorcore as tc
from tensorcore_backends import get_backend

from . import peers, real_data
from .problems import planted, planted_tucker
from .timing import Timing, race_table, table, timed, times_sign

WITHIN = 1.001
"""A fit has arrived when its error is within this factor of the best known."""

SWEEPS = [
    ((100, 100, 100), 10),
    ((300, 300, 300), 20),
    ((2000, 100, 30), 10),
    ((20, 300, 1000), 8),
    ((60, 60, 60, 60), 10),
    ((200, 20, 100, 10), 15),
    ((28, 28, 28, 28, 28), 10),
]
PLANTED = [  # shape, rank, congruence, noise
    ((50, 50, 50), 5, 0.5, 0.1),
    ((100, 100, 100), 5, 0.9, 0.01),
    ((200, 200, 200), 10, 0.5, 0.1),
    ((200, 200, 200), 10, 0.95, 0.01),
    ((1000, 100, 30), 8, 0.7, 0.05),
    ((20, 300, 400), 4, 0.95, 0.1),
    ((40, 40, 40, 40), 6, 0.5, 0.01),
    ((100, 20, 50, 10), 5, 0.9, 0.05),
    ((18, 18, 18, 18, 18), 4, 0.7, 0.1),
]
TUCKER = [
    ((100, 100, 100), (10, 10, 10)),
    ((300, 300, 300), (20, 20, 20)),
    ((2000, 100, 30), (12, 8, 5)),
    ((60, 60, 60, 60), (6, 6, 6, 6)),
    ((24, 24, 24, 24, 24), (4, 4, 4, 4, 4)),
]


def per_sweep(run):
    """The time of one more sweep: the difference between a long and a short run."""
    short, long = (timed(partial(run, count), repeats=3)[1].seconds for count in (2, 12))
    return Timing((long - short) / 10)


def our_sweeps(X, rank, count):
    return tc.cpd(X, rank, method="als", init="random", starts=1, tol=0, max_iter=count)


def sweeps():
    def race(shape, rank):
        X = planted(shape, rank, 0.5)[0]
        theirs = [
            per_sweep(lambda count: parafac(X, rank, count, "random", tol=0)),
            per_sweep(partial(peers.pyttb_sweeps, pyttb.tensor(X), rank, 0)),
        ]
        return f"{times_sign(shape)}, rank {rank}", per_sweep(partial(our_sweeps, X, rank)), theirs

    return race_table("One ALS sweep", ["TensorLy", "pyttb"], (race(*case) for case in SWEEPS))


def arrival(fit, best):
    """Our whole default call, which must arrive. Returns its timing and the target error."""
    model, timing = timed(fit)
    target = WITHIN * min(best, model.report.relative_error)
    if model.report.relative_error > target:
        raise RuntimeError(f"the default fit ended at {model.report.relative_error}, not {best}")
    return timing, target


def against_both(X, rank, target, limit):
    first = peers.tensorly_cp(X, rank, target, limit)
    return [first, peers.pyttb_cp(X, rank, target, limit)]


def default_cpd():
    def race(shape, rank, congruence, noise):
        X, truth = planted(shape, rank, congruence, noise)
        best = tc.cpd(X, rank, init=truth, tol=1e-10).report.relative_error
        ours, target = arrival(lambda: tc.cpd(X, rank), best)
        case = f"{times_sign(shape)}, rank {rank}, congruence {congruence}, noise {noise:.0%}"
        return case, ours, against_both(X, rank, target, limit=200 * ours.seconds)

    title = "Default `cpd`, to within 0.1% of the best error"
    return race_table(title, ["TensorLy", "pyttb"], (race(*case) for case in PLANTED))


def not_low_rank():
    def race(name, X, rank):
        model, ours = timed(lambda: tc.cpd(X, rank), repeats=1)
        error = model.report.relative_error
        theirs = against_both(X, rank, WITHIN * error, limit=8 * ours.seconds)
        return f"{name} {times_sign(X.shape)}, rank {rank}, error {error:.4f}", ours, theirs

    races = (race(*case) for case in real_data.available(REAL))
    title = "Default `cpd` on real data, to within 0.1% of its error"
    return race_table(title, ["TensorLy", "pyttb"], races)


REAL = [
    ("amino acids", real_data.amino, 3),
    ("taxi counts", real_data.taxi, 10),
    ("chromatograms", real_data.chromatograms, 6),
    ("image stack", real_data.image_stack, 30),
    ("convolution kernel", real_data.convolution_kernel, 128),
]
REAL_TUCKER = [
    ("taxi counts", real_data.taxi, (8, 8, 20)),
    ("image stack", real_data.image_stack, (30, 30, 30)),
    ("convolution kernel", real_data.convolution_kernel, (64, 64, 3, 3)),
]


def tucker():
    def race(name, X, ranks):
        error, theirs = peers.pyttb_tucker(X, ranks)
        ours, _ = arrival(lambda: tc.tucker(X, ranks), error)
        return f"{name} {times_sign(X.shape)} to {times_sign(ranks)}", ours, [theirs]

    cases = [("planted", planted_tucker(shape, ranks, 0.1), ranks) for shape, ranks in TUCKER]
    races = (race(*case) for case in [*cases, *real_data.available(REAL_TUCKER)])
    return race_table("Default `tucker`, to the error of `tucker_als`", ["pyttb"], races)


def backends():
    places = [(name, d) for name, devices in tc.available_backends().items() for d in devices]
    cases = [
        ("`cpd` 50×50×50, rank 5", planted((50,) * 3, 5, 0.5)[0], partial(tc.cpd, rank=5)),
        ("`cpd` 200×200×200, rank 10", planted((200,) * 3, 10, 0.9)[0], partial(tc.cpd, rank=10)),
        ("`cpd` 40×40×40×40, rank 6", planted((40,) * 4, 6, 0.5)[0], partial(tc.cpd, rank=6)),
        (
            "20 sweeps, 1000×100×30, rank 10",
            planted((1000, 100, 30), 10, 0.9)[0],
            partial(our_sweeps, rank=10, count=20),
        ),
        (
            "`tucker` 200×200×200 to 15×15×15",
            planted_tucker((200,) * 3, (15,) * 3),
            partial(tc.tucker, ranks=15),
        ),
    ]
    rows = [
        [case, *(timed(partial(fit, get_backend(name).from_host(X, d)))[1] for name, d in places)]
        for case, X, fit in cases
    ]
    return table("Backends, warm", ["case", *(f"{name} {d}" for name, d in places)], rows)


def batches():
    problems = [planted((15, 16, 14), 3, 0.5, 0.05, seed) for seed in range(300)]
    stack = np.stack([X for X, _ in problems])
    best = [tc.cpd(X, 3, init=truth).report.relative_error for X, truth in problems]

    def row(name, fit):
        models, timing = timed(fit, repeats=3)
        errors = [peers.error_of(X, tuple(model)) for X, model in zip(stack, models, strict=True)]
        return [name, timing, f"{np.mean(np.array(errors) <= WITHIN * np.array(best)):.1%}"]

    rows = [
        row("`cpd_batch`", lambda: tc.cpd_batch(stack, 3)),
        row("a loop over `cpd`", lambda: [tc.cpd(X, 3) for X in stack]),
        row("a loop over TensorLy's `parafac`", lambda: [parafac(X, 3) for X in stack]),
    ]
    X = planted((200,) * 3, 10, 0.5)[0]
    starts = [
        [
            f"`init={init!r}`",
            *(timed(partial(tc.cpd, X, 10, init=init, starts=n))[1] for n in (1, 10)),
        ]
        for init in ("auto", "random")
    ]
    return "\n".join(
        [
            table(
                "300 tensors of 15×16×14 at rank 3", ["", "time", "within 0.1% of the best"], rows
            ),
            table(
                "Concurrent starts, 200×200×200 at rank 10", ["", "1 start", "10 starts"], starts
            ),
        ]
    )


def memory():
    def peak(fit, X):
        tracemalloc.start()
        fit(X, min(X.shape) // 10)
        share = tracemalloc.get_traced_memory()[1] / X.nbytes
        tracemalloc.stop()
        return f"{share:.0%}"

    rows = []
    for shape in [(200, 200, 200), (1000, 100, 50), (60, 60, 60, 60)]:
        X = planted(shape, min(shape) // 10, 0.5)[0]
        rows.append([times_sign(shape), *(peak(fit, X) for fit in (tc.cpd, tc.tucker, tc.mlsvd))])
    title = "Memory beyond the input, as a share of it, at a tenth of the shortest mode"
    return table(title, ["shape", "`cpd`", "`tucker`", "`mlsvd`"], rows)


def random_problem(kind, seed):
    rng = np.random.default_rng([seed, 1])
    rank, order = int(rng.integers(3, 11)), int(rng.choice([3, 3, 4]))
    shape = rng.integers(rank + 2, 40 if order == 3 else 16, order)
    if kind == "rank above one dimension":
        shape[rng.integers(order)] = rng.integers(2, rank)
    if kind == "rank above every dimension":
        rank = max(rank, 7)
        shape = rng.integers(rank // 2 + 2, rank, order)
    spread = 30 if kind == "sizes 1 to 30" else 2
    congruence = rng.uniform(0.7, 0.95) if kind == "congruence 0.7 to 0.95" else rng.uniform(0, 0.5)
    return planted(tuple(shape), rank, congruence, 10 ** rng.uniform(-3, -1.5), seed, spread)


def dependability(count=50):
    def solved(X, truth):
        """Against a fit from the planted model, and one from many more starts."""
        others = [{"init": truth}, {"starts": 16, "seed": 1}]
        errors = [
            tc.cpd(X, truth.rank, **options).report.relative_error for options in [{}, *others]
        ]
        return errors[0] <= WITHIN * min(errors)

    kinds = [
        "congruence 0.7 to 0.95",
        "sizes 1 to 30",
        "rank above one dimension",
        "rank above every dimension",
    ]
    rows = [
        [kind, f"{sum(solved(*random_problem(kind, seed)) for seed in range(count))} of {count}"]
        for kind in kinds
    ]
    return table(
        "Default `cpd` reaches the best optimum known", ["planted problems", "solved"], rows
    )
