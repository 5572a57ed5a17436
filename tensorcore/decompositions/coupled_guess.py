"""The informed start of a coupled fit: each data set fitted alone, and the components matched."""

from collections.abc import Iterator, Sequence
from functools import partial
from math import inf, prod
from typing import NamedTuple

import numpy as np

from tensorcore_backends import Array

from ..algebra.arrays import Factors, term_sizes, unit_lines
from ..constraints import Constraint
from ..constraints.ball import norms
from ..data.dense import Dense
from ..solvers.assurance import MARGIN, weakest_components
from ..solvers.cp_problem import CPProblem
from ..solvers.outcome import ranked
from .coupled_points import Part, part_of, point_of, unmapped
from .coupled_setup import Layout
from .cp_guess import guess_for, singular_terms
from .cp_plans import plan
from .cp_result import build_cps
from .cp_search import CPSearch
from .cp_setup import lacks_a_scale, pose
from .job import ROUGH, Job
from .options import Options

ITERATIONS = 60
"""For each separate fit. Alone, a data set may be far from determining its model."""


class _Alone(NamedTuple):
    """A data set's own model."""

    part: Part
    loss: float | None = None
    """None unless no model of that rank fits the data set much better."""
    weakest: float = inf
    """For a tensor, what dropping a component costs at least: other optima are that much worse."""


def informed_point(layout: Layout, options: Options) -> tuple[Factors, float]:
    """The start, and an objective up to which its optimum is clear-cut; 0 if there is none."""
    order = _by_authority(layout)
    alone = {n: _fit_alone(layout, n, options, n == order[0]) for n in order}
    parts = {n: found.part for n, found in alone.items()}
    if not any(mode.traits.fixes_order for mode in layout.modes):
        parts[order[0]] = _shared_first(layout, parts, order[0])
    for turn, dataset in enumerate(order[1:], 1):
        parts[dataset] = _matched(layout, parts, dataset, order[:turn])
    point = point_of(layout, [parts[n] for n in range(len(order))], order)
    return point, _unbeatable(layout, alone)


def _unbeatable(layout: Layout, alone: dict[int, _Alone]) -> float:
    """No coupled fit is below the separate ones, and one with other components is far above."""
    precisions = layout.problem.data.precisions
    losses = [precisions[n] * fit.loss for n, fit in alone.items() if fit.loss is not None]
    weakest = min(precisions[n] * fit.weakest for n, fit in alone.items())
    whole = all(spec.shared == layout.rank and not spec.constraints for spec in layout.specs)
    if not (whole and len(losses) == len(alone) and weakest < inf):
        return 0.0
    return sum(losses) + weakest / MARGIN**2


def _by_authority(layout: Layout) -> list[int]:
    """First the data set that best determines its components; then each that joins on."""

    def authority(dataset: int, chosen: Sequence[int]) -> tuple[int, ...]:
        letters, shape = [n for n, _ in layout.letters_of(dataset)], layout.sources[dataset].shape
        linked = any(n in chosen for letter in letters for n, _ in layout.specs[letter].slots)
        ordered = any(layout.modes[letter].traits.fixes_order for letter in letters)
        return linked, ordered, sum(size > 1 for size in shape) > 2, prod(shape)

    order: list[int] = []
    while waiting := [n for n in range(len(layout.sources)) if n not in order]:
        order.append(max(waiting, key=partial(authority, chosen=order)))
    return order


def _fit_alone(layout: Layout, dataset: int, options: Options, leads: bool) -> _Alone:
    source = layout.sources[dataset]
    # A matrix that follows is rotated afterwards, so only its subspaces count.
    wanted = leads or len(source.shape) > 2
    per_mode = [
        layout.specs[n].constraints
        if wanted and link.sampling is None and not layout.modes[n].traits.is_penalty
        else ()
        for n, link in layout.letters_of(dataset)
    ]
    search, problem = lone_search(layout, dataset, options, per_mode)
    if lacks_a_scale(search.modes):
        search, problem = lone_search(layout, dataset, options)
    if problem.is_free and isinstance(data := search.data, Dense):
        if len(data.shape) == 2:
            point = singular_terms(search, data).point
            return _Alone(_as_part(point), data.norm_squared - float(term_sizes(point)[0]))
        if (found := guess_for(search, data)) is not None and found.clear_cut:
            _, point, loss, *_ = found.ending
            return _Alone(_as_part(point), loss, float(weakest_components(data, point)[0]))
    best = ranked(plan(search, problem))[:1]
    model = build_cps(source, search.modes, layout.prepared[dataset].unit, best)[0]
    return _Alone(part_of(layout, dataset, model))


def _as_part(point: Factors) -> Part:
    return Part(prod(map(norms, point)), list(map(unit_lines, point)))


def lone_search(
    layout: Layout, dataset: int, options: Options, per_mode: Sequence[Sequence[Constraint]] = ()
) -> tuple[CPSearch, CPProblem]:
    """A quiet, rough search for one data set's own CP model, from one start."""
    source, prepared = layout.sources[dataset], layout.prepared[dataset]
    problem, modes = pose(prepared, per_mode or [()] * len(source.shape), layout.rank, source.dtype)
    quiet = Options(1, "auto", None, ITERATIONS, options.rng, options.precision, False, None)
    build = partial(build_cps, source, modes, prepared.unit)
    job = Job("", prepared, problem, quiet, build, (100 * ROUGH, 100 * ROUGH))
    return CPSearch(job, layout.rank, modes, None), problem


def _meetings(
    layout: Layout, parts: dict[int, Part], dataset: int, others: Sequence[int]
) -> Iterator[tuple[int, int, Array, Array]]:
    """For each letter in common: its mode, its shared count, and both sets' lines in one sampling.

    That is the coarser sampling, since the finer cannot be told from it.
    """
    for letter, own in layout.letters_of(dataset):
        for other in layout.problem.letters[letter].links:
            if other.dataset in others and layout.specs[letter].shared:
                mine, theirs = (parts[at.dataset].factors[at.mode] for at in (own, other))
                if mine.shape[2] > theirs.shape[2]:
                    mine = other._replace(pick=None).read(unmapped(own, mine))
                else:
                    theirs = own._replace(pick=None).read(unmapped(other, theirs))
                yield own.mode, layout.specs[letter].shared, mine[0], unit_lines(theirs[0])


def _shared_first(layout: Layout, parts: dict[int, Part], leader: int) -> Part:
    """The leader's components, those first that lie nearest to the other data sets' spans."""
    distances = np.zeros(layout.rank)
    for _, _, mine, theirs in _meetings(layout, parts, leader, list(set(parts) - {leader})):
        lines = unit_lines(mine)
        distances += np.linalg.norm(lines - lines @ np.linalg.pinv(theirs) @ theirs, axis=1)
    return parts[leader].reordered(np.argsort(distances, kind="stable"))


def _matched(layout: Layout, parts: dict[int, Part], dataset: int, earlier: Sequence[int]) -> Part:
    """A data set's model, its components brought into line with those of the earlier ones."""
    part, meetings = parts[dataset], list(_meetings(layout, parts, dataset, earlier))
    if not meetings:
        return part
    if len(part.factors) == 2:
        return _rotated(part, *max(meetings, key=lambda meeting: meeting[1]))
    from scipy.optimize import linear_sum_assignment

    likeness = np.zeros((layout.rank, layout.rank))
    for _, shared, mine, theirs in meetings:
        likeness[:shared] += np.abs(theirs[:shared].conj() @ unit_lines(mine).T) ** 2
    return part.reordered(linear_sum_assignment(likeness, maximize=True)[1])


def _rotated(part: Part, mode: int, shared: int, mine: Array, theirs: Array) -> Part:
    """A matrix's model in a basis that begins with the shared lines."""
    own, rank = part.factors[mode][0], len(mine)
    known = theirs[:shared]
    if known.shape[1] != own.shape[1]:
        known = unit_lines(known @ np.linalg.pinv(mine, rcond=1e-6) @ own)
    sized = part.weights[0] * own
    left_over = np.linalg.svd(sized - sized @ np.linalg.pinv(known) @ known, full_matrices=False)[2]
    lines = np.concatenate([known, np.resize(left_over, (rank - shared, own.shape[1]))])
    factors = list(part.factors)
    factors[mode] = lines[None]
    factors[1 - mode] = (sized @ np.linalg.pinv(lines, rcond=1e-3)).T @ part.factors[1 - mode]
    return Part(np.ones_like(part.weights), factors)
