"""Labelled models as netCDF and CSV, for other programs."""

import csv
import io
import itertools
from collections.abc import Iterable, Iterator
from typing import Any

import numpy as np
import xarray

from ..files import FilePath, as_path, replacing

_FORMULA_STARTS = ("=", "+", "-", "@")


def write_netcdf(dataset: xarray.Dataset, path: FilePath) -> None:
    """netCDF has no complex numbers, no Python objects, and no slashes in names."""
    objects = {k: v.values for k, v in dataset.coords.items() if v.dtype.kind in "OT"}
    dataset = dataset.assign_coords({k: list(map(str, v)) for k, v in objects.items()})
    for name, array in dataset.data_vars.items():
        if array.dtype.kind == "c":
            dataset[name] = xarray.concat([array.real, array.imag], "part").transpose(..., "part")
            dataset = dataset.assign_coords(part=["real", "imag"])
    names = {str(name) for name in (*dataset.variables, *dataset.dims)}
    dataset = dataset.rename({name: name.replace("/", " per ") for name in names if "/" in name})
    content: Any = io.BytesIO()
    dataset.to_netcdf(content, engine="h5netcdf")
    with replacing(as_path(path)) as stream:
        stream.write(content.getbuffer())


def write_csv(rows: Iterable[Iterable[Any]], path: FilePath) -> None:
    text = io.StringIO()
    csv.writer(text, quoting=csv.QUOTE_NONNUMERIC).writerows(map(inert, row) for row in rows)
    with replacing(as_path(path)) as stream:
        stream.write(text.getvalue().encode())


def inert(cell: Any) -> Any:
    """Text that a spreadsheet would run as a formula gets an apostrophe before it."""
    if isinstance(cell, int | float | complex):
        return cell
    text = str(cell)
    return f"'{text}" if text.lstrip().startswith(_FORMULA_STARTS) else text


def array_table(array: xarray.DataArray) -> Iterator[list[Any]]:
    """A column of labels for each axis but the last, which runs along the rows."""
    *modes, last = array.dims
    yield [*modes, *(f"{last} {label}" for label in _labels(array, last))]
    yield from ([*labels, *values] for labels, values in _rows(array))


def model_table(dataset: xarray.Dataset) -> Iterator[list[Any]]:
    """All the arrays, one below the other, each row beginning with its array's name."""
    arrays = dataset.data_vars.values()
    depth = max(array.ndim for array in arrays) - 1
    width = max(array.shape[-1] for array in arrays if array.ndim)
    titles = ["label", *(f"label {n}" for n in range(2, depth + 1))]
    yield ["array", *titles, *(f"component {n}" for n in range(width))]
    for array in arrays:
        for labels, values in _rows(array):
            yield [array.name, *_padded(labels, depth), *_padded(values, width)]


def _rows(array: xarray.DataArray) -> Iterator[tuple[list[Any], list[Any]]]:
    places = itertools.product(*(_labels(array, mode) for mode in array.dims[:-1]))
    lines = array.values.reshape(-1, array.shape[-1] if array.ndim else 1)
    for place, line in zip(places, lines, strict=True):
        if not np.isnan(line).all():  # the padding of a short PARAFAC2 slice
            yield list(place), line.tolist()


def _labels(array: xarray.DataArray, mode: Any) -> list[Any]:
    labels = array[mode]
    return list((labels.to_index() if labels.dtype.kind in "mM" else labels.values).tolist())


def _padded(cells: list[Any], length: int) -> list[Any]:
    return cells + [""] * (length - len(cells))
