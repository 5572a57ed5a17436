"""A tensor with two of its modes merged into one."""

from dataclasses import replace

from tensorcore_backends import Array, backend_of

from ..algebra.arrays import dtype_name
from ..algebra.operands import cast
from ..algebra.stored import Stored
from .dense import Dense
from .row_grams import FromWeights
from .weighted import Weighted


def merge_with_first(form: Dense | Weighted, mode: int) -> Dense | Weighted:
    """The same data, with a first mode that runs over the pairs of indices in modes 0 and `mode`.

    It also comes first in memory, so that a sweep begins with it.
    """
    backend, axes = backend_of(form.template), form.tensor.axes
    xp, pair = backend.xp, (form.shape[0], form.shape[mode])
    order = (0, mode, *(other for other in range(1, len(axes)) if other != mode))

    def merge(values: Array) -> Stored:
        arranged = Stored(values, axes).arranged(order)[0, ...]
        rest = arranged.shape[2:]
        if tuple(arranged.shape[:2]) not in (pair, (1, 1)):  # weights that broadcast
            arranged = xp.broadcast_to(arranged, (*pair, *rest))
        rows = backend.contiguous(xp.reshape(arranged, (-1, *rest)))
        return Stored(rows, tuple(range(rows.ndim)))

    tensor = merge(form.tensor.values)
    if isinstance(form, Dense):
        return replace(form, tensor=tensor)
    weights = merge(form.weights)
    numbers = weights._replace(values=cast(weights.values, dtype_name(form.template)))
    scales = [form.row_scales[other] for other in order]
    return replace(
        form,
        tensor=tensor,
        weighted=tensor if form.is_binary else merge(form.weighted.values),
        weights=weights.values,
        row_grams=FromWeights(numbers, tensor.lengths),
        row_scales=(xp.reshape(scales[0][:, None] * scales[1], (-1,)), *scales[2:]),
    )
