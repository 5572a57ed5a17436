"""Kruskal ranks, uniqueness and condition numbers, against their definitions."""

from functools import reduce
from itertools import combinations

import numpy as np
import pytest
from scipy.linalg import orth
from support import draw, planted

import tensorcore as tc
from tensorcore.diagnostics import (
    condition_number,
    conditioning,
    generic_uniqueness,
    kruskal_rank,
    uniqueness,
)

DTYPES = pytest.mark.parametrize("dtype", ["float64", "complex128"])


def random_model(shape, rank, dtype="float64"):
    rng = np.random.default_rng(0)
    return tc.CP(None, [draw(rng, (size, rank), dtype) for size in shape])


def kruskal_by_definition(matrix):
    count = matrix.shape[1]
    for size in range(1, count + 1):
        subsets = combinations(range(count), size)
        if any(np.linalg.matrix_rank(matrix[:, subset]) < size for subset in subsets):
            return size - 1
    return count


def terracini_singular_values(model):
    bases = []
    for r in range(model.rank):
        columns = [factor[:, [r]] / np.linalg.norm(factor[:, r]) for factor in model.factors]
        moves = [
            reduce(np.kron, [*columns[:mode], np.eye(size), *columns[mode + 1 :]])
            for mode, size in enumerate(model.shape)
        ]
        bases.append(orth(np.hstack(moves)))
    return np.linalg.svdvals(np.hstack(bases))


def test_kruskal_rank_follows_its_definition():
    rng = np.random.default_rng(0)
    matrices = [rng.integers(-1, 2, rng.integers(1, 8, 2)) for _ in range(150)]
    expected = [kruskal_by_definition(matrix) for matrix in matrices]
    assert [kruskal_rank(matrix) for matrix in matrices] == expected
    assert len(set(expected)) > 4


@pytest.mark.parametrize("dtype", ["float32", "float64", "complex128"])
def test_kruskal_rank_ignores_scale_and_rounding(dtype):
    matrix = draw(np.random.default_rng(0), (5, 7), dtype)
    scales = np.geomspace(1e-25, 1e25, 7).astype(dtype)
    assert kruskal_rank(matrix * scales) == 5
    matrix[:, 6] = matrix[:, :3].sum(axis=1) / 3
    assert kruskal_rank(matrix * scales) == 3


def test_kruskal_rank_of_large_matrices_is_found_or_refused():
    matrix = draw(np.random.default_rng(0), (200, 100))
    assert kruskal_rank(matrix) == 100
    assert kruskal_rank(matrix[:30, [0, *range(99)]]) == 1
    with pytest.raises(ValueError, match="size limit"):
        kruskal_rank(matrix[:30, :70])


@DTYPES
@pytest.mark.parametrize(
    ("shape", "rank", "unique", "reason"),
    [
        ((5, 4), 1, True, "single term"),
        ((5, 4), 2, False, "matrix"),
        ((12, 12, 2), 10, True, "two factors have full column rank"),
        ((4, 4, 4), 5, True, "Kruskal"),
        ((4, 4, 9), 9, True, "compound matrices of order 2"),
        ((6, 6, 7), 9, True, "compound matrices of order 4"),
        ((3, 7, 12), 12, True, "normal form"),
        ((3, 3, 3, 3, 3), 9, True, "two factors"),
        ((3, 3, 3), 5, False, "35 parameters exceed the 27"),
        ((4, 4, 4), 6, None, "no sufficient"),
        ((40, 40, 40), 150, None, "no sufficient"),
    ],
)
def test_uniqueness_of_random_models(shape, rank, unique, reason, dtype):
    verdict = uniqueness(random_model(shape, rank, dtype))
    assert verdict.unique is unique
    assert reason in verdict.reason


def test_defects_prove_that_a_model_is_not_unique():
    _, factors = planted((6, 6, 6), 4)
    assert "zero" in uniqueness(tc.CP([1, 1, 0, 1], factors)).reason
    factors[1][:, 3] = -3 * factors[1][:, 1]
    verdict = uniqueness(tc.CP(None, factors))
    assert verdict.unique is False
    assert "components 1 and 3" in verdict.reason


def random_fibres(size, missing):
    return np.random.default_rng(1).random((size, size, 1)) >= missing


@DTYPES
@pytest.mark.parametrize(
    ("shape", "rank", "observed", "unique", "reason"),
    [
        ((30, 30, 12), 8, random_fibres(30, 0.7), True, "2×2 patterns"),
        ((30, 30, 4), 8, random_fibres(30, 0.2), True, "subtensor"),
        ((8, 8, 5), 3, np.kron(np.eye(2), np.ones((4, 4)))[..., None] > 0, False, "disconnected"),
        ((8, 8, 5), 3, np.arange(5) != 2, False, "slice 2 of mode 2"),
        ((8, 8, 5), 3, (np.eye(8) + np.eye(8, k=1))[..., None] > 0, None, "no sufficient"),
        ((8, 8, 5), 1, (np.eye(8) + np.eye(8, k=1))[..., None] > 0, True, "single term"),
        ((8, 8, 2), 3, (np.eye(8) + np.eye(8, k=1))[..., None] > 0, False, "30 observed entries"),
        ((8, 8, 2), 3, np.tri(8)[..., None] > 0, False, "do not fix its row"),
        ((5, 6, 7, 6), 4, np.random.default_rng(0).random((5, 6, 7, 1)) < 0.6, True, "fibres"),
    ],
)
def test_uniqueness_from_observed_fibres(shape, rank, observed, unique, reason, dtype):
    verdict = uniqueness(random_model(shape, rank, dtype), observed=observed)
    assert verdict.unique is unique
    assert reason in verdict.reason


def test_a_link_through_a_zero_proves_nothing():
    _, factors = planted((12, 12, 5), 3)
    observed = np.kron(np.eye(2), np.ones((6, 6)))[..., None] > 0
    observed[0] = True
    assert uniqueness(tc.CP(None, factors), observed).unique is True
    factors[0][0, 0] = 0
    assert uniqueness(tc.CP(None, factors), observed).unique is not True


@pytest.mark.parametrize(
    ("shape", "rank", "unique"),
    [
        ((7, 1, 1), 1, True),
        ((7, 7, 1), 2, False),
        ((2, 2, 2), 2, True),
        ((2, 2, 2), 3, False),
        ((12, 12, 2), 12, True),
        ((12, 12, 2), 13, False),
        ((4, 4, 9), 9, True),
        ((4, 4, 100), 10, False),
        ((3, 3, 3), 4, False),
        ((4, 4, 4), 5, True),
        ((4, 4, 4), 6, False),
        ((3, 4, 4), 5, False),
        ((6, 3, 6), 8, False),
        ((2, 5, 2, 5), 9, False),
        ((2, 2, 2, 2, 2), 5, False),
        ((3, 4, 5), 6, True),
        ((5, 5, 5), 9, True),
        ((100, 100, 100), 1000, True),
        ((100, 100, 100), 3000, None),
        ((100, 100, 100), 4000, False),
        ((30, 30, 30, 30), 300, True),
    ],
)
def test_generic_uniqueness_agrees_with_known_results(shape, rank, unique):
    assert generic_uniqueness(shape, rank).unique is unique


def test_generic_and_specific_verdicts_never_conflict():
    rng = np.random.default_rng(0)
    for _ in range(150):
        shape, rank = tuple(rng.integers(2, 6, rng.integers(3, 5))), int(rng.integers(2, 10))
        model, generic = random_model(shape, rank), generic_uniqueness(shape, rank).unique
        assert {generic, uniqueness(model).unique} != {True, False}
        assert not generic or condition_number(model) < np.inf


@DTYPES
@pytest.mark.parametrize(
    ("shape", "rank"), [((6, 5, 7), 3), ((4, 4, 4), 5), ((3, 9, 4), 4), ((3, 4, 1, 2, 5), 4)]
)
def test_condition_number_is_that_of_the_terracini_matrix(shape, rank, dtype, monkeypatch):
    model = random_model(shape, rank, dtype)
    expected = 1 / terracini_singular_values(model)[-1]
    assert condition_number(model) == pytest.approx(expected, rel=1e-7)
    monkeypatch.setattr(conditioning, "_MAX_DENSE", 0)
    assert condition_number(model) == pytest.approx(expected, rel=1e-5)


def test_condition_number_keeps_its_digits_near_degeneracy():
    _, factors = planted((4, 4, 4), 2)
    for factor in factors:
        factor[:, 1] = factor[:, 0] + 1e-3 * factor[:, 1]
    model = tc.CP(None, factors)
    assert condition_number(model) > 1e7
    assert 1 / condition_number(model) == pytest.approx(terracini_singular_values(model)[-1], 1e-3)


def test_condition_number_at_its_extremes():
    assert condition_number(tc.CP([1, 5, 1e-9], [np.eye(4, 3)] * 3)) == pytest.approx(1)
    assert condition_number(tc.CP([1, 5, 0], [np.eye(4, 3)] * 3)) == np.inf
    assert condition_number(random_model((5, 5), 2)) == np.inf
    assert condition_number(random_model((3, 3, 3), 5)) == np.inf
    assert 1 < condition_number(random_model((2000, 2000, 2000), 40)) < 1.5


def test_models_of_every_backend(place):
    model = random_model((5, 5, 5), 6)
    placed = tc.CP(place.put(model.weights), place.put(list(model.factors)))
    assert kruskal_rank(placed.factors[0]) == 5
    assert uniqueness(placed, observed=place.put(np.ones((5, 5, 1), bool))).unique is True
    assert condition_number(placed) == pytest.approx(condition_number(model))


@pytest.mark.parametrize(
    ("call", "error", "message"),
    [
        (lambda: kruskal_rank(np.ones(3)), ValueError, "rows and columns"),
        (lambda: kruskal_rank([[1, np.nan]]), ValueError, "NaN"),
        (lambda: uniqueness(np.ones((2, 2))), TypeError, "must be a CP"),
        (lambda: uniqueness(random_model((3, 3, 3), 2), np.ones(4, bool)), ValueError, "broadcast"),
        (lambda: uniqueness(random_model((3, 3, 3), 2), [0.5] * 3), TypeError, "booleans"),
        (lambda: generic_uniqueness(3, 2), TypeError, "sequence"),
        (lambda: generic_uniqueness((3,), 2), ValueError, "at least 2 modes"),
        (lambda: generic_uniqueness((3, 3, 3), 0), ValueError, "rank"),
        (lambda: bool(generic_uniqueness((3, 3, 3), 2)), TypeError, "undecided"),
    ],
)
def test_bad_input(call, error, message):
    with pytest.raises(error, match=message):
        call()
