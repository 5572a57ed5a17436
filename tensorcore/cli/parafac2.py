"""Fit a PARAFAC2 model to the 3-way array, or the list of matrices, in a file."""

from argparse import Namespace

import tensorcore as tc

from ..io import load_slices
from .cpd import add_component_arguments as add_arguments
from .fitting import fit_options, read_input
from .output import deliver

__all__ = ["add_arguments", "run"]


def run(arguments: Namespace) -> None:
    options = fit_options(arguments)
    if options.pop("method", "auto") != "auto":
        raise ValueError("--method does not apply: PARAFAC2 has only one method")
    model = tc.parafac2(read_input(arguments, load_slices), arguments.rank, **options)
    heading = f"PARAFAC2 model of rank {model.rank}"
    deliver(model, arguments, heading, rank=model.rank, lengths=model.lengths)
