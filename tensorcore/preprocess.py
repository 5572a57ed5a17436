"""Centring across modes and scaling within them: the two ways that do not raise a tensor's rank."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from math import inf, prod
from typing import Any, NamedTuple, Self, TypeAlias

import numpy as np

from tensorcore_backends import Array, namespace

from .algebra.arrays import epsilon
from .algebra.operands import is_labelled, moved_to, on_host, operands, placed_like
from .data.intake import read_source
from .data.slice_intake import read_slices
from .data.source import Source
from .errors import ConvergenceWarning, check_mode, warn
from .estimator import Estimator
from .models import Parafac2

__all__ = ["Preprocessor", "center", "scale"]

Modes: TypeAlias = int | str | Sequence[int | str] | None
_MAX_SWEEPS = 1000


def center(X: Any, across: Modes = 0) -> Any:
    """`X` less the mean of each fibre along the mode `across`, or along each of several."""
    return Preprocessor(across, None).fit_transform(X)


def scale(X: Any, within: Modes = 1) -> Any:
    """`X` with each slab of the mode `within`, or of several, at a root mean square of 1."""
    return Preprocessor(None, within).fit_transform(X)


class _Statistics(NamedTuple):
    """By mode, arrays that broadcast against the data. NaN where nothing was observed."""

    means: dict[int, Array]
    scales: dict[int, Array]

    def applied(self, values: Array) -> Array:
        for mean in self.means.values():
            values = values - placed_like(mean, values)
        for size in self.scales.values():
            values = values / placed_like(size, values)
        return values

    def undone(self, values: Array) -> Array:
        for size in self.scales.values():
            values = values * placed_like(size, values)
        for mean in self.means.values():
            values = values + placed_like(mean, values)
        return values

    def joined(self, other: "_Statistics") -> "_Statistics":
        return _Statistics(self.means | other.means, self.scales | other.scales)

    def same_as(self, other: "_Statistics") -> bool:
        return all(
            np.allclose(ours[mode], theirs[mode], rtol=1e-6, atol=0, equal_nan=True)
            for ours, theirs in zip(self, other, strict=True)
            for mode in ours
        )


class Preprocessor(Estimator):
    """Learns to centre `across` some modes and then scale `within` some; None leaves a step out.

    Samples lie along `sample_mode`: by default a mode named "sample", or else mode 0. Means across
    other modes, and scales within that one, belong to each sample and come from the sample itself.
    """

    def __init__(
        self, across: Modes = 0, within: Modes = 1, *, sample_mode: int | str | None = None
    ) -> None:
        self.across, self.within, self.sample_mode = across, within, sample_mode

    def fit(self, X: Any, y: Any = None) -> Self:
        with _opened(X) as data:
            self._learn(data)
        return self

    def fit_transform(self, X: Any, y: Any = None) -> Any:
        with _opened(X) as data:
            return data.wrap(self._learn(data).applied(data.values))

    def transform(self, X: Any) -> Any:
        with _opened(X) as data:
            own = self._own_statistics(data)
            earlier = self._batches.setdefault(data.key, own)
            if earlier is not None and not earlier.same_as(own):
                self._batches[data.key] = None
            return data.wrap(self._shared.joined(own).applied(data.values))

    def inverse_transform(self, X: Any, original: Any = None) -> Any:
        """`X`, preprocessed data or a model of it, in the original units.

        `original` is the raw data behind `X`. It is needed only for the samples' own statistics,
        and only if several batches of one shape have been transformed.
        """
        with _opened(X) as data:
            self._check(data)
            own = self._batches.get(data.key)
            if original is not None:
                with _opened(original) as raw:
                    if raw.key != data.key:
                        raise ValueError("original must have the shape of X")
                    own = self._own_statistics(raw)
            elif not any(self._own_modes):
                own = _Statistics({}, {})
            if own is None:
                raise ValueError(
                    "each sample has its own means or scales, and it is not clear which samples "
                    "X holds; pass their raw data as original="
                )
            return data.wrap(self._shared.joined(own).undone(data.values))

    def _learn(self, data: "_Data") -> _Statistics:
        across, within = data.modes(self.across), data.modes(self.within)
        if data.ragged and 1 in within:
            raise ValueError(
                "within is the rows' mode, but the rows of ragged slices do not correspond; "
                "give within=2 to scale the columns or within=0 to scale the slices"
            )
        named = [name for name in data.names if str(name).lower() in ("sample", "samples")]
        (samples,) = data.modes([*named, 0][0] if self.sample_mode is None else [self.sample_mode])
        means, scales = found = _measure(data, across, within)
        own = _Statistics(
            {mode: mean for mode, mean in means.items() if mode != samples},
            {mode: size for mode, size in scales.items() if mode == samples},
        )
        self._shared = _Statistics(
            {mode: mean for mode, mean in means.items() if mode == samples},
            {mode: size for mode, size in scales.items() if mode != samples},
        )
        self._samples, self._labels = samples, data.source.labels
        self._own_modes = list(own.means), list(own.scales)
        self._shape = list[int | None](data.source.shape)
        self._shape[samples] = None
        if data.ragged:
            self._shape[1] = None
        self._batches: dict[tuple[Any, ...], _Statistics | None] = {data.key: own}
        self.means_ = {mode: mean.squeeze(mode) for mode, mean in means.items()}
        self.scales_ = {mode: size.ravel() for mode, size in scales.items()}
        return found

    def _own_statistics(self, data: "_Data") -> _Statistics:
        self._check(data)
        across, within = self._own_modes
        # Scales that are shared come between the two, since means are in the data's units.
        centred = self._shared._replace(scales={}).applied(data.values)
        own = _measure(data._replace(values=centred), across, [])
        scaled = own._replace(scales=self._shared.scales).applied(centred)
        return own.joined(_measure(data._replace(values=scaled), [], within))

    def _check(self, data: "_Data") -> None:
        self._require_fit()
        shape, wanted = data.source.shape, self._shape
        if len(shape) != len(wanted) or any(
            size not in (None, given) for size, given in zip(wanted, shape, strict=True)
        ):
            sizes = ", ".join("any" if size is None else str(size) for size in wanted)
            raise ValueError(f"X has shape {shape} but the fit was to shape ({sizes})")
        if not (self._labels and data.source.labels):
            return
        pairs = zip(self._labels.items(), data.source.labels.items(), wanted, strict=True)
        for (name, learnt), (other, axis), size in pairs:
            agree = learnt is None or axis is None or np.array_equal(learnt, axis)
            if size and not (name == other and agree):
                raise ValueError(
                    f"mode {other!r} of X does not have the name and labels that {name!r} had in "
                    "the fit; put the modes and their labels in the same order"
                )

    def __sklearn_is_fitted__(self) -> bool:
        return hasattr(self, "means_")

    def __sklearn_tags__(self) -> Any:
        from sklearn.utils import InputTags, Tags, TargetTags, TransformerTags

        return Tags(
            estimator_type=None,
            target_tags=TargetTags(required=False),
            transformer_tags=TransformerTags(preserves_dtype=["float64", "float32"]),
            input_tags=InputTags(three_d_array=True, allow_nan=True),
        )


class _Data(NamedTuple):
    """A caller's data as one array, in which the rows that a short slice lacks are NaN."""

    given: Any
    source: Source
    values: Array
    lengths: tuple[int, ...]
    """Of the slices, if they came as a list."""

    @property
    def ragged(self) -> bool:
        return len(set(self.lengths)) > 1

    @property
    def key(self) -> tuple[Any, ...]:
        return self.source.shape, self.ragged and self.lengths

    @property
    def names(self) -> list[str]:
        return list(self.source.labels or ())

    def modes(self, modes: Any) -> list[int]:
        several = isinstance(modes, list | tuple | range | set) or np.ndim(modes) == 1
        listed = [] if modes is None else modes if several else [modes]
        return sorted({check_mode(mode, self.values.ndim, self.names) for mode in listed})

    def wrap(self, values: Array) -> Any:
        """New values in the form that the data came in."""
        if values is self.values:
            values = values * 1  # never the caller's own memory
        if not self.lengths:
            return _dressed(values, self.given)
        return [_dressed(values[k, :rows, :], self.given[k]) for k, rows in enumerate(self.lengths)]


def _dressed(values: Array, given: Any) -> Any:
    return given.copy(data=values) if is_labelled(given) else values


@contextmanager
def _opened(X: Any) -> Iterator[_Data]:
    lengths: tuple[int, ...] = ()
    if isinstance(X, Parafac2):
        X = X.full()
    elif isinstance(X, np.ndarray) and X.dtype.hasobject:
        X = list(X.flat)
    if isinstance(X, list | tuple) and X and _holds_slices(X):
        source, lengths = read_slices(X)
    else:
        source = read_source(X, name="X")
    with operands({"X": source.array}) as (values,):
        xp = namespace(values)
        if xp.any(xp.isinf(values)):
            raise ValueError("X holds an infinity; set such entries to NaN to omit them")
        if len(set(lengths)) > 1:
            present = np.arange(values.shape[1])[:, None] < np.array(lengths)[:, None, None]
            values = xp.where(moved_to(present, values), values, xp.nan)
        yield _Data(X, source, values, lengths)


def _holds_slices(items: Sequence[Any]) -> bool:
    """Whether a list holds matrices, and is not just one tensor written as nested lists."""
    if isinstance(items[0], list | tuple):
        return np.ndim(items[0]) == 2 and len({len(item) for item in items}) > 1
    return getattr(items[0], "ndim", None) == 2


def _mean(values: Array, axes: tuple[int, ...]) -> Array:
    """Of the observed entries; NaN where there are none."""
    xp = namespace(values)
    if not xp.any(xp.isnan(totals := xp.sum(values, axis=axes, keepdims=True))):
        return totals / prod(values.shape[axis] for axis in axes)
    observed = values == values
    counts = xp.astype(xp.count_nonzero(observed, axis=axes, keepdims=True), values.dtype)
    totals = xp.sum(xp.where(observed, values, 0.0), axis=axes, keepdims=True)
    return xp.where(counts == 0, xp.nan, totals / xp.where(counts == 0, 1.0, counts))


def _slab_sizes(values: Array, mode: int) -> Array:
    """Root mean squares, formed so that no square overflows. A slab of zeros has size 1."""
    xp = namespace(values)
    others = tuple(axis for axis in range(values.ndim) if axis != mode)
    sizes = xp.abs(values)
    peaks = _largest(sizes, others)
    peaks = xp.where(peaks > 0, peaks, 1.0)
    found = peaks * xp.sqrt(_mean((sizes / peaks) ** 2, others))
    return xp.where(found == 0, 1.0, found)


def _largest(sizes: Array, axes: tuple[int, ...]) -> Array:
    """Of the observed entries; 0 where there are none."""
    xp = namespace(sizes)
    if xp.any(xp.isnan(peaks := xp.max(sizes, axis=axes, keepdims=True))):
        return xp.max(xp.where(sizes == sizes, sizes, 0.0), axis=axes, keepdims=True)
    return peaks


def _peak(values: Array) -> float:
    xp = namespace(values)
    return float(xp.max(_largest(xp.abs(values), tuple(range(values.ndim)))))


def _measure(data: _Data, across: list[int], within: list[int]) -> _Statistics:
    """The modes take turns until all are satisfied, since each disturbs the others."""
    values, means, scales = data.values, dict[int, Array](), dict[int, Array]()
    tolerance = 32 * epsilon(values)
    negligible = tolerance * _peak(values) if len(across) > 1 else inf
    for sweep in range(_MAX_SWEEPS if across else 0):
        change = 0.0
        for mode in across:
            # The rows of ragged slices do not correspond, so their means are pooled.
            mean = _mean(values, (0, 1) if data.ragged and mode == 0 else (mode,))
            values, means[mode] = values - mean, means.get(mode, 0) + mean
            change = max(change, _peak(mean))
        # A second sweep takes out the first one's rounding, which scaling would magnify.
        if sweep and change <= negligible:
            break
    for _ in range(_MAX_SWEEPS if within else 0):
        change = 0.0
        for mode in within:
            sizes = _slab_sizes(values, mode)
            values, scales[mode] = values / sizes, scales.get(mode, 1) * sizes
            change = max(change, _peak(sizes - 1))
        if len(within) == 1 or change <= tolerance:
            break
    else:
        if within and change > 1e-4:
            warn(
                f"the slabs of modes {within} cannot all be brought to one size, and differ by "
                f"{change:.2%}; scale within fewer modes",
                ConvergenceWarning,
            )
    return _Statistics(*({m: on_host(a) for m, a in part.items()} for part in (means, scales)))
