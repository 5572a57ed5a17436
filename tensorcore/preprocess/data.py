"""Arrays, labelled arrays and ragged slices as one array, and back."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from typing import Any, NamedTuple

import numpy as np

from tensorcore_backends import Array, namespace

from ..algebra.operands import is_labelled, moved_to, operands
from ..data.intake import read_source
from ..data.slice_intake import read_slices
from ..data.source import Source
from ..errors import check_mode
from ..models import Parafac2


class Data(NamedTuple):
    """A caller's data as one array, in which the rows that a short slice lacks are NaN."""

    given: Any
    source: Source
    values: Array
    lengths: tuple[int, ...]
    """Of the slices, if they came as a list."""

    @property
    def ragged(self) -> bool:
        return len(set(self.lengths)) > 1

    @property
    def key(self) -> tuple[Any, ...]:
        return self.source.shape, self.ragged and self.lengths

    @property
    def names(self) -> list[str]:
        return list(self.source.labels or ())

    def modes(self, modes: Any) -> list[int]:
        several = isinstance(modes, list | tuple | range | set) or np.ndim(modes) == 1
        listed = [] if modes is None else modes if several else [modes]
        return sorted({check_mode(mode, self.values.ndim, self.names) for mode in listed})

    def wrap(self, values: Array) -> Any:
        """New values in the form that the data came in."""
        if values is self.values:
            values = values * 1  # never the caller's own memory
        if not self.lengths:
            return _dressed(values, self.given)
        return [_dressed(values[k, :rows, :], self.given[k]) for k, rows in enumerate(self.lengths)]


def _dressed(values: Array, given: Any) -> Any:
    return given.copy(data=values) if is_labelled(given) else values


@contextmanager
def opened(X: Any) -> Iterator[Data]:
    lengths: tuple[int, ...] = ()
    if isinstance(X, Parafac2):
        X = X.full()
    elif isinstance(X, np.ndarray) and X.dtype.hasobject:
        X = list(X.flat)
    if isinstance(X, list | tuple) and X and _holds_slices(X):
        source, lengths = read_slices(X)
    else:
        source = read_source(X, name="X")
    with operands({"X": source.array}) as (values,):
        xp = namespace(values)
        if xp.any(xp.isinf(values)):
            raise ValueError("X holds an infinity; set such entries to NaN to omit them")
        if len(set(lengths)) > 1:
            present = np.arange(values.shape[1])[:, None] < np.array(lengths)[:, None, None]
            values = xp.where(moved_to(present, values), values, xp.nan)
        yield Data(X, source, values, lengths)


def _holds_slices(items: Sequence[Any]) -> bool:
    """Whether a list holds matrices, and is not just one tensor written as nested lists."""
    if isinstance(items[0], list | tuple):
        return np.ndim(items[0]) == 2 and len({len(item) for item in items}) > 1
    return getattr(items[0], "ndim", None) == 2
