"""Instruments' files, as they are written and as people save them."""

import random
import subprocess
import sys

import numpy as np
import pytest
from eem_support import (
    EMISSION,
    EXCITATION,
    aqualog,
    cary,
    fluorescence,
    hitachi,
    labelled,
    lines,
    plain,
    shimadzu,
    water,
    write,
)

from tensorcore import eem

VALUES = (fluorescence() + water()).round(4)
FORMS = {
    "plain": plain(VALUES),
    "transposed": plain(VALUES.T, EXCITATION, EMISSION),
    "descending": plain(VALUES[::-1, ::-1], EMISSION[::-1], EXCITATION[::-1]),
    "decimal commas": plain(VALUES, separator=";").replace(".", ","),
    "spaces": plain(VALUES, separator=" "),
    "no corner": plain(VALUES)[1:],
    "zero corner": plain(VALUES, corner="0"),
    "labels": plain(VALUES, columns=[f"Ex_{x:g}" for x in EXCITATION], corner="Em"),
    "title and remark": "\ufeffLake 12, June\n\n" + plain(VALUES, corner="nm") + "\nchecked\n",
    "margin": "".join(f",{line},,\n" for line in plain(VALUES).splitlines()),
    "headerless": lines(np.c_[EMISSION, VALUES]),
    "cary": cary(VALUES),
    "cary in French": cary(VALUES).replace(",", ";").replace(".", ","),
    "hitachi": hitachi(VALUES),
    "aqualog": aqualog(VALUES),
    "aqualog with units": aqualog(VALUES, "Sample - Blank", "nm\t\t\nNormalized by 75.3\t\t\n"),
    "shimadzu": shimadzu(VALUES),
}


def read_text(folder, text, **options):
    return eem.read(write(folder, {"a.csv": text}) / "a.csv", **options)


def test_the_import_stays_light():
    code = "import sys, tensorcore as tc; tc.preprocess.center; assert 'xarray' not in sys.modules"
    subprocess.run([sys.executable, "-c", code + "; tc.eem.read"], check=True)


@pytest.mark.parametrize("form", FORMS)
def test_every_form_gives_the_same_array(tmp_path, form):
    assert read_text(tmp_path, FORMS[form], excitation=EXCITATION).equals(labelled(a=VALUES))


@pytest.mark.parametrize(
    ("name", "skip", "count"),
    [
        ("aqualog/sample4.dat", 3, 250),
        ("fluoromax/f1.dat", 1, 116),
        ("fluoromax/f2.dat", 1, 116),
        ("hitachi/hitachi1.TXT", 37, 176),
        ("plain/eems/d423sf.csv", 1, 104),
    ],
)
def test_real_grids_match_their_text(shared_data, name, skip, count):
    path, separator = shared_data / "eem" / name, "," if name.endswith("csv") else "\t"
    body = np.loadtxt(path, delimiter=separator, skiprows=skip)
    header = path.read_text().splitlines()[36 if skip == 37 else 0].split(separator)[1:]
    found = eem.read(path)
    assert found.shape == (1, count, len(header))
    assert found.indexes["excitation"].is_monotonic_increasing
    np.testing.assert_array_equal(found["emission"], body[:, 0])
    np.testing.assert_array_equal(found.sel(excitation=np.array(header, float))[0], body[:, 1:])


def test_real_scans_match_their_text(shared_data):
    found = eem.read(shared_data / "eem/cary")
    assert list(found["sample"]) == ["nano", "sample1", "sample2", "sample3"]
    np.testing.assert_array_equal(found["excitation"], np.arange(220, 451, 5))
    for name in found["sample"].values:
        path = shared_data / f"eem/cary/{name}.csv"
        body = np.loadtxt(path, delimiter=",", skiprows=2, max_rows=186, usecols=range(94))
        np.testing.assert_array_equal(found.sel(sample=name), body[:, 1::2])
        np.testing.assert_allclose(found["emission"], body[:, 0], atol=0.2)
    path = shared_data / "eem/shimadzu/shimadzu.TXT"
    scans = eem.read(path, excitation=range(230, 451, 5))[0]
    np.testing.assert_array_equal(scans.T.values.ravel(), np.loadtxt(path)[:, 1])


def test_real_matrices_are_recognized_when_transposed(shared_data, tmp_path):
    for name in ("aqualog", "cary", "fluoromax", "hitachi", "plain"):
        for matrix in eem.read(shared_data / "eem" / name):
            text = plain(matrix.T.values, matrix["excitation"].values, matrix["emission"].values)
            np.testing.assert_array_equal(read_text(tmp_path, text)[0], matrix)


def test_orientation_follows_the_signal_or_is_asked_for(tmp_path):
    axis = np.arange(250.0, 500, 5)
    noise = np.random.default_rng(0).standard_normal((50, 50))
    signal = noise + 40 * np.tril(np.abs(noise), -6)
    for values in (signal, signal.T):
        np.testing.assert_array_equal(read_text(tmp_path, plain(values, axis, axis))[0], signal)
    with pytest.raises(ValueError, match=r"a\.csv are emission or excitation"):
        read_text(tmp_path, plain(noise, axis, axis))
    np.testing.assert_array_equal(eem.read(tmp_path, rows="excitation")[0], noise.T)
    write(tmp_path, {"b.csv": plain(signal.T, axis, axis)})
    np.testing.assert_array_equal(eem.read(tmp_path)[0], noise.T)


def test_a_mixed_folder_with_jitter(tmp_path):
    files = {
        "s10.csv": plain(VALUES, EMISSION + 0.3),
        "s2.csv": plain(2 * VALUES),
        "blank.csv": plain(water(), EMISSION - 0.2),
        "s2_abs.csv": "nm,A\n300,0.2\n250,0.4\n",
        "notes.txt": "Measured in June.\n",
        "samples.csv": "id,site\n301,lake\n302,river\n",
        "photo.png": "\0",
        "._s2.csv": "\0",
    }
    found = eem.read(write(tmp_path, files))
    assert found.equals(labelled(blank=water(), s2=2 * VALUES, s10=VALUES))
    assert set(found.attrs["skipped"]) == {"s2_abs.csv", "notes.txt", "samples.csv", "photo.png"}
    assert eem.read_absorbance(tmp_path).to_pandas().to_dict("index") == {
        "s2_abs": {250: 0.4, 300: 0.2}
    }


def test_other_wavelengths_are_refused_or_interpolated(tmp_path):
    ramp = np.add.outer(EMISSION, EXCITATION)
    files = {"a.csv": plain(ramp), "b.csv": plain(ramp), "c.csv": plain(ramp + 2, EMISSION + 2)}
    with pytest.raises(ValueError, match=r"c\.csv has other emission"):
        eem.read(write(tmp_path, files))
    found = eem.read(tmp_path, regrid=True)
    assert found[2, 0].isnull().all()
    np.testing.assert_allclose(found[2, 1:], ramp[1:])


def test_saturated_and_unmeasured_cells(tmp_path):
    unmeasured = EMISSION[:, None] < EXCITATION
    values = np.where(unmeasured, 0, np.minimum(VALUES, 45))
    values[-10, -1] = 0  # a true reading
    for options, marked in [
        ({}, np.zeros_like(unmeasured)),
        ({"saturated": 40}, values >= 40),
        ({"saturated": True}, values == 45),
        ({"unmeasured": 0}, values == 0),
        ({"unmeasured": True}, unmeasured),
    ]:
        found = read_text(tmp_path, plain(values), **options)[0]
        np.testing.assert_array_equal(found, np.where(marked, np.nan, values))
    found = read_text(tmp_path, plain(values).replace(",45.0", ",OVER"))[0]
    np.testing.assert_array_equal(found.isnull(), values == 45)


@pytest.mark.parametrize(
    "text",
    [
        "Wavelength;a;b\n300;0,2;0,1\n250;0,4;0,3\n",
        "sample,250,300\na,0.4,0.2\nb,0.3,0.1\n",
        "a,,b,,\nnm,Abs,nm,Abs,\n300,0.2,300,0.1,\n250,0.4,250,0.3,\n",
    ],
)
def test_tables_of_absorbance(tmp_path, text):
    found = eem.read_absorbance(write(tmp_path, {"x.csv": text}) / "x.csv")
    assert found.to_pandas().to_dict() == {250: {"a": 0.4, "b": 0.3}, 300: {"a": 0.2, "b": 0.1}}


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ("", "empty"),
        ("300,1\n" * 600_000, "limit"),
        (plain(VALUES)[:-40], "truncated"),
        (plain(VALUES)[:40], "truncated"),
        (cary(VALUES)[:5000], "truncated"),
        (cary(VALUES)[:60], "truncated"),
        (hitachi(VALUES).rpartition("\n500.0")[0], "truncated"),
        (hitachi(VALUES)[:40], "truncated"),
        (shimadzu(VALUES)[:-200], "truncated"),
        (shimadzu(VALUES), "16 scans but does not name"),
        (plain(VALUES).replace("\n300.0", "\n304.0"), "304 nm occurs twice"),
        (plain(VALUES).replace("\n300.0,", "\n300.0,x"), "is not a number"),
        (plain(VALUES).replace("\n280.0", "\n28.0"), "not a wavelength"),
        (plain(VALUES).replace("\n280.0", "\n#REF!"), "not a wavelength"),
        (plain(VALUES).replace("\n560.0", "\n56.0"), "not a wavelength"),
    ],
    ids=lambda value: value[:20],
)
def test_a_damaged_file_is_named_and_never_passed_over(tmp_path, text, cause):
    with pytest.raises(ValueError, match=rf"bad\.csv.*{cause}"):
        eem.read(write(tmp_path, {"good.csv": plain(VALUES), "bad.csv": text}))


def test_a_huge_file_is_refused_unread(tmp_path):
    with (tmp_path / "a.csv").open("wb") as stream:
        stream.truncate(2**30)
    with pytest.raises(ValueError, match=r"a\.csv.*limit"):
        eem.read(tmp_path / "a.csv")


def test_mutated_files_give_sound_arrays_or_name_the_file(tmp_path):
    rng = random.Random(0)
    pieces = ["", "\n", ",", ";", "\t", '"', "nan", "inf", "1e999", "-", "x", "300", "_EX_", "\0"]
    for _ in range(150):
        text = rng.choice(list(FORMS.values()))
        for _ in range(rng.randint(1, 3)):
            at = int(len(text) * rng.random() ** 4)
            text = text[:at] + rng.choice(pieces) + text[at + rng.choice([0, 1, 9, 500, 10**6]) :]
        try:
            found, message = read_text(tmp_path, text, excitation=EXCITATION), ""
        except ValueError as error:
            found, message = None, str(error)
        if found is None:
            assert "a.csv" in message
            assert "damaged or in another format" not in message  # no parser has crashed
        else:
            assert not np.isinf(found).any()
            assert all((np.diff(found[axis]) > 0).all() for axis in ("emission", "excitation"))
