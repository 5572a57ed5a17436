"""The tensor-train model, and its fits by SVD, rounding and cross approximation."""

import pickle
from pathlib import Path

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from support import draw, host, true_error, with_noise

import tensorcore as tc

SHAPE, RANKS = (5, 6, 7, 8), (3, 4, 2)


def random_train(shape=SHAPE, ranks=RANKS, dtype="float64", seed=0):
    rng, bonds = np.random.default_rng(seed), (1, *ranks, 1)
    return tc.TensorTrain(
        [draw(rng, (bonds[m], n, bonds[m + 1]), dtype) for m, n in enumerate(shape)]
    )


def noisy(dtype="float64", level=0.1):
    return with_noise(np.random.default_rng(1), random_train(dtype=dtype).full(), level)


def hilbert(indices):
    return 1 / (1 + indices.sum(axis=1))


def hilbert_array(shape):
    return 1 / (1 + np.indices(shape).sum(axis=0))


def plain_error(tensor, ranks):
    """That of the textbook TT-SVD."""
    rest, loss = tensor.reshape(1, -1), 0
    for size, rank in zip(tensor.shape, ranks, strict=False):
        _, strengths, rows = np.linalg.svd(rest.reshape(len(rest) * size, -1), full_matrices=False)
        rest, loss = strengths[:rank, None] * rows[:rank], loss + np.sum(strengths[rank:] ** 2)
    return np.sqrt(loss) / np.linalg.norm(tensor)


def coordinates(shape, count=50):
    return np.random.default_rng(5).integers(shape, size=(count, len(shape)))


def test_entries(place):
    model = random_train(dtype="complex128")
    expected, coords = np.einsum("aib,bjc,ckd,dle->ijkl", *model), coordinates(SHAPE)
    moved = model.to(**place.options)
    assert (moved.shape, moved.ranks) == (SHAPE, RANKS)
    assert place.holds(moved.full())
    assert_allclose(host(moved.full()), expected)
    assert_allclose(host(moved.at(coords)), expected[tuple(coords.T)])
    assert tuple(moved.at(coords[:0]).shape) == (0,)
    assert_array_equal(host(pickle.loads(pickle.dumps(moved)).cores[1]), model.cores[1])


def test_gradients_agree_between_libraries():
    torch, jax = pytest.importorskip("torch"), pytest.importorskip("jax")
    model, coords = random_train(dtype="float32"), coordinates(SHAPE)

    def value(train):
        return train.at(coords).sum() + train.full().sum()

    cores = [torch.tensor(core, requires_grad=True) for core in model]
    value(tc.TensorTrain(cores)).backward()
    for core, slope in zip(cores, jax.jit(jax.grad(value))(model.to("jax")).cores, strict=True):
        assert_allclose(core.grad, slope, rtol=1e-3, atol=1e-2)


def test_files_labels_and_plot(tmp_path):
    import xarray
    from matplotlib import pyplot

    data = xarray.DataArray(noisy(), dims=list("abcd"), coords={"b": np.arange(6) / 2})
    tc.tensor_train(data, RANKS).save(tmp_path / "train.npz")
    for path in (
        tmp_path / "train.npz",
        Path(__file__).parent / "saved/tensor-train-version-1.npz",
    ):
        model = tc.load_model(path)
        assert repr(model).startswith("TensorTrain(shape=(5, 6, 7, 8), ranks=(3, 4, 2), numpy")
        assert model.report.relative_error == pytest.approx(true_error(data, model))
        assert_array_equal(model.labels["b"], data["b"])
    assert [axes.get_xlabel() for axes in model.plot().axes] == list("abcd")
    pyplot.close("all")


@pytest.mark.parametrize("dtype", ["float32", "complex128"])
def test_svd_is_the_textbook_one(place, dtype):
    tensor = np.asfortranarray(noisy(dtype))
    model = tc.tensor_train(place.put(tensor), RANKS)
    assert place.holds(model.cores[0])
    assert (model.ranks, host(model.cores[0]).dtype) == (RANKS, dtype)
    assert true_error(tensor, model) == pytest.approx(plain_error(tensor, RANKS), rel=1e-4)
    assert model.report.relative_error == pytest.approx(true_error(tensor, model), rel=1e-4)
    for core in host(model.cores[:-1]):
        columns = core.reshape(-1, core.shape[2])
        assert_allclose(columns.conj().T @ columns, np.eye(core.shape[2]), atol=1e-5)


@pytest.mark.parametrize("limit", [{"ranks": 4}, {"max_error": 1e-3}])
def test_a_large_array_stays_on_its_backend(place, limit):
    tensor = hilbert_array((60, 50, 50))
    model, expected = (tc.tensor_train(tensor, **limit, **where) for where in (place.options, {}))
    assert model.report.stages[0].backend == place.backend.name
    assert_allclose(model.cores[1], expected.cores[1], atol=1e-7)


@pytest.mark.parametrize(
    ("ranks", "expected"),
    [(6, (5, 6, 6)), ([1, 3, 4, 2, 1], RANKS), (np.array(RANKS), RANKS), (None, (5, 30, 8))],
)
def test_ways_to_give_ranks(ranks, expected):
    assert tc.tensor_train(noisy(), ranks).ranks == expected


@pytest.mark.parametrize("method", ["svd", "randomized"])
@pytest.mark.parametrize(
    ("dtype", "bound"),
    [("float64", 1e-2), ("float64", 1e-6), ("float64", 1e-12), ("float32", 1e-5)],
)
def test_max_error_is_a_bound(method, dtype, bound):
    tensor = hilbert_array((70, 20, 20, 9)).astype(dtype)
    model = tc.tensor_train(tensor, max_error=bound, method=method)
    assert bound / 30 < true_error(tensor, model) <= bound
    slack = 10 * float(np.finfo(dtype).eps)
    assert model.report.relative_error == pytest.approx(true_error(tensor, model), 1e-3, slack)


@pytest.mark.parametrize("method", ["svd", "cross"])
@pytest.mark.parametrize("scale", [0, 1e-300, 1e300])
def test_extreme_scales(method, scale):
    tensor = random_train().full() * scale
    model = tc.tensor_train(tensor, max_error=1e-9, method=method)
    assert model.ranks == (RANKS if scale else (1, 1, 1))
    assert_allclose(model.full(), tensor, atol=1e-10 * scale)


@pytest.mark.parametrize("kind", [tc.tensor_train, tc.mlsvd, tc.CP])
@pytest.mark.parametrize("shape", [SHAPE, (9, 8, 9, 8, 9, 8)])
def test_rounding_is_the_svd_of_the_tensor(kind, shape):
    rng = np.random.default_rng(0)
    model = tc.CP(0.5 ** np.arange(9), [draw(rng, (n, 9), "complex128") for n in shape])
    tensor, given = model.full(), model if kind is tc.CP else kind(model)
    found = tc.tensor_train(given, 3)
    assert true_error(tensor, found) == pytest.approx(plain_error(tensor, found.ranks))
    assert found.report.relative_error == pytest.approx(true_error(tensor, found))
    assert 0.005 < true_error(tensor, tc.tensor_train(given, max_error=0.05)) <= 0.05


@pytest.mark.parametrize("limit", [{"ranks": 6}, {"max_error": 1e-3}, {"max_error": 1e-10}])
def test_rounding_many_terms(limit):
    rng = np.random.default_rng(0)
    model = tc.CP(0.5 ** np.arange(50), [draw(rng, (20, 50), "complex128") for _ in range(4)])
    found, expected = (tc.tensor_train(data, **limit) for data in (model, model.full()))
    assert found.ranks == expected.ranks
    error = true_error(model.full(), found)
    assert found.report.relative_error == pytest.approx(error, rel=1e-3)
    assert expected.report.relative_error == pytest.approx(error, rel=1e-3)


@pytest.mark.parametrize(("order", "dtype"), [(100, "float32"), (700, "float64")])
def test_rounding_a_train_whose_norm_is_out_of_range(order, dtype):
    model = random_train((12,) * order, (2,) * (order - 1), dtype)
    padded = [np.pad(core, ((0, 1), (0, 0), (0, 1))) for core in model]
    padded[0], padded[-1] = padded[0][:1], padded[-1][..., :1]
    found, coords = (
        tc.tensor_train(tc.TensorTrain(padded), max_error=1e-4),
        coordinates(model.shape),
    )
    assert found.ranks == model.ranks
    assert_allclose(found.at(coords), model.at(coords), atol=1e-3 * np.abs(model.at(coords)).max())


@pytest.mark.parametrize("bound", [1e-3, 1e-9])
def test_cross_of_a_function(bound):
    shape, counts = (30, 31, 32, 33), []

    def counted(indices):
        counts.append(len(indices))
        return hilbert(indices)

    model = tc.tensor_train(counted, max_error=bound, shape=shape)
    error = true_error(hilbert_array(shape), model)
    assert error <= bound
    assert error / 2 < model.report.relative_error < 2 * error
    assert sum(counts) < 0.06 * np.prod(shape)
    assert "estimate" in model.report.stages[-1].name


def test_cross_at_given_ranks_is_nearly_the_best():
    tensor = hilbert_array((20,) * 4)
    model = tc.tensor_train(lambda i, j, k, m: 1 / (1 + i + j + k + m), 5, shape=tensor.shape)
    assert model.ranks == (5, 5, 5)
    assert true_error(tensor, model) < 1.2 * plain_error(tensor, model.ranks)


def test_cross_finds_a_kink_that_few_entries_show():
    i, j, k, m = np.indices((30,) * 4)
    tensor = np.abs(i - m) + j * k / 30
    assert true_error(tensor, tc.tensor_train(tensor, max_error=1e-6, method="cross")) < 1e-6


def test_cross_of_an_array(place):
    tensor = random_train(dtype="complex64").full()
    model = tc.tensor_train(place.put(tensor), max_error=1e-4, method="cross")
    assert place.holds(model.cores[0])
    assert (model.ranks, host(model.cores[0]).dtype) == (RANKS, np.complex64)
    assert true_error(tensor, model) < 1e-5


def test_cross_of_a_file(tmp_path):
    tensor = random_train((40, 50, 60), (9, 7)).full()
    np.save(tmp_path / "x.npy", tensor)
    model = tc.tensor_train(np.load(tmp_path / "x.npy", mmap_mode="r"), (9, 7), method="cross")
    assert true_error(tensor, model) < 1e-12


def test_cross_with_a_hundred_modes():
    def wave(indices):
        return np.sin(indices.sum(axis=1) / 7)

    model = tc.tensor_train(wave, max_error=1e-8, shape=(10,) * 100)
    assert model.ranks == (2,) * 99
    assert_allclose(model.at(coordinates(model.shape)), wave(coordinates(model.shape)), atol=1e-10)
    with pytest.raises(ValueError, match="too large to form"):
        model.full()


def test_cross_admits_that_it_failed():
    tensor = np.random.default_rng(0).standard_normal((30,) * 4)
    with pytest.warns(tc.ConvergenceWarning, match="raise max_evaluations"):
        model = tc.tensor_train(tensor, max_error=0.1, method="cross", max_evaluations=20_000)
    assert not model.report.converged
    assert model.report.relative_error == pytest.approx(true_error(tensor, model), rel=0.2)


@pytest.mark.parametrize(
    ("data", "options", "message"),
    [
        (np.array([[1, np.nan], [2, 3]]), {}, "missing entries"),
        (np.ma.masked_equal([[1, 2]], 2), {"method": "cross"}, r"missing or infinite at \[0, 1\]"),
        (np.ones(SHAPE), {"ranks": [2, 2]}, "the 3 ranks between the cores"),
        (np.ones(SHAPE), {"ranks": 2, "max_error": 0.1}, "not both"),
        (np.ones(SHAPE), {"shape": (2, 2)}, "leave shape out"),
        (hilbert, {}, "shape must give"),
        (hilbert, {"shape": SHAPE, "method": "svd"}, "needs an array"),
        (hilbert, {"shape": SHAPE, "max_evaluations": 10}, "raise max_evaluations"),
        (lambda index: index[0], {"shape": SHAPE}, "one value for each row"),
    ],
)
def test_bad_requests(data, options, message):
    with pytest.raises(ValueError, match=message):
        tc.tensor_train(data, **options)


@pytest.mark.parametrize(
    "shapes", [[(1, 2, 1)], [(1, 2), (2, 1)], [(2, 2, 2), (2, 2, 1)], [(1, 2, 2), (3, 2, 1)]]
)
def test_bad_cores(shapes):
    with pytest.raises(ValueError, match="cores"):
        tc.TensorTrain(map(np.ones, shapes))


def test_a_model_is_rounded_whatever_the_method():
    model = tc.CP(None, [draw(np.random.default_rng(n), (n, 3)) for n in (80, 70, 60)])
    assert true_error(model.full(), tc.tensor_train(model, 3, method="cross")) < 1e-12


def test_a_cp_fit_of_many_long_modes_does_not_overflow():
    flat = tc.CP(None, [np.ones((2000, 1))] * 100)
    assert tc.cpd(tc.tensor_train(flat, 1), 1).weights == pytest.approx(2000.0**50)
