"""An instrument's text file as a block of numbers, with the text above and below it."""

import re
from pathlib import Path
from typing import NamedTuple

import numpy as np

from tensorcore_backends import Array

from ..io.delimited import Rows, is_number, split_rows, to_float, to_floats

MAX_BYTES, MAX_LINES = 32 * 2**20, 500_000
SHORTEST, LONGEST = 150, 2000
"""The range of what counts as a wavelength, in nm."""

_LABEL = re.compile(r"(?:x|e[mx][a-z]*)?[ _=.]*(\d{3,4}(?:[.,]\d+)?) ?(?:nm)?", re.IGNORECASE)
_NO_READING = re.compile(r"\s*(over\w*|ovrflw|sat\w*|-{2,}|\*+)\s*", re.IGNORECASE)


def wavelength(cell: str) -> float | None:
    """The wavelength in a cell such as 250, 250 nm, Ex_250 or X250."""
    number = to_float(cell)
    if number is None and (label := _LABEL.fullmatch(cell.strip())):
        number = to_float(label[1])
    return number if number is not None and SHORTEST <= number <= LONGEST else None


def trimmed(row: list[str]) -> list[str]:
    """Without the blank cells at its end."""
    end = len(row)
    while end and not row[end - 1].strip():
        end -= 1
    return row[:end]


class Table(NamedTuple):
    above: Rows
    body: Rows
    """From the first to the last row that starts with a wavelength."""
    below: Rows

    def mentions(self, pattern: str) -> re.Match[str] | None:
        text = "\n".join(" ".join(row) for row in self.above[:100] + self.below[:100])
        return re.search(pattern, text[:100_000], re.IGNORECASE | re.MULTILINE)

    def numbers(self, width: int = 0) -> Array:
        """The body, with the wavelengths in column 0 and NaN where a cell holds no reading."""
        width = width or max(len(trimmed(row)) for row in self.body)
        cells = []
        for row in self.body:
            if len(row) < width or (len(row) > width and len(trimmed(row)) > width):
                cause = "is truncated" if len(row) < width and row is self.body[-1] else "is uneven"
                raise ValueError(
                    f"it {cause}: the row of {row[0].strip()[:40]!r} has {len(trimmed(row))} cells "
                    f"where {width} are expected; export it again"
                )
            cells += ["", *row[1:width]]
        try:
            values = to_floats(cells)
        except ValueError:
            values = to_floats(["" if _NO_READING.fullmatch(cell) else cell for cell in cells])
        values = np.where(np.isinf(values), np.nan, values).reshape(-1, width)
        values[:, 0] = np.array([wavelength(row[0]) for row in self.body], float)
        return values


def read_text(path: Path) -> Rows:
    if (size := path.stat().st_size) > MAX_BYTES:
        raise ValueError(
            f"it has {size / 2**20:,.0f} MiB, and the limit for one measurement is "
            f"{MAX_BYTES >> 20} MiB"
        )
    text = path.read_text("utf-8-sig", "replace")
    if (lines := text.count("\n")) > MAX_LINES:
        raise ValueError(
            f"it has {lines:,} lines, and the limit for one measurement is {MAX_LINES:,}"
        )
    # A Cary appends a log of more lines than its table, which would hide the table's separator.
    table, _, log = text.partition("Collection Time:")
    if not re.search(r"(?i)[_ ]E[XM][_ ]\d", table[:2000]):
        table, log = text, ""
    rows = [row for row in split_rows(table) if not _is_comment(row)]
    return rows + [[line] for line in log.split("\n", 50)[1:50] if line.strip()]


def _is_comment(row: list[str]) -> bool:
    return row[0].startswith("#") and not any(map(is_number, row[1:3]))


def read_table(path: Path) -> Table:
    rows = read_text(path)
    leads = [_lead(row) for row in rows]
    found = [k for k, row in enumerate(rows) if wavelength(row[leads[k]])]
    if not found:
        return Table(rows, [], [])
    start, stop = found[0], found[-1] + 1
    if margin := min(leads[start:stop]):
        rows = [row[min(margin, lead) :] for row, lead in zip(rows, leads, strict=True)]
    # A damaged wavelength at either end must not make a row of readings pass for a remark.
    while stop < len(rows) and is_number(rows[stop][0]):
        stop += 1
    return Table(rows[:start], rows[start:stop], rows[stop:])


def _lead(row: list[str]) -> int:
    return next(k for k, cell in enumerate(row) if cell.strip())


def ascending(name: str, axis: Array) -> Array:
    """The order that sorts an axis, which must give each row or column its own wavelength."""
    if np.isnan(axis).any():
        raise ValueError(
            f"entry {np.isnan(axis).argmax() + 1} of its {name} is not a wavelength from "
            f"{SHORTEST} to {LONGEST} nm"
        )
    order = np.argsort(axis)
    if (repeated := axis[order][1:][np.diff(axis[order]) == 0]).size:
        raise ValueError(f"{repeated[0]:g} nm occurs twice in its {name}; remove one")
    return order
