"""How fits treat a model's tensor: as an array, but with every compression made from the core."""

from functools import partial
from math import prod
from typing import TypeGuard

from ..data.compressed import Compressed
from ..data.dense import Dense
from ..data.form import DataForm
from ..data.holding import MOST_MODES
from ..data.networks import Network
from ..data.structured import Structured
from ..solvers import ALS, GaussNewton
from ..solvers.compression import SMALL, attainable
from ..solvers.cp_problem import CPProblem
from ..solvers.outcome import Ending
from ..solvers.step import Solver
from . import cp_plans, tucker_plans
from .cp_search import CPSearch
from .plans import Plans
from .structured_truncation import compress, truncate
from .train_guess import train_guesses

LARGEST_CORE = 2**20
"""Entries beyond which a search on a train, or on terms, beats one on an array made of them."""
MOST_NEWTON_MODES = 8
"""Gauss-Newton couples every pair of modes."""


class StructuredSearch(CPSearch):
    def sweep_flops(self, data: DataForm) -> float:
        if not _has_network(data):
            return super().sweep_flops(data)
        rank, order = self.rank, len(data.shape)
        small = 8 * order * rank**3 + 40 * sum(data.shape) * rank**2 + 2e3 * order**2
        return float(4 * rank * sum(prod(part.shape) for part in data.core.parts) + small)

    def together(self, data: DataForm) -> int:
        if not _has_network(data):
            return min(super().together(data), max(32 * SMALL // self.parameters, 1))
        held = self.rank * max(prod(part.shape[1:]) for part in data.core.parts)
        return max(32 * SMALL // (held + self.parameters), 1)

    def core_shape(self, size: int) -> tuple[int, ...] | None:
        """That of a compression to at most `size`, unless it would be too large."""
        core = self.data.core
        ranks = attainable(core.shape, [size] * len(core.shape))
        holdable = prod(ranks) <= LARGEST_CORE and len(ranks) <= MOST_MODES
        return ranks if holdable or isinstance(core, Dense) else None

    def compressed(self, data: DataForm, size: int) -> Compressed | None:
        if (ranks := self.core_shape(size)) is None:
            return None
        with self.job.monitor.stage(f"compression to {'×'.join(map(str, ranks))}", data.template):
            return compress(self.data, ranks, self.job.rng)

    def newton_if_cheap(self, newton: GaussNewton, data: DataForm | None = None) -> Solver:
        many = len((data or self.data).shape) > MOST_NEWTON_MODES
        return ALS() if many else super().newton_if_cheap(newton, data)


def _has_network(data: DataForm) -> TypeGuard[Structured]:
    return isinstance(data, Structured) and isinstance(data.core, Network)


def _cp(search: CPSearch, problem: CPProblem) -> list[Ending]:
    assert isinstance(search, StructuredSearch)
    if search.options.init == "random" or search.core_shape(2 * search.rank + 4):
        return cp_plans.plan(search, problem)
    return cp_plans.from_guesses(search, problem, train_guesses(search, search.data))


PLANS: dict[type, Plans] = {
    Structured: Plans(
        _cp, partial(tucker_plans.plan, compress=compress), truncate, StructuredSearch
    )
}
