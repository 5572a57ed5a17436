"""Block terms, shifted profiles, the GSVD and N-PLS, each beside its nearest comparison."""

from functools import partial

import numpy as np
from scipy.linalg import cossin
from tensorly.regression import CP_PLSR

import tensorcore as tc

from .problems import add_noise, planted
from .timing import race_table, table, timed, times_sign

BLOCK_TERMS = [((10, 20, 20), (2, 2)), ((20, 50, 60), (3, 2, 2)), ((200, 100, 100), (4, 4, 3, 2))]
SHIFTS = [((10, 80, 12), 2), ((30, 200, 40), 3), ((300, 200, 40), 3), ((30, 2000, 40), 3)]
PAIRS = [((100, 80), 20), ((20000, 10000), 100), ((1000, 800), 500)]
REGRESSIONS = [(40, 20, 15), (400, 100, 60), (4000, 100, 60), (100, 20, 20, 20)]


def planted_block_terms(rng, shape, ranks):
    columns = [len(ranks), sum(ranks), sum(ranks)]
    return tc.BlockTerm(
        None, list(map(rng.standard_normal, zip(shape, columns, strict=True))), ranks
    )


def planted_shifts(rng, shape, rank):
    samples, length, channels = shape
    distances = np.linspace(0, 1, length)[:, None] - np.linspace(0.25, 0.75, rank)
    peaks = np.exp(-0.5 * (30 * distances) ** 2)
    factors = [0.5 + rng.random((samples, rank)), peaks, rng.random((channels, rank))]
    return tc.ShiftCP(None, factors, rng.uniform(-1, 1, (samples, rank)) * length / 12)


def searches():
    """No peer fits these models. A fit from the planted one shows what the search costs."""
    rng, rows = np.random.default_rng(0), []
    kinds = [
        (tc.block_term, planted_block_terms, BLOCK_TERMS),
        (tc.shift_cpd, planted_shifts, SHIFTS),
    ]
    for call, plant, cases in kinds:
        for shape, rank in cases:
            truth = plant(rng, shape, rank)
            fit = partial(call, add_noise(rng, truth.full(), 0.05), rank)
            cells = [f"`{call.__name__}` {times_sign(shape)}, rank {rank}"]
            for model, timing in (timed(fit), timed(partial(fit, init=truth))):
                cells += [timing, f"{model.report.relative_error:.5f}"]
            rows.append(cells)
    header = ["case", "default call", "error", "from the planted model", "error"]
    return table("Block terms and shifted profiles, 5% noise", header, rows)


def scipy_gsvd(first, second):
    """The textbook route: QR of each and of the stack, then LAPACK's cosine-sine decomposition."""
    (left, upper), (other, lower), size = *map(np.linalg.qr, (first, second)), first.shape[1]
    unitary, triangle = np.linalg.qr(np.vstack([upper, lower]), mode="complete")
    (u, v), angles, (right, _) = cossin(unitary, size, size, separate=True)
    return left @ u, other @ v, angles, right @ triangle[:size]


def gsvds():
    def race(rows, columns):
        pair = [np.random.default_rng(count).standard_normal((count, columns)) for count in rows]
        case = " and ".join(times_sign(matrix.shape) for matrix in pair)
        return case, timed(partial(tc.gsvd, pair))[1], [timed(partial(scipy_gsvd, *pair))[1]]

    return race_table("`gsvd`", ["SciPy's QR and `cossin`"], [race(*case) for case in PAIRS])


def regressions(components=5):
    def race(shape):
        X, truth = planted(shape, components, congruence=0.3, noise=0.2)
        y = truth.factors[0] @ np.arange(1.0, components + 1)
        ours, theirs = (
            timed(partial(kind(components).fit, X, y))[1] for kind in (tc.NPLS, CP_PLSR)
        )
        return times_sign(shape), ours, [theirs]

    return race_table(f"`NPLS`, {components} components", ["`CP_PLSR`"], map(race, REGRESSIONS))


def tables() -> str:
    return "\n".join([searches(), gsvds(), regressions()])
