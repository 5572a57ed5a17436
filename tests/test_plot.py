import io
import sys

import numpy as np
import pytest
from numpy.testing import assert_array_equal
from support import draw

import tensorcore as tc
from tensorcore.plot import plot_model

pyplot = pytest.importorskip("matplotlib.pyplot")


@pytest.fixture(autouse=True)
def headless():
    pyplot.switch_backend("agg")
    yield
    pyplot.close("all")


def factors_of(shape, rank=2, dtype="float64"):
    rng = np.random.default_rng(0)
    return [draw(rng, (size, rank), dtype) for size in shape]


def tick_texts(axes):
    return [label.get_text() for label in axes.get_xticklabels()]


def test_each_mode_has_a_panel_with_its_columns(place):
    factors = factors_of((4, 1, 6, 3))
    figure = tc.CP(None, factors).to(**place.options).plot()
    assert pyplot.get_fignums() == [figure.number]
    assert [axes.get_xlabel() for axes in figure.axes] == [f"mode {mode}" for mode in range(4)]
    for axes, factor in zip(figure.axes, factors, strict=True):
        assert_array_equal([line.get_ydata() for line in axes.lines], factor.T)


def test_complex_columns_show_both_parts():
    factors = factors_of((4, 5), dtype="complex128")
    real, imaginary, *_ = tc.Tucker(np.eye(2), factors).plot().axes[1].lines
    assert_array_equal(real.get_ydata() + 1j * imaginary.get_ydata(), factors[1][:, 0])
    assert (real.get_linestyle(), imaginary.get_linestyle()) == ("-", "--")


def test_labels_become_axes_and_are_not_read_as_markup():
    labels = {
        r"$\nonsense$": np.array([r"$\worse{$", "_b"], dtype=object),
        "nm": np.array([450.0, 300.0, 250.0]),
        "day": np.array(["2024-01-01", "2024-03-01"], dtype="datetime64[ns]"),
        "vial": np.array([17, 3, 9]),
    }
    figure = tc.CP(None, factors_of((2, 3, 2, 3)), labels=labels).plot()
    figure.savefig(io.BytesIO(), format="png")
    names, wavelengths, days, vials = figure.axes
    assert [axes.get_xlabel() for axes in figure.axes] == list(labels)
    assert tick_texts(names) == [r"$\worse{$", "_b"]
    assert_array_equal(wavelengths.lines[0].get_xdata(), labels["nm"])
    assert_array_equal(days.lines[0].get_xdata(), labels["day"])
    assert "Feb" in tick_texts(days)
    assert tick_texts(vials) == ["17", "3", "9"]


def test_many_names_and_components_stay_legible():
    labels = {"sample": np.array([f"s{index}" for index in range(500)]), "other": None}
    figure = tc.CP(None, factors_of((500, 3), rank=40), labels=labels).plot()
    assert len(tick_texts(figure.axes[0])) <= 16
    assert [text.get_text() for text in figure.legends[0].get_texts()] == [*"0123456789", "others"]


def test_errors_say_what_is_needed(monkeypatch):
    with pytest.raises(TypeError, match="model with factors, got ndarray"):
        plot_model(np.ones((2, 2)))
    monkeypatch.setitem(sys.modules, "matplotlib", None)
    with pytest.raises(ImportError, match="pip install matplotlib"):
        tc.CP(None, factors_of((2, 3))).plot()
