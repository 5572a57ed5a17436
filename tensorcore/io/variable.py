"""What the reader of a format finds in a file."""

from collections.abc import Callable
from math import prod
from typing import Any, NamedTuple, TypeAlias

import numpy as np

from ..data.memory import machine_memory

NUMERIC_KINDS = "biufc"

_DEFLATE_RATIO = 1032
"""No data shrink by more than this under deflate."""
_HARMLESS_BYTES = 2**26


class Variable(NamedTuple):
    """Numeric data in an open file, which need not be read to be listed."""

    shape: tuple[int, ...]
    dtype: np.dtype[Any]
    read: Callable[[], Any]
    open: Callable[[], Any] | None = None
    """Gives an array that stays on the disk, where the format allows one."""
    dense: bool = True
    """False for a sparse tensor or a model."""

    @classmethod
    def holding(cls, data: Any) -> "Variable":
        return cls(tuple(data.shape), data.dtype, lambda: data)

    @property
    def nbytes(self) -> int:
        return prod(self.shape) * self.dtype.itemsize


Variables: TypeAlias = dict[str, Variable]


def format_shape(shape: tuple[int, ...]) -> str:
    return "x".join(map(str, shape)) or "scalar"


def fits_in_memory(nbytes: int) -> bool:
    return nbytes <= machine_memory() / 2


def check_stored(name: str, declared: Variable, stored: int, ratio: int = _DEFLATE_RATIO) -> None:
    """Refuse a large array that its `stored` bytes could not hold however well compressed."""
    if declared.nbytes > max(stored * ratio, _HARMLESS_BYTES):
        raise ValueError(
            f"{name} is declared as {format_shape(declared.shape)}, "
            f"but the file holds only {stored} bytes of it"
        )
