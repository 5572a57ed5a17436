"""Samples as the rows of a matrix on their own backend. All else is small, and on the host."""

from collections.abc import Iterator
from contextlib import contextmanager
from math import prod, sqrt
from typing import Any, NamedTuple

import numpy as np

from tensorcore_backends import Array, namespace, transfer

from ..algebra.arrays import dtype_name, squared_norms
from ..algebra.operands import as_array, cast, moved_to, on_host, working_dtype
from ..algebra.stored import Stored
from ..data.dense_intake import in_range
from ..data.intake import read_source
from ..data.residual import Halves
from ..data.source import Source
from ..data.weighting import warn_of_empty_slices
from ..decompositions.options import computing


class Table(NamedTuple):
    """Samples × variables, with zeros in the holes."""

    values: Array
    observed: Array | None = None
    """Ones and zeros like `values`, or None for complete data."""

    def placed(self, array: Array) -> Array:
        """A host array, where the values lie and in their precision."""
        return moved_to(np.array(array, dtype_name(self.values), order="C"), self.values)

    def times(self, matrix: Array) -> Array:
        return on_host(self.values @ self.placed(matrix))

    def mixed(self, mixtures: Array) -> Array:
        """Weighted sums of the samples, one for each row of `mixtures`."""
        return on_host(self.placed(mixtures) @ self.values)

    def less(self, row: Array) -> "Table":
        """With `row` subtracted from every sample's observed entries."""
        shifted = self.values - self.placed(row)
        return self._replace(values=shifted if self.observed is None else shifted * self.observed)

    def counts(self) -> Array:
        """How often each variable is observed."""
        if self.observed is None:
            return np.full(self.values.shape[1], self.values.shape[0])
        return on_host(namespace(self.observed).sum(self.observed, axis=0)).real

    def mean(self) -> Array:
        """Of each variable's observed entries; zero where there are none."""
        return on_host(namespace(self.values).sum(self.values, axis=0)) / self.counts().clip(min=1)

    def norm(self) -> float:
        xp = namespace(self.values)
        with np.errstate(all="ignore"):
            squares = float(xp.sum(squared_norms(self.values)))
        if in_range(squares, self.values):
            return sqrt(squares)
        if (peak := float(xp.max(sizes := xp.abs(self.values)))) == 0:
            return 0.0
        return peak * float(xp.sqrt(xp.sum((sizes / peak) ** 2)))

    def distance(self, scores: Array, loadings: Array) -> float:
        """The norm, over the observed entries, of what `scores @ loadings` leaves."""
        left, right = self.placed(scores.T[None]), self.placed(loadings[None])
        loss = Halves(left, right).loss(Stored(self.values, (0, 1)), self.observed)
        if in_range(squares := float(loss[0]), self.values):
            return sqrt(squares)
        residual = left[0, ...].mT @ right[0, ...] - self.values
        return Table(residual if self.observed is None else residual * self.observed).norm()

    def rows(self, chosen: Array) -> "Table":
        xp, indices = namespace(self.values), moved_to(chosen, self.values)
        values, observed = (
            part if part is None else xp.take(part, indices, axis=0) for part in self
        )
        return Table(values, None if observed is None or xp.all(observed == 1) else observed)


def read_samples(X: Any, shape: Any, *companions: Array) -> Source:
    """`X` checked, with samples of the given `shape`, in a type that also holds `companions`."""
    array = as_array("X", X)
    if array.ndim < 2:
        raise ValueError(
            f"X must have at least 2 modes, samples first; got shape {tuple(array.shape)}. "
            "Reshape your data: a single sample or variable needs an axis of length 1"
        )
    if 0 in array.shape:
        raise ValueError(f"X is empty: its shape is {tuple(array.shape)}")
    source = read_source(X)
    if any(working_dtype(other).startswith("complex") for other in companions):
        source = source._replace(dtype=np.promote_types(source.dtype, "complex64").name)
    if shape is None or (wanted := _sample_shape(source.shape[1:], shape)) == source.shape[1:]:
        return source
    with computing(source, None, None, "highest") as (backend, _):
        stack = backend.xp.reshape(source.array, (source.shape[0], *wanted))
    return source._replace(array=stack, labels=None)


def _sample_shape(given: tuple[int, ...], shape: Any) -> tuple[int, ...]:
    try:
        wanted: tuple[int, ...] = np.broadcast_to(0, prod(given)).reshape(shape).shape
    except (TypeError, ValueError):
        wanted = ()
    if not wanted or (len(given) > 1 and wanted != given):
        raise ValueError(f"X has samples of shape {given}, which do not fit the shape {shape}")
    return wanted


@contextmanager
def as_table(source: Source, backend: str | None = None, device: Any = None) -> Iterator[Table]:
    """The samples where they are computed on, in a context that holds their precision."""
    home, home_device = source.home
    with home.computing(home_device), computing(source, backend, device, "highest") as place:
        values = transfer(cast(source.array, source.dtype), *place)
        xp = namespace(values)
        values = xp.reshape(values, (source.shape[0], -1))
        if xp.all(xp.isfinite(values)):
            yield Table(values)
            return
        observed = values == values
        if xp.any(xp.isinf(values) & observed):
            raise ValueError("X holds an infinity; set such entries to NaN to omit them")
        yield Table(xp.where(observed, values, 0.0), xp.astype(observed, values.dtype))


def warn_of_unobserved(source: Source, table: Table) -> None:
    if table.observed is None:
        return
    samples = on_host(namespace(table.observed).any(table.observed != 0, axis=1))
    variables = table.counts().reshape(source.shape[1:]) > 0
    if not samples.any():
        return  # the fit refuses such data
    axes = range(variables.ndim)
    slices = (variables.any(axis=tuple(a for a in axes if a != axis)) for axis in axes)
    warn_of_empty_slices((samples, *slices), source.labels)


def read_responses(y: Any) -> Array:
    """`y` on the host in double precision."""
    if y is None:
        raise ValueError("this regression requires y to be passed, but the target y is None")
    responses = on_host(as_array("y", y)) * np.float64(1)
    if responses.ndim not in (1, 2) or not responses.size:
        raise ValueError(
            f"y must have a value or a row of values for each sample, got shape {responses.shape}"
        )
    if np.isinf(responses).any():
        raise ValueError("y holds an infinity; set such entries to NaN to omit them")
    return responses


def check_counts(samples: int, responses: Array) -> None:
    if len(responses) != samples:
        raise ValueError(f"X has {samples} samples but y has {len(responses)}; they must match")
