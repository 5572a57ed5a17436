"""Empty figures, and axes that show a mode's labels."""

from collections.abc import Iterable
from itertools import takewhile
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
_LONGEST_NAME = 18
_SLANTED = {"rotation": 45, "ha": "right", "rotation_mode": "anchor"}


def pyplot_figure() -> "Figure":
    """One that notebooks and `pyplot.show()` display, as the `plot` methods return."""
    try:
        from matplotlib import pyplot
    except ImportError as error:
        raise ImportError("plots need matplotlib; install it: pip install matplotlib") from error
    return pyplot.figure()


def new_figure(panels: int, figure: "Figure | None" = None) -> tuple["Figure", list["Axes"]]:
    """`figure`, by default a new one of pyplot's, sized for its panels; and those."""
    figure = figure or pyplot_figure()
    per_row = _PANELS_PER_ROW + (panels > 12 and panels % _PANELS_PER_ROW > 0)
    rows = ceil(panels / per_row)
    columns = ceil(panels / rows)
    figure.set_size_inches(4 * columns + 1, 3.4 * rows)
    figure.set_layout_engine("constrained")
    return figure, [figure.add_subplot(rows, columns, index + 1) for index in range(panels)]


def label_axis(
    axes: "Axes", name: str, values: Array | None, size: int, vertical: bool = False
) -> Array:
    """Label an axis with a mode; return where on it the mode's entries lie."""
    from matplotlib import dates, ticker

    axis = axes.yaxis if vertical else axes.xaxis
    axis.set_label_text(short(name, 40), **LITERAL)
    positions = np.arange(size)
    if values is None:
        axis.set_major_locator(ticker.MaxNLocator("auto", integer=True, min_n_ticks=1))
        return positions
    values = np.asarray(values)
    if not is_scale(values):
        shown = positions[:: ceil(size / _MOST_TICKS)]
        style = LITERAL if vertical else LITERAL | _SLANTED
        axis.set_ticks(shown, short_names(values[shown]), size="small", **style)
        return positions
    if values.dtype.kind == "M":
        locator = dates.AutoDateLocator()  # type: ignore[no-untyped-call]
        formatter = dates.ConciseDateFormatter(locator)  # type: ignore[no-untyped-call]
        axis.set(major_locator=locator, major_formatter=formatter)
    return values


def short(label: Any, length: int = _LONGEST_NAME) -> str:
    """A label on one line, without its middle if it is long."""
    text = "".join(letter if letter.isprintable() else " " for letter in str(label))
    return text if len(text) <= length else f"{text[: length // 2 - 1]}…{text[-length // 2 :]}"


def short_names(labels: Iterable[Any]) -> list[str]:
    """Long names first lose the start and end that all share, so that they stay distinct."""
    names = list(map(str, labels))
    if len(set(names)) > 1 and max(map(len, names)) > _LONGEST_NAME:
        head = _needless_start(names)
        tail = _needless_start([name[head:][::-1] for name in names])
        names = ["…" * bool(head) + x[head : len(x) - tail] + "…" * bool(tail) for x in names]
    return list(map(short, names))


def _needless_start(names: list[str]) -> int:
    """How many of the first letters are the same in all names, but for four to hint at them."""
    columns = zip(*names, strict=False)
    return max(len(list(takewhile(lambda letters: len(set(letters)) == 1, columns))) - 4, 0)


def is_scale(values: Array) -> bool:
    """Whether the values are numbers or times in order, and not merely names."""
    return values.dtype.kind in "iufM" and bool(
        (values[1:] > values[:-1]).all() or (values[1:] < values[:-1]).all()
    )
