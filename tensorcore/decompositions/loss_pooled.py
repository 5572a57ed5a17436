"""Searching a large array of counts on its pooled copy, where a start takes milliseconds."""

from collections.abc import Sequence
from math import inf, prod

import numpy as np

from tensorcore_backends import HOST, Array, transfer

from ..algebra.arrays import Factors
from ..data.dense import Dense
from ..data.pooled import Pooled
from ..data.sampled import block_lengths
from ..losses import Poisson
from ..solvers.multiplicative import improved
from ..solvers.outcome import Ending, agrees, ranked, stack_points
from ..solvers.starts import balance
from .loss_search import LossSearch, with_redrawn

ENTRIES = 2**16
"""Those of the pooled copy, unless the rank needs more. Smaller data need no copy."""
MOST_ENTRIES = 2**19
LONGEST_MODE = 2**16
ROUND = 12
STEPS = 40
FRESH_ROUNDS = 3
MOST_ROUNDS = 16
PATIENCE = 4
"""How many rounds of redrawing in a row may fail."""
PARENTS = 3
CLOSE = 1.003
"""The ratio of pooled losses within which only the data can tell which fit is better."""


def from_pooled(search: LossSearch) -> list[Ending]:
    """The best starts for the whole tensor; none where pooling does not apply."""
    job, shape, rank = search.job, search.data.shape, search.rank
    even = np.clip(block_lengths(shape, ENTRIES), 2 * rank, max(64, 4 * rank))
    lengths = np.minimum(shape, even).tolist()
    if not (
        type(search.loss) is Poisson
        and isinstance(job.form, Dense)
        and search.rows_are_free
        and not any(mode.traits.fixes_scale for mode in search.modes)
        and prod(shape) > ENTRIES
        and prod(lengths) <= MOST_ENTRIES
        and max(shape) <= LONGEST_MODE
    ):
        return []

    def finalists() -> tuple[Factors, ...]:
        values = transfer(job.form.tensor.arranged()[0, ...], HOST, "cpu")
        mean, counts = values.mean(dtype=float), np.empty(shape, np.float32)
        np.divide(values, mean, out=counts)
        pooled = Pooled.of(counts, lengths, 2 * rank + 6, job.rng)
        leaders = _evolved(pooled.counts, rank, job.rng)
        close = [e.point for e in leaders if e.objective <= CLOSE * leaders[0].objective < inf]
        return tuple(balance((mean * first, *rest)) for first, *rest in map(pooled.expand, close))

    name = f"search of the counts pooled to {'×'.join(map(str, lengths))}"
    with job.monitor.stage(name, np.empty(0)):
        points = job.remembered(name, finalists)
    return [job.new_starts(search.lifted(point, 1e-3))[0] for point in points]


def _evolved(counts: Array, rank: int, rng: np.random.Generator) -> list[Ending]:
    """Random starts; unless most agree, then copies of the leaders with components redrawn."""

    def drawn() -> Factors:
        lines = (rng.exponential(size=(1, rank, rows)) for rows in counts.shape)
        first, *rest = (each / each.sum(axis=2, keepdims=True) for each in lines)
        return first * (counts.sum() / rank), *rest

    leaders, failures = list[Ending](), 0
    for number in range(MOST_ROUNDS):
        points = [drawn() for _ in range(ROUND - len(leaders))]
        if redrawing := number >= FRESH_ROUNDS:
            parents = (leaders[n % len(leaders)].point for n in range(len(points)))
            points = [with_redrawn(*pair, rng) for pair in zip(parents, points, strict=True)]
        endings = ranked(_run(counts, [*leaders, *(Ending(0, point) for point in points)], STEPS))
        if not redrawing and agrees(endings[3 * ROUND // 4], endings[0], _noise(endings[0])):
            return _run(counts, endings[:1], 5 * STEPS)
        failed = redrawing and agrees(leaders[0], endings[0], _noise(endings[0]))
        leaders, failures = _distinct(endings)[:PARENTS], (failures + 1) * failed
        if failures == PATIENCE:
            break
    return _distinct(ranked(_run(counts, leaders, 3 * STEPS)))


def _run(counts: Array, starts: Sequence[Ending], steps: int) -> list[Ending]:
    point, losses = improved(counts, stack_points(starts), steps)
    return [Ending(0, tuple(f[n : n + 1] for f in point), loss) for n, loss in enumerate(losses)]


def _noise(ending: Ending) -> float:
    """By how much such short runs toward one optimum differ."""
    return 1e-3 * ending.objective


def _distinct(endings: Sequence[Ending]) -> list[Ending]:
    kept = [endings[0]]
    for ending in endings[1:]:
        if not agrees(ending, kept[-1], _noise(kept[-1])):
            kept.append(ending)
    return kept
