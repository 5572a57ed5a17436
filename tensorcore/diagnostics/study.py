"""Data with the settings of their fit, ready to be fitted again in parts."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from inspect import signature
from math import prod
from typing import Any, Self

import numpy as np

from tensorcore_backends import HOST, Array, Backend, transfer

from ..algebra.operands import is_labelled, on_host
from ..constraints import Constraint
from ..constraints.binding import from_row_constraints, parse
from ..data.coordinates import CoordinateTensor
from ..data.intake import prepare, read_source
from ..data.slice_intake import read_slices
from ..data.source import Source
from ..decompositions.cpd import cpd
from ..decompositions.loss_setup import check_loss, loss_of
from ..decompositions.options import generator
from ..decompositions.parafac2 import parafac2
from ..decompositions.transform import like_the_model
from ..decompositions.tucker import tucker
from ..errors import check_choice, check_mode, quietly
from ..losses import Bernoulli
from ..models import CP, Labels, Parafac2
from .components import Fitted

FITS: dict[str, Any] = {"cp": cpd, "parafac2": parafac2, "tucker": tucker}
LARGEST_EXPANSION = 10**8
"""The most entries to which data in coordinates or in chunks are expanded."""


@dataclass(frozen=True, eq=False)
class Study:
    kind: str
    """A key of `FITS`."""
    values: Array
    """On the host, with NaN where they are missing. PARAFAC2's slices are padded with NaN."""
    entry_weights: Array | None
    """With all the modes of the values, some perhaps of length 1."""
    lengths: Array
    """The rows of each slice of PARAFAC2 data."""
    labels: Labels | None
    home: tuple[Backend, str]
    mode: int
    """That of the samples."""
    constraints: tuple[tuple[Constraint, ...], ...]
    options: Mapping[str, Any]
    """For the fits."""

    @classmethod
    def read(cls, data: Any, kind: Any, mode: Any, options: Mapping[str, Any]) -> Self:
        """`kind` is a key of `FITS` or one of its functions; `options` are that function's."""
        kind = check_choice("model", next((k for k, f in FITS.items() if f is kind), kind), FITS)
        rest = _checked_options(kind, options)
        source, lengths = _read(data, kind, rest.pop("entry_weights", None), rest.get("dtype"))
        order = len(source.shape)
        mode = check_mode(mode, order, source.labels)
        if kind == "parafac2" and mode != 0:
            raise ValueError(f"mode must be 0 for PARAFAC2, whose samples are slices; got {mode}")
        with HOST.computing("cpu"):
            prepare(source, HOST, "cpu", None)  # for the fits' errors and warnings, once
        values, weights = transfer(source.array, HOST, "cpu").astype(source.dtype), None
        if source.weights is not None:
            weights = np.array(on_host(source.weights), float, ndmin=order)
            np.copyto(values, np.nan, where=weights == 0)
        if kind == "parafac2":
            values[np.arange(source.shape[1]) >= lengths[:, None]] = np.nan
        constraints = parse(rest.pop("constraints", None), order, source.labels)
        return cls(
            kind, values, weights, lengths, source.labels, source.home, mode, constraints, rest
        )

    @classmethod
    def of(cls, model: Fitted, data: Any, mode: Any, options: Mapping[str, Any]) -> Self:
        """The data of `model`, by default with the constraints and the loss that it remembers."""
        if is_labelled(data) and model.labels and set(data.dims) == set(model.labels):
            unique = all(index.is_unique for index in data.indexes.values())
            data = like_the_model(data, model, -1) if unique else data.transpose(*model.labels)
        kind = type(model).__name__.lower()
        recorded = {0: model.score_constraints} if isinstance(model, Parafac2) else {}
        recorded = model.row_constraints if isinstance(model, CP) else recorded
        known = {position: from_row_constraints(rows) for position, rows in recorded.items()}
        mode = check_mode(mode, len(model.shape), model.labels) if model.labels else mode
        if isinstance(model, CP) and model.loss != "squared" and "loss" not in options:
            options = {**options, "loss": loss_of(model)}
        study = cls.read(data, kind, mode, {"constraints": known, **options})
        ragged = isinstance(model, Parafac2) and model.lengths != tuple(study.lengths)
        if ragged or study.values.shape != model.shape:
            raise ValueError(
                f"data has shape {study.values.shape}, which must be the model's {model.shape}"
                + ", with slices of the same lengths" * ragged
            )
        return replace(study, labels=study.labels or model.labels)

    @property
    def samples(self) -> int:
        return int(self.values.shape[self.mode])

    @property
    def unshared_modes(self) -> list[int]:
        """Those whose rows belong to single samples."""
        return [0, 1] if self.kind == "parafac2" else [self.mode]

    @property
    def names(self) -> Array:
        """The samples' labels, or else their positions."""
        given = list(self.labels.values())[self.mode] if self.labels else None
        return np.arange(self.samples) if given is None else given

    @cached_property
    def weights(self) -> Array:
        """Each entry's weight, which is 0 where it is missing."""
        return ~np.isnan(self.values) * (1.0 if self.entry_weights is None else self.entry_weights)

    @cached_property
    def observed_samples(self) -> Array:
        """The positions of the samples that are not wholly missing."""
        return np.flatnonzero(self.by_sample(self.weights).any(axis=1))

    @cached_property
    def filled(self) -> Array:
        """The values in double precision, with 0 where they are missing."""
        return np.nan_to_num(on_host(self.values))

    @cached_property
    def peak(self) -> float:
        """The largest size of a value, or 1 if all are 0. In this unit no square overflows."""
        return float(np.abs(self.filled).max()) or 1.0

    @property
    def rounding(self) -> float:
        """The share of the sum of squares below which a loss says nothing of the model."""
        return max(1e-14, (100 * float(np.finfo(self.values.dtype).eps)) ** 2)

    def rng(self) -> np.random.Generator:
        return generator(self.options.get("seed", 0))

    def by_sample(self, tensor: Array) -> Array:
        """A tensor of the data's shape with one row per sample."""
        return np.moveaxis(tensor, self.mode, 0).reshape(self.samples, -1)

    def group_numbers(self, groups: Any) -> Array:
        """Each sample's group, counted from 0. Without `groups` every sample is its own."""
        if groups is None:
            return np.arange(self.samples)
        given = np.asarray(groups.tolist() if hasattr(groups, "tolist") else groups)
        if given.shape != (self.samples,):
            raise ValueError(
                f"groups must hold one label for each of the {self.samples} samples, got shape "
                f"{given.shape}"
            )
        numbers: dict[str, int] = {}
        return np.array([numbers.setdefault(str(label), len(numbers)) for label in given])

    def take(self, samples: Array) -> Self:
        """Those samples alone, without the constraints that tie them to the others."""
        mode, weights, labels = self.mode, self.entry_weights, self.labels
        if weights is not None and weights.shape[mode] > 1:
            weights = weights.take(samples, mode)
        if labels:
            labels = {**labels, list(labels)[mode]: self.names[samples]}
        constraints = list(self.constraints)
        constraints[mode] = tuple(item for item in constraints[mode] if item.by_row)
        return replace(
            self,
            values=self.values.take(samples, mode),
            entry_weights=weights,
            lengths=self.lengths[samples] if self.kind == "parafac2" else self.lengths,
            labels=labels,
            constraints=tuple(constraints),
        )

    def arguments(self, **defaults: Any) -> dict[str, Any]:
        """For a fit: the caller's options, and `defaults` where the caller gave none."""
        given = {mode: items for mode, items in enumerate(self.constraints) if items}
        everywhere = self.constraints == parse("nonnegative", len(self.constraints))
        # By name, it covers the core of a Tucker model too.
        constraints = "nonnegative" if everywhere else given or None
        return {"progress": False, **defaults, **self.options, "constraints": constraints}

    def placed(self, values: Array) -> Array:
        """In the library and on the device of the caller's data."""
        return transfer(values, *self.home)

    def slices(self) -> list[Array]:
        pairs = zip(self.values, self.lengths, strict=True)
        return [self.placed(matrix[:rows]) for matrix, rows in pairs]

    def fit(self, rank: Any, **defaults: Any) -> Fitted:
        arguments = self.arguments(**defaults)
        if self.entry_weights is not None:
            arguments["entry_weights"] = self.entry_weights
        if isinstance(rank, Mapping):
            rank = {check_mode(m, self.values.ndim, self.labels): r for m, r in rank.items()}
        data = self.slices() if self.kind == "parafac2" else self.placed(self.values)
        with quietly():
            model: Fitted = FITS[self.kind](data, rank, **arguments)
        return replace(model, labels=self.labels)

    def residuals(self, model: Fitted) -> Array:
        """The data less the model, where they are observed."""
        fitted = on_host(model.to("numpy").full())
        if isinstance(model, Parafac2):
            fitted = padded(fitted, self.values.shape[1])
        return np.where(self.weights > 0, self.filled - fitted, 0)


def padded(matrices: Sequence[Array], rows: int) -> Array:
    return np.stack([np.pad(matrix, ((0, rows - len(matrix)), (0, 0))) for matrix in matrices])


def _checked_options(kind: str, options: Mapping[str, Any]) -> dict[str, Any]:
    if kind == "parafac2" and options.get("entry_weights") is not None:
        raise ValueError("entry_weights are not supported by PARAFAC2; mark missing entries by NaN")
    # Many fits cannot share one checkpoint.
    known = {*list(signature(FITS[kind]).parameters)[2:], "entry_weights"} - {"checkpoint"}
    if unknown := set(options) - known:
        raise TypeError(
            f"{min(unknown)} is not an option; those of the fits are {', '.join(sorted(known))}"
        )
    if not isinstance(options.get("init", "auto"), str):
        raise TypeError("init must be 'auto' or 'random': fits from one model are not independent")
    if isinstance(check_loss(options.get("loss", "squared")), Bernoulli):
        raise ValueError("loss='bernoulli' is not supported: residuals need a model of the values")
    return dict(options)


def _read(data: Any, kind: str, entry_weights: Any, dtype: Any) -> tuple[Source, Array]:
    if kind == "parafac2":
        source, lengths = read_slices(data, dtype)
        return source, np.array(lengths)
    return read_source(_expanded(data), entry_weights, dtype), np.zeros(0, int)


def _expanded(data: Any) -> Any:
    """Data in coordinates as a dense array; other data as they are."""
    listed = isinstance(data, CoordinateTensor)
    if (listed or getattr(data, "chunks", None)) and prod(data.shape) > LARGEST_EXPANSION:
        raise ValueError(
            f"data of shape {data.shape} are too large to validate, which takes a dense copy of at "
            f"most {LARGEST_EXPANSION:,} entries; validate a part of them"
        )
    return data.to_dense() if listed else data
