"""A long table, with a column for each mode and one for the values, as a labelled array."""

import re
import unicodedata
from collections.abc import Sequence
from contextlib import suppress
from functools import partial
from math import prod
from statistics import median_high
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
import xarray

from tensorcore_backends import Array

from .delimited import MISSING, Cells, is_number, to_floats
from .variable import Variable, Variables, fits_in_memory, format_shape

_FORMAT = "the format is a header row, a column for each of 2 or more modes, and a column of values"
_FEW = 4
"""So few distinct cells in a column tell nothing about its purpose."""
_LEADING_ZERO = re.compile(r"0\d")
_TOTAL = re.compile(r"((grand )?totals?|sum|mean|average):?", re.IGNORECASE)
_ISO_DATE = re.compile(r"\d{4}-\d\d-\d\d([ T][\d:.]+)?")


class _Axis(NamedTuple):
    labels: Array
    positions: Array
    """Of each row's label."""


def table_variables(cells: Cells, name: str | None, modes: Sequence[str] | None) -> Variables:
    """A variable for the column `name`, or for each that may be meant as the values."""
    columns = _columns(cells)
    value = _find(columns, name) if name else next((c for c in columns if c.lower() == "value"), "")
    if modes is None:
        axes = _without_remarks(_guessed_axes(columns, value))
    else:
        titles = [_find(columns, mode) for mode in modes]
        axes = {title: _axis(*pd.factorize(columns[title])) for title in titles}
    others = [title for title in columns if title not in axes]
    if len(axes) < 2 or not others or value in axes:
        raise ValueError(f"its columns are {', '.join(columns)}, but {_FORMAT}")
    numeric = [title for title in others if any(map(is_number, columns[title]))]
    shape = tuple(len(axis.labels) for axis in axes.values())
    return {
        name or title: Variable(shape, np.dtype(float), partial(_pivot, title, columns, axes))
        for title in ([value] if value else numeric or others[-1:])
    }


def _columns(table: Cells) -> dict[str, Array]:
    """By title, the cells below the header, which is the first full row of words."""
    count = len(table.lengths)
    width = median_high([_filled(row) for row in table.rows(count // 100 or 1)] or [0])
    headers = (n for n, row in enumerate(table.rows()) if _is_header(row, max(width, 3)))
    if (start := next(headers, count)) >= count - 1:
        raise ValueError(
            f"no row names its {width} columns; {_FORMAT}. "
            "A fluorometer's export is read with tc.eem.read"
        )
    columns: dict[str, Array] = {}
    for position, column in enumerate(table.columns(start)):
        title, cells = column[0].strip(), column[1:]
        if title in columns:
            raise ValueError(f"two columns are called {title!r}; rename one")
        if title:
            columns[title] = cells
        elif _filled(cells) and (position or len(set(cells)) < len(cells)):  # else row numbers
            raise ValueError(
                f"column {position + 1} has no name in the header; name it, or if it comes of "
                "decimal commas, separate the cells by semicolons"
            )
    return columns


def _filled(cells: Sequence[str]) -> int:
    return sum(map(bool, map(str.strip, cells)))


def _is_header(row: list[str], width: int) -> bool:
    return _filled(row) + (not row[0].strip()) >= width and not any(map(is_number, row))


def _find(columns: dict[str, Array], name: str) -> str:
    alike = [title for title in columns if title.casefold() == name.strip().casefold()]
    if name not in columns and not alike:
        raise ValueError(f"it has no column named {name!r}, only {', '.join(columns)}")
    return name if name in columns else alike[0]


def _axis(positions: Array, distinct: Array) -> _Axis:
    """Of a factorized column. Numbers and dates ascend; other labels keep their first order."""
    labels = _typed([unicodedata.normalize("NFC", " ".join(cell.split())) for cell in distinct])
    merged, labels = pd.factorize(labels, sort=labels.dtype != object)
    return _Axis(labels.astype(str) if labels.dtype == object else labels, merged[positions])


def _typed(words: list[str]) -> Array:
    plain = [unicodedata.normalize("NFKC", word) for word in words]
    present = [word for word in plain if word.lower() not in MISSING]
    dated = all(map(_ISO_DATE.fullmatch, present))
    numeric = all(map(is_number, present)) and not any(map(_LEADING_ZERO.match, present))
    if present and (dated or numeric):
        if len(present) < len(words):  # NA is a label only among words
            return np.array(["" if word.lower() in MISSING else word for word in plain], object)
        with suppress(ValueError, OverflowError):
            if dated:
                return np.array(plain, "datetime64[us]")
            whole = all(word.lstrip("+-").isdecimal() for word in plain)
            return np.array(plain, np.int64) if whole else to_floats(plain)
    return np.array(words, object)


def _guessed_axes(columns: dict[str, Array], value: str) -> dict[str, _Axis]:
    """All the columns but that of the values, which is by default the last, and other measurements.

    Those change from row to row, and the rest fill most of an array without them.
    """
    last = value or list(columns)[-1]
    count = len(columns[last])
    coded = {title: pd.factorize(cells) for title, cells in columns.items() if title != last}
    distinct = {title: len(labels) for title, (_, labels) in coded.items()}
    steady = {t: _axis(*coded[t]) for t, n in distinct.items() if n <= max(_FEW, count / 2)}
    if len(steady) == len(distinct) or _fills_array(steady, count):
        return steady
    if not value:
        with_last = steady | {last: _axis(*pd.factorize(columns[last]))}
        if _fills_array(with_last, count):
            return with_last
    unique = [title for title, number in distinct.items() if number == count]
    if len(unique) > 1 or (unique and not value):
        raise ValueError(
            f"its column {unique[0]!r} differs in every row, as in a wide table, but {_FORMAT}; "
            "name the modes' columns with modes="
        )
    return {title: steady.get(title) or _axis(*coded[title]) for title in distinct}


def _without_remarks(axes: dict[str, _Axis]) -> dict[str, _Axis]:
    """A column that never changes, such as a unit, is no mode if three others are."""
    varying = {title: axis for title, axis in axes.items() if len(axis.labels) > 1}
    return varying if len(varying) > 2 else axes


def _fills_array(axes: dict[str, _Axis], count: int) -> bool:
    cells = prod(len(axis.labels) for axis in axes.values())
    return len(axes) > 1 and cells < 2 * count and _repeated_row(axes) is None


def _repeated_row(axes: dict[str, _Axis]) -> int | None:
    repeats = pd.DataFrame({title: axis.positions for title, axis in axes.items()}).duplicated()
    return int(repeats.argmax()) if repeats.any() else None


def _pivot(value: str, columns: dict[str, Array], axes: dict[str, _Axis]) -> Any:
    _check_axes(axes)
    entries = np.full([len(axis.labels) for axis in axes.values()], np.nan)
    places = tuple(axis.positions for axis in axes.values())
    try:
        entries[places] = to_floats(columns[value].tolist())
    except ValueError as error:
        raise ValueError(f"in the column of values, {value!r}, {error}") from error
    return xarray.DataArray(entries, [(k, axis.labels) for k, axis in axes.items()], name=value)


def _stray_row(labels: Array, positions: Array) -> int | None:
    """The only row of a label that means a total, or that is the only word among numbers."""
    counts = np.bincount(positions)
    if labels.dtype.kind != "U" or np.median(counts) <= 2:
        return None
    words = [k for k, label in enumerate(labels) if not is_number(label)]
    suspects = words if len(words) == 1 else [k for k in words if _TOTAL.fullmatch(labels[k])]
    return next((int(np.argmax(positions == k)) for k in suspects if counts[k] == 1), None)


def _check_axes(axes: dict[str, _Axis]) -> None:
    def place(row: int) -> str:
        return ", ".join(f"{k}={axis.labels[axis.positions[row]]}" for k, axis in axes.items())

    for title, (labels, positions) in axes.items():
        if labels.dtype.kind == "U" and (blank := (labels == "")[positions]).any():
            raise ValueError(f"the row with {place(blank.argmax())} has no {title}; fill it in")
        if (row := _stray_row(labels, positions)) is not None:
            raise ValueError(
                f"the row with {place(row)} is unlike the others in its {title}; "
                "correct it, or remove it if it is a total"
            )
    if (row := _repeated_row(axes)) is not None:
        raise ValueError(
            f"it has duplicate rows for {place(row)}; "
            "remove or average them, or add a column that tells them apart"
        )
    shape = tuple(len(axis.labels) for axis in axes.values())
    if not fits_in_memory(8 * prod(shape)):
        raise ValueError(
            f"its columns {', '.join(axes)} span a {format_shape(shape)} array, too large for "
            "memory; name the modes with modes=, or build a tc.IncompleteTensor"
        )
