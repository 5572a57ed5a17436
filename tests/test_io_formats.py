import gzip
import json
import os

import h5py
import numpy as np
import pytest
import xarray as xr
import zarr
from numpy.testing import assert_allclose, assert_array_equal
from scipy.io import savemat
from test_io import X, matlab_object, save_mat73

import tensorcore as tc
from tensorcore.io import variable

DAYS = np.arange("2024-01-01", "2024-01-07", dtype="datetime64[D]").astype("datetime64[ns]")
LABELLED = xr.DataArray(
    np.where(X > 1.5, np.nan, X),
    {"sample": list("dcba"), "nm": np.arange(5) * 2.5, "day": DAYS},
    name="signal",
).assign_coords(sample_included=("sample", [True, False, True, True]))


def save_hdf5(path, data, **options):
    with h5py.File(path, "w") as file:
        file.create_dataset("run/X", data=data, **options)
        file["note"] = "text"


def save_zarr(path, data, **options):
    zarr.open_group(path, mode="w", **options).create_array("run/X", data=data)


def save_labelled_zarr(path, data):
    data.assign_coords(sample=data["sample"].astype(object)).to_zarr(path, consolidated=False)


PLAIN = {
    "a.npy": (np.save, np.memmap),
    "a.h5": (save_hdf5, h5py.Dataset),
    "a.zarr": (save_zarr, zarr.Array),
    "v2.zarr": (lambda path, data: save_zarr(path, data, zarr_format=2), zarr.Array),
    "no_suffix": (zarr.save_array, zarr.Array),
}
WITH_LABELS = {
    "classic.nc": lambda path, data: data.to_netcdf(path, engine="scipy"),
    "four.NC": lambda path, data: data.to_netcdf(path, engine="h5netcdf"),
    "group.h5": lambda path, data: data.to_netcdf(path, engine="h5netcdf", group="a/b"),
    "a.zarr": save_labelled_zarr,
}


@pytest.mark.parametrize("name", PLAIN)
def test_arrays_stay_on_the_disk_when_asked_or_too_large(tmp_path, monkeypatch, name):
    write, kind = PLAIN[name]
    write(path := tmp_path / name, X)
    assert type(tc.load(path)) is np.ndarray
    assert_array_equal(tc.load(path), X, strict=True)
    asked = tc.load(path, lazy=True)
    monkeypatch.setattr("tensorcore.io.data_file.fits_in_memory", lambda nbytes: False)
    for lazy in (asked, tc.load(path)):
        assert isinstance(lazy, kind)
        assert_array_equal(lazy[1:3], X[1:3])
    assert type(tc.load(path, lazy=False)) is np.ndarray


def test_no_machine_holds_an_exabyte():
    assert variable.fits_in_memory(2**27)
    assert not variable.fits_in_memory(2**60)


@pytest.mark.parametrize("name", WITH_LABELS)
def test_labels_gaps_and_include_lists_come_back(tmp_path, name):
    WITH_LABELS[name](path := tmp_path / name, LABELLED)
    xr.testing.assert_equal(tc.load(path), LABELLED)
    xr.testing.assert_equal(tc.load(path, included=True), LABELLED[[0, 2, 3]])
    with tc.load(path, lazy=True) as lazy:
        assert lazy.chunks is not None
        xr.testing.assert_equal(lazy.compute(), LABELLED)


def test_packed_netcdf_values_are_unpacked(tmp_path):
    packing = {"signal": {"dtype": "int16", "scale_factor": 0.001, "_FillValue": -9999}}
    LABELLED.to_netcdf(tmp_path / "a.nc", engine="h5netcdf", encoding=packing)
    assert_allclose(tc.load(tmp_path / "a.nc"), LABELLED, atol=0.001)


@pytest.mark.parametrize("share", [0.02, 0.5, 0.97])
@pytest.mark.parametrize("name", ["classic.nc", "four.NC", "group.h5"])
def test_truncated_containers_are_refused_by_name(tmp_path, name, share):
    WITH_LABELS[name](path := tmp_path / name, LABELLED)
    os.truncate(path, int(share * path.stat().st_size))
    with pytest.raises(ValueError, match=f"cannot read .*{name}: "):
        tc.load(path)


@pytest.mark.parametrize("lazy", [None, True])
@pytest.mark.parametrize("name", ["a.h5", "a.nc"])
@pytest.mark.parametrize("reach", ["link", "storage", "virtual", "unwritten"])
def test_only_what_an_hdf5_file_itself_holds_is_read(tmp_path, name, reach, lazy):
    save_hdf5(other := str(tmp_path / "other.h5"), X)
    with h5py.File(tmp_path / name, "w") as file:
        if reach == "link":
            file["X"] = h5py.ExternalLink(other, "run/X")
        elif reach == "storage":
            file.create_dataset("X", (2, 2, 2), "u1", external=[(other, 0, 8)])
        elif reach == "virtual":
            layout = h5py.VirtualLayout(X.shape, X.dtype)
            layout[:] = h5py.VirtualSource(other, "run/X", X.shape)
            file.create_virtual_dataset("X", layout)
        else:
            file.create_dataset("X", (10**5,) * 3, "f8", chunks=True)
    with pytest.raises(ValueError, match=rf"{name}: .*(other file|no dense array|only 0 bytes)"):
        tc.load(tmp_path / name, lazy=lazy)


def test_zarr_pickles_and_absurd_shapes_are_refused(tmp_path):
    zarr.save_array(path := tmp_path / "a.zarr", X, zarr_format=2)
    metadata = json.loads((path / ".zarray").read_text())
    for change, message in [
        ({"filters": [{"id": "pickle"}]}, "pickle"),
        ({"compressor": {"id": "pickle"}}, "pickle"),
        ({"shape": [10**6] * 3}, "declared as 1000000x"),
    ]:
        (path / ".zarray").write_text(json.dumps(metadata | change))
        with pytest.raises(ValueError, match=message):
            tc.load(path)


def cells(*rows):
    table = np.empty((len(rows), len(rows[0])), object)
    for index in np.ndindex(table.shape):
        table[index] = np.asarray(rows[index[0]][index[1]])
    return table


def save_objects(path, version, kind, **fields):
    if version == 5:
        nested = {k: matlab_object("tensor", **v) for k, v in fields.items() if type(v) is dict}
        return savemat(path, {"T": matlab_object(kind, **fields | nested)})
    marked = {k: v | {"class": "tensor"} if type(v) is dict else v for k, v in fields.items()}
    return save_mat73(path, {"T": {"class": kind, **marked}})


@pytest.mark.parametrize("version", [5, 7.3])
def test_a_dataset_object_keeps_its_description(tmp_path, version):
    save_objects(
        path := tmp_path / "a.mat",
        version,
        "dataset",
        data=X,
        title=cells([["Wine"]], [["Time"]], [[]]),
        label=cells([["ab", "c ", "de", "fg"], ["Code"]], [[], []], [[], []]),
        axisscale=cells([[[1, 2, 3, 4]], []], [[[9, 7, 5, 3, 1]], []], [[], []]),
        include=cells([[[1, 4]]], [[[2, 3, 4]]], [[[1, 2, 3, 4, 5, 6]]]),
    )
    data = tc.load(path)
    assert_array_equal(data, X)
    assert data.dims == ("Wine", "Time", "mode_2")
    assert data["Wine"].values.tolist() == ["ab", "c", "de", "fg"]
    assert data["Wine_axis"].values.tolist() == [1, 2, 3, 4]
    assert data["Time"].values.tolist() == [9, 7, 5, 3, 1]
    assert_array_equal(tc.load(path, included=True), X[[0, 3], 1:4])


def test_dorrit_comes_whole_with_its_include_lists(shared_data, tmp_path):
    data = tc.load(path := shared_data / "dorrit" / "dorrit.mat")
    assert data.sizes == {"Sample": 27, "Emission": 121, "Excitation": 24}
    assert_array_equal(data["Emission"], np.arange(241, 482, 2))
    assert np.flatnonzero(~data["Sample_included"].values).tolist() == [1, 2, 4, 9]
    assert tc.load(path, "Y")["Concentration"].values[1] == "Tryptophan"
    data.to_netcdf(tmp_path / "a.nc", engine="h5netcdf")
    kept = tc.load(tmp_path / "a.nc", included=True)
    assert kept.shape == (23, 116, 18)
    xr.testing.assert_equal(kept, tc.load(path, included=True))


@pytest.mark.parametrize("version", [5, 7.3])
def test_tensor_toolbox_objects_become_their_counterparts(tmp_path, version):
    path, factors = tmp_path / "a.mat", [X[0, :3, :2], X[1, :4, :2], X[2, :5, :2]]
    u = cells(*([factor] for factor in factors))
    save_objects(path, version, "ktensor", u=u, **{"lambda": np.array([[3.0], [2.0]])})
    assert_allclose(tc.load(path).full(), np.einsum("r,ir,jr,kr->ijk", [3, 2], *factors))
    save_objects(path, version, "ttensor", u=u, core={"data": (core := X[:2, :2, :2])})
    assert_allclose(tc.load(path).full(), np.einsum("abc,ia,jb,kc->ijk", core, *factors))
    subs, vals = np.array([[1.0, 2, 3], [2, 1, 1]]), np.array([[5.0], [7]])
    save_objects(path, version, "sptensor", subs=subs, vals=vals, size=np.array([[2.0, 2, 4]]))
    found = tc.load(path).to_dense()
    assert (found.shape, found[0, 1, 2], found[1, 0, 0], found.sum()) == ((2, 2, 4), 5, 7, 12)


@pytest.mark.parametrize("base", [0, 1])
@pytest.mark.parametrize("name", ["a.tns", "a.TNS.GZ"])
def test_frostt_counts_from_one_or_zero(tmp_path, name, base):
    lines = [f"{i + base}\t{j + base} {k + base} {X[i, j, k]}" for i, j, k in np.ndindex(X.shape)]
    content = "\r\n".join(["\ufeff# a comment", "", *lines, ""]).encode()
    (tmp_path / name).write_bytes(gzip.compress(content) if name.endswith("GZ") else content)
    found = tc.load(tmp_path / name)
    assert isinstance(found, tc.SparseTensor)
    assert_array_equal(found.to_dense(), X)


def test_published_tns_files_agree_with_their_text(shared_data):
    def load(name):
        return tc.load(shared_data / "formats" / f"{name}.tns")

    assert_array_equal(load("toolbox_tensor")[:, 1, 0], [4, 5, 6])
    assert load("toolbox_sptensor").to_dense()[1, 3, 1] == 7
    assert load("frostt_small").to_dense()[1, 2, 0] == 5
    assert load("frostt_small4_zeroidx").to_dense()[2, 2, 3, 1] == 5
    assert load("toolbox_ktensor").full()[0, 1, 2] == 3 * 1 * 3 * 5 + 2 * 5 * 8 * 8


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("tensor\n3\n99999 99999 99999\n1\n", "declares 999970000299999 entries, and there are 1"),
        ("sptensor\n2\n2 2\n3\n1 1 5\n", "declares 3 entries, and there are 1"),
        ("ktensor\n2\n2 2\n1\n1\nmatrix\n2\n2 1\n1\n2\n", "declares 5 entries, and there are 3"),
        ("tensor\n3\n2 2\n", "needs 3 whole numbers"),
        ("1 1 1 2.0\n1 2", "malformed"),
        ("1 1 1.5 2.0\n", "malformed.*1.5"),
        ("1 -1 1 2.0\n", "index -1"),
        ("hello\n", "begins with neither"),
    ],
)
def test_bad_tns_files_are_refused_with_the_cause(tmp_path, text, message):
    (tmp_path / "a.tns").write_text(text)
    with pytest.raises(ValueError, match=rf"a\.tns: .*{message}"):
        tc.load(tmp_path / "a.tns")


def fuzz_seed(path):
    if path.suffix == ".mat":
        content = {"X": X[:2, :2, :2] * 1j, "s": {"t": "text", "c": cells([[1.0], ["a"]])}}
        savemat(path, content | {"T": matlab_object("dataset", data=X[0, :2, :2])})
        return path.read_bytes()
    if path.suffix == ".csv":
        return b'i,"j",value\na,1,1.5\na,2,\nb,1,3\nb,2,4e1\n'
    return b"sptensor\n3\n2 2 2\n2\n1 1 1 1.5\n2 1 2 3\n"


@pytest.mark.parametrize("name", ["a.mat", "a.csv", "a.tns"])
def test_mutated_files_load_or_are_refused_by_name(tmp_path, name):
    rng, path = np.random.default_rng(0), tmp_path / name
    seed, refusals = np.frombuffer(fuzz_seed(path), np.uint8), []
    for _ in range(300):
        mutant = seed.copy()
        mutant[rng.integers(len(seed), size=2)] = rng.choice(seed), rng.integers(128)
        path.write_bytes(mutant.tobytes())
        try:
            tc.load(path)
        except ValueError as error:
            refusals.append(str(error))
    assert 30 < len(refusals) < 300
    assert all(name in message for message in refusals)


def test_a_wrong_type_code_does_not_reach_scipy(tmp_path):
    savemat(path := tmp_path / "a.mat", {"X": X})
    content = bytearray(path.read_bytes())
    content[-X.nbytes - 8] = 14
    path.write_bytes(content)
    with pytest.raises(ValueError, match="wrong type code"):
        tc.load(path)
