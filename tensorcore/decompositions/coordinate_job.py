"""What CP and Tucker fits of coordinate data share: they leave out the empty slices."""

from collections.abc import Mapping
from typing import Any

from ..constraints.binding import BoundMode
from ..constraints.entrywise import EntrywiseRule
from ..constraints.rule import Free
from ..data.occupied import Occupied
from ..solvers.outcome import Ending
from .job import Job


def narrow(job: Job[Any], bound: Mapping[int, BoundMode]) -> Any:
    """From now on the job's problem and points lack the rows that must come out as zero.

    `bound` has the modes of the points' first parts. Returns the problem's data.
    """
    fewest = {mode: found.terms.rank for mode, found in bound.items() if _lets_rows_vanish(found)}
    occupied = Occupied.of(job.data.entries, fewest)

    def widened(ending: Ending) -> Ending:
        lines = map(occupied.widen, bound, ending.point)
        return ending._replace(point=(*lines, *ending.point[len(bound) :]))

    job.stand_in(occupied.narrow(job.data), widened)
    return job.problem.data


def _lets_rows_vanish(mode: BoundMode) -> bool:
    terms, entrywise = mode.terms, isinstance(mode.rule, Free | EntrywiseRule)
    return entrywise and terms.zeros is None and terms.lower <= 0 <= terms.upper
