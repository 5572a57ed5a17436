"""The sheets of an Excel workbook as rows of text. Formulas and macros are not run."""

import re
import zipfile
from pathlib import Path
from typing import Any

from python_calamine import CalamineWorkbook

from .delimited import Rows

_MOST_CELLS = 10**8
_BLOCK_BYTES = 2**22
_CELL = re.compile(rb"""[<:]c [^>]*?r=["']([A-Z]+)(\d+)""")


def read_sheets(path: Path) -> dict[str, Rows]:
    if zipfile.is_zipfile(path):
        _check_extent(path)
    with path.open("rb") as stream:
        book = CalamineWorkbook.from_filelike(stream)
    merges = path.suffix.lower() != ".ods"  # calamine cannot tell them there
    opened = (book.get_sheet_by_name(name, load_merged_cells=merges) for name in book.sheet_names)
    sheets = {sheet.name: _rows(sheet, merges) for sheet in opened}
    return {title: rows for title, rows in sheets.items() if rows}


def _check_extent(path: Path) -> None:
    """Calamine fills the rectangle around all cells, and aborts the process if it cannot."""
    with zipfile.ZipFile(path) as archive:
        for member in filter(re.compile(r"worksheets/[^/]+$").search, archive.namelist()):
            height = width = 0
            with archive.open(member) as stream:
                tail = b""
                while block := stream.read(_BLOCK_BYTES):
                    cells = _CELL.findall(tail + block)
                    height = max([height, *(int(row) for _, row in cells)])
                    width = max([width, *map(_column_number, {column for column, _ in cells})])
                    tail = block[-100:]
            if height * width > _MOST_CELLS:
                raise ValueError(
                    f"a sheet spans {height} rows and {width} columns, more than "
                    f"{_MOST_CELLS:,} cells; delete the stray cells outside the table"
                )


def _column_number(letters: bytes) -> int:
    return sum((code - ord("A") + 1) * 26**place for place, code in enumerate(letters[::-1]))


def _rows(sheet: Any, merges: bool) -> Rows:
    rows = [list(map(_text, row)) for row in sheet.to_python()]
    top, left = sheet.start or (0, 0)
    # A label in cells merged down a column holds for each of their rows.
    for (first, column), (last, last_column) in sheet.merged_cell_ranges if merges else ():
        if column == last_column and first >= top and 0 <= column - left < sheet.width:
            for row in rows[first - top + 1 : last - top + 1]:
                row[column - left] = rows[first - top][column - left]
    return list(filter(any, rows))


def _text(cell: Any) -> str:
    return repr(cell).removesuffix(".0") if isinstance(cell, float) else str(cell).strip()
