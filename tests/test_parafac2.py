"""PARAFAC2, against planted models, TensorLy and plain NumPy."""

import json
import pickle
from pathlib import Path

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy.io import loadmat, savemat
from support import draw, host, similarity

import tensorcore as tc
from tensorcore.cli import main
from tensorcore.constraints import L1, Bounded, BSpline, Fixed, Ridge, Smooth

LENGTHS = (14, 17, 12, 17, 15, 13, 16, 14)


def planted(lengths=LENGTHS, rank=3, seed=0, dtype="float64", mixed_signs=False):
    rng = np.random.default_rng(seed)
    size = (len(lengths), rank)
    scores = rng.standard_normal(size) if mixed_signs else rng.uniform(0.2, 1.2, size)
    mixing = np.eye(rank) + 0.3 * draw(rng, (rank, rank), dtype)
    bases = [np.linalg.qr(draw(rng, (max(n, rank), rank), dtype))[0][:n] for n in lengths]
    return tc.Parafac2(scores, [basis @ mixing for basis in bases], draw(rng, (10, rank), dtype))


def drifting_peaks(lengths=(22, 25, 22, 24, 25, 24)):
    rng = np.random.default_rng(0)
    peaks = np.exp(-0.5 * ((np.arange(20)[:, None] - [7, 12]) / 2) ** 2)
    shifts = [rng.integers(n - 19) for n in lengths]
    profiles = [
        np.pad(peaks, ((s, n - 20 - s), (0, 0))) for n, s in zip(lengths, shifts, strict=True)
    ]
    return tc.Parafac2(rng.uniform(0.2, 1.2, (len(lengths), 2)), profiles, rng.random((10, 2)))


def observed(truth, noise=0.02, missing=0.0):
    rng, slices = np.random.default_rng(1), truth.full()
    level = noise * np.abs(np.concatenate(slices)).mean()
    noisy = [x + level * draw(rng, x.shape, x.dtype) for x in slices]
    return [np.where(rng.random(x.shape) < missing, np.nan, x) for x in noisy]


def error(slices, model):
    data, fitted = (np.concatenate(host(list(x))) * np.float64(1) for x in (slices, model.full()))
    peak = np.nanmax(np.abs(data))
    return np.sqrt(
        np.nansum(np.abs((data - fitted) / peak) ** 2) / np.nansum(np.abs(data / peak) ** 2)
    )


def spread(model):
    """How much the cross-products of the slices that are long enough differ."""
    grams = np.array([p.conj().T @ p for p in host(model.profiles) if len(p) >= model.rank])
    return np.abs(grams - grams[0]).max() / np.abs(grams).max()


def assert_fits(slices, model, truth, gap=1e-10):
    assert model.lengths == truth.lengths
    assert model.report.relative_error == pytest.approx(error(slices, model), rel=1e-3)
    assert model.report.relative_error < error(slices, truth)
    assert spread(model) < gap


@pytest.mark.parametrize("seed", range(3))
def test_a_planted_model_is_found_in_standard_form(seed):
    truth = planted(seed=seed)
    model = tc.parafac2(slices := observed(truth), 3, seed=seed)
    assert_fits(slices, model, truth)
    assert similarity([model.scores, model.loadings], [truth.scores, truth.loadings]) > 0.99
    assert (model.scores > 0).all()
    assert (np.diff(np.linalg.norm(model.scores, axis=0)) < 0).all()
    assert_allclose([np.linalg.norm(f, axis=0) for f in (*model.profiles, model.loadings)], 1)
    assert_array_equal(model.loadings.argmax(axis=0), np.abs(model.loadings).argmax(axis=0))
    assert (np.diff(model.report.history) <= 0).all()


@pytest.mark.parametrize("seed", range(4))
def test_scores_of_mixed_signs_do_not_trap_the_fit(seed):
    truth = planted(seed=seed, mixed_signs=True)
    assert_fits(slices := observed(truth), tc.parafac2(slices, 3), truth)


def test_noise_does_not_choose_the_signs_of_orthogonal_profiles():
    scores, profiles, loadings = planted()
    truth = tc.Parafac2(scores, [np.linalg.qr(profile)[0] for profile in profiles], loadings)
    assert similarity([tc.parafac2(observed(truth), 3).scores], [scores]) > 0.99


def test_the_optimum_is_that_of_tensorly():
    from tensorly.decomposition import parafac2

    slices = observed(planted(rank=2), noise=0.1)
    _, errors = parafac2(slices, 2, init="svd", random_state=0, return_errors=True)
    assert tc.parafac2(slices, 2).report.relative_error == pytest.approx(errors[-1], rel=1e-4)


@pytest.mark.parametrize(
    ("dtype", "scale", "bound"),
    [
        ("float64", 1, 1e-12),
        ("float64", 1e-200, 1e-12),
        ("float32", 1e30, 1e-5),
        ("complex128", 1e100, 1e-12),
    ],
)
def test_exact_data_are_fitted_to_rounding(dtype, scale, bound):
    slices = [(scale * x).astype(dtype) for x in planted(dtype=dtype).full()]
    model = tc.parafac2(slices, 3)
    assert model.scores.dtype == model.profiles[0].dtype == dtype
    assert error(slices, model) < bound
    assert model.report.relative_error < bound


def test_slices_may_be_shorter_than_the_rank():
    truth = planted((*LENGTHS, 2, 1))
    assert_fits(slices := observed(truth), tc.parafac2(slices, 3), truth)


@pytest.mark.parametrize("dtype", ["float64", "complex128"])
def test_missing_entries_are_completed(dtype):
    truth = planted(rank=2, dtype=dtype)
    model = tc.parafac2(slices := observed(truth, missing=0.25), 2)
    assert_fits(slices, model, truth)
    assert error(truth.full(), model) < 0.03


def test_an_empty_slice_is_named():
    slices = observed(planted(rank=2))
    slices[2][:] = np.nan
    with pytest.warns(UserWarning, match="slice 2 has no observed entry"):
        assert tc.parafac2(slices, 2, starts=1).report.relative_error < 0.02


@pytest.mark.parametrize("missing", [0, 0.2])
def test_nonnegative_profiles_keep_their_cross_product(missing):
    truth = drifting_peaks()
    slices = observed(truth, noise=0.05, missing=missing)
    model = tc.parafac2(slices, 2, constraints="nonnegative")
    assert_fits(slices, model, truth, gap=1e-4)
    assert min(part.min() for part in (model.scores, model.loadings, *model.profiles)) >= 0
    resumed = tc.parafac2(slices, 2, constraints="nonnegative", init=model)
    assert resumed.report.relative_error == pytest.approx(model.report.relative_error, rel=1e-3)


def test_shapes_hold_for_each_slice_at_its_own_length():
    truth = drifting_peaks()
    slices = observed(truth, noise=0.05)
    model = tc.parafac2(slices, 2, constraints={1: ["nonnegative", "unimodal"]})
    assert_fits(slices, model, truth, gap=1e-4)
    for column in (column for profile in model.profiles for column in profile.T):
        steps, peak = np.diff(column), column.argmax()
        assert (steps[:peak] >= 0).all()
        assert (steps[peak:] <= 0).all()
    for profile in tc.parafac2(slices, 2, constraints={1: BSpline(12)}, starts=1).profiles:
        basis = BSpline(12).matrix(len(profile))
        assert_allclose(basis @ np.linalg.lstsq(basis, profile)[0], profile, atol=1e-10)


def test_fixed_loadings_keep_their_order_and_scale():
    truth = planted()
    slices = [1e40 * x for x in observed(truth)]
    model = tc.parafac2(slices, 3, constraints={0: "nonnegative", 2: Fixed(truth.loadings)})
    assert_allclose(model.loadings, truth.loadings)
    assert error(slices, model) < 0.02


def test_the_objective_includes_the_penalty():
    slices = observed(drifting_peaks())
    norm = np.sum(np.concatenate(slices) ** 2)
    sparse = tc.parafac2(slices, 2, constraints={0: L1(0.1)})
    expected = error(slices, sparse) ** 2 * norm + 0.1 * np.abs(sparse.scores).sum()
    assert sparse.report.objective == pytest.approx(expected, rel=1e-6)
    ridged = tc.parafac2(slices, 2, constraints=Ridge(0.01), starts=1)
    sizes = np.linalg.norm(ridged.scores, axis=0) * np.sqrt(len(slices))
    expected = error(slices, ridged) ** 2 * norm + 0.03 * np.sum(sizes ** (2 / 3))
    assert ridged.report.objective == pytest.approx(expected, rel=1e-3)


def test_smoothing_smooths_the_profiles():
    slices = observed(drifting_peaks(), noise=0.3)
    rough, smooth = (
        np.sum(np.diff(tc.parafac2(slices, 2, constraints=c, starts=1).profiles[0], 2, 0) ** 2)
        for c in (None, {1: Smooth(0.1)})
    )
    assert smooth < rough / 2


@pytest.mark.parametrize("constraints", [None, "nonnegative"])
def test_every_backend_gives_the_same_fit(place, constraints):
    slices = observed(drifting_peaks((22, 24, 22, 24)), missing=0.1 * bool(constraints))
    options = {"constraints": constraints, "starts": 1, "tol": 0, "max_iter": 10}
    expected = tc.parafac2(slices, 2, **options)
    model = tc.parafac2(place.put(slices), 2, **options)
    assert model.report.iterations == 10
    assert all(map(place.holds, (model.scores, model.loadings, *model.profiles, *model.full())))
    assert_allclose(np.concatenate(host(model.full())), np.concatenate(expected.full()), atol=1e-7)


def test_every_backend_searches_and_transforms(place):
    truth = planted((9,) * 5, rank=2)
    slices = np.array(observed(truth, missing=0 if place.backend.compiles else 0.05), "float32")
    model = tc.parafac2(place.put(slices), 2, starts=2)
    assert error(slices, model) < error(slices, truth)
    assert_allclose(host(model.transform(place.put(slices))), host(model.scores), rtol=0.01)


@pytest.mark.parametrize(
    "options", [{}, {"mixed_signs": True}, {"dtype": "complex128"}, {"rank": 6}], ids=str
)
def test_new_slices_get_their_planted_scores(options):
    truth = planted((*LENGTHS, 30, 8, 11), **options)
    known = tc.Parafac2(truth.scores[:8], truth.profiles[:8], truth.loadings)
    scores = known.transform(truth.full()[8:])
    assert_allclose(np.abs(scores), np.abs(truth.scores[8:]), atol=1e-6)


@pytest.mark.parametrize("constraints", [None, {0: "nonnegative"}, {0: Bounded(0, 1)}])
def test_the_fitted_slices_get_the_fitted_scores(constraints):
    slices = observed(planted(rank=2), missing=0.1)
    model = tc.parafac2(slices, 2, constraints=constraints)
    assert_allclose(model.transform(slices), model.scores, rtol=2e-3)


def test_a_callback_sees_models_and_can_stop():
    slices, seen = observed(planted()), []
    norm = np.sum(np.concatenate(slices) ** 2)

    def watch(info):
        seen.append(info.objective / (norm * error(slices, info.model()) ** 2))
        return info.iteration == 4

    assert tc.parafac2(slices, 3, callback=watch).report.iterations == 4
    assert_allclose(seen, 1, rtol=1e-6)
    with pytest.warns(tc.ConvergenceWarning):
        tc.parafac2(slices, 3, max_iter=2)


def test_labels_reach_the_model_its_file_and_its_plot(tmp_path):
    import xarray
    from matplotlib import pyplot

    values, nm = np.array(observed(drifting_peaks((22,) * 4))), np.arange(200, 300, 10)
    data = xarray.DataArray(values, {"nm": nm}, ("run", "time", "nm"))
    model = tc.parafac2(data, 2, constraints={"run": "nonnegative"}, starts=1)
    model.save(tmp_path / "model.npz")
    for copy in (tc.load_model(tmp_path / "model.npz"), pickle.loads(pickle.dumps(model))):
        assert_array_equal(copy.full(), model.full())
        assert_array_equal(copy.labels["nm"], nm)
        assert (copy.report, copy.score_constraints) == (model.report, model.score_constraints)
    figure = model.plot()
    drawn = [(axes.get_xlabel(), len(axes.lines)) for axes in figure.axes]
    pyplot.close(figure)
    assert drawn == [("run", 2), ("time", 8), ("nm", 2)]
    assert list(tc.parafac2(list(data), 2, starts=1).labels) == ["slice", "time", "nm"]
    with pytest.raises(ValueError, match="column labels"):
        model.transform(data.assign_coords(nm=nm + 1))


def test_a_model_is_a_pytree():
    jax = pytest.importorskip("jax")
    model = jax.tree.map(np.float32, planted((4, 5)))
    assert_allclose(jax.jit(tc.Parafac2.full)(model.to("jax"))[1], model.full()[1], atol=1e-5)


def test_a_file_of_version_1_loads():
    model = tc.load_model(Path(__file__).parent / "saved" / "parafac2-version-1.npz")
    assert_array_equal(model.full()[0], [[1, 0, 1], [0, 2, 2]])
    assert_array_equal(model.full()[1], [[0, 4, 4], [0, 0, 0], [3, 0, 3]])
    assert model.score_constraints == (("Nonnegative", ()),)


@pytest.mark.parametrize(
    ("slices", "options", "message"),
    [
        ([], {}, "slices is empty"),
        (np.ones((4, 4)), {}, "3 modes"),
        ([np.ones(4)], {}, r"slices\[0\] must be a matrix"),
        ([np.ones((4, 3)), np.ones((4, 2))], {}, r"slices\[1\] has 2 columns"),
        ([np.ones((1, 3))], {}, "rank must be at most the 1 rows"),
        ([np.full((4, 3), np.inf)], {}, "infinity"),
        (np.ones((2, 4, 3)), {"constraints": "simplex"}, "profiles cannot be"),
        (np.ones((2, 4, 3)), {"init": planted()}, "init has shape"),
    ],
)
def test_bad_input_is_explained(slices, options, message):
    with pytest.raises(ValueError, match=message):
        tc.parafac2(slices, 2, **options)


@pytest.mark.parametrize("name", ["runs.npz", "runs.mat"])
def test_the_command_reads_ragged_slices(name, tmp_path, capsys):
    truth = planted(tuple(range(5, 17)), rank=2)
    slices, path, saved = observed(truth), tmp_path / name, tmp_path / "model.npz"
    if name.endswith("npz"):
        np.savez(path, *slices, y=np.ones((12, 2)))
    else:
        savemat(path, {"study": {"runs": np.fromiter(slices, object)}})
    assert main(["parafac2", str(path), "--rank", "2", "--json", "-o", str(saved)]) == 0
    assert json.loads(capsys.readouterr().out)["lengths"] == list(truth.lengths)
    assert_fits(slices, tc.load_model(saved), truth)


def test_cells_of_matlab_7_3_are_read(tmp_path):
    import h5py

    slices, path = planted((4, 6)).full(), tmp_path / "runs.mat"
    with h5py.File(path, "w", userblock_size=512) as file:
        cells = [file.create_dataset(f"#refs#/{k}", data=x.T) for k, x in enumerate(slices)]
        runs = file.create_dataset("runs", data=[[c.ref for c in cells]], dtype=h5py.ref_dtype)
        for node in (*cells, runs):
            node.attrs["MATLAB_class"] = "cell" if node is runs else "double"
    with path.open("r+b") as stream:
        stream.write(b"MATLAB 7.3 MAT-file".ljust(124) + b"\x00\x02IM")
    assert_array_equal(np.concatenate(tc.io.load_slices(path)), np.concatenate(slices))


@pytest.mark.filterwarnings("ignore::tensorcore.DegeneracyWarning")
@pytest.mark.parametrize(("rank", "bound"), [(2, 0.0428), (3, 0.0152)])
def test_drifting_chromatograms_fit(shared_data, rank, bound):
    data = np.load(shared_data / "hplc" / "solidago.npz")["X"][:, 525:630]
    assert max(error(data, tc.parafac2(data, rank, seed=seed)) for seed in range(3)) <= bound


@pytest.mark.filterwarnings("ignore::tensorcore.DegeneracyWarning")
def test_the_etch_batches_fit_with_the_short_one(shared_data):
    content = loadmat(shared_data / "etch" / "MACHINE_Data.mat", simplify_cells=True)
    batches = content["LAMDATA"]["calibration"][50:62]
    model = tc.parafac2(batches, 4, starts=1)
    assert model.profiles[5].shape == (3, 4)
    assert model.report.relative_error == pytest.approx(error(batches, model), rel=1e-3)
    assert model.report.relative_error < 0.0125


@pytest.mark.parametrize("seed", range(2))
def test_a_short_slice_does_not_spoil_a_nonnegative_fit(seed):
    rng = np.random.default_rng(seed)
    spectra, times = rng.random((7, 3)), np.arange(50)[:, None] - np.array([15, 23, 31])
    peaks = (np.exp(-0.5 * ((times - rng.uniform(-4, 4)) / 3) ** 2) for _ in range(8))
    runs = [(peak * (rng.random(3) + 0.3)) @ spectra.T for peak in peaks]
    runs = [run + 0.003 * rng.standard_normal(run.shape) for run in runs]
    model = tc.parafac2([*runs, runs[0][20:22]], 3, constraints="nonnegative")
    assert model.report.relative_error < 0.01
