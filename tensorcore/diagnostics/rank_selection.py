"""Choosing the number of components."""

from collections.abc import Iterable
from dataclasses import dataclass, field, replace
from functools import cache
from typing import Any

import numpy as np

from tensorcore_backends import Array

from ..decompositions.cp_setup import check_rank
from ..decompositions.cpd import cpd
from ..errors import check_integer, quietly
from ..models import Report
from .components import Fitted, degeneracy, findings
from .consistency import LARGEST_CORE, consistency
from .halves import SplitHalf, compare_halves, draw_halves
from .rank_evidence import RankEvidence, objection, recommend
from .results import BULKY, Result, plotted, tabulate
from .study import Study

SURVEY = {"tol": 1e-5}
"""Enough to compare ranks; surplus components would crawl on without changing a verdict."""
ROUGH = {"tol": 1e-4, "starts": 4}
"""For the halves of a rank below one that is supported."""
GLANCE = {"tol": 1e-4, "starts": 2, "max_iter": 100}
"""For one split of a rank that would not be supported even if they agreed."""
SAME_FIT = 1e-3
"""Starts whose objectives differ by less than this share agree."""
FEWEST_STARTS = 4
"""So that their agreement means something, even where the fit would trust its first."""


@dataclass(frozen=True, eq=False, repr=False)
class RankSelection(Result):
    """The result of `select_rank`."""

    rank: int
    """The recommendation."""
    supported: bool
    """False if the data support no rank that was tried; `rank` is then the lowest."""
    reason: str
    table: tuple[RankEvidence, ...]
    """One row per rank, ascending. `pandas.DataFrame(table)` works."""
    models: dict[int, Fitted] = field(metadata=BULKY)
    """The best fit at each rank."""
    halves: dict[int, SplitHalf] = field(metadata=BULKY)
    """By rank; empty if the samples were not split."""

    @property
    def model(self) -> Fitted:
        """The fit at the recommended rank."""
        return self.models[self.rank]

    def plot(self) -> Any:
        """A matplotlib figure of the evidence at each rank."""
        return plotted("rank_selection", self)

    def __repr__(self) -> str:
        rows = [
            (f"{'→ ' * (row.rank == self.rank and self.supported)}{row.rank}", *row.cells.values())
            for row in self.table
        ]
        return f"{tabulate(('rank', *self.table[0].cells), rows)}\n{self.reason}"


def select_rank(
    data: Any,
    ranks: int | Iterable[int],
    *,
    model: Any = "cp",
    mode: int | str = 0,
    groups: Any = None,
    splits: int = 3,
    **options: Any,
) -> RankSelection:
    """Fit each rank, check each fit, and recommend the highest rank that the data support.

    Args:
        data: Anything that the fit takes.
        ranks: The numbers of components to try, or the highest of them.
        model: "cp" or "parafac2".
        splits: How many splits into halves to try at each rank; 0 for none.

    The other arguments are those of `split_half`.
    """
    study = Study.read(data, model, mode, options)
    tried = _checked_ranks(ranks, study)
    pairs = draw_halves(study, groups, check_integer("splits", splits, minimum=0))
    fit = cache(lambda rank: _fit(study, rank))
    rows, halves = list[RankEvidence](), dict[int, SplitHalf]()
    for rank in reversed(tried):
        following = fit(rank + 1) if rank + 1 in tried else None
        row = _evidence(study, rank, fit(rank - 1) if rank > 1 else None, fit(rank), following)
        if pairs:
            halves = {rank: _halves(study, pairs, row, rows), **halves}
            row = replace(row, split_half=halves[rank].weakest, halves_agree=halves[rank].agree)
        rows.insert(0, row)
    best, supported, reason = recommend(rows, min(map(len, pairs[0])) if pairs else 0)
    models = {rank: fit(rank) for rank in tried}
    if supported:  # the one model that will be used deserves the fit's full precision
        candidates = study.fit(best.rank), fit(best.rank)
        models[best.rank] = min(candidates, key=lambda found: _report(found).objective)
    return RankSelection(best.rank, supported, reason, tuple(rows), models, halves)


def _checked_ranks(ranks: Any, study: Study) -> list[int]:
    if study.kind == "tucker":
        raise ValueError(
            "model='tucker' is not supported: core consistency and the pairing of components are "
            "not defined for it; compare its ranks with cross_validate"
        )
    if hasattr(ranks, "tolist"):
        ranks = ranks.tolist()
    listed = ranks if isinstance(ranks, Iterable) else range(1, check_rank(ranks) + 1)
    tried = sorted({check_rank(rank) for rank in listed})
    if not tried:
        raise ValueError("ranks is empty; give some, such as range(1, 7)")
    if tried[-1] ** study.values.ndim > LARGEST_CORE:
        raise ValueError(
            f"ranks up to {tried[-1]} are too high for core consistency; use cross_validate"
        )
    return tried


def _halves(
    study: Study, pairs: list[tuple[Array, Array]], row: RankEvidence, higher: list[RankEvidence]
) -> SplitHalf:
    """They are fitted with care only where they can decide."""
    if objection(replace(row, halves_agree=True)):
        return compare_halves(study, row.rank, pairs[:1], **GLANCE)
    effort = SURVEY if all(map(objection, higher)) else ROUGH
    return compare_halves(study, row.rank, pairs, **effort)


def _fit(study: Study, rank: int) -> Fitted:
    model = study.fit(rank, **SURVEY)
    if len(_report(model).starts) >= FEWEST_STARTS or "starts" in study.options:
        return model
    return study.fit(rank, starts=FEWEST_STARTS, **SURVEY)


def _report(model: Fitted) -> Report:
    assert model.report is not None
    return model.report


def _evidence(
    study: Study, rank: int, previous: Fitted | None, model: Fitted, following: Fitted | None
) -> RankEvidence:
    """Losses and gains are shares of the data's sum of squares."""
    report = _report(model)
    loss = report.relative_error**2
    gain = (_report(previous).relative_error ** 2 if previous else float(study.filled.any())) - loss
    next_gain = _strongest_leftover(study, model)
    if following:
        next_gain = max(next_gain, loss - _report(following).relative_error ** 2)
    noise = max(_gain_from_noise(study, rank) * loss, study.rounding)
    return RankEvidence(
        rank,
        report.explained,
        report.relative_error,
        consistency(model, study),
        gain / noise,
        next_gain / noise,
        len(report.starts),
        _agreeing_starts(study, report),
        degeneracy(model),
        None,
        False,
        findings(model),
    )


def _agreeing_starts(study: Study, report: Report) -> int:
    """On exact data the starts end at rounding level, where their differences mean nothing."""
    level = max(16 * float(np.finfo(study.values.dtype).eps), 1e-12)
    with np.errstate(over="ignore"):
        rounding = level * np.sum(study.weights * np.abs(study.filled) ** 2)
    limit = report.objective + SAME_FIT * abs(report.objective) + rounding
    return sum(bool(start <= limit) for start in report.starts)


def _gain_from_noise(study: Study, rank: int) -> float:
    """About the largest share of white residuals that one component can explain.

    A Gaussian tensor's best rank-one term has a norm of at most σ·Σ√(rows of each mode).
    """
    rows = np.array(study.values.shape)
    if study.kind == "parafac2":
        rows[1] = study.lengths.sum() - study.samples * min(rank - 1, study.lengths.min()) / 2
    freedom = np.count_nonzero(study.weights) - rank * (rows.sum() - len(rows) + 1)
    return float(np.sqrt(rows).sum() ** 2 / max(freedom, 1))


def _strongest_leftover(study: Study, model: Fitted) -> float:
    """The share of the data that the best single component of the residuals would explain."""
    roots, peak = np.sqrt(study.weights), study.peak
    residuals: Array = roots * study.residuals(model) / peak
    if study.kind == "parafac2":  # a single component may have any profile in each slice
        residuals, room = residuals.reshape(-1, residuals.shape[2]), study.lengths.sum()
        density = np.count_nonzero(roots) / (room * residuals.shape[1])
    else:
        density = np.count_nonzero(roots) / roots.size
    with quietly():
        term = cpd(residuals, 1, starts=2, tol=1e-3, progress=False)
    total = np.linalg.norm(roots * study.filled / peak) ** 2 or 1.0
    return float(term.weights[0] ** 2 / density / total)
