"""NumPy's .npy files."""

from collections.abc import Iterator
from contextlib import contextmanager
from functools import partial
from math import prod
from pathlib import Path
from typing import IO

import numpy as np
from numpy.lib import format as npy_format

from tensorcore_backends import Array

from .variable import NUMERIC_KINDS, Variable, Variables, format_shape


@contextmanager
def variables(path: Path) -> Iterator[Variables]:
    with path.open("rb") as stream:
        shape, dtype = read_header(stream, path.stat().st_size)
        if dtype.kind not in NUMERIC_KINDS:
            raise ValueError(f"it holds entries of type {dtype}, not numbers")
        mapped = partial(npy_format.open_memmap, path, "r")
        yield {path.stem: Variable(shape, dtype, partial(read_array, stream), mapped)}


def read_header(stream: IO[bytes], size: int) -> tuple[tuple[int, ...], np.dtype[np.generic]]:
    """The shape and dtype of an array, checked against the `size` in bytes of its file."""
    if stream.read(len(npy_format.MAGIC_PREFIX)) != npy_format.MAGIC_PREFIX:
        raise ValueError("it is not in NumPy's .npy format")
    stream.seek(0)
    short = npy_format.read_magic(stream) == (1, 0)
    parse = npy_format.read_array_header_1_0 if short else npy_format.read_array_header_2_0
    shape, _, dtype = parse(stream)
    declared, present = prod(shape) * dtype.itemsize, size - stream.tell()
    if not dtype.hasobject and (declared > present or min(shape, default=0) < 0):
        raise ValueError(
            f"it is truncated or damaged: a {format_shape(shape)} array of {dtype} takes "
            f"{declared} bytes, and there are {present}"
        )
    return shape, dtype


def read_array(stream: IO[bytes]) -> Array:
    stream.seek(0)
    return npy_format.read_array(stream, allow_pickle=False)
