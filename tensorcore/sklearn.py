"""scikit-learn transformers whose features are each sample's coefficients in a decomposition."""

from abc import ABC, abstractmethod
from collections.abc import Mapping
from math import prod
from typing import Any, Self

import numpy as np
from sklearn.base import BaseEstimator, ClassNamePrefixFeaturesOutMixin, TransformerMixin
from sklearn.utils.validation import check_array, check_is_fitted, validate_data

from tensorcore_backends import Array

from .algebra import multilinear_product
from .algebra.operands import as_array
from .constraints.binding import bind, parse
from .decompositions.cpd import cpd
from .decompositions.options import Starts
from .decompositions.tucker import tucker
from .errors import check_integer
from .models import CP, Model

__all__ = ["CPFeatures", "TuckerFeatures"]

_FLOATS = [np.float64, np.float32]
_MANY_SAMPLES = 2000
"""From here on, the identity that stands for a whole mode of samples is worth avoiding."""


class _Features(ClassNamePrefixFeaturesOutMixin, TransformerMixin, BaseEstimator, ABC):  # type: ignore[misc]
    """What the transformers share. `fit_transform` is `fit`, then `transform`."""

    shape: Any

    @abstractmethod
    def _fit(self, samples: Array, **options: Any) -> Model:
        """Decompose the samples, and set `factors_` and `_n_features_out`."""

    @abstractmethod
    def _features(self, samples: Array) -> Array: ...

    @abstractmethod
    def _reconstruct(self, features: Array) -> Array: ...

    def fit(self, X: Any, y: Any = None) -> Self:
        """Learn the factors of all modes but the samples'. `y` is ignored."""
        samples = self._samples(X, fitting=True)
        seed = self.random_state
        if isinstance(seed, np.random.RandomState):
            seed = seed.randint(2**31 - 1)
        options = {name: getattr(self, name) for name in ("starts", "tol", "max_iter")}
        report = self._fit(samples, seed=seed, **options, **self._placement).report
        assert report is not None
        self.sample_shape_, self.report_ = samples.shape[1:], report
        self.n_iter_ = max(report.iterations, 1)
        return self

    def transform(self, X: Any) -> Array:
        """The features that best fit each sample's observed entries, one row per sample."""
        samples = self._samples(X)
        return self._features(samples).astype(samples.dtype, copy=False)

    def inverse_transform(self, X: Any) -> Array:
        """The samples that features stand for: flat if those given to `fit` were."""
        check_is_fitted(self)
        features = check_array(X, dtype=_FLOATS)
        if features.shape[1] != self._n_features_out:
            raise ValueError(
                f"X has {features.shape[1]} features, but transform gives {self._n_features_out}"
            )
        samples = self._reconstruct(features).astype(features.dtype, copy=False)
        return samples.reshape(len(samples), -1) if self._flat else samples

    def score(self, X: Any, y: Any = None) -> float:
        """The share of the observed entries' sum of squares that their features account for."""
        samples = self._samples(X).astype(np.float64, copy=False)
        residual = samples - self._reconstruct(self._features(samples))
        return float(1 - np.nansum(residual**2) / (np.nansum(samples**2) or 1))

    def __sklearn_is_fitted__(self) -> bool:
        return hasattr(self, "report_")

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.input_tags.allow_nan = tags.input_tags.three_d_array = True
        tags.transformer_tags.preserves_dtype = ["float64", "float32"]
        return tags

    @property
    def _placement(self) -> dict[str, Any]:
        return {"backend": self.backend, "device": self.device}

    def _samples(self, X: Any, fitting: bool = False) -> Array:
        """`X` as a stack of tensors, whether it came as one or as a table."""
        if not fitting:
            check_is_fitted(self)
        given = as_array("X", X) if np.ma.isMaskedArray(X) else X
        array = check_array(
            given, dtype=_FLOATS, allow_nd=True, ensure_all_finite="allow-nan", estimator=self
        )
        flat = array.ndim == 2
        table = X if flat else array.reshape(len(array), -1)
        validate_data(self, table, reset=fitting, skip_check_array=True)
        if fitting:
            self._flat = flat
        return _stacked(array, self.shape if fitting else self.sample_shape_)


class CPFeatures(_Features):
    """One feature for each component of a CP model: how much of it a sample holds.

    Args:
        rank: The number of components.
        shape: The shape of one sample, for flat 2-D input. One size may be -1.
        constraints: As for `tc.cpd`. Mode 0 is the samples'; its row-wise constraints hold for
            the features.
        random_state: The `seed` of `tc.cpd`, whose other arguments these are too.

    Attributes:
        model_: The `CP` model of the training samples.
        factors_: Its factors, without the samples'.
        report_: Its report.
    """

    def __init__(
        self,
        rank: int = 2,
        *,
        shape: Any = None,
        constraints: Any = None,
        starts: Starts = "auto",
        tol: float | None = None,
        max_iter: int | None = None,
        random_state: Any = 0,
        backend: str | None = None,
        device: Any = None,
    ) -> None:
        self.rank, self.shape, self.constraints = rank, shape, constraints
        self.starts, self.tol, self.max_iter = starts, tol, max_iter
        self.random_state, self.backend, self.device = random_state, backend, device

    def _fit(self, samples: Array, **options: Any) -> Model:
        model = self.model_ = cpd(samples, self.rank, constraints=self.constraints, **options)
        self.factors_, self._n_features_out = model.factors[1:], model.rank
        on_samples = parse(self.constraints, samples.ndim)[:1]
        [bound] = bind(on_samples, [len(samples)], [model.rank], samples.dtype.name, 1.0)
        # Unit columns would make the features shrink as the training set grows.
        self._scaled = not bound.traits.fixes_scale
        return model

    def _features(self, samples: Array) -> Array:
        scores = self.model_.transform(samples, **self._placement)
        return scores * self.model_.weights if self._scaled else scores

    def _reconstruct(self, features: Array) -> Array:
        return CP(None if self._scaled else self.model_.weights, (features, *self.factors_)).full()


class TuckerFeatures(_Features):
    """Each sample's own core, flattened, between factors that all samples share.

    Args:
        ranks: One for all of a sample's modes, or one for each. None leaves a mode whole.
        constraints: As for `tc.tucker`, with mode 0 standing for the features, which take
            `Nonnegative`, `Bounded`, `L1` and `Ridge`.

    The other arguments are as for `CPFeatures`.

    Attributes:
        factors_: One for each of a sample's modes.
        ranks_: The shape of one sample's core.
        report_: The report of the fit.
    """

    def __init__(
        self,
        ranks: Any = 2,
        *,
        shape: Any = None,
        constraints: Any = None,
        starts: Starts = "auto",
        tol: float | None = None,
        max_iter: int | None = None,
        random_state: Any = 0,
        backend: str | None = None,
        device: Any = None,
    ) -> None:
        self.ranks, self.shape, self.constraints = ranks, shape, constraints
        self.starts, self.tol, self.max_iter = starts, tol, max_iter
        self.random_state, self.backend, self.device = random_state, backend, device

    def _fit(self, samples: Array, **options: Any) -> Model:
        count, *shape = samples.shape
        ranks = self._ranks_for(shape)
        on_features, *on_factors = parse(self.constraints, samples.ndim)
        named = isinstance(self.constraints, Mapping)
        self._on_features = [c for c in on_features if named or c.by_row]
        by_mode = {m: given for m, given in enumerate(on_factors, 1) if named or ranks[m - 1]}
        self.ranks_ = tuple(rank or size for rank, size in zip(ranks, shape, strict=True))
        self._n_features_out = prod(self.ranks_)
        # Free features span no more directions than there are of them, so that rank loses nothing.
        whole = self._on_features or count <= max(_MANY_SAMPLES, self._n_features_out)
        model = tucker(
            samples,
            [None if whole else self._n_features_out, *ranks],
            constraints=by_mode,
            core_constraints=self._on_features or None,
            **options,
        )
        self.factors_ = model.factors[1:]
        return model

    def _ranks_for(self, shape: list[int]) -> list[int | None]:
        ranks = [self.ranks] * len(shape) if np.ndim(self.ranks) == 0 else list(self.ranks)
        ranks = [rank if rank is None else check_integer("ranks", rank) for rank in ranks]
        if len(ranks) != len(shape) or any((r or 0) > n for r, n in zip(ranks, shape, strict=True)):
            raise ValueError(
                f"ranks must have an entry for each mode of a sample, none above its size; got "
                f"{self.ranks} for samples of shape {tuple(shape)} (n_features={prod(shape)})"
            )
        return ranks

    def _features(self, samples: Array) -> Array:
        if not (self._on_features or np.isnan(samples).any()):
            cores = multilinear_product(samples, [None, *map(np.linalg.pinv, self.factors_)])
            return cores.reshape(len(samples), -1)
        # A Tucker model is a CP model with one component for each entry of the core.
        entries = np.indices(self.ranks_).reshape(len(self.ranks_), -1)
        columns = [factor[:, which] for factor, which in zip(self.factors_, entries, strict=True)]
        model = CP(None, (np.ones_like(columns[0][:1]), *columns))
        return model.transform(samples, constraints=self._on_features, **self._placement)

    def _reconstruct(self, features: Array) -> Array:
        return multilinear_product(features.reshape(-1, *self.ranks_), [None, *self.factors_])


def _stacked(array: Array, shape: Any) -> Array:
    if shape is None:
        return array
    try:
        stack = array.reshape(len(array), *shape)
    except (TypeError, ValueError):
        stack = None
    if stack is None or (array.ndim > 2 and stack.shape != array.shape):
        raise ValueError(
            f"X has samples of shape {array.shape[1:]}, which do not fit shape={shape}"
        )
    return stack
