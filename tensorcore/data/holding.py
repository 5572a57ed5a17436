"""Which tensors can be held as an array."""

import math
from collections.abc import Sequence

from .memory import machine_memory

MOST_MODES = 31
"""Of an array in every library, beside the members' axis."""


def check_holdable(what: str, shape: Sequence[int], advice: str) -> None:
    """Refuse at once an array that could not be formed."""
    if len(shape) > MOST_MODES or math.prod(shape) * 8 > machine_memory() // 2:
        raise ValueError(f"{what}, of shape {tuple(shape)}, is too large to form; {advice}")
