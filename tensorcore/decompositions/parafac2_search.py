"""The plan of a PARAFAC2 fit: a search without constraints, which then starts one with them."""

import math
from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import partial

import numpy as np

from tensorcore_backends import Array, namespace

from ..algebra.arrays import Factors, is_complex, unit_lines
from ..algebra.operands import on_host
from ..algebra.subspace import exact_lines, phases_of
from ..constraints.binding import BoundMode
from ..constraints.rule import Free
from ..data.slices import Reduction, Slices
from ..models import Parafac2
from ..solvers import ALS
from ..solvers.alignment import align
from ..solvers.driver import View
from ..solvers.outcome import Ending, agrees, ranked
from ..solvers.parafac2_problem import Parafac2Problem, factors_of
from ..solvers.parafac2_splitting import Split, SplitProblem
from ..solvers.starts import normal
from .job import Job
from .parafac2_result import point_near, with_signs
from .parafac2_signs import has_one_sign, through_complex, with_best_signs, without_chance_signs
from .rounds import Rounds

MOST_STARTS = 16
CONSTRAINED_STARTS = 4
PREPARING_STARTS, PREPARING_SWEEPS = 8, 200
"""The size of an unconstrained search that only finds starts for a constrained one."""
COMPLEX_STARTS, COMPLEX_ROUNDS = 4, 4
SIGN_ROUNDS = 8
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
        if self.free and self.options.starts == 1 and self.stand_in is not self.data:
            return self._run_alone()
        endings = self._search_freely()
        if not self.free:
            endings = self._search_with_constraints(endings)
        return self.finish(self.job.shortlist(endings))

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
            reduction = Reduction.of(data, 2 * self.rank + 2)
        self.stand_in, self.shrink = reduction.core, reduction.shrink
        self.view = View(max(data.norm_squared - reduction.core.norm_squared, 0), reduction.expand)

    def _run_alone(self) -> list[Ending]:
        """With no rivals to weed out, a start converges on the triangles, where that is cheap."""
        job, data = self.job, self.stand_in
        start = self._guesses() or self._random_starts(1, data)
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
        rows = namespace(data.values).reshape(data.values, (-1, data.shape[2]))
        loadings = on_host(exact_lines(rows.mT, self.rank))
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
        """An unconstrained point in the order, signs and scale that suit the constraints."""
        point, (scores_mode, profile_mode, loadings_mode) = on_host(free.point), self.modes
        if point[3].any():
            point = point_near(with_signs(factors_of(point), self._unsigned(*self.modes)))
        # The profiles' constraints say nothing about the small matrix that mixes them.
        mixing_mode = replace(*self._unsigned(profile_mode), rule=Free())
        (scores, *rest), _ = align(point[:3], (scores_mode, mixing_mode, loadings_mode))
        point = (np.abs(scores) if scores_mode.terms.lower >= 0 else scores, *rest, point[3])
        if isinstance(self.job.problem, SplitProblem):
            point = self._split(point)
        return Ending(free.start, point)

    def _split(self, point: Factors) -> Factors:
        scores, profiles, loadings = factors_of(point)
        if self.data.missing is not None and profiles.any():
            scores, profiles = self._with_short_slices_spread(scores, profiles)
            point = point_near((scores, profiles, loadings))
        if self.modes[1].traits.fixes_sign and profiles.any():
            signs = phases_of(np.sum(profiles**3, axis=3, keepdims=True))
            profiles = profiles * signs
            if not self.modes[0].traits.fixes_sign:
                scores = scores * signs[..., 0].mT
            point = point_near((scores, profiles, loadings))
        return tuple(Split.at(point, profiles))

    def _with_short_slices_spread(self, scores: Array, profiles: Array) -> tuple[Array, Array]:
        """For slices shorter than the rank, typical scores, and profiles in the added rows.

        Their free fit is arbitrary, and would pull the cross-product away from the others'.
        """
        values = self.data.values
        lengths = on_host(namespace(values).any(values != 0, axis=2)).sum(axis=1)
        short = np.flatnonzero(lengths < self.rank)
        if len(short) in (0, len(lengths)):
            return scores, profiles
        scores, profiles = scores.copy(), profiles.copy()
        typical = np.median(np.abs(np.delete(scores, short, axis=2)), axis=2)
        sizes = np.linalg.norm(profiles[0, lengths.argmax()], axis=1)
        for k in short:
            scores[..., k] = typical
            profiles[0, k] = sizes[:, None] * np.eye(self.rank, profiles.shape[3], lengths[k])
        return scores, profiles

    @staticmethod
    def _unsigned(*modes: BoundMode) -> list[BoundMode]:
        """The modes, as if their constraints said nothing of signs and order."""
        return [
            replace(mode, traits=mode.traits._replace(fixes_sign=False, by_position=False))
            for mode in modes
        ]


def _point(scores: Array, loadings: Array, data: Slices) -> Factors:
    """With no profiles yet, so that the first sweep takes them from the data alone."""
    count, rank, slices = scores.shape
    size = math.sqrt(data.norm_squared / (slices * rank))
    mixing = np.broadcast_to(np.eye(rank), (count, rank, rank))
    return size * scores, mixing, loadings, np.zeros((count, slices, rank, data.shape[1]))
