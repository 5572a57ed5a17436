"""A tensor that is zero but for a list of entries."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass

from tensorcore_backends import Array, namespace

from ..algebra.arrays import Factors, at_least, dot, gram, product, real
from ..algebra.entries import Entries
from ..algebra.equations import NormalEquations
from ..algebra.operands import doubled
from ..algebra.stored import Stored
from .complete import Complete, shared_grams
from .compressed import summed
from .form import TuckerFactors, present


@dataclass(frozen=True)
class Sparse(Complete):
    entries: Entries
    norm_squared: float

    @classmethod
    def of(cls, entries: Entries) -> "Sparse":
        return cls(entries, entries.norm_squared())

    @property
    def shape(self) -> tuple[int, ...]:
        return self.entries.shape

    @property
    def template(self) -> Array:
        return self.entries.values

    def cp_equations(self, factors: Sequence[Array]) -> Iterator[tuple[int, NormalEquations]]:
        gram_of = shared_grams(factors)
        for mode in range(len(factors)):
            yield mode, NormalEquations(gram_of(mode), self.entries.mttkrp(factors, mode))

    def cp_loss(self, factors: Factors) -> Array:
        factors = doubled(factors)
        sizes = summed(product([gram(factor) for factor in factors]))
        return self._loss(self.entries.model_at(factors), sizes)

    def projections(self, factors: TuckerFactors) -> Iterator[tuple[int, Stored]]:
        return ((mode, self.entries.project(factors, mode)) for mode in present(factors))

    def tucker_loss(self, core: Stored, factors: TuckerFactors) -> Array:
        core, factors = doubled((core, factors))
        sizes = dot(core.arranged(), self.core_curvature(core, factors).arranged())
        return self._loss(self.entries.tucker_at(core, factors), sizes)

    def _loss(self, model: Array, sizes: Array) -> Array:
        """What a model of this squared norm has off the entries is a difference, which cancels."""
        xp, residual = namespace(model), model - self.template
        loss = dot(residual, residual) + at_least(sizes - dot(model, model), 0.0)
        return xp.astype(loss, real(self.template).dtype)
