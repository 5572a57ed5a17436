"""Models of equal shape, held as stacks."""

import os
from abc import abstractmethod
from collections.abc import Sequence
from dataclasses import dataclass, fields, replace
from typing import Any, ClassVar, Self, TypeVar, overload

from tensorcore_backends import Array, backend_of, map_arrays, namespace

from ..algebra.operands import keeping_dtype, operands
from ..algebra.stored import Stored
from .base import Model, mover
from .cp import CP, cp_entries
from .report import Report
from .tucker import Tucker

M = TypeVar("M", bound=Model)


@dataclass(frozen=True, eq=False, repr=False)
class Batch(Sequence[M]):
    """A sequence of models whose arrays are stacked along axis 0."""

    kind: ClassVar[Any]

    arrays: tuple[Array, tuple[Array, ...]]
    details: tuple[dict[str, Any], ...]
    """Each model's other fields, such as its report."""

    @classmethod
    def of(cls, models: Sequence[M]) -> Self:
        """Stack models of equal shape and rank."""
        parts = [tuple(getattr(model, name) for name in model.array_fields) for model in models]
        with keeping_dtype(parts[0][1][0]):
            stacked = map_arrays(lambda *arrays: namespace(arrays[0]).stack(arrays), *parts)
        others = [
            field.name for field in fields(cls.kind) if field.name not in cls.kind.array_fields
        ]
        return cls(stacked, tuple({name: getattr(m, name) for name in others} for m in models))

    @property
    def factors(self) -> tuple[Array, ...]:
        """For each mode, an array of shape (models, rows, rank)."""
        return self.arrays[1]

    @property
    def reports(self) -> tuple[Report | None, ...]:
        return tuple(details.get("report") for details in self.details)

    @property
    def shape(self) -> tuple[int, ...]:
        """That of the stack of tensors."""
        return len(self), *(factor.shape[1] for factor in self.factors)

    @abstractmethod
    def full(self) -> Array:
        """The stack of tensors that the models stand for."""

    def to(self, target: Any = None, device: Any = None, *, backend: str | None = None) -> Self:
        """As a model's `to`."""
        move = mover(self.factors[0], target, device, backend)
        return replace(self, arrays=map_arrays(move, self.arrays))

    def save(self, path: str | os.PathLike[str]) -> None:
        """As a model's `save`."""
        from ..io.model_file import save_model

        save_model(self, path)

    def with_reports(self, reports: Sequence[Report]) -> Self:
        rows = zip(self.details, reports, strict=True)
        return replace(self, details=tuple({**details, "report": new} for details, new in rows))

    def __len__(self) -> int:
        return len(self.details)

    @overload
    def __getitem__(self, index: int) -> M: ...
    @overload
    def __getitem__(self, index: slice) -> Self: ...
    def __getitem__(self, index: int | slice) -> M | Self:
        details: Any = self.details[index]
        with keeping_dtype(self.factors[0]):
            arrays = map_arrays(lambda array: array[index, ...], self.arrays)
        if isinstance(index, slice):
            return type(self)(arrays, details)
        model: M = self.kind(*arrays, **details)
        return model

    def __repr__(self) -> str:
        return f"{type(self).__name__}(shape={self.shape}, {backend_of(self.factors[0]).name})"

    def _operands(self) -> Any:
        return operands({str(n): a for n, a in enumerate((self.arrays[0], *self.factors))})


class CPBatch(Batch[CP]):
    """A sequence of `CP` models, with their `weights` and `factors` stacked along axis 0."""

    kind = CP

    @property
    def weights(self) -> Array:
        """Of shape (models, rank)."""
        return self.arrays[0]

    def full(self) -> Array:
        with self._operands() as (weights, *factors):
            return cp_entries(weights, factors)


class TuckerBatch(Batch[Tucker]):
    """A sequence of `Tucker` models, with their `core` and `factors` stacked along axis 0."""

    kind = Tucker

    @property
    def core(self) -> Array:
        """Of shape (models, *ranks)."""
        return self.arrays[0]

    def full(self) -> Array:
        with self._operands() as (core, *factors):
            return Stored(core, tuple(range(len(factors)))).multiply_all(factors).arranged()
