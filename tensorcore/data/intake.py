"""From what a caller passes to a data form on the chosen backend."""

import math
from typing import Any, NamedTuple

import numpy as np

from tensorcore_backends import HOST, Array, Backend, backend_of, map_arrays, namespace, transfer

from ..algebra.arrays import DTYPES, dtype_name, epsilon
from ..algebra.operands import as_array, cast, is_labelled, working_dtype
from ..algebra.stored import Stored
from ..models import Labels, Model
from .dense import Dense
from .weighted import Weighted
from .weighting import check_weights, weighted_form


class Source(NamedTuple):
    """A caller's tensor, checked, before anything is computed on it."""

    array: Array
    weights: Array | None
    labels: Labels | None
    dtype: str
    """The precision of the fit."""

    @property
    def shape(self) -> tuple[int, ...]:
        return tuple(self.array.shape)

    @property
    def home(self) -> tuple[Backend, str]:
        """Where results go."""
        backend = backend_of(self.array)
        return backend, backend.device_of(self.array)

    def with_trailing_mode(self) -> "Source":
        """The same data, with a last mode of size one."""
        labels = self.labels and {**self.labels, "": None}
        array, weights = map_arrays(lambda array: array[..., None], (self.array, self.weights))
        return Source(array, weights, labels, self.dtype)


class Prepared(NamedTuple):
    form: Dense | Weighted
    unit: float = 1.0
    """The power of two by which the values were divided to keep their squares in range."""
    weight_unit: float = 1.0
    """The same for the weights."""

    @property
    def objective_unit(self) -> float:
        """The square root of what an objective on the form must be multiplied by."""
        return self.unit * math.sqrt(self.weight_unit)


def read_source(
    data: Any, entry_weights: Any = None, dtype: Any = None, name: str = "data"
) -> Source:
    labels = _labels(data)
    array = as_array(name, data)
    shape = tuple(array.shape)
    if len(shape) < 2:
        raise ValueError(f"{name} must have at least 2 modes, got shape {shape}")
    if 0 in shape:
        raise ValueError(f"{name} is empty: its shape is {shape}")
    weights = None if entry_weights is None else _weights(entry_weights, data, shape)
    return Source(backend_of(array).detach(array), weights, labels, _precision(array, dtype))


def _labels(data: Any) -> Labels | None:
    if isinstance(data, Model):
        return data.labels
    if not is_labelled(data):
        return None
    return {str(d): np.array(data[d].values) if d in data.coords else None for d in data.dims}


def _weights(entry_weights: Any, data: Any, shape: tuple[int, ...]) -> Array:
    if is_labelled(entry_weights) and is_labelled(data):
        entry_weights = _aligned(entry_weights, data)
    if isinstance(entry_weights, np.ma.MaskedArray):
        entry_weights = entry_weights.filled(0)
    weights = as_array("entry_weights", entry_weights)
    given = tuple(weights.shape)
    sizes = zip(reversed(given), reversed(shape), strict=False)
    if len(given) > len(shape) or any(size not in (1, wanted) for size, wanted in sizes):
        raise ValueError(f"entry_weights of shape {given} do not broadcast to the data's {shape}")
    if working_dtype(weights).startswith("complex"):
        raise TypeError("entry_weights must be booleans or non-negative reals, got complex numbers")
    return backend_of(weights).detach(weights)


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
    """The data form, which for a CP model depends on its `rank`. Plain data are not copied."""
    home, home_device = source.home
    with home.computing(home_device), HOST.computing("cpu"):
        stored = Stored.of(source.array)
        values = cast(stored.values, source.dtype)
    _check_room(values, backend, device, copies=0.5 + (home_device != device))
    tensor = Stored(transfer(values, backend, device), stored.axes)
    if source.weights is None:
        dense = Dense.of(tensor)
        if in_range(dense.norm_squared, tensor.values):
            return Prepared(dense)
    prepared = _prepare_slowly(tensor, source, rank)
    if values is not stored.values and prepared.form.norm_squared == 0:
        _check_underflow(stored.values, values)
    return prepared


def _prepare_slowly(tensor: Stored, source: Source, rank: int | None) -> Prepared:
    """For data that have weights, NaN, infinities or an extreme scale."""
    xp = namespace(tensor.values)
    values, weights, weight_unit = tensor.values, None, 1.0
    backend = backend_of(values)
    _check_room(values, backend, backend.device_of(values), copies=4)
    observed = values == values
    if source.weights is not None:
        weights, weight_unit = check_weights(source.weights, tensor)
        observed = observed & (weights > 0)
    if not xp.any(observed):
        raise ValueError("data has no observed entry: all are NaN, masked or of weight 0")
    if not xp.all(observed):
        values = xp.where(observed, values, 0.0)
        weights = observed if weights is None else weights * xp.astype(observed, weights.dtype)
    dense, unit = _rescaled(Dense.of(Stored(values, tensor.axes)), source)
    if weights is None:
        return Prepared(dense, unit)
    return Prepared(weighted_form(dense, weights, rank, source.labels), unit, weight_unit)


def _check_room(values: Array, backend: Backend, device: str, copies: float) -> None:
    """Refuse at once what would run a GPU out of memory halfway."""
    free = backend.free_memory(device)
    needed = copies * math.prod(values.shape) * np.dtype(dtype_name(values)).itemsize
    if free is not None and needed > free:
        raise MemoryError(
            f"the fit needs about {needed / 1e9:.3g} GB more on {device}, which has "
            f"{free / 1e9:.3g} GB free; use dtype='float32', free some, or pass device='cpu'"
        )


def in_range(norm_squared: float, values: Array) -> bool:
    """Whether the squares of the data, and of their rounding errors, are safe to compute."""
    lowest, highest = (1e-8, 1e24) if epsilon(values) > 1e-10 else (1e-60, 1e60)
    return lowest <= norm_squared <= highest


def _rescaled(dense: Dense, source: Source) -> tuple[Dense, float]:
    values = dense.tensor.values
    if in_range(dense.norm_squared, values):
        return dense, 1.0
    peak = _peak(values)
    if not math.isfinite(peak):
        narrowed = working_dtype(source.array) != dtype_name(values)
        cause = f", or a value too large for dtype={source.dtype!r}" if narrowed else ""
        raise ValueError(f"data holds an infinity{cause}; set such entries to NaN to omit them")
    if peak == 0:
        return dense, 1.0
    exponent = math.frexp(peak)[1] - 1
    # In two factors, since one could leave the range itself.
    scaled = values * 2.0 ** -(exponent // 2) * 2.0 ** (exponent // 2 - exponent)
    return Dense.of(Stored(scaled, dense.tensor.axes)), 2.0**exponent


def _peak(values: Array) -> float:
    xp = namespace(values)
    return float(xp.max(xp.abs(values)))


def _check_underflow(original: Array, narrowed: Array) -> None:
    backend = backend_of(original)
    with backend.computing(backend.device_of(original)):
        vanished = (narrowed == 0) & (original != 0)
        if backend.xp.any(vanished):
            raise ValueError(f"data are too small for dtype={dtype_name(narrowed)!r}; rescale them")
