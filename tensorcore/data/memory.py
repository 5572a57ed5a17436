"""How much memory a fit may use, and how it is shared out."""

import math
import numbers
import os
import re
from contextlib import suppress
from functools import cache
from pathlib import Path
from typing import Any, NamedTuple

SMALLEST_TILE, LARGEST_TILE = 2**12, 2**24
"""In bytes. Beyond the second, larger products are no faster."""
TRIFLE = 2**26
"""Bytes that no fit is refused for: Python and its libraries take more."""
COPIES = 5
"""How many times its size an array in memory needs at worst, with missing entries and weights."""

_SIZE = re.compile(r"((?:\d+\.?\d*|\.\d+)(?:e\d{1,2})?) *(?:([kmgt])(i?))?b?", re.ASCII)


class Budget(NamedTuple):
    limit: int
    on_device: float = math.inf
    """What is free on an accelerator that computes on the tiles."""

    @property
    def tile(self) -> int:
        """The bytes of what is computed on at once. With holes, it has about ten copies."""
        return int(min(max(min(self.limit, self.on_device) / 32, SMALLEST_TILE), LARGEST_TILE))

    @property
    def block(self) -> int:
        """The most bytes to read at once. Decoding a block makes several copies of it."""
        return self.limit // 8

    @property
    def sums(self) -> int:
        """The bytes of what a pass adds up, of which there are a few copies."""
        return max(self.limit // 10, 2**20)

    def require(self, needed: float, what: str, advice: str) -> None:
        if needed > max(self.limit, TRIFLE):
            raise ValueError(
                f"{what} would take about {needed / 1e6:,.0f} MB, but memory_limit allows "
                f"{self.limit / 1e6:,.4g} MB; raise memory_limit, or {advice}"
            )


def check_memory_limit(value: Any) -> int | None:
    """Bytes, from a number or from a text with a decimal ("2GB") or binary ("2GiB") unit."""
    if value is None:
        return None
    if isinstance(value, bool) or not isinstance(value, str | numbers.Real):
        raise TypeError(f"memory_limit must be bytes or a text such as '2GB', got {value!r}")
    size = _parsed(value) if isinstance(value, str) else float(value)
    if not 1000 <= size < math.inf:
        raise ValueError(
            "memory_limit must be a finite number of bytes from 1000 up, or a text such as '500MB' "
            f"or '2GiB'; got {value!r}"
        )
    return int(size)


def _parsed(text: str) -> float:
    if not (found := _SIZE.fullmatch(text.strip().lower())):
        return math.nan
    number, prefix, binary = found.groups()
    return float(number) * math.pow(1024 if binary else 1000, " kmgt".index(prefix or " "))


def default_limit() -> int:
    return machine_memory() // 2


@cache
def machine_memory() -> int:
    """That of the machine, or of the container if it has less; 16 GB where neither is known."""
    sizes = []
    with suppress(AttributeError, ValueError, OSError):
        sizes.append(os.sysconf("SC_PHYS_PAGES") * os.sysconf("SC_PAGE_SIZE"))
    with suppress(ValueError, OSError):
        sizes.append(int(Path("/sys/fs/cgroup/memory.max").read_bytes()))
    return min(sizes, default=16 * 10**9)
