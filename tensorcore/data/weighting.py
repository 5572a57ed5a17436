"""Checking weights, and choosing the cheapest way to hold them."""

import math

import numpy as np

from tensorcore_backends import HOST, Array, backend_of, namespace, transfer

from ..algebra.arrays import Factors, dot, dtype_name, like, real
from ..algebra.dimension_tree import mttkrps
from ..algebra.operands import cast, moved_to, on_host, placed_like
from ..algebra.stored import Stored
from ..errors import warn
from ..models import Labels
from .dense import Dense
from .row_grams import FromHoles, FromWeights, holes_pay
from .uneven import rank_one_scales
from .weighted import Weighted


def check_weights(weights: Array, tensor: Stored) -> tuple[Array, float]:
    """Real weights laid out like `tensor` and of moderate size, with the factor taken out."""
    backend = backend_of(tensor.values)
    xp = backend.xp
    weights = cast(transfer(weights, backend, backend.device_of(tensor.values)), "float64")
    lowest, highest = float(xp.min(weights)), float(xp.max(weights))
    if not (lowest >= 0 and math.isfinite(highest)):
        raise ValueError(
            f"entry_weights must be finite and not negative, got values from {lowest} to {highest}"
        )
    unit = 1.0 if highest == 0 or 1e-3 < highest < 1e3 else 2.0 ** (math.frexp(highest)[1] - 1)
    padded = (1,) * (len(tensor.axes) - weights.ndim) + tuple(weights.shape)
    arranged = xp.permute_dims(xp.reshape(weights / unit, padded), tensor.axes)
    return placed_like(backend.contiguous(arranged), tensor.values), unit


def weighted_form(
    dense: Dense, weights: Array, rank: int | None, labels: Labels | None
) -> Dense | Weighted:
    """`dense` is zero where the weights are, and they broadcast to its stored values."""
    tensor, xp = dense.tensor, namespace(weights)
    weights = _without_repeats(weights)
    binary = weights.dtype == xp.bool or bool(xp.all((weights == 0) | (weights == 1)))
    missing = math.prod(weights.shape) - int(xp.count_nonzero(weights))
    if binary and not missing:
        return dense
    few = binary and rank is not None and holes_pay(missing, weights.shape, rank)
    row_grams, means = _row_grams(tensor, weights, _holes(weights, tensor) if few else None)
    warn_of_empty_slices(means, labels)
    weighted, norm_squared = tensor, dense.norm_squared
    if not binary:
        weighted = Stored(tensor.values * weights, tensor.axes)
        norm_squared = float(xp.sum(dot(weighted.values, tensor.values)))
    scales, mean = placed_like(rank_one_scales(means), tensor.values), float(means[0].mean())
    squares = mean if binary else float(xp.mean(weights * weights))
    observations = math.prod(tensor.shape) * mean * mean / squares
    return Weighted(tensor, weighted, weights, row_grams, scales, norm_squared, mean, observations)


def _row_grams(
    tensor: Stored, weights: Array, holes: list[Array] | None
) -> tuple[FromHoles | FromWeights, Factors]:
    """The source of the rows' Gram matrices, and the mean weight of each slice."""
    shape = tensor.shape
    if holes is not None:
        return moved_to(FromHoles.at(holes, shape), tensor.values), _slice_means_from(holes, shape)
    stored = Stored(cast(weights, dtype_name(tensor.values)), tensor.axes)
    means = on_host(backend_of(weights).compile(_slice_means)(stored))
    return FromWeights(stored, tensor.lengths), tuple(map(np.broadcast_to, means, shape))


def _without_repeats(weights: Array) -> Array:
    """Length 1 for each axis along which nothing changes, as with a mask that all samples share."""
    backend = backend_of(weights)
    for axis, length in enumerate(weights.shape):
        first, last = (
            weights[(*(slice(None),) * axis, slice(index, index + 1), ...)]
            for index in (0, length - 1)
        )
        if backend.xp.all(first == last) and backend.xp.all(weights == first):
            weights = backend.contiguous(first)
    return weights


def _holes(weights: Array, tensor: Stored) -> list[Array] | None:
    """The missing entries' indices by mode, unless they repeat or crowd into some slice."""
    if tuple(weights.shape) != tensor.lengths:
        return None
    xp = namespace(weights)
    flat = xp.nonzero(xp.reshape(~xp.astype(weights, xp.bool, copy=False), (-1,)))[0]
    by_axis = np.unravel_index(transfer(flat, HOST, "cpu"), tensor.lengths)
    size = math.prod(tensor.lengths)
    for indices, length in zip(by_axis, tensor.lengths, strict=True):
        # Crowding wastes padding, and would leave a slice's Gram matrix to cancellation.
        if np.bincount(indices).max() > min(0.25 * size / length, 16 + 3 * flat.shape[0] / length):
            return None
    return [by_axis[tensor.axes.index(mode)] for mode in range(len(by_axis))]


def _slice_means(weights: Stored) -> Factors:
    xp, shape = namespace(weights.values), weights.shape
    averages = [xp.ones((1, 1, size), **like(weights.values)) / size for size in shape]
    means = dict(mttkrps(weights, averages.__getitem__))
    return tuple(real(means[mode][0, 0, :]) for mode in range(len(shape)))


def _slice_means_from(holes: list[Array], shape: tuple[int, ...]) -> Factors:
    return tuple(
        1 - np.bincount(indices, minlength=size) * size / math.prod(shape)
        for indices, size in zip(holes, shape, strict=True)
    )


def warn_of_empty_slices(means: Factors, labels: Labels | None) -> None:
    names = list(labels or range(len(means)))
    for mode, mean in enumerate(means):
        empty = np.flatnonzero(mean == 0)
        if empty.size:
            listed = ", ".join(map(str, empty[:10])) + (", …" if empty.size > 10 else "")
            which = f"slices {listed} have" if empty.size > 1 else f"slice {listed} has"
            name = f" ({names[mode]})" if labels else ""
            warn(
                f"in mode {mode}{name}, {which} no observed entry: wholly missing, so the data say "
                "nothing about that part of the factor"
            )
