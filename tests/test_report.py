"""The figures of tc.plot, the verdict and the page."""

import base64
import io
from html.parser import HTMLParser
from xml.etree import ElementTree

import numpy as np
import pytest
import xarray as xr
from eem_support import EMISSION, EXCITATION, bump
from matplotlib import pyplot
from matplotlib.figure import Figure
from numpy.testing import assert_allclose, assert_array_equal

import tensorcore as tc
from tensorcore.analysis import analyze, check, write_report

ODD = ["<script>a</script>", r"$\bad{$", "_under", "湖\x01", '"><img src=x>']


@pytest.fixture(scope="module")
def data():
    """Two dyes, with the sample at position 1 noisy."""
    rng = np.random.default_rng(0)
    spectra = bump(EMISSION[:, None], [350, 440], 30), bump(EXCITATION[:, None], [280, 330], 25)
    values = tc.CP(None, [rng.random((14, 2)), *spectra]).full()
    values += 0.002 * rng.standard_normal(values.shape)
    values[1] += 0.02 * rng.standard_normal(values[1].shape)
    values[:, 0, 0] = np.nan
    names = [*ODD, *(f"s{k}" for k in range(9))]
    return xr.DataArray(values, {"sample": names, "emission": EMISSION, "excitation": EXCITATION})


@pytest.fixture(scope="module")
def analysis(data):
    return analyze(data, ranks=3)


def mesh(axes):
    return axes.collections[0].get_array().filled(np.nan)


def test_loadings_lie_on_their_axes_and_scores_are_peak_intensities(analysis, data):
    model, before = analysis.model, pyplot.get_fignums()
    errors = tc.diagnostics.jackknife(model, data, segments=3)
    emission, _, scores = tc.plot.loadings(model, errors).axes
    assert pyplot.get_fignums() == before
    assert_array_equal(emission.lines[1].get_xydata(), np.c_[EMISSION, model.factors[1][:, 1]])
    top = emission.collections[0].get_paths()[0].vertices[:, 1].max()
    assert top == pytest.approx((model.factors[1] + 2 * errors.standard_errors[1])[:, 0].max())
    alone = tc.CP(model.weights[:1], [factor[:, :1] for factor in model.factors]).full()
    assert_allclose(scores.lines[0].get_ydata(), alone.max(axis=(1, 2)))


def test_landscapes_and_residuals_show_the_samples_in_any_layout(analysis, data):
    turned = data.transpose("excitation", "emission", "sample")
    (axes,) = tc.plot.landscapes(turned, "_under").axes
    assert_array_equal(mesh(axes), data[2])
    *_, worst = tc.plot.residuals(analysis.model, turned).axes[:6]
    assert worst.get_title() == r"$\bad{$: residual"
    assert_allclose(mesh(worst), (data - analysis.model.full())[1], atol=1e-12)
    with pytest.raises(ValueError, match="samples names 'absent'"):
        tc.plot.landscapes(data, ["absent"])


def test_the_diagnostics_plot_themselves(analysis):
    pyplot.switch_backend("agg")
    solid, dashed, *_ = analysis.halves.plot().axes[0].lines
    assert_allclose(solid.get_ydata(), dashed.get_ydata(), atol=0.01)
    assert analysis.selection.plot().axes[1].lines[1].get_xdata() == [2]
    influence = analysis.outliers.plot()
    influence.savefig(io.BytesIO(), format="png", dpi=20)
    assert influence.axes[1].texts[0].get_text() == ODD[1]
    assert len(pyplot.get_fignums()) == 3
    pyplot.close("all")
    with pytest.raises(TypeError, match=r"diagnostics\.outliers, got CP"):
        tc.plot.influence(analysis.model)


def test_profiles_are_each_samples_own():
    peak, ones = bump(np.arange(40.0)[:, None], 15, 3), np.ones((2, 1))
    shifted = tc.ShiftCP([2.0], [ones, peak, ones], np.array([[0.0], [5.0]]))
    ragged = tc.Parafac2(2 * ones, [peak[:30], np.roll(peak, 5)], ones)
    for model in (shifted, ragged):
        lines = [line.get_xydata() for line in tc.plot.profiles(model).axes[0].lines]
        assert_allclose([line[line[:, 1].argmax()] for line in lines], [[15, 2], [20, 2]])


def test_many_components_and_long_names_stay_legible():
    names = np.array([f"river station number {k} upstream of town" for k in range(500)])
    model = tc.CP(None, [np.ones((500, 20)), np.ones((3, 20))], labels={"s": names, "x": None})
    panels = tc.plot.loadings(model).axes
    assert [len(axes.lines) for axes in panels] == [5] * 8
    assert len({label.get_text() for label in panels[-1].get_xticklabels()}) == 16


def test_outliers_are_dropped_only_when_asked(analysis, data):
    assert (analysis.verdict.status, analysis.model.shape[0]) == ("doubtful", 14)
    assert analysis.verdict.warnings == [f"Outliers that are still in the model: {ODD[1]}."]
    without = analyze(data.values, 2, drop_outliers=True)
    assert (without.verdict.status, without.dropped) == ("passed", [1])
    assert without.outliers.labels.tolist() == [0, *range(2, 14)]


def test_the_verdict_objects(analysis, data):
    assert "rank 2 rather than 1" in str(analyze(data, 1, ranks=2))
    assert "other data" in str(check(analysis.model, data.values[::-1]))
    few = analyze(data[2:5], 2)
    assert (few.verdict.status, few.halves, few.outliers) == ("unvalidated", None, None)


class Page(HTMLParser):
    def __init__(self, path):
        super().__init__()
        self.tags, self.texts, self.links = set(), [], []
        self.feed(path.read_text("utf-8"))

    def handle_starttag(self, tag, attributes):
        self.tags.add(tag)
        self.links += [value for name, value in attributes if name in ("src", "href")]

    def handle_data(self, text):
        self.texts.append(text)


def test_the_page_stands_alone_and_keeps_labels_as_text(analysis, tmp_path):
    write_report(analysis, tmp_path / "r.html", title="</title><u>", steps=["<i>cut</i>"])
    page = Page(tmp_path / "r.html")
    assert not page.tags & {"script", "link", "u", "i"}
    assert {*ODD, "</title><u>", "<i>cut</i>", analysis.selection.reason} <= set(page.texts)
    assert page.texts.index(analysis.verdict.headline) < page.texts.index("Data")
    images = [link for link in page.links if not link.startswith("#")]
    assert all(link.startswith("data:image/svg+xml;base64,") for link in images)
    drawings = [ElementTree.fromstring(base64.b64decode(link.split(",")[1])) for link in images]
    assert any(ODD[1] in drawing.itertext() for drawing in drawings)


def test_tucker_and_parafac2_have_the_sections_that_are_defined(data, tmp_path, monkeypatch):
    monkeypatch.setattr(Figure, "savefig", lambda *_, **__: None)  # most of the time goes there
    slices = [np.nan_to_num(matrix[: 60 + k]) for k, matrix in enumerate(data.values[2:7])]
    tucker = write_report(tc.tucker(data, 2), tmp_path / "t.html", data)
    assert (tucker.core_consistency, tucker.outliers.indices) == (None, [1])
    assert "The largest entries of the core" in "".join(Page(tmp_path / "t.html").texts)
    assert write_report(tc.parafac2(slices, 1), tmp_path / "p.html", slices).halves is not None
    assert "The profiles of each sample." in Page(tmp_path / "p.html").texts
