"""Corrections of fluorescence, one by one and for a whole folder."""

import numpy as np
import pytest
import xarray as xr
from eem_support import (
    EMISSION,
    EXCITATION,
    aqualog,
    bump,
    fluorescence,
    labelled,
    lines,
    plain,
    water,
    write,
)
from scipy.integrate import trapezoid

import tensorcore as tc
from tensorcore import eem

AXIS = np.arange(240.0, 601)
TRUTH = labelled(a=fluorescence(), b=fluorescence(2))


def absorbance(wavelengths, amount=1.0):
    return amount * (600 - wavelengths) / 2000


def dimming(amount):
    return 10 ** -(np.add.outer(absorbance(EMISSION, amount), absorbance(EXCITATION, amount)) / 2)


def area(blank):
    fine = np.arange(371.0, 429)
    return trapezoid(np.interp(fine, EMISSION, blank[:, list(EXCITATION).index(350)]), fine)


def test_the_published_figures(shared_data):
    assert eem.raman_area(shared_data / "eem/cary/nano.csv") == pytest.approx(9.46, abs=5e-4)
    raw = eem.read(shared_data / "eem/plain/eems/d423sf.csv")
    factor = eem.correct_inner_filter(raw, eem.read_absorbance(shared_data / "eem/plain")) / raw
    assert factor.sel(emission=450, excitation=250).item() == pytest.approx(1.079871, abs=1e-6)


def test_blanks_are_found_named_matched_or_averaged():
    eems = labelled(a=fluorescence() + water(), b=fluorescence(2) + water(), MQ_1=water())
    xr.testing.assert_allclose(eem.subtract_blank(eems), TRUTH)
    for blank in ("MQ_1", eems[2], labelled(blank1=water(0.9), blank2=water(1.1))):
        xr.testing.assert_allclose(eem.subtract_blank(eems, blank)[:2], TRUTH)
    own = labelled(b_blank=water(2), a_blank=water(3))
    np.testing.assert_allclose(eem.subtract_blank(TRUTH, own), TRUTH.values - own.values[::-1])
    with pytest.raises(ValueError, match="no entry of its own for MQ_1"):
        eem.subtract_blank(eems, own)
    with pytest.raises(ValueError, match="lacks wavelengths"):
        eem.subtract_blank(eems, eems[2, 1:])


def test_raman_units():
    blank = labelled(blank=water())
    assert eem.raman_area(blank) == pytest.approx(area(water()))
    assert eem.raman_area(blank, 300) == pytest.approx(area(water()), rel=0.05)
    for given in ({"blank": blank}, {"area": area(water())}, {"blank": area(water())}):
        xr.testing.assert_allclose(eem.raman_normalize(TRUTH, **given), TRUTH / area(water()))
    with pytest.raises(ValueError, match="no Raman band"):
        eem.raman_normalize(TRUTH, 0 * blank)
    with pytest.raises(ValueError, match="missing cells"):
        eem.raman_area(eem.remove_scatter(blank))


def test_spectral_correction_and_dilution():
    found = eem.correct_spectra(TRUTH, np.c_[AXIS, AXIS / 400][::-1], EXCITATION / 300)
    np.testing.assert_allclose(found, TRUTH * np.outer(EMISSION / 400, EXCITATION / 300))
    with pytest.warns(UserWarning, match="from 504 to 560 nm"):
        found = eem.correct_spectra(TRUTH, emission=[[200, 2], [300, 2], [500, 2]])
    xr.testing.assert_allclose(found, 2 * TRUTH.where(TRUTH["emission"] <= 500))
    for factor in ([2, 5], {"b": 5, "a": 2}):
        np.testing.assert_allclose(eem.correct_dilution(TRUTH, factor), TRUTH * [[[2]], [[5]]])


def test_inner_filter_correction():
    seen = TRUTH * [dimming(1), dimming(2)]
    spectra = [5 * absorbance(AXIS, 2), 5 * absorbance(AXIS)]
    given = xr.DataArray(spectra, [("sample", ["B_abs", "a"]), ("wavelength", AXIS)])
    xr.testing.assert_allclose(eem.correct_inner_filter(seen, given, path_length=5), TRUTH)
    xr.testing.assert_allclose(eem.correct_inner_filter(seen[1], given, 5), TRUTH[1])
    blank = labelled(a_blank=water())
    assert eem.correct_inner_filter(xr.concat([seen, blank], "sample"), given, 5)[2:].equals(blank)
    with pytest.warns(UserWarning, match="unreliable"):
        eem.correct_inner_filter(seen, given)
    with pytest.raises(ValueError, match="no entry of its own for b"):
        eem.correct_inner_filter(seen, given[1:])


def test_scatter_is_cut_in_any_layout():
    em, ex = EMISSION[:, None], EXCITATION
    raman = 1e7 / (1e7 / ex - 3400)
    cut = (em <= ex + 12) | (abs(em - 2 * ex) <= 8) | (abs(em - raman) <= 6)
    cut |= abs(em - 2 * raman) <= 6

    def rearranged(array):
        return array.rename(emission="Em (nm)", excitation="EX").T[::-1, ::-1]

    found = eem.remove_scatter(rearranged(TRUTH), rayleigh=(12, 8), raman=6, below="missing")
    assert found.equals(rearranged(TRUTH.where(~cut[None])))
    assert eem.remove_scatter(TRUTH, 0).equals(TRUTH)
    with pytest.raises(ValueError, match="one mode named emission"):
        eem.remove_scatter(TRUTH.rename(emission="time"))


def test_interpolation_recovers_what_lies_under_the_scatter():
    seen = TRUTH + water() - 0.1
    seen[0, 60, 3] = np.nan
    found = eem.remove_scatter(seen, raman=12, rayleigh=12, interpolate=True)
    assert found.isnull().equals(seen.isnull())
    assert abs(found - TRUTH).where(found["emission"] > found["excitation"]).max() < 1.5


def test_dorrit_yields_its_concentrations(shared_data):
    path = shared_data / "dorrit/dorrit.mat"
    kept = np.delete(np.arange(27), [1, 2, 4, 9])
    data = eem.remove_scatter(tc.load(path, "EEM")[kept, 7:, 6:])
    scores, _, excitation = tc.cpd(data, 4, constraints="nonnegative").factors
    assert excitation[-1].max() < 0.05  # none of the four absorbs at 315 nm
    known = np.asarray(tc.load(path, "Y"))[kept]
    assert np.corrcoef(scores.T, known.T)[:4, 4:].max(axis=0).min() > 0.96


def test_openfluor(tmp_path):
    model = tc.cpd(TRUTH.transpose("excitation", "sample", "emission"), 1)
    eem.to_openfluor(model, tmp_path / "m.txt", name="=1+1", description="two\nlines")
    rows = [line.split("\t") for line in (tmp_path / "m.txt").read_text().splitlines()]
    header = dict(rows[3:20])
    assert [header[key] for key in ("name", "nSample", "description")] == [
        "'=1+1",
        "2",
        "two lines",
    ]
    for tag, axis, mode in (("Ex", EXCITATION, 0), ("Em", EMISSION, 2)):
        written = np.array([row[1:] for row in rows if row[0] == tag], float)
        np.testing.assert_allclose(written, np.c_[axis, model.factors[mode]])


def test_openfluor_follows_the_template(shared_data, tmp_path):
    model = tc.cpd(TRUTH.values, 1)
    eem.to_openfluor(model, tmp_path / "m.txt", emission=EMISSION, excitation=EXCITATION)
    template = (shared_data / "formats/openfluor_template.txt").read_text().splitlines()
    keys = [line.split("\t")[0] for line in (tmp_path / "m.txt").read_text().splitlines()]
    assert keys == template + ["Ex"] * len(EXCITATION) + ["Em"] * len(EMISSION)


@pytest.fixture
def lab(tmp_path):
    response = np.outer(400 / EMISSION, 300 / EXCITATION)
    files = {
        "a.csv": plain((fluorescence() + water()) * dimming(1) * response),
        "b.csv": plain((fluorescence(2) / 4 + water()) * dimming(2) * response),
        "blank.csv": plain(water() * response),
        "abs/a.csv": lines(np.c_[AXIS, absorbance(AXIS)]),
        "abs/b.csv": lines(np.c_[AXIS, absorbance(AXIS, 2)]),
        "mcorr.csv": lines(np.c_[AXIS, AXIS / 400]),
        "xcorr.csv": lines(np.c_[AXIS, AXIS / 300]),
        "samples.csv": "name;site;Dilution\nb;river;4\na;lake;1\n",
        "notes.txt": "Measured in June.",
    }
    return write(tmp_path, files)


def test_a_folder_is_corrected_back_to_the_truth(lab):
    data, steps, skipped, warnings = eem.prepare(lab)
    xr.testing.assert_allclose(data, eem.remove_scatter(TRUTH, below="zero") / area(water()))
    verbs = " ".join(step.split()[0] for step in steps)
    assert verbs == "Read Corrected Corrected Subtracted Converted Multiplied Marked Set"
    assert skipped == ["Passed over notes.txt: neither a matrix nor a spectrum."]
    assert not warnings


@pytest.mark.parametrize(
    ("files", "message", "way_out"),
    [
        ({"c.csv": plain(water())}, "not exactly one for c", {"inner_filter": False}),
        ({"blank2.csv": plain(water(3))}, "cannot be averaged", {"blank": "blank2"}),
        ({"emcorr_old.csv": "200,1\n700,1\n"}, "which of", {"spectral": False}),
        ({"samples.csv": "name,dilution\na,2\n"}, "no entry of its own for b", {}),
        ({"samples.csv": "name,dilution\na,0.5\nb,1\n"}, "write 10 for tenfold", {}),
    ],
)
def test_an_ambiguous_folder_stops(lab, files, message, way_out):
    with pytest.raises(ValueError, match=message):
        eem.prepare(write(lab, files))
    assert eem.prepare(lab, dilution=1, **way_out).data["sample"].values[:2].tolist() == ["a", "b"]


@pytest.mark.parametrize(
    "names",
    [
        ("day1/a", "day1/blank", "day2/b", "day2/blank"),
        ("aSEM", "aBEM", "bSEM", "bBEM"),
        [f"{s} (01) - Waterfall Plot {kind}" for s in "ab" for kind in ("Sample", "Blank")],
    ],
)
def test_each_sample_gets_its_own_blank(tmp_path, names):
    values = fluorescence() + water(), water(), 3 * fluorescence(2) + water(3), water(3)
    write(tmp_path, {f"{name}.dat": aqualog(v) for name, v in zip(names, values, strict=True)})
    found = eem.prepare(tmp_path, scatter=False).data
    np.testing.assert_allclose(found, TRUTH / area(water()), atol=1e-12)


def test_what_the_instrument_has_done_is_not_done_again(tmp_path):
    done = aqualog(fluorescence(), "Sample - Blank", "nm\nNormalized by 75.3\n")
    prepared = eem.prepare(write(tmp_path, {"a.dat": done, "blank.dat": aqualog(water())}))
    assert prepared.data.equals(eem.remove_scatter(TRUTH[:1], below="zero"))
    assert "Blank subtraction was skipped: the files say that it has been done." in prepared.skipped
    with pytest.raises(ValueError, match="done for a but not for the other"):
        eem.prepare(write(tmp_path, {"b.dat": aqualog(fluorescence())}))


def test_a_prepared_folder_determines_a_spectrum_that_ends_early(tmp_path):
    """Beyond an excitation of 350 nm, all the first dye's emission is cut out with the scatter."""
    rng = np.random.default_rng(0)
    spectra = bump(EMISSION[:, None], [320, 440], 15), bump(EXCITATION[:, None], [270, 330], 20)
    truth = tc.CP(None, [rng.random((6, 2)), *spectra])
    noisy = rng.normal(truth.full(), 0.003)
    write(tmp_path, {f"s{k}.csv": plain(matrix) for k, matrix in enumerate(noisy)})
    model = tc.cpd(eem.prepare(tmp_path).data, 2, constraints="nonnegative")
    assert tc.diagnostics.match(truth, model, skip_mode=1).weakest > 0.999


def test_companions_may_be_plain_arrays():
    turned = (TRUTH + water()).transpose("excitation", "sample", "emission")
    for blank in (water().T, water().T[:, None]):
        xr.testing.assert_allclose(eem.subtract_blank(turned, blank), TRUTH.transpose(*turned.dims))
    with pytest.raises(ValueError, match="blank has shape"):
        eem.subtract_blank(turned, water())
    for spectrum in (np.c_[AXIS, absorbance(AXIS)], (AXIS, absorbance(AXIS))):
        xr.testing.assert_allclose(eem.correct_inner_filter(TRUTH * dimming(1), spectrum), TRUTH)
    assert eem.remove_scatter(TRUTH, (9, 0)).equals(
        eem.remove_scatter(TRUTH, 9, rayleigh=(9, 0), raman=(9, 0))
    )


@pytest.mark.parametrize("blank", ["BLK_25sep", "MilliQ_Sep25", "H2O"])
def test_blanks_and_spectra_are_known_by_other_names(lab, blank):
    expected = eem.prepare(lab).data
    (lab / "blank.csv").rename(lab / f"{blank}.csv")
    for name in "ab":
        (lab / f"abs/{name}.csv").rename(lab / f"{name}_UV.csv")
    assert eem.prepare(lab).data.equals(expected)


def test_a_short_absorbance_spectrum_is_named(lab):
    write(lab, {"abs/b.csv": lines(np.c_[AXIS, absorbance(AXIS)][:250])})
    assert "the absorbance of b does not reach" in eem.prepare(lab).warnings[0]
