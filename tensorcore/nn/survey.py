"""Finding a module's layers, and telling which of them can be replaced."""

from collections import Counter
from collections.abc import Callable, Iterable, Mapping
from fnmatch import fnmatchcase
from itertools import chain
from typing import Any, NamedTuple, TypeAlias

import torch
from torch import nn
from torch.nn.parameter import is_lazy
from torch.nn.utils import parametrize

from .factorized import KINDS, Factorized

Filter: TypeAlias = str | Iterable[str] | Callable[[str, nn.Module], bool] | None

_TRANSPOSED = (nn.ConvTranspose1d, nn.ConvTranspose2d, nn.ConvTranspose3d)
_HOOKS = ("_forward_pre_hooks", "_forward_hooks", "_backward_pre_hooks", "_backward_hooks")
_DTYPES = (torch.half, torch.bfloat16, torch.float, torch.double, torch.cfloat, torch.cdouble)


class Site(NamedTuple):
    """A linear or convolutional layer within a module."""

    layer: Any
    names: list[str]
    """Several, if the layer is used in several places."""
    obstacle: str | None
    """Why it cannot be replaced, if it cannot."""


def survey(module: nn.Module) -> dict[str, Site]:
    """The module's layers, each under its first name."""
    names: dict[nn.Module, list[str]] = {}
    for name, layer in module.named_modules(remove_duplicate=False):
        if isinstance(layer, KINDS + _TRANSPOSED):
            names.setdefault(layer, []).append(name)
    bound, users = _bound_by_parents(module), _users_of_memory(module)
    return {
        known[0]: Site(layer, known, bound.get(layer) or _obstacle(layer, users))
        for layer, known in names.items()
    }


def selected(sites: Mapping[str, Site], layers: Filter) -> set[str]:
    """The sites that pass the filter under any of their names."""
    if layers is None:
        return set(sites)
    if callable(layers):
        return {
            key for key, site in sites.items() if any(layers(n, site.layer) for n in site.names)
        }
    patterns = (
        list(layers) if isinstance(layers, Iterable) and not isinstance(layers, str) else [layers]
    )
    return set().union(*(_matching(sites, pattern) for pattern in patterns))


def count_parameters(module: nn.Module) -> int:
    return sum(parameter.numel() for parameter in module.parameters() if not is_lazy(parameter))


def _matching(sites: Mapping[str, Site], pattern: object) -> set[str]:
    if not isinstance(pattern, str):
        raise TypeError(
            f"layers must be names, patterns or a function of (name, layer), got {pattern!r}"
        )
    found = {
        key
        for key, site in sites.items()
        if any(fnmatchcase(n, pattern) or fnmatchcase(n, f"{pattern}.*") for n in site.names)
    }
    if not found:
        raise ValueError(
            f"layers holds {pattern!r}, which matches no linear or convolutional layer; "
            "see module.named_modules()"
        )
    return found


def _bound_by_parents(module: nn.Module) -> dict[nn.Module, str]:
    reasons = {}
    for parent in module.modules():
        if isinstance(parent, nn.MultiheadAttention):
            reason = f"{type(parent).__name__} reads its weight directly"
        elif isinstance(parent, Factorized):
            reason = "it is part of a compressed layer"
        else:
            continue
        reasons.update(dict.fromkeys(parent.children(), reason))
    return reasons


def _users_of_memory(module: nn.Module) -> Counter[int]:
    """By address, since weights are also tied through views and `.data`."""
    tensors = chain.from_iterable(
        chain(part.parameters(recurse=False), part.buffers(recurse=False))
        for part in module.modules()
    )
    plain = (t for t in tensors if type(t) in (nn.Parameter, torch.Tensor))
    return Counter(tensor.data_ptr() for tensor in plain if tensor.layout is torch.strided)


def _obstacle(layer: Any, users: Counter[int]) -> str | None:
    return _in_behaviour(layer) or _in_weights(layer, users)


def _in_behaviour(layer: Any) -> str | None:
    if isinstance(layer, _TRANSPOSED):
        return "it is a transposed convolution"
    if getattr(layer, "groups", 1) != 1:
        return f"it has {layer.groups} groups"
    if parametrize.is_parametrized(layer) or not isinstance(layer.weight, nn.Parameter):
        return "its weight is parametrized"
    kind = next(kind for kind in KINDS if isinstance(layer, kind))
    for method in ("__call__", "forward", "_conv_forward"):
        if method in vars(layer) or getattr(type(layer), method, 0) is not getattr(kind, method, 0):
            return "it has its own forward"
    if is_lazy(layer.weight):
        return "its weight is not initialized yet"
    if any(getattr(layer, hooks) for hooks in _HOOKS):
        return "it has hooks"
    if set(layer.state_dict()) - {"weight", "bias"}:
        return "it holds more than a weight and a bias"
    return None


def _in_weights(layer: Any, users: Counter[int]) -> str | None:
    weight = layer.weight
    dense = type(weight) is nn.Parameter and weight.layout is torch.strided
    if not dense or weight.dtype not in _DTYPES:
        return "its weight is quantized, sparse or sharded"
    if weight.is_meta or not weight.any():
        return "its weight has no values, or only zeros"
    if not weight.isfinite().all():
        return "its weight holds NaN or infinity"
    if any(users[parameter.data_ptr()] > 1 for parameter in layer.parameters()):
        return "its parameters are tied to others"
    return None
