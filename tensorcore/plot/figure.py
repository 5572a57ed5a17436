"""Empty figures, and axes that show a mode's labels."""

from math import ceil
from typing import TYPE_CHECKING, Any

import numpy as np

from tensorcore_backends import Array

if TYPE_CHECKING:
    from matplotlib.axes import Axes
    from matplotlib.figure import Figure

LITERAL: dict[str, Any] = {"parse_math": False, "usetex": False}
"""Text properties under which a label's dollar signs and backslashes are not markup."""

_PANELS_PER_ROW = 3
_MOST_TICKS = 16


def new_figure(panels: int) -> tuple["Figure", list["Axes"]]:
    """A pyplot figure, so that notebooks and `pyplot.show()` display it, and its panels."""
    try:
        from matplotlib import pyplot
    except ImportError as error:
        raise ImportError("plots need matplotlib; install it: pip install matplotlib") from error
    rows = ceil(panels / _PANELS_PER_ROW)
    columns = ceil(panels / rows)
    figure = pyplot.figure(figsize=(4 * columns + 1, 3.4 * rows), layout="constrained")
    return figure, [figure.add_subplot(rows, columns, index + 1) for index in range(panels)]


def label_axis(axes: "Axes", name: str, values: Array | None, size: int) -> Array:
    """Label the horizontal axis with a mode; return where on it the mode's entries lie."""
    from matplotlib import dates, ticker

    axes.set_xlabel(name, **LITERAL)
    positions = np.arange(size)
    if values is None:
        axes.xaxis.set_major_locator(ticker.MaxNLocator("auto", integer=True, min_n_ticks=1))
        return positions
    values = np.asarray(values)
    if not _is_scale(values):
        shown = positions[:: ceil(size / _MOST_TICKS)]
        texts = [str(value) for value in values[shown]]
        axes.set_xticks(shown, texts, rotation=45, ha="right", rotation_mode="anchor", **LITERAL)
        return positions
    if values.dtype.kind == "M":
        locator = dates.AutoDateLocator()  # type: ignore[no-untyped-call]
        formatter = dates.ConciseDateFormatter(locator)  # type: ignore[no-untyped-call]
        axes.xaxis.set(major_locator=locator, major_formatter=formatter)
    return values


def _is_scale(values: Array) -> bool:
    """Whether the values are numbers or times in order, and not merely names."""
    return values.dtype.kind in "iufM" and bool(
        (values[1:] > values[:-1]).all() or (values[1:] < values[:-1]).all()
    )
