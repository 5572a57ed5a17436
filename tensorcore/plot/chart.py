"""Charts as lists of panels, which a figure lays out in a grid and a web page lets flow."""

import io
from collections.abc import Callable
from textwrap import fill
from typing import Any, NamedTuple

from matplotlib.axes import Axes
from matplotlib.figure import Figure

from .figure import LITERAL, new_figure


class Panel(NamedTuple):
    description: str
    draw: Callable[[Axes], Any]

    def draw_on(self, axes: Axes) -> None:
        axes.spines[["top", "right"]].set_visible(False)
        axes.ticklabel_format(axis="y", scilimits=(-3, 4))
        self.draw(axes)


class _Displayable(Figure):
    """A notebook shows it although pyplot does not know of it."""

    def _repr_png_(self) -> bytes:
        image = io.BytesIO()
        self.savefig(image, format="png")
        return image.getvalue()


class Chart(NamedTuple):
    caption: str
    panels: list[Panel]

    def figure(self, figure: Figure | None = None) -> Figure:
        figure, grid = new_figure(len(self.panels), figure or _Displayable())
        for panel, axes in zip(self.panels, grid, strict=True):
            panel.draw_on(axes)
        figure.suptitle(fill(self.caption, int(11 * figure.get_figwidth())), size=11, **LITERAL)
        return figure


def set_title(axes: Axes, text: str) -> None:
    axes.set_title(text, size="medium", **LITERAL)


def legend_above(axes: Axes) -> None:
    """In one row, where it can hide no data."""
    axes.legend(
        loc="lower right", bbox_to_anchor=(1, 1), ncols=6, frameon=False, fontsize="small",
        handlelength=1.2, handletextpad=0.4, columnspacing=1, borderaxespad=0,
    )  # fmt: skip
