import tracemalloc
from functools import reduce

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from support import draw, host

import tensorcore as tc
from tensorcore.algebra.contraction import _plan

SHAPES = [(4, 5), (3, 4, 5), (6, 1, 2), (2, 3, 4, 5), (2, 3, 2, 4, 3)]
LAYOUTS = {
    "c": np.ascontiguousarray,
    "fortran": np.asfortranarray,
    "rolled": lambda X: np.moveaxis(np.ascontiguousarray(np.moveaxis(X, 0, -1)), -1, 0),
    "reversed": lambda X: X[::-1].copy()[::-1],
}


def unfolded(X, mode):
    return np.moveaxis(X, mode, 0).reshape(X.shape[mode], -1)


def columnwise_kron(matrices):
    columns = zip(*(matrix.T for matrix in matrices), strict=True)
    return np.stack([reduce(np.kron, vectors) for vectors in columns], axis=1)


def test_unfold_is_row_major_and_fold_undoes_it(place):
    X = np.arange(24.0).reshape(2, 3, 4)
    for mode in (0, 1, -1):
        matrix = tc.unfold(place.put(X), mode)
        assert_array_equal(host(matrix), unfolded(X, mode))
        assert_array_equal(host(tc.fold(matrix, mode, X.shape)), X)


def test_khatri_rao_and_kron_match_numpy(place):
    rng = np.random.default_rng(0)
    matrices = [draw(rng, (rows, 3), "complex128") for rows in (2, 4, 3)]
    vectors = [matrix[:, 0] for matrix in matrices]
    assert_allclose(host(tc.khatri_rao(place.put(matrices))), columnwise_kron(matrices))
    assert_allclose(host(tc.kron(place.put(matrices))), reduce(np.kron, matrices))
    assert_allclose(host(tc.kron(*place.put(vectors))), reduce(np.kron, vectors))


@pytest.mark.parametrize("layout", LAYOUTS)
@pytest.mark.parametrize("shape", SHAPES)
def test_products_match_their_definitions(place, shape, layout):
    rng = np.random.default_rng(1)
    X = LAYOUTS[layout](draw(rng, shape, "complex128"))
    factors = [draw(rng, (size, 3), "complex128") for size in shape]
    tensor, expected = place.put(X), X
    for mode, factor in enumerate(factors):
        others = columnwise_kron(factors[:mode] + factors[mode + 1 :])
        result = tc.mttkrp(tensor, place.put(factors), mode)
        assert place.holds(result)
        assert_allclose(host(result), unfolded(X, mode) @ others.conj())
        result = host(tc.mode_product(tensor, factor.T, mode))
        assert_allclose(unfolded(result, mode), factor.T @ unfolded(X, mode))
        expected = np.moveaxis(np.tensordot(factor.T, expected, (1, mode)), 0, mode)
    assert_allclose(host(tc.multilinear_product(tensor, [f.T for f in factors])), expected)


@pytest.mark.parametrize("order", "CF")
@pytest.mark.parametrize("mode", range(3))
def test_products_copy_no_unfolding(order, mode):
    X = np.ones((100, 100, 100), order=order)
    factor = np.ones((100, 5))
    tracemalloc.start()
    tc.mttkrp(X, [factor] * 3, mode)
    tc.mode_product(X, factor.T, mode)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < X.nbytes / 5


@pytest.mark.parametrize(
    ("given", "other", "expected"),
    [
        ("float32", "float32", "float32"),
        ("float32", "float64", "float64"),
        ("float32", "complex64", "complex64"),
        ("int32", "int32", "float64"),
    ],
)
def test_precision_follows_the_operands(place, given, other, expected):
    X, matrix = place.put((np.ones((2, 3, 4), given), np.ones((2, 3), other)))
    assert host(tc.mode_product(X, matrix, 1)).dtype == expected


def test_contract_matches_einsum_and_reuses_its_plan(place):
    if place.backend.name == "strict":
        pytest.skip("einsum is not in the array API standard")
    rng = np.random.default_rng(2)
    arrays = [draw(rng, shape) for shape in [(3, 4, 5), (4, 2), (5, 2)]]
    result = tc.contract("ijk,jr,kr->ir", *place.put(arrays))
    assert_allclose(host(result), np.einsum("ijk,jr,kr->ir", *arrays))
    planned = _plan.cache_info().misses
    tc.contract("ijk,jr,kr->ir", *place.put(arrays))
    assert _plan.cache_info().misses == planned


@pytest.mark.parametrize(
    ("call", "error", "message"),
    [
        (lambda X: tc.unfold(X, 3), ValueError, "mode must be from -3 to 2"),
        (lambda X: tc.unfold(X, 1.0), TypeError, "mode must be an integer"),
        (lambda X: tc.fold(X[0], 0, (2, 3, 4)), ValueError, r"unfolds to \(2, 12\)"),
        (lambda X: tc.khatri_rao([X[0], X[0].T]), ValueError, r"matrices\[1\] has 3 columns"),
        (lambda X: tc.khatri_rao([]), ValueError, "matrices is empty"),
        (lambda X: tc.mode_product(X, X[0], 1), ValueError, "4 columns but mode 1 .* size 3"),
        (lambda X: tc.mttkrp(X, [X[0]] * 2, 0), ValueError, "each of the 3 modes, got 2"),
        (lambda X: tc.mttkrp(X, [X[0]] * 3, 0), ValueError, r"factors\[2\] has 3 rows"),
        (lambda X: tc.contract("ij,jk->ik", X[0], X[0]), ValueError, "do not fit operands"),
        (lambda X: tc.unfold([["a"]], 0), TypeError, "array of numbers"),
    ],
)
def test_bad_operands_are_named(call, error, message):
    with pytest.raises(error, match=message):
        call(np.ones((2, 3, 4)))
