"""Fit a Tucker model to the array in a file."""

from argparse import ArgumentParser, ArgumentTypeError, Namespace

import tensorcore as tc

from ..io.variable import format_shape
from .fitting import add_fit_arguments, add_input_arguments, fit_options, flag, read_input
from .output import deliver

_WHOLE_MODE = ("all", "full", "none", "whole")
_ITERATIVE_OPTIONS = ("nonnegative", "starts", "tol", "max_iter")


def add_arguments(parser: ArgumentParser) -> None:
    add_input_arguments(parser)
    size = parser.add_mutually_exclusive_group(required=True)
    size.add_argument(
        "--ranks",
        "--rank",
        type=_ranks,
        nargs="+",
        metavar="R",
        help="one per mode, as 3 4 2 or 3,4,2, or one for all modes; 'all' leaves a mode whole",
    )
    size.add_argument(
        "--max-error",
        type=float,
        metavar="E",
        help="truncate a multilinear SVD at this relative error",
    )
    add_fit_arguments(parser)


def _ranks(text: str) -> list[int | None]:
    words = text.lower().replace(",", " ").split()
    if not words or not all(word.isdecimal() or word in _WHOLE_MODE for word in words):
        raise ArgumentTypeError(f"expected positive integers or 'all', got {text!r}")
    return [None if word in _WHOLE_MODE else int(word) for word in words]


def run(arguments: Namespace) -> None:
    model = _fit(arguments) if arguments.ranks else _truncate(arguments)
    heading = f"Tucker model with a {format_shape(model.ranks)} core"
    deliver(model, arguments, heading, ranks=model.ranks)


def _fit(arguments: Namespace) -> tc.Tucker:
    if arguments.method not in (None, "auto"):
        raise ValueError("--method needs --max-error: a fit with --ranks has only one method")
    options = fit_options(arguments)
    options.pop("method", None)
    ranks = [rank for group in arguments.ranks for rank in group]
    data = read_input(arguments)
    return tc.tucker(data, ranks * len(data.shape) if len(ranks) == 1 else ranks, **options)


def _truncate(arguments: Namespace) -> tc.Tucker:
    for option in _ITERATIVE_OPTIONS:
        if getattr(arguments, option) is not None:
            raise ValueError(f"{flag(option)} needs --ranks: --max-error does not iterate")
    return tc.mlsvd(read_input(arguments), max_error=arguments.max_error, **fit_options(arguments))
