"""What CP and Tucker fits of coordinate data share: they leave out the empty slices."""

from collections.abc import Callable, Mapping, Sequence
from typing import Any

from ..constraints.binding import BoundMode
from ..constraints.entrywise import EntrywiseRule
from ..constraints.rule import Free
from ..data.occupied import Occupied
from ..solvers.outcome import Ending
from .job import Job

Build = Callable[[Sequence[Ending]], Any]


def without_empty_slices(
    data: Any, bound: Mapping[int, BoundMode], build: Build
) -> tuple[Any, Build]:
    """The data less the rows that must come out as zero, and a `build` that adds them again.

    `bound` has the modes of the points' first parts.
    """
    fewest = {mode: found.terms.rank for mode, found in bound.items() if _lets_rows_vanish(found)}
    occupied = Occupied.of(data.entries, fewest)

    def widened(ending: Ending) -> Ending:
        lines = map(occupied.widen, bound, ending.point)
        return ending._replace(point=(*lines, *ending.point[len(bound) :]))

    return occupied.narrow(data), lambda endings: build(list(map(widened, endings)))


def narrow(job: Job[Any], bound: Mapping[int, BoundMode]) -> Any:
    """From now on the job's problem and points lack those rows. Returns the problem's data."""
    data, job.build = without_empty_slices(job.data, bound, job.build)
    job.problem = job.problem._replace(data=data)
    return data


def _lets_rows_vanish(mode: BoundMode) -> bool:
    terms, entrywise = mode.terms, isinstance(mode.rule, Free | EntrywiseRule)
    return entrywise and terms.zeros is None and terms.lower <= 0 <= terms.upper
