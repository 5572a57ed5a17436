"""Starts for block terms: random ones, and CP models whose components are grouped into terms."""

from collections.abc import Sequence

import numpy as np

from tensorcore_backends import Array

from ..algebra.arrays import Factors, gram, product, unit_lines
from ..solvers.block_term_problem import as_cp
from ..solvers.starts import balance, normal
from .block_term_result import Layout, share_term_scale


def random_terms(
    rng: np.random.Generator, norms: Array, shape: Sequence[int], complex_: bool, layout: Layout
) -> Factors:
    """One model for each of the given squared norms."""
    terms, components = layout.dependency.shape
    sizes = [(components if mode else terms, rows) for mode, rows in enumerate(shape)]
    vectors, *lines = _signed([normal(rng, (len(norms), *s), complex_) for s in sizes], layout)
    grams = [gram(factor) for factor in as_cp((vectors, *lines), layout.dependency)]
    scale = np.sqrt(norms / product(grams).real.sum(axis=(1, 2)))
    return share_term_scale((vectors * scale[:, None, None], *lines), layout)


def grouped(factors: Factors, layout: Layout) -> Factors:
    """Block terms near one CP model: components that are alike in mode 0 share a vector."""
    first, *lines = balance(factors)
    blocks = layout.blocks
    first = first[0]
    vectors = np.empty((len(blocks), first.shape[1]), first.dtype)
    components = np.empty(len(first), int)
    for term, group in _groups(first, [len(block) for block in blocks]).items():
        vectors[term] = np.linalg.svd(first[group], full_matrices=False)[2][0]
        components[blocks[term]] = group
    shares = np.vecdot(layout.dependency.T @ vectors, first[components])
    lines = [line[:, components] for line in lines]
    lines[0] = lines[0] * shares[:, None]
    return share_term_scale(_signed([vectors[None], *lines], layout), layout)


def _groups(lines: Array, ranks: Sequence[int]) -> dict[int, Array]:
    """For each term, largest first, the tightest bundle of so many of the remaining lines."""
    cosines = np.abs(gram(unit_lines(lines)))
    left, groups = np.arange(len(lines)), {}
    for term in np.argsort(np.negative(ranks), kind="stable").tolist():
        among = cosines[np.ix_(left, left)]
        bundles = np.argsort(-among, axis=1, kind="stable")[:, : ranks[term]]
        tightness = among[bundles[:, :, None], bundles[:, None, :]].sum(axis=(1, 2))
        groups[term] = left[bundles[tightness.argmax()]]
        left = np.setdiff1d(left, groups[term])
    return groups


def _signed(point: Sequence[Array], layout: Layout) -> Factors:
    """Positive in the modes that fix signs."""
    pairs = zip(point, layout.modes, strict=True)
    return tuple(np.abs(f).astype(f.dtype) if mode.traits.fixes_sign else f for f, mode in pairs)
