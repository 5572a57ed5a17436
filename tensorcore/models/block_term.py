"""Block terms: a CP model whose components share vectors in mode 0."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from tensorcore_backends import Array

from ..algebra.operands import as_array, moved_to, on_host, operands, working_dtype
from ..errors import check_integer
from .base import Model
from .cp import CP, cp_entries


@dataclass(frozen=True, eq=False, repr=False)
class BlockTerm(Model):
    """The sum over r of the outer product of `vectors[:, r]` and `matrices()[r]`.

    It is the CP model whose first factor is `vectors @ dependency`. By hand, the terms' ranks may
    be given in place of `dependency`.
    """

    array_fields = ("weights", "factors", "dependency")

    weights: Array
    """One for each component."""
    factors: tuple[Array, ...]
    """The vectors, one column for each term; then the other modes, one for each component."""
    dependency: Array
    """Terms × components: how much of each vector a component has in mode 0."""

    def __post_init__(self) -> None:
        super().__post_init__()
        if len(self.factors) < 3:
            raise ValueError(f"factors must hold at least 3 matrices, got {len(self.factors)}")
        vectors, others = as_array("factors[0]", self.factors[0]), self.factors[1:]
        weights, factors = CP(self.weights, others)
        dependency = as_array("dependency", self.dependency)
        if dependency.ndim == 1:
            real = np.finfo(working_dtype(vectors)).dtype
            dependency = moved_to(membership(on_host(dependency)).astype(real), vectors)
        if vectors.ndim != 2 or tuple(dependency.shape) != (vectors.shape[1], weights.shape[0]):
            raise ValueError(
                f"dependency stands for (terms, components) = {tuple(dependency.shape)}, but "
                f"factors[0] has shape {tuple(vectors.shape)} and the other factors have "
                f"{weights.shape[0]} columns"
            )
        vars(self).update(weights=weights, factors=(vectors, *factors), dependency=dependency)

    @property
    def shape(self) -> tuple[int, ...]:
        return tuple(factor.shape[0] for factor in self.factors)

    @property
    def vectors(self) -> Array:
        """One column for each term, in the order of `ranks`."""
        return self.factors[0]

    @property
    def ranks(self) -> tuple[int, ...]:
        """How many components each term has."""
        return tuple(np.count_nonzero(on_host(self.dependency), axis=1).tolist())

    def _size(self) -> str:
        return f"ranks={self.ranks}"

    def named_arrays(self) -> dict[str, Array]:
        factors = {f"factors[{mode}]": factor for mode, factor in enumerate(self.factors)}
        return {"weights": self.weights, "dependency": self.dependency, **factors}

    def full(self) -> Array:
        return self.to_cp().full()

    def at(self, coords: Any) -> Array:
        """The entries at `coords`, an array of indices from 0 with one row per entry."""
        return self.to_cp().at(coords)

    def matrices(self) -> Array:
        """What each vector multiplies, stacked along axis 0."""
        with operands(self.named_arrays()) as (weights, dependency, _, *others):
            return cp_entries(weights, [dependency, *others])

    def to_cp(self) -> CP:
        """The same tensor as a CP model, whose columns in mode 0 are linearly dependent."""
        with operands(self.named_arrays()) as (_, dependency, vectors, *_):
            return CP(self.weights, (vectors @ dependency, *self.factors[1:]), labels=self.labels)


def membership(ranks: Sequence[Any]) -> Array:
    """The dependency matrix of terms with the given ranks, whose components lie side by side."""
    sizes = [check_integer(f"ranks[{term}]", rank) for term, rank in enumerate(ranks)]
    return np.repeat(np.eye(len(sizes)), sizes, axis=1)
