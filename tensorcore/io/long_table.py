"""A long table, with a column for each mode and one for the values, as a labelled array."""

import re
from collections.abc import Sequence
from contextlib import suppress
from functools import partial
from itertools import zip_longest
from math import prod
from statistics import median_high
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
import xarray

from tensorcore_backends import Array

from .delimited import Rows, is_number, to_floats
from .variable import Variable, Variables, fits_in_memory, format_shape

_FORMAT = "the format is a header row, a column for each of 2 or more modes, and a column of values"
_FEW = 4
"""So few distinct cells in a column tell nothing about its purpose."""
_LEADING_ZERO = re.compile(r"0\d")
_ISO_DATE = re.compile(r"\d{4}-\d\d-\d\d([ T][\d:.]+)?")


class _Axis(NamedTuple):
    labels: Array
    positions: Array
    """Of each row's label."""


def table_variables(rows: Rows, name: str | None, modes: Sequence[str] | None) -> Variables:
    """A variable for the column `name`, or for each that may be meant as the values."""
    columns = _columns(rows)
    value = _find(columns, name) if name else next((c for c in columns if c.lower() == "value"), "")
    if modes is None:
        last = value or list(columns)[-1]
        axes = {title: _axis(cells) for title, cells in columns.items() if title != last}
        axes = _without_measurements(axes)
    else:
        titles = [_find(columns, mode) for mode in modes]
        axes = {title: _axis(columns[title]) for title in titles}
    others = [title for title in columns if title not in axes]
    if len(axes) < 2 or not others or value in axes:
        raise ValueError(f"its columns are {', '.join(columns)}, but {_FORMAT}")
    numeric = [title for title in others if any(map(is_number, columns[title]))]
    shape = tuple(len(axis.labels) for axis in axes.values())
    return {
        name or title: Variable(shape, np.dtype(float), partial(_pivot, title, columns, axes))
        for title in ([value] if value else numeric or others[-1:])
    }


def _columns(rows: Rows) -> dict[str, Sequence[str]]:
    """By title, the cells below the header, which is the first full row of words."""
    width = median_high([_filled(row) for row in rows[:: len(rows) // 100 or 1]] or [0])
    headers = (n for n, row in enumerate(rows[:-1]) if _is_header(row, max(width, 3)))
    if (start := next(headers, None)) is None:
        raise ValueError(f"no row names its {width} columns; {_FORMAT}")
    columns: dict[str, Sequence[str]] = {}
    for position, column in enumerate(zip_longest(*rows[start:], fillvalue="")):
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


def _find(columns: dict[str, Sequence[str]], name: str) -> str:
    alike = [title for title in columns if title.casefold() == name.strip().casefold()]
    if name not in columns and not alike:
        raise ValueError(f"it has no column named {name!r}, only {', '.join(columns)}")
    return name if name in columns else alike[0]


def _axis(cells: Sequence[str]) -> _Axis:
    """Numbers and dates ascend; other labels keep the order in which they first appear."""
    positions, distinct = pd.factorize(np.array(cells, object))
    labels = _typed([cell.strip() for cell in distinct])
    merged, labels = pd.factorize(labels, sort=labels.dtype != object)
    return _Axis(labels.astype(str) if labels.dtype == object else labels, merged[positions])


def _typed(words: list[str]) -> Array:
    with suppress(ValueError, OverflowError):
        if all(map(_ISO_DATE.fullmatch, words)):
            return np.array(words, "datetime64[us]")
        if all(map(is_number, words)) and not any(map(_LEADING_ZERO.match, words)):
            whole = all(word.lstrip("+-").isdecimal() for word in words)
            return np.array(words, np.int64) if whole else to_floats(words)
    return np.array(words, object)


def _without_measurements(axes: dict[str, _Axis]) -> dict[str, _Axis]:
    """Columns that change from row to row are no modes, if the others make a table without them."""
    count = max((len(axis.positions) for axis in axes.values()), default=0)
    rest = {title: a for title, a in axes.items() if len(a.labels) <= max(_FEW, count / 2)}
    if 2 <= len(rest) < len(axes):
        cells = prod(len(axis.labels) for axis in rest.values())
        if cells < 2 * count and _repeated_row(rest) is None:
            return rest
    if count > _FEW and sum(len(axis.labels) == count for axis in axes.values()) > 1:
        raise ValueError(f"it looks like a wide table, but {_FORMAT}; name those with modes=")
    return axes


def _repeated_row(axes: dict[str, _Axis]) -> int | None:
    repeats = pd.DataFrame({title: axis.positions for title, axis in axes.items()}).duplicated()
    return int(repeats.argmax()) if repeats.any() else None


def _pivot(value: str, columns: dict[str, Sequence[str]], axes: dict[str, _Axis]) -> Any:
    _check_axes(axes)
    entries = np.full([len(axis.labels) for axis in axes.values()], np.nan)
    try:
        entries[tuple(axis.positions for axis in axes.values())] = to_floats(columns[value])
    except ValueError as error:
        raise ValueError(f"in the column of values, {value!r}, {error}") from error
    return xarray.DataArray(entries, [(k, axis.labels) for k, axis in axes.items()], name=value)


def _check_axes(axes: dict[str, _Axis]) -> None:
    def place(row: int) -> str:
        return ", ".join(f"{k}={axis.labels[axis.positions[row]]}" for k, axis in axes.items())

    for title, (labels, positions) in axes.items():
        if labels.dtype.kind == "U" and (blank := (labels == "")[positions]).any():
            raise ValueError(f"the row with {place(blank.argmax())} has no {title}; fill it in")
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
