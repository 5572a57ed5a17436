"""The plans of a CP fit to a tensor in blocks."""

from collections.abc import Sequence
from functools import partial
from math import prod
from typing import Any

from ..algebra.arrays import epsilon
from ..algebra.dimension_tree import balanced_cut
from ..constraints.binding import BoundMode
from ..data.compressed import Compressed
from ..data.form import DataForm, present
from ..data.readers import boxes, extent
from ..data.sketch import Probe, Sketch
from ..data.streamed import InBlocks, Streamed, StreamedWeighted
from ..models import CP
from ..solvers import GaussNewton
from ..solvers.assurance import noise_ceiling
from ..solvers.compression import attainable, compress
from ..solvers.cp_problem import CPProblem
from ..solvers.outcome import Ending
from ..solvers.refinement import nested, polished, sharpened
from ..solvers.step import Solver
from . import cp_plans
from .chunked_stages import improve_sketch, show_passes
from .cp_guess import guess_for, singular_terms
from .cp_search import CPSearch
from .job import Job

MOST_PASSES = 6
"""That go into a compression."""


class StreamedSearch(CPSearch):
    def __init__(
        self, job: Job[CP], rank: int, modes: Sequence[BoundMode], solver: Solver | None
    ) -> None:
        super().__init__(job, rank, modes, solver)
        show_passes(job.monitor, job.data)
        self.thorough = False
        """Whether compressions go on until they gain no more, rather than for two passes."""
        self.thorough_later = False

    def compressed(self, data: Any, size: int) -> Compressed | None:
        ranks = attainable(data.shape, [size] * len(data.shape))
        if not data.stream.holds_a_core(ranks):
            return None
        name = f"compression to {'×'.join(map(str, ranks))}"
        with self.job.monitor.stage(name, data.template):
            sketch = improve_sketch(self.job, data, name, partial(self._sketch, data, ranks))
            self.thorough |= self.thorough_later
            return self._truncated(sketch, ranks)

    def _sketch(self, data: Streamed, ranks: Sequence[int]) -> Sketch:
        stream, rng = data.stream, self.job.rng
        sketch = data.sketch or Probe.random(stream, ranks).take(stream)
        narrow = any(width < rank for width, rank in zip(sketch.core.shape, ranks, strict=True))
        if narrow or (sketch.passes == 1 and present(sketch.bases)):
            sketch = sharpened(stream, sketch, ranks, rng)
        while (
            self.thorough
            and max(ranks) > 2
            and not sketch.is_settled
            and sketch.passes < MOST_PASSES
        ):
            before, sketch = self._truncated(sketch, ranks), sharpened(stream, sketch, ranks, rng)
            left = self._truncated(sketch, ranks).discarded
            noise = noise_ceiling(left, data.shape) * ranks[0] + self.job.resolution
            sketch = sketch._replace(is_settled=bool(before.discarded - left <= noise))
        return sketch

    def _truncated(self, sketch: Sketch, ranks: Sequence[int]) -> Compressed:
        return nested(sketch, compress(sketch.compressed.core, ranks, self.job.rng))

    def nearby(self, problem: CPProblem) -> CPProblem:
        return problem

    def together(self, data: DataForm) -> int:
        """Members share each pass, as far as their factors and a tile's products have room."""
        stream: Any = self.data.stream
        lines = self.rank**2 if isinstance(data, StreamedWeighted) else self.rank
        if not isinstance(data, InBlocks):
            each = lines * (prod(getattr(data, "core", data).shape) // min(data.shape) + 1)
            return max(min(super().together(data), stream.room // each), 1)
        tile = extent(next(boxes(stream.shape, stream.recipe.axes, stream.tile_entries)))
        lengths = [tile[mode] for mode in stream.recipe.axes]
        cut = balanced_cut(lengths)
        halves = prod(lengths[:cut]) + prod(lengths[cut:]) + prod(lengths) ** (2 / 3)
        needed = lines * (halves + 4 * sum(data.shape)) + prod(lengths) / 12
        return max(int(2 * stream.room / needed), 1)


def complete(search: CPSearch, problem: CPProblem) -> list[Ending]:
    """A Gauss-Newton iteration takes one pass, and the last sketch spares it the first."""
    assert isinstance(search, StreamedSearch)
    damping = max(1e-6, 1e4 * epsilon(search.data.template))
    options, newton = search.options, search.newton_if_cheap(GaussNewton(damping))
    if problem.is_free and options.init == "auto":
        if sum(size > 1 for size in search.data.shape) <= 2:
            return search.finish_from_scratch([_singular_terms(search, search.data)])
        first = guess_for(search, search.data) if options.starts in (None, 1) else None
        if first is not None and first.clear_cut:
            return search.finish([first.ending], newton)
    search.thorough = True
    return cp_plans.plan(search, problem)


def _singular_terms(search: StreamedSearch, data: Streamed) -> Ending:
    job, ranks = search.job, attainable(data.shape, [search.rank] * len(data.shape))
    first = data.sketch or Probe.random(data.stream, ranks).take(data.stream)
    with job.monitor.stage("subspace iteration", data.template):
        iterate = partial(polished, data.stream, first, ranks, job.rng, 1e-8, 2 * MOST_PASSES)
        sketch = improve_sketch(job, data, f"subspace iteration to {ranks}", iterate)
    start = singular_terms(search, sketch.compressed.core)
    return start._replace(point=sketch.compressed.expand_all(start.point))


def weighted(search: CPSearch, problem: CPProblem) -> list[Ending]:
    """The fit only starts from its first compression, so that can be a quick one."""
    assert isinstance(search, StreamedSearch)
    search.thorough_later = True
    return cp_plans.plan(search, problem)
