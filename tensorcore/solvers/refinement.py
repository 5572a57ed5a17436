"""Subspaces of a tensor in blocks, improved by a pass at a time.

A pass projects the tensor on subspaces that are wider than the wanted ones, in all modes and in all
but one. The first gives a core to work on; the others show what each subspace still lacks.
"""

from collections.abc import Iterable, Sequence
from math import inf
from typing import Any

import numpy as np

from tensorcore_backends import Array

from ..algebra.arrays import adjoint, conj, dot, epsilon, gram
from ..algebra.operands import on_host
from ..algebra.stored import Stored
from ..algebra.subspace import coordinates, exact_lines, power_step
from ..data import tile_products
from ..data.compressed import Compressed
from ..data.dense import Dense
from ..data.form import each, present
from ..data.sketch import Bases, Probe, Sketch, widened, widths_for
from ..data.stream import Stream
from ..data.tiles import Request
from .hooi import OrthogonalTucker
from .truncation import truncate_to_ranks
from .tucker_point import join, split

CORE_SWEEPS = 30


def sharpened(
    stream: Stream, sketch: Sketch, sizes: Sequence[int], rng: np.random.Generator
) -> Sketch:
    """The next sketch, on the leading subspaces of this one's images."""
    return _next(stream, sketch, _leading_lines(stream, sketch), sizes, rng)


def polished(
    stream: Stream,
    sketch: Sketch,
    sizes: Sequence[int],
    rng: np.random.Generator,
    tol: float,
    most_passes: int,
) -> Sketch:
    """A sketch that holds a Tucker model of these sizes.

    It is settled if no factor could lower its loss by the share `tol`, which the images tell.
    """
    if sketch.passes == 1 and present(sketch.bases):
        sketch = sharpened(stream, sketch, sizes, rng)
    eps, norm_squared = epsilon(stream.template), sketch.norm_squared
    while True:
        inner = best_within(sketch, sizes, rng, tol)
        small = nested(sketch, inner)
        better, gain, seen = _improvements(stream, sketch, inner)
        loss = small.discarded if small.discarded > 64 * eps * norm_squared else seen
        settled = bool(gain <= tol * loss + (16 * eps) ** 2 * norm_squared)
        if settled or sketch.passes >= most_passes:
            return sketch._replace(is_settled=settled)
        # The present lines stay, the weakest first, so that the next model is no worse.
        kept: Iterable[Any] = zip(better, small.bases, sketch.bases, strict=True)
        lines = [q if q is None else np.concat([new, u[:, ::-1], q], axis=1) for new, u, q in kept]
        sketch = _next(stream, sketch, lines, sizes, rng)


def best_within(
    sketch: Sketch, sizes: Sequence[int], rng: np.random.Generator, tol: float
) -> Compressed:
    """The sketch's core, truncated and improved by orthogonal iteration."""
    whole = Dense.of(sketch.core)
    sizes = list(map(min, sizes, whole.shape))
    core, bases = truncate_to_ranks(sketch.core, sizes, "svd", rng)
    if modes := tuple(present(bases)):
        problem, point, loss = OrthogonalTucker(whole, modes, exact=True), join(core, bases), inf
        outside = max(sketch.norm_squared - whole.norm_squared, 0)
        for _ in range(CORE_SWEEPS):
            before, (point, _, [loss]) = loss, problem.sweep(point, ())
            if before - loss <= 0.1 * tol * (loss + outside):
                break
        core, bases = split(point, modes)
    return Compressed(Dense.in_mode_order(core), tuple(bases), whole.norm_squared)


def nested(sketch: Sketch, inner: Compressed) -> Compressed:
    """A compression of the sketch's core, as one of the tensor."""
    return sketch.compressed.holding(inner.core, inner.bases)


def _next(
    stream: Stream,
    sketch: Sketch,
    lines: Sequence[Array | None],
    sizes: Sequence[int],
    rng: np.random.Generator,
) -> Sketch:
    widths = zip(lines, sketch.bases, widths_for(stream, sizes), stream.shape, strict=True)
    bases = tuple(None if old is None else widened(rng, new, *rest) for new, old, *rest in widths)
    return Probe.on(stream, bases).take(stream, sketch.passes + 1)


def _leading_lines(stream: Stream, sketch: Sketch) -> list[Array | None]:
    lines = _pulls(stream, sketch, sketch.core, sketch.bases)
    for mode, image in enumerate(sketch.images):
        if image is not None:
            matrix = image.unfolding(mode)
            lines[mode] = _strongest(matrix, min(sketch.core.shape[mode], matrix.shape[2]))
    return lines


def _strongest(matrix: Array, count: int) -> Array:
    return power_step(matrix, exact_lines(matrix, count))


def _improvements(
    stream: Stream, sketch: Sketch, inner: Compressed
) -> tuple[list[Array], float, float]:
    """Each mode's better lines were the others to stay, the sum of what those would gain, and the
    part of the loss that shows in the images, which does not cancel."""
    small, gain, seen = nested(sketch, inner), 0.0, 0.0
    better = _pulls(stream, sketch, small.core.tensor, small.bases)
    for mode in present(sketch.bases):
        now: Array = small.bases[mode]
        if (image := sketch.images[mode]) is None:
            strengths = gram(small.core.tensor.unfolding(mode))
            gain += _gain_from_pull(better[mode], now, strengths, epsilon(stream.template))
            continue
        matrix = image.multiply_all(each(conj, inner.bases, but=mode)).unfolding(mode)
        better[mode] = _strongest(matrix, now.shape[1])
        missed = _missed(matrix, now)
        gain, seen = gain + missed - _missed(matrix, better[mode]), seen + missed
    return better, gain, seen


def _missed(matrix: Array, lines: Array) -> float:
    return float(np.linalg.norm(matrix - lines.mT @ coordinates(matrix, lines))) ** 2


def _gain_from_pull(pull: Array, lines: Array, strengths: Array, eps: float) -> float:
    """That of a least-squares update, less what rounding errors would seem to gain."""
    outside, inverse = pull - pull @ adjoint(lines) @ lines, np.linalg.pinv(strengths)
    rounding = (16 * eps * np.linalg.norm(strengths)) ** 2 * np.trace(inverse[0]).real
    return max(float(dot(outside, inverse @ outside)[0] - rounding), 0.0)


def _pulls(stream: Stream, sketch: Sketch, core: Stored, bases: Bases) -> list[Array]:
    """For the modes whose images had no room, a step of subspace iteration, in a further pass."""
    modes = tuple(mode for mode in present(sketch.bases) if sketch.images[mode] is None)
    request = Request(tile_products.pulls, bases, (modes,), core)
    found = dict(zip(modes, on_host(stream.compute(request)), strict=True)) if modes else {}
    return [found.get(mode) for mode in range(len(bases))]
