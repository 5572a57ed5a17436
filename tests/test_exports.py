import os

import numpy as np
import pandas as pd
import pytest
import xarray as xr
from numpy.testing import assert_allclose, assert_array_equal
from support import planted

import tensorcore as tc

X, _ = planted((4, 6, 5), 2, noise=0.01)
NAMES = ["=1+1", "-x", "@a, b", "Würze"]
DAYS = pd.date_range("2024-01-01", periods=6).values
DATA = xr.DataArray(X, {"sample": NAMES, "day": DAYS, "nm": np.arange(5.0) - 2})
BRIEF = {"max_iter": 3, "tol": 0, "starts": 1}
FITS = {
    "cp": lambda: tc.cpd(DATA, 2, constraints={"nm": "nonnegative"}, **BRIEF),
    "tucker": lambda: tc.mlsvd(DATA, (2, 3, 2)),
    "parafac2": lambda: tc.parafac2(DATA, 2, **BRIEF),
    "shift": lambda: tc.shift_cpd(DATA, 2, mode="day", **BRIEF),
    "block": lambda: tc.block_term(DATA, (1, 2), **BRIEF),
    "coupled": lambda: tc.coupled([DATA, DATA.isel(day=0, drop=True)], 2, **BRIEF),
    "gsvd": lambda: tc.gsvd([DATA[0].T[:, :3], DATA[:, :3, 0]]),
    "npls": lambda: tc.NPLS(2).fit(DATA, X[:, 0, :3]).model_,
    "train": lambda: tc.tensor_train(DATA, max_error=0.1),
}


@pytest.mark.filterwarnings("ignore::tensorcore.DegeneracyWarning")
@pytest.mark.parametrize("kind", FITS)
def test_labels_reach_every_file(tmp_path, kind):
    model = FITS[kind]()
    dataset = model.to_xarray()
    assert dataset["sample"].values.tolist() == NAMES
    assert_array_equal(model.factor("day")["day"], DAYS[: dataset.sizes["day"]])
    model.save(tmp_path / "m.npz")
    xr.testing.assert_identical(tc.load_model(tmp_path / "m.npz").to_xarray(), dataset)
    model.to_netcdf(tmp_path / "m.nc")
    xr.testing.assert_identical(xr.load_dataset(tmp_path / "m.nc", engine="h5netcdf"), dataset)
    model.to_csv(tmp_path / "m.csv")
    table = pd.read_csv(tmp_path / "m.csv")
    for name, array in dataset.items():
        values = table[table["array"] == name].filter(like="component").dropna(axis=1)
        assert_allclose(values.to_numpy().ravel(), array.values.ravel(), rtol=1e-12)


def test_the_data_set_stands_for_the_tensor(place):
    model = tc.mlsvd(DATA, (2, 3, 2))
    dataset = model.to(place[0].name, place[1]).to_xarray()
    columns = [f"component_{mode}" for mode in DATA.dims]
    assert_allclose(xr.dot(*dataset.values(), dim=columns), model.full(), atol=1e-12)
    assert dataset.attrs["relative_error"] == model.report.relative_error


def test_one_factor_by_name_or_number(tmp_path):
    model = FITS["cp"]()
    assert_array_equal(model.factor("sample").sel(sample="-x"), model.factors[0][1])
    model.factor(-1)[:] = 7
    assert model.factors[2].max() <= 1
    with pytest.raises(ValueError, match="the modes are sample, day, nm"):
        model.factor("colour")
    model.to_csv(tmp_path / "m.csv", "sample")
    table = pd.read_csv(tmp_path / "m.csv", index_col="sample")
    assert list(table.index) == ["'=1+1", "'-x", "'@a, b", "Würze"]
    assert_allclose(table[["component 0", "component 1"]], model.factors[0])
    model.to_csv(tmp_path / "m.csv", "nm")
    assert list(pd.read_csv(tmp_path / "m.csv")["nm"]) == [-2, -1, 0, 1, 2]


def test_ragged_profiles_are_padded():
    model = tc.Parafac2(X[0, :2, :2], (X[1, :3, :2], X[2, :5, :2]), X[3, :, :2])
    profiles = model.factor(1).values
    assert_array_equal(profiles[0, :3], model.profiles[0])
    assert np.isnan(profiles[0, 3:]).all()


def test_awkward_names_labels_and_numbers_reach_netcdf(tmp_path):
    labels = {"m/z": np.array([1, "b"], object), "component": None, "weights": np.arange(2)}
    model = tc.CP(None, [X[n, :2, :3] * (1 + 2j) for n in range(3)], labels=labels)
    model.to_netcdf(tmp_path / "m.nc")
    factor = tc.load(tmp_path / "m.nc", "factor_m per z")
    assert factor["m per z"].values.tolist() == ["1", "b"]
    assert_array_equal(factor.sel(part="imag"), model.factors[0].imag)


@pytest.mark.parametrize("export", ["to_csv", "to_netcdf"])
def test_a_failed_export_leaves_the_earlier_file(tmp_path, monkeypatch, export):
    def fail(_):
        raise OSError("disk full")

    (path := tmp_path / "out").write_text("earlier")
    monkeypatch.setattr(os, "fsync", fail)
    with pytest.raises(OSError, match="disk full"):
        getattr(FITS["tucker"](), export)(path)
    assert [file.read_text() for file in tmp_path.iterdir()] == ["earlier"]
