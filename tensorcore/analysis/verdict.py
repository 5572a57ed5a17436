"""What an analysis amounts to, in plain words."""

from dataclasses import dataclass, field

import numpy as np

from ..diagnostics.components import findings
from ..diagnostics.halves import ALIKE
from ..diagnostics.rank_evidence import CONSISTENT, percent
from ..diagnostics.study import Study
from ..eem.names import listed
from ..models import Tucker
from .route import FEWEST_TO_SPLIT, Analysis, fewest_to_screen, is_matrix

FEW_SAMPLES = 10
"""With fewer, checks that pass say little about other samples."""
HEADLINES = {
    "passed": "The model passed the checks below.",
    "doubtful": "The model is not validated: read the warnings before you use it.",
    "unvalidated": "The model is not validated: some checks were impossible or inconclusive.",
}


@dataclass
class Verdict:
    description: str
    passed: list[str] = field(default_factory=list)
    warnings: list[str] = field(default_factory=list)
    unchecked: list[str] = field(default_factory=list)

    @property
    def status(self) -> str:
        return "doubtful" if self.warnings else "unvalidated" if self.unchecked else "passed"

    @property
    def headline(self) -> str:
        return HEADLINES[self.status]

    @property
    def remarks(self) -> list[tuple[str, str]]:
        kinds = {"warning": self.warnings, "not checked": self.unchecked, "passed": self.passed}
        return [(kind, text) for kind, texts in kinds.items() for text in texts]

    def note(self, good: bool, if_good: str, if_bad: str) -> None:
        (self.passed if good else self.warnings).append(if_good if good else if_bad)

    def __str__(self) -> str:
        remarks = (f"  {kind:11}  {text}" for kind, text in self.remarks)
        return "\n".join([self.description, self.headline, *remarks])


def judge(analysis: Analysis) -> Verdict:
    model, study = analysis.model, analysis.study
    error = None if study is None else _relative_error(analysis, study)
    verdict = Verdict(_description(analysis, error), warnings=list(analysis.cautions))
    if error is not None and model.report and error > 1.02 * model.report.relative_error + 1e-3:
        verdict.warnings.append(
            f"Its relative error is {error:.3g} on these data but was "
            f"{model.report.relative_error:.3g} in its fit: these may be other data."
        )
    _judge_fit(analysis, verdict)
    if study is None:
        verdict.unchecked.append(
            "Without the data, the rank, residuals, halves and outliers cannot be checked."
        )
        return verdict
    samples = len(study.observed_samples)
    _judge_rank(analysis, verdict)
    _judge_halves(analysis, verdict, samples)
    _judge_samples(analysis, verdict, samples)
    return verdict


def _relative_error(analysis: Analysis, study: Study) -> float:
    roots = np.sqrt(study.weights) / study.peak
    misfit = np.linalg.norm(roots * study.residuals(analysis.model))
    return float(misfit / (np.linalg.norm(roots * study.filled) or 1))


def _description(analysis: Analysis, error: float | None) -> str:
    model = analysis.model
    kind = {"CP": "CP (PARAFAC)", "Parafac2": "PARAFAC2"}.get(type(model).__name__, "Tucker")
    size = f"ranks {model.ranks}" if isinstance(model, Tucker) else f"rank {model.rank}"
    if error is None and model.report:
        error = model.report.relative_error
    fit = "" if error is None else f", which explains {1 - error**2:.2%} of the sum of squares"
    samples = model.shape[analysis.mode]
    text = f"A {kind} model of {size} for {samples} sample{'s' * (samples > 1)}{fit}."
    if analysis.selection is None:
        text += " No other rank was compared with it."
    if analysis.dropped:
        text += f" Dropped as outliers: {', '.join(map(str, analysis.dropped))}."
    return text


def _judge_fit(analysis: Analysis, verdict: Verdict) -> None:
    model = analysis.model
    if "degenerate" in findings(model):
        verdict.warnings.append("Two components cancel each other and mean nothing one by one.")
    if model.report:
        verdict.note(model.report.converged, "The fit converged.", "The fit did not converge.")
    if is_matrix(model) and not isinstance(model, Tucker):
        verdict.unchecked.append(
            "The data are a single matrix, which many sets of components fit equally well: "
            "they cannot be resolved into pure components."
        )


def _judge_rank(analysis: Analysis, verdict: Verdict) -> None:
    model, selection, core = analysis.model, analysis.selection, analysis.core_consistency
    if selection and not isinstance(model, Tucker) and not is_matrix(model):
        best, top = selection.rank, selection.table[-1]
        if not selection.supported:
            verdict.warnings.append("The data support none of the ranks that were tried.")
        elif best == top.rank == model.rank and not top.leaves_noise:
            verdict.unchecked.append(f"Rank {best} is the highest tried; more may be present.")
        else:
            verdict.note(
                best == model.rank,
                f"Rank {best} is the highest that the data support.",
                f"The data support rank {best} rather than {model.rank}.",
            )
        if any(row.leaves_structure for row in selection.table if row.rank == model.rank):
            verdict.warnings.append(
                f"Rank {model.rank} leaves much structure unexplained; look at the residuals."
            )
    if core is not None and not isinstance(model, Tucker) and model.rank > 1:
        value = f"The core consistency is {percent(core)}"
        doubt = f"{value}: there may be too many components, or very similar ones."
        verdict.note(core >= CONSISTENT, f"{value}.", doubt)


def _judge_halves(analysis: Analysis, verdict: Verdict, samples: int) -> None:
    model, halves = analysis.model, analysis.halves
    if halves is None:
        verdict.unchecked.append(
            f"Split-half validation needs at least {FEWEST_TO_SPLIT} samples, not all replicates."
        )
        return
    figure = f"(weakest congruence {halves.weakest:.3f}; {ALIKE} is needed)"
    if not halves.agree and not isinstance(model, Tucker) and samples // 2 <= model.rank:
        verdict.unchecked.append(f"The halves disagree, but are too small to tell {figure}.")
        return
    verdict.note(
        halves.agree,
        f"Halves of the samples give the same components {figure}.",
        f"Halves of the samples do not confirm the components {figure}.",
    )


def _judge_samples(analysis: Analysis, verdict: Verdict, samples: int) -> None:
    if (found := analysis.outliers) is None:
        needed = fewest_to_screen(analysis.model, analysis.mode)
        verdict.unchecked.append(f"Outliers cannot be told among fewer than {needed} samples.")
    else:
        verdict.note(
            not found.flagged,
            f"No {'further ' * bool(analysis.dropped)}sample is an outlier.",
            f"Outliers that are still in the model: {listed(list(map(str, found.flagged)))}.",
        )
    if samples < FEW_SAMPLES:
        verdict.unchecked.append(
            f"With only {samples} sample{'s' * (samples > 1)}, no check can show that the "
            "components hold for others."
        )
