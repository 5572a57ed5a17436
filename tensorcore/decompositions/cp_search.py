"""What the plans for CP have in common: costs, random starts, and rounds of them."""

from collections.abc import Sequence
from functools import partial
from math import prod
from typing import Any

import numpy as np

from tensorcore_backends import backend_of

from ..algebra.arrays import Factors, is_complex
from ..algebra.dimension_tree import balanced_cut
from ..algebra.operands import on_host
from ..constraints.binding import BoundMode
from ..constraints.rule import Free
from ..data.compressed import Compressed
from ..data.form import DataForm, Uneven
from ..data.weighted import Weighted
from ..models import CP
from ..solvers import ALS, GaussNewton
from ..solvers.alignment import align, random_point
from ..solvers.assurance import hidden_components
from ..solvers.compression import SMALL, attainable, compress
from ..solvers.cp_problem import CPProblem
from ..solvers.driver import View
from ..solvers.outcome import Ending, ranked
from ..solvers.step import Solver
from .job import Job
from .rounds import Rounds

MOST_STARTS = 56
HAIR = 1.02
"""The ratio of objectives within which a sane completion is preferred to a runaway one."""
SEARCH_FLOPS = 4e9
SEARCH_SWEEPS = 30
"""The search may cost the larger of these two: so many operations, or sweeps over the data."""


class CPSearch:
    """The state of a search for the best CP model."""

    def __init__(
        self, job: Job[CP], rank: int, modes: Sequence[BoundMode], solver: Solver | None
    ) -> None:
        """`solver` is the caller's choice, if any, and then runs every stage."""
        self.job, self.rank, self.modes, self.chosen = job, rank, modes, solver
        self.data, self.options = job.data, job.options
        self.parameters = rank * sum(self.data.shape)
        self.on_gpu = backend_of(self.data.template).device_of(self.data.template) != "cpu"

    def sweep_flops(self, data: DataForm) -> float:
        """About what one member's sweep costs, counting small algebra at its slower rate."""
        rank, rows = self.rank, sum(data.shape)
        entries = prod(data.core.shape if isinstance(data, Compressed) else data.shape)
        flops: float = (
            4 * entries * (rank + 2) + 8 * len(data.shape) * rank**3 + 40 * rows * rank**2
        )
        if isinstance(data, Weighted):
            flops += 2 * prod(data.weights.shape) * rank**2 + 2e4 * rows
        return float(flops)

    def affordable_starts(self, data: DataForm) -> int:
        """How many starts of about a hundred sweeps on `data` fit the budget."""
        on_data = self.sweep_flops(self.data) / (100 if self.on_gpu else 1)
        budget = max(SEARCH_FLOPS, SEARCH_SWEEPS * on_data)
        each = on_data if data is self.data else self.sweep_flops(data)
        return min(int(budget / (100 * each)), MOST_STARTS)

    def together(self, data: DataForm) -> int:
        """How many members may run at once, their partial products within a quarter of the data."""
        lengths = data.core.shape if isinstance(data, Compressed) else data.shape
        cut = balanced_cut(lengths)
        lines = self.rank**2 if isinstance(data, Weighted) else self.rank
        each = lines * max(prod(lengths[:cut]), prod(lengths[cut:]))
        spare = prod(self.data.shape) // 4 if data.shape == self.data.shape else SMALL * 32
        return max(max(spare, SMALL * (8 if isinstance(data, Weighted) else 1)) // each, 1)

    def compressed(self, data: Any, size: int) -> Compressed | None:
        """`data` with no mode longer than `size`, unless working on that would save too little."""
        ranks = attainable(data.shape, [size] * len(data.shape))
        if prod(ranks) > max(SMALL, prod(data.shape) // (200 if self.on_gpu else 4)):
            return None
        with self.job.monitor.stage(f"compression to {'×'.join(map(str, ranks))}", data.template):
            free = all(isinstance(mode.rule, Free) for mode in self.modes)
            return compress(data, ranks, self.job.rng, self.rank if free else None)

    def nearby(self, problem: CPProblem) -> CPProblem:
        """`problem` on the host if it is small, where an iteration has the least overhead."""
        if prod(self.data.shape) > SMALL:
            return problem
        local: CPProblem = on_host(problem._replace(exact=False))
        return local

    def random_starts(self, count: int, data: DataForm) -> list[Ending]:
        job, complex_ = self.job, is_complex(data.template)
        norms = np.full(count, data.norm_squared / data.mean_weight)
        factors = random_point(job.rng, norms, self.rank, data.shape, complex_, self.modes)
        if not any(mode.terms.l1 for mode in self.modes):
            return job.new_starts(factors)
        # A sparsity penalty would erase, for good, components that explain nothing yet.
        starts = job.new_starts(factors)
        warm = job.prepare("als without the penalty", ALS(), CPProblem.free(data), starts, 10)
        return [Ending(start.start, align(start.point, self.modes)[0]) for start in warm]

    def explore(
        self, problem: CPProblem, view: View, guesses: Sequence[Ending], wanted: int
    ) -> list[Ending]:
        """Run the guesses, which are in the terms of `problem`, and random starts."""
        draw = partial(self.random_starts, data=problem.data)
        rounds = Rounds(self.chosen or ALS(), draw, self.parameters, self.together(problem.data))
        if not all(mode.traits.convex for mode in self.modes):  # such sets add optima of their own
            rounds = rounds._replace(confirmations=2 * rounds.confirmations)
        return rounds.explore(self.job, problem, view, guesses, wanted)

    def finish(self, starts: Sequence[Ending], solver: Solver | None = None) -> list[Ending]:
        return self.job.finish(self.chosen or solver or ALS(), starts, self.together(self.data))

    def polish(self, endings: Sequence[Ending], solver: Solver | None = None) -> list[Ending]:
        """Finish the best of the search's endings, and a few alternatives."""
        return self._plausible(self.finish(self.job.shortlist(self._plausible(endings)), solver))

    def _plausible(self, endings: Sequence[Ending]) -> list[Ending]:
        """Without the endings that win by a hair, through a component that grows in the holes."""
        ordered = ranked(endings)
        if len(ordered) <= 1:
            return ordered
        for position, ending in enumerate(ordered):
            if ending.objective > HAIR * ordered[0].objective:
                break
            if not self.runs_away(ending.point):
                return ordered[position:]
        return ordered

    def runs_away(self, point: Factors) -> bool:
        """Whether a component grows where that costs nothing."""
        if not isinstance(self.data, Uneven):
            return False
        return bool(hidden_components(self.data, self.cp_factors(point), share=0.1).any())

    def cp_factors(self, point: Factors) -> Factors:
        """The CP models that a point stands for."""
        return point

    def finish_from_scratch(
        self, guesses: Sequence[Ending], solver: Solver | None = None
    ) -> list[Ending]:
        """Run the guesses and any further starts on the data, with no search ahead."""
        count = (self.options.starts or 1) - len(guesses)
        extra = self.random_starts(count, self.data) if count > 0 else []
        return self.finish([*guesses, *extra], solver)

    def newton_if_cheap(self, newton: GaussNewton, data: DataForm | None = None) -> Solver:
        """Gauss-Newton needs several times fewer passes than ALS: worth it but for high ranks."""
        inner = 150 * len(self.data.shape) * self.rank**3
        return newton if inner <= max(2 * self.sweep_flops(data or self.data), 3e7) else ALS()
