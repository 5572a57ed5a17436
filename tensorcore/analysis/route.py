"""From data to a checked model: the rank, the outliers and the halves, where each is defined."""

from collections.abc import Iterable
from dataclasses import dataclass, replace
from functools import cached_property
from typing import TYPE_CHECKING, Any

import numpy as np

from tensorcore_backends import Array

from ..diagnostics import Outliers, RankSelection, SplitHalf, outliers, select_rank
from ..diagnostics.components import Fitted, checked_model
from ..diagnostics.consistency import LARGEST_CORE, consistency
from ..diagnostics.halves import compare_halves, draw_halves
from ..diagnostics.rank_selection import SURVEY
from ..diagnostics.study import Study
from ..errors import quietly
from ..models import Tucker
from ..plot.modes import axes_of, sample_mode

if TYPE_CHECKING:
    from .verdict import Verdict

HIGHEST_RANK = 8
"""That is tried unless the caller says otherwise."""
FEWEST_TO_SPLIT = 4
"""A half of one sample is a matrix, whose components are not unique."""
SPLITS = 3


@dataclass(frozen=True, eq=False, repr=False)
class Analysis:
    """A model with the evidence for it. What could not be checked is None."""

    model: Fitted
    study: Study | None = None
    """The data of the model, without the samples that were dropped."""
    mode: int = 0
    """That of the samples."""
    selection: RankSelection | None = None
    core_consistency: float | None = None
    halves: SplitHalf | None = None
    outliers: Outliers | None = None
    screening: Outliers | None = None
    """The search among all samples, if it led to dropping some."""
    steps: tuple[str, ...] = ()
    """How the data were prepared, as sentences."""
    cautions: tuple[str, ...] = ()
    """The warnings of that preparation."""

    @property
    def dropped(self) -> list[Any]:
        return self.screening.flagged if self.screening else []

    @cached_property
    def verdict(self) -> "Verdict":
        from .verdict import judge

        return judge(self)

    def to_dict(self) -> dict[str, Any]:
        """The fit's report, the verdict and the evidence as plain values, ready for JSON."""
        model, verdict = self.model, self.verdict
        checks = {
            "rank_selection": self.selection,
            "split_half": self.halves,
            "outliers": self.outliers,
        }
        return {
            **(model.report.to_dict() if model.report else {}),
            "shape": model.shape,
            **({"ranks": model.ranks} if isinstance(model, Tucker) else {"rank": model.rank}),
            "verdict": verdict.status,
            "warnings": verdict.warnings,
            "unchecked": verdict.unchecked,
            "passed": verdict.passed,
            "steps": self.steps,
            "dropped": self.screening.to_dict()["flagged"] if self.screening else [],
            "core_consistency": self.core_consistency,
            **{name: result and result.to_dict() for name, result in checks.items()},
        }

    def __repr__(self) -> str:
        return str(self.verdict)


def analyze(
    data: Any,
    rank: Any = None,
    *,
    ranks: int | Iterable[int] | None = None,
    model: Any = "cp",
    mode: int | str | None = None,
    groups: Any = None,
    drop_outliers: bool = False,
    **options: Any,
) -> Analysis:
    """Fit a model, choosing its rank unless that is given, and check it.

    Args:
        ranks: Those to compare. Without a `rank`, by default 1 to 8 or the shortest mode's size.
        drop_outliers: Whether to leave the flagged samples out and start again, once.

    The other arguments are those of `tc.diagnostics.split_half`.
    """
    study = _with_samples(Study.read(data, model, 0, options), mode)
    numbers = study.group_numbers(groups)
    ranks = list(ranks) if isinstance(ranks, Iterable) else ranks
    fitted, selection = _fit(study, rank, ranks, numbers)
    found, screening = _outliers(fitted, study), None
    if drop_outliers and found and found.flagged:
        kept, screening = np.flatnonzero(~found.flags), found
        # With labels, the samples that stay keep their numbers.
        labels = {axis.name: axis.values for axis in axes_of(study.labels, fitted.shape)}
        study, numbers = replace(study, labels=labels).take(kept), numbers[kept]
        fitted, selection = _fit(study, rank, ranks, numbers)
        found = _outliers(fitted, study)
    return replace(_checked(fitted, study, selection, numbers), outliers=found, screening=screening)


def check(
    model: Any,
    data: Any = None,
    *,
    ranks: int | Iterable[int] | None = None,
    mode: int | str | None = None,
    groups: Any = None,
    **options: Any,
) -> Analysis:
    """The checks of `analyze` for a model that has been fitted already. They need its data."""
    model = checked_model("model", model)
    if data is None:
        if ranks is not None:
            raise ValueError("ranks cannot be compared without the data; give those too")
        return Analysis(model, mode=sample_mode(model.labels, len(model.shape), mode))
    study = _with_samples(Study.of(model, data, 0, options), mode)
    model, numbers = replace(model, labels=study.labels), study.group_numbers(groups)
    selection = None if ranks is None else _compare(study, ranks, numbers)
    return replace(_checked(model, study, selection, numbers), outliers=_outliers(model, study))


def compare_ranks(
    data: Any, ranks: Any, model: Any, mode: int | str | None, **options: Any
) -> RankSelection:
    """The first step of `analyze` alone."""
    study = _with_samples(Study.read(data, model, 0, options), mode)
    return _compare(study, ranks, study.group_numbers(None))


def fewest_to_screen(model: Fitted, mode: int) -> int:
    """With fewer samples, each one has a leverage near 1."""
    return max(6, 3 + (model.ranks[mode] if isinstance(model, Tucker) else model.rank))


def is_matrix(model: Fitted) -> bool:
    return sum(size > 1 for size in model.shape) < 3


def _with_samples(study: Study, mode: int | str | None) -> Study:
    position = sample_mode(study.labels, study.values.ndim, mode)
    if study.kind == "parafac2" and position:
        raise ValueError(f"mode must be 0 for PARAFAC2, whose samples are slices; got {position}")
    return replace(study, mode=position)


def _arguments(study: Study) -> dict[str, Any]:
    """For a diagnostic that reads the data afresh."""
    data = study.slices() if study.kind == "parafac2" else study.placed(study.values)
    weights = study.entry_weights
    return {"data": data, "mode": study.mode, "entry_weights": weights, **study.arguments()}


def _compare(study: Study, ranks: Any, groups: Array) -> RankSelection:
    splits = SPLITS * (len(study.observed_samples) >= FEWEST_TO_SPLIT)
    if ranks is None:  # above the size of the shortest mode, core consistency cannot tell
        ranks = min(HIGHEST_RANK, *study.values.shape)
    with quietly():
        found = select_rank(
            ranks=ranks, model=study.kind, groups=groups, splits=splits, **_arguments(study)
        )
    models = {rank: replace(fit, labels=study.labels) for rank, fit in found.models.items()}
    return replace(found, models=models)


def _fit(study: Study, rank: Any, ranks: Any, groups: Array) -> tuple[Fitted, RankSelection | None]:
    if rank is None and ranks is None and study.samples == 1:
        rank = 1  # one sample cannot tell components apart
    if rank is not None:
        return study.fit(rank), None if ranks is None else _compare(study, ranks, groups)
    selection = _compare(study, ranks, groups)
    return selection.model, selection


def _outliers(model: Fitted, study: Study) -> Outliers | None:
    if len(study.observed_samples) < fewest_to_screen(model, study.mode):
        return None
    with quietly():
        return outliers(model, **_arguments(study))


def _checked(
    model: Fitted, study: Study, selection: RankSelection | None, groups: Array
) -> Analysis:
    core, halves = None, None
    rank: Any = model.ranks if isinstance(model, Tucker) else model.rank
    if not isinstance(model, Tucker) and not is_matrix(model):
        core = consistency(model, study) if rank ** len(model.shape) <= LARGEST_CORE else None
    pairs = draw_halves(study, groups, SPLITS)
    if pairs and len(study.observed_samples) >= FEWEST_TO_SPLIT:
        if isinstance(model, Tucker):  # a half cannot have more components than samples
            fewest = min(len(half) for pair in pairs for half in pair)
            rank = tuple(min(r, fewest) if m == study.mode else r for m, r in enumerate(rank))
        known = selection.halves.get(rank) if selection and selection.rank == rank else None
        halves = known or compare_halves(study, rank, pairs, **SURVEY)
    return Analysis(model, study, study.mode, selection, core, halves)
