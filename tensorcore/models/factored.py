"""What the models share that can stand for their tensor in a fit."""

from abc import abstractmethod
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager
from typing import Any

from tensorcore_backends import Array, backend_of, transfer

from ..algebra.arrays import conj
from ..algebra.operands import as_array, operands
from ..algebra.pattern import checked_coordinates
from ..algebra.products import check_columns, check_length, check_one_per_mode
from ..errors import check_mode
from .base import Model


class Factored(Model):
    @abstractmethod
    def named_arrays(self) -> dict[str, Array]:
        """The arrays that define the tensor."""

    @staticmethod
    @abstractmethod
    def _contracted(arrays: Sequence[Array], matrices: Sequence[Array], mode: int) -> Array:
        """The tensor of `arrays` times matching columns of `matrices` in all modes but one."""

    def mttkrp(self, factors: Iterable[Any], mode: int | str) -> Array:
        """`tc.mttkrp` of the tensor that the model stands for, without forming it."""
        factors, shape, own = list(factors), self.shape, self.named_arrays()
        check_one_per_mode("factors", factors, len(shape))
        target = check_mode(mode, len(shape), self.labels)
        others = {f"factors[{m}]": m for m in range(len(shape)) if m != target}
        named = {f"the model's {name}": array for name, array in own.items()}
        with operands(named | {name: factors[m] for name, m in others.items()}) as arrays:
            matrices = dict(zip(others, arrays[len(own) :], strict=True))
            check_columns(matrices)
            by_mode: list[Array] = [None] * len(shape)
            for name, m in others.items():
                check_length(name, matrices[name].shape[0], "rows", shape, m)
                by_mode[m] = conj(matrices[name])
            return self._contracted(arrays[: len(own)], by_mode, target)

    @contextmanager
    def _indexing(self, coords: Any) -> Iterator[tuple[list[Array], Array]]:
        """The model's arrays, and checked `coords` beside them."""
        indices = checked_coordinates(as_array("coords", coords), self.shape)
        with operands(self.named_arrays()) as arrays:
            backend = backend_of(arrays[0])
            if backend_of(indices) is not backend or not backend.is_traced(indices):
                indices = transfer(indices, backend, backend.device_of(arrays[0]))
            yield arrays, indices
