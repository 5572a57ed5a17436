"""What a data form brings along for `cpd`, `tucker` and `mlsvd`."""

from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import numpy as np

from tensorcore_backends import Precision

from ..algebra.stored import Stored
from ..models import Tucker
from ..solvers.cp_problem import CPProblem
from ..solvers.outcome import Ending
from ..solvers.truncation import Bases
from .cp_search import CPSearch
from .job import Job
from .tucker_setup import Layout


class Truncation(NamedTuple):
    """What `mlsvd` is asked for."""

    sizes: Sequence[int]
    allowed: float | None
    """The sum of squares that may be discarded, if the sizes are to follow from that."""
    method: str
    rng: np.random.Generator
    precision: Precision


class Truncated(NamedTuple):
    core: Stored
    bases: Bases
    """Orthonormal lines, or None for a mode that keeps its size."""
    loss: float


class Plans(NamedTuple):
    cp: Callable[[CPSearch, CPProblem], list[Ending]]
    """Finds the starts of a CP fit, and finishes it."""
    tucker: Callable[[Job[Tucker], Layout], list[Ending]]
    truncate: Callable[[Any, Truncation], Truncated] | None
    """None where entries are missing."""
    search: type[CPSearch] = CPSearch
    """Knows what a sweep over the form costs, in time and in memory."""
