"""An analysis as one HTML file that needs no network and runs no script."""

from collections.abc import Iterable
from dataclasses import replace
from pathlib import Path
from typing import Any

from .. import __version__
from ..files import FilePath, as_path, check_writable, replacing
from .markup import tag
from .route import Analysis, check
from .sections import SECTIONS
from .verdict import Verdict

_OPENING = """<!DOCTYPE html>
<html lang="en"><head><meta charset="utf-8"><meta name="generator" content="tensorcore">
"""
_HEAD = """<meta name="viewport" content="width=device-width, initial-scale=1">
<meta http-equiv="Content-Security-Policy"
 content="default-src 'none'; img-src data:; style-src 'unsafe-inline'">
<style>
body { font: 16px/1.5 system-ui, sans-serif; color: #1c2430; background: #fff; max-width: 70rem;
  margin: 2rem auto; padding: 0 1rem; overflow-wrap: break-word }
h1 { font-size: 1.7rem; line-height: 1.2 }
h2 { margin-top: 2.5rem; border-bottom: 1px solid #d8dde4; break-after: avoid }
p, li { max-width: 52rem }
nav { display: flex; flex-wrap: wrap; gap: .2rem 1.2rem; margin-top: 1.2rem }
a { color: #185a9d }
.verdict { border-left: 6px solid #b7791f; background: #fdf7e8; padding: .2rem 1.2rem }
.verdict.passed { border-color: #23794a; background: #eef8f1 }
.verdict.doubtful { border-color: #b3362b; background: #fdf1ef }
.headline { font-size: 1.2rem; font-weight: 600 }
.verdict ul { list-style: none; padding: 0 }
.verdict li { margin: .3rem 0 }
b.warning { color: #a32d23 } b.not { color: #845410 } b.passed { color: #1d693f }
figure { margin: 1.2rem 0 }
figure div { display: grid;
  grid-template-columns: repeat(auto-fill, minmax(min(18rem, 100%), 1fr)) }
img { width: 100%; break-inside: avoid }
figcaption, footer { color: #566070; font-size: .9rem }
footer { margin-top: 3rem }
.table { overflow: auto; max-height: 62rem; margin: 1rem 0 }
table { border-collapse: collapse; font-variant-numeric: tabular-nums; font-size: .93rem }
th, td { padding: .2rem .8rem; text-align: right; border-bottom: 1px solid #e4e8ed }
th { position: sticky; top: 0; background: #f2f4f7 }
th:first-child, td:first-child { text-align: left }
.marked { background: #fdf0d0; font-weight: 600 }
@media print { .table { max-height: none } nav { display: none } }
</style>"""


def write_report(
    model: Any,
    path: FilePath,
    data: Any = None,
    *,
    title: str = "Model report",
    steps: Iterable[str] = (),
    **options: Any,
) -> Analysis:
    """Write the report of an `Analysis`, or of a CP, PARAFAC2 or Tucker model.

    Args:
        data: What the model was fitted to. With them the model is checked, as by `check`.
        steps: Sentences on how the data were prepared.
        options: For `check`: `ranks`, `mode`, `groups`, and the options of the further fits.
    """
    target = as_path(path)
    check_writable(target)
    if isinstance(model, Analysis) and (data is not None or options):
        raise TypeError("an Analysis has been checked already; leave out the data and the options")
    analysis = model if isinstance(model, Analysis) else check(model, data, **options)
    steps = [steps] if isinstance(steps, str) else steps
    analysis = replace(analysis, steps=(*analysis.steps, *steps))
    page = _page(analysis, title).encode(errors="replace")
    with replacing(target) as stream:
        stream.write(page)
    return analysis


def is_report(path: Path, title: str | None = None) -> bool:
    """Whether `write_report` wrote this file, and with that title if one is given."""
    opening = (_OPENING + (tag("title", title) if title else "")).encode(errors="replace")
    if not path.is_file():
        return False
    with path.open("rb") as stream:
        return stream.read(len(opening)) == opening


def _page(analysis: Analysis, title: str) -> str:
    bodies = {
        name: body for name, write in SECTIONS.items() if (body := "\n".join(write(analysis)))
    }
    links = "".join(f'<a href="#{name.lower()}">{name}</a>' for name in bodies)
    return "\n".join(
        [
            f"{_OPENING}{tag('title', title)}\n{_HEAD}</head><body>",
            tag("h1", title),
            _summary(analysis.verdict),
            f"<nav>{links}</nav>",
            *(f'<h2 id="{name.lower()}">{name}</h2>\n{body}' for name, body in bodies.items()),
            f"<footer>Written by tensorcore {__version__}.</footer></body></html>\n",
        ]
    )


def _summary(verdict: Verdict) -> str:
    remarks = "".join(
        f"<li>{tag('b', kind.capitalize() + ':', kind.split()[0])} {tag('span', text)}</li>"
        for kind, text in verdict.remarks
    )
    return (
        f'<section class="verdict {verdict.status}">{tag("p", verdict.headline, "headline")}'
        f"{tag('p', verdict.description)}<ul>{remarks}</ul></section>"
    )
