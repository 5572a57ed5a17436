"""`method="algebraic"` is exact where its conditions hold, and names the one that fails."""

import time
import tracemalloc
from contextlib import suppress
from itertools import permutations

import numpy as np
import pytest
from scipy.io import loadmat
from support import draw, host, outer_sum, planted, similarity, true_error, with_noise

import tensorcore as tc
from tensorcore.solvers.algebraic import Algebraic, ConditionError, algebraic_start

DTYPES = pytest.mark.parametrize("dtype", ["float64", "complex128"])


def fit(tensor, rank, variant="auto", modes=None, **options):
    return tc.cpd(tensor, rank, method=Algebraic(variant, modes), **options)


def hide(tensor, fibres):
    """With NaN in the fibres along the last mode that `fibres` does not mark."""
    return np.where(fibres[..., None], tensor, np.nan)


def sample(tensor, missing, seed=0):
    return hide(tensor, np.random.default_rng(seed).random(tensor.shape[:-1]) >= missing)


def stages(model):
    return " ".join(stage.name for stage in model.report.stages)


@DTYPES
@pytest.mark.parametrize(
    ("shape", "rank", "missing"),
    [
        ((12, 12, 2), 10, 0),
        ((4, 4, 9), 9, 0),
        ((6, 6, 20), 20, 0),
        ((4, 4, 4), 5, 0),
        ((5, 5, 5), 6, 0),
        ((5, 5, 5), 7, 0),
        ((4, 5, 6), 7, 0),
        ((3, 7, 12), 12, 0),
        ((30, 30, 12), 8, 0.7),
        ((30, 30, 4), 8, 0.2),
        ((25, 25, 2), 5, 0.3),
    ],
)
def test_exact_in_every_mode_order(shape, rank, missing, dtype):
    for seed, order in enumerate(2 * list(permutations(range(3)))):
        tensor, factors = planted(shape, rank, seed=seed, dtype=dtype)
        model = tc.cpd(sample(tensor, missing, seed).transpose(order), rank, method="algebraic")
        assert model.report.iterations == 0
        assert true_error(tensor.transpose(order), model) < 1e-9
        assert similarity(model.factors, [factors[mode] for mode in order]) > 1 - 1e-9


@DTYPES
@pytest.mark.parametrize(
    ("shape", "rank", "missing"),
    [
        ((3, 4, 3, 4), 8, 0),
        ((3, 3, 3, 3, 3), 9, 0),
        ((2,) * 7, 6, 0),
        ((5, 1, 5, 5), 6, 0),
        ((6, 7, 8, 9), 5, 0.7),
        ((7, 6, 7, 3), 4, 0.4),
        ((9, 8), 1, 0),
        ((9, 8, 1), 1, 0.4),
    ],
)
def test_exact_at_other_orders(shape, rank, missing, dtype):
    tensor, _ = planted(shape, rank, dtype=dtype)
    assert true_error(tensor, fit(sample(tensor, missing), rank)) < 1e-9


@pytest.mark.parametrize(("shape", "rank", "missing"), [((4, 4, 4), 5, 0), ((9, 9, 5), 3, 0.4)])
def test_every_backend(place, shape, rank, missing):
    tensor, _ = planted(shape, rank)
    model = fit(place.put(sample(tensor, missing)), rank)
    assert place.holds(model.weights)
    assert true_error(tensor, host(model)) < 1e-9


@pytest.mark.parametrize(
    ("variant", "missing", "name"),
    [
        ("pencil", 0, "one pencil"),
        ("eigenspaces", 0, "several pencils"),
        ("compound", 0, "2×2 minors"),
        ("normal-form", 0, "normal form"),
        ("koszul", 0, "Koszul"),
        ("compound", 0.3, "observed 2×2 minors"),
        ("subtensor", 0.3, "observed subtensor"),
        ("pencil", 0.3, "observed subtensor, one pencil"),
    ],
)
def test_each_variant_can_be_chosen(variant, missing, name):
    tensor, _ = planted((14, 13, 6), 5)
    model = fit(sample(tensor, missing), 5, variant)
    assert name in stages(model)
    assert true_error(tensor, model) < 1e-9


def test_the_roles_of_the_modes_can_be_chosen():
    tensor, _ = planted((2, 3, 6, 2), 5)
    assert true_error(tensor, fit(tensor, 5, "eigenspaces", ((0, 1), 2, -1))) < 1e-10
    with pytest.raises(ConditionError, match="too high for the shape"):
        fit(tensor, 5, "eigenspaces", ((0, 3), 2, 1))
    with pytest.raises(ValueError, match="each of the 4 modes once"):
        fit(tensor, 5, modes=(0, 1, 2))


@pytest.mark.parametrize(
    ("arguments", "error", "message"),
    [
        ({"variant": "qz"}, ValueError, "variant must be one of"),
        ({"modes": (0, 1)}, ValueError, "rows, columns, fibres"),
        ({"modes": (0, 1, ())}, ValueError, "rows, columns, fibres"),
        ({"modes": 2}, TypeError, "rows, columns, fibres"),
        ({"modes": (0, 1, 2.0)}, TypeError, "must be an integer"),
    ],
)
def test_bad_settings(arguments, error, message):
    with pytest.raises(error, match=message):
        Algebraic(**arguments)


def test_structured_factors():
    identity = [np.eye(6)] * 3
    _, planar = planted((6, 6, 6), 4)
    planar[0][:, 2] = planar[0][:, 0] - planar[0][:, 1]
    _, dependent = planted((6, 6, 6), 5)
    for factor in dependent[:2]:
        factor[:, 4] = factor[:, :4].sum(axis=1)
    for factors in (identity, planar, dependent):
        assert similarity(fit(outer_sum(factors), factors[0].shape[1]).factors, factors) > 1 - 1e-9


@pytest.mark.filterwarnings("ignore::tensorcore.DegeneracyWarning")
def test_sparse_factors_are_completed_rightly_or_refused():
    completed = 0
    for seed in range(150):
        rng = np.random.default_rng(seed)
        factors = [draw(rng, (size, 3)) * (rng.random((size, 3)) > 0.25) for size in (4, 4, 5, 5)]
        tensor = outer_sum(factors)
        data = sample(tensor, 0.3, seed)
        with suppress(ConditionError):
            assert true_error(tensor, fit(data, 3)) < 1e-8
            completed += 1
    assert completed > 100


def test_components_of_very_different_sizes():
    tensor, factors = planted((8, 8, 8), 5, weights=np.geomspace(1, 1e-8, 5))
    assert similarity(fit(tensor, 5).factors, factors) > 1 - 1e-9


@DTYPES
def test_a_band_of_fibres_is_completed(dtype):
    tensor, _ = planted((60, 60, 4), 3, dtype=dtype)
    band = np.abs(np.subtract.outer(np.arange(60), np.arange(60))) <= 1
    assert true_error(tensor, fit(hide(tensor, band), 3)) < 1e-8


def test_a_cross_of_fibres_is_completed():
    tensor, _ = planted((450, 420, 4), 3)
    cross = np.logical_or.outer(np.arange(450) < 2, np.arange(420) < 1)
    assert true_error(tensor, fit(hide(tensor, cross), 3)) < 1e-8


def test_scattered_entries_cost_only_their_fibres():
    tensor, _ = planted((12, 13, 14), 4)
    holes = np.random.default_rng(0).random(tensor.shape) < 0.03
    assert true_error(tensor, fit(np.where(holes, np.nan, tensor), 4)) < 1e-10


def test_a_missing_slice_gives_a_zero_row():
    tensor, _ = planted((12, 12, 6), 4)
    data = sample(tensor, 0.3)
    data[3] = np.nan
    with pytest.warns(UserWarning, match="slice"):
        model = fit(data, 4)
    tensor[3] = 0
    assert true_error(tensor, model) < 1e-10


def _two_blocks():
    return hide(planted((12, 12, 5), 3)[0], np.kron(np.eye(2), np.ones((6, 6))) > 0)


def _joined_by_a_zero():
    """Row 0 links two blocks, but the first component vanishes there."""
    _, factors = planted((12, 12, 5), 3)
    factors[0][0, 0] = 0
    fibres = ~np.isnan(_two_blocks()[:, :, 0])
    fibres[0] = True
    return hide(outer_sum(factors), fibres)


def _one_empty_pattern():
    """The only observed 2×2 pattern lies on a row of zeros."""
    _, factors = planted((3, 3, 4), 2)
    factors[0][0] = 0
    return hide(outer_sum(factors), np.array([[1, 1, 0], [1, 1, 1], [0, 0, 1]]) > 0)


def _proportional():
    _, factors = planted((6, 6, 6), 3)
    factors[2][:, 1] = 2 * factors[2][:, 0]
    return outer_sum(factors)


def _scattered():
    tensor, _ = planted((20, 20, 20), 3)
    return np.where(np.random.default_rng(0).random(tensor.shape) < 0.5, np.nan, tensor)


def _short_slice():
    tensor, _ = planted((12, 12, 2), 4)
    tensor[0, 1:] = np.nan
    return tensor


def _padded(*slices):
    return np.pad(np.array(slices, float), ((0, 2),) * 3)


@pytest.mark.parametrize(
    ("data", "rank", "message"),
    [
        (planted((4, 4, 4), 7)[0], 7, "too high for the shape"),
        (planted((6, 5), 2)[0], 2, "matrix"),
        (planted((8, 8, 8), 3)[0], 5, "rank-deficient"),
        (sample(planted((12, 12, 8), 3)[0], 0.3), 5, "rank-deficient"),
        (sample(planted((12, 12, 8), 3)[0], 0.3).astype("float32"), 5, "rank-deficient"),
        (hide(planted((8, 8, 5), 3)[0], np.eye(8) + np.eye(8, k=1) > 0), 3, "too few observed 2×2"),
        (_two_blocks(), 3, "pattern is disconnected"),
        (_joined_by_a_zero(), 3, "completion is ambiguous"),
        (_one_empty_pattern(), 2, "too few observed 2×2"),
        (_proportional(), 3, "proportional|rank-deficient"),
        (_scattered(), 3, "other than in whole fibres"),
        (_short_slice(), 4, "too few"),
        (_padded([[1, 0], [0, 1]], [[0, 1], [-1, 0]]), 2, "misses the data"),
        (_padded([[1, 0], [0, 1]], [[0, 1], [0, 0]]), 2, "no algebraic decomposition"),
    ],
)
def test_a_failed_condition_is_named(data, rank, message):
    with pytest.raises(ConditionError, match=message):
        fit(data, rank)


def test_one_pencil_refuses_proportional_components():
    with pytest.raises(ConditionError, match="proportional"):
        fit(_proportional(), 3, "pencil", (0, 1, 2))


def test_the_size_limit_refuses_quickly():
    tensor = draw(np.random.default_rng(0), (60, 60, 60))
    began = time.perf_counter()
    with pytest.raises(ConditionError, match="size limit"):
        fit(tensor, 80)
    assert time.perf_counter() - began < 2


@DTYPES
@pytest.mark.parametrize(
    ("shape", "rank", "missing"), [((12, 12, 2), 10, 0), ((5, 5, 5), 6, 0), ((30, 30, 12), 8, 0.6)]
)
def test_noisy_data_give_an_estimate_with_its_true_error(shape, rank, missing, dtype):
    tensor, _ = planted(shape, rank, dtype=dtype)
    data = sample(with_noise(np.random.default_rng(1), tensor, 1e-3), missing)
    model = fit(data, rank)
    assert model.report.relative_error == pytest.approx(true_error(data, model), rel=1e-3)
    assert true_error(tensor, model) < 3e-3


@pytest.mark.filterwarnings("ignore::tensorcore.DegeneracyWarning")
def test_several_pencils_beat_one_under_noise():
    tensors = [planted((10, 10, 10), 10, noise=1e-4, seed=seed)[0] for seed in range(12)]
    one, several = (
        np.median([fit(tensor, 10, variant, (0, 1, 2)).report.relative_error for tensor in tensors])
        for variant in ("pencil", "eigenspaces")
    )
    assert several < one / 1.5


def test_a_large_sampled_tensor_needs_little_memory():
    tensor, _ = planted((200, 200, 50), 20)
    data = sample(tensor, 0.5)
    tracemalloc.start()
    try:
        model = fit(data, 20)
        peak = tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()
    assert true_error(tensor, model) < 1e-10
    assert peak < 300e6


def test_the_start_is_offered_only_where_it_applies_and_pays():
    rng = np.random.default_rng(0)
    tensor, factors = planted((4, 4, 9), 9)
    assert similarity([f.T for f in algebraic_start(tensor, None, 9, rng)], factors) > 1 - 1e-9
    assert algebraic_start(tensor, None, 12, rng) is None
    assert algebraic_start(np.zeros((3, 3, 3)), None, 2, rng) is None
    assert algebraic_start(planted((12, 12, 50), 50)[0], None, 50, rng) is None


def test_the_fluorescence_pattern_reaches_the_best_fit(shared_data):
    tensor = loadmat(shared_data / "amino" / "claus.mat")["X"]
    emission, excitation = np.arange(250, 451), np.arange(240, 301)
    data = np.where(emission[:, None] >= excitation, tensor, np.nan)
    start = fit(data, 3)
    refined = tc.cpd(data, 3, init=start)
    best = tc.cpd(data, 3, init="random", starts=6, method="als")
    assert start.report.relative_error < 1.2 * best.report.relative_error
    assert refined.report.relative_error == pytest.approx(best.report.relative_error, rel=1e-5)
