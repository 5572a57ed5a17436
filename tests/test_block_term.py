"""Block terms and linearly dependent loadings."""

import pickle
from pathlib import Path

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy.io import loadmat
from support import draw, host, outer_sum, true_error, with_noise

import tensorcore as tc
from tensorcore.constraints import L1, Bounded, Fixed, Ridge, Smooth, Zeros

SAVED = Path(__file__).parent / "saved" / "block-term-version-1.npz"
SHARED = np.array([[1, 0, 1, 0], [0, 1, 2, 0], [0, 0, 0, 1]])


def planted(ranks, shape=(8, 9, 10), noise=0.0, dtype="float64", positive=False):
    """A tensor, and its factors with one vector for each term."""
    rng = np.random.default_rng(0)
    columns = [len(ranks)] + [sum(ranks)] * (len(shape) - 1)
    factors = [draw(rng, size, dtype) for size in zip(shape, columns, strict=True)]
    factors = list(map(np.abs, factors)) if positive else factors
    tensor = outer_sum([np.repeat(factors[0], ranks, axis=1), *factors[1:]])
    return with_noise(rng, tensor, noise), factors


def cosines(found, truth):
    return np.abs(host(found).conj().T @ truth) / np.linalg.norm(truth, axis=0)


def by_hand():
    """What the saved file holds."""
    factors = [np.arange(rows * n).reshape(rows, n) / 4 for rows, n in ((2, 2), (3, 3), (4, 3))]
    labels = {"sample": np.array(["a", "b"]), "time": None, "channel": np.arange(4.0)}
    return tc.BlockTerm(np.array([3.0, 2.0, 1.0]), factors, (1, 2), labels=labels)


@pytest.mark.parametrize("dtype", ["float64", "complex64"])
def test_terms_of_unequal_rank_are_recovered_in_their_order(dtype):
    tensor, factors = planted((1, 3, 2), dtype=dtype)
    model = tc.block_term(tensor, (1, 3, 2))
    assert host(model.full()).dtype == dtype
    assert true_error(tensor, model) < 1000 * np.finfo(dtype).eps
    assert_allclose(np.diagonal(cosines(model.vectors, factors[0])), 1, atol=1e-5)
    matrices = host(model.matrices())
    assert tuple(np.linalg.matrix_rank(matrices, rtol=1e-4)) == model.ranks == (1, 3, 2)
    assert_allclose(np.tensordot(host(model.vectors), matrices, 1), tensor, atol=1e-3)


def test_free_terms_come_as_singular_vectors_whatever_the_seed():
    tensor, _ = planted((2, 1, 2), noise=0.05)
    first, second = (tc.block_term(tensor, (2, 1, 2), init="random", seed=s) for s in (1, 2))
    for ours, theirs in zip(first.factors, second.factors, strict=True):
        assert_allclose(ours, theirs, atol=1e-3)
    strengths = np.linalg.svd(first.matrices(), compute_uv=False)
    assert_allclose(first.weights, strengths[[0, 0, 1, 2, 2], [0, 1, 0, 0, 1]])
    assert np.linalg.norm(strengths[0]) > np.linalg.norm(strengths[2])


def test_ranks_of_one_give_the_cp_model():
    tensor, _ = planted((1, 1, 1), noise=0.2)
    assert_allclose(tc.block_term(tensor, [1] * 3).full(), tc.cpd(tensor, 3).full(), atol=1e-3)


@pytest.mark.parametrize(
    ("ranks", "shape"),
    [((4, 3, 3, 2, 2, 1), (15, 25, 25)), ((3, 3, 2, 1), (8, 7, 7)), ((2, 1), (5, 6, 7, 4))],
)
def test_a_plain_call_fits_as_well_as_a_start_at_the_truth(ranks, shape):
    tensor, factors = planted(ranks, shape, noise=0.02, positive=True)
    best = tc.block_term(tensor, ranks, init=tc.BlockTerm(None, factors, ranks))
    assert true_error(tensor, tc.block_term(tensor, ranks)) < 1.0001 * true_error(tensor, best)


def test_missing_entries_are_completed_under_constraints(place):
    whole, _ = planted((2, 1), positive=True)
    tensor = np.where(np.random.default_rng(1).random(whole.shape) < 0.4, np.nan, whole)
    model = tc.block_term(place.put(tensor), (2, 1), constraints={0: "nonnegative"})
    assert all(map(place.holds, (model.vectors, model.matrices(), model.full())))
    assert_allclose(host(model.full()), whole, atol=1e-8)
    assert host(model.vectors).min() >= 0


def test_the_report_is_true_under_weights():
    tensor, _ = planted((2, 2), noise=0.1)
    weights = np.random.default_rng(1).random(tensor.shape)
    model = tc.block_term(tensor, (2, 2), entry_weights=weights)
    assert_allclose(model.report.relative_error, true_error(tensor, model, weights))
    unweighted = tc.block_term(tensor, (2, 2))
    assert model.report.relative_error < true_error(tensor, unweighted, weights)


def is_orthonormal(matrix):
    return np.allclose(matrix.T @ matrix, np.eye(matrix.shape[1]))


@pytest.mark.parametrize("scale", [1, 1e-80])
@pytest.mark.parametrize(
    ("constraints", "holds"),
    [
        ("nonnegative", lambda *factors: min(f.min() for f in factors) >= 0),
        ({0: "simplex"}, lambda a, b, c: np.allclose(a.sum(axis=1), 1)),
        ({0: "orthogonal"}, lambda a, b, c: is_orthonormal(a)),
        ({1: "orthogonal", 2: "orthogonal"}, lambda a, b, c: is_orthonormal(b) & is_orthonormal(c)),
        ({0: Zeros(np.eye(8, 2, dtype=bool))}, lambda a, b, c: not a.diagonal().any()),
        ({1: "monotone"}, lambda a, b, c: (np.diff(b, axis=0) >= 0).all()),
        ({0: Fixed(np.eye(8, 2) + 1)}, lambda a, b, c: (a == np.eye(8, 2) + 1).all()),
        ({2: Bounded(0, 0.5)}, lambda a, b, c: c.min() >= 0 and c.max() <= 0.5),
    ],
)
@pytest.mark.filterwarnings("ignore::tensorcore.DegeneracyWarning")
def test_constraints_hold_and_a_fit_continues_from_its_model(constraints, holds, scale):
    tensor = scale * planted((1, 2), noise=0.05, positive=True)[0]
    model = tc.block_term(tensor, (1, 2), constraints=constraints, starts=2)
    assert holds(*model.factors)
    assert_allclose(model.report.relative_error, true_error(tensor, model), rtol=1e-4)
    again = tc.block_term(tensor, (1, 2), constraints=constraints, init=model, tol=0, max_iter=1)
    assert_allclose(again.report.relative_error, model.report.relative_error, rtol=1e-3)


def test_a_ridge_on_all_modes_is_shared_out_at_its_least():
    tensor, _ = planted((2, 1), noise=0.05)
    model = tc.block_term(tensor, (2, 1), constraints=Ridge(0.1))
    # With a vector of length t, a term pays t² + 2·(its singular values' sum)/t.
    penalty = 0.1 * 3 * np.sum((model.dependency @ model.weights) ** (2 / 3))
    assert_allclose(model.report.objective, np.sum((tensor - model.full()) ** 2) + penalty)


@pytest.mark.parametrize("constraints", [{0: L1(1e-3)}, {1: L1(1e-3)}, {2: Smooth(1e-4)}])
def test_slight_penalties_keep_the_fit(constraints):
    tensor, _ = planted((2, 1), noise=0.05)
    model = tc.block_term(tensor, (2, 1), constraints=constraints, starts=4)
    assert true_error(tensor, model) < 0.05
    assert model.report.objective > np.sum((tensor - model.full()) ** 2)


@pytest.mark.parametrize("dependency", [SHARED, SHARED * np.array([1, 1j, 1, -1])])
def test_dependent_loadings_are_fitted(dependency):
    rng = np.random.default_rng(0)
    vectors, *others = (draw(rng, size) for size in ((7, 3), (8, 4), (9, 4)))
    tensor = outer_sum([vectors @ dependency, *others])
    model = tc.block_term(tensor, dependency=dependency)
    assert true_error(tensor, model) < 1e-10
    assert_array_equal(model.dependency, dependency)
    assert_allclose(model.to_cp().factors[0], model.vectors @ dependency)
    again = tc.block_term(tensor, dependency=dependency, init=model, tol=0, max_iter=1)
    assert true_error(tensor, again) < 1e-10


@pytest.mark.parametrize("seed", [0, 1])
def test_flow_injection_has_a_right_optimum_behind_the_best(shared_data, seed):
    stored = loadmat(shared_data / "fia" / "fia.mat")
    tensor = stored["X"].reshape(12, 100, 89, order="F")

    def agreement(model):
        return np.abs(np.corrcoef(stored["y"].T, model.vectors.T)[:3, 3:]).max(axis=1).min()

    positive = tc.block_term(tensor, (2, 2, 2), constraints="nonnegative", seed=seed)
    assert true_error(tensor, positive) <= 0.0274
    assert agreement(positive) > 0.96
    free = tc.block_term(tensor, (2, 2, 2), seed=seed)
    second = free.alternatives[0]
    assert_allclose([true_error(tensor, m) for m in (free, second)], [0.02699, 0.02712], atol=5e-6)
    assert agreement(free) < 0.9 < agreement(second)


def test_diverging_terms_warn():
    a, b = np.eye(4)[:2]
    tensor = sum(np.einsum("i,j,k", *three) for three in ((a, a, b), (a, b, a), (b, a, a)))
    with pytest.warns(tc.DegeneracyWarning, match="cancel"):
        tc.block_term(tensor, (1, 1), tol=0, max_iter=300, starts=1)


def test_the_shared_options_apply():
    tensor, _ = planted((2, 2), noise=0.3)
    assert tc.block_term(tensor, (2, 2), tol=0, max_iter=7).report.iterations == 7
    assert len(tc.block_term(tensor, (2, 2), starts=3).report.starts) == 3
    assert tc.block_term(tensor, (2, 2), dtype="float32").vectors.dtype == "float32"
    with pytest.warns(tc.ConvergenceWarning):
        tc.block_term(tensor, (2, 2), init="random", max_iter=2)
    seen = []

    def third(info):
        seen.append((info.objective, np.sum((tensor - info.model().full()) ** 2)))
        return info.iteration == 3

    assert tc.block_term(tensor, (2, 2), callback=third).report.iterations == 3
    assert_allclose(*np.transpose(seen))


def test_data_that_need_fewer_terms_are_fitted():
    assert not tc.block_term(np.zeros((3, 4, 5)), (2, 1)).weights.any()
    assert_allclose(tc.block_term(np.ones((3, 4, 5)), (2, 1)).full(), 1)


def test_a_model_is_moved_pickled_and_saved(place, tmp_path):
    moved = by_hand().to(**place.options)
    assert all(map(place.holds, (moved.dependency, moved.at([[1, 2, 3]]))))
    moved.save(tmp_path / "terms.npz")
    copies = pickle.loads(pickle.dumps(moved)), *map(tc.load_model, (tmp_path / "terms.npz", SAVED))
    vectors, *others = by_hand().factors
    for copy in copies:
        assert_allclose(host(copy.full()), outer_sum([vectors[:, [0, 1, 1]], *others], [3, 2, 1]))
        assert (copy.ranks, list(copy.labels)) == ((1, 2), ["sample", "time", "channel"])


def test_a_model_passes_through_jit():
    jax = pytest.importorskip("jax")
    model = tc.BlockTerm(None, [np.float32(f) for f in by_hand().factors], (1, 2))
    assert_allclose(jax.jit(lambda terms: terms.full())(model.to("jax")), model.full())


def test_labels_name_the_modes_and_reach_the_plot():
    xarray, pyplot = pytest.importorskip("xarray"), pytest.importorskip("matplotlib.pyplot")
    data = xarray.DataArray(planted((2, 1), positive=True)[0], dims=("sample", "time", "channel"))
    model = tc.block_term(data, (2, 1), constraints={"sample": "nonnegative"})
    figure = model.plot()
    panels = [
        (axes.get_xlabel(), [line.get_color() for line in axes.lines]) for axes in figure.axes
    ]
    pyplot.close(figure)
    assert panels[:2] == [("sample", ["C0", "C1"]), ("time", ["C0", "C0", "C1"])]


@pytest.mark.parametrize(
    ("arguments", "error", "message"),
    [
        ({"ranks": 2}, TypeError, "an integer for each term"),
        ({"ranks": (2, 1.5)}, TypeError, "an integer for each term"),
        ({"ranks": ()}, ValueError, "add up to"),
        ({"ranks": (2, 0)}, ValueError, "at least 1"),
        ({"ranks": (4, 1)}, ValueError, "rank at most 3"),
        ({}, ValueError, "either ranks or dependency"),
        ({"dependency": [1, 2]}, ValueError, "vectors × components"),
        ({"dependency": [[1, 0], [1, 0]]}, ValueError, "column of zeros"),
        ({"dependency": [[1j]]}, ValueError, "is complex"),
        ({"ranks": (2, 1), "init": by_hand()}, ValueError, "init has shape"),
        ({"dependency": [[0, 0, 1], [1, 1, 0]], "init": by_hand()}, ValueError, "another"),
        ({"ranks": (2, 1), "init": by_hand().to_cp()}, TypeError, "BlockTerm"),
        ({"data": np.ones((3, 3)), "ranks": (1,)}, ValueError, "at least 3 modes"),
    ],
)
def test_bad_input_is_refused(arguments, error, message):
    with pytest.raises(error, match=message):
        tc.block_term(**{"data": np.ones((2, 3, 4)), **arguments})


@pytest.mark.parametrize("hidden", [0, 0.3])
def test_only_a_clear_cut_fit_ends_the_search(hidden):
    tensor, factors = planted((2, 1), noise=0.05)
    tensor[np.random.default_rng(1).random(tensor.shape) < hidden] = np.nan
    report = tc.block_term(tensor, (2, 1)).report
    best = tc.block_term(tensor, (2, 1), init=tc.BlockTerm(None, factors, (2, 1))).report
    assert len(report.starts) <= 2
    assert_allclose(report.objective, best.objective, rtol=1e-6)
    for ranks in (1, 1), (2, 2):  # structure is left, or a component fits noise
        assert len(tc.block_term(tensor, ranks, tol=1e-3).report.starts) > 8
