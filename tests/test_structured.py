"""Fits straight from a Tucker, tensor-train or CP model."""

import tracemalloc

import numpy as np
import pytest
from numpy.testing import assert_allclose
from support import draw, host, planted, similarity, true_error

import tensorcore as tc
from tensorcore.data import reduction, structured_intake
from tensorcore.decompositions import structured_plans


@pytest.fixture(params=["array", "train", "terms"])
def core(request, monkeypatch):
    """Lower the limits, so that each kind of core is met on tensors that can be expanded."""
    monkeypatch.setattr(structured_intake, "SMALL_CORE", 0)
    if request.param != "array":
        monkeypatch.setattr(reduction, "_is_small", lambda core: False)
    if request.param == "terms":
        monkeypatch.setattr(reduction, "FEW_TERMS", 0)
    return request.param


def graded(shape=(14, 6, 12, 13), dtype="float64", positive=False):
    """Three strong components and five weak ones."""
    rng = np.random.default_rng(0)
    factors = [draw(rng, (size, 8), dtype) for size in shape]
    weights = np.array([3, 2, 1, 0.03, 0.02, 0.02, 0.01, 0.01], np.finfo(dtype).dtype)
    return tc.CP(weights, [np.abs(f) for f in factors] if positive else factors)


def random_cp(shape, rank, seed=0):
    rng = np.random.default_rng(seed)
    return tc.CP(None, [rng.standard_normal((size, rank)) for size in shape])


def assert_as_on_the_array(fit, model, *arguments, **options):
    tensor = host(model.full())
    found, expected = fit(model, *arguments, **options), fit(tensor, *arguments, **options)
    error = true_error(tensor, found)
    assert found.report.relative_error == pytest.approx(error, rel=1e-3, abs=1e-7)
    assert error <= 1.002 * expected.report.relative_error + 1e-7
    assert [f.shape for f in found.factors] == [f.shape for f in expected.factors]
    return found


@pytest.mark.parametrize("dtype", ["float64", "complex128"])
@pytest.mark.parametrize("method", ["auto", "als", "gauss-newton", "lbfgs"])
def test_cpd_matches_the_fit_of_the_array(core, method, dtype):
    assert_as_on_the_array(tc.cpd, graded(dtype=dtype), 3, method=method)


@pytest.mark.parametrize("convert", [tc.mlsvd, tc.tensor_train])
def test_cpd_of_other_models(core, convert):
    assert_as_on_the_array(tc.cpd, convert(graded(dtype="complex128"), 5), 3)


@pytest.mark.parametrize("largest", [0, 2**20])
def test_constraints(core, largest, monkeypatch):
    monkeypatch.setattr(structured_plans, "LARGEST_CORE", largest)
    found = assert_as_on_the_array(tc.cpd, graded(positive=True), 3, constraints="nonnegative")
    assert min(factor.min() for factor in found.factors) >= 0


@pytest.mark.parametrize("convert", [lambda model: model, tc.mlsvd, tc.tensor_train])
def test_constraints_that_leave_no_mode_for_the_scale(convert, monkeypatch):
    monkeypatch.setattr(structured_intake, "SMALL_CORE", 0)
    model = graded()
    fixed = {m: tc.constraints.Fixed(factor) for m, factor in enumerate(model.factors)}
    assert_allclose(tc.cpd(convert(model), 8, constraints=fixed).weights, model.weights, rtol=1e-4)


def test_starts_and_init(core):
    model = graded()
    rough = tc.cpd(model, 3, init="random", starts=2, tol=0, max_iter=2)
    assert len(rough.report.starts) == 2
    assert_as_on_the_array(tc.cpd, model, 3, init=tc.cpd(model, 3, tol=1e-2))


@pytest.mark.parametrize("dtype", ["float64", "complex128"])
@pytest.mark.parametrize("ranks", [3, (3, None, None, 2), (10, 6, 2, 3)])
@pytest.mark.parametrize("fit", [tc.mlsvd, tc.tucker])
def test_tucker_models(core, fit, ranks, dtype):
    for factor in assert_as_on_the_array(fit, graded(dtype=dtype), ranks).factors:
        assert_allclose(factor.conj().T @ factor, np.eye(factor.shape[1]), atol=1e-10)


def test_constrained_tucker(core):
    model = graded(positive=True)
    found = tc.tucker(model, (2, 2, None, 2), constraints="nonnegative", tol=1e-3)
    assert found.core.min() >= 0
    assert found.report.relative_error == pytest.approx(true_error(model.full(), found), rel=1e-3)
    assert found.report.relative_error < 0.35


@pytest.mark.parametrize("bound", [0.1, 1e-2, 1e-10])
def test_mlsvd_within_a_bound(core, bound):
    model = graded(dtype="complex128")
    found = tc.mlsvd(model, max_error=bound)
    assert true_error(model.full(), found) <= bound
    assert found.ranks == tc.mlsvd(model.full(), max_error=bound).ranks


def test_every_backend(place, core):
    if place.backend.compiles and core != "train":
        pytest.skip("one compilation shows that the form is a pure tree")
    model = graded((14, 6, 12), "complex64")
    found = tc.cpd(model.to(**place.options), 3)
    assert place.holds(found.weights)
    assert host(found.factors[0]).dtype == np.complex64
    assert found.report.relative_error == pytest.approx(true_error(model.full(), found), rel=0.01)
    assert similarity(found.factors, [f[:, :3] for f in model.factors]) > 0.999


@pytest.mark.parametrize("convert", [lambda model: model, tc.mlsvd, tc.tensor_train])
def test_a_huge_tensor_takes_little_memory(convert):
    truth = random_cp((5000,) * 4, 5)
    tracemalloc.start()
    found = tc.cpd(convert(truth), 5)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < 50e6
    assert found.report.relative_error < 1e-12
    assert similarity(found.factors, truth.factors) > 1 - 1e-12


@pytest.mark.parametrize("shape", [(400, 500), (4,) * 70, (2,) * 30, (30,) * 7])
def test_any_number_of_modes(shape):
    truth = random_cp(shape, 4)
    truth = tc.CP(None, [f / np.linalg.norm(f, axis=0) for f in truth.factors])
    found = tc.cpd(tc.tensor_train(truth), 4)
    assert found.report.relative_error < 1e-7
    assert len(shape) == 2 or similarity(found.factors, truth.factors) > 1 - 1e-10


@pytest.mark.parametrize("scale", [1e-200, 1e200, 0])
def test_extreme_scales(core, scale):
    model = graded()
    found = tc.cpd(tc.CP(model.weights * scale, model.factors), 3)
    assert_allclose(found.weights, tc.cpd(model.full(), 3).weights * scale, rtol=1e-4)


def test_one_compression_serves_several_ranks():
    tensor, _ = planted((60, 60, 60), 4, noise=0.1)
    small = tc.mlsvd(tensor, 8)
    for rank in (3, 4):
        found = tc.cpd(tensor, rank, init=tc.cpd(small, rank))
        assert found.report.relative_error <= 1.0001 * tc.cpd(tensor, rank).report.relative_error


def test_weights_and_the_algebraic_method():
    model = random_cp((60, 60, 60), 3)
    weights = np.random.default_rng(0).random(model.shape)
    assert true_error(model.full(), tc.cpd(model, 3, entry_weights=weights)) < 1e-8
    assert true_error(model.full(), tc.cpd(model, 3, method="algebraic")) < 1e-8


@pytest.mark.parametrize("convert", [lambda model: model, tc.mlsvd, tc.tensor_train])
def test_mttkrp(convert):
    model, rng = convert(graded(dtype="complex128")), np.random.default_rng(1)
    factors = [draw(rng, (size, 2), "complex128") for size in model.shape]
    for mode in range(4):
        given = [None if other == mode else factor for other, factor in enumerate(factors)]
        assert_allclose(tc.mttkrp(model, given, mode), tc.mttkrp(model.full(), given, mode))
    huge = random_cp((5000,) * 4, 2)
    assert tc.mttkrp(convert(huge), huge.factors, 0).shape == (5000, 2)
    with pytest.raises(ValueError, match=r"factors\[1\] has 12 rows"):
        model.mttkrp(factors[::-1], 0)


def test_refusals():
    huge = random_cp((5000,) * 4, 2)
    with pytest.raises(ValueError, match=r"too large to form.*entry_weights"):
        tc.cpd(huge, 2, entry_weights=np.ones(5000))
    with pytest.raises(ValueError, match=r"the core.*too large to form"):
        tc.mlsvd(huge, 4000)
    with pytest.raises(ValueError, match="NaN or infinity in weights"):
        tc.cpd(tc.CP([1, np.nan], huge.factors), 2)
    tensorly = pytest.importorskip("tensorly")
    with pytest.raises(TypeError, match=r"tensorcore\.CP\(\*data\)"):
        tc.cpd(tensorly.cp_tensor.CPTensor(tuple(huge)), 2)


@pytest.mark.parametrize(("fit", "kind"), [(tc.cpd, "CP"), (tc.tucker, "Tucker")])
def test_a_pair_as_init_gets_a_hint(fit, kind):
    tensor = random_cp((4, 5, 6), 2).full()
    with pytest.raises(TypeError, match=rf"tensorcore.{kind}\(\*init\)"):
        fit(tensor, 2, init=(*fit(tensor, 2),))
