"""Handing results back to the caller."""

from collections.abc import Mapping, Sequence
from typing import TypeVar

import numpy as np

from tensorcore_backends import Array, map_arrays

from ..constraints.binding import BoundMode
from ..data.source import Source
from ..solvers.outcome import Ending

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


def parameters_of(
    bound: Mapping[int, BoundMode], factors: Sequence[Array], endings: Sequence[Ending]
) -> list[dict[int, dict[str, Array]]]:
    """For each member of stacked NumPy factors, the atoms, poles or coefficients by mode."""
    found = []
    for member, ending in enumerate(endings):
        memories = zip(bound.items(), ending.memory or [None] * len(bound), strict=False)
        by_mode = {m: rule.parameters(factors[m][member], memory) for (m, rule), memory in memories}
        found.append({mode: values for mode, values in by_mode.items() if values})
    return found
