"""Fit a PARAFAC2 model to the 3-way array, or the list of matrices, in a file."""

from argparse import Namespace

import tensorcore as tc

from ..io import load_slices
from .cpd import add_arguments
from .fitting import check_output, fit_options
from .output import deliver

__all__ = ["add_arguments", "run"]


def run(arguments: Namespace) -> None:
    options = fit_options(arguments)
    if options.pop("method", "auto") != "auto":
        raise ValueError("--method does not apply: PARAFAC2 has only one method")
    check_output(arguments)
    model = tc.parafac2(load_slices(arguments.file, arguments.name), arguments.rank, **options)
    heading = f"PARAFAC2 model of rank {model.rank}"
    deliver(model, arguments, heading, rank=model.rank, lengths=model.lengths)
