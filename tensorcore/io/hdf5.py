"""HDF5 files. Links and storage that lead out of the file are never followed."""

from collections.abc import Iterator
from contextlib import contextmanager
from functools import partial
from pathlib import Path

import h5py

from tensorcore_backends import Array

from .variable import NUMERIC_KINDS, Variable, Variables, check_stored


@contextmanager
def variables(path: Path) -> Iterator[Variables]:
    with h5py.File(path, "r") as file:
        found = datasets(file)
        if any("DIMENSION_LIST" in dataset.attrs for dataset in found.values()):
            from . import netcdf

            with netcdf.variables(path) as labelled:
                yield labelled
        else:
            yield {
                name: describe(dataset)._replace(open=partial(_reopen, path, name))
                for name, dataset in found.items()
                if dataset.dtype.kind in NUMERIC_KINDS
            }


def datasets(file: h5py.File) -> dict[str, h5py.Dataset]:
    nodes: dict[str, h5py.HLObject] = {}
    file.visititems(nodes.__setitem__)  # follows hard links only
    return {k: v for k, v in nodes.items() if isinstance(v, h5py.Dataset) and v.shape is not None}


def describe(dataset: h5py.Dataset) -> Variable:
    return Variable(dataset.shape, dataset.dtype, partial(read, dataset))


def read(dataset: h5py.Dataset) -> Array:
    return checked(dataset)[()]


def checked(dataset: h5py.Dataset) -> h5py.Dataset:
    """The dataset, if this file holds its entries."""
    name = dataset.name.lstrip("/")
    if dataset.external or dataset.is_virtual:
        raise ValueError(f"{name} keeps its entries in other files; copy them into this one")
    check_stored(name, describe(dataset), dataset.id.get_storage_size())
    return dataset


def _reopen(path: Path, name: str) -> h5py.Dataset:
    return checked(h5py.File(path, "r")[name])  # the file stays open as long as its dataset
