"""The uncertainty of a model's loadings, from fits that leave samples out."""

from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np

from tensorcore_backends import Array

from ..errors import check_integer
from ..models import CP, Parafac2, Tucker
from .components import Fitted, checked_model, factors_of, findings, unit_components
from .concurrent import fit_each
from .matching import match
from .results import BULKY, Result, plotted, tabulate
from .study import Study


@dataclass(frozen=True, eq=False, repr=False)
class Jackknife(Result):
    """The result of `jackknife`. Loadings have the model's scale, signs and order."""

    standard_errors: dict[int, Array]
    """By mode, but for that of the samples, an array of the factor's shape."""
    left_out: tuple[Array, ...]
    """For each fit, the labels or positions of the samples that it left out."""
    influence: Array
    """For each fit, 1 less its match score with the model."""
    findings: tuple[str, ...]
    replicates: dict[int, Array] = field(metadata=BULKY)
    """By mode, every fit's factor: fits × rows × rank."""
    model: Fitted = field(metadata=BULKY)

    def plot(self) -> Any:
        """A matplotlib figure of the loadings with bands of two standard errors."""
        return plotted("loadings", self.model, self)

    def __repr__(self) -> str:
        rows = []
        for mode, errors in self.standard_errors.items():
            sizes = np.linalg.norm(self.replicates[mode].mean(axis=0), axis=0)
            shares = np.linalg.norm(errors, axis=0) / np.where(sizes > 0, sizes, 1)
            rows.append((mode, " ".join(f"{share:7.2%}" for share in shares)))
        table = tabulate(("mode", "relative standard error of each component"), rows)
        most = ", ".join(map(str, self.left_out[self.influence.argmax()]))
        found = f" Some fits are {' or '.join(self.findings)}." * bool(self.findings)
        return f"{table}\nOf {len(self.left_out)} fits, that without {most} differs most.{found}"


def jackknife(
    model: Any,
    data: Any,
    *,
    mode: int | str = 0,
    groups: Any = None,
    segments: int = 50,
    **options: Any,
) -> Jackknife:
    """Standard errors of the loadings, from fits that each leave out one sample or group.

    Args:
        model: A CP or PARAFAC2 model.
        data: What it was fitted to.
        mode: That of the samples.
        groups: A label per sample. Samples with one label are left out together.
        segments: The most fits. More samples or groups than that are left out several at a time.
        options: For the fits. By default they have the model's row-wise constraints.
    """
    model = checked_model("model", model)
    if isinstance(model, Tucker):
        raise TypeError(
            "model must be a CP or Parafac2: a Tucker model's loadings can be rotated freely, so "
            "they have no standard errors; compare their spans with split_half"
        )
    study = Study.of(model, data, mode, options)
    present = study.observed_samples
    names, numbers = np.unique(study.group_numbers(groups)[present], return_inverse=True)
    count = min(len(names), check_integer("segments", segments, minimum=2))
    if count < 2:
        raise ValueError(f"data must have at least 2 samples or groups in mode {study.mode}")
    if len(names) > count:
        numbers = study.rng().permutation(len(names))[numbers] % count
    kept = [present[numbers != segment] for segment in range(count)]
    host = model.to("numpy")
    inits = [_with_samples(host, samples, study.mode) for samples in kept]
    fits = fit_each(study, kept, model.rank, inits)
    replicates, scores = _aligned(model, fits, study.unshared_modes)
    return Jackknife(
        {m: np.sqrt(count - 1) * stack.std(axis=0) for m, stack in replicates.items()},
        tuple(study.names[present[numbers == segment]] for segment in range(count)),
        1 - scores,
        findings(*fits),
        replicates,
        model,
    )


def _with_samples(model: CP | Parafac2, samples: Array, mode: int) -> Fitted:
    if isinstance(model, Parafac2):
        profiles = tuple(model.profiles[k] for k in samples)
        return Parafac2(model.scores[samples], profiles, model.loadings)
    factors = (f[samples] if m == mode else f for m, f in enumerate(model.factors))
    return CP(model.weights, tuple(factors))


def _aligned(
    model: CP | Parafac2, fits: list[Fitted], skipped: list[int]
) -> tuple[dict[int, Array], Array]:
    """The fits' loadings laid over the model's, and their match scores."""
    own = factors_of(replace(model, weights=None) if isinstance(model, CP) else model)
    matches = [match(model, fit, skip_mode=skipped) for fit in fits]
    replicates = {}
    for column, mode in enumerate(matches[0].modes):
        overlaid = [
            unit_components(fit)[1][mode][found.permutation].T * found.signs[:, column]
            for fit, found in zip(fits, matches, strict=True)
        ]
        replicates[mode] = np.stack(overlaid) * np.linalg.norm(own[mode], axis=0)
    return replicates, np.array([found.score for found in matches])
