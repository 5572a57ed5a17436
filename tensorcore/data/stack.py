"""A stack of tensors as one data form, with a member for each."""

import numpy as np

from tensorcore_backends import Array, Backend, backend_of, namespace

from ..algebra.arrays import dot, dtype_name
from ..algebra.operands import cast, on_host, placed_like
from ..algebra.stored import Stored
from ..errors import warn
from .dense import Dense
from .dense_intake import in_range
from .intake import prepare
from .row_grams import FromWeights
from .source import Prepared, Source
from .weighted import Weighted


def prepare_stack(source: Source, backend: Backend, device: str) -> Prepared | None:
    """None if the tensors' scales differ too much for one precision to serve them together."""
    row_major = source._replace(array=backend_of(source.array).contiguous(source.array))
    prepared = prepare(row_major, backend, device, rank=None)
    whole, xp = prepared.form, backend.xp
    tensors = _by_member(whole.tensor.values)
    weighted = (
        tensors
        if isinstance(whole, Dense) or whole.is_binary
        else _by_member(whole.weighted.values)
    )
    norms = dot(weighted.values, tensors.values)
    odd = np.array([not in_range(norm, norms) for norm in on_host(norms).tolist()])
    if (
        odd.any()
        and (odd & on_host(xp.any(weighted.values != 0, axis=_shifted(tensors.axes)))).any()
    ):
        return None
    if isinstance(whole, Dense):
        return prepared._replace(form=Dense(tensors, norms))
    shape = (norms.shape[0], *whole.weights.shape[1:])
    weights = backend.contiguous(xp.broadcast_to(whole.weights, shape))
    _warn_of_empty_slices(weights)
    row_grams = FromWeights(_by_member(cast(weights, dtype_name(tensors.values))), tensors.lengths)
    even = whole.mean_weight ** (0.5 / len(tensors.axes))
    scales = placed_like(tuple(np.full((shape[0], 1, rows), even) for rows in tensors.shape), norms)
    each = whole.observations / shape[0]
    form = Weighted(tensors, weighted, weights, row_grams, scales, norms, whole.mean_weight, each)
    return prepared._replace(form=form)


def _by_member(values: Array) -> Stored:
    return Stored(values, tuple(range(values.ndim - 1)))


def _shifted(modes: tuple[int, ...]) -> tuple[int, ...]:
    return tuple(mode + 1 for mode in modes)


def _warn_of_empty_slices(weights: Array) -> None:
    xp, modes = namespace(weights), range(weights.ndim - 1)
    observed = xp.astype(weights, xp.bool, copy=False)
    for mode in modes:
        others = _shifted(tuple(other for other in modes if other != mode))
        if len(empty := np.argwhere(~on_host(xp.any(observed, axis=others)))):
            warn(
                f"in mode {mode} of tensor {empty[0, 0]}, slice {empty[0, 1]} has no observed "
                f"entry ({len(empty)} such slices in all), so the data say nothing about that "
                "part of the factor"
            )
