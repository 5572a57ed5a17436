"""The figures of `tc.plot`. Each is new and unknown to pyplot, unless `figure` gives one."""

from dataclasses import replace
from typing import Any, TypeVar

from matplotlib.figure import Figure

from ..algebra.operands import is_labelled
from ..diagnostics import Jackknife, Outliers, RankSelection, SplitHalf
from ..diagnostics.components import checked_model
from ..diagnostics.study import Study
from ..errors import quietly
from ..models import CP
from . import checks, curves, maps
from .modes import sample_mode

T = TypeVar("T")


def loadings(
    model: Any,
    jackknife: Jackknife | None = None,
    *,
    mode: Any = None,
    figure: Figure | None = None,
) -> Figure:
    """The loadings on their axes and the scores of the samples, which are in `mode`.

    A `jackknife` of the model adds bands of two standard errors.
    """
    errors = None if jackknife is None else _checked(jackknife, Jackknife, "jackknife")
    return curves.loadings_chart(model, mode, errors).figure(figure)


def landscapes(
    source: Any, samples: Any = None, *, mode: Any = None, figure: Figure | None = None
) -> Figure:
    """A map of each component of a three-way CP model, or of some `samples` of three-way data."""
    if isinstance(source, CP):
        return maps.components_chart(source, mode).figure(figure)
    if is_labelled(source) and source.ndim == 2:
        source = source.expand_dims("sample")
    with quietly():  # a wholly missing slice is no matter for a picture
        study = Study.read(source, "cp", 0, {})
    return maps.samples_chart(_by_sample(study, mode), samples).figure(figure)


def residuals(
    model: Any, data: Any, samples: Any = None, *, mode: Any = None, figure: Figure | None = None
) -> Figure:
    """Maps of the data, model and residual of some `samples`, and the residuals along each mode.

    The maps need three modes, and show by default a typical sample and the one fitted worst.
    """
    model = checked_model("model", model)
    with quietly():
        study = _by_sample(Study.of(model, data, 0, {}), mode)
    left = study.residuals(model)
    chart = maps.spread_chart(study, left)
    if left.ndim == 3 or samples is not None:
        caption, panels = maps.residuals_chart(study, left, samples)
        chart = chart._replace(caption=caption, panels=panels + chart.panels)
    return chart.figure(figure)


def profiles(model: Any, *, figure: Figure | None = None) -> Figure:
    """The samples' elution profiles in a PARAFAC2, shifted or CP model, by component."""
    return curves.profiles_chart(model).figure(figure)


def rank_selection(result: RankSelection, *, figure: Figure | None = None) -> Figure:
    """The fit, core consistency and agreement of halves at each rank."""
    return checks.rank_chart(_checked(result, RankSelection, "select_rank")).figure(figure)


def split_half(
    result: SplitHalf, split: int | None = None, *, figure: Figure | None = None
) -> Figure:
    """The loadings of two halves over each other; by default of the median split."""
    return curves.halves_chart(_checked(result, SplitHalf, "split_half"), split).figure(figure)


def influence(result: Outliers, *, figure: Figure | None = None) -> Figure:
    """Each sample's residual against its leverage, with the outliers named."""
    return checks.influence_chart(_checked(result, Outliers, "outliers")).figure(figure)


def convergence(model: Any, *, figure: Figure | None = None) -> Figure:
    """The objective at each iteration, and at the end of each start."""
    return checks.convergence_chart(model).figure(figure)


def _by_sample(study: Study, mode: Any) -> Study:
    return replace(study, mode=sample_mode(study.labels, study.values.ndim, mode))


def _checked(result: Any, kind: type[T], source: str) -> T:
    if not isinstance(result, kind):
        raise TypeError(
            f"expected the result of tc.diagnostics.{source}, got {type(result).__name__}"
        )
    return result
