"""Each tile's share of the products that solvers ask of a tensor in blocks."""

from collections.abc import Sequence
from math import prod

from tensorcore_backends import Array, namespace

from ..algebra.arrays import Factors, conj, matmul, outer_lines
from ..algebra.dimension_tree import mttkrps
from ..algebra.stored import Stored
from .blocks import Term
from .dense import Dense
from .form import TuckerFactors, each, present
from .row_grams import column_pairs
from .tiles import Tile

Modes = tuple[int, ...]


def contracted_lines(factors: Sequence[Array], with_weights: bool) -> list[list[Array]]:
    """What a CP model's normal equations contract the values with, and the weights."""
    return [list(map(make, factors)) for make in (conj, column_pairs)[: 1 + with_weights]]


def contractions(tile: Tile, factors: Factors, leading: Modes, modes: Modes) -> list[Term]:
    """For the values and then any weights: the contraction of all but the `leading` modes, if
    there are some, and the MTTKRP for each of `modes`."""
    xp, terms = namespace(factors[0]), []
    tensors = [tile.tensor] if isinstance(tile, Dense) else [tile.weighted, tile.row_grams.weights]
    for tensor, full in zip(tensors, contracted_lines(factors, len(tensors) > 1), strict=True):
        pairs = zip(full, tensor.shape, strict=True)
        lines = [xp.sum(f, axis=2, keepdims=True) if size == 1 else f for f, size in pairs]
        if leading:
            kept = tensor.lengths[: len(leading)]
            rest = outer_lines([lines[mode] for mode in tensor.axes[len(leading) :]])
            partial = matmul(rest, tensor.grouped(prod(kept)).mT)
            terms.append(Term(xp.reshape(partial, (*partial.shape[:2], *kept)), leading))
        found = dict(mttkrps(tensor, lines.__getitem__, modes))
        terms += [Term(found[mode], (mode,)) for mode in modes]
    return terms


def measured_contractions(tile: Tile, factors: Factors, leading: Modes, modes: Modes) -> list[Term]:
    return contractions(tile, factors, leading, modes) + cp_loss(tile, factors)


def images(tile: Tile, factors: TuckerFactors, groups: tuple[Modes, ...]) -> list[Term]:
    """For each group of modes, the weighted values projected on the factors of all the others."""
    tensor = tile.tensor if isinstance(tile, Dense) else tile.weighted
    matrices, terms = each(conj, factors), []
    sizes = {mode: matrices[mode].shape[1] for mode in present(factors)}
    # The groups share one large product. A dimension tree could begin by inflating a thin mode.
    first = tensor.cheapest(sizes) if len(groups) > 1 else -1
    shared = tensor if first < 0 else tensor.multiply(matrices[first], first)
    for kept in groups:
        start, done = (tensor, kept) if first in kept else (shared, (*kept, first))
        rest = [None if mode in done else matrix for mode, matrix in enumerate(matrices)]
        terms.append(_placed(start.multiply_all(rest), factors, kept))
    return terms


def pulls(tile: Tile, factors: TuckerFactors, core: Stored, modes: Modes) -> list[Term]:
    """For each of `modes`, the right-hand side of a Tucker model's normal equations."""
    found = images(tile, factors, tuple((mode,) for mode in modes))
    reduced = (Stored(image.values, tuple(range(len(factors)))) for image in found)
    return [
        Term(conj(core.matrix(mode)) @ image.matrix(mode).mT, (mode,))
        for mode, image in zip(modes, reduced, strict=True)
    ]


def cp_loss(tile: Tile, factors: Factors) -> list[Term]:
    return [Term(tile.cp_loss(factors))]


def cp_curvature(tile: Tile, both: Factors) -> list[Term]:
    """`both` holds the factors' components, and then those of the steps."""
    rank = both[0].shape[1] // 2
    halves = (tuple(f[:, half, :] for f in both) for half in (slice(rank), slice(rank, None)))
    return [Term(image, (mode,)) for mode, image in enumerate(tile.cp_curvature(*halves))]


def tucker_loss(tile: Tile, factors: TuckerFactors, core: Stored) -> list[Term]:
    return [Term(tile.tucker_loss(core, factors))]


def tucker_gram(tile: Tile, factors: TuckerFactors, core: Stored, mode: int) -> list[Term]:
    return [Term(tile.tucker_gram(core, factors, mode), (mode,))]


def core_curvature(tile: Tile, factors: TuckerFactors, core: Stored) -> list[Term]:
    return [_placed(tile.core_curvature(core, factors), factors, ())]


def _placed(projected: Stored, factors: TuckerFactors, kept: Modes) -> Term:
    along = (m if m in kept or factor is None else None for m, factor in enumerate(factors))
    return Term(projected.arranged(), tuple(along))
