"""The generalized SVD, against its definition and generalized eigenvalues."""

import pickle
from functools import partial
from itertools import permutations
from pathlib import Path

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy.linalg import eigvalsh
from support import draw, host

import tensorcore as tc


def matrices_of(rows, columns, dtype="float64", ranks=None, seed=0):
    rng = np.random.default_rng(seed)
    inner = zip(rows, ranks or [columns] * len(rows), strict=True)
    return [draw(rng, (m, k), dtype) @ draw(rng, (k, columns), dtype) for m, k in inner]


def assert_decomposes(model, matrices, tolerance=1e-13):
    left, values, right = host((model.left, model.values, model.right))
    assert (values >= 0).all()
    for matrix, U, sizes in zip(matrices, left, values, strict=True):
        peak = np.abs(matrix).max() or 1
        error = np.linalg.norm((U * sizes @ right.T - matrix) / peak)
        assert error <= tolerance * np.linalg.norm(matrix / peak)
        if len(matrices) == 2:
            used = U[:, U.any(axis=0)]
            assert_allclose(used.conj().T @ used, np.eye(min(U.shape)), atol=tolerance)
    assert model.report.relative_error <= tolerance


@pytest.mark.parametrize("dtype", ["float64", "complex128"])
@pytest.mark.parametrize(
    ("rows", "columns", "ranks", "rank"),
    [
        ((30, 20), 8, None, 8),
        ((30, 20), 8, (3, 8), 8),
        ((30, 20), 8, (8, 2), 8),
        ((30, 20), 8, (3, 2), 5),
        ((4, 20), 8, None, 8),
        ((20, 1), 8, None, 8),
        ((5, 6), 8, None, 8),
        ((3, 4), 50, None, 7),
        ((6, 5), 4, (0, 4), 4),
        ((6, 5), 4, (0, 0), 1),
        ((3, 2), 1, None, 1),
        ((9, 12, 10), 6, None, 6),
        ((9, 2, 10, 7), 6, (3, 6, 6, 1), 6),
        ((2, 3, 2), 12, None, 7),
    ],
)
def test_any_shapes_and_ranks_reconstruct(rows, columns, ranks, rank, dtype):
    matrices = matrices_of(rows, columns, dtype, ranks)
    model = tc.gsvd(matrices)
    assert model.rank == rank
    assert_decomposes(model, matrices)


@pytest.mark.parametrize("dtype", ["float64", "complex128"])
def test_ratios_are_roots_of_generalized_eigenvalues(dtype):
    first, second = matrices_of((30, 20), 6, dtype)
    values = tc.gsvd([first, second]).values
    expected = eigvalsh(first.conj().T @ first, second.conj().T @ second)[::-1]
    assert_allclose((values[0] / values[1]) ** 2, expected, rtol=1e-8)


def test_clustered_tiny_angles_stay_orthonormal():
    rng = np.random.default_rng(1)
    small = np.array([1e-14, 1e-12, 1e-9, 2e-9, 1e-5, 0.7071])
    sines = np.concatenate([small, np.sqrt(1 - small**2)])
    U, V = (np.linalg.qr(draw(rng, (20, 12)))[0] for _ in range(2))
    right = draw(rng, (12, 12))
    matrices = [U * np.roll(sines, 6) @ right, V * sines @ right]
    assert_decomposes(tc.gsvd(matrices), matrices)


@pytest.mark.parametrize("scales", [(1e-200, 1e200), (1, 1e-12), (1e150, 1, 1e-20)])
def test_each_matrix_is_reconstructed_whatever_its_scale(scales):
    plain = matrices_of((9, 8, 7)[: len(scales)], 5)
    matrices = [matrix * scale for matrix, scale in zip(plain, scales, strict=True)]
    assert_decomposes(tc.gsvd(matrices), matrices, 1e-12)


def test_the_higher_order_form_diagonalizes_the_mean_quotient():
    matrices = matrices_of((12, 15, 20), 5)
    grams = [matrix.T @ matrix for matrix in matrices]
    mean = sum(a @ np.linalg.inv(b) for a, b in permutations(grams, 2)) / 6
    right = tc.gsvd(matrices).right
    eigenvalues = np.sort(np.linalg.eigvals(mean).real)
    assert_allclose(mean @ right, right * eigenvalues, atol=1e-9 * eigenvalues[-1])


@pytest.mark.parametrize(("dtype", "tolerance"), [("float32", 1e-5), ("complex128", 1e-13)])
def test_backends_agree(place, dtype, tolerance):
    matrices = matrices_of((9, 4), 5, dtype)
    model = tc.gsvd(place.put(matrices))
    assert all(map(place.holds, (*model.left, model.values, model.right, *model.full())))
    assert host(model.right).dtype == dtype
    assert_decomposes(model, matrices, tolerance)
    assert_allclose(host(model.right), tc.gsvd(matrices).right, atol=1e3 * tolerance)


def saved_model():
    """What saved/gsvd-version-1.npz holds."""
    labels = {"a": None, "b": None, "time": np.array([0.5, 1.0])}
    values, right = [[2.0, 1.0], [0.0, 3.0]], [[1.0, 0.6], [0.0, 0.8]]
    return tc.GSVD([np.eye(3, 2), np.eye(2)], values, right, labels=labels)


def test_models_survive_files_pickles_and_pytrees(tmp_path):
    model = saved_model()
    model.save(tmp_path / "model.npz")
    paths = tmp_path / "model.npz", Path(__file__).parent / "saved" / "gsvd-version-1.npz"
    for copy in (*map(tc.load_model, paths), pickle.loads(pickle.dumps(model))):
        assert list(copy.labels) == ["a", "b", "time"]
        assert_array_equal(copy.full()[1], model.full()[1])
    jax = pytest.importorskip("jax")
    with jax.enable_x64():
        doubled = jax.jit(partial(jax.tree.map, lambda array: 2 * array))(model.to("jax"))
    assert_allclose(doubled.full()[0], 8 * model.full()[0], rtol=1e-6)


def test_labels_reach_the_plot():
    xr, pyplot = pytest.importorskip("xarray"), pytest.importorskip("matplotlib.pyplot")
    matrices = [xr.DataArray(m, dims=("gene", "time")) for m in matrices_of((6, 5), 3)]
    figure = tc.gsvd(matrices).plot()
    assert [axes.get_xlabel() for axes in figure.axes[:3]] == ["gene 0", "gene 1", "time"]
    pyplot.close(figure)


@pytest.mark.parametrize(
    ("matrices", "message"),
    [
        ([np.eye(2)], "at least 2"),
        ([np.eye(2), np.eye(3)], "equally many columns"),
        ([np.eye(2), np.ones((2, 2, 2))], "2-way"),
        ([np.eye(2), [[1, np.nan], [0, 1]]], "missing entries"),
    ],
)
def test_bad_input_is_named(matrices, message):
    with pytest.raises(ValueError, match=message):
        tc.gsvd(matrices)


@pytest.mark.parametrize("dtype", ["float64", "complex64"])
@pytest.mark.parametrize("condition", [10, 1e3, 1e6])
def test_tall_matrices_are_split_to_rounding_error(condition, dtype):
    rng = np.random.default_rng(0)
    mixing = np.geomspace(1, 1 / condition, 6)[:, None] * np.linalg.qr(draw(rng, (6, 6)))[0]
    pair = [(draw(rng, (rows, 6), dtype) @ mixing).astype(dtype) for rows in (300, 200)]
    lefts, values, right = tc.gsvd(pair)
    rounding = 500 * np.finfo(dtype).eps
    for matrix, left, sizes in zip(pair, lefts, values, strict=True):
        assert_allclose(left.conj().T @ left, np.eye(len(sizes)), atol=rounding)
        assert np.linalg.norm(left * sizes @ right.T - matrix) < rounding * np.linalg.norm(matrix)
