"""Pieces of HTML. Each escapes the text that it is given."""

import base64
import io
import warnings
from collections.abc import Iterable, Sequence
from html import escape
from typing import Any

import matplotlib
from matplotlib.figure import Figure

from ..plot.chart import Chart, Panel

_DRAWING: Any = {"svg.fonttype": "none", "svg.hashsalt": "tensorcore", "font.size": 10}
_INCHES = (3.9, 3.0)


def tag(name: str, text: Any, kind: str = "") -> str:
    attribute = f' class="{kind}"' if kind else ""
    return f"<{name}{attribute}>{escape(str(text))}</{name}>"


def items(texts: Iterable[str]) -> str:
    return f"<ul>{''.join(tag('li', text) for text in texts)}</ul>"


def table(header: Sequence[str], rows: Iterable[Sequence[Any]], marked: Iterable[int] = ()) -> str:
    """`marked` are the positions of rows to highlight."""
    starts = dict.fromkeys(marked, '<tr class="marked">')
    body = "".join(
        f"{starts.get(n, '<tr>')}{''.join(tag('td', cell) for cell in row)}</tr>\n"
        for n, row in enumerate(rows)
    )
    head = "".join(tag("th", title) for title in header)
    return f'<div class="table" tabindex="0"><table><tr>{head}</tr>\n{body}</table></div>'


def figure(chart: Chart) -> str:
    """Each panel is an image of its own, so that a narrow window stacks them at full size."""
    # The browser sets the text, and has the letters whose absence matplotlib would warn of.
    with matplotlib.rc_context(), warnings.catch_warnings(action="ignore", category=UserWarning):
        matplotlib.rcdefaults()
        matplotlib.rcParams.update(_DRAWING)
        images = "\n".join(map(_image, chart.panels))
    return f"<figure><div>{images}</div>{tag('figcaption', chart.caption + '.')}</figure>"


def _image(panel: Panel) -> str:
    drawing = Figure(_INCHES)
    axes = drawing.add_subplot()
    panel.draw_on(axes)
    # Fixed margins take half the time of measured ones, and serve wherever the ticks are numbers.
    drawing.subplots_adjust(0.19, 0.16, 0.8 if axes.child_axes else 0.97, 0.89)
    if any(type(a.major.locator).__name__ == "FixedLocator" for a in (axes.xaxis, axes.yaxis)):
        drawing.set_layout_engine("constrained")
    svg = io.BytesIO()
    drawing.savefig(svg, format="svg", dpi=110, metadata={"Date": None})
    source = base64.b64encode(svg.getvalue()).decode()
    return f'<img alt="{escape(panel.description)}" src="data:image/svg+xml;base64,{source}">'
