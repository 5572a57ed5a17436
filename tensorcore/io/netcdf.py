"""netCDF files, and HDF5 files with dimension scales, through xarray."""

from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from functools import partial
from pathlib import Path
from typing import Any

import h5py

from . import hdf5
from .labelled import group_variables, open_group
from .variable import Variables

_CLASSIC_SIGNATURES = (b"CDF\x01", b"CDF\x02")


@contextmanager
def variables(path: Path) -> Iterator[Variables]:
    found: Variables = {}
    with ExitStack() as stack:
        for group, options in _groups(path).items():
            opener = partial(open_group, path, **options)
            found |= group_variables(group, stack.enter_context(opener()), opener)
        yield found


def _groups(path: Path) -> dict[str, dict[str, Any]]:
    """By group, how xarray opens it."""
    with path.open("rb") as stream:
        signature = stream.read(4)
    if signature in _CLASSIC_SIGNATURES:
        return {"": {"engine": "scipy"}}
    if signature == b"CDF\x05":
        raise ValueError("it is in the CDF-5 format; convert it with 'nccopy -k netCDF-4'")
    with h5py.File(path, "r") as file:
        # xarray follows every link and reads coordinates unasked, so all is checked first.
        _refuse_external_links(file)
        datasets = hdf5.datasets(file)
        for dataset in datasets.values():
            if not _is_bare_dimension(dataset):
                hdf5.checked(dataset)
    groups = dict.fromkeys(name.rpartition("/")[0] for name in datasets)
    return {g: {"engine": "h5netcdf", "group": g or None, "phony_dims": "sort"} for g in groups}


def _is_bare_dimension(dataset: h5py.Dataset) -> bool:
    """A dimension without values is a dataset that is never written or read."""
    return "not a netCDF variable" in str(dataset.attrs.get("NAME"))


def _refuse_external_links(file: h5py.File) -> None:
    name = file.visititems_links(lambda k, v: k if isinstance(v, h5py.ExternalLink) else None)
    if name:
        raise ValueError(f"{name} is a link to another file; copy its entries into this one")
