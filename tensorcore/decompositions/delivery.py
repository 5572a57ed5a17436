"""Handing results back to the caller."""

from typing import TypeVar

import numpy as np

from tensorcore_backends import Array, map_arrays

from ..data.intake import Source

T = TypeVar("T")


def deliver(source: Source, tree: T, real: bool = False) -> T:
    """NumPy arrays in the fit's precision, in the library and on the device of the data."""
    backend, device = source.home
    dtype = np.finfo(source.dtype).dtype if real else source.dtype

    def place(array: Array) -> Array:
        with np.errstate(all="ignore"):
            result = np.array(array, dtype, order="C")
        if not np.isfinite(result).all():
            raise ValueError(f"the model's values are too large for {dtype}; rescale the data")
        return backend.from_host(result, device)

    placed: T = map_arrays(place, tree)
    return placed
