"""Shifted and stretched CP models, against sums of sinusoids written out term by term."""

import pickle
from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy.optimize import linear_sum_assignment
from support import draw, host, similarity, true_error, with_noise

import tensorcore as tc
from tensorcore.algebra.warping import Fourier, warp_of
from tensorcore.constraints import L1, Bounded, BSpline, Fixed, Ridge, Smooth
from tensorcore.decompositions.shift_neighbours import neighbours


def interpolated(profiles, shifts, stretches=None):
    """Samples × length × rank."""
    length, middle = len(profiles), (len(profiles) - 1) / 2
    positions = np.arange(length)[:, None] - middle - shifts[:, None]
    positions = middle + positions / (1 if stretches is None else stretches[:, None])
    waves = np.exp(2j * np.pi * positions[..., None] * np.fft.fftfreq(length))
    values = np.einsum("fr,ktrf->ktr", np.fft.fft(profiles, axis=0), waves) / length
    return values if np.iscomplexobj(profiles) else values.real


def tensor_of(model):
    weights, (scores, *others), shifts, stretches = host(list(model))
    curves = interpolated(others.pop(model.mode - 1), shifts, stretches) * scores[:, None]
    letters = "abc"[: len(others)]
    subscripts = ",".join(["r,ktr", *(f"{letter}r" for letter in letters)]) + "->kt" + letters
    return np.moveaxis(np.einsum(subscripts, weights, curves, *others), 1, model.mode)


def peaks(seed=0, *, length=64, others=(8,), rank=2, width=2.5, apart=16, reach=6, stretch=0.0):
    """A model of 8 samples with Gaussian profiles."""
    rng = np.random.default_rng(seed)
    centres = length / 2 + apart * (np.arange(rank) - (rank - 1) / 2)
    widths = width * np.linspace(0.8, 1.2, rank)
    profiles = np.exp(-0.5 * ((np.arange(length)[:, None] - centres) / widths) ** 2)
    factors = [0.5 + rng.random((8, rank)), profiles, *(rng.random((n, rank)) for n in others)]
    shifts, logs = (draws - draws.mean(axis=0) for draws in rng.uniform(-1, 1, (2, 8, rank)))
    return tc.ShiftCP(None, factors, reach * shifts, np.exp(stretch * logs) if stretch else None)


def noisy(truth, level=0.003):
    return with_noise(np.random.default_rng(99), tensor_of(truth), level)


def worst(found, planted):
    """The largest difference between best-matched columns."""
    differences = np.abs(host(found)[:, None] - planted[:, :, None]).max(axis=0)
    return differences[linear_sum_assignment(differences)].max()


def random_model(length, dtype, warp, mode=1):
    rng = np.random.default_rng(1)
    shape = [4, 3, 2]
    shape.insert(mode, length)
    factors = [draw(rng, (rows, 2), dtype) for rows in shape]
    stretches = rng.uniform(0.7, 1.4, (4, 2)) if warp else None
    return tc.ShiftCP(np.array([2.0, 1.0]), factors, 9 * draw(rng, (4, 2)), stretches, mode=mode)


@pytest.mark.parametrize("warp", [False, True])
@pytest.mark.parametrize("dtype", ["float64", "complex128"])
@pytest.mark.parametrize(("length", "mode"), [(1, 1), (2, 1), (35, 2), (36, 3)])
def test_the_tensor_is_the_interpolated_one(length, mode, dtype, warp):
    model = random_model(length, dtype, warp, mode)
    assert_allclose(model.full(), tensor_of(model), atol=1e-10)
    assert_allclose(
        model.profiles(), interpolated(model.factors[mode], *list(model)[2:]), atol=1e-10
    )


@pytest.mark.parametrize("warp", [False, True])
@pytest.mark.parametrize("dtype", ["float64", "complex128"])
@pytest.mark.parametrize("length", [9, 10])
def test_the_adjoint_is_the_adjoint(length, dtype, warp):
    rng, model = np.random.default_rng(0), random_model(length, dtype, warp)
    profiles, curves = model.factors[1].T, draw(rng, (2, 4, length), dtype)
    fourier = Fourier.of(profiles)
    operator = warp_of(fourier, model.shifts.T, model.stretches.T if warp else None)
    forward = np.vdot(curves, operator.apply(fourier.forward(profiles)))
    assert_allclose(np.vdot(operator.adjoint(curves), profiles), forward)


def test_a_positive_shift_delays():
    model = tc.ShiftCP(None, [[[1.0]], [[1.0], [2.0], [0.0], [0.0]], [[1.0]]], [[1]])
    assert_allclose(model.full().ravel(), [0, 1, 2, 0], atol=1e-14)


@pytest.mark.parametrize("seed", range(2))
@pytest.mark.parametrize("constraints", [None, "nonnegative"])
@pytest.mark.parametrize(
    "shape",
    [
        {},
        {"length": 101, "width": 1.5, "reach": 25, "rank": 3},
        {"apart": 3, "width": 4, "reach": 3, "rank": 3},
        {"reach": 0.4},
        {"others": (4, 3)},
        {"others": (2,), "rank": 3, "length": 80},
    ],
    ids=["plain", "far", "overlapping", "slight", "order 4", "fewer channels than components"],
)
def test_planted_shifts_are_recovered(shape, constraints, seed):
    truth = peaks(seed, **shape)
    data = noisy(truth, 0.001)
    model = tc.shift_cpd(data, truth.rank, constraints=constraints, seed=seed)
    assert worst(model.shifts, truth.shifts) < 0.05
    assert similarity(model.factors, truth.factors) > 0.999
    assert_allclose(model.shifts.mean(axis=0), 0, atol=1e-12)
    assert_allclose(model.report.relative_error, true_error(data, model), rtol=1e-3)
    assert model.stretches is None
    assert np.all(np.diff(model.weights) <= 0)
    assert not constraints or min(factor.min() for factor in model.factors) >= 0


@pytest.mark.parametrize("dtype", ["float64", "complex128"])
def test_oscillating_profiles_with_scores_of_any_sign(dtype):
    rng, truth = np.random.default_rng(0), peaks(width=6)
    waves = np.exp(1j * np.outer(np.arange(64), [0.6, 0.9]))
    profiles = truth.factors[1] * (waves if dtype == "complex128" else waves.real)
    scores = truth.factors[0] * np.sign(draw(rng, (8, 2), dtype))
    truth = replace(truth, factors=(scores, profiles, draw(rng, (6, 2), dtype)))
    model = tc.shift_cpd(noisy(truth), 2)
    assert worst(model.shifts, truth.shifts) < 0.05
    assert (model.factors[1].dtype, model.shifts.dtype) == (dtype, "float64")


@pytest.mark.parametrize("level", [0, 0.003])
def test_a_component_that_a_sample_lacks_stays_near_the_centre(level):
    truth = peaks(length=200, width=1.5)
    truth.factors[0][:3, 0] = truth.shifts[:3, 0] = 0
    truth.shifts[3:, 0] -= truth.shifts[3:, 0].mean()
    model = tc.shift_cpd(noisy(truth, level), 2, constraints="nonnegative")
    assert worst(model.shifts, truth.shifts) < (5 if level else 0.05)
    found, planted = (m.shifts[3:] - m.shifts[3:].mean(axis=0) for m in (model, truth))
    assert worst(found, planted) < 0.05


@pytest.mark.parametrize("constraints", [None, "nonnegative"])
def test_planted_stretches_are_recovered(constraints):
    truth = peaks(stretch=0.12, reach=4)
    model = tc.shift_cpd(noisy(truth, 0.001), 2, warp=True, constraints=constraints)
    assert worst(model.shifts, truth.shifts) < 0.05
    assert worst(model.stretches, truth.stretches) < 0.003
    assert_allclose(model.stretches.prod(axis=0), 1)


@pytest.mark.parametrize("constraints", [None, "nonnegative"])
@pytest.mark.parametrize("holes", ["entries", "fibres", "positions"])
def test_missing_entries_are_completed(holes, constraints):
    truth, rng = peaks(), np.random.default_rng(0)
    shape = {"entries": (8, 64, 8), "fibres": (8, 64, 1), "positions": (1, 64, 1)}[holes]
    data = np.where(rng.random(shape) < 0.25, np.nan, noisy(truth))
    if holes == "positions":
        with pytest.warns(UserWarning, match="in mode 1, slices"):
            model = tc.shift_cpd(data, 2, constraints=constraints)
    else:
        model = tc.shift_cpd(data, 2, constraints=constraints)
    assert worst(model.shifts, truth.shifts) < 0.05
    assert true_error(tensor_of(truth), model) < 0.003
    assert_allclose(model.report.relative_error, true_error(data, model), rtol=1e-3)


@pytest.mark.parametrize("shape", [(8, 64, 8), (8, 1, 1), (64, 1), (8,)])
def test_a_weighted_fit_is_a_minimum(shape):
    rng, data = np.random.default_rng(0), noisy(peaks(), 0.05)
    weights = rng.uniform(0.1, 3, shape)
    model = tc.shift_cpd(data, 2, entry_weights=weights, tol=1e-12)
    lowest = true_error(data, model, weights)
    assert_allclose(model.report.relative_error, lowest, rtol=1e-6)
    nudges = [1e-5 * draw(rng, part.shape) for part in (model.shifts, *model.factors)]
    for sign in (1, -1):
        shifts, *factors = (
            part + sign * nudge
            for part, nudge in zip((model.shifts, *model.factors), nudges, strict=True)
        )
        assert true_error(data, tc.ShiftCP(model.weights, factors, shifts), weights) > lowest


def test_weights_that_span_decades():
    truth, weights = peaks(reach=12), 10 ** np.random.default_rng(0).uniform(-2, 2, (64, 1))
    model = tc.shift_cpd(noisy(truth, 0.001), 2, entry_weights=weights)
    assert worst(model.shifts, truth.shifts) < 0.05


@pytest.mark.parametrize(
    ("dtype", "scale", "bound"),
    [("float64", 1, 1e-11), ("float64", 1e-200, 1e-11), ("float32", 1e30, 1e-4)],
)
@pytest.mark.parametrize("warp", [False, True])
def test_exact_data_are_fitted_to_rounding(warp, dtype, scale, bound):
    data = (scale * tensor_of(peaks(length=81, width=3, apart=12, stretch=0.1 * warp))).astype(
        dtype
    )
    model = tc.shift_cpd(data, 2, warp=warp)
    assert model.shifts.dtype == model.full().dtype == dtype
    error = true_error(data, model)
    assert error < bound
    assert abs(model.report.relative_error - error) < 100 * np.finfo(dtype).eps


@pytest.mark.parametrize(
    "constraints",
    [
        {0: "nonnegative", 1: ["nonnegative", "unimodal"]},
        {1: Smooth(0.01)},
        {1: BSpline(40)},
        {0: Ridge(1e-4), 2: L1(1e-4)},
        {1: Bounded(0, 10)},
    ],
    ids=["unimodal", "smooth", "spline", "penalties", "bounded"],
)
def test_constraints_keep_the_shifts(constraints):
    truth = peaks()
    data = noisy(truth)
    model = tc.shift_cpd(data, 2, constraints=constraints)
    assert worst(model.shifts, truth.shifts) < 0.05
    assert model.report.objective >= 0.9999 * np.sum((data - model.full()) ** 2)
    assert np.all(np.diff(model.report.history) <= 0)


@pytest.mark.parametrize("known", [(1,), (2,), (0, 1, 2)])
def test_known_factors_keep_their_order_and_place(known):
    truth = peaks(rank=3)
    truth = replace(truth, shifts=truth.shifts + 7 * (1 in known))
    constraints = {mode: Fixed(truth.factors[mode]) for mode in known}
    model = tc.shift_cpd(noisy(truth), 3, constraints=constraints)
    assert_allclose(model.shifts, truth.shifts, atol=0.05)
    assert_array_equal(model.factors[known[0]], truth.factors[known[0]])


@pytest.mark.parametrize("awkward", [False, True])
def test_every_backend_gives_the_same_fit(place, awkward):
    data = noisy(peaks(length=40, apart=10, reach=3, stretch=0.05 * awkward))
    options = {"starts": 1, "warp": awkward, "constraints": "nonnegative" if awkward else None}
    if awkward:
        data[::2, 3::7, 1] = np.nan
    expected, model = (tc.shift_cpd(array, 2, **options) for array in (data, place.put(data)))
    assert place.holds(model.shifts)
    assert place.holds(model.full())
    assert_allclose(host(model.shifts), expected.shifts, atol=1e-3)
    assert_allclose(model.report.relative_error, true_error(data, model), rtol=1e-3)


def test_large_data_are_searched_where_they_lie(place, monkeypatch):
    monkeypatch.setattr("tensorcore.decompositions.shift_search.SMALL", 0)
    truth = peaks(length=40, apart=10, others=(2,))
    model = tc.shift_cpd(noisy(truth, 0.001), 2, starts=1, **place.options)
    assert {stage.backend for stage in model.report.stages} == {place.backend.name}
    assert worst(model.shifts, truth.shifts) < 0.05


def test_the_shared_options():
    truth = peaks()
    data, seen = noisy(truth), []
    assert tc.shift_cpd(data, 2, tol=0, max_iter=7).report.iterations == 7
    assert len(tc.shift_cpd(data, 2, starts=3, init="random").report.starts) == 3
    assert_array_equal(*(tc.shift_cpd(data, 2, seed=5).shifts for _ in range(2)))
    with pytest.warns(tc.ConvergenceWarning):
        tc.shift_cpd(data, 3, max_iter=2)

    short = tc.shift_cpd(data, 2, callback=lambda info: seen.append(info) or len(seen) == 2)
    assert short.report.iterations == 2
    assert_allclose(np.sum((seen[0].model().full() - data) ** 2), seen[0].objective, rtol=1e-6)
    for init in (short, tc.CP(None, truth.factors)):
        assert worst(tc.shift_cpd(data, 2, init=init).shifts, truth.shifts) < 0.05


def test_zeros_and_too_many_components():
    assert not tc.shift_cpd(np.zeros((3, 8, 2)), 2, warp=True).full().any()
    data = tensor_of(peaks(rank=1, length=32))
    assert tc.shift_cpd(data, 2, constraints="nonnegative").report.relative_error < 1e-5


def test_labels_name_the_mode_and_reach_the_plot():
    xarray, pyplot = pytest.importorskip("xarray"), pytest.importorskip("matplotlib.pyplot")
    truth = peaks(stretch=0.05)
    data = xarray.DataArray(noisy(truth).transpose(0, 2, 1), dims=("run", "nm", "time"))
    model = tc.shift_cpd(data, 2, mode="time", warp=True, constraints={"nm": "nonnegative"})
    assert (model.mode, list(model.labels)) == (2, ["run", "nm", "time"])
    assert worst(model.shifts, truth.shifts) < 0.05
    figure = model.plot()
    assert [axes.get_xlabel() for axes in figure.axes] == ["run", "nm", "time", "run", "run"]
    assert_array_equal(figure.axes[3].lines[1].get_ydata(), model.shifts[:, 1])
    pyplot.close(figure)


def test_files_pickles_and_moves_keep_the_model(place, tmp_path):
    model = random_model(5, "float64", warp=True, mode=2)
    moved = model.to(place.backend.name, place.device)
    moved.save(tmp_path / "model.npz")
    saved = tc.load_model(Path(__file__).parent / "saved" / "shift-cp-version-1.npz")
    for copy in (moved, tc.load_model(tmp_path / "model.npz"), pickle.loads(pickle.dumps(moved))):
        assert not isinstance(copy, tc.CP)
        assert_allclose(host(copy.full()), saved.full(), atol=1e-12)


def test_the_model_is_a_pytree_that_remembers_its_mode():
    jax = pytest.importorskip("jax")
    model = random_model(5, "float32", warp=False, mode=2)
    assert_allclose(jax.jit(lambda m: m.full())(model.to("numpy")), tensor_of(model), atol=1e-3)


def test_gradients_reach_the_shifts_and_stretches():
    torch = pytest.importorskip("torch")
    model = random_model(6, "float64", warp=True).to("torch")
    motion = (model.shifts.requires_grad_(), model.stretches.requires_grad_())
    assert torch.autograd.gradcheck(
        lambda *parts: tc.ShiftCP(model.weights, model.factors, *parts).full(),
        motion,
        fast_mode=True,
    )


@pytest.mark.parametrize(
    ("options", "error", "message"),
    [
        ({"data": np.ones((3, 4))}, ValueError, "at least 3 modes"),
        ({"mode": 0}, ValueError, "holds the samples"),
        ({"mode": 3}, ValueError, "mode must be from"),
        ({"warp": "yes"}, TypeError, "warp must be True or False"),
        ({"rank": 0}, ValueError, "rank must be at least 1"),
        ({"init": peaks(rank=3)}, ValueError, "init has shape"),
        ({"init": peaks(), "mode": 2}, ValueError, "shifted along mode 1"),
        ({"init": peaks(stretch=0.1)}, ValueError, "pass warp=True"),
        ({"init": replace(peaks(), shifts=np.full((8, 2), np.nan))}, ValueError, "NaN or infinity"),
    ],
)
def test_bad_input_says_why(options, error, message):
    with pytest.raises(error, match=message):
        tc.shift_cpd(**{"data": np.ones((8, 64, 8)), "rank": 2, **options})


def test_a_model_checks_its_shifts():
    with pytest.raises(ValueError, match="shifts must be samples × rank"):
        replace(peaks(), shifts=np.zeros((2, 8)))
    with pytest.raises(TypeError, match="stretches must be real"):
        replace(peaks(), stretches=np.ones((8, 2), complex))


def test_shifts_explain_drifting_chromatograms(shared_data):
    data = np.load(shared_data / "hplc" / "solidago.npz")["X"][:, 525:630]
    model = tc.shift_cpd(data, 3, constraints="nonnegative")
    assert true_error(data, model) < 0.036  # without shifts, 0.173


def test_neighbours_trim_side_peaks_and_reshuffle_the_worst_sample():
    truth = peaks(rank=1)
    scores, profiles, loadings = (factor.T[None] for factor in truth.factors)
    doubled = profiles + 0.5 * np.roll(profiles, 28, axis=-1)
    point = scores, doubled, loadings, truth.shifts.T[None], np.zeros((1, 1, 8))
    leftover = np.full((1, 1, 8, 64), 1e-6)
    leftover[:, :, 3] = 1
    found = neighbours(np.random.default_rng(0), point, leftover, mode=1)
    assert_allclose(found[0][1][0, 0, [32, 60]], [1, 0], atol=0.01)
    assert all(near[0][0, 0, 3] < scores[0, 0, 3] for near in found[2:])
    assert all(np.sum(near[3] == point[3]) >= 4 for near in found)
