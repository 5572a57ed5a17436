"""Charts of landscapes: of samples, of components, and of what a model leaves."""

from functools import partial
from typing import Any

import numpy as np
from matplotlib import colormaps
from matplotlib.axes import Axes

from tensorcore_backends import Array

from ..algebra.operands import on_host
from ..diagnostics.study import Study
from ..errors import check_integer
from ..models import CP, Labels
from .chart import Chart, Panel, set_title
from .figure import label_axis, short_names
from .modes import Axis, axes_of, evenly_spaced, sample_mode, spectral_modes

MOST_SAMPLES = 6
"""Shown unless the caller chooses."""


def _plane(labels: Labels | None, shape: tuple[int, ...], mode: int) -> list[int]:
    """The modes that run up and across a landscape."""
    if len(shape) != 3:
        raise ValueError(f"landscapes need 3 modes, got shape {shape}")
    spectral = spectral_modes(labels)
    return spectral if spectral and mode not in spectral else [m for m in range(3) if m != mode]


def _landscape(
    title: str, plane: list[Axis], values: Array, cmap: str = "viridis", **limits: Any
) -> Panel:
    def draw(axes: Axes) -> None:
        up, across = label_axis(axes, *plane[0], vertical=True), label_axis(axes, *plane[1])
        colours = colormaps[cmap].with_extremes(bad="0.88")
        shown = np.abs(values) if np.iscomplexobj(values) else values
        mesh = axes.pcolormesh(across, up, shown, rasterized=True, cmap=colours, **limits)
        bar = axes.figure.colorbar(mesh, cax=axes.inset_axes((1.03, 0, 0.04, 1)))
        bar.ax.ticklabel_format(axis="y", scilimits=(-2, 4))
        bar.ax.yaxis.set_offset_position("left")
        bar.outline.set_visible(False)
        set_title(axes, title)

    return Panel(title, draw)


def components_chart(model: CP, mode: Any = None) -> Chart:
    axes = axes_of(model.labels, model.shape)
    modes = _plane(model.labels, model.shape, sample_mode(model.labels, len(axes), mode))
    up, across = (on_host(model.factors[m]) for m in modes)
    panels = []
    for r in range(model.rank):
        values = np.outer(up[:, r], across[:, r])
        values = values / (np.abs(values).max() or 1)
        panels.append(_landscape(f"component {r}", [axes[m] for m in modes], values))
    return Chart("The landscape of each component, scaled to a peak of 1", panels)


def _sample(study: Study, tensor: Array, k: int, title: str, **style: Any) -> Panel:
    axes = axes_of(study.labels, tensor.shape)
    modes = _plane(study.labels, tensor.shape, study.mode)
    values = tensor.transpose(study.mode, *modes)[k]
    name = short_names(study.names)[k] if axes[study.mode].values is not None else f"sample {k}"
    return _landscape(name + title, [axes[m] for m in modes], values, **style)


def _positions(study: Study, samples: Any) -> list[int]:
    """Samples go by label; integers that are no label are positions."""
    known, found = study.names.tolist(), []
    for sample in [samples] if np.ndim(samples) == 0 else samples:
        if sample in known:
            found.append(known.index(sample))
        elif not isinstance(sample, str) and check_integer("samples", sample, 0) < len(known):
            found.append(int(sample))
        else:
            raise ValueError(f"samples names {sample!r}, which is not among the {len(known)}")
    if not found:
        raise ValueError("samples is empty; name some, or leave it out")
    return found


def samples_chart(study: Study, samples: Any = None, most: int = MOST_SAMPLES) -> Chart:
    spread = evenly_spaced(study.samples, most)
    shown = spread.tolist() if samples is None else _positions(study, samples)
    panels = [_sample(study, study.values, k, "") for k in shown]
    return Chart(f"{len(shown)} of {study.samples} samples; grey cells are missing", panels)


def residuals_chart(study: Study, residuals: Array, samples: Any = None) -> Chart:
    """By default of a typical sample and of the one that is fitted worst."""
    present = study.observed_samples
    order = present[np.argsort(_spread(study, residuals, study.mode)[present])]
    shown = list(dict.fromkeys([order[(len(order) - 1) // 2], order[-1]]))
    which = "a typical sample and the one fitted worst" if len(shown) > 1 else "the sample"
    if samples is not None:
        shown, which = _positions(study, samples), "the chosen samples"
    left, panels = np.where(study.weights > 0, residuals, np.nan), []
    fitted = study.values - left
    for k in shown:
        measured = study.filled.take(k, study.mode)
        measured = np.abs(measured) if np.iscomplexobj(measured) else measured
        scale = {"vmin": measured.min(), "vmax": measured.max()}
        reach = np.abs(residuals.take(k, study.mode)).max() or 1
        panels += [
            _sample(study, study.values, k, ": data", **scale),
            _sample(study, fitted, k, ": model", **scale),
            _sample(study, left, k, ": residual", cmap="RdBu_r", vmin=-reach, vmax=reach),
        ]
    return Chart(f"Data, model and residual of {which}; grey cells are missing", panels)


def spread_chart(study: Study, residuals: Array) -> Chart:
    def draw(mode: int, axis: Axis, axes: Axes) -> None:
        style = "." if mode == study.mode or axis.size == 1 else "-"
        axes.plot(label_axis(axes, *axis), _spread(study, residuals, mode), style, color="0.25")
        axes.set_ylabel("root mean square residual")
        axes.set_ylim(0, 1.05 * axes.get_ylim()[1])

    modes = enumerate(axes_of(study.labels, study.values.shape))
    panels = [Panel(f"residuals by {axis.name}", partial(draw, m, axis)) for m, axis in modes]
    return Chart("The size of the residuals along each mode", panels)


def _spread(study: Study, residuals: Array, mode: int) -> Array:
    others = tuple(m for m in range(residuals.ndim) if m != mode)
    counts, unit = np.count_nonzero(study.weights, others), np.abs(residuals).max() or 1
    squares = np.sum(np.abs(residuals / unit) ** 2, others)
    return unit * np.sqrt(squares / np.where(counts, counts, np.nan))
