"""Starts for block terms: random ones, regrouped CP models, and neighbours of an optimum."""

from collections.abc import Iterator, Sequence
from itertools import combinations

import numpy as np

from tensorcore_backends import Array

from ..algebra.arrays import Factors, gram, product, squared_norms, unit_lines
from ..solvers.block_term_problem import as_cp
from ..solvers.starts import balance, normal
from .block_term_result import Layout, share_term_scale, singular_pairs

MIXING = 0.3
"""How much of the other vectors a neighbour's vector takes up."""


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


def mixed(rng: np.random.Generator, point: Factors, layout: Layout) -> Factors:
    """A neighbour of one model, whose vectors have taken up some of each other."""
    return _recombined(point, _near_identity(rng, point, MIXING), layout)


def swapped(rng: np.random.Generator, point: Factors, layout: Layout) -> Iterator[Factors]:
    """The neighbours in which two terms have traded ranks, the nearest ranks first."""
    ranks = [len(block) for block in layout.blocks]
    gaps = [(abs(ranks[r] - ranks[s]), r, s) for r, s in combinations(range(len(ranks)), 2)]
    for gap, r, s in sorted(gaps):
        if gap:
            # A little mixing seeds the components that one of the two gains.
            mixing = _near_identity(rng, point, MIXING / 30)
            mixing[[r, s]] = mixing[[s, r]]
            yield _recombined(point, mixing, layout)


def _near_identity(rng: np.random.Generator, point: Factors, distance: float) -> Array:
    terms = point[0].shape[1]
    return np.eye(terms) + distance * normal(rng, (terms, terms), np.iscomplexobj(point[0]))


def _recombined(point: Factors, mixing: Array, layout: Layout) -> Factors:
    """With new vectors, for which the matrices make up as far as their ranks allow."""
    vectors, *lines = (part[0] for part in point)
    lengths = np.sqrt(squared_norms(vectors))[:, None]
    shares = np.linalg.pinv(mixing.T) @ (lengths * layout.dependency)
    moved = [np.empty_like(line) for line in lines]
    for block, share in zip(layout.blocks, shares, strict=True):
        parts = _leading([lines[0] * share[:, None], *lines[1:]], len(block))
        for line, part in zip(moved, parts, strict=True):
            line[block] = part
    parts = [mixing @ unit_lines(vectors), *moved]
    return share_term_scale(_signed([part[None] for part in parts], layout), layout)


def _leading(lines: Sequence[Array], count: int) -> Sequence[Array]:
    """So many components that approximate the sum of the given ones."""
    if len(lines) == 2:
        return singular_pairs(lines[0], lines[1], count)
    strongest = np.argsort(-product([squared_norms(line) for line in lines]))[:count]
    return [line[strongest] for line in lines]


def _signed(point: Sequence[Array], layout: Layout) -> Factors:
    """Positive in the modes that fix signs."""
    pairs = zip(point, layout.modes, strict=True)
    return tuple(np.abs(f).astype(f.dtype) if mode.traits.fixes_sign else f for f, mode in pairs)
