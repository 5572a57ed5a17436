"""Subspaces and cores of coordinate data, from the Gram matrices of its unfoldings."""

from collections.abc import Sequence
from math import prod

import numpy as np

from tensorcore_backends import Array, backend_of

from ..algebra.arrays import conj, is_complex
from ..algebra.entries import Entries
from ..algebra.operands import on_host, placed_like
from ..algebra.pattern import Pattern
from ..algebra.stored import Stored
from ..data.compressed import Compressed
from ..data.dense import Dense
from ..data.incomplete import Incomplete
from ..data.sparse import Sparse
from ..data.unfolded import ModeGram
from .block_krylov import ROUGH, leading_eigenlines


def sketched(
    data: Sparse | Incomplete, ranks: Sequence[int], rng: np.random.Generator
) -> Compressed:
    """A rough compression. Of incomplete data, that of the tensor times its `row_scales`."""
    entries = _evened(data)
    bases = _subspaces(entries, isinstance(data, Incomplete), ranks, rng)
    core = Dense.of(core_of(entries, bases))
    return Compressed(core, tuple(bases), max(data.norm_squared, core.norm_squared))


def leading_subspaces(
    data: Sparse | Incomplete, ranks: Sequence[int], rng: np.random.Generator
) -> list[Array | None]:
    """The bases of `sketched`."""
    return _subspaces(_evened(data), isinstance(data, Incomplete), ranks, rng)


def _subspaces(
    entries: Entries, sampled: bool, ranks: Sequence[int], rng: np.random.Generator
) -> list[Array | None]:
    """Sampling inflates each Gram matrix's diagonal, so that is left out (Cai et al., 2019)."""
    from tensorcore_backends.workers import share

    (pattern, values), complex_ = entries.listed(), is_complex(entries.values)
    if sampled and entries.count * max(entries.shape) < prod(entries.shape):
        values = _tamed(values)
    bases, seeds = list[Array | None]([None] * len(ranks)), rng.integers(2**63, size=len(ranks))

    def find(mode: int) -> None:
        if ranks[mode] < entries.shape[mode]:
            gram = ModeGram.of(pattern, values, mode, sampled)
            shape, own = (ranks[mode], entries.shape[mode]), np.random.default_rng(seeds[mode])
            bases[mode] = leading_eigenlines(gram.apply, shape, complex_, own, ROUGH)[0][None]

    share(find, len(ranks))
    return bases


def _tamed(values: Array) -> Array:
    """Where few entries share a fibre, each large pair of them would earn an eigenvector."""
    sizes = np.abs(values)
    limit = 2 * np.median(sizes[sizes > 0]) if sizes.any() else 1.0
    return values * (limit / np.maximum(sizes, limit))


def _evened(data: Sparse | Incomplete) -> Entries:
    """Entries of even variance, whose expectation is the tensor times its `row_scales`."""
    entries = data.entries
    if isinstance(data, Sparse):
        return entries
    scales = entries.model_at([scale[None, None, :] for scale in data.row_scales])[0, :]
    return entries.with_values(entries.weigh(entries.values) / scales)


def core_of(entries: Entries, bases: Sequence[Array | None]) -> Stored:
    """The tensor times the adjoints of its NumPy bases, on the host."""
    whole = [mode for mode, basis in enumerate(bases) if basis is None]
    reduced = [mode for mode, basis in enumerate(bases) if basis is not None]
    lines, axes = [bases[mode] for mode in reduced], (*whole, *reduced)
    lengths = [
        rows if b is None else b.shape[1] for b, rows in zip(bases, entries.shape, strict=True)
    ]
    if whole:  # they count as one mode, which spares a product with the identity for each
        pattern, values = entries.listed()
        indices = pattern.indices
        sizes = [entries.shape[mode] for mode in whole]
        joint = np.ravel_multi_index([indices[m] for m in whole], sizes).astype(indices[0].dtype)
        shape = (prod(sizes), *(entries.shape[mode] for mode in reduced))
        merged = Pattern((joint, *(indices[mode] for mode in reduced)), shape)
        if reduced:
            core = _projected(Entries.of(merged, entries.values), [None, *lines], 0).arranged()
        else:
            core = np.zeros(shape, values.dtype)
            core[joint] = values
    else:
        mode = int(np.argmin(np.divide(entries.shape, lengths)))
        core = _projected(entries, lines, mode).multiply(conj(lines[mode]), mode).arranged()
    return Stored(np.ascontiguousarray(core).reshape([lengths[mode] for mode in axes]), axes)


def _projected(entries: Entries, lines: Sequence[Array | None], mode: int) -> Stored:
    project = backend_of(entries.values).compile(Entries.project)
    return on_host(project(entries, placed_like(lines, entries.values), mode))
