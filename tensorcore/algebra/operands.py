"""Turning what a caller passes into arrays of one library, device and precision."""

import sys
from collections.abc import Iterator, Mapping, Sequence
from contextlib import AbstractContextManager, contextmanager
from typing import Any, TypeVar

import numpy as np

from tensorcore_backends import (
    HOST,
    Array,
    backend_of,
    find_backend,
    map_arrays,
    namespace,
    transfer,
)

from .arrays import DTYPES, dtype_name, is_complex

T = TypeVar("T")


def is_labelled(value: object) -> bool:
    xarray = sys.modules.get("xarray")
    return xarray is not None and isinstance(value, xarray.DataArray)


def as_array(name: str, value: Any) -> Array:
    """`value` as a numeric array of some backend. Masked entries become NaN."""
    if is_labelled(value):
        value = value.data
    elif hasattr(value, "pattern") and hasattr(value, "to_dense"):
        raise TypeError(f"{name} must be a dense array, got {value!r}; use its to_dense()")
    elif hasattr(value, "array_fields"):  # a model stands for its tensor
        value = value.full()
    elif isinstance(value, list | tuple) and value and find_backend(value[0]) not in (None, HOST):
        value = _stacked(name, value)
    backend = None if hasattr(value, "__dask_graph__") else find_backend(value)
    if backend not in (None, HOST):
        if getattr(value, "is_sparse", False) or getattr(value, "is_sparse_csr", False):
            raise TypeError(f"{name} is a sparse array; pass a dense one")
        return value
    try:
        array = np.asanyarray(value)
    except (ValueError, RuntimeError) as error:
        raise ValueError(f"{name} must be a rectangular array of numbers: {error}") from error
    if array.dtype.kind not in "biufc" and array.dtype.name != "bfloat16":
        kind = type(value).__name__ if array.ndim == 0 else f"entries of type {array.dtype}"
        raise TypeError(f"{name} must be a dense array of numbers, got {kind}")
    if type(array) is not np.ndarray and np.ma.is_masked(array):
        array = np.ma.filled(array.astype(working_dtype(array)), np.nan)
    return np.asarray(array, dtype=array.dtype.newbyteorder("="))


def _stacked(name: str, arrays: Sequence[Array]) -> Array:
    try:
        with keeping_dtype(arrays[0]):
            return namespace(arrays[0]).stack(list(arrays))
    except (ValueError, TypeError, RuntimeError) as error:
        raise ValueError(f"{name} must hold arrays of one shape and library: {error}") from error


def working_dtype(*arrays: Array) -> str:
    """The precision in which to combine `arrays`: integers alone in float64, halves in float32."""
    names = [str(array.dtype).rpartition(".")[2] for array in arrays]
    inexact = [name for name in names if "float" in name or "complex" in name]
    double = not inexact or any(name in _DOUBLE_OR_MORE for name in inexact)
    return DTYPES[2 * any("complex" in name for name in inexact) + double]


_DOUBLE_OR_MORE = ("float64", "float96", "float128", "complex128", "complex192", "complex256")


def cast(array: Array, dtype: str) -> Array:
    xp = namespace(array)
    return xp.astype(array, getattr(xp, dtype), copy=False)


def keeping_dtype(array: Array) -> AbstractContextManager[object]:
    """A context in which rearranging `array` does not narrow it."""
    backend = backend_of(array)
    wide = str(array.dtype).endswith(("t64", "128"))
    return backend.computing(backend.device_of(array), double=wide)


def moved_to(tree: T, template: Array) -> T:
    """`tree` on the backend and device of `template`."""
    backend = backend_of(template)
    device = backend.device_of(template)
    moved: T = map_arrays(lambda array: transfer(array, backend, device), tree)
    return moved


def placed_like(tree: T, template: Array) -> T:
    """As `moved_to`, with the inexact arrays in the precision of `template`."""
    double = dtype_name(template) in _DOUBLE_OR_MORE

    def recast(array: Array) -> Array:
        inexact = namespace(array).isdtype(array.dtype, ("real floating", "complex floating"))
        return cast(array, DTYPES[2 * is_complex(array) + double]) if inexact else array

    placed: T = moved_to(map_arrays(recast, tree), template)
    return placed


def doubled(tree: T) -> T:
    """`tree`, whose arrays are all inexact, in double precision."""
    widened: T = map_arrays(lambda array: cast(array, DTYPES[2 * is_complex(array) + 1]), tree)
    return widened


def on_host(tree: T) -> T:
    """`tree` as NumPy arrays in double precision, for small algebra."""

    def fetch(array: Array) -> Array:
        array = backend_of(array).to_host(array)
        if array.dtype.kind in "biu":
            return array
        return array.astype(np.promote_types(array.dtype, np.float64), copy=False)

    fetched: T = map_arrays(fetch, tree)
    return fetched


@contextmanager
def operands(values: Mapping[str, Any]) -> Iterator[list[Array]]:
    """The named values as arrays that can be combined, in a context that keeps their precision.

    NumPy arrays and lists join the others' library. Autograd history is kept.
    """
    arrays = {name: as_array(name, value) for name, value in values.items()}
    foreign = {name: array for name, array in arrays.items() if backend_of(array) is not HOST}
    leader_name, leader = next(iter((foreign or arrays).items()))
    backend = backend_of(leader)
    device = backend.device_of(leader)
    for name, array in foreign.items():
        if backend_of(array) is not backend:
            raise TypeError(
                f"{name} is a {backend_of(array).name} array but {leader_name} is a "
                f"{backend.name} array; convert one of them"
            )
    dtype = working_dtype(*arrays.values())
    with backend.computing(device, double=dtype in _DOUBLE_OR_MORE):
        yield [
            cast(array, dtype) if name in foreign else transfer(cast(array, dtype), backend, device)
            for name, array in arrays.items()
        ]
