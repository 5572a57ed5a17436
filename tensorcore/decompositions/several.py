"""Taking in a list of data sets."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from tensorcore_backends import Backend

from ..algebra.operands import working_dtype
from ..data.intake import prepare, read_source
from ..data.source import Prepared, Source


def read_sources(name: str, datasets: Any, dtype: Any, entry_weights: Any = None) -> list[Source]:
    """Several arrays, checked, in one precision."""
    if not isinstance(datasets, list | tuple):
        raise TypeError(f"{name} must be a list of arrays, got {type(datasets).__name__}")
    if not datasets:
        raise ValueError(f"{name} is empty; give a list of arrays")
    if not isinstance(entry_weights, list | tuple | None):
        raise TypeError("entry_weights must be a list with an array or None for each data set")
    sources = []
    for n, weights in enumerate(per_dataset("entry_weights", entry_weights, len(datasets))):
        sources.append(read_source(datasets[n], weights, dtype, f"{name}[{n}]"))
    common = working_dtype(*(np.empty(0, source.dtype) for source in sources))
    return [source._replace(dtype=common) for source in sources]


def leading_source(sources: Sequence[Source]) -> Source:
    """The one that says where the fit runs and results go: NumPy arrays join the others."""
    return next((source for source in sources if source.home[0].name != "numpy"), sources[0])


def prepare_all(
    name: str, sources: Sequence[Source], place: tuple[Backend, str], rank: int | None
) -> list[Prepared]:
    prepared = []
    for n, source in enumerate(sources):
        try:
            prepared.append(prepare(source, *place, rank))
        except ValueError as error:
            raise ValueError(f"{name}[{n}]: {error}") from None
    return prepared


def per_dataset(name: str, value: Any, count: int, default: Any = None) -> list[Any]:
    """From one value for all data sets, a list, or a dict by their positions."""
    if isinstance(value, Mapping):
        if unknown := [key for key in value if key not in range(count)]:
            raise ValueError(f"{name} has the key {unknown[0]!r}; data sets are 0 to {count - 1}")
        value = [value.get(n) for n in range(count)]
    elif hasattr(value, "tolist"):
        value = value.tolist()
    values = list(value) if isinstance(value, list | tuple) else [value] * count
    if len(values) != count:
        raise ValueError(f"{name} has {len(values)} entries for {count} data sets; give one each")
    return [default if item is None else item for item in values]
