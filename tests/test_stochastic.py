"""Randomized block sampling ends near the optimum, after few sweeps over the data."""

from functools import partial

import numpy as np
import pytest
from support import outer_sum, planted, true_error, with_noise

import tensorcore as tc
from tensorcore.solvers import Stochastic

SHAPE, RANK = (70, 60, 65), 2


def cases():
    rng = np.random.default_rng(0)
    truth = outer_sum([rng.random((rows, RANK)) ** 2 for rows in SHAPE])
    X, observed, counts = (
        with_noise(rng, truth, 0.1),
        rng.random(SHAPE) < 0.7,
        rng.poisson(30 * truth),
    )
    sparse = tc.SparseTensor(np.argwhere(counts), counts[counts > 0], SHAPE)
    return {
        "complete": (np.asfortranarray(X), {}),
        "random start": (X, {"init": "random"}),
        "complex": (planted(SHAPE, RANK, 0.1, dtype="complex128")[0], {}),
        "missing": (np.where(observed, X, np.nan), {}),
        "weights": (X, {"entry_weights": rng.random((60, 1))}),
        "incomplete": (tc.IncompleteTensor(np.argwhere(observed), X[observed], SHAPE), {}),
        "penalty": (X, {"constraints": {0: ["nonnegative", tc.constraints.L1(0.1)]}}),
        "sparse": (sparse, {}),
        "poisson": (counts, {"loss": "poisson"}),
        "sparse poisson": (sparse, {"loss": "poisson"}),
        "huber": (X + 50 * (rng.random(SHAPE) < 0.05), {"loss": tc.losses.Huber(0.02)}),
    }


CASES = cases()


@pytest.mark.parametrize("case", CASES)
def test_it_ends_near_the_optimum(case):
    data, options = CASES[case]
    model = tc.cpd(data, RANK, method="stochastic", **options)
    assert any(stage.name.startswith("stochastic") for stage in model.report.stages)
    assert model.report.converged
    assert model.report.iterations <= 12
    best = tc.cpd(data, RANK, **options).report.objective
    assert model.report.objective == pytest.approx(best, rel=1e-3)


def test_the_report_is_that_of_all_the_data_and_the_same_on_every_backend(place):
    X, rng = CASES["complete"][0], np.random.default_rng(1)
    start = tc.CP(None, [rng.random((rows, RANK)) for rows in SHAPE])
    fit = partial(tc.cpd, X, RANK, method=Stochastic(first=100, last=100), init=start)
    model = fit(**place.options)
    assert model.report.relative_error == pytest.approx(true_error(X, model), rel=1e-9)
    np.testing.assert_allclose(model.report.history, fit().report.history, rtol=1e-8)


def test_exact_data_are_fitted_exactly():
    X = planted(SHAPE, 3)[0]
    assert true_error(X, tc.cpd(X, 3, method="stochastic")) < 1e-12


def test_blocks_cannot_shrink():
    with pytest.raises(ValueError, match="last must be at least 50"):
        Stochastic(first=50, last=10)
