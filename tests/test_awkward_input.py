"""Unusual but valid input gets the right answer, and bad input a clear error."""

from concurrent.futures import ThreadPoolExecutor

import dask.array
import numpy as np
import pytest
import xarray
from numpy.testing import assert_allclose, assert_array_equal
from support import host, planted, similarity, true_error

import tensorcore as tc

FITS = pytest.mark.parametrize("fit", [tc.cpd, tc.tucker, tc.mlsvd])


def read_only(X):
    X = X.copy()
    X.flags.writeable = False
    return X


FORMS = {
    "fortran": np.asfortranarray,
    "transposed": lambda X: X.transpose(1, 2, 0).copy().transpose(2, 0, 1),
    "negative strides": lambda X: X[::-1, :, ::-1].copy()[::-1, :, ::-1],
    "strided": lambda X: np.repeat(X, 2, axis=1)[:, ::2],
    "big-endian": lambda X: X.astype(">f8"),
    "read-only": read_only,
    "integers": lambda X: X.astype("int16"),
    "list": np.ndarray.tolist,
    "unmasked": np.ma.masked_invalid,
    "dask": lambda X: dask.array.from_array(X, chunks=4),
    "xarray": xarray.DataArray,
}


@FITS
@pytest.mark.parametrize("form", FORMS)
def test_the_form_of_the_data_does_not_matter(place, fit, form):
    X = np.round(100 * planted((8, 7, 6), 2, noise=0.02)[0])
    given = FORMS[form](X)
    model = fit(given, 2, **place.options)
    assert model.full().dtype == np.float64
    assert_allclose(model.full(), fit(X, 2).full(), atol=1e-3 * X.max())
    assert_array_equal(np.asarray(given), X)


@FITS
@pytest.mark.parametrize("value", [0.0, 1.0, -3.0])
def test_constant_data(place, fit, value):
    X = np.full((5, 4, 3), value)
    model = fit(place.put(X), 2)
    assert_allclose(host(model.full()), X, atol=1e-13)
    assert model.report.relative_error < 1e-14
    assert model.report.converged


@pytest.mark.parametrize("shape", [(1, 1, 1), (1, 7, 6), (7, 1, 1), (6, 1, 5, 4), (9, 7), (3,) * 6])
@pytest.mark.parametrize("rank", [1, 2, 3])
def test_short_modes_and_any_order(shape, rank):
    X, _ = planted(shape, rank, seed=rank)
    assert true_error(X, tc.cpd(X, rank)) < 1e-13
    ranks = [min(rank, size) for size in shape]
    assert true_error(X, tc.tucker(X, ranks)) < 1e-13
    assert true_error(X, tc.mlsvd(X, ranks)) < 1e-13


@pytest.mark.parametrize("shape", [(30, 20), (300, 1, 500)])
def test_a_matrix_gets_its_truncated_svd(shape):
    X = np.random.default_rng(0).standard_normal(shape)
    values = np.linalg.svdvals(X.squeeze())
    model = tc.cpd(X, 3)
    assert_allclose(model.weights, values[:3], rtol=1e-6)
    assert_allclose(model.factors[0].T @ model.factors[0], np.eye(3), atol=1e-6)


@pytest.mark.parametrize("dtype", ["float32", "float64"])
@pytest.mark.parametrize("shape", [(10, 9, 8), (60, 50, 50)])
def test_components_beyond_the_true_rank_vanish(shape, dtype):
    X, factors = planted(shape, 2, dtype=dtype)
    model = tc.cpd(X, 5)
    assert true_error(X, model) < 100 * np.finfo(dtype).eps
    assert_array_equal(model.weights[2:], 0)
    assert similarity([factor[:, :2] for factor in model.factors], factors) > 0.9999
    assert_allclose(np.linalg.norm(model.factors[1], axis=0), 1, rtol=1e-6)


@pytest.mark.parametrize(("dtype", "noise"), [("float64", 0), ("float64", 1e-5), ("float32", 0)])
@pytest.mark.parametrize("shape", [(12, 11, 10), (70, 60, 50)])
def test_a_very_weak_component_is_found(shape, dtype, noise):
    X, factors = planted(shape, 3, noise, dtype=dtype, weights=np.array([1, 1, 1e-4]))
    assert similarity(tc.cpd(X, 3).factors, factors) > 0.999


@FITS
@pytest.mark.parametrize(
    ("dtype", "scale"),
    [("float64", s) for s in (1e-200, 1e-25, 1e25, 1e200)]
    + [("float32", 1e-30), ("float32", 1e30)],
)
def test_the_scale_does_not_matter(place, fit, dtype, scale):
    X, _ = planted((8, 7, 6), 2, noise=0.02, dtype=dtype)
    expected, model = fit(X, 2), fit(X * scale, 2, **place.options)
    assert model.report.relative_error == pytest.approx(expected.report.relative_error, rel=1e-4)
    assert_allclose(model.full() / scale, expected.full(), atol=1e-3)
    assert np.isfinite([model.report.objective, *model.report.history]).all()


@pytest.mark.parametrize(
    ("given", "asked", "expected"),
    [
        ("bool", None, "float64"),
        ("float16", None, "float32"),
        ("float64", np.float32, "float32"),
        ("float32", "complex128", "complex128"),
    ],
)
def test_precision_follows_the_data_or_dtype(place, given, asked, expected):
    if not hasattr(place.backend.xp, given):
        pytest.skip(f"{place.backend.name} has no {given}")
    model = tc.cpd(place.put(np.ones((4, 3, 2), given)), 1, dtype=asked)
    assert host(model.factors[0]).dtype == expected


def test_labels_carry_through_and_name_the_modes():
    X = xarray.DataArray(
        np.abs(planted((4, 6, 5), 2)[0]),
        dims=("sample", "time", "channel"),
        coords={"sample": list("abcd"), "time": np.arange(6) / 2},
    )
    model = tc.cpd(X, 1, constraints={"time": "nonnegative"})
    assert list(model.labels) == ["sample", "time", "channel"]
    assert_array_equal(model.labels["time"], X.time)
    assert tc.tucker(X, {"time": 2}).ranks == (4, 2, 5)


def test_a_model_stands_for_its_tensor():
    X, factors = planted((8, 7, 6), 2)
    assert true_error(X, tc.cpd(tc.mlsvd(X, 2), 2)) < 1e-13
    assert true_error(X, tc.tucker(tc.CP(None, factors), 2)) < 1e-13


def test_threads_may_use_different_backends_at_once():
    X, _ = planted((60, 50, 50), 3, noise=0.05)
    names = [name for name, devices in tc.available_backends().items() if "cpu" in devices] * 3
    with ThreadPoolExecutor(4) as pool:
        models = list(pool.map(lambda name: tc.cpd(X, 3, backend=name, device="cpu"), names))
    for name, model in zip(names, models, strict=True):
        assert model.report.stages[-1].backend == name
        assert_allclose(model.weights, models[0].weights, rtol=1e-8)


ONES = np.ones((4, 3, 2))


@pytest.mark.parametrize(
    ("arguments", "error", "message"),
    [
        ({"data": np.ones(3)}, ValueError, r"at least 2 modes, got shape \(3,\)"),
        ({"data": np.ones((3, 0, 2))}, ValueError, "data is empty"),
        ({"data": [[1, 2], [3]]}, ValueError, "rectangular"),
        ({"data": "cube.npy"}, TypeError, "array of numbers, got str"),
        ({"data": ONES * np.inf}, ValueError, "infinity"),
        ({"data": ONES * np.nan}, ValueError, "no observed entry"),
        ({"data": ONES * 1e308}, ValueError, "too large for float64"),
        ({"data": ONES * 1e200, "dtype": "float32"}, ValueError, "too large for dtype='float32'"),
        ({"data": ONES * 1e-200, "dtype": "float32"}, ValueError, "too small for dtype='float32'"),
        ({"data": ONES * 1j, "dtype": "float64"}, ValueError, "imaginary part"),
        ({"rank": 0}, ValueError, "rank must be at least 1, got 0"),
        ({"rank": 2.0}, TypeError, "rank must be an integer"),
        ({"rank": True}, TypeError, "rank must be an integer"),
        ({"rank": 10**9}, ValueError, "rank must be at most"),
        ({"method": "newton"}, ValueError, "method must be one of 'auto'"),
        ({"loss": "hinge"}, ValueError, "loss must be one of"),
        ({"starts": 0}, ValueError, "starts must be at least 1"),
        ({"starts": "many"}, ValueError, "starts must be 'auto' or"),
        ({"init": "svd"}, ValueError, "init must be one of"),
        ({"init": tc.CP(None, [np.ones((4, 1))] * 3)}, ValueError, r"init has shape \(4, 4, 4\)"),
        ({"init": [ONES]}, TypeError, "or a CP model, got list"),
        ({"tol": -1}, ValueError, "tol must be finite and at least 0"),
        ({"max_iter": 0}, ValueError, "max_iter must be at least 1"),
        ({"seed": "a"}, TypeError, "seed must be an integer"),
        ({"dtype": "int32"}, ValueError, "dtype must be one of"),
        ({"precision": "low"}, ValueError, "precision must be one of"),
        ({"callback": 3}, TypeError, "callback must be a function"),
        ({"backend": "matlab"}, ValueError, "backend='matlab' is unknown"),
        ({"device": "cuda:99"}, ValueError, "device='cuda:99' is not available"),
        ({"entry_weights": -ONES}, ValueError, "finite and not negative"),
        ({"entry_weights": np.ones(3)}, ValueError, "do not broadcast"),
        ({"entry_weights": ONES * 1j}, TypeError, "got complex"),
    ],
)
def test_bad_input_is_named(arguments, error, message):
    with pytest.raises(error, match=message):
        tc.cpd(**{"data": ONES, "rank": 1, **arguments})
