"""Coupled CP models, against planted truths and a general least-squares solver."""

import pickle
from dataclasses import replace
from functools import partial
from pathlib import Path

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy.optimize import least_squares
from support import draw, host, outer_sum, similarity, true_error, with_noise

import tensorcore as tc
from tensorcore.constraints import L1, BSpline, Fixed, Simplex, Smooth

SIZES = {"i": 14, "j": 9, "k": 7, "l": 11}
AVERAGING = np.kron(np.eye(7), [0.5, 0.5])


def unit(matrix):
    return matrix / np.linalg.norm(matrix, axis=0)


def plant(modes=("ijk", "il"), rank=3, noise=0.05, seed=0, dtype="float64", **options):
    """The data sets, and the factors by letter."""
    rng = np.random.default_rng(seed)
    sizes = {letter: rows * options.get("stretch", 1) for letter, rows in SIZES.items()}
    factors = {letter: unit(draw(rng, (rows, rank), dtype)) for letter, rows in sizes.items()}
    if options.get("positive"):
        factors = {letter: np.abs(factor) for letter, factor in factors.items()}
    weights = options.get("weights", np.linspace(1, 2, rank) * np.ones((len(modes), 1)))
    clean = [
        outer_sum([factors[letter] for letter in letters], np.asarray(own))
        for letters, own in zip(modes, weights, strict=True)
    ]
    return [with_noise(rng, data.astype(dtype), noise) for data in clean], factors


def assert_standard(model, datasets):
    """True errors, and CP models in their usual form."""
    for data, own in zip(datasets, host(model.models), strict=True):
        eps = float(np.finfo(own.weights.dtype).eps)
        expected = pytest.approx(true_error(data, own), rel=1e-3, abs=100 * eps)
        assert own.report.relative_error == expected
        assert own.weights.dtype.kind == "f"
        assert (own.weights >= 0).all()
        for factor in own.factors:
            assert_allclose(np.linalg.norm(factor, axis=0), 1, rtol=100 * eps)


def assert_least(model, residuals, matrices):
    """The objective is Σ residuals², and a general solver finds nothing lower nearby."""
    edges = np.cumsum([matrix.size for matrix in matrices])[:-1]

    def flat(vector):
        parts = zip(np.split(vector, edges), matrices, strict=True)
        found = residuals(*(part.reshape(matrix.shape) for part, matrix in parts))
        return np.nan_to_num(np.concatenate([part.ravel() for part in found]))

    start = np.concatenate([matrix.ravel() for matrix in matrices])
    assert model.report.objective == pytest.approx(np.sum(flat(start) ** 2), rel=1e-6)
    lowest = 2 * least_squares(flat, start, max_nfev=6).cost
    assert model.report.objective == pytest.approx(lowest, rel=1e-5)


def scaled(cp):
    """The factors, with the weights in the last."""
    return [*cp.factors[:-1], cp.factors[-1] * cp.weights]


def test_exact_coupling_weighted_by_noise_is_least_squares():
    (X, Y), _ = plant()
    Y[::3, ::2] = np.nan
    model = tc.coupled([X, Y], 3, ["ijk", "il"], noise=[0.5, 0.02])
    first, second = model.models
    assert_array_equal(first.factors[0], second.factors[0])
    assert_standard(model, [X, Y])
    assert_least(
        model,
        lambda A, B, C, V: [(X - outer_sum([A, B, C])) / 0.5, (Y - A @ V.T) / 0.02],
        [*scaled(first), scaled(second)[1]],
    )
    total = np.sum(X**2) / 0.5**2 + np.nansum(Y**2) / 0.02**2
    assert model.report.relative_error**2 == pytest.approx(model.report.objective / total)


def test_soft_coupling_minimizes_the_posterior():
    (X, _), truth = plant()
    rng = np.random.default_rng(1)
    Y = with_noise(rng, with_noise(rng, truth["i"], 0.2) @ truth["l"].T, 0.05)
    model = tc.coupled([X, Y], 3, noise=0.01, slack=[0.01, 0.02])
    first, second = model.models
    common = (4 * first.factors[0] + second.factors[0]) / 5

    def residuals(A, B, C, D, V, common):
        A, D = unit(A), unit(D)
        fits = [(X - outer_sum([A, B, C])) / 0.01, (Y - D @ V.T) / 0.01]
        return [*fits, (A - common) / 0.01, (D - common) / 0.02]

    assert_least(model, residuals, [*scaled(first), *scaled(second), common])


@pytest.mark.parametrize("constraints", [None, "nonnegative"])
def test_slack_leads_from_exact_coupling_to_separate_fits(constraints):
    datasets, _ = plant(("ijk", "ilk"), positive=True)

    def objective(slack):
        fit = tc.coupled(datasets, 3, "ijk,ilm", slack=slack, constraints=constraints, starts=1)
        return fit.report.objective

    alone = sum(tc.cpd(data, 3, constraints=constraints).report.objective for data in datasets)
    assert objective(1e-12) == pytest.approx(objective(0), rel=1e-5)
    assert objective(1e4) == pytest.approx(alone, rel=1e-5)
    assert alone < objective({"i": 1.0}) < objective(None)


@pytest.mark.parametrize("dense", [False, True])
def test_maps_relate_samplings(dense):
    (X, Y), _ = plant()
    H = draw(np.random.default_rng(2), (9, 14)) if dense else AVERAGING
    Y = H @ Y
    Y[0, :3] = np.nan
    model = tc.coupled([X, Y], 3, maps=[None, H])
    first, second = model.models
    assert_allclose(H @ second.parameters[0]["common"], second.factors[0], atol=1e-12)
    mapped = H @ first.factors[0]
    V = np.linalg.lstsq(mapped, second.full())[0].T
    assert_least(
        model, lambda A, B, C, V: [X - outer_sum([A, B, C]), Y - H @ A @ V.T], [*scaled(first), V]
    )


@pytest.mark.parametrize(
    "maps",
    [AVERAGING, {1: AVERAGING}, {"i": AVERAGING}, {"i": [None, AVERAGING]}, {(1, "i"): AVERAGING}],
    ids=["matrix", "by data set", "by letter", "list by letter", "by pair"],
)
def test_maps_have_several_spellings_and_take_constraints(maps):
    (X, Y), truth = plant(noise=0, positive=True)
    model = tc.coupled([X, AVERAGING @ Y], 3, maps=maps, constraints="nonnegative", starts=1)
    assert model.report.relative_error < 1e-8
    assert similarity(model.models[1].factors, [AVERAGING @ truth["i"], truth["l"]]) > 0.9999
    assert all((factor >= 0).all() for own in model.models for factor in own.factors)


@pytest.mark.parametrize("starts", [1, "auto"])
def test_partial_coupling_finds_which_components_are_shared(starts):
    weights = [[1, 1, 3, 0], [1, 2, 0, 3]]
    datasets, truth = plant(("ijk", "ilk"), 4, noise=0.02, weights=weights)
    model = tc.coupled(datasets, 3, "ijk ilm", shared=2, starts=starts)
    first, second = (own.factors[0] for own in model.models)
    assert_array_equal(first[:, :2], second[:, :2])
    found = np.column_stack([first, second[:, 2]])
    assert (np.abs(np.vecdot(found.T, truth["i"].T[[1, 0, 2, 3]])) > 0.999).all()
    assert_standard(model, datasets)


def test_a_matrix_is_completed_through_its_coupling():
    (X, Y), _ = plant(noise=0, stretch=2)
    missing = np.random.default_rng(3).random(Y.shape) < 0.4
    missing[:4] = np.arange(22) > 0  # too little of these rows is left for the matrix alone
    model = tc.coupled([X, np.ma.masked_array(Y, missing)], 3)
    assert_allclose(model.full()[1], Y, atol=1e-9)


@pytest.mark.parametrize("seed", range(3))
@pytest.mark.parametrize(
    ("weights", "noise", "positive", "sparsity"),
    [
        ([[1, 1, 0], [1, 0, 1]], 0.0, False, 1e-3),
        ([[1, 1, 0], [1, 0, 1]], 0.02, True, True),
        ([[1, 0, 1, 0.3], [0, 1, 1, 0.3]], 0.1, False, [0.01, 0.02]),
    ],
)
def test_sparsity_tells_shared_from_unshared(weights, noise, positive, sparsity, seed):
    rank = len(weights[0])
    datasets, _ = plant(
        rank=rank, noise=noise, seed=seed, weights=weights, positive=positive, stretch=2
    )
    model = tc.coupled(datasets, rank, sparsity=sparsity, seed=seed)
    assert sorted(model.holds.T.tolist()) == sorted((np.transpose(weights) > 0).tolist())
    assert_standard(model, datasets)


@pytest.mark.parametrize("seed", range(4))
def test_a_spare_component_does_not_split_what_only_the_matrix_holds(seed):
    rng = np.random.default_rng(seed)
    A, B, C, V = (unit(rng.standard_normal((rows, 3))) for rows in (30, 20, 15, 25))
    exact = outer_sum([A, B, C], np.array([1, 0, 1])), A * [1, 1, 0] @ V.T
    datasets = [part + 0.004 * rng.standard_normal(part.shape) for part in exact]
    assert tc.coupled(datasets, 4, sparsity=1e-3).holds.sum(axis=1).tolist() == [2, 2]


def test_sparsity_adds_the_weights_to_the_objective():
    datasets, _ = plant()
    model = tc.coupled(datasets, 3, sparsity=0.3, noise=[1, 0.5])

    def residuals(A, B, C, V, weights):
        A, B, C, V = map(unit, (A, B, C, V))
        fits = datasets[0] - outer_sum([A, B, C], weights[0]), datasets[1] - A * weights[1] @ V.T
        return [fits[0], fits[1] / 0.5, np.sqrt(0.3 * np.abs(weights))]

    first, second = model.models
    assert_least(model, residuals, [*first.factors, second.factors[1], model.weights])


@pytest.mark.parametrize("dtype", ["float64", "complex128"])
@pytest.mark.parametrize(
    "modes", [("li", "ijk", "kl"), ("ijk", "ji"), ("ijk", "kli"), ("ij", "il")]
)
def test_any_pattern_of_letters_shares_equal_factors(modes, dtype):
    weights = np.array([[1, 2, 3], [2, -1, 1], [-1, 1, 2]])[: len(modes)]
    datasets, _ = plant(modes, noise=0, dtype=dtype, weights=weights)
    model = tc.coupled(datasets, 3, modes, starts=1)
    assert model.report.relative_error < 1e-12
    assert_standard(model, datasets)
    seen = {}
    for letters, own in zip(modes, model.models, strict=True):
        for letter, factor in zip(letters, own.factors, strict=True):
            assert_allclose(factor, seen.setdefault(letter, factor), atol=1e-12)
    assert (np.diff(np.sum(model.weights**2, axis=0)) <= 0).all()


@pytest.mark.parametrize(
    ("dtype", "scale", "noise"),
    [("float32", 1, 0), ("float32", 1e30, 0.05), ("float64", 1e-200, 0), ("float64", 1e200, 0.05)],
)
def test_errors_are_true_at_any_scale(dtype, scale, noise):
    datasets = [(data * scale).astype(dtype) for data in plant(noise=noise)[0]]
    model = tc.coupled(datasets, 3)
    assert model.weights.dtype == dtype
    assert model.report.relative_error < max(noise, 100 * np.finfo(dtype).eps)
    assert_standard(model, datasets)


def test_constraints_go_by_letter():
    datasets, truth = plant(positive=True)
    known = truth["j"] * [1, 2, 3]
    model = tc.coupled(datasets, 3, constraints={"j": Fixed(known), "l": BSpline(6)})
    assert_array_equal(model.models[0].factors[1], known)
    coefficients = model.models[1].parameters[1]["coefficients"]
    assert_allclose(BSpline(6).matrix(11) @ coefficients, model.models[1].factors[1], atol=1e-9)


@pytest.mark.parametrize("scale", [1, 1e100])
def test_a_penalty_applies_to_the_sized_factor(scale):
    datasets, _ = plant()
    model = tc.coupled([d * scale for d in datasets], 3, constraints={"l": L1(0.1 * scale)})
    sized = scaled(model.models[1])[1]
    loss = sum(own.report.objective for own in model.models)
    assert (sized == 0).any()
    assert model.report.objective == pytest.approx(loss + 0.1 * scale * np.abs(sized).sum())


def test_random_starts_reach_the_optimum_under_slack_and_a_penalty():
    datasets, _ = plant()
    options = {"slack": 0.1, "constraints": {"j": Smooth(0.01)}}
    informed = tc.coupled(datasets, 3, starts=1, **options).report.objective
    random = tc.coupled(datasets, 3, init="random", starts=4, **options).report.objective
    assert random == pytest.approx(informed, rel=1e-5)


def test_entry_weights_equal_a_change_of_noise():
    datasets, _ = plant()
    weighted = tc.coupled(datasets, 3, entry_weights=[None, np.full(11, 1e4)])
    expected = tc.coupled(datasets, 3, noise={1: 0.01}).report.objective
    assert weighted.report.objective == pytest.approx(expected, rel=1e-6)


def test_the_shared_options_work():
    datasets, _ = plant(positive=True)
    best = tc.coupled(datasets, 3, starts=5)
    assert len(best.report.starts) == 5
    assert tc.coupled(datasets, 3, init=best).report.iterations <= 3
    assert tc.coupled(datasets, 3, tol=0, max_iter=7).report.iterations == 7
    short = tc.coupled(datasets, 3, init="random", callback=lambda info: info.iteration == 2)
    assert short.report.iterations == 2
    assert_standard(short, datasets)
    resumed = tc.coupled(datasets, 3, init=short)
    assert resumed.report.objective == pytest.approx(best.report.objective, rel=1e-5)
    with pytest.warns(tc.ConvergenceWarning):
        assert not tc.coupled(datasets, 3, init="random", max_iter=2).models[0].report.converged


@pytest.mark.parametrize("dtype", ["float32", "complex128"])
def test_backends_agree(place, dtype):
    (X, Y), _ = plant(rank=2, dtype=dtype)
    datasets = [X, (AVERAGING @ Y).astype(dtype)]
    options = {"maps": AVERAGING, "starts": 1, "init": "random", "tol": 0, "max_iter": 20}
    options |= {"slack": 0.5} if dtype == "complex128" else {"shared": 1}
    model = tc.coupled(place.put(datasets), 2, **options)
    assert all(place.holds(array) for array in (model.weights, *model.models[1].factors))
    expected = tc.coupled(datasets, 2, **options).report.objective
    assert model.report.objective == pytest.approx(expected, rel=1e-3)
    assert_standard(model, datasets)


def test_labels_name_the_modes_and_reach_the_plot():
    xr, pyplot = pytest.importorskip("xarray"), pytest.importorskip("matplotlib.pyplot")
    (X, Y), _ = plant()
    samples = {"sample": np.arange(14) * 2}
    X, Y = (
        xr.DataArray(X, samples, ("sample", "em", "ex")),
        xr.DataArray(Y.T, samples, ("ppm", "sample")),
    )
    model = tc.coupled([X, Y], 3, slack={"sample": 0})
    assert model.modes == ("ijk", "li")
    assert list(model.models[1].labels) == ["ppm", "sample"]
    figure = model.plot()
    assert [axes.get_xlabel() for axes in figure.axes[:-1]] == list(model.labels)
    pyplot.close(figure)
    with pytest.raises(ValueError, match="different orders"):
        tc.coupled([X, Y[:, ::-1]], 3)


def saved_model():
    """What saved/coupled-version-1.npz holds."""
    A, B, C = (np.arange(2.0 * rows).reshape(rows, 2) for rows in (3, 2, 4))
    report = tc.Report(0.5, 2.0, True, 1, (2.0,), (2.0,), ())
    models = tc.CP([2.0, 1.0], [A, B, C], report=report), tc.CP([0.0, 3.0], [C, A])
    return tc.Coupled(models, ["ijk", "ki"], report=report)


def test_models_survive_files_pickles_and_pytrees(tmp_path):
    model = saved_model()
    replace(model, alternatives=(model,)).save(tmp_path / "model.npz")
    copies = [
        tc.load_model(Path(__file__).parent / "saved" / "coupled-version-1.npz"),
        tc.load_model(tmp_path / "model.npz").alternatives[0],
        pickle.loads(pickle.dumps(model)),
    ]
    for copy in copies:
        assert (copy.modes, copy.models[0].report) == (model.modes, model.report)
        assert copy.holds.tolist() == [[True, True], [False, True]]
        assert_array_equal(copy.full()[1], model.full()[1])
    jax = pytest.importorskip("jax")
    with jax.enable_x64():
        doubled = jax.jit(partial(jax.tree.map, lambda array: 2 * array))(model.to("jax"))
    assert doubled.modes == model.modes
    assert_allclose(doubled.full()[1], 8 * model.full()[1])


@pytest.mark.parametrize(
    ("options", "error", "message"),
    [
        ({"datasets": np.ones((2, 3, 4))}, TypeError, "list of arrays"),
        ({"datasets": [np.ones((2, 2)), np.full((2, 2), np.inf)]}, ValueError, r"\[1\].*infinity"),
        ({"modes": ["ijk"]}, ValueError, "1 entries for 2"),
        ({"modes": ["ijk", "ii"]}, ValueError, "different letter"),
        ({"modes": ["ijk", "lm"]}, ValueError, "couple nothing"),
        ({"modes": ["ijk", "ij"]}, ValueError, "'j' has different lengths"),
        ({"noise": [1, 0]}, ValueError, "above 0"),
        ({"slack": {"j": 1}}, ValueError, "key 'j'"),
        ({"slack": "loose"}, TypeError, "slack must be a real number"),
        ({"shared": 4}, ValueError, "at most the rank"),
        ({"sparsity": -1}, ValueError, "sparsity must be finite"),
        ({"maps": [None, np.ones((3, 14))]}, ValueError, "a row for each of the 14"),
        ({"maps": np.eye(14)}, ValueError, "does not tell"),
        ({"constraints": {0: "nonnegative"}}, ValueError, "use one of the letters"),
        ({"constraints": {"j": Fixed(np.ones((2, 3)))}}, ValueError, "constraints of 'j'"),
        ({"constraints": {"i": Simplex()}, "shared": 1}, ValueError, "Simplex is not supported"),
        ({"constraints": {"j": Smooth(1)}, "sparsity": 1}, ValueError, "sparsity holds columns"),
        ({"init": saved_model()}, ValueError, "init has shape"),
    ],
)
def test_bad_input_is_named(options, error, message):
    with pytest.raises(error, match=message):
        tc.coupled(**{"datasets": plant()[0], "rank": 3, **options})


@pytest.mark.parametrize("seed", range(2))
@pytest.mark.parametrize("weights", [[[1, 1, 0], [1, 0, 1]], [[1, 1, 0], [1, 1, 1]]])
def test_spare_components_leave_the_shared_ones_shared(weights, seed):
    datasets, _ = plant(noise=0.01, seed=seed, weights=weights, stretch=2)
    held = [column for column in tc.coupled(datasets, 5, sparsity=True).holds.T if column.any()]
    assert sorted(np.array(held).tolist()) == sorted((np.transpose(weights) > 0).tolist())


def test_a_clear_cut_start_is_the_only_one():
    datasets, _ = plant(stretch=2)
    report = tc.coupled(datasets, 3).report
    assert len(report.starts) == 1
    assert_allclose(report.objective, tc.coupled(datasets, 3, starts=8).report.objective, rtol=1e-6)
    unrelated = [datasets[0], plant(stretch=2, seed=1)[0][1] * 5]
    assert len(tc.coupled(unrelated, 3, tol=1e-4).report.starts) > 1
