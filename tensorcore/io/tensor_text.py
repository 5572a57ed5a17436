"""The two text formats called .tns: Tensor Toolbox's, and FROSTT's lines of indices and a value."""

import warnings
from collections.abc import Iterator
from contextlib import contextmanager
from math import prod
from pathlib import Path
from typing import Any, TextIO

import numpy as np

from tensorcore_backends import Array

from ..data.coordinates import SparseTensor
from ..files import open_text
from ..models import CP
from .variable import Variable, Variables

TOOLBOX_KINDS = ("tensor", "sptensor", "ktensor")


@contextmanager
def variables(path: Path) -> Iterator[Variables]:
    with open_text(path) as stream:
        match next_words(stream):
            case ["tensor"]:
                found = Variable.holding(_dense(stream))
            case ["ktensor"]:
                found = _structured(_kruskal(stream))
            case ["sptensor"]:
                found = _structured(_toolbox_sparse(stream))
            case [_, _, _, *more]:
                stream.seek(0)
                found = _structured(_frostt(stream, 2 + len(more)))
            case _:
                raise ValueError(
                    f"it begins with neither one of {', '.join(TOOLBOX_KINDS)} (Tensor Toolbox's "
                    "format) nor a line of indices and a value (FROSTT's format)"
                )
    yield {path.name.partition(".")[0]: found}


def next_words(stream: TextIO) -> list[str]:
    """The next line that is no comment, in lower case."""
    lines = (line.partition("#")[0].lower().split() for line in iter(stream.readline, ""))
    return next(filter(None, lines), [])


def _structured(data: Any) -> Variable:
    return Variable(tuple(data.shape), np.dtype(float), lambda: data, dense=False)


def _sizes(stream: TextIO, count: int) -> tuple[int, ...]:
    words = next_words(stream)
    if len(words) != count or not all(map(str.isdecimal, words)):
        raise ValueError(f"its header needs {count} whole numbers where it has {words[:8]}")
    return tuple(map(int, words))


def _shape(stream: TextIO) -> tuple[int, ...]:
    return _sizes(stream, *_sizes(stream, 1))


def _check_count(declared: int, present: int) -> None:
    if declared != present:
        raise ValueError(
            f"it is truncated or damaged: its header declares {declared} entries, "
            f"and there are {present}"
        )


def _table(stream: TextIO, dtype: Any) -> Array:
    with warnings.catch_warnings(action="ignore"):  # of an empty table, which the callers judge
        try:
            return np.loadtxt(stream, dtype, ndmin=1)
        except ValueError as error:
            raise ValueError(f"an entry is malformed: {str(error).partition(';')[0]}") from error


def _dense(stream: TextIO) -> Array:
    shape = _shape(stream)
    values = _table(stream, float)
    _check_count(prod(shape), values.size)
    return values.ravel().reshape(shape, order="F")


def _kruskal(stream: TextIO) -> CP:
    shape, [rank] = _shape(stream), _sizes(stream, 1)
    weights, *blocks = (block.split() for block in stream.read().lower().split("matrix"))
    _check_count(rank * (1 + sum(shape)), len(weights) + sum(len(b[3:]) for b in blocks))
    # Each matrix repeats its order and shape, and then lists its rows.
    pairs = zip(blocks, shape, strict=True)
    factors = tuple(np.array(block[3:], float).reshape(size, rank) for block, size in pairs)
    return CP(np.array(weights, float), factors)


def _entries(stream: TextIO, order: int) -> tuple[Array, Array]:
    """Indices from 0, and values. A file counts from 1 unless it holds an index 0."""
    table = _table(stream, [("coords", np.int64, (order,)), ("value", float)])
    coords = table["coords"]
    if coords.min(initial=0) < 0:
        raise ValueError(f"it has the index {coords.min()}, but indices count from 1 or 0")
    return coords - int(coords.all()), table["value"].copy()


def _toolbox_sparse(stream: TextIO) -> SparseTensor:
    shape, [count] = _shape(stream), _sizes(stream, 1)
    if len(shape) < 2:
        raise ValueError(f"a sparse tensor needs at least 2 modes, and it has {len(shape)}")
    coords, values = _entries(stream, len(shape))
    _check_count(count, len(values))
    return SparseTensor(coords, values, shape)


def _frostt(stream: TextIO, order: int) -> SparseTensor:
    coords, values = _entries(stream, order)
    return SparseTensor(coords, values, tuple(int(column.max()) + 1 for column in coords.T))
