from dataclasses import replace

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from support import draw, host

import tensorcore as tc


def orthonormal(rng, rows, columns, dtype="float64"):
    return np.linalg.qr(draw(rng, (rows, columns), dtype))[0]


def hidden(core, seed=0, modes=None):
    """A model with orthonormal factors whose core is `core`, rotated at random in `modes`."""
    rng = np.random.default_rng(seed)
    turns = [
        orthonormal(rng, size, size, core.dtype) if modes is None or mode in modes else None
        for mode, size in enumerate(core.shape)
    ]
    factors = [orthonormal(rng, size + 3, size, core.dtype) for size in core.shape]
    return tc.Tucker(tc.multilinear_product(core, turns), factors)


def superdiagonal(values, order=3, dtype="float64"):
    core = np.zeros((len(values),) * order, dtype)
    np.fill_diagonal(core, values)
    return core


@pytest.mark.parametrize("dtype", ["float32", "float64", "complex128"])
def test_a_hidden_superdiagonal_is_found_on_every_backend(place, dtype):
    planted = superdiagonal([3, 2, 1], dtype=dtype)
    model = hidden(planted)
    rotated = model.to(**place.options).rotate()
    assert all(place.holds(array) for array in (rotated.core, *rotated.factors))
    core, factors = rotated.to("numpy")
    tolerance = 1e-5 if dtype == "float32" else 1e-10
    assert {array.dtype.name for array in (core, *factors)} == {dtype}
    assert_allclose(np.abs(core), planted.real, atol=tolerance)
    assert_allclose(host(rotated.full()), model.full(), atol=tolerance)
    for factor in factors:
        assert_allclose(factor.conj().T @ factor, np.eye(3), atol=tolerance)
        assert_allclose(
            factor[np.abs(factor).argmax(axis=0), range(3)],
            np.abs(factor).max(axis=0),
            atol=tolerance,
        )


@pytest.mark.parametrize("order", [2, 3, 4])
@pytest.mark.parametrize("values", [[1] * 6, [1, 1e-2, 1e-4, 5e-5], [2, 1, 0, 0]], ids=str)
def test_equal_weak_and_absent_components_are_separated(values, order):
    planted = superdiagonal(values, order)
    found = np.abs(hidden(planted).rotate().core)
    assert_allclose(np.sort(found, axis=None), np.sort(planted, axis=None), atol=1e-7)


@pytest.mark.parametrize("seed", range(10))
def test_a_hidden_sparse_core_is_found(seed):
    planted = np.zeros((4, 3, 3))
    entries = [(0, 0, 0), (0, 1, 1), (1, 1, 2), (2, 2, 0), (3, 0, 1), (3, 2, 2)]
    planted[tuple(zip(*entries, strict=True))] = np.random.default_rng(seed).uniform(1, 2, 6)
    found = np.abs(hidden(planted, seed).rotate().core)
    assert_allclose(np.sort(found, axis=None), np.sort(planted, axis=None), atol=1e-8)


def test_a_dense_core_gets_simpler_with_sorted_slices_and_then_stays():
    model = hidden(draw(np.random.default_rng(1), (4, 3, 2)))
    rotated = model.rotate()
    assert np.var(rotated.core**2) > 2 * np.var(model.core**2)
    for mode in range(3):
        assert (np.diff(np.linalg.norm(tc.unfold(rotated.core, mode), axis=1)) <= 0).all()
    assert_allclose(rotated.rotate().core, rotated.core, atol=1e-8)


@pytest.mark.parametrize("modes", [[0, 2], (-1, "a"), np.array([0, 2])], ids=str)
def test_only_the_chosen_modes_turn(modes):
    model = replace(
        hidden(superdiagonal([3, 2, 1]), modes=[0, 2]),
        report=tc.Report(0.1, 1.0, True, 1, (1.0,), (1.0,), ()),
        labels=dict.fromkeys("abc"),
        parameters={0: {"atoms": np.arange(3)}, 1: {"atoms": np.arange(3)}},
        singular_values=(np.ones(3),) * 3,
    )
    rotated = model.rotate(modes)
    assert_allclose(np.abs(rotated.core), superdiagonal([3, 2, 1]), atol=1e-10)
    assert_array_equal(rotated.factors[1], model.factors[1])
    assert (rotated.report, rotated.labels) == (model.report, model.labels)
    assert list(rotated.parameters) == [1]
    assert rotated.singular_values is None
    assert_array_equal(model.rotate("c").core, model.rotate(2).core)
    assert model.rotate([]) is model


@pytest.mark.parametrize("scale", [0, 1e-200, 1e200])
def test_scale_does_not_matter(scale):
    planted = superdiagonal([2, 1]) * scale
    assert_allclose(np.abs(hidden(planted).rotate().core), planted, atol=1e-10 * scale)


def test_integer_models_with_oblique_factors_keep_their_tensor():
    rng = np.random.default_rng(2)
    model = tc.Tucker(
        rng.integers(-5, 5, (3, 1, 2)), [rng.integers(0, 5, (4, n)) for n in (3, 1, 2)]
    )
    assert_allclose(model.rotate().full(), model.full(), atol=1e-10)


def test_bad_modes_and_cores_are_refused():
    model = hidden(superdiagonal([2, 1]))
    with pytest.raises(ValueError, match="mode must be from -3 to 2"):
        model.rotate([0, 3])
    with pytest.raises(TypeError, match="mode must be an integer"):
        model.rotate(0.5)
    with pytest.raises(ValueError, match="NaN"):
        replace(model, core=model.core * np.nan).rotate()
