"""The tensor of a Tucker, tensor-train or CP model, never formed."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import Any

from tensorcore_backends import Array

from .compressed import Compressed
from .networks import Network


@dataclass(frozen=True)
class Structured(Compressed):
    """A compression that discards nothing."""

    core: Any
    """`Dense`, or a `Network` where that would be large."""

    def core_mttkrps(self, lines_of: Callable[[int], Array]) -> Iterator[tuple[int, Array]]:
        if isinstance(self.core, Network):
            return self.core.mttkrps(lines_of)
        return super().core_mttkrps(lines_of)
