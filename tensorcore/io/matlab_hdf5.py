"""MATLAB's version 7.3: HDF5, with the axes in reverse order."""

from collections.abc import Iterator
from contextlib import contextmanager
from functools import partial
from pathlib import Path
from typing import Any

import h5py
import numpy as np

from tensorcore_backends import Array

from . import hdf5
from .matlab_objects import WRAPPER_CLASSES, Record, object_variables
from .variable import Variable, Variables

_NUMERIC_CLASSES = {"double", "single", "logical"} | {
    f"{sign}int{bits}" for sign in ("", "u") for bits in (8, 16, 32, 64)
}


@contextmanager
def variables(path: Path) -> Iterator[Variables]:
    with h5py.File(path, "r") as file:
        yield dict(pair for item in _children(file).items() for pair in _arrays(*item))


def _children(group: h5py.Group) -> dict[str, h5py.HLObject]:
    # Other kinds of link could lead out of the file.
    names = [name for name in group if isinstance(group.get(name, getlink=True), h5py.HardLink)]
    return {name: group[name] for name in names if not name.startswith("#")}


def _class(node: h5py.HLObject) -> str:
    kind = node.attrs.get("MATLAB_class", "")
    return kind.decode() if isinstance(kind, bytes) else str(kind)


def _arrays(name: str, node: h5py.HLObject) -> Iterator[tuple[str, Variable]]:
    kind = _class(node)
    if isinstance(node, h5py.Dataset):
        if kind in _NUMERIC_CLASSES and not node.attrs.get("MATLAB_empty"):
            dtype = np.result_type(node.dtype[0], 1j) if node.dtype.names else node.dtype
            yield name, Variable(node.shape[::-1], dtype, partial(_numbers, node))
        elif kind == "cell" and h5py.check_ref_dtype(node.dtype) and "[" not in name:
            # One level only, since cells may refer to themselves.
            for index, reference in enumerate(hdf5.read(node).flat):
                yield from _arrays(f"{name}[{index}]", node.file[reference])
    elif kind == "struct":
        for field, child in _children(node).items():
            yield from _arrays(f"{name}.{field}", child)
    else:
        data = _children(node).get("data") if kind in WRAPPER_CLASSES else None
        wrapped = {} if data is None else dict(_arrays(name, data))
        yield from object_variables(name, _value(node), wrapped)


def _numbers(dataset: h5py.Dataset) -> Array:
    array = hdf5.read(dataset).T
    return array["real"] + 1j * array["imag"] if array.dtype.names else array


def _value(node: h5py.HLObject | None, in_cell: bool = False) -> Any:
    """A field of an object, in the form that SciPy gives for the earlier versions."""
    if isinstance(node, h5py.Group):
        return Record(_class(node), lambda name: _value(_children(node).get(name)))
    if node is None:
        return None
    if node.attrs.get("MATLAB_empty") or (in_cell and _class(node) == "cell"):
        return np.empty((0, 0))
    array = _numbers(node)
    if _class(node) == "char":
        return np.array([row.astype("<u2").tobytes().decode("utf-16-le") for row in array])
    if _class(node) == "cell":
        cells = (_value(node.file[reference], in_cell=True) for reference in array.flat)
        return np.fromiter(cells, object).reshape(array.shape)
    return array
