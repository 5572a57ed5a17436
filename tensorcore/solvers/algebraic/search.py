"""Try the routes that apply, check what they find against the data, and keep the best."""

from collections.abc import Iterator
from contextlib import suppress
from functools import cached_property
from itertools import islice
from math import inf

import numpy as np

from tensorcore_backends import Array

from ...algebra.arrays import Factors
from .closing import close, residual
from .completion import completion_cost, split_observed
from .fibres import Sampled, fibre_routes, sampled_views
from .pattern import disconnection, seen, shortened
from .routes import Route, complete_routes, plan
from .settings import Algebraic, ConditionError
from .subspaces import ROUNDING, mode_spectrum, numerical_rank

_EXACT = 1e-11
"""A relative error that ends the search."""
_MISSED = 1e-6
"""A relative error that is a failure where the data are exactly of low rank."""
_ESTIMATES = 3
"""How many inexact estimates are compared."""
_ATTEMPTS = 12
_EFFORT = 2e10
"""The operations after which an inexact estimate is not worth another try."""
_START_SWEEPS = 40
_START_FLOOR = 1e8
"""Operations that take a few milliseconds, which any start is worth."""
_COMPLETE_START_FLOOR = 1e9
"""More for complete data: they come here at ranks that defeat a pencil, and most random starts."""


def decompose(
    tensor: Array, observed: Array | None, rank: int, settings: Algebraic, rng: np.random.Generator
) -> tuple[Factors, str]:
    """The (rank, rows) factors of a host tensor, zero where unobserved, and how they were found.

    Raises `ConditionError` where no variant determines them.
    """
    with np.errstate(all="ignore"):
        problem = _Problem(tensor, observed, rank, settings)
        factors, description, error = _search(problem, rng, _ESTIMATES, inf)
        if error > _MISSED and problem.is_plainly_exact():
            raise problem.refusal(
                f"the unfoldings have rank {rank} or less, yet the best model found misses the "
                f"data by {error:.1e}: their rank is higher, or their factors are complex, nearly "
                "dependent or not unique"
            )
    return factors, description


def algebraic_start(
    tensor: Array, observed: Array | None, rank: int, rng: np.random.Generator
) -> Factors | None:
    """`decompose`, where it applies and costs no more than a few dozen sweeps of ALS."""
    floor = _COMPLETE_START_FLOOR if observed is None else _START_FLOOR
    budget = max(_START_SWEEPS * 4 * tensor.size * rank, floor)
    with np.errstate(all="ignore"), suppress(ConditionError, np.linalg.LinAlgError):
        return _search(_Problem(tensor, observed, rank, Algebraic()), rng, 1, budget)[0]
    return None


def _search(
    problem: "_Problem", rng: np.random.Generator, estimates: int, budget: float
) -> tuple[Factors, str, float]:
    found: list[tuple[Factors, str, float]] = []
    failures, obstacles, spent = [], [], 0.0
    for route in islice(problem.routes(), 4 * _ATTEMPTS):
        if isinstance(route, str):
            obstacles.append(route)
        elif spent + route.cost <= (_EFFORT if found else budget):
            spent += route.cost
            try:
                factors, error = problem.follow(route, rng)
                found.append((factors, route.description, error))
            except ConditionError as failure:
                failures.append(str(failure))
                error = inf
            if error <= _EXACT or len(found) == estimates or len(failures) == _ATTEMPTS:
                break
    if not found:
        raise problem.refusal(*failures[:1], *obstacles[:3])
    return min(found, key=lambda estimate: estimate[2])


class _Problem:
    """The data without their wholly missing slices, and what is to be found in them."""

    def __init__(
        self, tensor: Array, observed: Array | None, rank: int, settings: Algebraic
    ) -> None:
        self.shape, self.rank, self.settings = tensor.shape, rank, settings
        settings.groupings(tensor.ndim)
        mask = np.array(True if observed is None else observed, ndmin=tensor.ndim)
        if not tensor.any():
            raise self.refusal("the data are rank-deficient: every observed entry is zero")
        self.kept = [np.broadcast_to(seen(mask, m), size) for m, size in enumerate(self.shape)]
        for mode, rows in enumerate(self.kept):
            if not rows.all():
                tensor, mask = tensor.compress(rows, mode), mask.compress(rows, mode)
        self.tensor, self.mask = tensor, shortened(mask)
        self.is_complete = self.mask.size == 1

    @cached_property
    def views(self) -> list[Sampled]:
        return sampled_views(self.tensor, self.mask, self.rank, self.settings)

    @cached_property
    def spectra(self) -> list[Array]:
        """The singular values of the unfoldings, or of the whole fibres."""
        if not self.is_complete:
            return [view.svd[1] for view in self.views[:1]]
        return [mode_spectrum(self.tensor, m, self.rank)[1] for m in range(self.tensor.ndim)]

    def is_plainly_exact(self) -> bool:
        surplus = [value / values[0] for values in self.spectra for value in values[self.rank :]]
        # Centring alone makes one singular value vanish.
        return len(surplus) > 1 and max(surplus) < ROUNDING

    def routes(self) -> Iterator[Route | str]:
        """The routes, most promising first, and in words what stops others."""
        if gap := disconnection(self.mask):
            yield gap
        elif self.rank == 1:
            cost = completion_cost(self.shape[0], self.tensor[0].size) * (not self.is_complete)
            yield Route("rank one", cost, self._rank_one)
        elif sum(size > 1 for size in self.tensor.shape) < 3:
            yield "the data are a matrix, whose factors are not unique above rank 1"
        elif self.is_complete:
            yield from self._complete_routes()
        else:
            if min(self.mask.shape) > 1:
                yield "entries are missing other than in whole fibres, so only intact fibres count"
            for view in self.views:
                yield from fibre_routes(view, self.settings)

    def _rank_one(self, rng: np.random.Generator) -> Factors:
        observed = np.broadcast_to(self.mask, self.tensor.shape).ravel()
        return split_observed(self.tensor.reshape(1, -1), observed, self.tensor.shape)

    def _complete_routes(self) -> Iterator[Route | str]:
        shape, rank = self.tensor.shape, self.rank
        choices, obstacles = plan(shape, rank, self.settings)
        if not choices:
            yield f"the rank is too high for the shape ({'; '.join(obstacles)})"
            return
        ranks = tuple(numerical_rank(values, rank) for values in self.spectra)
        if not plan(ranks, rank, self.settings).choices:
            yield f"the data are rank-deficient: their unfoldings have ranks {ranks}"
        yield from complete_routes(self.tensor, ranks, rank, self.settings)

    def follow(self, route: Route, rng: np.random.Generator) -> tuple[Factors, float]:
        """The factors, with zero rows for the missing slices, and their relative error."""
        try:
            factors = close(self.tensor, self.mask, route.run(rng))
        except np.linalg.LinAlgError as error:
            raise ConditionError(f"the data are degenerate ({error})") from error
        misfit = np.linalg.norm(residual(self.tensor, self.mask, factors))
        if not np.isfinite(misfit):
            raise ConditionError("the data are degenerate (the factors overflow)")
        padded = tuple(np.zeros((self.rank, size), self.tensor.dtype) for size in self.shape)
        for lines, rows, known in zip(padded, self.kept, factors, strict=True):
            lines[:, rows] = known
        return padded, float(misfit / np.linalg.norm(self.tensor))

    def refusal(self, *reasons: str) -> ConditionError:
        return ConditionError(
            f"no algebraic decomposition of rank {self.rank}: {'; '.join(dict.fromkeys(reasons))}. "
            'Try another rank, or method="auto", which iterates'
        )
