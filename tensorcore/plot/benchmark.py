"""Charts of hardware benchmarks."""

from typing import TYPE_CHECKING

from ..hardware import Benchmark, Comparison
from ..hardware.results import Place, Row
from ..hardware.text import format_seconds, problem_title
from .figure import LITERAL, new_figure

if TYPE_CHECKING:
    from matplotlib.axes import Axes
    from matplotlib.figure import Figure

_VERDICT_COLOURS = {"faster": "C0", "slower": "C3"}
_MARKERS = "osD^v"


def plot_benchmark(results: Benchmark) -> "Figure":
    """A panel of times for each task, and one of the shares of the roofline."""
    places = list(dict.fromkeys(row.place for row in results.rows))
    tasks = list(dict.fromkeys(row.task for row in results.rows))
    counted = [row for row in results.rows if row.roofline_share is not None]
    figure, panels = new_figure(len(tasks) + bool(counted))
    figure.set_figheight(figure.get_figheight() * max(1, len(places) / 10))
    for axes in panels:
        _list_down(axes, [str(place) for place in places])
        axes.tick_params(labelleft=axes.get_subplotspec().is_first_col())  # type: ignore[union-attr]
    for axes, task in zip(panels, tasks, strict=False):
        _draw_times(axes, task, [row for row in results.rows if row.task == task], places)
    if counted:
        _draw_shares(panels[-1], counted, places)
    hardware = ", ".join(dict.fromkeys(setup.hardware for setup in results.setups))
    figure.suptitle(f"{problem_title(results)} on {hardware or 'no working device'}", **LITERAL)
    return figure


def plot_comparison(comparison: Comparison) -> "Figure":
    """A bar for each speed-up, to the right of 1 where B is faster."""
    figure, (axes,) = new_figure(1)
    figure.set_size_inches(8, 1.5 + 0.25 * len(comparison.rows))
    _list_down(axes, [f"{row.place} {row.task}" for row in comparison.rows])
    for line, row in enumerate(comparison.rows):
        if row.speedup is None:
            _remark(axes, line, row.verdict)
            continue
        bar = axes.barh(
            line, row.speedup - 1, left=1, color=_VERDICT_COLOURS.get(row.verdict, "0.7")
        )
        axes.bar_label(bar, [f"{row.speedup:.2f}×"], padding=3, fontsize="small")
    reach = max([2, *(max(r.speedup, 1 / r.speedup) for r in comparison.rows if r.speedup)]) ** 1.3
    axes.set_xscale("log", base=2)
    axes.xaxis.set_major_formatter("{x:g}×")
    axes.set(xlim=(1 / reach, reach), xlabel="speed-up of B over A (grey: within the noise)")
    axes.axvline(1, color="black", linewidth=0.8)
    figure.suptitle(problem_title(comparison.a))
    return figure


def _draw_times(axes: "Axes", task: str, rows: list[Row], places: list[Place]) -> None:
    axes.set_title(task, **LITERAL)
    backends = list(dict.fromkeys(place.backend for place in places))
    for row in rows:
        line = places.index(row.place)
        if row.seconds is None:
            _remark(axes, line, row.status)
            continue
        bar = axes.barh(line, 1e3 * row.seconds, color=f"C{backends.index(row.backend)}")
        text = f"{format_seconds(row.seconds)} ({format_seconds(row.warm_up_seconds)})"
        axes.bar_label(bar, [text], padding=3, fontsize="small")
    axes.margins(x=0.7)
    axes.set_xlim(left=0)
    axes.set_xlabel("steady time in ms (warm-up)")


def _draw_shares(axes: "Axes", rows: list[Row], places: list[Place]) -> None:
    for task, marker in zip(dict.fromkeys(row.task for row in rows), _MARKERS, strict=False):
        chosen = [row for row in rows if row.task == task]
        shares = [row.roofline_share or 0 for row in chosen]
        lines = [places.index(row.place) for row in chosen]
        axes.plot(shares, lines, marker, color="black", fillstyle="none", label=task)
    axes.axvline(1, color="0.6", linewidth=0.8)
    axes.xaxis.set_major_formatter(lambda share, _: f"{share:.0%}")
    axes.set_xlim(left=0)
    axes.set_xlabel("share of the roofline")
    axes.legend(
        loc="lower right", bbox_to_anchor=(1, 1), ncols=3, frameon=False, fontsize="small",
        handletextpad=0, columnspacing=0.5, borderaxespad=0,
    )  # fmt: skip


def _list_down(axes: "Axes", names: list[str]) -> None:
    axes.set_yticks(range(len(names)), names, **LITERAL)
    axes.set_ylim(len(names) - 0.4, -0.6)


def _remark(axes: "Axes", line: int, text: str) -> None:
    across = axes.get_yaxis_transform()
    axes.text(0.02, line, text, transform=across, va="center", color="C3", **LITERAL)
