"""The first pass over a tensor in blocks: its norm, its holes, its scale and a first sketch."""

import math
from functools import partial
from typing import NamedTuple

import numpy as np

from tensorcore_backends import Array

from ..algebra.arrays import Factors
from ..algebra.operands import placed_like
from ..algebra.stored import Stored
from .blocks import Block, Term
from .dense import Dense
from .dense_intake import NOTHING_OBSERVED, in_range, too_small, unit_for
from .sketch import Probe, Sketch
from .source import Prepared, Source
from .stream import Stream
from .streamed import Streamed, StreamedWeighted
from .tiles import Recipe
from .uneven import rank_one_scales
from .weighting import check_weights, warn_of_empty_slices


class Findings(NamedTuple):
    """Of observed values x and their weights w."""

    squares: float
    """Σ|x|²."""
    norm_squared: float
    """Σw|x|²."""
    weighted_squares: float
    """Σ|wx|²."""
    weight_squares: float
    fractions: float
    """How many weights are neither 0 nor 1."""
    peak: float
    """Within a modest factor, the largest |x|."""
    heaviest: float
    negated_lightest: float
    vanished: float
    """1 if values were too small for the precision of the fit."""


def survey(stream: Stream, source: Source, probe: Probe | None) -> Prepared:
    """One pass, unless values or weights are of so extreme a scale that it must be repeated."""
    found, means, sketch = _take(stream, probe)
    extremes = Stored(np.array([-found.negated_lightest + 0.0, found.heaviest]), (0,))
    weight_unit = check_weights(extremes.values, extremes)[1]
    if weight_unit != 1:
        stream = stream.following(stream.recipe._replace(weight_unit=weight_unit))
        found, means, sketch = _take(stream, probe)
    if not means[0].any():
        raise ValueError(NOTHING_OBSERVED)
    unit = 1.0 if in_range(found.squares, stream.template) else unit_for(found.peak, source)
    if unit != 1:
        stream = stream.following(stream.recipe._replace(unit=unit))
        found, means, sketch = _take(stream, probe)
    if found.vanished and not found.squares:
        raise too_small(source.dtype)
    entries, mean = math.prod(stream.shape), float(means[0].mean())
    if found.weight_squares == entries and not found.fractions:
        stream = stream.following(stream.recipe._replace(mean_weight=None))
        return Prepared(Streamed(stream, found.squares, sketch), unit, weight_unit)
    warn_of_empty_slices(means, source.labels)
    form = StreamedWeighted(
        stream.following(stream.recipe._replace(mean_weight=mean)),
        found.norm_squared,
        sketch,
        placed_like(rank_one_scales(means), stream.template),
        mean,
        (entries * mean) ** 2 / found.weight_squares,
        is_binary=not found.fractions,
    )
    return Prepared(form, unit, weight_unit)


def _take(stream: Stream, probe: Probe | None) -> tuple[Findings, Factors, Sketch | None]:
    """With the mean weight of each slice."""
    sums, extremes, *rest = stream.add_up(partial(_terms, stream.recipe, probe))
    found, order = Findings(*sums.tolist(), *extremes.tolist()), len(stream.shape)
    means = tuple(total * len(total) / math.prod(stream.shape) for total in rest[:order])
    return found, means, probe and probe.sketch(rest[order:], found.weighted_squares)


def _terms(recipe: Recipe, probe: Probe | None, block: Block) -> list[Term]:
    values, weights = recipe.arrays(block)
    squares = weighted_squares = norm_squared = _squares(values)
    weight_squares, fractions = float(np.count_nonzero(weights)), 0.0
    if weights.dtype != bool:
        norm_squared, weighted_squares = map(
            _squares, (values * np.sqrt(weights), values * weights)
        )
        fractions = weight_squares - float(np.count_nonzero(weights == 1))
        weight_squares = _squares(weights) if fractions else weight_squares
    repeats = values.size // weights.size
    sums = squares, norm_squared, weighted_squares, repeats * weight_squares, fractions
    peak = math.sqrt(squares) if in_range(squares, values) else np.abs(values).max()
    given = np.zeros(1) if block.weights is None else block.weights
    vanished = not peak and np.any((block.values != 0) & (block.values.astype(recipe.dtype) == 0))
    extremes = peak, float(given.max()), -float(given.min()), vanished
    terms = [Term(np.array(sums, float)), Term(np.array(extremes, float), combine="maximum")]
    terms += [_slice_sums(weights, values.shape, recipe.axes, m) for m in range(values.ndim)]
    if probe is None:
        return terms
    return terms + recipe.evaluate(probe.request, recipe.tile(values, weights), block)


def _squares(values: Array) -> float:
    return float(Dense.of(Stored(values, tuple(range(values.ndim)))).norm_squared)


def _slice_sums(weights: Array, lengths: tuple[int, ...], axes: tuple[int, ...], mode: int) -> Term:
    axis = axes.index(mode)
    others = tuple(other for other in range(len(axes)) if other != axis)
    repeats = math.prod(lengths[other] // weights.shape[other] for other in others)
    return Term(repeats * weights.sum(axis=others, dtype=float), (mode,))
