"""A caller's tensor, checked, and the data form that is made of it."""

import math
from abc import ABC, abstractmethod
from typing import Any, NamedTuple

from tensorcore_backends import Array, Backend, backend_of, map_arrays

from ..models import Labels


class Implicit(ABC):
    """A tensor that is not an array in memory: coordinates, a model, or blocks held elsewhere."""

    @property
    @abstractmethod
    def shape(self) -> tuple[int, ...]: ...

    @property
    @abstractmethod
    def sample(self) -> Array:
        """Any array with the tensor's dtype, in the library and on the device of the results."""

    @abstractmethod
    def prepare(
        self, source: "Source", backend: Backend, device: str, rank: int | None
    ) -> "Prepared":
        """The data form, with the precision and weights of `source`, on the chosen backend."""

    @abstractmethod
    def expanded(self) -> Array:
        """The whole array, for fits that take nothing else. It refuses what could not be held."""

    @abstractmethod
    def with_trailing_mode(self) -> "Implicit":
        """The same tensor, with a last mode of size one."""


class Source(NamedTuple):
    """A caller's tensor, checked, before anything is computed on it."""

    array: Array
    """The tensor, or the sample of an implicit one."""
    weights: Array | None
    labels: Labels | None
    dtype: str
    """The precision of the fit."""
    implicit: Implicit | None = None
    memory_limit: int | None = None
    """Set for the fits that can stream an array that turns out too large for their device."""
    core_sizes: tuple[int, ...] | None = None
    """Those of a Tucker model, so that a first pass over blocks can already work towards it."""

    @property
    def shape(self) -> tuple[int, ...]:
        return tuple((self.array if self.implicit is None else self.implicit).shape)

    @property
    def home(self) -> tuple[Backend, str]:
        """Where results go."""
        backend = backend_of(self.array)
        return backend, backend.device_of(self.array)

    def expanded(self) -> "Source":
        """The same data, as an array."""
        if self.implicit is None:
            return self
        array = self.implicit.expanded()
        return self._replace(array=backend_of(array).detach(array), implicit=None)

    def with_trailing_mode(self) -> "Source":
        """The same data, with a last mode of size one."""
        labels = self.labels and {**self.labels, "": None}
        array, weights = map_arrays(lambda array: array[..., None], (self.array, self.weights))
        implicit = self.implicit and self.implicit.with_trailing_mode()
        return self._replace(array=array, weights=weights, labels=labels, implicit=implicit)


class Prepared(NamedTuple):
    form: Any
    unit: float = 1.0
    """The power of two by which the values were divided to keep their squares in range."""
    weight_unit: float = 1.0
    """The same for the weights."""

    @property
    def objective_unit(self) -> float:
        """The square root of what an objective on the form must be multiplied by."""
        return self.unit * math.sqrt(self.weight_unit)
