"""Chosen entries of an array, or of a function of indices."""

import inspect
from collections.abc import Callable
from functools import partial
from math import prod
from typing import Any

import numpy as np

from tensorcore_backends import Array, backend_of

from ..algebra.operands import as_array, keeping_dtype, on_host, working_dtype
from ..algebra.stored import Stored

SCANNED = 2**20
"""Entries up to which an array is searched for missing ones before any is chosen."""


class EntryReader:
    """Gives checked NumPy values in double precision, and counts them."""

    def __init__(self, fetch: Callable[[Array], Any], first: Array) -> None:
        """`first` holds the indices of one entry or more, read to learn the values' kind."""
        self._fetch, self.count = fetch, 0
        self.sample = self._values(first)

    @classmethod
    def of_function(cls, function: Callable[..., Any], shape: tuple[int, ...]) -> "EntryReader":
        spread = _takes_each_mode(function)
        fetch = (lambda indices: function(*indices.T)) if spread else function
        # A square block of indices would hide a function that reads it along the wrong axis.
        return cls(fetch, np.zeros((len(shape) + 1, len(shape)), np.int64))

    @classmethod
    def of_array(cls, array: Array) -> "EntryReader":
        backend, first = backend_of(array), np.zeros((1, array.ndim), np.int64)
        if backend.device_of(array) != "cpu":
            with keeping_dtype(array):
                return cls(partial(_take, Stored.of(array)), first)
        values = backend.to_host(array)
        reader = cls(lambda indices: values[tuple(indices.T)], first)
        if prod(values.shape) <= SCANNED and not (finite := np.isfinite(values)).all():
            reader(np.argwhere(~finite)[:1])
        return reader

    def __call__(self, indices: Array) -> Array:
        values = on_host(self._values(indices)) * 1.0
        if not (finite := np.isfinite(values)).all():
            raise ValueError(
                f"data is missing or infinite at {indices[finite.argmin()].tolist()}, which "
                "tensor_train cannot take; fit cpd or tucker, and pass that model"
            )
        if np.iscomplexobj(values) and not working_dtype(self.sample).startswith("complex"):
            raise TypeError("data returned real values and then complex ones; keep to one dtype")
        return values

    def _values(self, indices: Array) -> Array:
        self.count += len(indices)
        values = as_array("what data returns", self._fetch(indices.copy(order="K")))
        if tuple(values.shape) not in ((len(indices),), (len(indices), 1)):
            raise ValueError(
                f"data must return one value for each row of an array of indices, but gave shape "
                f"{tuple(values.shape)} for {indices.shape}; work along axis 1"
            )
        with keeping_dtype(values):
            return backend_of(values).detach(values if values.ndim == 1 else values[:, 0])


def _takes_each_mode(function: Callable[..., Any]) -> bool:
    """Whether it is written as for `numpy.fromfunction`, with an argument for each mode."""
    if isinstance(function, np.ufunc):
        return function.nin > 1
    parameters = inspect.signature(function).parameters.values()
    kinds = [p.kind for p in parameters if p.default is p.empty and p.kind < p.KEYWORD_ONLY]
    return len(kinds) > 1 or kinds == [inspect.Parameter.VAR_POSITIONAL]


def _take(tensor: Stored, indices: Array) -> Array:
    backend = backend_of(tensor.values)
    flat = np.ravel_multi_index(tuple(indices.T[list(tensor.axes)]), tensor.lengths)
    with backend.computing(device := backend.device_of(tensor.values)):
        return backend.xp.take(
            backend.xp.reshape(tensor.values, (-1,)), backend.from_host(flat, device)
        )
