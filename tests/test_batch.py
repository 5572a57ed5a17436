"""Stacks of tensors, fitted together."""

import pickle

import numpy as np
import pytest
import xarray
from numpy.testing import assert_allclose, assert_array_equal
from support import draw, host, outer_sum, planted, true_error, with_noise

import tensorcore as tc
from tensorcore.constraints import L1, Fixed


def stack_of(count, shape=(9, 8, 7), rank=3, noise=0.05, dtype="float64"):
    return np.stack([planted(shape, rank, noise, seed, dtype)[0] for seed in range(count)])


def positive_stack(count):
    rng = np.random.default_rng(0)
    exact = (outer_sum([rng.random((n, 2)) ** 2 for n in (9, 8, 7)]) for _ in range(count))
    return np.stack([with_noise(rng, tensor, 0.05) for tensor in exact])


def with_holes(stack, share):
    return np.where(np.random.default_rng(1).random(stack.shape) < share, np.nan, stack)


FITS = pytest.mark.parametrize(
    ("batch", "single"),
    [(tc.cpd_batch, tc.cpd), (tc.tucker_batch, tc.tucker)],
    ids=["cp", "tucker"],
)


@FITS
@pytest.mark.parametrize("missing", [0, 0.3])
@pytest.mark.parametrize("constraints", [None, "nonnegative"])
def test_a_batch_is_as_good_as_single_fits(place, batch, single, constraints, missing):
    stack = with_holes(positive_stack(4), missing)
    models = batch(place.put(stack), 2, constraints=constraints)
    assert len(models) == 4
    assert place.holds(models.full())
    for tensor, model, entries in zip(stack, models, host(models.full()), strict=True):
        error = single(tensor, 2, constraints=constraints).report.relative_error
        assert model.report.relative_error == pytest.approx(error, rel=1e-3)
        assert model.report.relative_error == pytest.approx(true_error(tensor, model))
        assert model.report.history[-1] == model.report.objective == min(model.report.starts)
        assert_allclose(host(model.full()), entries, atol=1e-12)
        assert constraints is None or min(map(np.min, host(model.factors))) >= 0


@pytest.mark.parametrize("method", ["auto", "gauss-newton", "lbfgs", "algebraic"])
@pytest.mark.parametrize("dtype", ["float32", "complex128"])
def test_exact_tensors_are_fitted_to_rounding(method, dtype):
    stack = stack_of(5, noise=0, dtype=dtype)
    models = tc.cpd_batch(stack, 3, method=method)
    assert models.weights.shape == (5, 3)
    assert models.factors[1].shape == (5, 8, 3)
    assert models.full().dtype == dtype
    assert max(map(true_error, stack, models)) < 100 * np.finfo(dtype).eps


@pytest.mark.parametrize("method", ["als", "gauss-newton"])
def test_weights_broadcast_to_the_stack(method):
    stack, weights = stack_of(3), np.random.default_rng(2).random((8, 7))
    for tensor, model in zip(
        stack, tc.cpd_batch(stack, 3, entry_weights=weights, method=method), strict=True
    ):
        expected = tc.cpd(tensor, 3, entry_weights=weights).report.objective
        assert model.report.objective == pytest.approx(expected, rel=1e-5)


def test_nearly_all_of_many_hard_problems_are_solved():
    rng = np.random.default_rng(3)
    truths = [
        tc.CP(None, [draw(rng, (n, 5)) + draw(rng, (n, 1)) for n in (4, 6, 6)]) for _ in range(60)
    ]
    stack = np.stack([with_noise(rng, truth.full(), 1e-3) for truth in truths])
    assert sum(model.report.relative_error < 1e-3 for model in tc.cpd_batch(stack, 5)) >= 59


@FITS
@pytest.mark.parametrize("scales", [[1, 0, 1e3], [1e-200, 1, 1e200], [1e-100] * 3])
def test_each_tensor_has_its_own_scale(batch, single, scales):
    stack = stack_of(3)
    models = batch(stack * np.reshape(scales, (3, 1, 1, 1)), 3)
    for tensor, scale, model in zip(stack, scales, models, strict=True):
        assert_allclose(model.full(), scale * single(tensor, 3).full(), atol=1e-2 * scale)


@pytest.mark.parametrize("constraint", [L1(0.1), Fixed(np.eye(7, 3) + 1)], ids=["l1", "fixed"])
def test_constraints_name_the_modes_of_one_tensor(constraint):
    stack = xarray.DataArray(stack_of(3), dims=("case", "a", "b", "c"))
    models = tc.cpd_batch(stack, 3, constraints={"c": constraint})
    expected = tc.cpd(stack[1], 3, constraints={2: constraint})
    assert list(models[1].labels) == ["a", "b", "c"]
    assert models[1].report.objective == pytest.approx(expected.report.objective, rel=1e-4)


@FITS
def test_the_shared_options(batch, single):
    stack, seen = stack_of(3), []
    rough = batch(
        stack, 3, init="random", tol=0, max_iter=2, callback=lambda info: seen.append(info)
    )
    assert [report.iterations for report in rough.reports] == [2] * 3
    assert seen[-1].objective == pytest.approx(sum(report.objective for report in rough.reports))
    assert_array_equal(seen[-1].model().full(), rough.full())
    for before, after in zip(rough, batch(stack, 3, init=rough), strict=True):
        assert after.report.objective < before.report.objective
    assert [len(report.starts) for report in batch(stack, 3, starts=3).reports] == [3] * 3
    assert batch(stack, 3, init="random", callback=lambda _: True)[0].report.iterations == 1
    with pytest.warns(tc.ConvergenceWarning, match="3 tensors"):
        batch(stack, 3, init="random", starts=1, max_iter=1)


def test_large_tensors_get_the_plan_of_a_single_fit():
    stack = stack_of(2, shape=(60, 50, 50))
    assert_allclose(tc.cpd_batch(stack, 3)[1].full(), tc.cpd(stack[1], 3).full())


def test_a_batch_is_a_sequence_that_moves_and_pickles(place):
    models = tc.cpd_batch(stack_of(4), 3)
    assert_array_equal(models[1:3].weights, models.weights[1:3])
    assert_array_equal(models[-1].weights, models.weights[3])
    assert place.holds(models.to(**place.options)[0].weights)
    assert pickle.loads(pickle.dumps(models)).reports == models.reports


def test_bad_stacks_are_named():
    stack = stack_of(2)
    with pytest.raises(ValueError, match="tensors of at least 2 modes along axis 0"):
        tc.cpd_batch(stack[0, 0], 2)
    with pytest.raises(ValueError, match="init has 1 models but stack has 2"):
        tc.cpd_batch(stack, 3, init=tc.cpd_batch(stack[:1], 3))
    stack[1, :, 4] = np.nan
    with pytest.warns(UserWarning, match="mode 1 of tensor 1, slice 4"):
        tc.cpd_batch(stack, 3)


def test_a_list_of_trainable_half_precision_tensors():
    torch = pytest.importorskip("torch")
    tensors = [torch.tensor(X, dtype=torch.bfloat16, requires_grad=True) for X in stack_of(2)]
    models = tc.cpd_batch(tensors, 3, entry_weights=torch.ones(7, dtype=torch.bfloat16))
    assert models.weights.dtype == torch.float32
    assert not models.weights.requires_grad
    assert max(report.relative_error for report in models.reports) < 0.05


@pytest.mark.parametrize("name", ["cpd_batch", "tucker_batch"])
def test_a_batch_is_saved_whole(name, tmp_path):
    batch = getattr(tc, name)(np.random.default_rng(0).random((3, 4, 5, 6)), 1)
    batch.save(tmp_path / "batch.npz")
    loaded = tc.load_model(tmp_path / "batch.npz")
    assert (type(loaded), loaded.reports) == (type(batch), batch.reports)
    assert np.array_equal(loaded.full(), batch.full())
