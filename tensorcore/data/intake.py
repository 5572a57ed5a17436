"""From what a caller passes to a data form on the chosen backend."""

from math import prod
from typing import Any

import numpy as np

from tensorcore_backends import Array, Backend, backend_of

from ..algebra.arrays import DTYPES
from ..algebra.operands import as_array, is_labelled, working_dtype
from ..models import Labels, Model
from . import chunked_intake, coordinate_intake, structured_intake
from .coordinates import IncompleteTensor
from .dense_intake import prepare_dense
from .memory import COPIES, Budget, check_memory_limit, default_limit
from .readers import Reader
from .source import Implicit, Prepared, Source


def read_source(
    data: Any, entry_weights: Any = None, dtype: Any = None, name: str = "data"
) -> Source:
    """For fits that take only arrays in memory."""
    implicit = _recognize(data, None)
    array = as_array(name, data) if implicit is None else implicit.expanded()
    return _checked(data, array, None, entry_weights, dtype, name)


def read_any_source(data: Any, entry_weights: Any, dtype: Any, memory_limit: Any) -> Source:
    """For fits that work on every data form."""
    implicit = _recognize(data, memory_limit)
    array = as_array("data", data) if implicit is None else implicit.sample
    source = _checked(data, array, implicit, entry_weights, dtype, "data")
    return source._replace(memory_limit=check_memory_limit(memory_limit) or default_limit())


def explicit_if_it_fits(source: Source) -> Source:
    """For fits that need the entries one by one: a model or blocks as an array, given the room."""
    implicit, size = source.implicit, prod(source.shape) * np.dtype(source.dtype).itemsize
    if implicit is None or isinstance(implicit, coordinate_intake.Listed):
        return source
    if COPIES * size > (source.memory_limit or 0) or isinstance(source.weights, Reader):
        return source
    return source.expanded()


def _recognize(data: Any, memory_limit: Any) -> Implicit | None:
    """Blocks come first: reading a labelled array's `data` would load it from its file."""
    if blocks := chunked_intake.recognize(data, memory_limit):
        return blocks
    values = data.data if is_labelled(data) else data
    return coordinate_intake.recognize(values) or structured_intake.recognize(values)


def _checked(
    data: Any, array: Array, implicit: Implicit | None, entry_weights: Any, dtype: Any, name: str
) -> Source:
    shape = tuple((array if implicit is None else implicit).shape)
    if len(shape) < 2:
        raise ValueError(f"{name} must have at least 2 modes, got shape {shape}")
    if 0 in shape:
        raise ValueError(f"{name} is empty: its shape is {shape}")
    lazily = isinstance(implicit, chunked_intake.Chunked)
    weights = None if entry_weights is None else _weights(entry_weights, data, shape, lazily)
    values = backend_of(array).detach(array)
    return Source(values, weights, _labels(data), _precision(array, dtype), implicit)


def _labels(data: Any) -> Labels | None:
    if isinstance(data, Model):
        return data.labels
    if not is_labelled(data):
        return None
    return {str(d): np.array(data[d].values) if d in data.coords else None for d in data.dims}


def _weights(entry_weights: Any, data: Any, shape: tuple[int, ...], lazily: bool) -> Any:
    """An array; or, `lazily`, a `Reader`, since weights may be as large as the data."""
    if is_labelled(entry_weights) and is_labelled(data):
        entry_weights = _aligned(entry_weights, data)
    if isinstance(entry_weights, np.ma.MaskedArray):
        entry_weights = entry_weights.filled(0)
    has_modes = bool(getattr(entry_weights, "shape", ()))
    reader = Reader.of(entry_weights) if lazily and has_modes else None
    weights = as_array("entry_weights", entry_weights if reader is None else reader.sample)
    given = tuple((weights if reader is None else reader).shape)
    sizes = zip(reversed(given), reversed(shape), strict=False)
    fits = len(given) <= len(shape) and all(size in (1, wanted) for size, wanted in sizes)
    if not (fits or (isinstance(data, IncompleteTensor) and given == (data.nnz,))):
        raise ValueError(f"entry_weights of shape {given} do not broadcast to the data's {shape}")
    if working_dtype(weights).startswith("complex"):
        raise TypeError("entry_weights must be booleans or non-negative reals, got complex numbers")
    return reader or backend_of(weights).detach(weights)


def _aligned(weights: Any, data: Any) -> Any:
    """Labelled weights, matched to the data by mode name and axis value."""
    try:
        selected = weights.sel({d: data[d] for d in weights.indexes if d in data.indexes})
        missing = [d for d in data.dims if d not in weights.dims]
        return selected.expand_dims(missing).transpose(*data.dims)
    except (KeyError, ValueError) as error:
        raise ValueError(f"the labels of entry_weights do not match the data's: {error}") from error


def _precision(array: Array, dtype: Any) -> str:
    natural = working_dtype(array)
    if dtype is None:
        return natural
    try:
        name: str = np.dtype(dtype).name
    except TypeError:
        name = str(dtype).rpartition(".")[2]
    if name not in DTYPES:
        raise ValueError(f"dtype must be one of {', '.join(DTYPES)}; got {dtype!r}")
    if natural.startswith("complex") and not name.startswith("complex"):
        raise ValueError(f"dtype={name!r} would drop the data's imaginary part; use a complex one")
    return name


def prepare(source: Source, backend: Backend, device: str, rank: int | None) -> Prepared:
    """The data form on the chosen backend. For a CP model it depends on the `rank`."""
    if source.implicit is not None:
        return source.implicit.prepare(source, backend, device, rank)
    try:
        return prepare_dense(source, backend, device, rank)
    except MemoryError:
        if source.memory_limit is None:
            raise
    blocks = chunked_intake.Chunked(Reader(source.array), Budget(source.memory_limit))
    return blocks.prepare(source, backend, device, rank)
