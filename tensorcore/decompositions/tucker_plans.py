"""How a Tucker fit finds its starts and finishes."""

from collections.abc import Callable
from functools import partial
from math import prod
from typing import NamedTuple

import numpy as np

from tensorcore_backends import Array

from ..algebra.arrays import Factors, dot, gram, is_complex, unit_lines
from ..algebra.operands import on_host
from ..algebra.stored import Stored
from ..algebra.subspace import orthonormal
from ..constraints.binding import BoundMode, CoreRule
from ..constraints.rule import Free
from ..data.compressed import Compressed
from ..data.dense import Dense
from ..data.form import DataForm, each
from ..models import Tucker
from ..solvers import ALS
from ..solvers.alignment import pinned_scale, project
from ..solvers.assurance import is_clear_cut
from ..solvers.compression import SMALL, compress
from ..solvers.driver import View
from ..solvers.hooi import HOOI, OrthogonalTucker
from ..solvers.outcome import Ending
from ..solvers.starts import normal
from ..solvers.tucker_point import join, split
from .job import Job

SEARCH_STARTS = 4
"""How many starts run by default where one is in doubt, and there is a cheap stand-in."""


class Layout(NamedTuple):
    """A Tucker model's sizes and constraints."""

    sizes: tuple[int, ...]
    modes: tuple[int, ...]
    """Those that have a factor."""
    bound: tuple[BoundMode, ...]
    core_rule: CoreRule | None
    confines_core: bool
    unit: float
    """What the fitted core must be multiplied by."""

    @property
    def is_free(self) -> bool:
        return self.core_rule is None and all(isinstance(m.rule, Free) for m in self.bound)

    @property
    def penalizes_core(self) -> bool:
        return self.core_rule is not None and self.core_rule.penalized


def plan(job: Job[Tucker], layout: Layout) -> list[Ending]:
    init = job.options.init
    orthogonal = isinstance(job.problem, OrthogonalTucker)
    solver = HOOI() if orthogonal else ALS()
    points, stand_in = [], None
    if isinstance(init, Tucker):
        points = [_from_model(init, layout, orthogonal)]
    elif init == "auto":
        small = _truncated(job, layout)
        points = [_from_subspaces(small, layout, job.data.mean_weight)]
        if orthogonal and job.options.starts is None and _is_clear_cut(small, layout):
            [start] = job.new_starts(points[0])
            return job.confirm(solver, start._replace(objective=small.discarded))
        stand_in = _stand_in(job, layout, orthogonal) if job.options.starts != 1 else None
    count = job.options.starts or (SEARCH_STARTS if stand_in else 1)
    points += [_random(job, layout, orthogonal) for _ in range(count - len(points))]
    starts = [start for point in points for start in job.new_starts(point)]
    if stand_in is not None:
        starts = job.shortlist(_search(job, layout, solver, stand_in, starts))
    return job.finish(solver, starts, together=max(1, 2 * SMALL // prod(job.data.shape)))


def _truncated(job: Job[Tucker], layout: Layout) -> Compressed:
    data = job.data
    with job.monitor.stage("randomized truncation", data.template):
        dense = data if isinstance(data, Dense) else Dense.of(data.weighted)
        return compress(dense, layout.sizes, job.rng)


def _is_clear_cut(small: Compressed, layout: Layout) -> bool:
    """Whether each mode's weakest direction stands far above the average one that it discards."""
    for mode in layout.modes:
        if spare := small.shape[mode] - layout.sizes[mode]:
            slices = small.core.tensor.unfolding(mode)[0]
            if not is_clear_cut(np.linalg.eigvalsh(gram(slices))[0], small.discarded / spare):
                return small.discarded <= 1e-10 * small.norm_squared
    return True


def _stand_in(job: Job[Tucker], layout: Layout, orthogonal: bool) -> DataForm | None:
    """Something on which several starts cost little more than one does on the data."""
    data = job.data
    roomy = [
        min(size + 2 + size // 2, rows) for size, rows in zip(layout.sizes, data.shape, strict=True)
    ]
    if isinstance(data, Dense) and prod(roomy) <= min(
        prod(data.shape) // 16, SMALL // 4 if orthogonal else SMALL
    ):
        with job.monitor.stage(f"compression to {'×'.join(map(str, roomy))}", data.template):
            return compress(data, roomy, job.rng)
    return data if prod(data.shape) <= (SMALL // 8 if orthogonal else SMALL // 2) else None


def _search(
    job: Job[Tucker], layout: Layout, solver: ALS, stand_in: DataForm, starts: list[Ending]
) -> list[Ending]:
    problem, view = job.problem._replace(data=stand_in, exact=False), View()
    if isinstance(stand_in, Compressed) and isinstance(problem, OrthogonalTucker):

        def convert(change: Callable[[int, Array], Array], point: Factors) -> Factors:
            return (*map(change, layout.modes, point), point[-1])

        inside = (convert(stand_in.project, start.point) for start in starts)
        starts = [
            start._replace(point=(*map(orthonormal, point[:-1]), 0 * point[-1]))
            for start, point in zip(starts, inside, strict=True)
        ]
        problem = problem._replace(data=stand_in.core)
        view = View(stand_in.discarded, partial(convert, stand_in.expand))
    elif isinstance(stand_in, Compressed):
        view = View(visible=False)
    name = f"{solver.name} from {len(starts)} starts"
    return job.search(name, solver, on_host(problem), starts, view)


def _from_subspaces(small: Compressed, layout: Layout, mean_weight: float) -> Factors:
    core = Stored(small.core.tensor.arranged() / mean_weight, tuple(range(len(small.shape))))
    factors: list[Array] = list(small.bases)
    for mode, bound in zip(layout.modes, layout.bound, strict=True):
        basis = np.eye(small.shape[mode])[None] if factors[mode] is None else factors[mode]
        factors[mode] = _suited(basis, bound)
        if factors[mode] is not basis:
            core = core.multiply(np.linalg.pinv(factors[mode].mT, rtol=1e-3) @ basis.mT, mode)
    return _with_scale_shared(core, factors, layout)


def _suited(basis: Array, bound: BoundMode) -> Array:
    """Feasible lines that nearly span what `basis` does."""
    if not bound.traits.fixes_sign:
        return basis
    # Where each line is alone in some row, as spectra often are, this finds them exactly.
    lines = unit_lines(np.linalg.solve(basis[0][:, _anchors(basis[0])], basis[0])[None])
    return project(lines * pinned_scale(lines, bound) if bound.traits.pins_scale else lines, bound)


def _anchors(lines: Array) -> list[int]:
    """The most extreme rows, by successive projection (Gillis and Vavasis, 2014)."""
    chosen = []
    for _ in lines:
        chosen.append(int(np.linalg.norm(lines, axis=0).argmax()))
        pivot = unit_lines(lines[:, chosen[-1]])
        lines = lines - np.outer(pivot, pivot.conj() @ lines)
    return chosen


def _random(job: Job[Tucker], layout: Layout, orthogonal: bool) -> Factors:
    data, complex_ = job.data, is_complex(job.data.template)
    lines = [normal(job.rng, (1, layout.sizes[m], data.shape[m]), complex_) for m in layout.modes]
    if orthogonal:
        return (*map(orthonormal, lines), np.zeros((1, *layout.sizes)))
    signed = zip(lines, layout.bound, strict=True)
    lines = [unit_lines(np.abs(a) ** 2 if bound.traits.fixes_sign else a) for a, bound in signed]
    values = normal(job.rng, (1, *layout.sizes), complex_)
    core, factors = split(
        (*lines, values if layout.core_rule is None else np.abs(values) ** 2), layout.modes
    )
    present = dot(core.values, core.multiply_all(each(gram, factors)).arranged())
    scale = np.sqrt(data.norm_squared / data.mean_weight / present[0])
    return _with_scale_shared(core._replace(values=core.values * scale), factors, layout)


def _from_model(model: Tucker, layout: Layout, orthogonal: bool) -> Factors:
    values, matrices = on_host((model.core, model.factors))
    core = Stored(values[None] / layout.unit, tuple(range(values.ndim)))
    whole = [None if m in layout.modes else matrix[None] for m, matrix in enumerate(matrices)]
    lines = [matrices[m].T[None] / b.unit for m, b in zip(layout.modes, layout.bound, strict=True)]
    if orthogonal:
        return (*map(orthonormal, lines), np.zeros_like(core.values))
    point = (*lines, core.multiply_all(whole).arranged())
    return _with_scale_shared(*split(point, layout.modes), layout)


def _with_scale_shared(core: Stored, factors: list[Array], layout: Layout) -> Factors:
    """A core that must have norm 1 passes its scale to the penalized factors."""
    norm = float(np.linalg.norm(core.values))
    if layout.confines_core and norm > 0:
        pairs = zip(layout.modes, layout.bound, strict=True)
        carriers = [m for m, b in pairs if b.traits.penalized and not b.traits.fixes_scale]
        core = core._replace(values=core.values / norm)
        for mode in carriers:
            factors[mode] = factors[mode] * norm ** (1 / len(carriers))
    return join(core, factors)
