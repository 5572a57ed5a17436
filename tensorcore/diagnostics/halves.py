"""Split-half analysis: whether different samples lead to the same components."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from tensorcore_backends import Array

from ..algebra.arrays import gram
from ..errors import check_integer
from ..models import Tucker
from .components import Fitted, findings, unit_components
from .concurrent import fit_each
from .matching import Match, match
from .results import BULKY, Result, plotted, tabulate
from .study import Study

ALIKE = 0.95
"""The congruence from which two loadings count as the same."""
TWINS = 0.99
"""The congruence, in every shared mode, from which two components of one model count as one."""


@dataclass(frozen=True, eq=False, repr=False)
class Split(Result):
    """Two halves of the samples, each fitted on its own."""

    samples: tuple[Array, Array]
    """The positions of each half's samples."""
    match: Match
    """Of the second half's model to the first's, in the modes that they share."""
    agree: bool
    """Whether all congruences are at least 0.95, and neither half has a component twice."""
    findings: tuple[str, ...]
    models: tuple[Fitted, Fitted] = field(metadata=BULKY)


@dataclass(frozen=True, eq=False, repr=False)
class SplitHalf(Result):
    """The result of `split_half`."""

    score: float
    """The median over the splits of the halves' match score."""
    weakest: float
    """The median over the splits of the lowest congruence of any component in any mode."""
    agree: bool
    """Whether the halves agree in most splits."""
    mode: int
    splits: tuple[Split, ...]

    def __float__(self) -> float:
        return self.score

    def plot(self, split: int | None = None) -> Any:
        """A matplotlib figure of the halves' loadings over each other."""
        return plotted("split_half", self, split)

    def __repr__(self) -> str:
        rows = [
            (
                " + ".join(str(len(half)) for half in split.samples),
                f"{split.match.score:.4f}",
                f"{split.match.weakest:.4f}",
                ", ".join(split.findings),
            )
            for split in self.splits
        ]
        table = tabulate(("samples", "score", "weakest", "findings"), rows)
        verdict = "agree" if self.agree else "do not agree"
        return f"{table}\nThe halves {verdict}; the weakest congruence is {self.weakest:.3f}."


def split_half(
    data: Any,
    rank: Any,
    *,
    model: Any = "cp",
    mode: int | str = 0,
    groups: Any = None,
    splits: int = 3,
    **options: Any,
) -> SplitHalf:
    """Fit two halves of the samples independently, and compare their loadings.

    Args:
        data: Anything that the fit takes.
        rank: The number of components, or a Tucker model's ranks.
        model: "cp", "parafac2" or "tucker".
        mode: That of the samples.
        groups: A label per sample. Samples with one label, such as replicates, stay in one half.
        splits: How many different random splits to try, if there are as many.
        options: For the fits: `constraints`, `entry_weights`, `seed`, `backend` and so on.
    """
    study = Study.read(data, model, mode, options)
    halves = draw_halves(study, groups, check_integer("splits", splits))
    if not halves:
        raise ValueError(
            f"data must have at least 2 samples or groups in mode {study.mode} to be split; choose "
            "another mode="
        )
    return compare_halves(study, rank, halves)


def draw_halves(study: Study, groups: Any, count: int) -> list[tuple[Array, Array]]:
    """Up to `count` different splits, each as even as whole groups allow."""
    samples = study.observed_samples
    _, numbers, sizes = np.unique(
        study.group_numbers(groups)[samples], return_inverse=True, return_counts=True
    )
    rng, found = study.rng(), dict[bytes, tuple[Array, Array]]()
    for _ in range(20 * count if len(sizes) > 1 else 0):
        order = rng.permutation(len(sizes))
        cut = 1 + np.abs(2 * np.cumsum(sizes[order])[:-1] - len(samples)).argmin()
        side = np.isin(numbers, order[:cut])
        first = side == side[0]
        found[first.tobytes()] = samples[first], samples[~first]
        if len(found) == count:
            break
    return list(found.values())


def compare_halves(
    study: Study, rank: Any, halves: Sequence[tuple[Array, Array]], **defaults: Any
) -> SplitHalf:
    models = fit_each(study, [half for pair in halves for half in pair], rank, **defaults)
    splits = tuple(
        _compared(samples, (a, b), study.unshared_modes)
        for samples, a, b in zip(halves, models[::2], models[1::2], strict=True)
    )
    score, weakest = np.median([(s.match.score, s.match.weakest) for s in splits], axis=0).tolist()
    agree = 2 * sum(split.agree for split in splits) > len(splits)
    return SplitHalf(score, weakest, agree, study.mode, splits)


def _compared(
    samples: tuple[Array, Array], models: tuple[Fitted, Fitted], skipped: list[int]
) -> Split:
    found = match(*models, skip_mode=skipped)
    # A surplus component often doubles a real one, and then recurs in the other half.
    doubled = any(_has_twins(model, found.modes) for model in models)
    trouble = findings(*models) + ("doubled component",) * doubled
    agree = found.weakest >= ALIKE and not doubled and "degenerate" not in trouble
    return Split(samples, found, agree, trouble, models)


def _has_twins(model: Fitted, modes: Sequence[int]) -> bool:
    if isinstance(model, Tucker):
        return False
    lines = unit_components(model)[1]
    congruences = np.min([np.abs(gram(lines[mode])) for mode in modes], axis=0)
    return bool((np.triu(congruences, 1) > TWINS).any())
