"""Figures of models that describe several data sets, or have no factor for each mode."""

from typing import TYPE_CHECKING

import numpy as np

from tensorcore_backends import Array

from ..algebra.operands import on_host
from ..algebra.subspace import leading_phases
from ..algebra.trains import centred, orthogonalized
from ..models import GSVD, Coupled, Model, TensorTrain
from .factors import add_legend, draw_columns
from .figure import LITERAL, label_axis, new_figure
from .modes import evenly_spaced

if TYPE_CHECKING:
    from matplotlib.figure import Figure

Panel = tuple[str, Array | None, Array]
"""An axis's name, its values, and the columns drawn against it."""
MOST_MODES = 12
MOST_DIRECTIONS = 5


def plot_coupled(model: Coupled) -> "Figure":
    """A factor that several data sets have exactly in common is drawn once."""
    local = model.to("numpy")
    panels: list[Panel] = []
    drawn: dict[str, Array] = {}
    for n, (part, letters) in enumerate(zip(local.models, local.modes, strict=True)):
        axes = (part.labels or dict.fromkeys(letters)).items()
        for letter, (name, values), factor in zip(letters, axes, part.factors, strict=True):
            first: Array = drawn.setdefault(letter, factor)
            if first is factor:
                panels.append((name, values, factor))
            elif first.shape != factor.shape or not np.allclose(first, factor):
                panels.append((f"{name} in data set {n}", values, factor))
    return _figure(model, [*panels, ("weights by data set", None, local.weights)])


def plot_gsvd(model: GSVD) -> "Figure":
    local = model.to("numpy")
    names = [*(f"rows of matrix {n}" for n in range(len(local.left))), "columns"]
    axes = (local.labels or dict.fromkeys(names)).items()
    factors = zip(axes, (*local.left, local.right), strict=True)
    panels = [(name, values, factor) for (name, values), factor in factors]
    return _figure(model, [*panels, ("values by matrix", None, local.values)])


def plot_train(model: TensorTrain) -> "Figure":
    """Each mode's leading singular vectors, in proportion. A long train shows some of its modes."""
    cores, _ = orthogonalized(on_host(model.cores))
    axes = list((model.labels or {f"mode {mode}": None for mode in range(len(cores))}).items())
    panels: list[Panel] = []
    for mode in evenly_spaced(len(cores), MOST_MODES):
        fibres = np.hstack(centred(cores, mode)[mode])
        vectors, strengths, _ = np.linalg.svd(fibres, full_matrices=False)
        lines = (vectors * strengths / (strengths[0] or 1)).T[:MOST_DIRECTIONS]
        panels.append((*axes[mode], (lines * leading_phases(lines).conj()).T))
    return _figure(model, panels)


def _figure(model: Model, panels: list[Panel]) -> "Figure":
    figure, all_axes = new_figure(len(panels))
    for axes, (name, values, columns) in zip(all_axes, panels, strict=True):
        draw_columns(axes, label_axis(axes, name, values, len(columns)), columns)
    add_legend(figure, all_axes)
    figure.suptitle(f"{type(model).__name__}, {model._size()}", **LITERAL)
    return figure
