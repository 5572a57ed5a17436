"""What a CP model leaves of the data, as a data form."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from typing import Any, TypeVar

from tensorcore_backends import Array

from ..algebra.arrays import Factors, conj, product
from ..algebra.equations import NormalEquations
from ..algebra.operands import placed_like
from .form import DataForm
from .incomplete import Incomplete
from .sparse import Sparse
from .streamed import StreamedWeighted
from .uneven import Filling
from .weighted import Weighted

Listed = TypeVar("Listed", Sparse, Incomplete)


@dataclass(frozen=True)
class Deflated:
    """Complete data less a model, never formed. It offers only what an ALS sweep asks for."""

    data: DataForm
    model: Factors
    norm_squared: float

    @property
    def shape(self) -> tuple[int, ...]:
        return self.data.shape

    @property
    def template(self) -> Array:
        return self.data.template

    def cp_equations(self, factors: Sequence[Array]) -> Iterator[tuple[int, NormalEquations]]:
        for mode, (gram, rhs) in self.data.cp_equations(factors):
            others = (other for other in range(len(factors)) if other != mode)
            overlaps = product([conj(factors[other]) @ self.model[other].mT for other in others])
            yield mode, NormalEquations(gram, rhs - overlaps @ self.model[mode])


def leftover(data: DataForm, model: Factors) -> Any:
    """A form of the residual, whose losses are right up to a constant."""
    if isinstance(data, Weighted | StreamedWeighted):
        return data.filled(Filling(model=model))
    if isinstance(data, Incomplete):
        # Left free, a term would grow where nothing is observed.
        return replace(at_the_entries(data, model), norm_squared=data.norm_squared, shrinkage=0.1)
    return Deflated(data, placed_like(model, data.template), data.norm_squared)


def at_the_entries(data: Listed, model: Factors) -> Listed:
    """The residual at the listed entries alone."""
    entries, point = data.entries, placed_like(model, data.template)
    rest = entries.with_values(entries.values - entries.model_at(point)[0, :], entries.weights)
    return replace(data, entries=rest, norm_squared=rest.norm_squared())
