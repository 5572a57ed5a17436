"""What the labelled formats share: xarray's data sets as variables, and include lists."""

from collections.abc import Callable
from functools import partial
from importlib.util import find_spec
from typing import Any

from ..algebra.operands import is_labelled
from .variable import NUMERIC_KINDS, Variable, Variables

INCLUDED = "_included"
"""After a mode's name, the boolean coordinate that marks what its author chose to analyse."""


def open_group(source: Any, **options: Any) -> Any:
    import xarray

    return xarray.open_dataset(source, decode_timedelta=False, **options)


def group_variables(group: str, dataset: Any, opener: Callable[..., Any]) -> Variables:
    """The numeric variables of an open data set, which `opener` opens again for lazy reading."""
    return {
        f"{group}/{name}".lstrip("/"): Variable(
            array.shape, array.dtype, array.compute, partial(_chunked, opener, name)
        )
        for name, array in dataset.data_vars.items()
        if array.dtype.kind in NUMERIC_KINDS
    }


def _chunked(opener: Callable[..., Any], name: str) -> Any:
    # The bare dataset would lose the labels, the fill value and the scale factor.
    if find_spec("dask") is None:
        raise ValueError(f"leaving {name} on the disk needs Dask: pip install 'tensorcore[dask]'")
    return opener()[name].chunk("auto")


def include_lists(data: Any) -> dict[str, Any]:
    """By mode, which positions are included."""
    if not is_labelled(data):
        return {}
    marks = {str(mode): data.coords.get(f"{mode}{INCLUDED}") for mode in data.dims}
    return {mode: mark.values.astype(bool) for mode, mark in marks.items() if mark is not None}


def only_included(data: Any) -> Any:
    lists = include_lists(data)
    return data.isel(lists) if lists else data
