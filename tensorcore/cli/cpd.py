"""Fit a CP (PARAFAC) model to the array in a file."""

from argparse import ArgumentParser, Namespace
from functools import partial
from typing import Any

import tensorcore as tc

from ..files import as_path
from .fitting import (
    add_fit_arguments,
    add_input_arguments,
    add_options,
    check_target,
    fit_options,
    given_options,
    read_input,
)
from .output import deliver

_OWN_OPTIONS: dict[str, dict[str, Any]] = {
    "loss": {"help": "squared (the default), huber, absolute, poisson, gamma or bernoulli"},
    "memory_limit": {
        "type": lambda text: int(text) if text.isdecimal() else text,
        "metavar": "SIZE",
        "help": "the most memory to use, in bytes or as 2GB",
    },
    "checkpoint": {"type": as_path, "metavar": "FILE", "help": "save progress here, and resume"},
}


def add_arguments(parser: ArgumentParser) -> None:
    add_component_arguments(parser)
    add_options(parser, _OWN_OPTIONS)


def add_component_arguments(parser: ArgumentParser) -> None:
    add_input_arguments(parser)
    parser.add_argument("--rank", type=int, required=True, metavar="R", help="how many components")
    add_fit_arguments(parser)


def run(arguments: Namespace) -> None:
    check_target("--checkpoint", arguments.checkpoint, [arguments.file])
    options = fit_options(arguments) | given_options(arguments, _OWN_OPTIONS)
    # Reading the whole array could itself break the limit.
    data = read_input(arguments, partial(tc.load, lazy=True if arguments.memory_limit else None))
    model = tc.cpd(data, arguments.rank, **options)
    deliver(model, arguments, f"CP model of rank {model.rank}", rank=model.rank)
