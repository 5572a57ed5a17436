"""Samples that the model fits badly, or that have too much say in it."""

from dataclasses import dataclass, replace
from math import ceil
from typing import Any, NamedTuple

import numpy as np

from tensorcore_backends import Array

from ..errors import check_nonnegative, quietly
from ..models import Tucker
from .components import Fitted, checked_model, column_space, factors_of
from .projection import project
from .results import Result, plotted, tabulate
from .study import Study

REGULAR = 0.75
"""The least share of the samples that are taken to be regular."""
LEAST_EXCESS = 2.0
"""However alike the samples' mean squared residuals are, so many times their median passes."""
MOST_REFITS = 5


@dataclass(frozen=True, eq=False, repr=False)
class Outliers(Result):
    """The result of `outliers`. Arrays have one entry per sample."""

    flagged: list[Any]
    """The outliers' labels, or their positions where the samples have none."""
    labels: Array
    flags: Array
    """Whether the sample is beyond either limit."""
    leverage: Array
    """In the given model, from 0 to 1: the diagonal of the hat matrix of the scores."""
    residuals: Array
    """In the given model: the weighted sum of squares over the observed entries."""
    robust_leverage: Array
    """What the leverage is, or would be, among the regular samples alone."""
    robust_residuals: Array
    """The root mean square residual under a fit to the regular samples."""
    leverage_limit: float
    """On `robust_leverage`."""
    residual_limit: float
    """On `robust_residuals`."""
    mode: int

    @property
    def indices(self) -> list[int]:
        """The outliers' positions, counted from 0."""
        return list(map(int, np.flatnonzero(self.flags)))

    def plot(self) -> Any:
        """A matplotlib figure of the residuals against the leverages."""
        return plotted("influence", self)

    def __repr__(self) -> str:
        rows = []
        for n in self.indices:
            leverage, residual = self.robust_leverage[n], self.robust_residuals[n]
            causes = ["leverage"] * bool(leverage > self.leverage_limit)
            causes += ["residual"] * bool(residual > self.residual_limit)
            rows.append((self.labels[n], f"{leverage:.3f}", f"{residual:.4g}", ", ".join(causes)))
        rows.append(("limit", f"{self.leverage_limit:.3f}", f"{self.residual_limit:.4g}", ""))
        table = tabulate(("sample", "leverage", "residual", "too high"), rows)
        return f"{len(self.flagged)} of {len(self.flags)} samples are outliers.\n{table}"


class _Screen(NamedTuple):
    """All samples, as seen from some that are taken to be regular."""

    leverage: Array
    residuals: Array
    leverage_limit: float
    residual_limit: float

    @property
    def excess(self) -> Array:
        """Above 1 for a sample that is beyond either limit."""
        return np.maximum(self.leverage / self.leverage_limit, self.residuals / self.residual_limit)


def outliers(
    model: Any, data: Any, *, mode: int | str = 0, significance: float = 0.01, **options: Any
) -> Outliers:
    """Find the samples with too high a leverage or residual.

    Outliers bend a model toward themselves, and so hide each other. The limits therefore apply
    under a second fit, to the regular samples; up to a quarter of the samples may be outliers.

    Args:
        model: A CP, PARAFAC2 or Tucker model.
        data: What it was fitted to.
        mode: That of the samples.
        significance: About the chance that data without outliers have a sample flagged.
        options: For the further fits. By default they have the model's row-wise constraints.
    """
    model = checked_model("model", model)
    if not 0 < check_nonnegative("significance", significance) < 1:
        raise ValueError(f"significance must be between 0 and 1, got {significance}")
    study = Study.of(model, data, mode, options)
    present, unit = study.observed_samples, study.peak
    scores = factors_of(model)[study.mode]
    squares = study.by_sample(study.weights * np.abs(study.residuals(model) / unit) ** 2).sum(1)
    level = replace(study, values=study.values / unit) if not 1e-100 < unit < 1e100 else study
    with quietly():
        screen = _robustly(model, level.take(present), scores[present], significance)
    robust = np.zeros((2, study.samples))
    rescale = 1.0 if level is study else unit
    robust[:, present] = screen.leverage, screen.residuals * rescale
    flags = np.isin(np.arange(study.samples), present[screen.excess > 1])
    named = study.names[flags]
    return Outliers(
        list(named) if named.dtype.kind in "Mm" else named.tolist(),  # dates would become integers
        study.names,
        flags,
        np.sum(np.abs(column_space(scores)) ** 2, axis=1),
        squares * unit * unit,
        robust[0],
        robust[1],
        screen.leverage_limit,
        screen.residual_limit * rescale,
        study.mode,
    )


def _robustly(model: Fitted, study: Study, scores: Array, significance: float) -> _Screen:
    """From the most typical samples, admit the others as far as they keep within the limits."""
    count = min(max(ceil(REGULAR * study.samples), scores.shape[1] + 2), study.samples)
    rank = model.ranks if isinstance(model, Tucker) else model.rank

    def screen(regular: Array, fitted: Study = study) -> _Screen:
        fit = fitted.take(np.flatnonzero(regular)).fit(rank, tol=1e-6)
        return _screened(study, *project(fit, study), regular, significance)

    # Outliers that resemble each other show in their scores. Those that do not would each capture
    # a component, unless no sample may be larger than the median.
    misfit = screen(np.ones(study.samples, bool), _equalized(study)).residuals
    screens = [screen(_central(scores, count)), screen(_lowest(misfit, count))]
    best = min(screens, key=lambda found: np.sum(np.sort(found.residuals)[:count] ** 2))
    regular = _lowest(best.excess, count)
    for _ in range(MOST_REFITS):
        best, previous = screen(regular), regular
        regular = _lowest(best.excess, max(count, np.sum(best.excess <= 1)))
        if np.array_equal(regular, previous):
            break
    return best


def _equalized(study: Study) -> Study:
    sizes = np.linalg.norm(study.by_sample(study.filled), axis=1)
    typical = np.median(sizes) or 1.0
    shrunk = np.moveaxis(study.values, study.mode, -1) * typical / np.maximum(sizes, typical)
    return replace(study, values=np.moveaxis(shrunk, -1, study.mode).astype(study.values.dtype))


def _lowest(values: Array, count: int) -> Array:
    return values.argsort(kind="stable").argsort() < count


def _central(scores: Array, count: int) -> Array:
    """So many samples whose scores fill little volume, found by concentration steps."""
    sizes = np.abs(scores)
    spread = np.quantile(sizes, REGULAR, axis=0) + 1e-9 * sizes.max(axis=0)
    regular = _lowest((sizes / np.where(spread > 0, spread, 1)).max(axis=1), count)
    for _ in range(10):
        regular = _lowest(_distances(scores, regular), count)
    return regular


def _distances(scores: Array, regular: Array) -> Array:
    """aᴴ(AᴴA)⁻¹a for each sample's scores a, where A holds those of the regular samples."""
    basis = column_space(scores)
    gram = basis[regular].conj().T @ basis[regular] + 1e-12 * np.eye(basis.shape[1])
    return np.sum((basis @ np.linalg.inv(gram)) * basis.conj(), axis=1).real


def _screened(
    study: Study, scores: Array, squares: Array, regular: Array, significance: float
) -> _Screen:
    from scipy.special import betaincinv, stdtrit

    level = 1 - significance / (2 * study.samples)
    distances = _distances(scores, regular)
    leverage = np.where(regular, distances, distances / (1 + distances))
    # The leverage of Gaussian scores has a beta distribution.
    rank, spare = scores.shape[1], regular.sum() + 1 - scores.shape[1]
    leverage_limit = betaincinv(rank / 2, spare / 2, level) if rank and spare > 1 else 1.0
    counts = study.by_sample(study.weights > 0).sum(axis=1)
    floor = study.rounding * np.sum(study.weights * np.abs(study.filled) ** 2) / counts.sum()
    logs = np.log(np.maximum(squares / counts, floor or 1e-300))
    centre = np.median(logs)
    spread = max(1.4826 * np.median(np.abs(logs - centre)), np.sqrt(2 / np.median(counts)))
    excess = max(stdtrit(max(study.samples - 1, 1), level) * spread, np.log(LEAST_EXCESS))
    residual_limit = float(np.exp(min(centre + excess, 700) / 2))
    return _Screen(leverage, np.sqrt(squares / counts), float(leverage_limit), residual_limit)
