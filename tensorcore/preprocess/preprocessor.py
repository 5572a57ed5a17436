"""Learning means and scales, applying them and undoing them."""

from collections.abc import Sequence
from typing import Any, Self, TypeAlias

import numpy as np

from ..estimator import Estimator
from .data import Data, opened
from .statistics import Statistics, measure

Modes: TypeAlias = int | str | Sequence[int | str] | None


def center(X: Any, across: Modes = 0) -> Any:
    """`X` less the mean of each fibre along the mode `across`, or along each of several."""
    return Preprocessor(across, None).fit_transform(X)


def scale(X: Any, within: Modes = 1) -> Any:
    """`X` with each slab of the mode `within`, or of several, at a root mean square of 1."""
    return Preprocessor(None, within).fit_transform(X)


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
        with opened(X) as data:
            self._learn(data)
        return self

    def fit_transform(self, X: Any, y: Any = None) -> Any:
        with opened(X) as data:
            return data.wrap(self._learn(data).applied(data.values))

    def transform(self, X: Any) -> Any:
        with opened(X) as data:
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
        with opened(X) as data:
            self._check(data)
            own = self._batches.get(data.key)
            if original is not None:
                with opened(original) as raw:
                    if raw.key != data.key:
                        raise ValueError("original must have the shape of X")
                    own = self._own_statistics(raw)
            elif not any(self._own_modes):
                own = Statistics({}, {})
            if own is None:
                raise ValueError(
                    "each sample has its own means or scales, and it is not clear which samples "
                    "X holds; pass their raw data as original="
                )
            return data.wrap(self._shared.joined(own).undone(data.values))

    def _learn(self, data: Data) -> Statistics:
        across, within = data.modes(self.across), data.modes(self.within)
        if data.ragged and 1 in within:
            raise ValueError(
                "within is the rows' mode, but the rows of ragged slices do not correspond; "
                "give within=2 to scale the columns or within=0 to scale the slices"
            )
        named = [name for name in data.names if str(name).lower() in ("sample", "samples")]
        (samples,) = data.modes([*named, 0][0] if self.sample_mode is None else [self.sample_mode])
        means, scales = found = measure(data, across, within)
        own = Statistics(
            {mode: mean for mode, mean in means.items() if mode != samples},
            {mode: size for mode, size in scales.items() if mode == samples},
        )
        self._shared = Statistics(
            {mode: mean for mode, mean in means.items() if mode == samples},
            {mode: size for mode, size in scales.items() if mode != samples},
        )
        self._labels = data.source.labels
        self._own_modes = list(own.means), list(own.scales)
        self._shape = list[int | None](data.source.shape)
        self._shape[samples] = None
        if data.ragged:
            self._shape[1] = None
        self._batches: dict[tuple[Any, ...], Statistics | None] = {data.key: own}
        self.means_ = {mode: mean.squeeze(mode) for mode, mean in means.items()}
        self.scales_ = {mode: size.ravel() for mode, size in scales.items()}
        return found

    def _own_statistics(self, data: Data) -> Statistics:
        self._check(data)
        across, within = self._own_modes
        # Scales that are shared come between the two, since means are in the data's units.
        centred = self._shared._replace(scales={}).applied(data.values)
        own = measure(data._replace(values=centred), across, [])
        scaled = own._replace(scales=self._shared.scales).applied(centred)
        return own.joined(measure(data._replace(values=scaled), [], within))

    def _check(self, data: Data) -> None:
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
