"""Zarr folders, with labels where xarray wrote them."""

from collections.abc import Iterator
from contextlib import contextmanager
from functools import partial
from pathlib import Path
from typing import Any

from .labelled import group_variables, open_group
from .variable import NUMERIC_KINDS, Variable, Variables, check_stored

_ZSTD_RATIO = 2**15
"""No data shrink by more than this under Zarr's usual compressor."""


@contextmanager
def variables(path: Path) -> Iterator[Variables]:
    try:
        import zarr
    except ImportError as error:
        raise ValueError("it needs the zarr package: pip install 'tensorcore[zarr]'") from error

    store = zarr.storage.LocalStore(path, read_only=True)
    # A consolidated copy of the metadata could differ from what is checked here.
    root = zarr.open(store, mode="r", use_consolidated=False)
    if isinstance(root, zarr.Array):
        yield _plain({path.stem: _checked(path, root)})
        return
    groups: dict[str, dict[str, Any]] = {}
    for name, node in sorted(root.members(max_depth=None)):
        if isinstance(node, zarr.Array):
            groups.setdefault(name.rpartition("/")[0], {})[name] = _checked(path, node)
    found: Variables = {}
    for group, arrays in groups.items():
        if all(map(_names_its_modes, arrays.values())):
            opener = partial(open_group, store, engine="zarr", group=group, consolidated=False)
            found |= group_variables(group, opener(), opener)
        else:
            found |= _plain(arrays)
    yield found


def _checked(path: Path, array: Any) -> Any:
    name = array.path or path.stem
    if "pickle" in repr((array.filters, array.serializer, array.compressors)).lower():
        raise ValueError(f"{name} is stored as a pickle, which could run code; store plain numbers")
    stored = sum(file.stat().st_size for file in (path / array.path).rglob("*") if file.is_file())
    check_stored(name, Variable.holding(array), stored, _ZSTD_RATIO)
    return array


def _names_its_modes(array: Any) -> bool:
    names = getattr(array.metadata, "dimension_names", None)
    return bool(names or "_ARRAY_DIMENSIONS" in array.attrs or not array.shape)


def _plain(arrays: dict[str, Any]) -> Variables:
    return {name: _variable(a) for name, a in arrays.items() if a.dtype.kind in NUMERIC_KINDS}


def _variable(array: Any) -> Variable:
    return Variable(array.shape, array.dtype, lambda: array[...], lambda: array)
