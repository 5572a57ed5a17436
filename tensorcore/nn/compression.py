"""Compressing the layers of a module."""

import copy
import numbers
from collections.abc import Mapping
from typing import Any

from torch import Tensor, nn

from ..errors import check_choice, check_integer, check_nonnegative
from .factorized import Factorized
from .forms import Fit, form_of
from .goals import fit_to_budget, fit_to_error, fit_to_rank
from .report import CompressionReport, LayerReport, Rank
from .survey import Filter, Site, count_parameters, selected, survey


def compress(
    module: nn.Module,
    rank: Rank | Mapping[str, Rank] | None = None,
    *,
    max_error: float | None = None,
    budget: float | None = None,
    method: str = "tucker",
    layers: Filter = None,
    seed: int = 0,
) -> nn.Module:
    """A copy of `module` with its Linear and Conv1d/2d/3d layers as smaller, trainable ones.

    Give exactly one of `rank`, `max_error` and `budget`. Layers that cannot be replaced, or that
    would not shrink, stay as they are.

    Args:
        module: A network or a single layer. It is not changed.
        rank: One for all layers, or `{name: rank}` for those to compress. For Tucker it may be a
            pair (outputs, inputs).
        max_error: A bound on ‖W − reconstruction‖ / ‖W‖ for each layer's weight.
        budget: The most parameters that the whole result may have: an integer count, or a float
            share of the present number. They go where they lower the layers' errors most.
        method: "tucker" or "cp". Linear layers and 1×1 convolutions get a truncated SVD in both.
        layers: Which to consider: names of layers or of their parents, with shell wildcards, or a
            function of (name, layer).
        seed: For the fits' random draws. PyTorch's own generator is not used.

    Returns:
        The compressed module. Its `compression_report` says what became of each layer.
    """
    if not isinstance(module, nn.Module):
        raise TypeError(f"module must be a torch.nn.Module, got {type(module).__name__}")
    _check_one_goal(rank=rank, max_error=max_error, budget=budget)
    check_choice("method", method, ("tucker", "cp"))
    seed = check_integer("seed", seed, minimum=0)
    sites = survey(module)
    wanted = selected(sites, layers)
    if rank is not None:
        ranks = _ranks_by_site(rank, sites)
        wanted &= set(ranks)
    forms = {
        name: form_of(site.layer.weight, method, seed)
        for name, site in sites.items()
        if name in wanted and not site.obstacle
    }
    if rank is not None:
        fits = {name: fit_to_rank(form, ranks[name]) for name, form in forms.items()}
    elif max_error is not None:
        bound = check_nonnegative("max_error", max_error)
        fits = {name: fit_to_error(form, bound) for name, form in forms.items()}
    else:
        present = count_parameters(module)
        fits = fit_to_budget(forms, _allowed_parameters(budget, present), present)
    return _rebuilt(module, sites, fits)


def _check_one_goal(**goals: object) -> None:
    given = [name for name, value in goals.items() if value is not None]
    if len(given) != 1:
        raise ValueError(
            f"give exactly one of rank, max_error and budget; got {' and '.join(given) or 'none'}"
        )


def _ranks_by_site(rank: Any, sites: Mapping[str, Site]) -> dict[str, Rank]:
    if not isinstance(rank, Mapping):
        return dict.fromkeys(sites, _checked_rank("rank", rank))
    first_names = {name: first for first, site in sites.items() for name in site.names}
    if unknown := [name for name in rank if name not in first_names]:
        raise ValueError(
            f"rank names {unknown}, which are not linear or convolutional layers of the module; "
            "see module.named_modules()"
        )
    return {first_names[name]: _checked_rank(f"rank[{name!r}]", rank[name]) for name in rank}


def _checked_rank(name: str, rank: Any) -> Rank:
    if not isinstance(rank, (tuple, list)):
        return check_integer(name, rank)
    if len(rank) != 2:
        raise ValueError(f"{name} must be an integer or a pair (outputs, inputs), got {rank}")
    return check_integer(name, rank[0]), check_integer(name, rank[1])


def _allowed_parameters(budget: Any, present: int) -> int:
    if isinstance(budget, numbers.Integral):
        return check_integer("budget", budget)
    share = check_nonnegative("budget", budget)
    if share > 1:
        raise ValueError(f"budget must be a share up to 1.0 or an integer count, got {budget}")
    return int(share * present)


def _rebuilt(
    module: nn.Module, sites: Mapping[str, Site], fits: Mapping[str, Fit | str]
) -> nn.Module:
    replacements, rows = {}, {}
    for name, (layer, _, obstacle) in sites.items():
        fit, before = fits.get(name, obstacle or "it was not selected"), count_parameters(layer)
        if isinstance(fit, str):
            rows[name] = LayerReport(before, before, reason=fit)
        else:
            new = replacements[layer] = Factorized(layer, fit.stages)
            rows[name] = LayerReport(before, count_parameters(new), fit.rank, fit.relative_error)
    result = _copy_replacing(module, replacements)
    _unfuse(result)
    report = CompressionReport(rows, count_parameters(module), count_parameters(result))
    vars(result)["compression_report"] = report
    return result


def _unfuse(module: nn.Module) -> None:
    """In inference, an encoder layer would rebuild its whole weights for one fused kernel."""
    for part in module.modules():
        if isinstance(part, nn.TransformerEncoderLayer) and Factorized in map(
            type, part.children()
        ):
            part.activation_relu_or_gelu = 0  # only chooses that kernel, not the activation


def _copy_replacing(module: nn.Module, replacements: Mapping[Any, nn.Module]) -> nn.Module:
    """`deepcopy` takes what its memo holds as already copied, wherever that is referred to."""
    memo: dict[int, Any] = {id(old): new for old, new in replacements.items()}
    for part in module.modules():
        # Pruning and the old weight_norm leave results of autograd, which deepcopy refuses.
        for value in (*vars(part).values(), *part.buffers(recurse=False)):
            if isinstance(value, Tensor) and not value.is_leaf:
                memo[id(value)] = value.detach().clone()
    return copy.deepcopy(module, memo)
