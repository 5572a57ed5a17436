import pickle

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from support import outer_sum, with_noise

import tensorcore as tc

pytest.importorskip("sklearn")

from sklearn.base import clone
from sklearn.exceptions import NotFittedError
from sklearn.linear_model import LogisticRegression
from sklearn.model_selection import GridSearchCV
from sklearn.pipeline import Pipeline
from sklearn.utils.estimator_checks import check_estimator

from tensorcore.sklearn import CPFeatures, TuckerFeatures

SHAPE = (6, 7)


def mixtures(count=40, noise=0.0, seed=0):
    """Nonnegative mixtures of three patterns, and their amounts."""
    rng = np.random.default_rng(seed)
    patterns = [np.random.default_rng(size).random((size, 3)) ** 3 for size in SHAPE]
    amounts = rng.random((count, 3))
    return with_noise(rng, outer_sum([amounts, *patterns]), noise), amounts


def with_holes(X):
    return np.where(np.random.default_rng(0).random(X.shape) < 0.15, np.nan, X)


@pytest.fixture(params=[CPFeatures, TuckerFeatures])
def kind(request):
    return request.param


@pytest.mark.filterwarnings("ignore::UserWarning")
def test_the_checks_of_scikit_learn_pass(kind):
    results = check_estimator(kind(1, starts=1), on_fail=None)
    assert {r["check_name"]: r["exception"] for r in results if r["status"] == "failed"} == {}


def test_new_samples_are_reconstructed(kind):
    fitted, new = kind(3).fit(mixtures()[0]), mixtures(5, seed=1)[0]
    assert_allclose(fitted.inverse_transform(fitted.transform(new)), new, atol=1e-6)
    assert fitted.score(new) == pytest.approx(1)


@pytest.mark.parametrize("constraints", [None, "nonnegative"])
def test_features_are_those_of_the_fit(kind, constraints):
    X = with_holes(mixtures(noise=0.1)[0])
    fitted = kind(2, constraints=constraints, starts=1)
    features = fitted.fit_transform(X)
    assert_array_equal(features, fitted.transform(X))
    assert_allclose(features[:3], fitted.transform(X[:3]), atol=1e-8)
    assert fitted.score(X) == pytest.approx(fitted.report_.explained, abs=1e-4)
    if constraints:
        assert min(array.min() for array in (features, *fitted.factors_)) >= 0


def test_missing_entries_are_filled_in(kind):
    fitted, new = kind(3).fit(with_holes(mixtures()[0])), mixtures(5, seed=1)[0]
    masked = np.ma.array(new + 9 * np.isnan(with_holes(new)), mask=np.isnan(with_holes(new)))
    assert_allclose(fitted.inverse_transform(fitted.transform(masked)), new, atol=1e-3)


def test_flat_input_gives_the_same_features(kind):
    X = mixtures(noise=0.1)[0]
    flat = X.reshape(len(X), -1)
    fitted = kind(2, shape=(6, -1)).fit(flat)
    assert_allclose(fitted.transform(flat), kind(2).fit_transform(X))
    assert_array_equal(fitted.transform(X), fitted.transform(flat))
    assert fitted.inverse_transform(fitted.transform(flat)).shape == flat.shape


def test_features_do_not_depend_on_the_number_of_samples(kind):
    X = mixtures(noise=0.1)[0]
    many = kind(2).fit(np.tile(X, (60, 1, 1)))
    assert_allclose(many.transform(X), kind(2).fit_transform(X), atol=1e-2)


def test_features_on_the_simplex_stay_there():
    X = mixtures(noise=0.01)[0]
    fitted = CPFeatures(3, constraints={0: "simplex"}, starts=1, tol=1e-4).fit(X)
    assert_allclose(fitted.transform(X).sum(axis=1), 1)
    assert fitted.score(X) == pytest.approx(fitted.report_.explained, abs=1e-3)


def test_a_mode_can_be_left_whole():
    fitted = TuckerFeatures((2, None), constraints="orthogonal", starts=1).fit(mixtures()[0])
    assert fitted.ranks_ == (2, 7)
    assert list(fitted.get_feature_names_out()) == [f"tuckerfeatures{n}" for n in range(14)]


def test_a_grid_search_finds_the_rank_that_tells_classes_apart(kind):
    X, amounts = mixtures(60, noise=0.01)
    steps = [("features", kind(shape=SHAPE, starts=1)), ("classify", LogisticRegression(C=100))]
    name = "features__rank" if kind is CPFeatures else "features__ranks"
    search = GridSearchCV(Pipeline(steps), {name: [1, 3]}, cv=3, error_score="raise")
    search.fit(X.reshape(60, -1), amounts[:, 0] > amounts[:, 1])
    assert search.best_params_ == {name: 3}
    assert search.best_score_ > 0.85


def test_clones_and_pickles_give_the_same_features(kind):
    X = mixtures(noise=0.1)[0].astype("float32")
    fitted = kind(2, constraints={1: tc.constraints.Nonnegative()}, starts=1).fit(X)
    for twin in (clone(fitted).fit(X), pickle.loads(pickle.dumps(fitted))):
        assert_array_equal(twin.transform(X), fitted.transform(X), strict=True)
    assert fitted.transform(X).dtype == "float32"


def test_bad_input_is_named(kind):
    X = mixtures()[0]
    with pytest.raises(NotFittedError):
        kind().transform(X)
    with pytest.raises(ValueError, match=r"shape \(42,\), which do not fit shape=\(5, 7\)"):
        kind(shape=(5, 7)).fit(X.reshape(len(X), -1))
    fitted = kind(3).fit(X)
    with pytest.raises(ValueError, match=r"samples of shape \(7, 6\)"):
        fitted.transform(X.swapaxes(1, 2))
    with pytest.raises(ValueError, match="X has 5 features, but transform gives"):
        fitted.inverse_transform(np.ones((1, 5)))
    with pytest.raises(ValueError, match="an entry for each mode of a sample"):
        TuckerFeatures((2, 2, 2)).fit(X)
