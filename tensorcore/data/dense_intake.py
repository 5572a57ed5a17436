"""From an array in memory to a data form on the chosen backend."""

import math

import numpy as np

from tensorcore_backends import HOST, Array, Backend, backend_of, namespace, transfer

from ..algebra.arrays import dtype_name, epsilon
from ..algebra.operands import cast, working_dtype
from ..algebra.stored import Stored
from ..algebra.trains import times_two_to
from .dense import Dense
from .source import Prepared, Source
from .weighting import check_weights, weighted_form

NOTHING_OBSERVED = "data has no observed entry: all are NaN, masked or of weight 0"


def prepare_dense(source: Source, backend: Backend, device: str, rank: int | None) -> Prepared:
    """Plain data are not copied."""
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
        raise ValueError(NOTHING_OBSERVED)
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
    unit = unit_for(_peak(values), source)
    return Dense.of(Stored(divided(values, unit), dense.tensor.axes)), unit


def unit_for(peak: float, source: Source) -> float:
    """The power of two to divide by, given the largest magnitude in the fit's precision."""
    if not math.isfinite(peak):
        narrowed = working_dtype(source.array) != source.dtype
        cause = f", or a value too large for dtype={source.dtype!r}" if narrowed else ""
        raise ValueError(f"data holds an infinity{cause}; set such entries to NaN to omit them")
    return 2.0 ** (math.frexp(peak)[1] - 1) if peak else 1.0


def divided(values: Array, unit: float) -> Array:
    """By a power of two."""
    return values if unit == 1 else times_two_to(1 - math.frexp(unit)[1], values)


def _peak(values: Array) -> float:
    xp = namespace(values)
    return float(xp.max(xp.abs(values)))


def _check_underflow(original: Array, narrowed: Array) -> None:
    backend = backend_of(original)
    with backend.computing(backend.device_of(original)):
        vanished = (narrowed == 0) & (original != 0)
        if backend.xp.any(vanished):
            raise too_small(dtype_name(narrowed))


def too_small(dtype: str) -> ValueError:
    return ValueError(f"data are too small for dtype={dtype!r}; rescale them")
