"""Charts of components: loadings, their uncertainty, halves laid over each other, and profiles."""

from collections.abc import Callable
from functools import partial
from math import ceil
from typing import Any

import numpy as np
from matplotlib.axes import Axes

from tensorcore_backends import Array

from ..algebra.operands import on_host
from ..diagnostics import Jackknife, SplitHalf, match
from ..diagnostics.components import Fitted, factors_of, unit_components
from ..errors import check_integer
from ..models import CP, Parafac2, ShiftCP, Tucker
from .chart import Chart, Panel, legend_above, set_title
from .figure import is_scale, label_axis
from .modes import Axis, axes_of, evenly_spaced, sample_mode, spectral_modes

PER_PANEL = 6
"""The most components that can be told apart in one panel."""
MOST_PROFILES = 40
_FEW = 30


def scores_of(model: Fitted | ShiftCP, mode: int) -> tuple[str, Array]:
    """What the samples' scores are called, and their values, which carry the components' sizes."""
    if isinstance(model, Parafac2 | Tucker):
        return "score", factors_of(model)[mode]
    weights, factors = on_host((model.weights, model.factors))
    spectra = [factors[m] for m in spectral_modes(model.labels) if m != mode]
    if len(spectra) < 2:
        return "score", factors[mode] * weights
    peaks = [np.take_along_axis(f, np.abs(f).argmax(axis=0)[None], 0) for f in spectra]
    return "peak intensity (Fmax)", factors[mode] * weights * peaks[0] * peaks[1]


def loadings_chart(model: Any, mode: Any = None, jackknife: Jackknife | None = None) -> Chart:
    if not isinstance(model, Fitted | ShiftCP):
        raise TypeError(
            f"model must be a CP, Parafac2, Tucker or ShiftCP, got {type(model).__name__}; other "
            "models have a plot() of their own"
        )
    axes, errors = axes_of(model.labels, model.shape), jackknife and jackknife.standard_errors
    if isinstance(model, Parafac2):
        factors = {2: on_host(model.loadings)}
    else:
        factors = dict(enumerate(on_host(model.factors)))
    if errors and mode is None:
        mode = min(set(range(len(axes))) - set(errors))
    mode, panels = sample_mode(model.labels, len(axes), mode), []
    for m, factor in factors.items():
        error = errors.get(m) if errors else None
        if error is not None and error.shape != factor.shape:
            raise ValueError(f"jackknife is of another model: mode {m} has shape {error.shape}")
        if m != mode:
            panels += _by_group(axes[m], "loading", factor, partial(_curve, factor, error))
    quantity, scores = scores_of(model, mode)
    panels += _by_group(axes[mode], quantity, scores, partial(_points, axes[mode], scores))
    bands = ", with bands of two standard errors" * bool(errors)
    parts = " (real parts)" * any(map(np.iscomplexobj, factors.values()))
    return Chart(f"Loadings and scores{parts} of each component{bands}", panels)


def _by_group(axis: Axis, quantity: str, factor: Array, draw: Callable[..., None]) -> list[Panel]:
    """Panels of a few components each; `draw(axes, positions, component, **style)` draws one."""

    def draw_group(group: Array, axes: Axes) -> None:
        positions = label_axis(axes, *axis)
        for r in group:
            draw(axes, positions, r, color=f"C{r % 10}", label=str(r))
        axes.set_ylabel(quantity)
        legend_above(axes)

    rank = factor.shape[1]
    groups = np.array_split(np.arange(rank), ceil(rank / PER_PANEL))
    return [Panel(f"{quantity} by {axis.name}", partial(draw_group, group)) for group in groups]


def _curve(factor: Array, error: Array | None, axes: Axes, x: Array, r: int, **style: Any) -> None:
    line = factor[:, r].real
    axes.plot(x, line, marker="." * (len(x) <= _FEW), **style)
    if error is not None:
        band = line - 2 * error[:, r], line + 2 * error[:, r]
        axes.fill_between(x, *band, color=style["color"], alpha=0.25, linewidth=0)


def _points(axis: Axis, scores: Array, axes: Axes, x: Array, r: int, **style: Any) -> None:
    """Joined only where the samples lie on a scale."""
    joined = axis.values is not None and is_scale(axis.labels)
    style |= {"markersize": 5 if len(x) <= _FEW else 2, "rasterized": len(x) > 10 * _FEW}
    axes.plot(x, scores[:, r].real, "o", ls="-" * joined, lw=0.8, **style)


def halves_chart(result: SplitHalf, split: int | None, whole: Fitted | None = None) -> Chart:
    """By default of the median split. `whole`, the model of all samples, numbers the components."""
    splits = result.splits
    if split is None:
        split = int(np.argsort([s.match.weakest for s in splits])[(len(splits) - 1) // 2])
    if check_integer("split", split, minimum=0) >= len(splits):
        raise ValueError(f"split must be below {len(splits)}, the number of splits; got {split}")
    (first, second), found, panels = splits[split].models, splits[split].match, []
    whole, unshared = whole or first, sorted(set(range(len(first.shape))) - set(found.modes))
    axes, lead = axes_of(whole.labels, first.shape), match(whole, first, skip_mode=unshared)
    for column, mode in enumerate(found.modes):
        if isinstance(first, Tucker):  # only the spans are comparable
            a, b = factors_of(first)[mode], factors_of(second)[mode]
            b = b @ np.linalg.lstsq(b, a)[0]
        else:
            a, b = (unit_components(model)[1][mode].T for model in (first, second))
            b = b[:, found.permutation] * found.signs[:, column]
            a, b = (half[:, lead.permutation] * lead.signs[:, column] for half in (a, b))
        panels += _by_group(axes[mode], "loading", a, partial(_pair, a, b))
    sizes = " and ".join(str(len(half)) for half in splits[split].samples)
    caption = f"Halves of {sizes} samples, solid and dashed; weakest congruence {found.weakest:.3f}"
    return Chart(caption, panels)


def _pair(a: Array, b: Array, axes: Axes, x: Array, r: int, **style: Any) -> None:
    axes.plot(x, a[:, r].real, linewidth=1.2, **style)
    axes.plot(x, b[:, r].real, "--", linewidth=1.8, color=style["color"])


def profiles_chart(model: Any) -> Chart:
    if not isinstance(model, Parafac2 | ShiftCP | CP):
        raise TypeError(f"model must be a Parafac2, ShiftCP or CP, got {type(model).__name__}")
    along = model.mode if isinstance(model, ShiftCP) else 1
    axis, samples = axes_of(model.labels, model.shape)[along], model.shape[0]
    if isinstance(model, Parafac2):
        scores, shapes = on_host((model.scores, model.profiles))
    else:
        scores = on_host(model.factors[0]) * on_host(model.weights)
        shapes = (on_host(model.factors[1]),) * samples
    if isinstance(model, ShiftCP):
        shapes = on_host(model.profiles())
    shown = evenly_spaced(samples, MOST_PROFILES)

    def draw(r: int, axes: Axes) -> None:
        x = label_axis(axes, *axis)
        for k in shown:
            line = (shapes[k][:, r] * scores[k, r]).real
            axes.plot(x[: len(line)], line, color=f"C{r % 10}", lw=1, alpha=0.7, rasterized=True)
        axes.set_ylabel("profile × score")
        set_title(axes, f"component {r}")

    panels = [Panel(f"profiles of component {r}", partial(draw, r)) for r in range(model.rank)]
    which = "each sample" if len(shown) == samples else f"{len(shown)} of the {samples} samples"
    return Chart(f"The profiles of {which}", panels)
