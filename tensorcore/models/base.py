"""What every model can do."""

import os
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator
from dataclasses import MISSING, dataclass, field, fields, replace
from typing import Any, ClassVar, Self, TypeAlias

from tensorcore_backends import (
    Array,
    backend_of,
    imported_backends,
    map_arrays,
    resolve_placement,
    transfer,
    untraced,
)

from .report import Report

Labels: TypeAlias = dict[str, Array | None]
"""The modes' names, in order, each with its axis values as a NumPy array, or None."""


@dataclass(frozen=True, eq=False, repr=False, kw_only=True)
class Model(ABC):
    """A decomposition's arrays, with what is known about their fit."""

    array_fields: ClassVar[tuple[str, ...]]
    """The fields that define the tensor, in the order in which the model unpacks."""
    derived_fields: ClassVar[tuple[str, ...]] = ()
    """Further fields whose arrays go where the model goes."""
    static_fields: ClassVar[tuple[str, ...]] = ()
    """Hashable fields without which the arrays do not define the tensor."""

    report: Report | None = None
    """None for a model that was built by hand."""
    labels: Labels | None = None
    alternatives: tuple[Self, ...] = ()
    """The distinct poorer optima that other starts found, best first."""
    parameters: dict[int, dict[str, Array]] = field(default_factory=dict)
    """By mode, the atoms, poles or coefficients behind a structured factor, as NumPy arrays."""

    def __post_init__(self) -> None:
        _register(type(self))

    @classmethod
    def _join(cls, settings: Any, parts: Any) -> Self:
        """A bare model from its array fields, unchecked: transformations pass placeholders."""
        model = object.__new__(cls)
        for entry in fields(cls):
            factory = entry.default_factory
            vars(model)[entry.name] = entry.default if factory is MISSING else factory()
        vars(model).update(zip(cls.array_fields, parts, strict=True))
        vars(model).update(zip(cls.static_fields, settings, strict=True))
        return model

    @property
    @abstractmethod
    def shape(self) -> tuple[int, ...]:
        """The shape of the tensor that the model stands for."""

    @abstractmethod
    def full(self) -> Array:
        """The tensor that the model stands for."""

    @abstractmethod
    def _size(self) -> str:
        """The model's rank or ranks, for `repr`."""

    @property
    def _sample(self) -> Array:
        """An array that has the model's library, device and precision."""
        return getattr(self, self.array_fields[0])

    def to(self, target: Any = None, device: Any = None, *, backend: str | None = None) -> Self:
        """The same model in another library or on another device.

        `to("torch")`, `to("cuda")` and `to("jax", "cuda:1")` all work.
        """
        move = mover(self._sample, target, device, backend)
        names = self.array_fields + self.derived_fields
        moved = {name: map_arrays(move, getattr(self, name)) for name in names}
        others = tuple(other.to(target, device, backend=backend) for other in self.alternatives)
        return replace(self, **moved, alternatives=others)

    def save(self, path: str | os.PathLike[str]) -> None:
        """Write the model to exactly `path`, as an .npz archive that `load_model` reads."""
        from ..io.model_file import save_model

        save_model(self, path)

    def factor(self, mode: int | str) -> Any:
        """The factor of a mode, given by number or name, as a labelled `xarray.DataArray`."""
        from ..io.model_labels import labelled_factor

        return labelled_factor(self, mode)

    def to_xarray(self) -> Any:
        """An `xarray.Dataset` of the model's arrays, labelled, with the fit in its attributes."""
        from ..io.model_labels import to_dataset

        return to_dataset(self)

    def to_netcdf(self, path: str | os.PathLike[str]) -> None:
        """Write `to_xarray()` as netCDF-4."""
        from ..io.exports import write_netcdf

        write_netcdf(self.to_xarray(), path)

    def to_csv(self, path: str | os.PathLike[str], mode: int | str | None = None) -> None:
        """Write all the arrays as one labelled table, or only the factor of `mode`."""
        from ..io.exports import array_table, model_table, write_csv

        rows = model_table(self.to_xarray()) if mode is None else array_table(self.factor(mode))
        write_csv(rows, path)

    def plot(self) -> Any:
        """A matplotlib figure of the factors, one panel per mode."""
        from ..plot import plot_model

        return plot_model(self)

    def __iter__(self) -> Iterator[Any]:
        return (list(part) if isinstance(part, tuple) else part for part in _split(self))

    def __reduce__(self) -> tuple[Any, ...]:
        # Through the host, because JAX would cut 64-bit arrays on unpickling.
        sample = self._sample
        home = backend_of(sample)
        return _unpickle, (type(self), vars(self.to("numpy")), home.name, home.device_of(sample))

    def __repr__(self) -> str:
        sample = self._sample
        fit = f", relative_error={self.report.relative_error:.6g}" if self.report else ""
        dtype = str(sample.dtype).rpartition(".")[2]
        return (
            f"{type(self).__name__}(shape={self.shape}, {self._size()}, "
            f"{backend_of(sample).name} {dtype}{fit})"
        )


@untraced
def _register(kind: type[Model]) -> None:
    for backend in imported_backends():
        backend.register_container(kind, _flatten, kind._join)


def mover(sample: Array, target: Any, device: Any, backend: str | None) -> Callable[[Array], Array]:
    """A function that takes arrays like `sample` to where the arguments of `to` say."""
    if str(target).startswith(("cpu", "cuda")):
        device = target
    elif target is not None:
        backend = target
    home = backend_of(sample)
    place = resolve_placement(home, home.device_of(sample), backend, device)
    return lambda array: transfer(array, *place)


def _split(model: Model) -> tuple[Any, ...]:
    return tuple(getattr(model, name) for name in model.array_fields)


def _flatten(model: Model) -> tuple[Any, Any]:
    return _split(model), tuple(getattr(model, name) for name in model.static_fields)


def _unpickle(kind: type[Model], content: dict[str, Any], backend: str, device: str) -> Model:
    return kind(**content).to(backend, device)
