"""Parts and altered copies of the forms that hold their entries: dense ones and coordinates."""

from collections.abc import Callable
from dataclasses import replace
from math import prod
from typing import Any, NamedTuple

import numpy as np

from tensorcore_backends import HOST, Array, backend_of, namespace, transfer

from ..algebra.arrays import dot, dtype_name, real
from ..algebra.entries import Entries
from ..algebra.operands import cast, moved_to, on_host
from ..algebra.pattern import Pattern
from ..algebra.stored import Stored
from .dense import Dense
from .incomplete import Incomplete
from .row_grams import FromWeights
from .sparse import Sparse
from .weighted import Weighted

Explicit = Dense | Weighted | Sparse | Incomplete
Picks = tuple[Array | None, ...]
"""For each mode, ascending NumPy indices of some rows, or None for all."""


def check_explicit(form: Any, wanted: str) -> None:
    if not isinstance(form, Explicit):
        raise ValueError(
            f"{wanted} is not supported for a model as data, or for data on a disk or a cluster, "
            "unless their array takes at most a fifth of memory_limit; raise that limit"
        )


def excerpt(form: Explicit, picks: Picks) -> Explicit:
    """The block of the picked rows."""
    if isinstance(form, Dense):
        return Dense.of(_picked(form.tensor, picks))
    if isinstance(form, Sparse):
        return _with_entries(form, _picked_entries(form.entries, picks))
    xp, placed = namespace(form.template), moved_to(picks, form.template)
    scales = zip(form.row_scales, placed, strict=True)
    changes: dict[str, Any] = {
        "row_scales": tuple(s if rows is None else xp.take(s, rows) for s, rows in scales)
    }
    if isinstance(form, Incomplete):
        block: Any = _with_entries(form, _picked_entries(form.entries, picks))
    else:
        tensor = _picked(form.tensor, picks)
        weights = _picked(Stored(form.weights, tensor.axes), picks).values
        stored = Stored(cast(weights, dtype_name(tensor.values)), tensor.axes)
        changes["row_grams"] = FromWeights(stored, tensor.lengths)
        block = _with_tensor(form, tensor, weights)
    observations = form.observations * prod(block.shape) / prod(form.shape)
    part: Explicit = replace(block, observations=observations, **changes)
    return part


def mapped(form: Explicit, function: Callable[[Array], Array]) -> Explicit:
    """With `function` of each value. A sparse tensor's zeros stay as they are."""
    if isinstance(form, Sparse | Incomplete):
        entries = form.entries
        values = function(entries.values)
        if values is entries.values:
            return form
        pattern = Pattern(on_host(entries.indices), entries.shape)
        return _with_entries(form, Entries.of(pattern, values, entries.weights))
    values = function(form.tensor.values)
    if values is form.tensor.values:
        return form
    if isinstance(form, Dense):
        return Dense.of(Stored(values, form.tensor.axes))
    xp = namespace(values)
    values = xp.where(xp.astype(form.weights, xp.bool), values, 0.0)
    return _with_tensor(form, Stored(values, form.tensor.axes), form.weights)


def compacted(form: Explicit) -> Explicit:
    """A large sparse tensor as an array, if it is so full that this takes much less memory."""
    if not (isinstance(form, Sparse) and 2**16 < prod(form.shape) <= 4 * form.entries.count):
        return form
    pattern, values = form.entries.listed()
    array = np.zeros(form.shape, dtype_name(form.template))
    array[pattern.indices] = values
    return Dense.of(Stored.of(moved_to(array, form.template)))


class Probe(NamedTuple):
    """Some observed entries that are not zero, on the host."""

    indices: tuple[Array, ...]
    values: Array
    density: float
    """The share of such entries in the tensor."""

    @classmethod
    def of(cls, form: Explicit, rng: np.random.Generator, most: int = 2**16) -> "Probe":
        """All of them, or about `most`."""
        xp, size = namespace(form.template), prod(form.template.shape)
        flat = xp.reshape(form.template, (-1,))
        count = int(xp.count_nonzero(flat))
        draws = size if count <= most else most * size // count
        spots = np.arange(size) if draws == size else np.sort(rng.integers(size, size=draws))
        values = on_host(xp.take(flat, moved_to(spots, flat)))
        spots = spots[values != 0]
        if isinstance(form, Sparse | Incomplete):
            indices = tuple(index[spots] for index in on_host(form.entries.indices))
        else:
            by_axis = np.unravel_index(spots, form.tensor.lengths)
            indices = tuple(by_axis[axis] for axis in np.argsort(form.tensor.axes))
        return cls(indices, values[values != 0], count / prod(form.shape))

    @property
    def size(self) -> float:
        """That of a typical one."""
        return float(np.median(np.abs(self.values))) if self.values.size else 1.0

    def model(self, point: tuple[Array, ...]) -> Array:
        """The first member's values there."""
        rows = (factor[0][:, index] for factor, index in zip(point, self.indices, strict=True))
        return prod(rows, start=np.ones(1)).sum(axis=0)


def _picked(tensor: Stored, picks: Picks) -> Stored:
    """Axes of length one stand for any row."""
    values, backend = tensor.values, backend_of(tensor.values)
    for axis, mode in enumerate(tensor.axes):
        if picks[mode] is not None and values.shape[axis] > 1:
            rows = transfer(picks[mode], backend, backend.device_of(values))
            values = backend.xp.take(values, rows, axis=axis)
    return Stored(backend.contiguous(values), tensor.axes)


def _picked_entries(entries: Entries, picks: Picks) -> Entries:
    indices, shape = [transfer(i, HOST, "cpu") for i in entries.indices], list(entries.shape)
    kept = np.arange(entries.count)
    renumbered = {}
    for mode, rows in enumerate(picks):
        if rows is not None:
            renumbered[mode] = numbers = np.full(shape[mode], -1, indices[mode].dtype)
            numbers[rows], shape[mode] = np.arange(len(rows)), len(rows)
            kept = kept[numbers[indices[mode][kept]] >= 0]
    found = (renumbered[m][i[kept]] if m in renumbered else i[kept] for m, i in enumerate(indices))
    xp, which = namespace(entries.values), moved_to(kept, entries.values)
    weights = None if entries.weights is None else xp.take(entries.weights, which)
    return Entries.of(Pattern(tuple(found), tuple(shape)), xp.take(entries.values, which), weights)


def _with_entries(form: Sparse | Incomplete, entries: Entries) -> Sparse | Incomplete:
    values = entries.values[None, :]
    norm_squared = float(dot(values, entries.weigh(values))[0]) if entries.count else 0.0
    return replace(form, entries=entries, norm_squared=norm_squared)


def _with_tensor(form: Weighted, tensor: Stored, weights: Array) -> Weighted:
    weighted = tensor if form.is_binary else Stored(tensor.values * weights, tensor.axes)
    norm = float(namespace(weights).sum(real(dot(weighted.values, tensor.values))))
    return replace(form, tensor=tensor, weighted=weighted, weights=weights, norm_squared=norm)
