"""Data in blocks give the fit that they would in memory, in few passes and little memory."""

import subprocess
import sys
import tracemalloc
from functools import partial

import h5py
import numpy as np
import pytest
import xarray as xr
from support import host, outer_sum, planted, similarity, true_error, with_noise

import tensorcore as tc
from tensorcore.data.memory import check_memory_limit

LIMIT = "1MB"
X, FACTORS = planted((36, 30, 26), 3, noise=0.1)
RNG = np.random.default_rng(1)
POSITIVE = with_noise(RNG, outer_sum([np.abs(factor) for factor in FACTORS]), 0.1)
HOLES = RNG.random(X.shape) < 0.3
HOLED = np.where(HOLES, np.nan, X)


class Watched:
    """An array that can only be sliced, and remembers how."""

    def __init__(self, array, chunks=None):
        self._array, self.chunks, self.boxes, self.sizes = array, chunks, [], []
        self.shape, self.dtype = array.shape, array.dtype

    def __getitem__(self, box):
        self.boxes.append(box)
        self.sizes.append(self._array[box].size)
        return self._array[box].copy()

    @property
    def passes(self):
        return sum(self.sizes) / self._array.size


def is_streamed(model):
    return model.report.stages[0].name.startswith("survey")


def assert_same_fit(fit, data, array=None, rel=1e-5, **options):
    array = data if array is None else array
    reference = fit(array, **options)
    model = fit(data, memory_limit=4 * array.size * reference.factors[0].itemsize, **options)
    assert is_streamed(model)
    assert not is_streamed(reference)
    assert model.report.relative_error == pytest.approx(reference.report.relative_error, rel=rel)
    measured = true_error(array, model, options.get("entry_weights", 1))
    assert model.report.relative_error == pytest.approx(measured, rel=1e-3)
    assert model.factors[0].dtype == reference.factors[0].dtype
    return model


CPD, TUCKER = partial(tc.cpd, rank=3), partial(tc.tucker, ranks=3)
MLSVD = partial(tc.mlsvd, ranks=3)


def mapped(folder, array, mode="r"):
    np.save(folder / "x.npy", array)
    return np.load(folder / "x.npy", mmap_mode=mode)


@pytest.mark.parametrize("fit", [CPD, TUCKER, MLSVD], ids=["cpd", "tucker", "mlsvd"])
@pytest.mark.parametrize("kind", ["npy", "hdf5", "zarr", "dask", "netcdf", "masked"])
def test_every_kind_of_store(fit, kind, tmp_path):
    with h5py.File(tmp_path / "x.h5", "w") as file:
        if kind == "npy":
            data = mapped(tmp_path, X)
        elif kind == "hdf5":
            data = file.create_dataset("x", data=X, chunks=(7, 11, 26), compression="gzip")
        elif kind == "zarr":
            data = pytest.importorskip("zarr").create_array({}, data=X, chunks=(20, 16, 13))
        elif kind == "dask":
            data = pytest.importorskip("dask.array").from_array(X, ((5, 0, 31), 16, 26))
        elif kind == "netcdf":
            labelled = xr.DataArray(X, coords={"time": np.arange(36) / 2}, dims=["time", "y", "z"])
            labelled.to_netcdf(tmp_path / "x.nc", engine="h5netcdf")
            data = xr.open_dataarray(tmp_path / "x.nc", engine="h5netcdf")
        else:
            data = np.ma.masked_array(X, np.zeros(X.shape, bool))
        model = assert_same_fit(fit, data, X)
    assert type(model.factors[0]) is np.ndarray
    if kind == "netcdf":
        assert not data.variable._in_memory
        assert model.labels["time"][3] == 1.5
        data.close()


@pytest.mark.parametrize(
    ("stored", "view"),
    [
        (np.asfortranarray(X), lambda a: a),
        (X, lambda a: a.transpose(1, 2, 0)[::-1, 1:, ::-1]),
        (X.astype(">f8"), np.asarray),
        (X.astype("float16"), lambda a: a),
        ((100 * X).astype("int16"), lambda a: a),
        (planted((14, 13, 12, 11), 3, 0.1, dtype="complex64")[0], lambda a: a),
        (planted((200, 150), 3, 0.1)[0], lambda a: a),
        (planted((3000, 6, 5), 3, 0.1, dtype="complex128")[0], lambda a: a),
        (X * 1e200, lambda a: a),
        (X * 1e-200, lambda a: a),
    ],
    ids=[
        "fortran",
        "view",
        "swapped",
        "half",
        "integer",
        "complex",
        "matrix",
        "tall",
        "huge",
        "tiny",
    ],
)
@pytest.mark.parametrize("fit", [CPD, TUCKER], ids=["cpd", "tucker"])
def test_layouts_types_and_scales(fit, stored, view, tmp_path):
    assert_same_fit(fit, view(mapped(tmp_path, stored)), view(stored))


def test_changes_to_a_private_mapping_are_seen_and_kept(tmp_path):
    data = mapped(tmp_path, X, "c")
    data[:] = POSITIVE
    assert_same_fit(CPD, data, POSITIVE)
    assert np.array_equal(data, POSITIVE)


@pytest.mark.parametrize(
    ("data", "options"),
    [
        (HOLED, {}),
        (X, {"entry_weights": 1e9 * RNG.random((30, 1))}),
        (HOLED, {"entry_weights": RNG.random(X.shape)}),
        (np.where(HOLES, np.inf, X), {"entry_weights": ~HOLES}),
        (X, {"entry_weights": 2.0}),
        (POSITIVE, {"constraints": "nonnegative"}),
        (np.where(HOLES, np.nan, POSITIVE), {"constraints": "nonnegative", "tol": 1e-4}),
        (X, {"init": "random"}),
    ],
    ids=["holes", "broadcast", "weights", "hidden", "scalar", "nonnegative", "both", "random"],
)
@pytest.mark.parametrize("fit", [CPD, TUCKER], ids=["cpd", "tucker"])
def test_holes_weights_and_constraints(fit, data, options):
    assert_same_fit(fit, data, rel=10 * options.get("tol", 1e-5), **options)


@pytest.mark.parametrize("method", ["als", "gauss-newton", "lbfgs"])
@pytest.mark.parametrize("data", [X, HOLED], ids=["complete", "holed"])
def test_iterates_are_those_in_memory(method, data):
    start = tc.CP(np.ones(3), [factor + 0.3 for factor in FACTORS])
    fit = partial(tc.cpd, data, 3, method=method, init=start, tol=0, max_iter=3)
    assert fit(memory_limit=LIMIT).report.history == pytest.approx(fit().report.history, rel=1e-7)


def test_sizes_that_no_factor_can_take():
    weights = Watched(RNG.random(X.shape))
    fit = partial(tc.cpd, POSITIVE, 3, constraints="simplex", starts=1, tol=1e-5)
    streamed = fit(entry_weights=weights, memory_limit=LIMIT).report.relative_error
    assert streamed == pytest.approx(fit(entry_weights=weights._array).report.relative_error, 1e-2)
    assert max(weights.sizes) < X.size / 4


@pytest.mark.parametrize("ranks", [(3, 3, None), (3, None, None), (36, 3, 3)])
@pytest.mark.parametrize("fit", [tc.tucker, tc.mlsvd])
def test_whole_modes(fit, ranks):
    assert_same_fit(fit, X, ranks=ranks)


def test_a_single_factor_where_the_data_could_never_be_projected():
    data = planted((400, 40, 30), 3, 0.1)[0]
    best = np.linalg.svdvals(data.reshape(400, -1))
    error = tc.tucker(data, (3, None, None), memory_limit="2MB").report.relative_error
    assert error == pytest.approx(np.linalg.norm(best[3:]) / np.linalg.norm(best), rel=1e-5)


@pytest.mark.parametrize("bound", [0.3, 0.08, 1e-4, 1e-11])
def test_the_error_bound_holds_at_about_the_same_size(bound):
    data = X if bound > 0.01 else 1 / (1 + np.indices((60, 50, 40)).sum(axis=0))
    model = tc.mlsvd(data, max_error=bound, memory_limit=LIMIT)
    assert model.report.relative_error == pytest.approx(true_error(data, model), rel=1e-3)
    assert model.report.relative_error <= bound
    assert model.core.size <= 1.3 * tc.mlsvd(data, max_error=bound).core.size


def test_an_exact_model_is_found_and_reported_to_rounding():
    data, factors = planted(X.shape, 3)
    model = tc.cpd(data, 3, memory_limit=LIMIT)
    assert max(model.report.relative_error, true_error(data, model)) < 1e-13
    assert similarity(model.factors, factors) > 1 - 1e-12


@pytest.mark.parametrize("seed", range(2))
def test_a_component_far_weaker_than_the_noise_is_found(seed):
    data, factors = planted((90, 80, 70), 4, 0.5, seed, weights=np.array([1, 1, 0.3, 0.04]))
    model = tc.cpd(data, 4, memory_limit="8MB")
    assert similarity(model.factors, factors) > 0.95
    assert model.report.objective <= tc.cpd(data, 4).report.objective * (1 + 1e-6)


def test_every_backend_computes_on_the_blocks(place):
    data = planted((24, 10, 8), 2, 0.1)[0]
    model = tc.cpd(place.put(data), 2, memory_limit=40_000)
    assert place.holds(model.factors[0])
    assert true_error(data, model) == pytest.approx(tc.cpd(data, 2).report.relative_error)
    assert model.report.stages[-1].backend == place.backend.name
    assert "pass" in model.report.stages[-1].name
    data = data.copy()
    data[1, 2, 3] = np.nan
    options = {"memory_limit": 40_000, "tol": 0, "max_iter": 2, "starts": 1}
    model = tc.tucker(data, 2, **options, **place.options)
    assert host(model.full()) == pytest.approx(tc.tucker(data, 2, **options).full())


@pytest.mark.parametrize(("fit", "passes"), [(CPD, 4), (TUCKER, 3), (MLSVD, 3)])
def test_passes_are_few_aligned_with_chunks_and_reported(fit, passes):
    data = Watched(planted((80, 70, 60), 3, 0.1)[0], chunks=(16, 20, 25))
    stages = fit(data, memory_limit="4MB").report.stages
    assert data.passes <= passes
    assert data.passes == sum(int(s.name.split("(")[1].split()[0]) for s in stages if "(" in s.name)
    assert not np.any(np.array([[part.start for part in box] for box in data.boxes]) % data.chunks)
    assert 8 * max(data.sizes) <= 4e6 / 8


@pytest.mark.parametrize(("method", "per_iteration"), [("als", 2), ("gauss-newton", 1)])
def test_modes_and_starts_share_passes(method, per_iteration):
    data, options = Watched(X), {"init": "random", "starts": 4, "tol": 0, "max_iter": 5}
    tc.cpd(data, 3, method=method, memory_limit=LIMIT, **options)
    assert data.passes <= 2 + 5 * per_iteration


def test_an_exact_loss_shares_the_pass_of_the_gradient():
    array = planted(X.shape, 3, 0.001, dtype="float32")[0]
    data = Watched(array)
    model = tc.cpd(data, 3, memory_limit="400kB")
    assert model.report.relative_error == pytest.approx(true_error(array, model), rel=1e-3)
    assert data.passes <= 3 + model.report.iterations


def test_the_algebraic_method_works_on_the_core():
    array = planted(X.shape, 3)[0]
    data = Watched(array)
    assert true_error(array, tc.cpd(data, 3, method="algebraic", memory_limit=LIMIT)) < 1e-12
    assert data.passes <= 3  # with one to measure so small an error


@pytest.mark.parametrize("wanted", [{"ranks": 3}, {"max_error": 0.12}])
def test_a_train_is_taken_from_blocks(wanted):
    data = Watched(X)
    train = tc.tensor_train(data, memory_limit="200kB", **wanted)
    assert np.all(np.array(train.ranks) <= tc.tensor_train(X, **wanted).ranks)
    assert train.report.relative_error == pytest.approx(true_error(X, train))
    assert true_error(X, train) == pytest.approx(true_error(X, tc.tensor_train(X, 3)), rel=3e-3)
    assert 8 * max(data.sizes) <= 2e5 / 8
    with pytest.raises(ValueError, match="would read these data whole"):
        tc.tensor_train(data, method="cross", memory_limit="200kB", **wanted)


def test_data_that_fit_easily_are_fitted_in_memory(tmp_path):
    with h5py.File(tmp_path / "x.h5", "w") as file:
        for limit in (None, "1GB"):
            model = tc.cpd(file.require_dataset("x", X.shape, "f8", data=X), 3, memory_limit=limit)
            assert np.array_equal(model.weights, tc.cpd(X, 3).weights)


def test_a_resumed_fit_does_not_compress_again(tmp_path):
    first, second = Watched(X), Watched(X)
    fit = partial(tc.tucker, ranks=3, memory_limit=LIMIT, checkpoint=tmp_path / "fit.npz")
    assert fit(first).full() == pytest.approx(fit(second).full())
    assert second.passes < first.passes


def test_the_compression_of_other_data_or_ranks_is_not_resumed(tmp_path):
    for name, first, second in [
        (
            "reordered",
            partial(CPD, X, method="algebraic"),
            partial(CPD, X[::-1], method="algebraic"),
        ),
        ("wider", partial(TUCKER, X), partial(TUCKER, X, ranks=20)),
    ]:
        first(memory_limit=LIMIT, checkpoint=tmp_path / name)
        with pytest.raises(ValueError, match="belongs to another fit"):
            second(memory_limit=LIMIT, checkpoint=tmp_path / name)


@pytest.mark.parametrize(("shape", "holes"), [((130, 120, 110), True), ((3, 1000, 900), False)])
def test_allocations_stay_within_the_limit(shape, holes):
    data = planted(shape, 2, 0.1)[0]
    data[::2, ::3, ::5] = np.nan if holes else data[::2, ::3, ::5]
    tracemalloc.start()
    tc.cpd(Watched(data, chunks=shape), 2, memory_limit="10MB")
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < 10e6


@pytest.mark.skipif(sys.platform != "linux", reason="reads /proc")
def test_the_pages_of_a_mapped_file_are_given_back(tmp_path):
    np.save(tmp_path / "x.npy", planted((220, 220, 220), 2)[0])
    program = """if True:
        import sys, numpy, tensorcore
        peak = lambda: 1024 * int(open("/proc/self/status").read().split("VmHWM:")[1].split()[0])
        data, fit = numpy.load(sys.argv[1], mmap_mode="r"), tensorcore.cpd
        fit(numpy.ones((3, 3, 3)), 1)
        before = peak()
        fit(data, 2, memory_limit="40MB"), fit(data[..., ::25], 2, memory_limit="20MB")
        print(peak() - before)"""
    grown = subprocess.check_output([sys.executable, "-c", program, tmp_path / "x.npy"])
    assert int(grown) < 40e6


@pytest.mark.parametrize(
    ("given", "size"),
    [("2GB", 2e9), (" 1.5 gib", 1.5 * 2**30), ("500M", 5e8), ("1e6", 1e6), (np.int64(4096), 4096)],
)
def test_sizes_are_parsed(given, size):
    assert check_memory_limit(given) == size


@pytest.mark.parametrize("limit", ["", "GB", "2 GB each", "-1GB", "2,5GB", 2, 0, np.nan, True, [1]])
def test_a_bad_limit_is_refused(limit):
    with pytest.raises((TypeError, ValueError), match="memory_limit must be"):
        tc.mlsvd(X, 3, memory_limit=limit)


@pytest.mark.parametrize(
    ("data", "options", "message"),
    [
        (np.where(HOLES, np.inf, X), {}, "holds an infinity"),
        (X * np.nan, {}, "no observed entry"),
        (X, {"entry_weights": X}, "finite and not negative"),
        (X, {"entry_weights": HOLED**2}, "finite and not negative"),
        (X * 1e100, {"dtype": "float32"}, "too large for dtype"),
        (X * 1e-100, {"dtype": "float32"}, "too small for dtype"),
    ],
)
def test_bad_values_are_found_in_the_first_pass(data, options, message):
    with pytest.raises(ValueError, match=message):
        tc.cpd(watched := Watched(data), 3, memory_limit="100kB", **options)
    assert watched.passes == 1


def test_a_missing_slice_is_named():
    data = X.copy()
    data[:, 4] = np.nan
    with pytest.warns(UserWarning, match="in mode 1, slice 4 has no observed entry"):
        tc.cpd(data, 3, memory_limit=LIMIT)


def test_what_cannot_fit_is_refused_unread():
    data = Watched(np.broadcast_to(1.0, (3000, 3000, 3000)))
    with pytest.raises(
        ValueError, match=r"core of 3000×3000×3000 would take .* raise memory_limit"
    ):
        tc.mlsvd(data, memory_limit="1GB")
    assert data.passes == 0
    store = pytest.importorskip("zarr").zeros((1000, 1000, 1000), chunks=(100, 1000, 1000))
    with pytest.raises(ValueError, match="store smaller chunks"):
        tc.cpd(store, 3, memory_limit="1GB")


def test_a_path_gets_a_hint(tmp_path):
    with pytest.raises(TypeError, match=r"tc\.load\(path, lazy=True\)"):
        tc.cpd(tmp_path / "x.npy", 3)
