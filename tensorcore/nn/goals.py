"""Fitting layers to a rank, to an error bound or to a budget.

Each goal gives every layer a fit, or the reason why it is better left as it is.
"""

from collections.abc import Mapping
from functools import cache

from .forms import Fit, Form
from .ladder import allocate, lowest_passing
from .report import Rank


def fit_to_rank(form: Form, rank: Rank) -> Fit | str:
    attainable = form.attainable(rank)
    if form.cost(attainable) >= form.weight.numel():
        return f"it would not shrink at rank {rank}"
    return form.fit(attainable)


def fit_to_error(form: Form, max_error: float) -> Fit | str:
    """About the smallest fit whose measured error meets the bound."""
    ladder = form.ladder()
    guess = form.corrected(ladder, ladder.first_within(max_error)).first_within(max_error)

    @cache
    def fit(rung: int) -> Fit | str:
        rank = ladder.ranks[rung]
        return f"it would not shrink at error {max_error:g}" if rank is None else form.fit(rank)

    def passes(rung: int) -> bool:
        found = fit(rung)
        return isinstance(found, str) or found.relative_error <= max_error

    return fit(lowest_passing(passes, guess, ladder.top))


def fit_to_budget(forms: Mapping[str, Form], budget: int, present: int) -> dict[str, Fit | str]:
    """Bring a module of `present` parameters down to `budget`, for a low sum of squared errors."""
    fixed = present - sum(form.weight.numel() for form in forms.values())
    ladders = [form.ladder() for form in forms.values()]
    if (least := fixed + sum(int(ladder.costs[0]) for ladder in ladders)) > budget:
        raise ValueError(
            f"budget allows {budget:,} parameters, but the module needs at least {least:,}, of "
            f"which {fixed:,} are not in weights that can be compressed; raise it"
        )
    rungs = allocate(ladders, budget - fixed)
    ladders = [
        ladder if rung == ladder.top else form.corrected(ladder, rung)
        for form, ladder, rung in zip(forms.values(), ladders, rungs, strict=True)
    ]
    rungs = allocate(ladders, budget - fixed)
    ranks = (ladder.ranks[rung] for ladder, rung in zip(ladders, rungs, strict=True))
    return {
        name: "the budget allows it whole" if rank is None else form.fit(rank)
        for (name, form), rank in zip(forms.items(), ranks, strict=True)
    }
