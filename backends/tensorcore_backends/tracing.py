"""Keeping bookkeeping out of the graphs that `torch.compile` traces."""

from collections.abc import Callable

from .protocol import P


def untraced(function: Callable[P, None]) -> Callable[P, None]:
    """Have the tracer run `function` instead of reading it. Its effects must last.

    This is the mark of `torch.compiler.assume_constant_result`, set without importing PyTorch.
    """
    vars(function)["_dynamo_marked_constant"] = True
    return function
