"""A model's factors, one panel per mode."""

from collections.abc import Mapping, Sequence
from typing import TYPE_CHECKING, Any

import numpy as np

from tensorcore_backends import HOST, Array, transfer

from ..models import BlockTerm, Model, Parafac2
from .figure import LITERAL, label_axis, new_figure

if TYPE_CHECKING:
    from matplotlib.axes import Axes
    from matplotlib.figure import Figure

_COLOURS = 10
"""The length of matplotlib's colour cycle. Further components are grey."""
_MOST_MARKERS = 30


def plot_model(model: Model, by_sample: Mapping[str, Array] | None = None) -> "Figure":
    """A figure with each mode's factor columns drawn against that mode's labels.

    Of a complex column, the real part is solid and the imaginary part dashed. Each matrix in
    `by_sample` gets a further panel, against the labels of mode 0.
    """
    factors = _factors_by_mode(model)
    labels = model.labels or {f"mode {mode}": None for mode in range(len(factors))}
    further, samples = by_sample or {}, next(iter(labels.items()))
    figure, panels = new_figure(len(factors) + len(further))
    for axes, (quantity, matrix) in zip(panels[len(factors) :], further.items(), strict=True):
        draw_columns(
            axes, label_axis(axes, *samples, matrix.shape[0]), transfer(matrix, HOST, "cpu")
        )
        axes.set_ylabel(quantity)
    for axes, group, (name, values) in zip(panels, factors, labels.items(), strict=False):
        positions = label_axis(axes, name, values, max(factor.shape[0] for factor in group))
        for factor in group:
            terms = _terms(model) if axes is not panels[0] else None
            draw_columns(axes, positions[: factor.shape[0]], transfer(factor, HOST, "cpu"), terms)
    add_legend(figure, panels)
    fit = f", {model.report.explained:.2%} explained" if model.report else ""
    figure.suptitle(f"{type(model).__name__}, {model._size()}{fit}", **LITERAL)
    return figure


def _factors_by_mode(model: Model) -> list[tuple[Array, ...]]:
    """One factor for each mode, but for profiles that differ from slice to slice."""
    if isinstance(model, Parafac2):
        return [(model.scores,), model.profiles, (model.loadings,)]
    if not isinstance(model, Model) or not hasattr(model, "factors"):
        raise TypeError(f"model must be a model with factors, got {type(model).__name__}")
    return [(factor,) for factor in model.factors]


def _terms(model: Model) -> Sequence[int] | None:
    """For block terms, the vector that each component belongs to, or depends on most."""
    if not isinstance(model, BlockTerm):
        return None
    return list(np.abs(transfer(model.dependency, HOST, "cpu")).argmax(axis=0))


def draw_columns(
    axes: "Axes", positions: Array, factor: Array, numbers: Sequence[int] | None = None
) -> None:
    """`numbers` give each column its colour and label; by default its position does."""
    marker = "." if len(factor) <= _MOST_MARKERS else ""
    for index, column in zip(numbers or range(factor.shape[1]), factor.T, strict=True):
        style: dict[str, Any] = {"color": f"C{index}", "marker": marker, "label": str(index)}
        if index >= _COLOURS:
            style = {"color": "0.8", "marker": marker, "label": "others", "zorder": 1}
        axes.plot(positions, column.real, **style)
        if np.iscomplexobj(column):
            style.update(label="imaginary", linestyle="--")
            axes.plot(positions, column.imag, **style)


def add_legend(figure: "Figure", panels: list["Axes"]) -> None:
    first_lines: dict[str, Any] = {}
    for axes in panels:
        for line in axes.lines:
            first_lines.setdefault(str(line.get_label()), line)
    entries = sorted(first_lines, key=lambda label: not label.isdigit())
    handles = [first_lines[label] for label in entries]
    figure.legend(handles=handles, title="component", loc="outside right center", frameon=False)
