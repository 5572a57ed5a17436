"""Choosing ranks from what each would cost and what error it would leave."""

import heapq
from collections.abc import Callable, Sequence
from typing import NamedTuple

import numpy as np

from tensorcore_backends import Array

from .report import Rank

ROUNDING = 1e-12
"""A squared relative error that is not worth any parameters to lower."""
FINENESS = 32
"""The search for the lowest sufficient rung ends within one part in so many of it."""


class Ladder(NamedTuple):
    """A layer's worthwhile ranks: each rung costs more than the last, and loses less.

    The top rung is the layer as it is.
    """

    ranks: list[Rank | None]
    costs: Array
    """Numbers of weights."""
    losses: Array
    """Expected squared relative errors."""

    @classmethod
    def of(cls, ranks: Array, costs: Array, losses: Array, whole: int) -> "Ladder":
        """From any candidates, one per row of `ranks`, for a layer of `whole` weights."""
        losses = np.maximum(losses, ROUNDING)
        order = np.lexsort((losses, costs))
        order = order[costs[order] < whole]
        lowest_before = np.minimum.accumulate(np.append(np.inf, losses[order]))[:-1]
        kept = order[losses[order] < lowest_before]
        rungs = [tuple(rank) if ranks.ndim > 1 else rank for rank in ranks[kept].tolist()]
        return cls([*rungs, None], np.append(costs[kept], whole), np.append(losses[kept], ROUNDING))

    @property
    def top(self) -> int:
        return len(self.ranks) - 1

    def first_within(self, max_error: float) -> int:
        """The lowest rung that is expected to meet the bound."""
        return min(int(np.sum(self.losses > max_error**2)), self.top)


def lowest_passing(passes: Callable[[int], bool], guess: int, top: int) -> int:
    """About the lowest rung that passes, in few trials if `guess` is close. `top` always does."""
    failed, passed, trial, stride = -1, top, min(guess, top - 1), max(guess // FINENESS, 1)
    while passed - failed > (1 if passed == top else max(passed // FINENESS, 1)):
        if passes(trial):
            passed, trial = trial, trial - stride
        else:
            failed, trial = trial, trial + stride
        stride *= 2
        if not failed < trial < passed:
            trial = (failed + passed) // 2
    return passed


def allocate(ladders: Sequence[Ladder], allowed: int) -> list[int]:
    """A rung of each ladder, for a low sum of losses at a total cost of at most `allowed`.

    From the bottom rungs, the climb that removes the most loss per weight is taken next.
    """
    rungs = [0] * len(ladders)
    spare = allowed - sum(ladder.costs[0] for ladder in ladders)
    # Each entry holds the negated rate of a ladder's best climb, and a rung of 0 until it is known.
    climbs = [(-np.inf, index, 0) for index in range(len(ladders))]
    while climbs:
        _, index, target = heapq.heappop(climbs)
        costs = ladders[index].costs
        if (price := costs[target] - costs[rungs[index]]) <= spare:
            rungs[index], spare = target, spare - price
        rate, target = _best_climb(ladders[index], rungs[index], spare)
        if rate > 0:
            heapq.heappush(climbs, (-rate, index, target))
    return rungs


def _best_climb(ladder: Ladder, rung: int, spare: int) -> tuple[float, int]:
    """The highest gain per weight among the affordable rungs above `rung`, and where it is."""
    prices = ladder.costs[rung + 1 :] - ladder.costs[rung]
    rates = ((ladder.losses[rung] - ladder.losses[rung + 1 :]) / prices)[prices <= spare]
    return (rates.max(), rung + 1 + int(rates.argmax())) if rates.size else (0.0, rung)
