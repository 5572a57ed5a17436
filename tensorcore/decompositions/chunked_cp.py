"""The plans of a CP fit to a tensor in blocks."""

from collections.abc import Sequence
from functools import partial
from math import prod
from typing import Any

from ..algebra.arrays import epsilon
from ..algebra.dimension_tree import balanced_cut
from ..algebra.operands import on_host
from ..constraints.binding import BoundMode
from ..data.compressed import Compressed
from ..data.form import DataForm, present
from ..data.readers import boxes, extent
from ..data.sketch import Probe, Sketch
from ..data.streamed import InBlocks, Streamed, StreamedWeighted
from ..data.tiles import Filling
from ..models import CP
from ..solvers import ALS, GaussNewton
from ..solvers.assurance import is_clear_cut, noise_ceiling, weakest_components
from ..solvers.compression import attainable, compress
from ..solvers.cp_problem import CPProblem
from ..solvers.driver import View
from ..solvers.outcome import Ending
from ..solvers.refinement import nested, polished, sharpened
from ..solvers.starts import balance
from ..solvers.step import Solver
from . import cp_plans
from .chunked_stages import show_passes
from .cp_guess import Guess, guess_for, singular_terms
from .cp_search import CPSearch
from .job import Job
from .rounds import is_scarce, tempered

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

    def compressed(self, data: Any, size: int) -> Compressed | None:
        ranks = attainable(data.shape, [size] * len(data.shape))
        if not data.stream.holds_a_core(ranks):
            return None
        name = f"compression to {'×'.join(map(str, ranks))}"
        with self.job.monitor.stage(name, data.template):
            data.sketch = self.job.remembered(name, partial(self._sketch, data, ranks))
            return self._truncated(data.sketch, ranks)

    def _sketch(self, data: Streamed, ranks: Sequence[int]) -> Sketch:
        stream, rng = data.stream, self.job.rng
        sketch = data.sketch or Probe.random(stream, ranks).take(stream)
        narrow = any(width < rank for width, rank in zip(sketch.core.shape, ranks, strict=True))
        if narrow or (sketch.passes == 1 and present(sketch.bases)):
            sketch = sharpened(stream, sketch, ranks, rng)
        while self.thorough and not sketch.is_settled and sketch.passes < MOST_PASSES:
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
        data.sketch = sketch = job.remembered("subspace iteration", iterate)
    start = singular_terms(search, sketch.compressed.core)
    return start._replace(point=sketch.compressed.expand_all(start.point))


def weighted(search: CPSearch, problem: CPProblem) -> list[Ending]:
    """Starts come from the data with the holes filled, by zeros and then by a model."""
    assert isinstance(search, StreamedSearch)
    data, options = search.data, search.options
    if options.init == "random" and (search.chosen or options.tol == 0):
        return search.finish_from_scratch([])
    guesses = _weighted_guesses(search, data, problem.is_free)
    if guesses and not (guesses[0].clear_cut or data.is_binary or options.starts == 1):
        guesses += _guess_for_filled(search, Filling(weighted=False))
    if not problem.is_free:
        guesses = [cp_plans._aligned(search, free) for free in guesses]
    starts = [found.ending for found in guesses]
    if options.starts == 1 or (guesses and cp_plans._suffices(search, guesses[0])):
        done = starts and starts[0].converged and options.tol != 0
        return starts[:1] if done else search.finish_from_scratch(starts[:1])
    fewest = cp_plans.FEWEST_STARTS + len(starts[1:])
    wanted = options.starts or max(search.affordable_starts(data), fewest)
    return search.polish(search.explore(problem, View(), starts[:wanted], wanted))


def _weighted_guesses(search: StreamedSearch, data: StreamedWeighted, counted: bool) -> list[Guess]:
    job, free = search.job, CPProblem.free(data)
    if (filled := guess_for(search, search.data.filled(Filling()))) is None:
        return []
    # With the holes as zeros, each row of a factor comes out short by its share of the weight.
    rows = zip(filled.ending.point, on_host(data.row_scales), strict=True)
    start = Ending(filled.ending.start, balance(tuple(f / scale**2 for f, scale in rows)))
    search.thorough = not filled.clear_cut
    if is_scarce(data, search.parameters):
        [start] = tempered(job.prepare, free, [start])
    elif not filled.clear_cut:
        [rough] = job.prepare("als for a rough model", ALS(), free, [start], limit=4)
        better = _guess_for_filled(search, Filling(model=rough.point, plus_model=True))
        start = (better[0].ending if better else rough)._replace(start=start.start)
    first = _settled(search, free, start, counted)
    if first.clear_cut or search.options.starts == 1 or not job.can_search:
        return [first]
    search.thorough = True
    return [first, *_guess_for_filled(search, Filling(model=first.ending.point, plus_model=True))]


def _guess_for_filled(search: StreamedSearch, filling: Filling) -> list[Guess]:
    found = guess_for(search, search.data.filled(filling))
    return [] if found is None else [Guess(Ending(found.ending.start, found.ending.point))]


def _settled(search: StreamedSearch, free: CPProblem, start: Ending, counted: bool) -> Guess:
    """With the curvature of weights of rank one, a Gauss-Newton iteration takes a single pass."""
    job, quick = search.job, search.newton_if_cheap(GaussNewton(1e-4, weighted_iterations=0))
    for solver, patience in [(search.chosen, 3)] if search.chosen else [(quick, 1), (ALS(), 3)]:
        run, limit = (solver.name, solver, free, [start]), patience * solver.patience
        [start] = (
            job.search(*run, View(), limit=limit, finest=0) if counted else job.prepare(*run, limit)
        )
        if start.converged:
            with job.monitor.stage("search for a missed component", free.data.template):
                return Guess(start, _leaves_no_structure(search, search.data, start))
    return Guess(start)


def _leaves_no_structure(search: StreamedSearch, data: StreamedWeighted, ending: Ending) -> bool:
    weakest, loss = weakest_components(data, ending.point)[0], abs(ending.objective)
    if is_scarce(data, search.parameters // 3):
        return bool(is_clear_cut(weakest, 20 * loss))
    if is_clear_cut(weakest, loss):
        return True
    residual = search.compressed(data.filled(Filling(model=ending.point)), 2)
    return residual is not None and bool(
        is_clear_cut(weakest, residual.core.norm_squared * data.mean_weight)
    )
