"""A model's arrays with named axes and the data's labels on them."""

from collections.abc import Sequence
from typing import Any

import numpy as np
import xarray

from tensorcore_backends import Array

from ..algebra.operands import on_host
from ..errors import check_mode
from ..models import GSVD, BlockTerm, Coupled, Model, NPLSModel, Parafac2, ShiftCP, Tucker

_REPORTED = ("relative_error", "explained", "objective", "converged", "iterations")


class _Layout:
    """Collects the variables of a data set."""

    def __init__(self) -> None:
        self.variables: dict[str, tuple[Sequence[str], Array]] = {}
        self.axes: dict[str, tuple[int, Any]] = {}
        self.factors: list[str] = []
        """The variable that belongs to each mode."""

    def axis(self, name: str, size: int, labels: Any = None) -> str:
        """The name of an axis, which is `name` unless that stands for another."""
        known_size, known = self.axes.setdefault(name, (size, labels))
        if known_size == size and (known is labels or np.array_equal(known, labels)):
            return name
        return self.axis(f"{name}_", size, labels)

    def numbered(self, name: str, size: int) -> str:
        return self.axis(name, size, np.arange(size))

    def modes(self, model: Model, sizes: Sequence[int], unnamed: Sequence[Any] = ()) -> list[str]:
        labels = model.labels or dict.fromkeys(f"mode_{m}" for m in unnamed or range(len(sizes)))
        pairs = zip(labels.items(), sizes, strict=True)
        return [self.axis(name, size, values) for (name, values), size in pairs]

    def add(self, name: str, array: Array, *axes: str, of_mode: bool = False) -> None:
        while name in self.axes:
            name += "_"
        self.variables[name] = (axes, on_host(array))
        self.factors += [name] * of_mode


def to_dataset(model: Model) -> xarray.Dataset:
    attributes: dict[str, Any] = {"model": type(model).__name__}
    if model.report:
        attributes |= {name: +getattr(model.report, name) for name in _REPORTED}
    return _dataset(_layout(model)).assign_attrs(attributes)


def labelled_factor(model: Model, mode: int | str) -> xarray.DataArray:
    if isinstance(model, Coupled):
        holders = [part for part in model.models if mode in (part.labels or ())]
        if not holders:
            raise ValueError(
                f"mode={mode!r} is no mode's name; for a number, use models[n].factor(mode)"
            )
        return labelled_factor(holders[0], mode)
    layout = _layout(model)
    return _dataset(layout)[layout.factors[check_mode(mode, len(layout.factors), model.labels)]]


def _dataset(layout: _Layout) -> xarray.Dataset:
    coords = {name: (name, v) for name, (_, v) in layout.axes.items() if v is not None}
    return xarray.Dataset(layout.variables, coords).copy(deep=True)  # models are immutable


def _layout(model: Model) -> _Layout:
    layout = _Layout()
    match model:
        case Coupled():
            for n, (part, letters) in enumerate(zip(model.models, model.modes, strict=True)):
                _add_factored(layout, part, layout.modes(part, part.shape, letters), f"set_{n}_")
        case GSVD():
            _add_gsvd(layout, model)
        case Parafac2():
            _add_parafac2(layout, model)
        case Tucker():
            _add_tucker(layout, model)
        case _ if "cores" in model.array_fields:
            _add_train(layout, model)
        case _:
            _add_factored(layout, model, layout.modes(model, model.shape))
    return layout


def _add_factored(layout: _Layout, model: Any, modes: list[str], prefix: str = "") -> None:
    """CP and the models that extend it. A field of unknown meaning gets axes of its own."""
    component = layout.numbered("component", model.factors[-1].shape[1])
    columns, known = [component] * len(modes), {"weights": [component]}
    if isinstance(model, BlockTerm):
        columns[0] = layout.numbered("term", len(model.ranks))
        known["dependency"] = [columns[0], component]
    if isinstance(model, ShiftCP):
        known["shifts"] = known["stretches"] = [modes[0], component]
    if isinstance(model, NPLSModel):
        responses = [layout.numbered("response", size) for size in model.y_mean.shape]
        known |= {"x_mean": modes[1:], "y_mean": responses, "y_loadings": [*responses, component]}
        known["rotations"] = known["x_loadings"] = [*modes[1:], component]
    for name in model.array_fields:
        if name == "factors":
            _add_factors(layout, model.factors, modes, columns, prefix)
        elif (array := getattr(model, name)) is not None:
            own = (layout.axis(f"{name}_{n}", size) for n, size in enumerate(array.shape))
            layout.add(prefix + name, array, *known.get(name, own))


def _add_factors(
    layout: _Layout, factors: Any, modes: list[str], columns: list[str], prefix: str = ""
) -> None:
    for factor, mode, column in zip(factors, modes, columns, strict=True):
        layout.add(f"{prefix}factor_{mode}", factor, mode, column, of_mode=True)


def _add_tucker(layout: _Layout, model: Tucker) -> None:
    modes = layout.modes(model, model.shape)
    pairs = zip(modes, model.ranks, strict=True)
    columns = [layout.numbered(f"component_{mode}", rank) for mode, rank in pairs]
    _add_factors(layout, model.factors, modes, columns)
    layout.add("core", model.core, *columns)


def _add_parafac2(layout: _Layout, model: Parafac2) -> None:
    slices, rows, columns = layout.modes(model, model.shape)
    component = layout.numbered("component", model.rank)
    padded = np.full((*model.shape[:2], model.rank), np.nan, on_host(model.loadings).dtype)
    for target, profile in zip(padded, model.profiles, strict=True):
        target[: profile.shape[0]] = on_host(profile)
    layout.add("scores", model.scores, slices, component, of_mode=True)
    layout.add("profiles", padded, slices, rows, component, of_mode=True)
    layout.add("loadings", model.loadings, columns, component, of_mode=True)


def _add_gsvd(layout: _Layout, model: GSVD) -> None:
    factors = (*model.left, model.right)
    modes = layout.modes(model, [factor.shape[0] for factor in factors])
    component = layout.numbered("component", model.right.shape[1])
    names = [*(f"left_{n}" for n in range(len(model.left))), "right"]
    for name, factor, mode in zip(names, factors, modes, strict=True):
        layout.add(name, factor, mode, component, of_mode=True)
    layout.add("values", model.values, layout.numbered("matrix", len(model.left)), component)


def _add_train(layout: _Layout, model: Any) -> None:
    for n, (core, mode) in enumerate(
        zip(model.cores, layout.modes(model, model.shape), strict=True)
    ):
        before, after = (layout.numbered(f"bond_{n + k}", core.shape[2 * k]) for k in (0, 1))
        layout.add(f"core_{mode}", core, before, mode, after, of_mode=True)
