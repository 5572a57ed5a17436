"""Unconstrained CP models of a tensor whose core is too large for an array, through its train.

Where a train has the ranks of its CP model, any one core is a CP model of order three. Its outer
factors hold the other modes' factors, which are peeled off core by core.
"""

from collections.abc import Iterator, Sequence

import numpy as np

from tensorcore_backends import Array

from ..algebra.arrays import Factors, product, squared_norms
from ..algebra.operands import on_host
from ..algebra.stored import Stored
from ..algebra.trains import centred, reversed_train, times_two_to
from ..data.dense import Dense
from ..data.networks import Network, Terms
from ..data.structured import Structured
from ..solvers import ALS
from ..solvers.algebraic.pencil import split_rank_one
from ..solvers.assurance import is_clear_cut, weakest_components
from ..solvers.compression import attainable, compress
from ..solvers.cp_problem import CPProblem
from ..solvers.outcome import Ending, ranked
from ..solvers.starts import balance
from .cp_guess import Guess, guess, is_tame, padded
from .cp_search import CPSearch

CENTRES = 3
"""How many cores are tried. One mode alone may not tell the components apart."""
SWEEPS = 15


def train_guesses(search: CPSearch, data: Structured) -> list[Guess]:
    """The best first. They stop at the first that is clear-cut."""
    local, job = on_host(data), search.job
    found: list[Ending] = []
    for point in _estimates(search, local.core):
        starts = job.new_starts(balance(local.expand_all(point)))
        [ending] = job.prepare("als", ALS(), CPProblem.free(data), starts, SWEEPS)
        found.append(Ending(ending.start, ending.point, ending.objective))
        weakest = weakest_components(data, ending.point)[0]
        perfect = ending.objective <= job.resolution
        if is_tame(data, ending.point) and (perfect or is_clear_cut(weakest, ending.objective)):
            return [Guess(found[-1], clear_cut=True)]
    return [Guess(ending) for ending in ranked(found) if ending.objective < np.inf]


def _estimates(search: CPSearch, core: Network) -> Iterator[Factors]:
    rank = search.rank
    if isinstance(core, Terms):
        sizes = product([squared_norms(lines) for lines in core.parts])
        strongest = np.argsort(-sizes)[:rank]
        yield padded(tuple(lines[None, strongest] for lines in core.parts), rank)
    with search.job.monitor.stage("rounding of the train", core.template):
        cores, exponent, *_ = core.rounded([rank] * len(core.shape))
        cores = (*cores[:-1], times_two_to(exponent, cores[-1]))
    for mode in _centres(cores):
        if (point := _from_centre(search, centred(cores, mode), mode)) is not None:
            yield point


def _centres(cores: Sequence[Array]) -> list[int]:
    """Spread over the cores that have the most room for the components."""
    room = np.array([min(core.shape[::2]) * (core.shape[1] > 1) for core in cores])
    best = np.flatnonzero(room == room.max())
    return [int(part[len(part) // 2]) for part in np.array_split(best, min(CENTRES, len(best)))]


def _from_centre(search: CPSearch, cores: Sequence[Array], mode: int) -> Factors | None:
    centre = Dense.of(Stored.of(cores[mode]))
    small = compress(centre, attainable(centre.shape, [search.rank + 2] * 3), search.job.rng)
    found = guess(search, small, counted=False)
    if found is None:
        return None
    left, middle, right = (lines[0] for lines in found.ending.point)
    before = _peeled(reversed_train(cores[:mode]), left)
    return tuple(f[None] for f in (*before[::-1], middle, *_peeled(cores[mode + 1 :], right)))


def _peeled(cores: Sequence[Array], lines: Array) -> list[Array]:
    """The factors of the rank-one tensors that are nearest to `lines` times the train."""
    factors = []
    for core in cores:
        factor, lines = split_rank_one(lines @ core.reshape(len(core), -1), core.shape[1:])
        factors.append(factor)
    return [*factors[:-1], factors[-1] * lines] if factors else []
