"""Centring and scaling."""

import pickle

import numpy as np
import pytest
import xarray as xr
from support import host, planted

import tensorcore as tc
from tensorcore.preprocess import Preprocessor, center, scale


def sample(shape=(7, 5, 4), missing=0.0, seed=0):
    rng = np.random.default_rng(seed)
    X = rng.standard_normal(shape) * rng.uniform(1, 50, shape[1:]) + 30
    X[rng.random(shape) < missing] = np.nan
    X.flags.writeable = False
    return X


def rms(X, axes):
    return np.sqrt(np.nanmean(np.abs(X) ** 2, axis=axes, keepdims=True))


def test_results_stay_in_the_library_and_precision(place):
    X = sample((3, 9, 3), missing=0.1)
    centred = X - np.nanmean(X, axis=0)
    with place.computing():
        given = place.put(X)
    learner = Preprocessor().fit(given)
    results = [center(given), scale(given), learner.transform(given)]
    results.append(learner.inverse_transform(results[-1]))
    expected = [centred, X / rms(X, (0, 2)), centred / rms(centred, (0, 2)), X]
    for result, reference in zip(results, expected, strict=True):
        assert place.holds(result)
        np.testing.assert_allclose(host(result), reference, rtol=0, atol=1e-12)


@pytest.mark.parametrize("X", [sample().astype("float32"), sample() + 1j * sample(seed=1)])
def test_single_precision_and_complex_numbers(X):
    ready, centred = Preprocessor().fit_transform(X), X - X.mean(0)
    assert ready.dtype == X.dtype
    np.testing.assert_allclose(ready, centred / rms(centred, (0, 2)), atol=1e-5)


def test_centring_removes_an_offset_without_adding_a_component():
    X = planted((9, 8, 7), 3)[0] + sample((1, 8, 7))
    assert np.linalg.matrix_rank(tc.unfold(X, 0)) == 4
    ready = scale(center(X), within=(1, 2))
    assert [np.linalg.matrix_rank(tc.unfold(ready, m), tol=1e-9) for m in range(3)] == [3, 3, 3]


def test_several_modes_are_all_satisfied_despite_holes():
    X = sample(missing=0.15)
    centred, scaled = center(X, across=(0, -1)), scale(X, within=[1, 2])
    for axis in (0, 2):
        np.testing.assert_allclose(np.nanmean(centred, axis=axis), 0, atol=1e-10)
    for axes in ((0, 1), (0, 2)):
        np.testing.assert_allclose(rms(scaled, axes), 1, rtol=1e-10)
    np.testing.assert_array_equal(np.isnan(centred), np.isnan(X))


def test_constant_empty_and_extreme_slabs():
    X = sample().copy()
    X[:, 0], X[:, 1], X[:, 2], X[:, 3] = 0.1, np.nan, X[:, 2] * 1e200, X[:, 3] * 1e-200
    ready = Preprocessor().fit_transform(X)
    assert (ready[:, 0] == 0).all()
    assert np.isnan(ready[:, 1]).all()
    np.testing.assert_allclose(rms(ready[:, 2:], (0, 2)), 1)


def test_new_samples_get_the_learnt_statistics():
    X, new = sample(), sample((2, 5, 4), seed=1)
    learner = pickle.loads(pickle.dumps(Preprocessor().fit(X)))
    sizes = rms(X - X.mean(0), (0, 2))
    np.testing.assert_allclose(learner.transform(new), (new - X.mean(0)) / sizes)
    np.testing.assert_allclose(learner.inverse_transform((new - X.mean(0)) / sizes), new)
    np.testing.assert_allclose(learner.means_[0], X.mean(0))
    np.testing.assert_allclose(learner.scales_[1], sizes.ravel())


def test_a_samples_own_statistics_come_from_itself():
    X, new = sample(missing=0.1), sample(seed=1)
    learner = Preprocessor(across=(0, 2), within=(0, 1))
    ready = learner.fit_transform(X)
    np.testing.assert_allclose(learner.transform(X), ready, atol=1e-9)
    np.testing.assert_allclose(learner.inverse_transform(ready), X)
    fresh = learner.transform(new)
    np.testing.assert_allclose(rms(fresh, (1, 2)), 1)
    with pytest.raises(ValueError, match="original="):
        learner.inverse_transform(fresh)
    np.testing.assert_allclose(learner.inverse_transform(fresh, original=new), new)


def test_labels_are_kept_and_checked():
    axes = [("time", np.arange(7)), ("sample", list("abcde")), ("probe", [4, 3, 2, 1])]
    X = xr.DataArray(sample(), axes, attrs={"units": "V"})
    xr.testing.assert_allclose(center(X, "time"), X - X.mean("time"))
    assert scale(X, "probe").attrs == X.attrs
    learner = Preprocessor("sample", None).fit(X)
    xr.testing.assert_allclose(learner.transform(X[:, :2]), (X - X.mean("sample"))[:, :2])
    with pytest.raises(ValueError, match="'probe' of X does not have"):
        learner.transform(X.sortby("probe"))


def test_ragged_slices(place):
    slices = [sample((rows, 3), 0.1, rows) for rows in (6, 9, 4)]
    with place.computing():
        given = place.put(slices)
    pooled = np.concatenate(slices)
    learner = Preprocessor(across=0, within=2)
    ready = learner.fit_transform(given)
    assert all(map(place.holds, ready))
    standard = (pooled - np.nanmean(pooled, 0)) / np.nanstd(pooled, 0)
    np.testing.assert_allclose(np.concatenate(host(ready)), standard)
    np.testing.assert_allclose(host(learner.transform(given[2:]))[0], standard[15:])
    np.testing.assert_allclose(np.concatenate(host(learner.inverse_transform(ready))), pooled)


def test_ragged_slices_each_on_their_own():
    slices = [sample((rows, 3), seed=rows) for rows in (6, 9, 4)]
    for matrix, centred, scaled in zip(slices, center(slices, 1), scale(slices, 0), strict=True):
        np.testing.assert_allclose(centred, matrix - matrix.mean(0))
        np.testing.assert_allclose(scaled, matrix / rms(matrix, None))
    with pytest.raises(ValueError, match="give within=2"):
        scale(slices)


def test_lists_integers_and_masks():
    np.testing.assert_array_equal(center([[1, 2], [3, 6]]), [[-1, -2], [1, 2]])
    masked = np.ma.masked_equal(np.array([[1, 2], [3, 99], [5, 4]], np.uint8), 99)
    np.testing.assert_array_equal(center(masked), [[-2, -1], [0, np.nan], [2, 1]])


def test_in_a_pipeline():
    pipeline = pytest.importorskip("sklearn.pipeline")
    X = sample((12, 5, 4))
    y, ready = X[:, 0, 0], Preprocessor().fit_transform(X)
    chain = pipeline.clone(pipeline.make_pipeline(Preprocessor(), tc.NPLS(2))).fit(X, y)
    np.testing.assert_allclose(chain.predict(X), tc.NPLS(2).fit(ready, y).predict(ready))


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: center(sample(), 3), "mode must be from"),
        (lambda: center([[1.0, np.inf]]), "infinity"),
        (lambda: Preprocessor().transform(sample()), "not fitted"),
        (lambda: Preprocessor().fit(sample()).transform(sample()[0]), r"shape \(any, 5, 4\)"),
    ],
)
def test_bad_input(call, message):
    with pytest.raises(ValueError, match=message):
        call()
