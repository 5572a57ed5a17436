"""The layouts in which instruments write matrices and spectra."""

import re
from typing import NamedTuple

import numpy as np

from tensorcore_backends import Array

from ..io.delimited import is_number
from .table import Table, ascending, trimmed, wavelength

_MAX_CELLS = 10_000_000
_CARY_SCAN = re.compile(r"[_ ](EX|EM)[_ ](\d+(?:[.,]\d+)?)\s*$", re.IGNORECASE)
_APPLIED = {
    "blank": r"^sample - blank",
    "spectra": r"corrected spectra:?\s+on\b",
    "normalization": r"normalized by",
}


class Matrix(NamedTuple):
    """A measurement as its file holds it, with both axes ascending."""

    rows: Array
    columns: Array
    values: Array
    emission_in_rows: bool | None
    """None where the layout does not tell."""
    applied: frozenset[str]
    """The corrections that the instrument's software says it has made."""


def parse_matrix(table: Table, excitation: Array | None) -> Matrix | None:
    """The matrix in a table, or None if it holds something else."""
    found = _cary(table) or _grid(table) or _bare(table, excitation)
    if found is None:
        if table.mentions(r"_EX_\d.{0,200}_EX_\d|^Sample:.*\n\s*File name:"):
            raise ValueError("it is truncated, or its columns were changed; export it again")
        return None
    rows, columns, values, emission_in_rows = found
    down, across = ascending("rows", rows), ascending("columns", columns)
    if len(rows) < 2 or np.isnan(values).all():
        raise ValueError("it is truncated: next to no readings follow its header")
    if (end := table.mentions(r"^EM\s+End WL:\s*(\S+)")) and (last := wavelength(end[1])):
        emission = (columns if emission_in_rows is False else rows).max()
        if max(emission, columns.max()) + np.diff(rows[down]).max() <= last:
            raise ValueError(f"it is truncated: it ends at {emission:g} nm, not at {last:g} nm")
    applied = frozenset(step for step, sign in _APPLIED.items() if table.mentions(sign))
    return Matrix(rows[down], columns[across], values[down][:, across], emission_in_rows, applied)


def holds_matrix(table: Table) -> bool:
    """Whether the table is laid out as a matrix, even one that cannot be read."""
    try:
        return parse_matrix(table, None) is not None
    except ValueError:
        return True


_Layout = tuple[Array, Array, Array, bool | None]


def _cary(table: Table) -> _Layout | None:
    """A pair of columns for each scan, under a title that ends in its fixed wavelength."""
    titles = next((trimmed(row) for row in table.above if _CARY_SCAN.search(row[0])), None)
    if titles is None or not table.body or any(cell.strip() for cell in titles[1::2]):
        return None
    scans = [scan for title in titles[::2] if (scan := _CARY_SCAN.search(title))]
    if len(scans) != len(titles[::2]):
        raise ValueError("the title of a scan does not end in its wavelength, as in name_EX_250")
    numbers = table.numbers(2 * len(scans))
    axes, readings = numbers[:, ::2], numbers[:, 1::2]
    present = ~np.isnan(axes)
    if (~present & ~np.isnan(readings)).any():
        raise ValueError("a reading has no wavelength beside it")
    # Scans may start at different wavelengths, and drift a little against each other.
    distinct = np.unique(axes[present])
    steps = np.abs(np.diff(axes, axis=0))
    step = np.median(steps[steps > 0]) if (steps > 0).any() else 0
    rows = distinct[np.diff(distinct, prepend=-np.inf) > step / 4]
    if len(rows) * len(scans) > _MAX_CELLS:
        raise ValueError("its scans do not share their wavelengths")
    values = np.full((len(rows), len(scans)), np.nan)
    places = np.searchsorted(rows, axes[present], side="right") - 1, present.nonzero()[1]
    if len(np.unique(np.ravel_multi_index(places, values.shape))) < present.sum():
        raise ValueError("a wavelength occurs twice in a scan, or the scans' wavelengths differ")
    values[places] = readings[present]
    columns = np.array([wavelength(scan[2]) for scan in scans], float)
    return rows, columns, values, scans[0][1].upper() == "EX"


def _grid(table: Table) -> _Layout | None:
    """Wavelengths along the top and down the side: Aqualog, FluoroMax, Hitachi and plain files."""
    if len(table.body) < 2:
        numeric = [row for row in table.above + table.body if sum(map(is_number, row[:9])) > 3]
        if 0 < len(numeric) <= 1 + len(table.body) and _header(numeric[0]) is not None:
            raise ValueError("it is truncated: no readings follow its header")
        return None
    above, (first, *rest) = table.above[-10:], table.body
    width = len(trimmed(rest[0])) - 1
    if wavelength(first[0]) is None:
        above, table = [*above, first], table._replace(body=rest)
    elif len(trimmed(first)) == width and _header(first) is not None:  # no corner cell
        above, table = [["", *first]], table._replace(body=rest)
    headers = {k: axis for k, row in enumerate(above) if (axis := _header(row[1:])) is not None}
    if not headers:
        return None
    line = next((k for k, axis in headers.items() if len(axis) == width), max(headers))
    columns = headers[line]
    for row in above[line + 1 :]:
        if sum(map(is_number, row)) > len(columns) / 2:
            raise ValueError(
                f"its first readings are at {row[0][:40]!r}, which is not a wavelength"
            )
    numbers = table.numbers(len(columns) + 1)
    is_aqualog = columns[0] > columns[-1] and table.mentions(r"^(nm|sample - blank)\b")
    return numbers[:, 0], columns, numbers[:, 1:], True if is_aqualog else None


def _header(cells: list[str]) -> Array | None:
    """The wavelengths in a row that consists mostly of them; NaN stands for the other cells."""
    axis = np.array([wavelength(cell) for cell in trimmed(cells)], float)
    return axis if np.count_nonzero(~np.isnan(axis)) > max(1, len(axis) / 2) else None


def _bare(table: Table, excitation: Array | None) -> _Layout | None:
    """Emission scans without their excitations: end to end (Shimadzu), or side by side."""
    if len(table.body) < 4:
        return None
    axis = np.array([wavelength(row[0]) for row in table.body], float)
    count = np.count_nonzero(np.abs(axis - axis[0]) < np.abs(axis[1] - axis[0]) / 2)
    width = len(trimmed(table.body[0]))
    expected = excitation is not None and len(excitation) == width - 1
    if width == 2 and count > 1 and is_number(table.body[0][1]):
        numbers = table.numbers(2)
        scans = numbers.reshape(count, -1, 2) if len(numbers) % count == 0 else None
        if scans is None or not np.allclose(scans[..., 0], scans[0, :, 0], rtol=0, atol=0.5):
            raise ValueError("it is truncated, or its scans do not cover the same wavelengths")
        rows, values = scans[0, :, 0], scans[..., 1].T
    elif width > 2 and (expected or (not table.above and len(table.body) >= 10)):
        numbers = table.numbers()
        rows, values = numbers[:, 0], numbers[:, 1:]
    else:
        return None
    if excitation is None or len(excitation) != values.shape[1]:
        given = "does not name their excitations"
        if excitation is not None:
            given = f"{len(excitation)} excitations were given"
        raise ValueError(
            f"it holds {values.shape[1]} scans but {given}; "
            "pass one wavelength for each scan as excitation="
        )
    return rows, excitation, values, True


def parse_spectra(table: Table, name: str) -> tuple[Array, dict[str, Array]]:
    """Ascending wavelengths, and the spectra by name. A lone spectrum is called `name`."""
    rows = [trimmed(row) for row in table.above + table.body + table.below]
    if len(table.body) < 2 and len(set(map(len, rows))) == 1 and _header(rows[0][1:]) is not None:
        titles, *body = map(list, zip(*rows, strict=True))  # a row for each sample
        table = Table([titles], body, [])
    if table.body and wavelength(table.body[0][0]) is None:  # titles that look like wavelengths
        table = Table([*table.above, table.body[0]], table.body[1:], table.below)
    if len(table.body) < 2 or (numbers := table.numbers()).shape[1] < 2:
        raise ValueError("it has no column of wavelengths in nm with readings beside it")
    numbers = numbers[ascending("wavelengths", numbers[:, 0])]
    axis, columns = numbers[:, 0], list(numbers.T[1:])
    if len(columns) == 1:
        return axis, {name: columns[0]}
    headers = [[cell.strip() for cell in row[1 : len(columns) + 1]] for row in table.above]
    for titles in headers:  # an Aqualog writes its detectors' signals beside the absorbance
        marked = [k for k, title in enumerate(titles) if title.lower() in ("abs", "absorbance")]
        if len(marked) == 1:
            return axis, {name: columns[marked[0]]}
    if len(columns) % 2 and all(np.array_equal(c, axis) for c in columns[1::2]):
        # A Cary writes the wavelengths again for each sample, whose name stands above them.
        columns, headers = columns[::2], [[c.strip() for c in row[::2]] for row in table.above]
    for titles in reversed(headers):
        if len(set(filter(None, titles))) == len(columns):
            return axis, dict(zip(filter(None, titles), columns, strict=True))
    raise ValueError(f"it has {len(columns)} columns of readings; give each its sample's name")
