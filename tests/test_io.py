import os
import struct
import zipfile

import h5py
import numpy as np
import pytest
from numpy.testing import assert_array_equal
from scipy.io import savemat
from scipy.io.matlab import MatlabObject
from support import draw

import tensorcore as tc
from tensorcore.io import load

X = draw(np.random.default_rng(0), (4, 5, 6))


def save_mat73(path, content):
    """Lay out arrays, and dicts as structs or as objects of their "class", as MATLAB does."""
    with h5py.File(path, "w", userblock_size=512) as file:
        fill_group(file, content)
    with open(path, "r+b") as stream:
        stream.write(b"MATLAB 7.3 MAT-file".ljust(124) + b"\x00\x02IM")


def fill_group(group, content):
    for name, value in content.items():
        if isinstance(value, dict):
            node, kind = group.create_group(name), value.get("class", "struct")
            fill_group(node, {field: item for field, item in value.items() if field != "class"})
        elif isinstance(value, str):
            node, kind = group.create_dataset(name, data=np.uint16([[*value.encode()]]).T), "char"
        elif value.dtype == object:
            node, kind = group.create_dataset(name, data=references(group.file, value).T), "cell"
        elif value.dtype.kind == "U":
            codes = np.uint16([[*row.encode()] for row in value])
            node, kind = group.create_dataset(name, data=codes.T), "char"
        else:
            if np.iscomplexobj(value):
                value = np.rec.fromarrays([value.real, value.imag], names="real,imag")
            node, kind = group.create_dataset(name, data=value.T, compression="gzip"), "double"
        node.attrs["MATLAB_class"] = np.bytes_(kind)


def references(file, cells):
    store = file.require_group("#refs#")
    content = {str(len(store) + n): cell for n, cell in enumerate(cells.flat)}
    fill_group(store, content)
    return np.array([store[name].ref for name in content], h5py.ref_dtype).reshape(cells.shape)


def matlab_object(kind, **content):
    record = np.empty((1, 1), [(field, object) for field in content])
    record[0, 0] = tuple(content.values())
    return MatlabObject(record, kind)


MATLAB_WRITERS = {
    "v5.mat": savemat,
    "v7.mat": lambda path, content: savemat(path, content, do_compression=True),
    "v73.mat": save_mat73,
}
WRITERS = {
    "plain.npz": lambda path, content: np.savez(path, **content),
    "compressed.npz": lambda path, content: np.savez_compressed(path, **content),
    **MATLAB_WRITERS,
}
ALL_WRITERS = {
    "one.npy": lambda path, content: np.save(path, content["X"]),
    "v4.mat": lambda path, content: savemat(
        path,
        {"DimX": np.uint8([content["X"].shape]), "X": content["X"].reshape(4, -1, order="F")},
        format="4",
    ),
    **WRITERS,
}


@pytest.fixture
def write(tmp_path):
    def write(name, **content):
        ALL_WRITERS[name](tmp_path / name, content)
        return tmp_path / name

    return write


@pytest.mark.parametrize("dtype", ["float32", "float64", "complex128", "uint16"])
@pytest.mark.parametrize("name", ALL_WRITERS)
def test_every_format_gives_back_the_array(write, name, dtype):
    saved = np.abs(9 * X).astype(dtype) * (1 + 1j if dtype == "complex128" else 1)
    path = write(name, X=saved, y=np.ones((4, 2)), note="text")
    loaded = load(path.rename(path.with_suffix(path.suffix.upper())))
    assert type(loaded) is np.ndarray
    assert_array_equal(loaded, saved, strict=True)


def test_big_endian_data_come_back_native(write):
    assert_array_equal(load(write("one.npy", X=X.astype(">f8"))), X, strict=True)


@pytest.mark.parametrize("name", WRITERS)
def test_the_only_matrix_is_taken_where_nothing_is_multiway(write, name):
    assert_array_equal(load(write(name, M=X[0], axis=np.ones((1, 6)))), X[0])


@pytest.mark.parametrize("name", WRITERS)
def test_several_candidates_are_listed_and_chosen_by_name(write, name):
    path = write(name, A=X, B=X[:2], y=X[0])
    with pytest.raises(ValueError, match=rf"{name}: .* A \(4x5x6\), B \(2x5x6\)$"):
        load(path)
    with pytest.raises(ValueError, match=r"no numeric array named 'C', only .* y \(5x6\)"):
        load(path, "C")
    assert_array_equal(load(path, "B"), X[:2])
    assert_array_equal(load(path, name="y"), X[0])


@pytest.mark.parametrize("name", MATLAB_WRITERS)
def test_fields_of_structs_are_found(write, name):
    path = write(name, study={"raw": {"X": X}, "y": X[0], "note": "text"})
    assert_array_equal(load(path), X)
    assert_array_equal(load(path, "study.y"), X[0])


@pytest.mark.parametrize("kind", ["tensor", "dataset"])
def test_toolbox_objects_stand_for_their_data(write, kind):
    assert_array_equal(load(write("v5.mat", T=matlab_object(kind, data=X, other=X)), "T"), X)
    assert_array_equal(load(write("v73.mat", T={"class": kind, "data": X, "other": X}), "T"), X)


def test_the_parts_of_other_objects_are_not_mistaken_for_data(write):
    sparse = write("v5.mat", S=matlab_object("sptensor", subs=np.ones((7, 3))))
    for path in (sparse, write("v73.mat", S={"class": "sptensor", "subs": np.ones((7, 3))})):
        with pytest.raises(ValueError, match="no dense array"):
            load(path)


@pytest.mark.parametrize("name", MATLAB_WRITERS)
def test_dimx_must_fit_its_matrix(write, name):
    path = write(name, X=np.ones((4, 30)), DimX=np.uint8([[4, 200, 6]]))
    with pytest.raises(ValueError, match="DimX says 4x200x6, but X is 4x30"):
        load(path)


def test_the_three_amino_files_hold_one_array(shared_data):
    plain = load(shared_data / "amino" / "claus.mat")
    assert plain.shape == (5, 201, 61)
    for name in ("amino.mat", "aminoacids.mat"):
        assert_array_equal(load(shared_data / "amino" / name), plain, strict=True)


@pytest.mark.parametrize(
    ("file", "name", "shape"),
    [
        ("bread/brod.mat", None, (10, 11, 8)),
        ("dorrit/dorrit.mat", None, (27, 121, 24)),
        ("dorrit/dorrit.mat", "Y", (27, 4)),
        ("fia/fia.mat", None, (12, 100, 89)),
        ("formats/matlab_v73.mat", None, (3, 1, 4, 2)),
        ("hplc/solidago.npz", None, (4, 1301, 60)),
        ("taxi/tensor.mat", None, (30, 30, 1464)),
    ],
)
def test_real_files_have_their_published_shapes(shared_data, file, name, shape):
    assert load(shared_data / file, name).shape == shape


class MakesFolderWhenUnpickled:
    def __init__(self, path):
        self.path = str(path)

    def __reduce__(self):
        return os.mkdir, (self.path,)


def test_nothing_is_unpickled(write, tmp_path):
    pickled = np.array([MakesFolderWhenUnpickled(tmp_path / "unpickled")])
    with pytest.raises(ValueError, match="type object, not numbers"):
        load(write("one.npy", X=pickled))
    assert_array_equal(load(write("plain.npz", X=X, extra=pickled)), X)
    with pytest.raises(ValueError, match="no numeric array named 'extra'"):
        load(tmp_path / "plain.npz", "extra")
    assert not (tmp_path / "unpickled").exists()


@pytest.mark.parametrize("share", [0, 0.02, 0.1, 0.5, 0.99])
@pytest.mark.parametrize("name", ALL_WRITERS)
def test_truncated_files_are_refused_by_name(write, name, share):
    path = write(name, X=X)
    os.truncate(path, int(share * path.stat().st_size))
    with pytest.raises(ValueError, match=f"cannot read .*{name}: "):
        load(path)


@pytest.mark.parametrize("suffix", [".npy", ".npz", ".mat", ".txt", ""])
def test_text_is_refused_under_any_name(tmp_path, suffix):
    path = tmp_path / f"table{suffix}"
    path.write_text("1,2,3\n" * 100)
    with pytest.raises(ValueError, match=r"table.*(format|must end in one of \.npy)"):
        load(path)


def test_absurd_numpy_headers_are_refused_unread(tmp_path):
    header = {"descr": "<f8", "fortran_order": False, "shape": (10**6,) * 3}
    with open(tmp_path / "huge.npy", "wb") as stream:
        np.lib.format.write_array_header_1_0(stream, header)
    with zipfile.ZipFile(tmp_path / "huge.npz", "w") as archive:
        archive.write(tmp_path / "huge.npy", "X.npy")
    for name in ("huge.npy", "huge.npz"):
        with pytest.raises(ValueError, match=f"{name}: .*1000000x1000000x1000000 .* there are 0"):
            load(tmp_path / name)


def test_absurd_matlab_headers_are_refused_unread(write, tmp_path):
    (tmp_path / "v4.mat").write_bytes(struct.pack("<5i", 0, 10**8, 10**8, 0, 2) + b"X\0")
    with pytest.raises(ValueError, match=r"v4\.mat: it declares more than fits in memory"):
        load(tmp_path / "v4.mat")
    with h5py.File(write("v73.mat"), "r+") as file:
        file.create_dataset("X", (2000,) * 3, "f8", chunks=True).attrs["MATLAB_class"] = "double"
    with pytest.raises(ValueError, match="X is declared as 2000x2000x2000"):
        load(tmp_path / "v73.mat")


def test_a_saved_model_is_not_taken_for_data(tmp_path):
    tc.Tucker(X, [np.eye(size) for size in X.shape]).save(tmp_path / "model.npz")
    with pytest.raises(ValueError, match="load_model"):
        load(tmp_path / "model.npz")


def test_wrong_arguments_are_named(tmp_path):
    with pytest.raises(FileNotFoundError, match=r"absent\.mat"):
        load(tmp_path / "absent.mat")
    with pytest.raises(TypeError, match="path must be"):
        load(X)
    with pytest.raises(TypeError, match="name must be"):
        load("data.mat", 0)
