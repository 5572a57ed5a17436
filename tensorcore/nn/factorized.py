"""The module that takes a compressed layer's place."""

from typing import Any, NamedTuple, TypeAlias

import torch
from torch import Tensor, nn

Layer: TypeAlias = nn.Linear | nn.Conv1d | nn.Conv2d | nn.Conv3d

KINDS = (nn.Linear, nn.Conv1d, nn.Conv2d, nn.Conv3d)
"""By the number of spatial dimensions."""

_GEOMETRY = ("stride", "padding", "dilation", "padding_mode")
_SIZES = ("in_features", "out_features", "in_channels", "out_channels", "kernel_size", "groups")


class Stages(NamedTuple):
    """The weights of a factorized layer, in the order in which they act."""

    reduce: Tensor | None
    """(rank, inputs), or None where the core reads the inputs themselves."""
    core: Tensor
    """(rank, rank, *kernel), or (rank, 1, *kernel) if each channel is filtered on its own."""
    expand: Tensor | None
    """(outputs, rank), or None where the core gives the outputs themselves."""

    def composed(self) -> Tensor:
        """The weight of the single layer that does what the stages do."""
        weight = self.core
        if self.reduce is not None:
            depthwise = weight.shape[1] < len(self.reduce)
            subscripts = "sr...,si->si..." if depthwise else "sr...,ri->si..."
            weight = torch.einsum(subscripts, weight, self.reduce)
        if self.expand is not None:
            weight = torch.einsum("os,si...->oi...", self.expand, weight)
        return weight

    def to(self, device: torch.device | str, dtype: torch.dtype) -> "Stages":
        reduce, expand = (w if w is None else w.to(device, dtype) for w in self[::2])
        return Stages(reduce, self.core.to(device, dtype), expand)


class Factorized(nn.Module):
    """A linear or convolutional layer as up to three smaller ones of the same kind.

    `reduce` mixes the inputs into fewer channels, `core` has the original's kernel size, stride,
    padding and dilation, and `expand` mixes its channels into the outputs. The last has the bias.
    """

    def __init__(self, original: Layer, stages: Stages) -> None:
        super().__init__()
        # Kept for code that asks a layer for its sizes.
        described = {name: getattr(original, name, None) for name in _SIZES + _GEOMETRY}
        vars(self).update({name: value for name, value in described.items() if value is not None})
        reduce, core, expand = stages
        geometry = {name: described[name] for name in _GEOMETRY if core.ndim > 2}
        if reduce is not None:
            geometry["groups"] = len(reduce) // core.shape[1]
        self.reduce = None if reduce is None else _mixer(original, reduce)
        self.core = _stage(original, core, **geometry)
        self.expand = None if expand is None else _mixer(original, expand)
        if original.bias is not None:
            (self.expand or self.core).bias = _parameter(original.bias, like=original.bias)
        self.train(original.training)

    def forward(self, input: Tensor) -> Tensor:
        if self.reduce is not None:
            input = self.reduce(input)
        output: Tensor = self.core(input)
        if self.expand is not None:
            output = self.expand(output)
        return output

    @property
    @torch.jit.unused
    def weight(self) -> Tensor:
        """The weight that the stages amount to: differentiable, and computed anew on each read."""
        reduce, expand = (
            None if mixer is None else mixer.weight.flatten(1)
            for mixer in (self.reduce, self.expand)
        )
        return Stages(reduce, self.core.weight, expand).composed()

    @property
    @torch.jit.unused
    def bias(self) -> Tensor | None:
        return (self.expand or self.core).bias


def _mixer(original: Layer, matrix: Tensor) -> Layer:
    return _stage(original, matrix.reshape(*matrix.shape, *[1] * (original.weight.ndim - 2)))


def _stage(original: Layer, weight: Tensor, **options: Any) -> Layer:
    outputs, inputs, *kernel = weight.shape
    if kernel:
        options["kernel_size"] = tuple(kernel)
    # On the meta device nothing is initialized, so the caller's random numbers stay undrawn.
    stage: Layer = KINDS[len(kernel)](
        inputs * options.get("groups", 1), outputs, bias=False, device="meta", **options
    )
    stage.weight = _parameter(weight, like=original.weight)
    return stage


def _parameter(values: Tensor, like: Tensor) -> nn.Parameter:
    own = values.detach().to(like).clone(memory_format=torch.contiguous_format)
    return nn.Parameter(own, like.requires_grad)
