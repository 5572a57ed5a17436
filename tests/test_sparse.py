"""Sparse and incomplete tensors, from the caller's side."""

import pickle

import numpy as np
import pytest
import scipy.sparse
from support import draw, host, planted, similarity, true_error, with_noise

import tensorcore as tc
from tensorcore.data import coordinate_intake
from tensorcore.decompositions import coordinate_mlsvd

SHAPE = (14, 12, 10)


def listed(kind, dense, put=lambda values: values):
    coords = np.argwhere(dense != 0 if kind is tc.SparseTensor else ~np.isnan(dense))
    coords = np.random.default_rng(0).permutation(coords)
    return kind(coords, put(dense[tuple(coords.T)]), dense.shape)


def example(kind, dtype="float64", shape=SHAPE, rank=3):
    """A noisy dense array with zeros or holes, from nonnegative factors if it is real."""
    rng = np.random.default_rng(1)
    factors = [draw(rng, (rows, rank), dtype) for rows in shape]
    factors = [f if f.dtype.kind == "c" else np.abs(f) for f in factors]
    if kind is tc.IncompleteTensor:
        dense = with_noise(rng, tc.CP(None, factors).full(), 0.05)
        return np.where(rng.random(shape) < 0.5, np.nan, dense)
    dense = tc.CP(None, [f * (rng.random(f.shape) < 0.5) for f in factors]).full()
    return with_noise(rng, dense, 0.1) * (dense != 0)


both = pytest.mark.parametrize("kind", [tc.SparseTensor, tc.IncompleteTensor])


def assert_same_fit(model, reference, dense, weights=1, rtol=1e-4):
    assert model.report.relative_error == pytest.approx(true_error(dense, model, weights), rel=1e-3)
    assert model.report.objective == pytest.approx(reference.report.objective, rel=rtol)


@pytest.mark.filterwarnings("ignore")
@pytest.mark.parametrize("dtype", ["float32", "float64"])
def test_entries_that_share_no_slice_are_fitted(dtype):
    coords = np.random.default_rng(0).integers(0, 100_000, (3000, 4))
    data = tc.IncompleteTensor(coords, np.ones(3000, dtype), (100_000,) * 4)
    model = tc.cpd(data, 2, max_iter=5)
    error = np.linalg.norm(model.at(coords) - 1) / 3000**0.5
    assert model.report.relative_error == pytest.approx(error, abs=1e-4)


def test_a_few_large_values_do_not_take_the_spectral_start():
    rng, shape = np.random.default_rng(0), (1400, 1200, 900)
    truth = tc.CP(None, [rng.standard_normal((rows, 5)) for rows in shape])
    coords = np.stack(np.unravel_index(rng.choice(np.prod(shape), 300_000, False), shape), axis=1)
    model = tc.cpd(tc.IncompleteTensor(coords, truth.at(coords), shape), 5, starts=1)
    unseen = rng.integers(0, shape, (1000, 3))
    # One start finds most of the components; the default search then adds the rest.
    error = np.linalg.norm(model.at(unseen) - truth.at(unseen))
    assert error < 0.7 * np.linalg.norm(truth.at(unseen))


@both
def test_a_long_mode_may_be_left_whole(kind):
    dense = example(kind, shape=(40, 6, 35))
    for ranks in (None, 2, 3), (None, 2, None):
        start = tc.tucker(np.nan_to_num(dense), ranks, starts=1)
        options = {"init": start, "tol": 0, "max_iter": 3}
        model = tc.tucker(listed(kind, dense), ranks, **options)
        assert_same_fit(model, tc.tucker(dense, ranks, **options), dense)


def test_duplicates_add_up_or_raise(place):
    coords, values = [[0, 1], [2, 0], [0, 1]], place.put(np.array([100, 5, 100], np.int8))
    tensor = tc.SparseTensor(coords, values, (3, 2))
    assert place.holds(tensor.to_dense())
    assert host(tensor.to_dense()).tolist() == [[0, 200], [0, 0], [5, 0]]
    assert repr(tensor) == "SparseTensor(shape=(3, 2), entries=2, dtype=float64)"
    with pytest.raises(ValueError, match=r"duplicate \[0, 1\]"):
        tc.IncompleteTensor(coords, values, (3, 2))


@both
@pytest.mark.parametrize(
    ("coords", "values", "shape", "message"),
    [
        ([[0, 2]], [1], (2, 2), "outside the shape"),
        ([[-1, 0]], [1], (2, 2), "outside the shape"),
        ([[2**32, 0]], [1], (2, 2), "outside the shape"),
        ([[0.5, 0]], [1], (2, 2), "must be integers"),
        ([[0, 0, 0]], [1], (2, 2), r"shape \(entries, 2\)"),
        ([[0, 0]], [1, 2], (2, 2), "one number for each"),
        ([[0, 0]], ["a"], (2, 2), "values must be"),
        ([[0, 0]], [1], (2, 0), "at least 1"),
        ([[0]], [1], (2,), "at least 2 modes"),
    ],
)
def test_bad_entries_raise(kind, coords, values, shape, message):
    with pytest.raises((ValueError, TypeError), match=message):
        kind(coords, values, shape)


def test_the_tensor_keeps_its_own_coordinates():
    coords = np.array([[0, 1], [1, 0]], np.int32, order="F")
    tensor = tc.SparseTensor(coords, [1.0, 2.0], (2, 2))
    coords[:] = 99
    assert pickle.loads(pickle.dumps(tensor)).coords.tolist() == [[0, 1], [1, 0]]


@both
@pytest.mark.parametrize(
    "options",
    [
        {},
        {"method": "als", "init": "random", "starts": 4},
        {"method": "gauss-newton"},
        {"method": "lbfgs", "starts": 2},
        {"constraints": "nonnegative"},
        {"constraints": {0: tc.constraints.Ridge(0.1), 1: tc.constraints.Smooth(0.01)}},
        {"constraints": "simplex", "init": "random", "tol": 0, "max_iter": 3},
    ],
    ids=str,
)
def test_cpd_equals_dense(kind, options):
    dense = example(kind)
    model = tc.cpd(listed(kind, dense), 3, **options)
    assert_same_fit(model, tc.cpd(dense, 3, **options), dense, rtol=1e-3)


@both
@pytest.mark.parametrize(("dtype", "scale"), [("complex128", 1e-120), ("float32", 1e25)])
def test_precision_and_scale_follow_the_values(kind, dtype, scale):
    dense = example(kind, dtype) * scale
    model = tc.cpd(listed(kind, dense), 3)
    assert model.factors[0].dtype == dtype
    assert_same_fit(model, tc.cpd(dense, 3), dense, rtol=1e-3)


@both
def test_results_come_back_in_the_library_of_the_values(kind, place):
    dense = example(kind)
    tensor, reference = listed(kind, dense, place.put), tc.cpd(dense, 3)
    model = tc.cpd(tensor, 3)
    assert_same_fit(model, reference, dense)
    scores, product = model.transform(tensor), tc.mttkrp(tensor, model.factors, -1)
    assert all(map(place.holds, (model.weights, scores, product)))
    np.testing.assert_allclose(host(scores), reference.factors[0], atol=1e-3)
    expected = tc.mttkrp(np.nan_to_num(dense), host(model.factors), -1)
    np.testing.assert_allclose(host(product), expected, atol=1e-12)


@both
def test_the_path_for_accelerators_takes_the_same_steps(kind, place, monkeypatch):
    if place.backend.compiles and kind is tc.IncompleteTensor:
        pytest.skip("slow to compile; test_entries covers its sums")
    tensor, steps = listed(kind, example(kind)), {"tol": 0, "max_iter": 2, "starts": 1}
    expected = tc.cpd(tensor, 3, init="random", **steps)
    monkeypatch.setattr(coordinate_intake, "where_to_sum", lambda *where: where)
    model = tc.cpd(tensor, 3, init="random", **steps, **place.options)
    assert model.report.stages[-1].backend == place.backend.name
    np.testing.assert_allclose(model.full(), expected.full(), atol=1e-9)


@both
@pytest.mark.parametrize(
    ("ranks", "constraints"), [((3, 3, 2), None), ((3, None, 3), None), (3, "nonnegative")]
)
def test_tucker_equals_dense(kind, ranks, constraints):
    dense = example(kind)
    model = tc.tucker(listed(kind, dense), ranks, constraints=constraints)
    assert_same_fit(model, tc.tucker(dense, ranks, constraints=constraints), dense, rtol=1e-2)


@pytest.mark.parametrize("request_", [{"ranks": (3, 2, None)}, {"max_error": 0.2}, {}], ids=str)
def test_mlsvd_equals_dense(request_):
    dense = example(tc.SparseTensor, "complex128")
    model, reference = (tc.mlsvd(x, **request_) for x in (listed(tc.SparseTensor, dense), dense))
    np.testing.assert_allclose(model.full(), reference.full(), atol=1e-9)
    assert model.report.relative_error == pytest.approx(true_error(dense, model), abs=1e-7)


@pytest.mark.parametrize("request_", [{"ranks": 4}, {"max_error": 0.12}], ids=str)
def test_a_large_mlsvd_works_on_the_entries(request_, monkeypatch):
    monkeypatch.setattr(coordinate_mlsvd, "SMALL_CORE", 10)
    dense = example(tc.SparseTensor, "complex128", (90, 70, 8), 4)
    model = tc.mlsvd(listed(tc.SparseTensor, dense), **request_)
    assert model.ranks == (4, 4, 4)
    assert_same_fit(model, tc.mlsvd(dense, 4), dense, rtol=1e-3)


def blocks(rng, shape, rank, size):
    """The coordinates and values of a sum of small rank-one blocks, and its factors."""
    factors, coords, values = [np.zeros((rows, rank)) for rows in shape], [], []
    for r in range(rank):
        supports = [rng.choice(rows, size, replace=False) for rows in shape]
        lines = [rng.standard_normal(size) for _ in shape]
        for factor, support, line in zip(factors, supports, lines, strict=True):
            factor[support, r] = line
        coords.append(np.stack(np.meshgrid(*supports, indexing="ij"), -1).reshape(-1, len(shape)))
        values.append(tc.kron(lines))
    return np.vstack(coords), np.hstack(values), factors


def test_a_shape_whose_size_overflows():
    shape = (2**17,) * 4
    coords, values, factors = blocks(np.random.default_rng(0), shape, 2, 3)
    tensor = tc.SparseTensor(np.vstack([coords, coords]), np.hstack([values, values]) / 2, shape)
    assert tensor.nnz == len(values)
    model = tc.cpd(tensor, 2)
    assert similarity(model.factors, factors) > 1 - 1e-9
    np.testing.assert_allclose(model.at(coords), values, atol=1e-6)
    assert tc.mlsvd(tensor, 2).report.relative_error < 1e-6
    assert tc.tucker(tensor, 2).report.relative_error < 1e-6
    for refused in (tensor.to_dense, lambda: tc.mlsvd(tensor), lambda: tc.cpd(tensor, 10_000)):
        with pytest.raises(ValueError, match=r"over|at most"):
            refused()


def test_every_component_of_a_high_rank_is_found():
    rng, shape = np.random.default_rng(0), (900, 800, 700)
    coords, values, factors = blocks(rng, shape, 50, 6)
    model = tc.cpd(tc.SparseTensor(coords, with_noise(rng, values, 0.01), shape), 50)
    assert similarity(model.factors, factors) > 0.999


@pytest.mark.parametrize(("shape", "count"), [((200, 150, 100), 14_000), ((30,) * 4, 8000)])
def test_completion_from_few_entries(shape, count):
    dense, _ = planted(shape, 4)
    flat = np.random.default_rng(0).choice(dense.size, count, replace=False)
    coords = np.stack(np.unravel_index(flat, shape), axis=1)
    model = tc.cpd(tc.IncompleteTensor(coords, dense.ravel()[flat], shape), 4)
    assert true_error(dense, model) < 1e-8


def test_weights_nan_and_empty_slices_of_an_incomplete_tensor():
    dense = example(tc.IncompleteTensor)
    weights = 1e9 * np.linspace(0, 2, 12)[:, None]
    coords = np.argwhere(np.ones(SHAPE))
    tensor = tc.IncompleteTensor(coords, np.where(weights == 0, np.inf, dense).ravel(), SHAPE)
    with pytest.warns(UserWarning, match="in mode 1, slice 0 has no observed entry"):
        model, reference = (tc.cpd(x, 3, entry_weights=weights) for x in (tensor, dense))
    assert_same_fit(model, reference, dense, weights)


@both
def test_a_fit_continues_from_a_model(kind):
    dense = example(kind)
    reference = tc.cpd(dense, 3)
    model = tc.cpd(listed(kind, dense), 3, init=reference)
    assert_same_fit(model, reference, dense)
    assert model.report.iterations <= 3


def test_a_sparse_tensor_without_entries_is_zero():
    assert not tc.cpd(tc.SparseTensor([], [], SHAPE), 2).full().any()


@pytest.mark.parametrize(
    ("kind", "value", "call", "message"),
    [
        (tc.SparseTensor, np.nan, tc.cpd, "NaN in data cannot go"),
        (tc.SparseTensor, np.inf, tc.cpd, "infinity"),
        (tc.SparseTensor, 1, lambda *a: tc.cpd(*a, entry_weights=[1, 2]), "entry_weights cannot"),
        (tc.IncompleteTensor, np.nan, tc.cpd, "no observed entry"),
        (tc.IncompleteTensor, 1, lambda *a: tc.cpd(*a, entry_weights=-1), "not negative"),
        (tc.IncompleteTensor, 1, tc.mlsvd, "missing entries"),
    ],
)
def test_what_cannot_be_fitted_raises(kind, value, call, message):
    with pytest.raises(ValueError, match=message):
        call(kind([[0, 1], [1, 0]], [value, value], (2, 2)), 1)


def foreign(library, dense):
    if library == "scipy":
        return scipy.sparse.csr_matrix(dense) if dense.ndim == 2 else scipy.sparse.coo_array(dense)
    if library == "pydata":
        return pytest.importorskip("sparse").COO.from_numpy(dense)
    if library == "torch":
        return pytest.importorskip("torch").tensor(dense).to_sparse(2)
    return pytest.importorskip("jax.experimental.sparse").BCOO.fromdense(dense, nse=dense.size)


@pytest.mark.filterwarnings("ignore:Sparse invariant")
@pytest.mark.parametrize(
    ("library", "order"), [("scipy", 2), ("scipy", 3), ("pydata", 3), ("torch", 3), ("jax", 2)]
)
def test_sparse_arrays_of_other_libraries(library, order):
    dense = example(tc.SparseTensor, "float32", SHAPE[:order])
    array, reference = foreign(library, dense), tc.cpd(dense, 2)
    model = tc.cpd(array, 2)
    assert_same_fit(model, reference, dense, rtol=1e-3)
    assert similarity(model.factors, reference.factors) > 0.999
    product = host(tc.mttkrp(array, reference.factors, 1))
    np.testing.assert_allclose(product, tc.mttkrp(dense, reference.factors, 1), atol=1e-4)


def test_mttkrp_can_be_differentiated():
    torch = pytest.importorskip("torch")
    rng, coords = np.random.default_rng(0), [[0, 1, 2], [1, 0, 0], [0, 1, 2], [0, 0, 1]]
    given = [torch.tensor(draw(rng, shape), requires_grad=True) for shape in (4, (2, 2), (3, 2))]

    def product(values, *factors):
        return tc.mttkrp(tc.SparseTensor(coords, values, (2, 2, 3)), [None, *factors], 0)

    assert torch.autograd.gradcheck(product, given)
