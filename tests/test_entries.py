"""The sums over coordinate data, against dense references."""

import multiprocessing
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
from support import draw, host

from tensorcore.algebra.entries import Entries
from tensorcore.algebra.pattern import Pattern
from tensorcore.algebra.stored import Stored
from tensorcore_backends import entry_kernels, gathering, workers

SHAPE = (7, 5, 6)


def problem(dtype, rank, shape=SHAPE):
    """With an empty slice and a heavy one. The last two arrays are dense."""
    rng = np.random.default_rng(0)
    mask = rng.random(shape) < 0.4
    mask[0], mask[2] = True, False
    indices = tuple(rng.permutation(np.argwhere(mask)).T.astype(np.int32, order="C"))
    values, weights = draw(rng, shape, dtype) * mask, rng.random(shape) * mask
    factors = [draw(rng, (2, rank, rows), dtype) for rows in shape]
    return Pattern(indices, shape), factors, values, weights.astype(values.real.dtype)


@pytest.fixture(autouse=True)
def _in_pieces(monkeypatch):
    monkeypatch.setattr(entry_kernels, "TASK", 200)
    monkeypatch.setattr(entry_kernels, "MOST_TASKS", 9)
    monkeypatch.setattr(gathering, "CHUNK", 1500)
    monkeypatch.setattr(workers, "thread_count", lambda: 2)


def cp_sums(entries, factors):
    model = entries.model_at(factors)
    return (
        model,
        entries.mttkrp(factors, 0),
        entries.mttkrp(factors, 2, model),
        entries.grams(factors, 0),
        entries.row_sums(model, 1),
    )


def check_cp_sums(found, pattern, factors, values, weights):
    a, b, c = factors
    model = np.einsum("mri,mrj,mrk->mijk", a, b, c) * (weights > 0)
    expected = (
        model[:, *pattern.indices],
        np.einsum("ijk,mrj,mrk->mri", weights * values, b.conj(), c.conj()),
        np.einsum("mijk,mri,mrj->mrk", model, a.conj(), b.conj()),
        np.einsum("ijk,mrj,mrk,msj,msk->mrsi", weights, b.conj(), c.conj(), b, c),
        model.sum(axis=(1, 3)),
    )
    for result, reference in zip(host(found), expected, strict=True):
        assert result.dtype == values.dtype
        tolerance = 100 * np.finfo(values.dtype).eps * np.abs(reference).max()
        np.testing.assert_allclose(result, reference, atol=tolerance)


def entries_of(pattern, values, weights, put=tuple):
    return Entries.of(pattern, *put((values[pattern.indices], weights[pattern.indices])))


def test_cp_sums_on_every_backend(place):
    pattern, factors, *dense = problem("complex128", 5)
    with place.computing():
        entries = entries_of(pattern, *dense, place.put)
        found = place.backend.compile(cp_sums)(entries, place.put(factors))
    check_cp_sums(found, pattern, factors, *dense)


@pytest.mark.parametrize(("dtype", "rank"), [("float64", 1), ("float64", 35), ("float32", 8)])
def test_the_kernels_take_any_rank(dtype, rank):
    pattern, factors, *dense = problem(dtype, rank)
    check_cp_sums(cp_sums(entries_of(pattern, *dense), factors), pattern, factors, *dense)


def tucker_sums(entries, core, factors):
    core = Stored(core, (0, 1, 2, 3))
    return (
        entries.project(factors, 1).arranged(),
        entries.tucker_at(core, factors),
        entries.tucker_grams(core, factors, 1),
    )


def test_tucker_sums_on_every_backend(place):
    pattern, (a, b, _, d), values, weights = problem("complex128", 3, (5, 4, 2, 5))
    factors, core = [a, b[:, :2], None, d], draw(np.random.default_rng(1), (2, 3, 2, 2, 3), complex)
    with place.computing():
        entries = entries_of(pattern, values, weights, place.put)
        found = place.backend.compile(tucker_sums)(entries, *place.put((core, factors)))
    regressors = np.einsum("mpqks,mpi,msl->mqikl", core, a, d)
    expected = (
        np.einsum("ijkl,mpi,msl->mpjks", weights * values, a.conj(), d.conj()),
        np.einsum("mqikl,mqj->mijkl", regressors, b[:, :2])[:, *pattern.indices],
        np.einsum("ijkl,mqikl,mrikl->mqrj", weights, regressors.conj(), regressors),
    )
    for result, reference in zip(host(found), expected, strict=True):
        np.testing.assert_allclose(result, reference, atol=1e-10)


def product(_=None):
    pattern, factors, *dense = problem("float64", 1)
    return entries_of(pattern, *dense).mttkrp(factors, 0)


def test_threads_do_not_change_a_bit(monkeypatch):
    with ThreadPoolExecutor(4) as pool:
        results = list(pool.map(product, range(16)))
    monkeypatch.setattr(workers, "thread_count", lambda: 1)
    assert all(np.array_equal(result, product()) for result in results)


@pytest.mark.filterwarnings("ignore:.*fork")
@pytest.mark.skipif("fork" not in multiprocessing.get_all_start_methods(), reason="needs fork")
def test_a_forked_child_computes_too():
    expected = product()
    with multiprocessing.get_context("fork").Pool(1) as pool:
        assert np.array_equal(pool.apply_async(product).get(timeout=60), expected)
