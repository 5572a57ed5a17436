"""Multilinear partial least squares."""

import pickle
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy.io import loadmat
from support import draw, host, outer_sum, with_noise

import tensorcore as tc

SAVED = Path(__file__).parent / "saved" / "npls-version-1.npz"


def problem(shape=(6, 7), responses=(), noise=0.1, samples=30, dtype="float64"):
    """Samples of rank 3, and responses that are linear in their scores."""
    rng = np.random.default_rng(0)
    factors = [draw(rng, (size, 3), dtype) for size in (samples, *shape)]
    y = factors[0] @ draw(rng, (3, *responses), dtype)
    return with_noise(rng, outer_sum(factors), noise) + 5, with_noise(rng, y, noise) - 2


def with_holes(array, share=0.2):
    return np.where(np.random.default_rng(1).random(array.shape) < share, np.nan, array)


def leading_term(tensor):
    """The best rank-one term's unit vectors, by power iterations from the singular vectors."""
    modes = range(tensor.ndim)
    unfoldings = [np.moveaxis(tensor, m, 0).reshape(tensor.shape[m], -1) for m in modes]
    vectors = [np.linalg.svd(matrix)[0][:, :1] for matrix in unfoldings]
    for mode in [*modes] * 300:
        image = unfoldings[mode] @ tc.kron([v for m, v in enumerate(vectors) if m != mode]).conj()
        vectors[mode] = image / np.linalg.norm(image)
    return vectors


def deflating_npls(X, y, count):
    """The fitted values of the textbook algorithm, which deflates X by each rank-one term."""
    targets = y.reshape(len(y), -1) - y.mean(axis=0)
    rest, left, scores = (X - X.mean(axis=0)).reshape(len(X), -1), targets, []
    for _ in range(count):
        covariances = (left.T @ rest.conj()).reshape(-1, *X.shape[1:])
        weight = tc.kron(leading_term(covariances)[1:])[:, 0]
        scores.append(rest @ weight)
        rest = rest - np.outer(scores[-1], weight.conj())
        basis = np.transpose(scores)
        left = targets - basis @ np.linalg.lstsq(basis, targets)[0]
    return y - left.reshape(y.shape)


@pytest.mark.parametrize("dtype", ["float64", "complex128"])
@pytest.mark.parametrize("responses", [(), (1,), (3,)])
@pytest.mark.parametrize("shape", [(6, 7), (4, 5, 3)])
def test_it_equals_the_deflating_algorithm(shape, responses, dtype):
    X, y = problem(shape, responses, dtype=dtype)
    assert_allclose(tc.NPLS(3).fit(X, y).predict(X), deflating_npls(X, y, 3), atol=1e-4)


@pytest.mark.parametrize("responses", [(), (3,)])
def test_for_a_matrix_it_is_ordinary_pls(responses):
    module = pytest.importorskip("sklearn.cross_decomposition")
    X, y = problem((9,), responses, noise=0.5)
    ours = tc.NPLS(4).fit(X[:20], y[:20])
    theirs = module.PLSRegression(4, scale=False, tol=1e-28, max_iter=5000).fit(X[:20], y[:20])
    assert_allclose(ours.predict(X[20:]), theirs.predict(X[20:]), atol=1e-9)
    assert_allclose(ours.x_weights_[0], theirs.x_weights_, atol=1e-9)
    assert_allclose(ours.x_scores_, theirs.x_scores_, atol=1e-9)
    assert_allclose(ours.x_loadings_, theirs.x_loadings_, atol=1e-9)
    assert_allclose(ours.score(X, y, np.arange(30)), theirs.score(X, y, np.arange(30)))


@pytest.mark.parametrize("responses", [(), (2,)])
def test_scores_loadings_and_coefficients_give_the_predictions(place, responses):
    X, y = problem(responses=responses)
    fit = tc.NPLS(3).fit(*place.put((X, y)))
    parts = fit.coef_, fit.intercept_, fit.x_scores_, fit.y_loadings_, fit.predict(place.put(X))
    assert all(map(place.holds, parts))
    coefficients, intercept, scores, loadings, predicted = host(parts)
    assert_allclose(predicted, tc.NPLS(3).fit(X, y).predict(X), atol=1e-10)
    assert_allclose(np.einsum("njk,...jk->n...", X, coefficients) + intercept, predicted)
    assert_allclose(scores @ loadings.T + y.mean(axis=0), predicted)
    assert_allclose(fit.transform(X), scores, atol=1e-10)
    assert np.linalg.norm(host(fit.model_.full()) - X) < 0.12 * np.linalg.norm(X - 5)


def test_missing_entries_agree_on_every_backend(place):
    X, y = problem()
    X[:, 2, 3] = X[4, 5] = X[7, 1] = np.nan
    expected = tc.NPLS(3).cross_validate(X, y, folds=2).predictions
    found = tc.NPLS(3, **place.options).cross_validate(X, y, folds=2).predictions
    assert_allclose(found, expected, atol=1e-6)


def test_exact_data_are_predicted_through_their_holes():
    X, y = problem(noise=0, samples=50)
    X[:, 0, :3] = np.nan
    fit = tc.NPLS(3).fit(with_holes(X[:30]), y[:30])
    assert_allclose(fit.predict(with_holes(X[30:], 0.5)), y[30:], atol=1e-5)
    assert_allclose(fit.transform(with_holes(X[:30])), fit.x_scores_, atol=1e-8)
    assert not fit.coef_[0, :3].any()
    assert_allclose(fit.predict(np.full((1, 6, 7), np.nan)), y[:30].mean(), atol=1e-6)


def test_a_fit_of_complete_samples_predicts_incomplete_ones():
    X, y = problem(noise=0, samples=40)
    assert_allclose(tc.NPLS(3).fit(X[:30], y[:30]).predict(with_holes(X[30:])), y[30:], atol=1e-8)


def test_a_missing_response_leaves_its_sample_out():
    X, y = problem()
    partly = np.where(np.arange(30) < 24, y, np.nan)
    expected = tc.NPLS(3).fit(X[:24], y[:24]).predict(X)
    assert_allclose(tc.NPLS(3).fit(X, partly).predict(X), expected)


def test_unconverged_estimates_warn():
    X, y = problem()
    with pytest.warns(tc.ConvergenceWarning, match="max_iter"):
        tc.NPLS(max_iter=2).fit(with_holes(X), y)


def test_a_tolerance_of_zero_does_not_warn():
    X, y = problem()
    assert not tc.NPLS(2, tol=0, max_iter=3).fit(with_holes(X), y).model_.report.converged


@pytest.mark.parametrize("mode", range(3))
def test_a_wholly_missing_slice_is_named(mode):
    X, y = problem()
    np.moveaxis(X, mode, 0)[4] = np.nan
    with pytest.warns(UserWarning, match=f"mode {mode}, slice 4 has"):
        tc.NPLS(2).fit(X, y)


@pytest.mark.parametrize("share", [0, 0.2])
@pytest.mark.parametrize("dtype", ["float64", "complex128"])
def test_the_report_measures_the_part_of_x_that_is_explained(share, dtype):
    X, y = problem(dtype=dtype)
    X = with_holes(X, share)
    model = tc.NPLS(2).fit(X, y).model_
    loss = np.nansum(np.abs(X - model.full()) ** 2)
    assert_allclose(model.report.objective, loss)
    assert_allclose(model.report.explained, 1 - loss / np.nansum(np.abs(X) ** 2))
    assert model.report.converged


@pytest.mark.parametrize("scale", [1e-200, 1e200])
def test_the_score_does_not_depend_on_the_unit_of_y(scale):
    X, y = problem()
    expected = tc.NPLS(1).fit(X, y).score(X, y)
    assert_allclose(tc.NPLS(1).fit(X, y * scale).score(X, y * scale), expected)


def test_components_beyond_the_rank_are_zero():
    X, y = problem(noise=0)
    fit = tc.NPLS(6).fit(X, y)
    assert_allclose(fit.predict(X), y, atol=1e-10)
    assert not fit.x_scores_[:, 3:].any()
    assert_allclose(tc.NPLS().fit(X, np.full(30, 7.0)).predict(X), 7)
    assert_allclose(tc.NPLS().fit(0 * X, y).predict(X), y.mean())


@pytest.mark.parametrize(("dtype", "scale"), [("float32", 1e25), ("float32", 1e-25), ("f8", 1e200)])
def test_precision_is_kept_at_any_scale(dtype, scale):
    X, y = problem()
    X = with_holes(X)
    predicted = tc.NPLS(3).fit((X * scale).astype(dtype), y).predict((X * scale).astype(dtype))
    assert predicted.dtype == dtype
    assert_allclose(predicted, tc.NPLS(3).fit(X, y).predict(X), atol=1e-2)


def test_bread_is_cross_validated_to_the_known_errors(shared_data):
    bread = loadmat(shared_data / "bread" / "brod.mat")
    found = tc.NPLS(4).cross_validate(bread["X"], bread["salt"])
    assert_allclose(found.rmse, [0.299143, 0.197703, 0.145013, 0.143671], atol=1e-6)
    assert found.n_components == 4


@pytest.mark.parametrize("holes", [0, 0.001, 0.1])
def test_groups_are_held_out_as_scikit_learn_does(holes):
    selection = pytest.importorskip("sklearn.model_selection")
    X, y = problem(responses=(2,))
    X, groups = with_holes(X, holes), np.repeat(list("cab"), 10)
    found = tc.NPLS(3).cross_validate(X, y, groups)
    for count in (1, 3):
        split = selection.LeaveOneGroupOut()
        expected = selection.cross_val_predict(tc.NPLS(count), X, y, groups=groups, cv=split)
        assert_allclose(found.predictions[count - 1], expected, atol=1e-4)
        assert_allclose(found.rmse[count - 1], np.sqrt(np.mean((expected - y) ** 2)), rtol=1e-4)


def test_a_grid_search_tunes_it_in_a_pipeline():
    pytest.importorskip("sklearn")
    from sklearn.base import is_regressor
    from sklearn.model_selection import GridSearchCV, cross_val_score
    from sklearn.pipeline import make_pipeline
    from sklearn.preprocessing import StandardScaler

    X, y = problem()
    pipeline = make_pipeline(StandardScaler(with_std=False), tc.NPLS(shape=(6, -1)))
    search = GridSearchCV(pipeline, {"npls__n_components": [1, 3]}).fit(X.reshape(30, -1), y)
    assert is_regressor(search)
    assert repr(search.best_estimator_[-1]) == "NPLS(n_components=3, shape=(6, -1))"
    assert_allclose(search.best_score_, cross_val_score(tc.NPLS(3), X, y).mean())


def test_it_needs_no_scikit_learn():
    code = (
        "import sys; sys.modules['sklearn'] = None; import numpy as np, tensorcore as tc;"
        "X = np.random.default_rng(0).random((9, 2, 2)); assert not hasattr(tc.NPLS(), 'coef_');"
        "print(round(tc.NPLS(4).fit(X, X[:, 0, 1]).score(X, X[:, 0, 1]), 6))"
    )
    assert subprocess.check_output([sys.executable, "-c", code], text=True).strip() == "1.0"


def test_it_is_pickled_and_saved(place, tmp_path):
    X, y = problem()
    fit = tc.NPLS(3).fit(place.put(X), y)
    fit.save(tmp_path / "fit.npz")
    for copy in (pickle.loads(pickle.dumps(fit)), tc.load_model(tmp_path / "fit.npz")):
        assert_array_equal(copy.predict(with_holes(X)), fit.predict(with_holes(X)))


def test_a_file_of_version_1_still_predicts():
    X, y = problem((2, 3), (2,), samples=8)
    expected = tc.NPLS(2).fit(X, y).predict(with_holes(X))
    assert_allclose(tc.load_model(SAVED).predict(with_holes(X)), expected, atol=1e-5)


def test_labelled_samples_are_matched_by_name():
    xarray = pytest.importorskip("xarray")
    X, y = problem()
    data = xarray.DataArray(X, dims=("sample", "row", "column"), coords={"row": list("abcdef")})
    fit = tc.NPLS().fit(data, y)
    shuffled = data.transpose("column", "sample", "row").sel(row=list("fedcba"))
    assert_allclose(fit.predict(shuffled), fit.predict(X))
    assert list(fit.model_.labels) == ["sample", "row", "column"]


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda X, y: tc.NPLS(31).fit(X, y), "at most 30"),
        (lambda X, y: tc.NPLS(0).fit(X, y), "at least 1"),
        (lambda X, y: tc.NPLS().fit(X, y[1:]), "30 samples but y has 29"),
        (lambda X, y: tc.NPLS().fit(y, y), "at least 2 modes"),
        (lambda X, y: tc.NPLS().fit(X, X), "a row of values"),
        (lambda X, y: tc.NPLS().fit(X * np.inf, y), "X holds an infinity"),
        (lambda X, y: tc.NPLS().fit(X, y * np.inf), "y holds an infinity"),
        (lambda X, y: tc.NPLS().fit(X, y * np.nan), "all are NaN"),
        (lambda X, y: tc.NPLS(shape=(5, -1)).fit(X, y), "do not fit"),
        (lambda X, y: tc.NPLS().fit(X, y).predict(X.mT), "do not fit"),
        (lambda X, y: tc.NPLS().fit(X, y).predict(X[0]), "expecting 42"),
        (lambda X, y: tc.NPLS().predict(X), "not fitted"),
        (lambda X, y: tc.NPLS().set_params(rank=2), "no parameter 'rank'"),
        (lambda X, y: tc.NPLS().cross_validate(X, y, [0, 1]), "each of 30"),
        (lambda X, y: tc.NPLS().cross_validate(X, y, [0] * 30), "there are 1"),
    ],
)
def test_bad_input_is_refused(call, message):
    with pytest.raises(ValueError, match=message):
        call(*problem())
