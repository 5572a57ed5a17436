"""What the reader of a format finds in a file."""

from collections.abc import Callable
from typing import NamedTuple, TypeAlias

from tensorcore_backends import Array

NUMERIC_KINDS = "biufc"


class Variable(NamedTuple):
    """A numeric array in an open file, which need not be read to be listed."""

    shape: tuple[int, ...]
    read: Callable[[], Array]


Variables: TypeAlias = dict[str, Variable]


def format_shape(shape: tuple[int, ...]) -> str:
    return "x".join(map(str, shape)) or "scalar"
