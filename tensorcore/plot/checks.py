"""Charts of the evidence for a model: its rank, its samples' influence, and its convergence."""

from functools import partial
from typing import Any

import numpy as np
from matplotlib.axes import Axes
from matplotlib.ticker import LogLocator, MaxNLocator, NullFormatter

from ..diagnostics import Outliers, RankSelection
from ..diagnostics.halves import ALIKE
from ..diagnostics.rank_evidence import CONSISTENT
from .chart import Chart, Panel, set_title
from .figure import LITERAL, short_names

MOST_NAMED = 8
_LIMIT: dict[str, Any] = {"color": "0.5", "linestyle": ":", "linewidth": 1}


def _scale_to(axes: Axes, values: Any) -> None:
    """Logarithmic where the values span decades."""
    if len(values) and 0 < 20 * values.min() < values.max():
        axes.set_yscale("log")
        if values.max() < 1000 * values.min():
            axes.yaxis.set_major_locator(LogLocator(subs=(1, 3)))
        axes.yaxis.set_major_formatter("{x:g}")
        axes.yaxis.set_minor_formatter(NullFormatter())


def rank_chart(selection: RankSelection) -> Chart:
    table = selection.table
    ranks = [row.rank for row in table]

    def draw(title: str, values: list[Any], limit: float | None, axes: Axes) -> None:
        axes.plot(ranks, values, "o-")
        if selection.supported:
            chosen = values[ranks.index(selection.rank)]
            axes.plot(selection.rank, chosen, "o", color="C1", markersize=13, fillstyle="none")
        if limit is not None:
            axes.axhline(limit, **_LIMIT)
        else:
            _scale_to(axes, np.array(values))
        axes.xaxis.set_major_locator(MaxNLocator(integer=True, min_n_ticks=1))
        axes.set_xlabel("rank")
        set_title(axes, title)

    series: list[tuple[str, list[Any], float | None]] = [
        ("unexplained, %", [100 * row.relative_error**2 for row in table], None),
        ("core consistency, % (cut at 0)", [max(r.core_consistency, 0) for r in table], CONSISTENT),
    ]
    if selection.halves:
        series.append(("weakest congruence of halves", [row.split_half for row in table], ALIKE))
    verdict = f"Rank {selection.rank} is recommended"
    return Chart(
        f"{verdict if selection.supported else 'No rank is supported'}; dotted lines are limits",
        [Panel(f"{entry[0]} by rank", partial(draw, *entry)) for entry in series],
    )


def influence_chart(found: Outliers) -> Chart:
    def draw(robust: bool, axes: Axes) -> None:
        x = found.robust_leverage if robust else found.leverage
        y = found.robust_residuals if robust else found.residuals
        size = 5 if len(x) <= 100 else 2.5
        axes.plot(x[~found.flags], y[~found.flags], "o", markersize=size, alpha=0.7)
        axes.plot(x[found.flags], y[found.flags], "D", markersize=5, color="C3")
        if robust:
            axes.axvline(found.leverage_limit, **_LIMIT)
            axes.axhline(found.residual_limit, **_LIMIT)
        _scale_to(axes, y)
        axes.xaxis.set_major_locator(MaxNLocator(5))
        axes.margins(0.1)
        _name_points(axes, x, y, found)
        axes.set_xlabel("leverage")
        axes.set_ylabel("root mean square residual" if robust else "sum of squared residuals")
        set_title(axes, "under a fit to the regular samples" if robust else "in the model")

    caption = f"{len(found.flagged)} of {len(found.flags)} samples are flagged (red diamonds)"
    panels = [Panel("residual against leverage", partial(draw, robust)) for robust in (False, True)]
    return Chart(f"{caption}; dotted lines are limits", panels)


def _name_points(axes: Axes, x: Any, y: Any, found: Outliers) -> None:
    """The flagged samples and the most extreme ones, as far as their names do not collide."""
    axes.autoscale_view()
    places = (axes.transScale + axes.transLimits).transform(np.c_[x, y])
    names, taken = short_names(found.labels), np.empty((0, 2))
    for k in dict.fromkeys([*found.indices, x.argmax(), y.argmax()]):
        right, width = places[k, 0] > 0.6, 0.025 * (len(names[k]) + 2)
        middle = places[k] + (width / (-2 if right else 2), 0)
        crowded = (np.abs(taken - middle) < (width, 0.06)).all(axis=1).any()
        if len(taken) < MOST_NAMED and not crowded:
            taken = np.vstack([taken, middle])
            axes.annotate(
                names[k], (x[k], y[k]), (-5 if right else 5, 3), size="small",
                textcoords="offset points", ha="right" if right else "left", **LITERAL,
            )  # fmt: skip


def convergence_chart(model: Any) -> Chart:
    report = getattr(model, "report", None)
    if report is None:
        raise ValueError(
            f"model must come from a fit, but this {type(model).__name__} has no report"
        )

    def draw(name: str, objectives: Any, style: str, axes: Axes) -> None:
        values = np.array(objectives, float)
        values = values[np.isfinite(values)]
        axes.plot(np.arange(1, len(values) + 1), values, style)
        _scale_to(axes, values)
        if len(values) and np.ptp(values) < 0.01 * abs(values[0]):  # or rounding fills the panel
            axes.set_ylim(*sorted((0.99 * values.min(), 1.01 * values.max())))
        axes.xaxis.set_major_locator(MaxNLocator(integer=True, min_n_ticks=1))
        axes.set(xlabel=name, ylabel="objective")

    history = report.history or (report.objective,)
    style = ".-" if len(history) < 50 else "-"
    panels = [
        Panel("objective by iteration", partial(draw, "iteration", history, style)),
        Panel("objective by start", partial(draw, "start, best first", sorted(report.starts), "o")),
    ]
    return Chart(f"The fit {'converged' if report.converged else 'did not converge'}", panels)
