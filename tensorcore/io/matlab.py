"""MATLAB's .mat files, and the ways in which its toolboxes store tensors."""

from collections.abc import Iterator
from contextlib import contextmanager
from math import prod
from pathlib import Path
from typing import Any

import numpy as np
from scipy.io import matlab

from tensorcore_backends import Array

from .variable import NUMERIC_KINDS, Variable, Variables, format_shape

WRAPPER_CLASSES = ("tensor", "dataset")
"""The classes of Tensor Toolbox and PLS_Toolbox that keep their array in the field `data`."""

_HDF5_VERSION = 2


@contextmanager
def variables(path: Path) -> Iterator[Variables]:
    if _major_version(path) == _HDF5_VERSION:
        from . import matlab_hdf5

        with matlab_hdf5.variables(path) as found:
            yield _with_unfoldings_folded(found)
    else:
        content = matlab.loadmat(str(path), appendmat=False, spmatrix=False).items()
        named = [(name, value) for name, value in content if not name.startswith("__")]
        yield _with_unfoldings_folded(dict(pair for item in named for pair in _arrays(*item)))


def _major_version(path: Path) -> int:
    try:
        return matlab.matfile_version(str(path), appendmat=False)[0]
    except ValueError as error:
        raise ValueError("it is not in MATLAB's binary .mat format") from error


def _arrays(name: str, value: Any) -> Iterator[tuple[str, Variable]]:
    """The numeric arrays in a value. A struct's field is `struct.field`, a cell is `cells[0]`."""
    if isinstance(value, matlab.MatlabObject):
        if value.classname in WRAPPER_CLASSES and value.size == 1:
            yield from _arrays(name, value["data"].item())
    elif type(value) is np.ndarray and value.dtype.kind in NUMERIC_KINDS and value.size:
        yield name, Variable(value.shape, lambda: value)
    elif type(value) is np.ndarray and value.dtype == object:
        for index, cell in enumerate(value.ravel(order="F")):
            yield from _arrays(f"{name}[{index}]", cell)
    elif type(value) is np.ndarray and value.size == 1:
        for field in value.dtype.names or ():
            yield from _arrays(f"{name}.{field}", value[field].item())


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
        return matrix.read().reshape(shape, order="F")

    return Variable(shape, read)
