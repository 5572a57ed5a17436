import json
import os
from dataclasses import fields, is_dataclass, replace
from datetime import date
from pathlib import Path

import numpy as np
import pytest
from numpy.testing import assert_array_equal
from support import draw

import tensorcore as tc
from tensorcore.io import load_model
from tensorcore.io.model_file import HEADER, VERSION
from tensorcore.models import Report, RowConstraint, Stage

SAVED = Path(__file__).parent / "saved"
REPORT = Report(
    relative_error=0.1,
    objective=np.inf,
    converged=True,
    iterations=2,
    history=(3.0, 1 / 3),
    starts=(1 / 3, np.nan),
    stages=(Stage("compression", "numpy", "cpu", 0.25), Stage("als", "torch", "cuda:0", 0.5, 2)),
)
LABELS = {
    "Probe µ/1": np.array(["Tyr", "色氨酸"], dtype=object),
    "day": np.array(["2024-02-29", "NaT", "2024-03-02"], dtype="datetime64[ns]"),
    "nm": np.array([250.5, 260.0]),
    "site": np.array(["Århus", "$b$"]),
    "repeat": None,
}
SHAPE = (2, 3, 2, 2, 1)


def counting(shape, dtype):
    return (np.arange(np.prod(shape)).reshape(shape) / 4 - 1).astype(dtype)


def full_cp():
    """What saved/cp-version-1.npz holds."""
    bare = tc.CP(np.float32([2, 1]), [counting((size, 2), "complex64") * 1j for size in SHAPE])
    return replace(
        bare,
        report=REPORT,
        labels=LABELS,
        alternatives=(replace(bare, report=REPORT),),
        parameters={1: {"poles": np.array([0.5 + 1j, -2]), "atoms": np.int64([3, 1])}},
        row_constraints={0: (RowConstraint("Bounded", (-np.inf, 1.0)), RowConstraint("Simplex"))},
    )


def full_tucker():
    """What saved/tucker-version-1.npz holds."""
    factors = [counting((size, 2), "float64") for size in SHAPE]
    core = np.asfortranarray(counting((2,) * 5, "float64"))
    values = (np.array([2.0, 1.0]),) * 5
    return tc.Tucker(core, factors, singular_values=values, report=REPORT, labels=LABELS)


def assert_same(found, expected):
    assert type(found) is type(expected)
    if is_dataclass(expected):
        for field in fields(expected):
            assert_same(getattr(found, field.name), getattr(expected, field.name))
    elif isinstance(expected, dict):
        assert_same(tuple(found.items()), tuple(expected.items()))
    elif isinstance(expected, tuple):
        for pair in zip(found, expected, strict=True):
            assert_same(*pair)
    else:
        assert_array_equal(found, expected, strict=True)


@pytest.fixture
def path(tmp_path):
    full_cp().save(tmp_path / "model.npz")
    return tmp_path / "model.npz"


@pytest.mark.parametrize("build", [full_cp, full_tucker])
def test_the_whole_model_comes_back_as_numpy(place, path, build):
    build().to(**place.options).save(path)
    assert_same(load_model(path), build())


@pytest.mark.parametrize(("name", "build"), [("cp", full_cp), ("tucker", full_tucker)])
def test_files_of_version_1_still_open(name, build):
    assert_same(load_model(SAVED / f"{name}-version-1.npz"), build())


@pytest.mark.parametrize(
    "values",
    [
        np.array(["a", "ü"], dtype=np.dtypes.StringDType()),
        np.array([None, 7], dtype=object),
        np.fromiter([("a", 1), ("b", 2)], dtype=object),
        np.array([b"a", b"b"]),
        np.array([1, 2], dtype="timedelta64[s]"),
    ],
    ids=lambda values: values.dtype.kind,
)
def test_unusual_labels_survive(path, values):
    tc.CP(None, [np.eye(2)] * 2, labels={"a": values, "b": None}).save(path)
    assert_same(load_model(path).labels["a"], values)


def test_other_objects_among_labels_are_kept_as_text(path):
    days = np.array([date(2024, 2, 29), date(2024, 3, 1)])
    tc.CP(None, [np.eye(2)] * 2, labels={"a": days, "b": None}).save(path)
    assert load_model(path).labels["a"].tolist() == ["2024-02-29", "2024-03-01"]


def test_numpy_alone_reads_the_file_without_pickle(path):
    with np.load(path, allow_pickle=False) as archive:
        content = dict(archive)
    assert json.loads(content[HEADER].item())["version"] == 1
    assert_array_equal(content["model.factors.1"], full_cp().factors[1])


@pytest.mark.parametrize("name", ["bare", "model.v2", "m" * 250])
def test_the_file_is_exactly_the_path_with_the_usual_permissions(tmp_path, name):
    full_cp().save(str(tmp_path / name))
    assert os.listdir(tmp_path) == [name]
    (tmp_path / "usual").touch()
    assert (tmp_path / name).stat().st_mode == (tmp_path / "usual").stat().st_mode
    assert load_model(tmp_path / name).rank == 2


def test_saving_again_keeps_permissions_and_links(path):
    path.chmod(0o640)
    link = path.with_name("latest")
    link.symlink_to(path)
    full_tucker().save(link)
    assert link.is_symlink()
    assert path.stat().st_mode & 0o777 == 0o640
    assert isinstance(load_model(path), tc.Tucker)


@pytest.mark.parametrize("failure", [OSError("disk full"), KeyboardInterrupt()], ids=repr)
def test_a_failed_save_leaves_the_old_file_and_no_litter(path, monkeypatch, failure):
    def fail(descriptor):
        raise failure

    before = path.read_bytes()
    monkeypatch.setattr(os, "fsync", fail)
    with pytest.raises(type(failure)):
        full_tucker().save(path)
    assert path.read_bytes() == before
    assert os.listdir(path.parent) == [path.name]


def test_what_cannot_be_saved_says_why(tmp_path):
    with pytest.raises(FileNotFoundError, match=r"folder does not exist.*absent"):
        full_cp().save(tmp_path / "absent" / "model.npz")
    with pytest.raises(FileExistsError, match="is a folder"):
        full_cp().save(tmp_path)
    with pytest.raises(TypeError, match=r"model\.parameters.* builtin_function"):
        replace(full_cp(), parameters={0: {"map": abs}}).save(tmp_path / "model.npz")


@pytest.mark.parametrize(
    ("old", "new", "message"),
    [
        (f'"version": {VERSION}', f'"version": {VERSION + 1}', "newer tensorcore; upgrade"),
        ('"CP"', '"Future"', "newer tensorcore.*Future"),
        ('"CP"', '"__loader__"', "unknown __loader__"),
        ('"labels"', '"colours"', "newer tensorcore.*colours"),
        ("model.weights", "absent", "damaged"),
        ("model.weights", "model.factors.0", "weights has shape"),
        ("{", "[", "Expecting"),
    ],
)
def test_headers_that_are_not_understood_are_refused(path, old, new, message):
    with np.load(path) as archive:
        content = dict(archive)
    content[HEADER] = content[HEADER].item().replace(old.encode(), new.encode())
    np.savez(path, **content)
    with pytest.raises(ValueError, match=rf"model\.npz: .*{message}"):
        load_model(path)


def test_foreign_files_are_refused(tmp_path):
    np.savez(tmp_path / "data.npz", X=np.ones(3))
    with pytest.raises(ValueError, match=r"data\.npz: it is not a saved tensorcore model"):
        load_model(tmp_path / "data.npz")
    np.save(tmp_path / "data.npy", np.ones(3))
    with pytest.raises(ValueError, match=r"data\.npy: .*another format"):
        load_model(tmp_path / "data.npy")


def test_damage_anywhere_is_refused_or_harmless(path):
    rng = np.random.default_rng(0)
    model = tc.CP(None, [draw(rng, (400, 2)), draw(rng, (3, 2))])
    model.save(path)
    whole = path.read_bytes()
    for position in rng.choice(len(whole), 150, replace=False):
        path.write_bytes(whole[:position])
        with pytest.raises(ValueError, match=r"cannot read .*model\.npz"):
            load_model(path)
        path.write_bytes(whole[:position] + bytes([whole[position] ^ 12]) + whole[position + 1 :])
        try:
            loaded = load_model(path)
        except ValueError:
            continue
        assert_same(loaded, model)


def test_a_saved_batch_of_robust_models_opens():
    batch = tc.load_model(SAVED / "cp-batch-version-1.npz")
    np.testing.assert_allclose(batch.full(), np.multiply.outer([1, 2], np.outer([1, 2], [1, 3])))
    assert [(model.loss, model.loss_parameters) for model in batch] == [("huber", (0.5,))] * 2
    assert all(report.converged for report in batch.reports)
