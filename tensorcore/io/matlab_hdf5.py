"""MATLAB's version 7.3: HDF5, with the axes in reverse order."""

from collections.abc import Iterator
from contextlib import contextmanager
from functools import partial
from pathlib import Path

import h5py

from tensorcore_backends import Array

from .matlab import WRAPPER_CLASSES
from .variable import Variable, Variables, format_shape

_NUMERIC_CLASSES = {"double", "single", "logical"} | {
    f"{sign}int{bits}" for sign in ("", "u") for bits in (8, 16, 32, 64)
}
_HIGHEST_COMPRESSION = 1032
"""No data shrink by more than this under deflate."""


@contextmanager
def variables(path: Path) -> Iterator[Variables]:
    with h5py.File(path, "r") as file:
        yield dict(pair for name, node in _children(file) for pair in _arrays(name, node))


def _children(group: h5py.Group) -> Iterator[tuple[str, h5py.HLObject]]:
    # Other kinds of link could lead out of the file.
    names = [name for name in group if isinstance(group.get(name, getlink=True), h5py.HardLink)]
    return ((name, group[name]) for name in names if not name.startswith("#"))


def _arrays(name: str, node: h5py.HLObject) -> Iterator[tuple[str, Variable]]:
    kind = node.attrs.get("MATLAB_class", "")
    kind = kind.decode() if isinstance(kind, bytes) else kind
    if isinstance(node, h5py.Dataset):
        if kind in _NUMERIC_CLASSES and not node.attrs.get("MATLAB_empty"):
            yield name, Variable(node.shape[::-1], partial(_read, name, node))
        elif kind == "cell" and h5py.check_ref_dtype(node.dtype) and "[" not in name:
            # One level only, since cells may refer to themselves.
            for index, reference in enumerate(node[()].flat):
                yield from _arrays(f"{name}[{index}]", node.file[reference])
        return
    for field, child in _children(node):
        if kind == "struct":
            yield from _arrays(f"{name}.{field}", child)
        elif kind in WRAPPER_CLASSES and field == "data":
            yield from _arrays(name, child)


def _read(name: str, dataset: h5py.Dataset) -> Array:
    stored = 0 if dataset.external else dataset.id.get_storage_size()
    if dataset.nbytes > stored * _HIGHEST_COMPRESSION:
        raise ValueError(
            f"{name} is declared as {format_shape(dataset.shape[::-1])}, "
            f"but the file holds only {stored} bytes of it"
        )
    array = dataset[()].T
    return array["real"] + 1j * array["imag"] if array.dtype.names else array
