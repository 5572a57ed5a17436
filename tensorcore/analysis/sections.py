"""The sections of a report. Each yields HTML, or nothing where it does not apply."""

from collections.abc import Callable, Iterator

import numpy as np

from ..algebra.operands import on_host
from ..models import CP, Parafac2, Tucker
from ..plot import checks, curves, maps
from ..plot.modes import axes_of, spectral_modes
from .markup import figure, items, table, tag
from .route import Analysis

MOST_ROWS = 2000
"""Of the table of scores."""
MOST_INTERACTIONS = 10


def _data(analysis: Analysis) -> Iterator[str]:
    model, study = analysis.model, analysis.study
    rows = [
        (axis.name, axis.size, *map(_label, axis.labels[[0, -1]]))
        for axis in axes_of(model.labels, model.shape)
    ]
    yield table(("mode", "size", "first", "last"), rows)
    if study:
        rows_held = study.lengths.mean() / model.shape[1] if isinstance(model, Parafac2) else 1
        missing = max(0, 1 - np.mean(study.weights > 0) / rows_held)
        yield tag(
            "p", f"{f'{missing:.1%}' if missing > 1e-12 else 'None'} of the entries are missing."
        )
    if analysis.steps:
        yield items(analysis.steps)
    if study and spectral_modes(model.labels):
        yield figure(maps.samples_chart(study, most=3))


def _label(value: object) -> str:
    return f"{value:g}" if isinstance(value, float) else str(value)


def _rank(analysis: Analysis) -> Iterator[str]:
    if (selection := analysis.selection) is None:
        return
    yield tag("p", selection.reason)
    header = ("rank", *selection.table[0].cells)
    rows = [(row.rank, *row.cells.values()) for row in selection.table]
    chosen = [n for n, row in enumerate(selection.table) if row.rank == selection.rank]
    yield table(header, rows, chosen * selection.supported)
    if len(rows) > 1:
        yield figure(checks.rank_chart(selection))


def _components(analysis: Analysis) -> Iterator[str]:
    model = analysis.model
    yield tag("p", "Components are numbered from 0, as in the model and its files.")
    yield figure(curves.loadings_chart(model, analysis.mode))
    if isinstance(model, Parafac2):
        yield figure(curves.profiles_chart(model))
    elif isinstance(model, Tucker):
        yield from _interactions(model)
    elif spectral_modes(model.labels):
        yield figure(maps.components_chart(model, analysis.mode))
        yield _maxima(model)


def _maxima(model: CP) -> str:
    axes, modes = axes_of(model.labels, model.shape), spectral_modes(model.labels)[::-1]
    peaks = [axes[m].labels[np.abs(on_host(model.factors[m])).argmax(axis=0)] for m in modes]
    rows = [(r, *map(_label, pair)) for r, pair in enumerate(zip(*peaks, strict=True))]
    return table(("component", "excitation maximum", "emission maximum"), rows)


def _interactions(model: Tucker) -> Iterator[str]:
    core = on_host(model.core)
    largest = np.argsort(-np.abs(core), axis=None)[:MOST_INTERACTIONS]
    rows = [(*np.unravel_index(n, core.shape), f"{core.flat[n]:.4g}") for n in largest]
    yield tag("p", "The largest entries of the core, by the component of each mode:")
    yield table([*(axis.name for axis in axes_of(model.labels, model.shape)), "value"], rows)


def _residuals(analysis: Analysis) -> Iterator[str]:
    if study := analysis.study:
        left = study.residuals(analysis.model)
        yield tag("p", "Residuals should look like noise. Peaks or ridges are unmodelled signal.")
        if left.ndim == 3:
            yield figure(maps.residuals_chart(study, left))
        yield figure(maps.spread_chart(study, left))


def _halves(analysis: Analysis) -> Iterator[str]:
    if halves := analysis.halves:
        yield tag("p", "Each half of the samples is fitted on its own. Real components recur.")
        yield figure(curves.halves_chart(halves, None, analysis.model))
        rows = [
            (
                " + ".join(str(len(half)) for half in split.samples),
                f"{split.match.weakest:.3f}",
                "yes" if split.agree else "no",
                ", ".join(split.findings),
            )
            for split in halves.splits
        ]
        yield table(("samples", "weakest congruence", "agree", "findings"), rows)


def _outliers(analysis: Analysis) -> Iterator[str]:
    searches = {
        "Among all samples. Those flagged here were dropped.": analysis.screening,
        "A sample with high leverage is unusual and sways the model; one with a high residual is "
        "fitted badly. Those flagged here are still in the model.": analysis.outliers,
    }
    for introduction, found in searches.items():
        if found is None:
            continue
        yield tag("p", introduction) + figure(checks.influence_chart(found))
        rows = [
            (found.labels[n], f"{found.robust_leverage[n]:.3f}", f"{found.robust_residuals[n]:.4g}")
            for n in found.indices
        ]
        if rows:
            limits = ("(limit)", f"{found.leverage_limit:.3f}", f"{found.residual_limit:.4g}")
            yield table(("sample", "leverage", "residual"), [*rows, limits])


def _scores(analysis: Analysis) -> Iterator[str]:
    model = analysis.model
    axis = axes_of(model.labels, model.shape)[analysis.mode]
    quantity, scores = curves.scores_of(model, analysis.mode)
    flagged = analysis.outliers.indices if analysis.outliers else []
    text = f"The {quantity} of each component in each sample."
    text += " Outliers are highlighted." * bool(flagged)
    text += f" These are the first {MOST_ROWS} of {axis.size} samples." * (axis.size > MOST_ROWS)
    rows = [
        (_label(name), *(f"{value:.4g}" for value in row))
        for name, row in zip(axis.labels[:MOST_ROWS], scores, strict=False)
    ]
    yield tag("p", text)
    yield table((axis.name, *(f"component {r}" for r in range(scores.shape[1]))), rows, flagged)


def _convergence(analysis: Analysis) -> Iterator[str]:
    if report := analysis.model.report:
        if report.history:
            yield figure(checks.convergence_chart(analysis.model))
        rows = [
            (
                stage.name,
                f"{stage.backend} ({stage.device})",
                stage.iterations,
                f"{stage.seconds:.3f}",
            )
            for stage in report.stages
        ]
        yield table(("stage", "ran on", "iterations", "seconds"), rows)


SECTIONS: dict[str, Callable[[Analysis], Iterator[str]]] = {
    "Data": _data,
    "Rank": _rank,
    "Components": _components,
    "Residuals": _residuals,
    "Split-half": _halves,
    "Outliers": _outliers,
    "Scores": _scores,
    "Convergence": _convergence,
}
