"""CP on complete data: the optimum, the standard form and the report."""

import tracemalloc

import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy.io import loadmat
from scipy.optimize import least_squares
from support import draw, host, outer_sum, planted, similarity, true_error, with_noise

import tensorcore as tc
from tensorcore.solvers import ALS, LBFGS, GaussNewton

METHODS = ["auto", "als", "gauss-newton", "lbfgs"]


def scipy_optimum(X, factors):
    """The relative error that MINPACK reaches from the given real factors."""
    rank, edges = factors[0].shape[1], np.cumsum(X.shape)[:-1]

    def residual(vector):
        return (outer_sum(np.split(vector.reshape(-1, rank), edges)) - X).ravel()

    fit = least_squares(residual, np.vstack(factors).ravel(), method="lm")
    return np.linalg.norm(fit.fun) / np.linalg.norm(X)


def test_amino_acids(place, shared_data):
    content = loadmat(shared_data / "amino" / "claus.mat")
    model = tc.cpd(content["X"], 3, **place.options)
    assert model.report.relative_error == pytest.approx(0.0250485, abs=5e-8)
    correlations = np.corrcoef(content["y"].T, model.factors[0].T)[:3, 3:]
    assert correlations.max(axis=1).min() > 0.995


@pytest.mark.parametrize("method", METHODS)
def test_every_method_reaches_the_least_squares_optimum(place, method):
    X, factors = planted((7, 6, 5), 3, noise=0.05)
    model = tc.cpd(place.put(X), 3, method=method, init="random", starts=2)
    assert model.report.converged
    assert model.report.relative_error == pytest.approx(scipy_optimum(X, factors), rel=1e-6)
    assert model.report.relative_error == pytest.approx(true_error(X, model), rel=1e-9)


@pytest.mark.parametrize("method", METHODS)
@pytest.mark.parametrize("dtype", ["float32", "float64", "complex64", "complex128"])
def test_exact_data_are_fitted_to_rounding_in_their_own_precision(method, dtype):
    X, factors = planted((9, 30, 7, 4), 3, dtype=dtype)
    model = tc.cpd(X, 3, method=method, init="random", starts=3)
    eps = np.finfo(dtype).eps
    assert {factor.dtype for factor in model.factors} == {X.dtype}
    assert model.weights.dtype == X.real.dtype
    assert true_error(X, model) < 100 * eps
    assert model.report.relative_error < 100 * eps
    assert similarity(model.factors, factors) > 0.9999


@pytest.mark.parametrize("dtype", ["float32", "complex128"])
def test_backends_agree_and_answer_in_the_library_of_the_input(place, dtype):
    X, _ = planted((70, 60, 50), 4, noise=0.05, dtype=dtype)
    expected = tc.cpd(X, 4)
    there, back = tc.cpd(place.put(X), 4), tc.cpd(X, 4, **place.options)
    assert all(map(place.holds, (there.weights, *there.factors, there.full())))
    assert all(isinstance(factor, np.ndarray) for factor in back.factors)
    assert back.report.stages[-1].backend == place.backend.name
    for model in (there, back):
        for factor, reference in zip(host(model.factors), expected.factors, strict=True):
            assert factor.dtype == dtype
            assert_allclose(factor, reference, atol=2e-4)


@pytest.mark.parametrize("order", "CF")
@pytest.mark.parametrize("shape", [(5, 4), (6, 5, 4), (3, 5, 4, 6), (3, 4, 3, 2, 5)])
def test_a_plain_sweep_is_the_textbook_one(shape, order):
    rng = np.random.default_rng(0)
    X = np.asarray(draw(rng, shape, "complex128"), order=order)
    factors = [draw(rng, (size, 2), "complex128") for size in shape]
    start = tc.CP(None, factors)
    model = tc.cpd(X, 2, method=ALS(extrapolate=False), init=start, tol=0, max_iter=3)
    for mode in list(range(len(shape))) * 3:
        regressors = tc.khatri_rao(factors[:mode] + factors[mode + 1 :])
        factors[mode] = np.linalg.lstsq(regressors, tc.unfold(X, mode).T)[0].T
    assert_allclose(model.full(), outer_sum(factors), atol=1e-9)


@pytest.mark.parametrize("method", [ALS(), GaussNewton(), LBFGS(memory=3)])
def test_the_objective_never_rises(method):
    X, _ = planted((8, 7, 6), 4, noise=0.3)
    errors = []

    def watch(info):
        errors.append(np.sum((X - info.model().full()) ** 2))
        assert info.objective == pytest.approx(errors[-1])

    model = tc.cpd(X, 4, method=method, init="random", tol=0, max_iter=40, callback=watch)
    assert np.diff(errors).max() <= 1e-9
    assert_allclose(model.report.history, errors)


@pytest.mark.parametrize("dtype", ["float64", "complex128"])
def test_the_standard_form(dtype):
    X, _ = planted((8, 7, 6), 4, noise=0.01, dtype=dtype)
    weights, factors = tc.cpd(X, 4)
    assert weights.min() > 0
    assert (np.diff(weights) <= 0).all()
    for factor in factors:
        assert_allclose(np.linalg.norm(factor, axis=0), 1)
    for factor in factors[1:]:
        largest = factor[np.abs(factor).argmax(axis=0), range(4)]
        assert_allclose(largest, np.abs(largest), atol=1e-12)


@pytest.mark.parametrize("dtype", ["float32", "float64"])
@pytest.mark.parametrize("noise", [0.3, 1e-2, 1e-4, 1e-7, 1e-11])
def test_the_reported_error_is_the_true_one(dtype, noise):
    X, _ = planted((60, 50, 50), 3, noise=noise, dtype=dtype)
    model = tc.cpd(X, 3)
    report, slack = model.report, 100 * float(np.finfo(dtype).eps)
    assert report.relative_error == pytest.approx(true_error(X, model), rel=1e-3, abs=slack)
    assert report.relative_error <= noise + slack
    assert report.objective == pytest.approx((report.relative_error * np.linalg.norm(X)) ** 2, 1e-4)
    assert report.history[-1] == report.objective == min(report.starts)
    assert len(report.history) == report.iterations


@pytest.mark.parametrize("seed", range(12))
def test_the_plain_call_finds_the_planted_optimum(seed):
    rng = np.random.default_rng(seed)
    shape, rank = [((20, 15, 10), 6), ((3, 14, 12), 8), ((6, 6, 7), 8), ((7, 6, 5, 4), 5)][seed % 4]
    factors = [draw(rng, (size, rank)) + rng.random() * draw(rng, (size, 1)) for size in shape]
    truth = tc.CP(np.geomspace(1, 0.05, rank), factors)
    X = with_noise(rng, truth.full(), 1e-3)
    best = tc.cpd(X, rank, init=truth).report.relative_error
    assert tc.cpd(X, rank, seed=seed).report.relative_error <= best * (1 + 1e-4)


def test_a_component_in_a_few_fibres_is_not_compressed_away():
    X, _ = planted((90, 80, 70), 3, noise=0.01)
    X[41, 13, 7] += 3 * np.linalg.norm(X)
    model = tc.cpd(X, 2)
    assert [factor[:, 0].argmax() for factor in model.factors][1:] == [13, 7]


def test_poorer_optima_are_kept_as_alternatives():
    rng = np.random.default_rng(1)
    factors = [np.linalg.qr(draw(rng, (size, 3)))[0] for size in (9, 8, 7)]
    X = outer_sum(factors, np.array([1.2, 1.1, 1.0]))
    model = tc.cpd(X, 1, starts=24)
    assert len(model.report.starts) == 24
    assert_allclose([m.weights[0] for m in (model, *model.alternatives)], [1.2, 1.1, 1.0], 1e-6)
    for other in model.alternatives:
        assert other.report.relative_error == pytest.approx(true_error(X, other))


def test_diverging_components_are_reported():
    rng = np.random.default_rng(2)
    a, b = draw(rng, (2, 6))
    X = outer_sum([np.c_[a, a, b], np.c_[a, b, a], np.c_[b, a, a]])
    with pytest.warns((tc.DegeneracyWarning, tc.ConvergenceWarning)) as caught:
        model = tc.cpd(X, 2)
    assert tc.DegeneracyWarning in [warning.category for warning in caught]
    assert caught[0].filename == __file__
    assert model.report.relative_error == pytest.approx(true_error(X, model), abs=1e-7)


@pytest.mark.parametrize("order", "CF")
@pytest.mark.parametrize("shape", [(120, 120, 120), (400, 100, 50), (40, 40, 40, 40)])
@pytest.mark.parametrize(("extra", "noise"), [(0, 0.05), (0, 0.0), (3, 0.05)])
def test_memory_stays_below_half_the_tensor(shape, order, extra, noise):
    rank = min(shape) // 10
    X = np.asarray(planted(shape, rank + extra, noise=noise)[0], order=order)
    tracemalloc.start()
    tc.cpd(X, rank)
    tc.tucker(X, rank, tol=1e-3)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < X.nbytes / 2


@pytest.mark.parametrize("method", METHODS)
@pytest.mark.parametrize("weights", [[1, 1, 0], [1e-15] * 3, [1e9, 1, 1e-20]])
def test_the_sizes_of_an_initial_model_do_not_matter(method, weights):
    X, factors = planted((8, 9, 7), 3, noise=0.02)
    assert tc.cpd(X, 3, method=method, init=tc.CP(weights, factors)).report.relative_error < 0.02


def test_a_rank_that_defeats_random_starts_is_solved_algebraically():
    X, _ = planted((6, 6, 20), 20)
    assert true_error(X, tc.cpd(X, 20)) < 1e-12


@pytest.mark.parametrize(("shape", "rank"), [((14,) * 5, 12), ((30, 30, 70), 50)])
@pytest.mark.parametrize("seed", range(2))
def test_high_ranks_that_trap_random_starts_are_repaired(shape, rank, seed):
    X, _ = planted(shape, rank, noise=0.01, seed=seed, weights=np.geomspace(1, 0.2, rank))
    assert tc.cpd(X, rank).report.relative_error < 0.01
