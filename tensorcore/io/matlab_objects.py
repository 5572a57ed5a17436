"""The objects of Tensor Toolbox and PLS_Toolbox, from either kind of .mat file."""

from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np

from tensorcore_backends import Array

from ..data.coordinates import SparseTensor
from ..models import CP, Tucker
from .delimited import is_number
from .labelled import INCLUDED
from .variable import NUMERIC_KINDS, Variable, Variables

WRAPPER_CLASSES = ("tensor", "dataset")
"""The classes that keep their array in the field `data`."""


class Record(NamedTuple):
    """An object of a class."""

    kind: str
    field: Callable[[str], Any]
    """By name, an array of numbers, text or cells, another record, or None."""


def object_variables(name: str, record: Record, wrapped: Variables) -> list[tuple[str, Variable]]:
    """What an object stands for, given the arrays in its field `data` if it is a wrapper."""
    field = record.field
    if record.kind == "dataset" and (data := wrapped.get(name)):
        return [(name, data._replace(read=lambda: _labelled(record, data.read())))]
    if record.kind == "sptensor" and field("size") is not None:
        shape = tuple(map(int, field("size").flat))
    elif record.kind in ("ktensor", "ttensor") and field("u") is not None:
        shape = tuple(map(len, field("u").flat))
    else:
        return list(wrapped.items())
    return [(name, Variable(shape, np.dtype(float), lambda: _built(record, shape), dense=False))]


def _built(record: Record, shape: tuple[int, ...]) -> Any:
    field = record.field
    if record.kind == "sptensor":
        coords = field("subs").astype(np.int64).reshape(-1, len(shape))
        return SparseTensor(coords - 1, _real(field("vals")).ravel(), shape)
    factors = tuple(map(_real, field("u").flat))
    if record.kind == "ktensor":
        return CP(_real(field("lambda")).ravel(), factors)
    core, ranks = field("core"), tuple(factor.shape[1] for factor in factors)
    entries = _built(core, ranks).to_dense() if core.kind == "sptensor" else core.field("data")
    return Tucker(_real(entries).reshape(ranks), factors)


def _real(array: Array) -> Array:
    """MATLAB stores whole-numbered doubles as small integers."""
    return array.astype(array.dtype.newbyteorder("=") if array.dtype.kind in "fc" else float)


def _labelled(dataset: Record, data: Array) -> Any:
    """A DataSet with its include lists and its first set of labels, axis scales and classes."""
    spelling = "includ" if dataset.field("include") is None else "include"
    tables = [dataset.field(name) for name in ("title", "label", "axisscale", "class", spelling)]
    if all(table is None for table in tables):
        return data

    import xarray

    modes: list[str] = []
    coords = {}
    for position, size in enumerate(data.shape):
        title, *descriptions = (_entry(table, position) for table in tables)
        mode = "".join(title[:1]) if title.dtype.kind == "U" else ""
        modes.append(mode if mode and mode not in modes else f"mode_{position}")
        for suffix, values in _coordinates(size, *descriptions).items():
            coords[modes[-1] + suffix] = (modes[-1], values)
    return xarray.DataArray(data.astype(data.dtype.newbyteorder("=")), coords, modes)


def _entry(table: Array | None, mode: int) -> Array:
    """The vector that begins a mode's row of a cell array; an empty one if there is none."""
    if table is None or table.dtype != object or mode >= len(table) or not table.size:
        return np.empty(0)
    entry = np.ravel(table[mode].flat[0])
    if entry.dtype.kind == "U":
        return np.strings.strip(entry)
    return _real(entry) if entry.dtype.kind in NUMERIC_KINDS else np.empty(0)


def _coordinates(
    size: int, labels: Array, scale: Array, classes: Array, included: Array
) -> dict[str, Array]:
    """By the suffix to the mode's name, which is empty for the one that indexes it."""
    given = {"_label": labels, "_axis": scale, "_class": classes}
    found = {suffix: values for suffix, values in given.items() if len(values) == size}
    numeric = all(map(is_number, labels.astype(str)))
    choices = [s for s in ("_label", "_axis")[:: -1 if numeric else 1] if s in found]
    if choices:
        index = min(choices, key=lambda suffix: len(set(found[suffix])) < size)
        found = {"": found.pop(index), **found}
    if len(included):
        found[INCLUDED] = np.isin(np.arange(1, size + 1), included)
    return found
