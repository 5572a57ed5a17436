"""How fast this machine's backends and devices run tensor work, against their own ceilings."""

from tensorcore_backends import available_backends

from .campaign import benchmark
from .comparison import Comparison, compare
from .results import Benchmark

__all__ = ["Benchmark", "Comparison", "available_backends", "benchmark", "compare"]
