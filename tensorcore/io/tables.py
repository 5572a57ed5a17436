"""Text and Excel files that hold long tables."""

import re
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path

from ..files import open_text
from . import tensor_text
from .data_file import EXCEL_SUFFIXES
from .delimited import Cells, find_separator
from .long_table import table_variables
from .variable import Variables
from .workbook import read_sheets

_DECIMAL_COMMA = re.compile(r"\s*[-+]?\d*,\d+\s*")
_THOUSANDS = re.compile(r"\s*[-+]?[1-9]\d{0,2},\d{3}\s*")


@contextmanager
def variables(
    path: Path, name: str | None = None, modes: Sequence[str] | None = None
) -> Iterator[Variables]:
    if path.suffix.lower() in EXCEL_SUFFIXES:
        yield _workbook_variables(path, name, modes)
        return
    with open_text(path) as stream:
        is_toolbox = " ".join(tensor_text.next_words(stream)) in tensor_text.TOOLBOX_KINDS
        stream.seek(0)
        text = "" if is_toolbox else stream.read()
    if is_toolbox:
        with tensor_text.variables(path) as found:
            yield found
        return
    cells = Cells.split(text)
    if ('"' in text or "\t" in text) and find_separator(text.split("\n")) != ";":
        _refuse_thousands(cells)
    yield table_variables(cells, name, modes)


def _refuse_thousands(cells: Cells) -> None:
    """Only semicolons between the cells settle that 1,234 is not a thousand and more."""
    commas = [c for c in cells.flat if "," in c and _DECIMAL_COMMA.fullmatch(c)]
    if commas and all(map(_THOUSANDS.fullmatch, commas)):
        raise ValueError(
            f"the comma in {commas[0].strip()!r} could mark decimals or thousands; "
            "save it with decimal points and no mark between thousands"
        )


def _workbook_variables(path: Path, name: str | None, modes: Sequence[str] | None) -> Variables:
    """`name` is a column, a sheet or `sheet.column`. Sheets of notes are passed over."""
    sheets = {title: Cells.of(rows) for title, rows in read_sheets(path).items()}
    for title, cells in sheets.items():
        if name and f"{name}.".startswith(f"{title}."):
            found = table_variables(cells, name[len(title) + 1 :] or None, modes)
            return _qualified({title: found}) if len(found) > 1 else {name: found.popitem()[1]}
    tables: dict[str, Variables] = {}
    faults = []
    for title, cells in sheets.items():
        try:
            tables[title] = table_variables(cells, name, modes)
        except ValueError as error:
            faults.append(f"in sheet {title!r}, {error}")
    if not tables:
        raise ValueError("; ".join(faults[:3]) or "its sheets are empty")
    return tables.popitem()[1] if len(tables) == 1 else _qualified(tables)


def _qualified(tables: dict[str, Variables]) -> Variables:
    return {f"{title}.{k}": v for title, table in tables.items() for k, v in table.items()}
