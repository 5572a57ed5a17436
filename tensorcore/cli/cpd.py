"""Fit a CP (PARAFAC) model to the array in a file."""

from argparse import ArgumentParser, Namespace

import tensorcore as tc

from .fitting import add_fit_arguments, add_input_arguments, fit_options, read_input
from .output import deliver


def add_arguments(parser: ArgumentParser) -> None:
    add_input_arguments(parser)
    parser.add_argument("--rank", type=int, required=True, metavar="R", help="how many components")
    add_fit_arguments(parser)


def run(arguments: Namespace) -> None:
    model = tc.cpd(read_input(arguments), arguments.rank, **fit_options(arguments))
    deliver(model, arguments, f"CP model of rank {model.rank}", rank=model.rank)
