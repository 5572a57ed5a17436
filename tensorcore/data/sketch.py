"""What one pass learns of a complete tensor: its projections on a subspace for each mode."""

from collections.abc import Sequence
from functools import partial
from math import prod
from typing import NamedTuple

import numpy as np

from tensorcore_backends import Array

from ..algebra.arrays import conj, squared_norms
from ..algebra.dimension_tree import mttkrps
from ..algebra.stored import Stored
from ..algebra.subspace import orthonormal
from . import tile_products
from .compressed import Compressed
from .dense import Dense
from .stream import Stream
from .tile_products import Modes
from .tiles import Request

Bases = tuple[Array | None, ...]


class Sketch(NamedTuple):
    """On the host, in double precision."""

    bases: Bases
    """Orthonormal lines (1, width, rows) for each mode, or None for one that is kept whole."""
    images: tuple[Stored | None, ...]
    """For each mode, the tensor projected on the other modes' bases, if there was room for it."""
    core: Stored
    norm_squared: float
    passes: int = 1
    """How many have gone into the bases. Those of the first are random."""
    is_settled: bool = False
    """Whether further passes would gain too little."""

    @property
    def compressed(self) -> Compressed:
        return Compressed(Dense.of(self.core), self.bases, self.norm_squared)

    def mttkrps(self, factors: Sequence[Array], eps: float) -> dict[int, Array]:
        """Those of the data that need no pass, since the factors lie in the subspaces."""
        small = self.compressed
        inside = small.project_all(factors)
        for factor, kept in zip(factors, small.expand_all(inside), strict=True):
            if np.any(squared_norms(factor - kept) > (64 * eps) ** 2 * squared_norms(factor)):
                return {}
        lines, found = [conj(factor) for factor in inside], dict[int, Array]()
        for mode, image in enumerate(self.images):
            if image is not None or self.bases[mode] is None:
                found.update(mttkrps(image or self.core, lines.__getitem__, [mode]))
        return found


class Probe(NamedTuple):
    """A sketch that is yet to be taken."""

    bases: Bases
    groups: tuple[Modes, ...]
    """Each mode whose image is wanted, alone; or else no mode, which gives the core."""

    @classmethod
    def on(cls, stream: Stream, bases: Bases) -> "Probe":
        widths = [n if b is None else b.shape[1] for b, n in zip(bases, stream.shape, strict=True)]
        stream.require(prod(widths), f"a core of {'×'.join(map(str, widths))}")
        sizes = sorted(_image_sizes(stream.shape, widths).items(), key=lambda item: item[1])
        totals = np.cumsum([size for _, size in sizes], dtype=float)
        fitting = (mode for (mode, _), t in zip(sizes, totals, strict=True) if t <= stream.room)
        # Random lines are real, and not every backend multiplies those with complex data.
        kind = np.result_type(stream.template, np.float64)
        bases = tuple(None if lines is None else lines.astype(kind, copy=False) for lines in bases)
        return cls(bases, tuple((mode,) for mode in fitting) or ((),))

    @classmethod
    def random(cls, stream: Stream, sizes: Sequence[int]) -> "Probe":
        """The same for every fit, so that a resumed fit reads what the killed one did."""
        rng, widths = np.random.default_rng(0x5CE7C4), widths_for(stream, sizes)
        return cls.on(stream, tuple(map(partial(widened, rng, None), widths, stream.shape)))

    @property
    def request(self) -> Request:
        return Request(tile_products.images, self.bases, (self.groups,))

    def sketch(self, sums: Sequence[Array], norm_squared: float, passes: int = 1) -> Sketch:
        modes = tuple(range(len(self.bases)))
        found = {
            kept: Stored(values, modes) for kept, values in zip(self.groups, sums, strict=True)
        }
        core = found[self.groups[0]]
        for mode in self.groups[0]:
            core = core.multiply(conj(self.bases[mode]), mode)
        images = tuple(found.get((mode,)) for mode in modes)
        return Sketch(self.bases, images, Stored.of(core.arranged()[0]), norm_squared, passes)

    def take(self, stream: Stream, passes: int = 1) -> Sketch:
        norm_squared, *sums = stream.add_up(partial(stream.recipe.measured_terms, self.request))
        return self.sketch(sums, float(norm_squared), passes)


def widths_for(stream: Stream, sizes: Sequence[int]) -> list[int]:
    """Subspaces wider than the wanted ones, by as much as pays and there is room for."""
    shape = stream.shape
    room = min(stream.room, max(prod(shape) // 64, 2**14)) if stream.blocks.remote else stream.room
    for spare in range(24, 1, -1):
        widths = [min(s + min(max(s, 12), spare), n) for s, n in zip(sizes, shape, strict=True)]
        if max(sum(_image_sizes(shape, widths).values()), prod(widths)) <= room:
            return widths
    # With few lines to spare, images would no longer be worth their room.
    widths = [min(size + spare, n) for size, n in zip(sizes, shape, strict=True)]
    return widths if prod(widths) <= stream.room else list(sizes)


def _image_sizes(shape: Sequence[int], widths: Sequence[int]) -> dict[int, int]:
    pairs = enumerate(zip(shape, widths, strict=True))
    return {mode: prod(widths) // width * rows for mode, (rows, width) in pairs if width < rows}


def widened(rng: np.random.Generator, lines: Array | None, width: int, rows: int) -> Array | None:
    """`width` orthonormal lines: the first of the given ones, then random ones. None for all."""
    if width >= rows:
        return None
    known = np.empty((1, 0, rows)) if lines is None else lines[:, :width]
    extra = rng.standard_normal((1, width - known.shape[1], rows))
    return orthonormal(np.concat([known, extra], axis=1))
