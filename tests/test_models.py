import copy
import json
import pickle
from dataclasses import FrozenInstanceError, replace

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from support import draw, host, outer_sum

import tensorcore as tc
from tensorcore.models import Stage

SHAPE = (3, 4, 5)
COORDS = np.array([[0, 0, 0], [2, 3, 4], [1, 0, 2], [1, 0, 2]])
REPORT = tc.Report(0.5, 2.0, True, 2, (3.0, 2.0), (2.0,), (Stage("als", "numpy", "cpu", 0.1, 2),))


def random_cp(dtype="float64", shape=SHAPE):
    rng = np.random.default_rng(0)
    return tc.CP(draw(rng, 2, dtype), [draw(rng, (size, 2), dtype) for size in shape])


def random_tucker(dtype="float64"):
    rng = np.random.default_rng(0)
    factors = [draw(rng, sizes, dtype) for sizes in zip(SHAPE, (2, 3, 2), strict=True)]
    return tc.Tucker(draw(rng, (2, 3, 2), dtype), factors)


def arrays_of(model):
    first, factors = model
    return [first, *factors]


@pytest.fixture(params=[random_cp, random_tucker])
def model(request):
    bare = request.param()
    return replace(bare, report=REPORT, labels=dict.fromkeys("abc"), alternatives=(bare,))


@pytest.mark.parametrize("dtype", ["float32", "complex128"])
@pytest.mark.parametrize("shape", [(3, 4), SHAPE, (2, 1, 3, 2, 2)], ids=str)
def test_cp_is_a_sum_of_outer_products(place, shape, dtype):
    model = random_cp(dtype, shape)
    tensor = model.to(**place.options).full()
    assert place.holds(tensor)
    assert_allclose(host(tensor), outer_sum(model.factors, model.weights), atol=1e-5, strict=True)


def test_tucker_is_its_core_times_its_factors(place):
    model = random_tucker("complex128")
    expected = np.einsum("abc,ia,jb,kc", model.core, *model.factors)
    assert_allclose(host(model.to(**place.options).full()), expected, rtol=1e-12)
    assert (model.shape, model.ranks) == (SHAPE, (2, 3, 2))


def test_at_picks_entries_of_the_full_tensor(place):
    model = random_cp().to(**place.options)
    expected = host(model.full())[tuple(COORDS.T)]
    for coords in (COORDS.tolist(), COORDS.astype("uint8"), place.put(COORDS)):
        assert_allclose(host(model.at(coords)), expected, rtol=1e-12)
    assert model.at(COORDS[:0]).shape == (0,)


@pytest.mark.parametrize(
    ("coords", "error", "message"),
    [
        ([[0, 4, 0]], ValueError, r"\[0, 4, 0\], outside the shape"),
        ([[0, -1, 0]], ValueError, "outside the shape"),
        ([0, 1, 2], ValueError, r"shape \(entries, 3\)"),
        ([[0.0, 1.0, 2.0]], TypeError, "must be integers"),
    ],
)
def test_at_refuses_bad_coordinates(place, coords, error, message):
    with pytest.raises(error, match=message):
        random_cp().to(**place.options).at(coords)


def test_parts_that_do_not_fit_together_are_refused():
    with pytest.raises(ValueError, match=r"factors\[1\] has 3 columns but factors\[0\] has 2"):
        tc.CP(None, [np.eye(2), np.eye(3)])
    with pytest.raises(ValueError, match=r"weights has shape \(3,\)"):
        tc.CP(np.ones(3), [np.eye(2)] * 2)
    with pytest.raises(ValueError, match="at least 2 matrices"):
        tc.CP(None, [np.eye(2)])
    with pytest.raises(ValueError, match=r"core of shape \(2, 3\)"):
        tc.Tucker(np.ones((2, 3)), [np.eye(2)] * 2)


def test_models_cannot_be_changed(model):
    with pytest.raises(FrozenInstanceError):
        model.factors = ()
    with pytest.raises(FrozenInstanceError):
        model.report.converged = False
    _, factors = model
    factors.clear()
    assert len(model.factors) == 3


def test_to_moves_every_array_and_keeps_the_rest(place, model):
    moved = model.to(place.backend.name, place.device)
    assert all(map(place.holds, arrays_of(moved) + arrays_of(moved.alternatives[0])))
    assert (moved.report, moved.labels) == (model.report, model.labels)
    for found, expected in zip(arrays_of(moved.to("numpy")), arrays_of(model), strict=True):
        assert_array_equal(found, expected, strict=True)
    assert place.holds(moved.to(place.device).factors[0])


def test_singular_values_move_with_the_model(place):
    model = replace(random_tucker(), singular_values=(np.ones(2), np.ones(3), np.ones(2)))
    assert all(map(place.holds, model.to(**place.options).singular_values))


@pytest.mark.parametrize("clone", [lambda m: pickle.loads(pickle.dumps(m)), copy.deepcopy])
def test_copies_keep_backend_precision_and_report(place, model, clone):
    twin = clone(model.to(**place.options))
    assert all(map(place.holds, arrays_of(twin)))
    assert_array_equal(host(twin.factors[0]), model.factors[0], strict=True)
    assert (twin.report, twin.labels, len(twin.alternatives)) == (REPORT, model.labels, 1)


def test_tensorly_accepts_the_models():
    tensorly = pytest.importorskip("tensorly")
    assert_allclose(tensorly.cp_to_tensor(random_cp()), random_cp().full())
    assert_allclose(tensorly.tucker_to_tensor(random_tucker()), random_tucker().full())


def test_repr_is_one_short_line():
    assert repr(random_cp("float32")) == "CP(shape=(3, 4, 5), rank=2, numpy float32)"
    assert repr(replace(random_tucker(), report=REPORT)) == (
        "Tucker(shape=(3, 4, 5), ranks=(2, 3, 2), numpy float64, relative_error=0.5)"
    )


def test_a_report_turns_into_json():
    content = json.loads(json.dumps(REPORT.to_dict()))
    assert content["explained"] == 0.75
    assert content["history"] == [3, 2]
    assert content["stages"][0]["name"] == "als"


def test_models_pass_through_jit_grad_and_vmap(model):
    jax = pytest.importorskip("jax")
    with jax.enable_x64(True):
        moved = model.to("jax")
        assert_allclose(jax.jit(lambda m: m.full())(moved), model.full())
        gradient = jax.jit(jax.grad(lambda m: m.full().sum()))(moved)
        stack = jax.tree.map(lambda array: jax.numpy.stack([array, 2 * array]), moved)
        assert_allclose(jax.vmap(lambda m: m.full())(stack)[1], 16 * model.full())
    assert type(gradient) is type(model)
    # The tensor is linear in each part.
    for slope, part in zip(host(arrays_of(gradient)), arrays_of(model), strict=True):
        assert np.vdot(slope, part) == pytest.approx(model.full().sum())


def test_at_takes_traced_coordinates():
    jax = pytest.importorskip("jax")
    model = random_cp("float32")
    found = jax.jit(tc.CP.at)(model.to("jax"), jax.numpy.asarray(COORDS))
    assert_allclose(found, model.at(COORDS), rtol=1e-5)


DIFFERENTIABLE = {
    "CP.full": lambda X, *factors: tc.CP(X[0, 0, :], factors).full(),
    "CP.at": lambda X, *factors: tc.CP(X[0, 0, :], factors).at([[0, 1, 1], [0, 1, 0]]),
    "Tucker.full": lambda X, *factors: tc.Tucker(X, factors).full(),
    "mttkrp": lambda X, *factors: tc.mttkrp(X, factors, 1),
    "khatri_rao": lambda X, *factors: tc.khatri_rao(factors),
    "mode_product": lambda X, A, *_: tc.unfold(tc.mode_product(X, A, 2), 1),
    "contract": lambda X, A, B, _: tc.contract("ijk,ai,bj->abk", X, A, B),
}


@pytest.mark.parametrize("dtype", ["float64", "complex128"])
@pytest.mark.parametrize("name", DIFFERENTIABLE)
def test_torch_gradients_match_finite_differences(name, dtype):
    torch = pytest.importorskip("torch")
    rng = np.random.default_rng(0)
    shapes = [(2, 2, 2), (2, 2), (2, 2), (2, 2)]
    inputs = [torch.tensor(draw(rng, shape, dtype), requires_grad=True) for shape in shapes]
    assert torch.autograd.gradcheck(DIFFERENTIABLE[name], inputs, fast_mode=True)
