"""`load`: from a file's suffix to its reader, and from its arrays to the one that is meant."""

import re
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from importlib import import_module
from pathlib import Path
from typing import Any

import numpy as np

from ..files import FilePath, as_path, reading
from .labelled import only_included
from .variable import Variable, Variables, fits_in_memory, format_shape

EXCEL_SUFFIXES = (".xlsx", ".xlsm", ".xlsb", ".xls", ".ods")
READERS = {
    ".npy": "npy",
    ".npz": "npz",
    ".mat": "matlab",
    **dict.fromkeys((".nc", ".nc4", ".cdf"), "netcdf"),
    **dict.fromkeys((".h5", ".hdf5", ".hdf"), "hdf5"),
    ".zarr": "zarr_store",
    **dict.fromkeys((".tns", ".tns.gz"), "tensor_text"),
    **dict.fromkeys((".csv", ".csv.gz", ".tsv", ".tsv.gz", ".txt", ".dat"), "tables"),
    **dict.fromkeys(EXCEL_SUFFIXES, "tables"),
}
"""By suffix, the module whose context `variables(path)` gives the numeric arrays of a file."""

_ZARR_MARKERS = ("zarr.json", ".zarray", ".zgroup")
_MOST_LISTED = 20
_NUMBERED = re.compile(r"(.*?)[_\[]?(\d+)\]?")
_CELL = re.compile(r"\[\d+\]")


def load(
    path: FilePath,
    name: str | None = None,
    *,
    included: bool = False,
    modes: Sequence[str] | None = None,
    lazy: bool | None = None,
) -> Any:
    """The data called `name` in a file; without a name, its only multiway array or matrix.

    Labelled data come as an `xarray.DataArray`, sparse data as a `SparseTensor`.

    Args:
        included: Keep only what the include lists of a PLS_Toolbox DataSet name.
        modes: The columns of a long table that are its modes. By default, all but the values.
        lazy: Leave an .npy, HDF5, netCDF or Zarr array on the disk. By default, only if it could
            not fit in memory. The other formats are always read.
    """
    with opened(path, name, modes) as variables:
        data = read(variables[choose(variables, name)], lazy)
    return only_included(data) if included else data


def load_slices(
    path: FilePath,
    name: str | None = None,
    *,
    included: bool = False,
    modes: Sequence[str] | None = None,
) -> Any:
    """As `load`, or the list of matrices in a MATLAB cell array or in numbered arrays.

    Those are called `name_0`, `name_1`, … or `name0`, `name1`, ….
    """
    select = only_included if included else lambda data: data
    with opened(path, name, modes) as variables:
        lists = _numbered_matrices(variables)
        multiway = [key for key, found in variables.items() if found.dense and len(found.shape) > 2]
        if name is None and lists and not multiway:
            if len(lists) > 1:
                raise ValueError(f"it holds several lists; name one of {', '.join(lists)}")
            [name] = lists
        if name in lists and name not in multiway:
            return [select(read(matrix)) for matrix in lists[name]]
        return select(read(variables[choose(variables, name)]))


@contextmanager
def opened(
    path: FilePath, name: str | None = None, modes: Sequence[str] | None = None
) -> Iterator[Variables]:
    """The variables of a file. Within the context, errors name the file."""
    path = as_path(path)
    if not isinstance(name, str | None):
        raise TypeError(f"name must be a string or None, got {name!r}")
    if modes is not None and (isinstance(modes, str) or not all(isinstance(m, str) for m in modes)):
        raise TypeError(f"modes must be a list of column names, got {modes!r}")
    with reading(path):
        reader = _reader(path)
        if modes is not None and reader != "tables":
            raise ValueError("modes names the columns of a table, and this file is none")
        choice = (name, modes) if reader == "tables" else ()
        with import_module(f".{reader}", __package__).variables(path, *choice) as variables:
            yield variables


def _reader(path: Path) -> str:
    if any((path / marker).exists() for marker in _ZARR_MARKERS):
        return READERS[".zarr"]
    for suffix, reader in READERS.items():
        if path.name.lower().endswith(suffix):
            return reader
    if path.is_dir():
        raise ValueError("it is a folder; a fluorometer's exports are read with tc.eem.read")
    raise ValueError(f"its name must end in one of {', '.join(READERS)}")


def read(variable: Variable, lazy: bool | None = None) -> Any:
    if variable.open and (not fits_in_memory(variable.nbytes) if lazy is None else lazy):
        return variable.open()
    data = variable.read()
    if isinstance(data, np.ndarray | np.generic):
        return np.asarray(data, data.dtype.newbyteorder("="))
    return data


def _numbered_matrices(variables: Variables) -> dict[str, list[Variable]]:
    numbered = [
        (match[1], int(match[2]), key)
        for key, found in variables.items()
        if len(found.shape) == 2 and (match := _NUMBERED.fullmatch(key))
    ]
    lists: dict[str, list[Variable]] = {}
    for stem, _, key in sorted(numbered):
        lists.setdefault(stem, []).append(variables[key])
    return lists


def choose(variables: Variables, name: str | None) -> str:
    """The key of the variable that is meant. A cell is taken only by its name."""
    name = name and name.removeprefix("/")  # as HDF5 writes it
    cells = {key: v for key, v in variables.items() if key != name and _CELL.search(key)}
    variables = {key: v for key, v in variables.items() if key not in cells}
    if cells and not variables:
        lists = ", ".join(dict.fromkeys(_CELL.sub("", key) for key in cells))
        raise ValueError(
            f"it holds only the cell arrays {lists}; name a cell, such as {next(iter(cells))}, "
            "or read them as slices with tc.io.load_slices"
        )
    if not variables:
        raise ValueError("it holds no dense array of numbers")
    if name is None:
        return _only_candidate(variables)
    if name not in variables:
        raise ValueError(f"it has no numeric array named {name!r}, only {_listing(variables)}")
    return name


def _only_candidate(variables: Variables) -> str:
    multiway = {name: v for name, v in variables.items() if v.dense and len(v.shape) > 2}
    structured = {name: found for name, found in variables.items() if not found.dense}
    # MATLAB stores scalars and vectors as matrices.
    matrices = {
        name: found
        for name, found in variables.items()
        if found.dense and len(found.shape) == 2 and min(found.shape) > 1
    }
    candidates = multiway or matrices or structured or variables
    if len(candidates) > 1:
        raise ValueError(f"it holds several arrays; name one of {_listing(candidates)}")
    return next(iter(candidates))


def _listing(variables: Variables) -> str:
    entries = [f"{name} ({format_shape(found.shape)})" for name, found in variables.items()]
    unlisted = len(entries) - _MOST_LISTED
    return ", ".join(entries[:_MOST_LISTED]) + (f" and {unlisted} more" if unlisted > 0 else "")
