"""The plan of a PARAFAC2 fit: a search without constraints, which then starts one with them."""

import math
from collections.abc import Callable, Sequence
from functools import partial

import numpy as np

from tensorcore_backends import Array

from ..algebra.arrays import Factors, gram, is_complex, unit_lines
from ..algebra.operands import on_host
from ..algebra.stored import Stored
from ..algebra.subspace import exact_lines
from ..constraints.binding import BoundMode
from ..data.slices import Reduction, Slices
from ..models import Parafac2
from ..solvers import ALS
from ..solvers.driver import View
from ..solvers.outcome import Ending, agrees, ranked
from ..solvers.parafac2_problem import Parafac2Problem
from ..solvers.parafac2_splitting import Split, SplitProblem
from ..solvers.starts import normal
from ..solvers.truncation import truncate_to_ranks
from .job import Job
from .parafac2_result import point_near
from .parafac2_signs import (
    chance_share,
    has_one_sign,
    through_complex,
    with_best_signs,
    without_chance_signs,
)
from .parafac2_starts import adapted, split_at
from .rounds import Rounds, is_confirmed

MOST_STARTS = 16
CONSTRAINED_STARTS = 4
PREPARING_STARTS, PREPARING_SWEEPS = 8, 200
"""The size of an unconstrained search that only finds starts for a constrained one."""
COMPLEX_STARTS, COMPLEX_ROUNDS = 4, 4
SIGN_ROUNDS = 8
LONG = 50
"""How many times longer than the number of singular vectors rows must be for a sketch to pay."""
ROOM = 2**24
"""How many entries the arrays of concurrent starts may have."""


class Parafac2Search:
    def __init__(
        self, job: Job[Parafac2], data: Slices, rank: int, modes: Sequence[BoundMode], free: bool
    ) -> None:
        """`free` says that there are no constraints."""
        self.job, self.data, self.rank, self.modes, self.free = job, data, rank, modes, free
        self.options = job.options
        self.stand_in, self.view = data, View()
        self.shrink: Callable[[Factors], Factors] = tuple

    def run(self) -> list[Ending]:
        """The plan for a fit that has no model to continue from."""
        self._reduce()
        reduced = self.free and self.stand_in is not self.data
        if reduced and self.options.starts == 1:
            return self._run_alone(self._guesses() or self._random_starts(1, self.stand_in))
        endings = self._search_freely()
        if not self.free:
            endings = self._search_with_constraints(endings)
        best, *others = self.job.shortlist(endings)
        if reduced and not others and self._is_clear_cut(best):
            return self._run_alone([Ending(best.start, self.shrink(best.point))])
        return self.finish([best, *others])

    def resume(self, factors: Factors) -> list[Ending]:
        """Continue from a model's factors, beside any further starts that were asked for."""
        point = point_near(factors)
        if isinstance(self.job.problem, SplitProblem):
            point = Split.at(point, factors[1])
        extra = self._adapted_starts((self.options.starts or 1) - 1)
        return self.finish([*self.job.new_starts(point), *extra])

    def finish(self, starts: Sequence[Ending]) -> list[Ending]:
        return self.job.finish(ALS(), starts, self._together(self.data))

    def _together(self, data: Slices) -> int:
        return max(ROOM // math.prod(data.shape), 1)

    def _reduce(self) -> None:
        data = self.data
        if not data.has_whole_rows or data.shape[2] < self.rank:
            return
        with self.job.monitor.stage("reduction of the slices to triangles", data.template):
            reduction = Reduction.of(data, self._leading_lines(data, 2 * self.rank + 2))
        self.stand_in, self.shrink = reduction.core, reduction.shrink
        self.view = View(max(data.norm_squared - reduction.core.norm_squared, 0), reduction.expand)

    def _leading_lines(self, data: Slices, count: int) -> Array:
        """The leading right singular vectors of all rows; from a sketch, where they are long."""
        rows, count = data.rows, min(count, data.shape[2])
        if min(rows.shape) <= LONG * count:
            return on_host(exact_lines(rows.mT, count))[0]
        sizes = rows.shape[0], count
        lines: Array = truncate_to_ranks(Stored.of(rows), sizes, "auto", self.job.rng)[1][1]
        return on_host(lines)[0]

    def _run_alone(self, start: list[Ending]) -> list[Ending]:
        """With no rivals to weed out, a start converges on the triangles, where that is cheap."""
        job, data = self.job, self.stand_in
        [ending] = job.search("als", ALS(), Parafac2Problem(data), start, self.view, finest=0)
        return job.confirm(ALS(), ending) if ending.converged else self.finish([ending])

    def _rounds(self, draw: Callable[[int], list[Ending]], data: Slices) -> Rounds:
        return Rounds(ALS(), draw, self.rank * sum(data.shape), self._together(data))

    def _search_freely(self) -> list[Ending]:
        data, fixed = self.stand_in, self.options.starts
        guesses = self._guesses()
        if self.free:
            rounds = self._rounds(partial(self._random_starts, data=data), data)
            problem = Parafac2Problem(data)
            endings = rounds.explore(self.job, problem, self.view, guesses, MOST_STARTS)
        else:
            count = min(fixed or PREPARING_STARTS, PREPARING_STARTS, self._together(data))
            starts = guesses + self._random_starts(count - len(guesses), data)
            endings = self._run_freely("als without the constraints", starts)
        if fixed == 1 or self.rank == 1:
            return ranked(endings)
        endings = self._with_mixed_signs(ranked(endings))
        endings = ranked([self._with_better_signs(endings[0]), *endings])
        plausible = without_chance_signs(endings, self.data, self.job.resolution)
        # A start that had several tries keeps its best.
        return ranked({ending.start: ending for ending in reversed(plausible)}.values())

    def _with_mixed_signs(self, endings: list[Ending]) -> list[Ending]:
        """Further tries of the poorest starts, until two agree or the best has no mixed signs."""
        job, data = self.job, self.stand_in
        if is_confirmed(job, endings) and self._is_clear_cut(endings[0]):
            return endings
        poorest = endings[1:][-min(COMPLEX_STARTS, self._together(data)) :]
        for _ in range(COMPLEX_ROUNDS):
            if is_complex(data.template) or not poorest or self._is_settled(endings[0]):
                break
            starts = [Ending(ending.start, self._random_point(1, data)) for ending in poorest]
            tries = self._run_freely("als from complex fits", through_complex(job, data, starts))
            endings = ranked(endings + tries)
            hits = sum(agrees(ending, endings[0], job.resolution) for ending in tries)
            if hits >= 2 or has_one_sign(without_chance_signs(endings, self.data, 0)[0]):
                break
        return endings

    def _is_clear_cut(self, best: Ending) -> bool:
        """Whether scores of one sign fit, but for chance, as well as free profiles would."""
        if self.data.missing is not None or self.stand_in is self.data or not has_one_sign(best):
            return False
        explained = np.linalg.eigvalsh(gram(self.stand_in.rows.mT))[-self.rank :].sum()
        least = self.data.norm_squared - explained
        return bool(best.objective <= (1 + chance_share(self.data, self.rank)) * least)

    def _is_settled(self, best: Ending) -> bool:
        return best.objective <= self.job.resolution or not self.job.can_search

    def _run_freely(self, name: str, starts: Sequence[Ending]) -> list[Ending]:
        problem = Parafac2Problem(self.stand_in)
        if self.free:
            return self.job.search(name, ALS(), problem, starts, self.view)
        return self.job.prepare(name, ALS(), problem, starts, PREPARING_SWEEPS, self.view)

    def _with_better_signs(self, best: Ending) -> Ending:
        for _ in range(SIGN_ROUNDS):
            if self._is_settled(best):
                break
            problem = Parafac2Problem(self.stand_in)
            point, changed = with_best_signs(self.job, problem, self.shrink(best.point))
            if not changed:
                break
            [other] = self._run_freely("als after new signs", [Ending(best.start, point)])
            best, before = ranked([best, other])[0], best
            if agrees(before, best, self.job.resolution):
                break
        return best

    def _search_with_constraints(self, free: Sequence[Ending]) -> list[Ending]:
        job, count = self.job, self.options.starts or CONSTRAINED_STARTS
        if count == 1:
            return [self._adapted(free[0])]
        guesses = [*map(self._adapted, job.shortlist(free)[: count // 2])]
        rounds = self._rounds(self._adapted_starts, self.data)
        return rounds.explore(job, job.problem, View(), guesses, count)

    def _guesses(self) -> list[Ending]:
        """Equal scores, orthogonal profiles, and the leading singular vectors as loadings."""
        data = self.stand_in
        if self.options.init == "random" or data.shape[2] < self.rank:
            return []
        loadings = self._leading_lines(data, self.rank)[None]
        return self.job.new_starts(_point(np.ones((1, self.rank, data.shape[0])), loadings, data))

    def _random_starts(self, count: int, data: Slices) -> list[Ending]:
        return self.job.new_starts(self._random_point(count, data))

    def _random_point(self, count: int, data: Slices) -> Factors:
        """The scores are positive, as those of most data are."""
        rng = self.job.rng
        loadings = normal(rng, (count, self.rank, data.shape[2]), is_complex(data.template))
        if self.modes[2].traits.fixes_sign and data is self.data:
            loadings = np.abs(loadings)
        scores = rng.uniform(0.5, 1.5, (count, self.rank, data.shape[0]))
        return _point(scores, unit_lines(loadings), data)

    def _adapted_starts(self, count: int) -> list[Ending]:
        return [self._adapted(start) for start in self._random_starts(count, self.data)]

    def _adapted(self, free: Ending) -> Ending:
        point = adapted(on_host(free.point), self.modes)
        if isinstance(self.job.problem, SplitProblem):
            point = split_at(point, self.modes, self.data)
        return Ending(free.start, point)


def _point(scores: Array, loadings: Array, data: Slices) -> Factors:
    """With no profiles yet, so that the first sweep takes them from the data alone."""
    count, rank, slices = scores.shape
    size = math.sqrt(data.norm_squared / (slices * rank))
    mixing = np.broadcast_to(np.eye(rank), (count, rank, rank))
    return size * scores, mixing, loadings, np.zeros((count, slices, rank, data.shape[1]))
