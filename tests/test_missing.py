"""CP with missing entries and entry weights, and scores of new samples."""

import numpy as np
import pytest
import xarray
from numpy.testing import assert_allclose
from scipy.optimize import least_squares, nnls
from support import draw, host, outer_sum, planted, true_error

import tensorcore as tc
from benchmarks import real_data
from tensorcore.constraints import L1, Bounded
from tensorcore.data.intake import prepare, read_source
from tensorcore.data.row_grams import FromHoles, FromWeights

SHAPE = (40, 30, 25)
RNG = np.random.default_rng(7)
PATTERNS = {
    "few holes": (RNG.random(SHAPE) > 0.002, FromHoles),
    "many holes": (RNG.random(SHAPE) > 0.5, FromWeights),
    "shared by samples": (RNG.random(SHAPE[1:]) > 0.3, FromWeights),
    "real weights": (RNG.random(SHAPE) ** 3, FromWeights),
    "per slice": (1e9 * RNG.random((30, 1)), FromWeights),
}


@pytest.mark.parametrize("dtype", ["float64", "complex128"])
@pytest.mark.parametrize("pattern", PATTERNS)
def test_normal_equations_match_their_definition(place, pattern, dtype):
    weights, kind = PATTERNS[pattern]
    X = np.asfortranarray(draw(RNG, SHAPE, dtype))
    factors = [draw(RNG, (size, 3), dtype) for size in SHAPE]
    with place.computing():
        form, _, unit = prepare(read_source(X, weights), *place, rank=3)
        found = host(tuple(form.cp_equations(place.put([f.T[None] for f in factors]))))
    assert isinstance(form.row_grams, kind)
    for mode, (gram, rhs) in found:
        regressors = tc.khatri_rao(factors[:mode] + factors[mode + 1 :])
        rows = tc.unfold(np.broadcast_to(weights / unit, SHAPE), mode)
        expected = np.einsum("if,fr,fs->rsi", rows, regressors.conj(), regressors)
        assert_allclose(np.broadcast_to(gram[0], expected.shape), expected, atol=1e-9)
        assert_allclose(rhs[0].T, (rows * tc.unfold(X, mode)) @ regressors.conj())


@pytest.mark.parametrize("method", ["auto", "als", "gauss-newton", "lbfgs"])
def test_every_method_reaches_the_weighted_optimum(place, method):
    X, factors = planted((7, 6, 5), 2, noise=0.1)
    weights = np.maximum(np.random.default_rng(0).random(X.shape) - 0.2, 0)

    def residual(vector):
        return (
            np.sqrt(weights) * (outer_sum(np.split(vector.reshape(-1, 2), [7, 13])) - X)
        ).ravel()

    optimum = 2 * least_squares(residual, np.vstack(factors).ravel(), method="lm").cost
    model = tc.cpd(place.put(X), 2, entry_weights=weights, method=method)
    assert model.report.objective == pytest.approx(optimum, rel=1e-6)
    assert model.report.relative_error == pytest.approx(true_error(X, model, weights))


@pytest.mark.parametrize("dtype", ["float32", "float64", "complex128"])
@pytest.mark.parametrize("missing", [0.002, 0.3, 0.9])
def test_exact_data_are_completed(dtype, missing):
    X, _ = planted((60, 50, 50), 4, dtype=dtype)
    model = tc.cpd(np.where(np.random.default_rng(1).random(X.shape) < missing, np.nan, X), 4)
    assert model.full().dtype == dtype
    assert true_error(X, model) < 100 * np.finfo(dtype).eps


@pytest.mark.parametrize("fit", [tc.cpd, tc.tucker])
def test_what_lies_under_missing_entries_has_no_effect(fit):
    X, _ = planted((9, 8, 7), 2, noise=0.05)
    hidden = np.random.default_rng(2).random(X.shape) < 0.3
    junk = np.where(hidden, RNG.choice([np.inf, np.nan, 1e300], X.shape), X)
    expected = fit(np.where(hidden, np.nan, X), 2).full()
    assert_allclose(fit(np.ma.array(junk, mask=hidden), 2).full(), expected)
    assert_allclose(fit(junk, 2, entry_weights=~hidden).full(), expected)


@pytest.mark.parametrize("constraints", [None, "nonnegative"])
def test_a_wholly_missing_slice_warns_and_gets_a_zero_row(place, constraints):
    X = outer_sum([np.abs(factor) for factor in planted((9, 8, 7), 2)[1]])
    X[:, 5] = np.nan
    with pytest.warns(UserWarning, match="mode 1, slice 5 has no observed entry"):
        model = tc.cpd(X, 2, constraints=constraints, **place.options)
    assert true_error(X, model) < 1e-9
    assert_allclose(model.factors[1][5], 0)


def test_labelled_weights_are_matched_by_label():
    X = xarray.DataArray(planted((4, 4, 4), 3)[0], dims=list("abc"), coords={"a": list("wxyz")})
    weights = xarray.DataArray([1.0, 2, 30, 400], coords={"a": list("zyxw")})
    expected = tc.cpd(X.values, 1, entry_weights=weights.values[::-1, None, None])
    assert_allclose(tc.cpd(X, 1, entry_weights=weights).full(), expected.full())


@pytest.mark.parametrize("scale", [1e-100, 1e100])
def test_penalties_keep_their_meaning_at_any_scale(scale):
    X, _ = planted((9, 8, 7), 2, noise=0.05)
    expected = tc.cpd(X, 2, constraints={0: L1(3.0)}).full()
    by_data = tc.cpd(X * scale, 2, constraints={0: L1(3.0 * scale)})
    by_weights = tc.cpd(X, 2, constraints={0: L1(3.0 * scale)}, entry_weights=scale)
    assert_allclose(by_data.full() / scale, expected, atol=1e-2)
    assert_allclose(by_weights.full(), expected, atol=1e-2)


@pytest.mark.usefixtures("shared_data")
@pytest.mark.parametrize("seed", range(3))
def test_dorrit(place, seed):
    model = tc.cpd(real_data.dorrit()[0], 4, seed=seed, **place.options)
    assert model.report.relative_error == pytest.approx(0.04944, abs=5e-6)
    X, known = real_data.dorrit(outliers=False)
    model = tc.cpd(X, 4, constraints="nonnegative", seed=seed, **place.options)
    assert model.report.relative_error == pytest.approx(0.03074, abs=5e-6)
    assert np.corrcoef(known.T, model.factors[0].T)[:4, 4:].max(axis=1).min() > 0.96


@pytest.mark.usefixtures("shared_data")
@pytest.mark.filterwarnings("ignore::tensorcore.DegeneracyWarning")
def test_taxi_counts_are_completed():
    X = real_data.taxi()
    hidden = np.random.default_rng(0).random(X.shape) < 0.4
    model = tc.cpd(np.where(hidden, np.nan, X), 10)
    assert model.report.relative_error <= 0.372
    assert np.sqrt(np.mean((model.full() - X)[hidden] ** 2)) <= 6.9


@pytest.mark.parametrize("mode", [0, -1])
@pytest.mark.parametrize("constraints", [None, "nonnegative", "simplex", L1(0.5), Bounded(0, 9)])
def test_transform_gives_the_training_samples_their_scores(mode, constraints):
    rng = np.random.default_rng(3)
    X = outer_sum([rng.dirichlet([1, 1], size) for size in (9, 8, 7)]) + 0.02 * draw(rng, (9, 8, 7))
    X[rng.random(X.shape) < 0.2] = np.nan
    model = tc.cpd(X, 2, constraints={mode: constraints or []}, tol=1e-13)
    assert_allclose(model.transform(X, mode), model.factors[mode], atol=1e-4)


def test_transform_solves_the_nonnegative_problem_on_observed_entries(place):
    rng = np.random.default_rng(4)
    model = tc.cpd(outer_sum([rng.random((n, 3)) for n in (9, 8, 7)]), 3, constraints="nonnegative")
    new = np.where(rng.random((4, 8, 7)) < 0.3, np.nan, draw(rng, (4, 8, 7)) + 0.3)
    scores = model.transform(place.put(new))
    assert place.holds(scores)
    regressors = tc.khatri_rao(model.factors[1:]) * model.weights
    for row, sample in zip(host(scores), new.reshape(4, -1), strict=True):
        seen = ~np.isnan(sample)
        assert_allclose(row, nnls(regressors[seen], sample[seen])[0], atol=1e-8)


def test_transform_checks_the_shape():
    X, _ = planted((9, 8, 7), 2)
    with pytest.raises(ValueError, match=r"new_data has shape \(8, 7\)"):
        tc.cpd(X, 2).transform(X[0])


@pytest.mark.parametrize(
    ("fit", "shape", "rank", "missing"),
    [
        (tc.cpd, (30, 30, 30), 10, 0.9),
        (tc.cpd, (50, 40, 30), 5, 0.95),
        (tc.tucker, (20, 20, 20), 4, 0.88),
    ],
)
def test_scarce_observations_do_not_run_away(fit, shape, rank, missing):
    X, _ = planted(shape, rank, noise=0.02)
    model = fit(np.where(np.random.default_rng(100).random(shape) < missing, np.nan, X), rank)
    assert true_error(X, model) < 0.05


@pytest.mark.parametrize("fit", [tc.cpd, tc.tucker])
def test_a_runaway_completion_warns(fit):
    X = np.array([[1e-4, 1], [1, np.nan]])[..., None] * np.ones(3)
    with pytest.warns(tc.DegeneracyWarning, match="far larger where the data are missing"):
        fit(X, 1, init=fit(np.nan_to_num(X, nan=1e4), 1))


@pytest.mark.parametrize("fit", [tc.cpd, tc.tucker])
@pytest.mark.parametrize("seed", range(4))
def test_weights_over_many_decades(fit, seed):
    X, factors = planted((12, 11, 10), 3, noise=0.01, seed=seed)
    weights = 10 ** np.random.default_rng(seed).uniform(-3, 3, (11, 10))
    planted_error = true_error(X, tc.CP(None, factors), weights)
    assert fit(X, 3, entry_weights=weights).report.relative_error < planted_error
