"""The error of a model on entries that its fit has not seen."""

from dataclasses import dataclass, replace
from typing import Any, Self

import numpy as np

from ..errors import check_integer
from .components import findings
from .results import Result
from .study import Study


@dataclass(frozen=True, eq=False, repr=False)
class CrossValidation(Result, float):
    """The result of `cross_validate`. As a number it is its `error`, so results can be compared."""

    error: float
    """√(Σw|x − m|² / Σw|x|²), where each entry's m comes from the fit that left it out."""
    standard_error: float
    """Of `error`, from the spread of the folds."""
    fold_errors: tuple[float, ...]
    training_error: float
    """The fits' mean relative error on the entries that they saw."""
    findings: tuple[str, ...]

    def __new__(cls, error: float, *_: Any, **__: Any) -> Self:
        return super().__new__(cls, error)

    def __repr__(self) -> str:
        found = "".join(f", {finding}" for finding in self.findings)
        return (
            f"CrossValidation(error={self.error:.6g} ± {self.standard_error:.2g}, "
            f"training_error={self.training_error:.6g}, folds={len(self.fold_errors)}{found})"
        )


def cross_validate(
    data: Any, rank: Any, *, model: Any = "cp", folds: int = 5, **options: Any
) -> CrossValidation:
    """Deal the observed entries into folds, and predict each fold by a fit to the others.

    Args:
        data: Anything that the fit takes.
        rank: The number of components, or a Tucker model's ranks.
        model: "cp", "parafac2" or "tucker".
        folds: How many parts to deal the entries into.
        options: For the fits: `constraints`, `entry_weights`, `seed`, `backend` and so on.
    """
    study = Study.read(data, model, 0, options)
    observed = np.flatnonzero(study.weights)
    if check_integer("folds", folds, minimum=2) > len(observed):
        raise ValueError(f"folds must be at most the {len(observed)} observed entries, got {folds}")
    held_out = np.array_split(study.rng().permutation(observed), folds)
    parts = [replace(study, values=study.values.copy()) for _ in held_out]
    for part, entries in zip(parts, held_out, strict=True):
        part.values.flat[entries] = np.nan
    models = [part.fit(rank) for part in parts]
    roots = np.sqrt(study.weights) / study.peak
    misses = np.array(
        [
            np.linalg.norm((roots * study.residuals(fit)).flat[entries])
            for fit, entries in zip(models, held_out, strict=True)
        ]
    )
    errors = misses * np.sqrt(folds) / (np.linalg.norm(roots * study.filled) or 1.0)
    return CrossValidation(
        float(np.sqrt(np.mean(errors**2))),
        float(errors.std(ddof=1) / np.sqrt(folds)),
        tuple(errors.tolist()),
        float(np.mean([fit.report.relative_error for fit in models if fit.report])),
        findings(*models),
    )
