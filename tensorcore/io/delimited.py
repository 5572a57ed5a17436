"""Delimited text as people save it: rows of cells, and cells as numbers."""

import csv
import re
from collections.abc import Iterable, Iterator, Sequence
from itertools import repeat
from typing import NamedTuple, Self, TypeAlias

import numpy as np

from tensorcore_backends import Array

Rows: TypeAlias = list[list[str]]

MISSING = frozenset({"", "na", "n/a", "#n/a", "nan", "null", "none", "-"})
"""In lower case, what people and programs write for a value that is absent."""

_SAMPLED_LINES = 40
_QUOTED = re.compile(r'"[^"]*"')
_DECIMAL_COMMA = re.compile(r"[-+]?\d+,\d+([eE][-+]?\d+)?")


def split_rows(text: str) -> Rows:
    """The cells, not stripped, of each row that holds something. Rows may differ in length."""
    return list(_rows(*_lines(text), quoted='"' in text))


class Cells(NamedTuple):
    """Rows laid end to end. A list for each of a million rows would keep the collector busy."""

    flat: list[str]
    lengths: Array

    @classmethod
    def of(cls, rows: Iterable[list[str]]) -> Self:
        flat: list[str] = []
        lengths = []
        for row in rows:
            flat += row
            lengths.append(len(row))
        return cls(flat, np.array(lengths, int))

    @classmethod
    def split(cls, text: str) -> Self:
        """The same cells as those of `split_rows`."""
        lines, separator = _lines(text)
        if '"' in text or separator is None:
            return cls.of(_rows(lines, separator, quoted='"' in text))
        lines = [x for x in lines if x[:1].isalnum() or x.replace(separator, "").strip()]
        lengths = np.fromiter(map(str.count, lines, repeat(separator)), int, len(lines)) + 1
        return cls(separator.join(lines).split(separator), lengths)

    def rows(self, step: int = 1) -> Iterator[list[str]]:
        ends = self.lengths.cumsum()[::step]
        return (self.flat[end - n : end] for end, n in zip(ends, self.lengths[::step], strict=True))

    def columns(self, start: int) -> list[Array]:
        """From row `start` on, as arrays of objects, with blanks where a row is short."""
        lengths = self.lengths[start:]
        cells = np.fromiter(self.flat, object, len(self.flat))[-lengths.sum() :]
        if lengths.min() < lengths.max():
            given, cells = cells, np.full((len(lengths), lengths.max()), "", object)
            cells[np.arange(lengths.max()) < lengths[:, None]] = given
        return list(cells.reshape(len(lengths), -1).T)


def _lines(text: str) -> tuple[list[str], str | None]:
    if "\0" in text:
        raise ValueError("it is not UTF-8 text; save it as 'CSV UTF-8'")
    lines = text.split("\n")
    return lines, find_separator(lines)


def _rows(lines: list[str], separator: str | None, quoted: bool) -> Iterator[list[str]]:
    rows: Iterable[list[str]] = (line.split(separator) for line in lines)
    if quoted:
        ended = (f"{line if separator else line.strip()}\n" for line in lines)
        rows = csv.reader(ended, delimiter=separator or " ", skipinitialspace=True)
    return (row for row in rows if any(map(str.strip, row)))


def find_separator(lines: Sequence[str]) -> str | None:
    """The tab, semicolon or comma that most lines have, or None for blanks."""
    filled = list(filter(str.strip, lines))
    sample = [_QUOTED.sub("", line) for line in filled[:: len(filled) // _SAMPLED_LINES or 1]]
    counts = {mark: sum(mark in line for line in sample) for mark in "\t;,"}
    counts[","] -= sum(map(_has_only_decimal_commas, sample))
    # A decimal comma is as frequent as the separator beside it, so the comma comes last.
    enough = max(max(counts.values()) / 2, len(sample) / 5)
    return next((mark for mark, count in counts.items() if count > enough), None)


def _has_only_decimal_commas(line: str) -> bool:
    words = line.split()
    marked = [word for word in words if "," in word]
    return len(words) > 2 and bool(marked) and all(map(_DECIMAL_COMMA.fullmatch, marked))


def to_float(cell: str) -> float | None:
    """The number in a cell, NaN if it is marked as missing, and None if it is text."""
    try:
        return None if "_" in cell else float(cell.replace(",", ".").replace("−", "-"))
    except ValueError:
        return np.nan if cell.strip().lower() in MISSING else None


def is_number(cell: str) -> bool:
    number = to_float(cell)
    return number is not None and number == number


def to_floats(cells: Sequence[str]) -> Array:
    """A float64 vector, NaN where a cell is blank. Text raises `ValueError`.

    It is fastest on all the cells of a table at once.
    """
    joined = "\0".join(cells)
    if "," in joined and "." in joined:
        point, comma = (next(cell for cell in cells if mark in cell) for mark in ".,")
        if is_number(point) and is_number(comma):
            raise ValueError(
                f"it has both {point.strip()!r} and {comma.strip()!r}; "
                "use one decimal mark, and none between thousands"
            )
    if "_" not in joined:  # Python reads 1_2 as twelve
        plain = joined.replace(",", ".").split("\0") if "," in joined else cells
        try:
            return np.fromiter(map(float, [cell or "nan" for cell in plain]), float, len(cells))
        except ValueError:
            pass
    numbers = list(map(to_float, cells))
    if None in numbers:
        raise ValueError(f"{cells[numbers.index(None)].strip()[:40]!r} is not a number")
    return np.array(numbers, float)
