"""How fast this machine's backends and devices run tensor work, against their own ceilings."""

from .campaign import benchmark
from .comparison import Comparison, compare
from .results import Benchmark

__all__ = ["Benchmark", "Comparison", "benchmark", "compare"]
