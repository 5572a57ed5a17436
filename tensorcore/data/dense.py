"""A dense tensor with every entry observed."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass

from tensorcore_backends import Array, backend_of, namespace

from ..algebra.arrays import Factors, conj, epsilon, squared_norms
from ..algebra.dimension_tree import balanced_cut, mttkrps, projections
from ..algebra.equations import NormalEquations
from ..algebra.stored import Stored
from .complete import Complete, shared_grams
from .form import TuckerFactors, present
from .residual import Halves


@dataclass(frozen=True)
class Dense(Complete):
    tensor: Stored
    norm_squared: float | Array

    @classmethod
    def of(cls, tensor: Stored) -> "Dense":
        return cls(tensor, float(backend_of(tensor.values).compile(_sum_of_squares)(tensor)))

    @classmethod
    def in_mode_order(cls, tensor: Stored) -> "Dense":
        """Of the first member, with its modes in their own order."""
        return cls.of(Stored.of(tensor.arranged()[0]))

    @property
    def shape(self) -> tuple[int, ...]:
        return self.tensor.shape

    @property
    def template(self) -> Array:
        return self.tensor.values

    def cp_equations(self, factors: Sequence[Array]) -> Iterator[tuple[int, NormalEquations]]:
        gram_of = shared_grams(factors)
        for mode, rhs in mttkrps(self.tensor, lambda other: conj(factors[other])):
            yield mode, NormalEquations(gram_of(mode), rhs)

    def cp_loss(self, factors: Factors) -> Array:
        return Halves.of_cp(factors, self.tensor).loss(self.tensor)

    def projections(self, factors: TuckerFactors) -> Iterator[tuple[int, Stored]]:
        return projections(self.tensor, lambda mode: conj(factors[mode]), present(factors))

    def tucker_loss(self, core: Stored, factors: TuckerFactors) -> Array:
        return Halves.of_tucker(core, factors, self.tensor).loss(self.tensor)


def _sum_of_squares(tensor: Stored) -> Array:
    # Long rows use threads, but one long running sum would lose digits in single precision.
    xp, lengths = namespace(tensor.values), tensor.lengths
    cut = balanced_cut(lengths) if epsilon(tensor.values) > 1e-10 else 0
    return xp.sum(squared_norms(xp.reshape(tensor.values, (*lengths[:cut], -1))))
