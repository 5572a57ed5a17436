"""From a block as it was read to a small data form on the chosen backend."""

from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np

from tensorcore_backends import HOST, Array, get_backend

from ..algebra.arrays import Factors
from ..algebra.operands import placed_like
from ..algebra.stored import Stored
from .blocks import Block, Term
from .dense import Dense
from .dense_intake import divided
from .form import TuckerFactors
from .readers import Box
from .row_grams import FromWeights
from .uneven import Filling
from .weighted import Weighted

Tile = Any
"""The `Dense` or `Weighted` form of one block. Its norm and other totals are not filled in."""


class Request(NamedTuple):
    """What is wanted of each tile."""

    function: Callable[..., list[Term]]
    """Pure. It takes the tile, its rows of the `factors`, and the `arguments`."""
    factors: TuckerFactors
    arguments: tuple[Any, ...] = ()
    core: Stored | None = None
    """If given, the first argument, cut down to the tile in the modes that have no factor."""

    def cut_to(self, box: Box) -> tuple[Any, ...]:
        if self.core is None:
            return _rows(self.factors, box), *self.arguments
        whole = (box[m] if self.factors[m] is None else slice(None) for m in self.core.axes)
        core = self.core._replace(values=self.core.values[(..., *whole)])
        return _rows(self.factors, box), core, *self.arguments


class Recipe(NamedTuple):
    """How blocks become tiles. It travels to a cluster's workers."""

    axes: tuple[int, ...]
    dtype: str
    backend: str
    device: str
    unit: float = 1.0
    weight_unit: float = 1.0
    mean_weight: float | None = None
    """None if all entries are known to be observed, with weight 1."""
    filling: Filling | None = None

    def arrays(self, block: Block) -> tuple[Array, Array]:
        """In memory order: the values, with zero where they are missing, and the weights."""
        values = np.ascontiguousarray(block.values.transpose(self.axes), self.dtype)
        weights = np.ones((1,) * values.ndim, bool)
        if self.mean_weight is not None:
            if block.weights is not None:
                weights = self._weights(block.weights.transpose(self.axes))
            if not np.isfinite(np.vdot(values, values)):
                weights = weights * (values == values)
            if not weights.all():
                values = np.where(weights > 0, values, 0)
        return divided(values, self.unit), weights

    def _weights(self, given: Array) -> Array:
        if given.dtype == bool:
            return np.ascontiguousarray(given)
        scaled = given if self.weight_unit == 1 else given / np.float64(self.weight_unit)
        return np.ascontiguousarray(scaled, np.finfo(self.dtype).dtype)

    def tile(self, values: Array, weights: Array) -> Tile:
        backend = get_backend(self.backend)
        tensor = Stored(backend.from_host(values, self.device), self.axes)
        if self.mean_weight is None:
            return Dense(tensor, 0.0)
        numbers = backend.from_host(weights.astype(self.dtype, copy=False), self.device)
        weighted = tensor if weights.dtype == bool else Stored(tensor.values * numbers, self.axes)
        grams = FromWeights(Stored(numbers, self.axes), tensor.lengths)
        return Weighted(tensor, weighted, numbers, grams, (), 0.0, self.mean_weight, 0.0)

    def terms(self, request: Request, block: Block) -> list[Term]:
        return self.evaluate(request, self._filled(block), block)

    def measured_terms(self, request: Request, block: Block) -> list[Term]:
        """A complete tile's sum of squares, and then its `terms`."""
        tile = self._filled(block)
        return [Term(Dense.of(tile.tensor).norm_squared), *self.evaluate(request, tile, block)]

    def evaluate(self, request: Request, tile: Tile, block: Block) -> list[Term]:
        """Only this part is compiled: it never reads."""
        backend = get_backend(self.backend)
        given = placed_like(request.cut_to(block.box), tile.template)
        terms = backend.compile(request.function)(tile, *given)
        return [term._replace(values=backend.to_host(term.values)) for term in terms]

    def _filled(self, block: Block) -> Tile:
        tile = self.tile(*self.arrays(block))
        if self.filling is None:
            return tile
        weighted, model, _ = self.filling
        if model:
            return tile.filled(self.filling._replace(model=_rows(model, block.box)))
        return Dense(tile.weighted if weighted else tile.tensor, 0.0)


def on_a_worker(recipe: Recipe, terms: Callable[[Block], list[Term]], block: Block) -> list[Term]:
    """A worker's thread is outside the context in which the fit computes."""
    with HOST.computing("cpu"), get_backend(recipe.backend).computing(recipe.device):
        return terms(block)


def _rows(factors: TuckerFactors, box: Box) -> Factors:
    pairs = zip(factors, box, strict=True)
    return tuple(None if factor is None else factor[..., rows] for factor, rows in pairs)
