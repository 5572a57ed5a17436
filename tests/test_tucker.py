"""`tucker` and `mlsvd`."""

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from support import draw, host, planted, true_error, with_noise
from tensorly.decomposition import tucker as peer_tucker

import tensorcore as tc
from tensorcore.constraints import L1, Smooth, Zeros


def planted_tucker(shape, ranks, noise=0.0, dtype="float64", seed=0, positive=False):
    rng = np.random.default_rng(seed)
    parts = [draw(rng, sizes, dtype) for sizes in (ranks, *zip(shape, ranks, strict=True))]
    core, *factors = (np.maximum(part, 0) + 0.01 for part in parts) if positive else parts
    truth = tc.Tucker(core, factors)
    return with_noise(rng, truth.full(), noise), truth


def decaying(shape, rate, dtype="float64"):
    """A tensor whose singular values fall geometrically in every mode."""
    X, truth = planted_tucker(shape, shape, dtype=dtype)
    scales = [np.linalg.qr(f)[0] * rate ** np.arange(len(f)) for f in truth.factors]
    return tc.multilinear_product(truth.core, scales).astype(X.dtype)


def assert_orthogonal_form(model, atol=1e-10):
    core, factors = host(tuple(model))
    for mode, factor in enumerate(factors):
        assert_allclose(factor.conj().T @ factor, np.eye(factor.shape[1]), atol=atol)
        slices = tc.unfold(core, mode) / np.linalg.norm(core)
        overlaps = slices @ slices.conj().T
        assert_allclose(overlaps, np.diag(np.sort(np.diag(overlaps).real)[::-1]), atol=atol)


@pytest.mark.parametrize("dtype", ["float64", "complex128"])
@pytest.mark.parametrize("shape", [(6, 5, 4), (30, 3, 2), (70, 50, 40)])
def test_the_full_mlsvd_has_the_singular_values_of_the_unfoldings(place, shape, dtype):
    X = draw(np.random.default_rng(0), shape, dtype)
    model = tc.mlsvd(place.put(X))
    assert true_error(X, model) < 1e-13
    assert_orthogonal_form(model)
    for mode, values in enumerate(model.singular_values):
        assert place.holds(values)
        assert_allclose(host(values), np.linalg.svdvals(tc.unfold(X, mode)))


def test_small_singular_values_are_resolved():
    X = decaying((12, 12, 12), 0.1)
    values = tc.mlsvd(X).singular_values[1]
    assert_allclose(values, np.linalg.svdvals(tc.unfold(X, 1)), atol=1e-14 * values[0], rtol=1e-6)


@pytest.mark.parametrize("method", ["svd", "randomized"])
@pytest.mark.parametrize("order", "CF")
def test_truncation_is_within_the_hosvd_bound(place, method, order):
    X = np.asarray(decaying((70, 60, 50), 0.8, "complex128"), order=order)
    model = tc.mlsvd(X, (5, 6, 4), method=method, **place.options)
    tails = [np.sum(np.linalg.svdvals(tc.unfold(X, m))[r:] ** 2) for m, r in enumerate(model.ranks)]
    assert model.ranks == (5, 6, 4)
    assert max(tails) <= model.report.objective <= sum(tails)
    assert model.report.relative_error == pytest.approx(true_error(X, model))
    assert_orthogonal_form(model)


@pytest.mark.parametrize("method", ["auto", "randomized"])
@pytest.mark.parametrize(
    ("dtype", "bound"),
    [("float64", b) for b in (0.5, 1e-2, 1e-6, 1e-11)] + [("float32", 1e-1), ("float32", 1e-5)],
)
def test_max_error_is_met_without_waste(method, dtype, bound):
    X = decaying((70, 60, 60), 0.5, dtype)
    model = tc.mlsvd(X, max_error=bound, method=method)
    assert bound / 4 < true_error(X, model) <= bound
    assert model.report.relative_error == pytest.approx(true_error(X, model), rel=1e-2)


def test_max_error_finds_the_planted_ranks(place):
    X, _ = planted_tucker((60, 50, 50), (4, 3, 2), noise=1e-3)
    assert tc.mlsvd(X, max_error=1e-2, **place.options).ranks == (4, 3, 2)


@pytest.mark.parametrize(
    "X", [planted_tucker((70, 50, 40), (5, 4, 3), 0.5)[0], decaying((12, 10, 9, 8), 0.8)], ids=len
)
def test_tucker_matches_an_independent_implementation(place, X):
    ranks = [4, 3, 3, 2][: X.ndim]
    reference = tc.Tucker(*peer_tucker(X, ranks, tol=1e-12, n_iter_max=500))
    model = tc.tucker(place.put(X), ranks, tol=1e-10)
    assert place.holds(model.core)
    assert model.report.relative_error == pytest.approx(true_error(X, model), rel=1e-9)
    assert model.report.relative_error <= true_error(X, reference) * (1 + 1e-8)
    assert_orthogonal_form(model)


@pytest.mark.parametrize("dtype", ["float32", "float64", "complex128"])
@pytest.mark.parametrize("ranks", [(4, 3, 2), (None, 3, 2), (4, None, None), (50, 3, 2)])
def test_exact_data_are_fitted_to_rounding(dtype, ranks):
    X, _ = planted_tucker((60, 50, 50), (4, 3, 2), dtype=dtype)
    for model in (tc.tucker(X, ranks), tc.mlsvd(X, ranks)):
        assert model.core.dtype == dtype
        assert max(true_error(X, model), model.report.relative_error) < 100 * np.finfo(dtype).eps
        for rank, factor in zip(ranks, model.factors, strict=True):
            if rank is None:
                assert_array_equal(factor, np.eye(len(factor)))
            else:
                assert_allclose(factor.conj().T @ factor, np.eye(rank), atol=1e-5)


@pytest.mark.parametrize("dtype", ["float64", "complex128"])
@pytest.mark.parametrize("ranks", [(3, 2, 2), (None, 2, 2)])
def test_missing_entries_are_completed(place, dtype, ranks):
    X, _ = planted_tucker((14, 12, 10), (3, 2, 2), dtype=dtype)
    holed = np.where(np.random.default_rng(1).random(X.shape) < 0.4, np.nan, X)
    model = tc.tucker(np.asfortranarray(holed), ranks, **place.options)
    assert true_error(X, model) < 1e-10


def test_weighted_fits_are_stationary():
    X, _ = planted_tucker((9, 8, 7), (3, 2, 2), noise=0.3)
    weights = np.random.default_rng(2).random((9, 1, 7)) ** 2
    model = tc.tucker(X, (3, 2, 2), entry_weights=weights, tol=1e-14)
    residual = weights * (X - model.full())
    assert model.report.relative_error == pytest.approx(true_error(X, model, weights))
    assert_allclose(tc.multilinear_product(residual, [f.T for f in model.factors]), 0, atol=1e-4)
    for mode in range(3):
        others = [None if m == mode else f for m, f in enumerate(model.factors)]
        regressors = tc.unfold(tc.multilinear_product(model.core, others), mode)
        assert_allclose(tc.unfold(residual, mode) @ regressors.T, 0, atol=1e-3)


@pytest.mark.parametrize("missing", [0.0, 0.3])
def test_a_bare_nonnegative_covers_the_core(place, missing):
    X, truth = planted_tucker((40, 30, 30), (3, 3, 2), noise=0.05, positive=True)
    X[np.random.default_rng(3).random(X.shape) < missing] = np.nan
    model = tc.tucker(X, (3, 3, 2), constraints="nonnegative", **place.options)
    assert min(part.min() for part in (model.core, *model.factors)) >= 0
    assert model.report.relative_error == pytest.approx(true_error(X, model))
    assert model.report.relative_error < true_error(X, truth)


def test_zeros_in_the_core_are_kept():
    _, truth = planted_tucker((12, 11, 10), (3, 3, 3))
    mask = np.indices((3, 3, 3)).std(axis=0) > 0
    X = tc.Tucker(np.where(mask, 0, truth.core), truth.factors).full()
    model = tc.tucker(X, 3, core_constraints=Zeros(mask))
    assert_array_equal(model.core[mask], 0)
    assert true_error(X, model) < 1e-6


def test_a_sparse_core_cannot_hide_its_scale_in_the_factors():
    X, _ = planted_tucker((12, 11, 10), (2, 2, 2), noise=0.05)
    model = tc.tucker(X, 4, core_constraints=L1(5.0))
    assert max(np.linalg.norm(factor, axis=0).max() for factor in model.factors) <= 1 + 1e-12
    assert np.count_nonzero(model.core) <= 10
    expected = np.sum((X - model.full()) ** 2) + 5 * np.abs(model.core).sum()
    assert model.report.objective == pytest.approx(expected)


def test_a_penalized_factor_cannot_hide_its_scale_in_the_core():
    X, _ = planted_tucker((30, 8, 7), (2, 2, 2), noise=0.05)
    roughness = [
        np.linalg.norm(np.diff(tc.tucker(X, 2, constraints=given).full(), 2, axis=0))
        for given in (None, {0: Smooth(100.0)})
    ]
    assert roughness[1] < roughness[0] / 10


@pytest.mark.parametrize(
    ("call", "error", "message"),
    [
        (lambda X: tc.tucker(X, (2, 2)), ValueError, "each of the 3 modes"),
        (lambda X: tc.tucker(X, (2, 9, 2)), ValueError, r"ranks\[1\] is 9 but mode 1 has size 3"),
        (lambda X: tc.tucker(X, (2, 0, 2)), ValueError, r"ranks\[1\] must be at least 1"),
        (lambda X: tc.tucker(X, None), TypeError, "ranks must be an integer"),
        (lambda X: tc.tucker(X, {0: 2}, constraints={1: "nonnegative"}), ValueError, "whole"),
        (lambda X: tc.mlsvd(X, 2, max_error=0.1), ValueError, "not both"),
        (lambda X: tc.mlsvd(X, max_error=-1), ValueError, "max_error must be"),
        (lambda X: tc.mlsvd(X, method="qr"), ValueError, "method must be one of"),
        (lambda X: tc.mlsvd(np.where(X > 0, X, np.nan)), ValueError, "missing entries"),
    ],
)
def test_bad_input_is_named(call, error, message):
    with pytest.raises(error, match=message):
        call(np.arange(24.0).reshape(4, 3, 2))


@pytest.mark.parametrize("seed", range(5))
def test_a_component_that_does_not_fit_in_is_chosen_by_search(seed):
    X = planted((70, 60, 50), 4, noise=0.1, seed=seed)[0]
    searched = tc.tucker(X, 3, init="random", starts=40).report.relative_error
    assert tc.tucker(X, 3).report.relative_error <= searched * (1 + 1e-5)


@pytest.mark.parametrize("options", [{}, {"starts": 3}, {"starts": 3, "init": "random"}])
@pytest.mark.parametrize("rows", [6, 60])
def test_one_reduced_mode_gives_the_truncated_svd(rows, options):
    X = np.random.default_rng(0).standard_normal((12, rows, 15))
    strengths = np.linalg.svdvals(tc.unfold(X, 1))
    model = tc.tucker(X, (None, 2, None), tol=1e-10, **options)
    assert model.report.objective == pytest.approx(np.sum(strengths[2:] ** 2), rel=1e-7)
