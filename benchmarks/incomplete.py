"""Races with missing entries and constraints."""

from functools import partial

import numpy as np
from tensorly.decomposition import non_negative_parafac, parafac

import tensorcore as tc
from tensorcore import constraints

from . import peers, real_data
from .complete import arrival
from .problems import add_noise, hide, planted, planted_nonnegative
from .timing import race_table, table, timed, times_sign

MISSING = [((100, 100, 100), 5, 0.5), ((300, 60, 40), 8, 0.8), ((30, 30, 30, 30), 4, 0.5)]
NONNEGATIVE = [((50, 50, 50), 4), ((150, 200, 100), 6), ((1000, 60, 30), 10), ((30, 30, 30, 30), 5)]


def missing():
    def race(shape, rank, congruence, share):
        X, truth = planted(shape, rank, congruence)
        X = hide(X, share)
        best = tc.cpd(X, rank, init=truth).report.relative_error
        ours, target = arrival(lambda: tc.cpd(X, rank), best)
        theirs = peers.tensorly_cp(X, rank, target, limit=60 * ours.seconds)
        return f"{times_sign(shape)}, rank {rank}, {share:.0%} missing", ours, [theirs]

    races = (race(*case, share) for case in MISSING for share in (0.01, 0.3, 0.9))
    return race_table("Missing entries, to within 0.1% of the best error", ["TensorLy"], races)


def nonnegative():
    def race(shape, rank):
        X, truth = planted_nonnegative(shape, rank)
        fit = partial(tc.cpd, X, rank, constraints="nonnegative")
        ours, target = arrival(fit, fit(init=truth).report.relative_error)
        theirs = peers.tensorly_hals(X, rank, target, limit=100 * ours.seconds)
        return f"{times_sign(shape)}, rank {rank}", ours, [theirs]

    races = (race(*case) for case in NONNEGATIVE)
    return race_table("Nonnegative, to within 0.1% of the best error", ["TensorLy HALS"], races)


def side_by_side(X, model, ours, peer_model, theirs):
    peer_error = peers.error_of(X, peer_model)
    return [ours, f"{model.report.relative_error:.5f}", theirs, f"{peer_error:.5f}"]


def fluorescence():
    rows = []
    cases = [
        ("27 samples", lambda: real_data.dorrit()[0], (None, parafac)),
        (
            "23 samples, nonnegative",
            lambda: real_data.dorrit(outliers=False)[0],
            ("nonnegative", non_negative_parafac),
        ),
    ]
    for name, X, (constraint, peer) in real_data.available(cases):
        ours = timed(partial(tc.cpd, X, 4, constraints=constraint))
        theirs = timed(partial(peer, np.nan_to_num(X), 4, mask=1.0 * ~np.isnan(X)))
        rows.append([name, *side_by_side(X, *ours, *theirs)])
    header = ["case", "tensorcore, all starts", "error", "TensorLy, one fit", "error"]
    return table("Dorrit fluorescence at rank 4, both at their defaults", header, rows)


def other_constraints(rows=80, rank=4):
    rng = np.random.default_rng(0)
    axis = np.linspace(0, 1, rows)[:, None]
    centres = np.linspace(0.2, 0.8, rank)
    peaks = np.exp(-(((axis - centres) / 0.1) ** 2))
    decays = np.exp(-np.geomspace(1, 20, rank) * axis)
    sparse = rng.standard_normal((rows, rank)) * (rng.random((rows, rank)) < 0.3)
    atoms = np.hstack([peaks, rng.random((rows, 40))])
    cases = [  # ours, the planted factor, TensorLy's nearest equivalent
        (constraints.Unimodal(), peaks, {"unimodality": {0: True}}),
        (constraints.Monotone(), np.tanh(8 * (axis - centres)), {"monotonicity": {0: True}}),
        (constraints.Simplex(), rng.dirichlet(np.ones(rank), rows), None),
        (constraints.Smooth(1.0), peaks, {"smoothness": {0: 1.0}}),
        (constraints.L1(0.01), sparse, {"l1_reg": {0: 0.01}}),
        (constraints.Ridge(0.001), sparse, {"l2_square_reg": {0: 0.001}}),
        (constraints.Bounded(0, 1), peaks, None),
        (constraints.Orthogonal(), np.linalg.qr(sparse)[0], None),
        (constraints.Coherence(0.3), peaks, None),
        (constraints.Zeros(sparse == 0), sparse, None),
        (constraints.Fixed(peaks), peaks, None),
        (constraints.BSpline(20), peaks, None),
        (constraints.Dictionary(atoms), peaks, None),
        (constraints.Exponential(), decays, None),
    ]
    lines = []
    for constraint, factor, equivalent in cases:
        others = [unit / np.linalg.norm(unit, axis=0) for unit in rng.random((2, 60, rank))]
        X = add_noise(rng, tc.CP(None, [factor, *others]).full(), 0.05)
        model, ours = timed(partial(tc.cpd, X, rank, constraints={0: constraint}), repeats=3)
        cells = [ours, f"{model.report.relative_error:.5f}", "", ""]
        if equivalent:
            theirs = peers.tensorly_constrained(X, rank, **equivalent)
            cells = side_by_side(X, model, ours, *theirs) if theirs else [*cells[:2], "fails", ""]
        lines.append([f"`{type(constraint).__name__}`", *cells])
    header = ["on mode 0", "tensorcore", "error", "`constrained_parafac`", "error"]
    return table(
        f"Other constraints, {rows}×60×60 at rank {rank}, 5% noise, at defaults", header, lines
    )
