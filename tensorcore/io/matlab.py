"""MATLAB's .mat files, and the ways in which its toolboxes store tensors."""

from collections.abc import Iterator
from contextlib import contextmanager
from math import prod
from pathlib import Path
from typing import Any

import numpy as np
from scipy.io import matlab

from tensorcore_backends import Array

from .matlab_check import checked_variables
from .matlab_objects import WRAPPER_CLASSES, Record, object_variables
from .variable import NUMERIC_KINDS, Variable, Variables, format_shape

_HDF5_VERSION = 2


@contextmanager
def variables(path: Path) -> Iterator[Variables]:
    version = _major_version(path)
    if version == _HDF5_VERSION:
        from . import matlab_hdf5

        with matlab_hdf5.variables(path) as found:
            yield _with_unfoldings_folded(found)
    else:
        parts: Any = checked_variables(path) if version else [str(path)]
        contents = (matlab.loadmat(part, appendmat=False, spmatrix=False) for part in parts)
        named = [item for part in contents for item in part.items() if not item[0].startswith("__")]
        yield _with_unfoldings_folded(dict(pair for item in named for pair in _arrays(*item)))


def _major_version(path: Path) -> int:
    try:
        return matlab.matfile_version(str(path), appendmat=False)[0]
    except ValueError as error:
        raise ValueError("it is not in MATLAB's binary .mat format") from error


def _arrays(name: str, value: Any) -> Iterator[tuple[str, Variable]]:
    """The numeric arrays in a value. A struct's field is `struct.field`, a cell is `cells[0]`."""
    if isinstance(value, matlab.MatlabObject):
        if value.size == 1:
            record = _record(value)
            wrapped = record.field("data") if record.kind in WRAPPER_CLASSES else None
            yield from object_variables(name, record, dict(_arrays(name, wrapped)))
    elif type(value) is np.ndarray and value.dtype.kind in NUMERIC_KINDS and value.size:
        yield name, Variable.holding(value)
    elif type(value) is np.ndarray and value.dtype == object:
        for index, cell in enumerate(value.ravel(order="F")):
            yield from _arrays(f"{name}[{index}]", cell)
    elif type(value) is np.ndarray and value.size == 1:
        for field in value.dtype.names or ():
            yield from _arrays(f"{name}.{field}", value[field].item())


def _record(value: Any) -> Record:
    def field(name: str) -> Any:
        content = value[name].item() if name in (value.dtype.names or ()) else None
        return _record(content) if isinstance(content, matlab.MatlabObject) else content

    return Record(value.classname, field)


def _with_unfoldings_folded(found: Variables) -> Variables:
    """By the N-way Toolbox's convention, a matrix `X` beside `DimX` is a tensor of that shape."""
    folded = {
        name: _folded(name, matrix, found[f"Dim{name}"].read())
        for name, matrix in found.items()
        if len(matrix.shape) == 2 and f"Dim{name}" in found and prod(found[f"Dim{name}"].shape) > 2
    }
    return found | folded


def _folded(name: str, matrix: Variable, sizes: Array) -> Variable:
    shape = tuple(int(size) for size in sizes.flat)  # often uint8, whose product would wrap

    def read() -> Array:
        if prod(shape) != prod(matrix.shape):
            raise ValueError(
                f"Dim{name} says {format_shape(shape)}, but {name} is {format_shape(matrix.shape)}"
            )
        return np.asarray(matrix.read()).reshape(shape, order="F")

    return Variable(shape, matrix.dtype, read)
