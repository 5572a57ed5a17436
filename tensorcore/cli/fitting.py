"""The options that the fitting commands share, and the files they read and write."""

from argparse import ArgumentParser, ArgumentTypeError, Namespace
from collections.abc import Iterable
from pathlib import Path
from typing import Any

from tensorcore_backends import Array

from ..algebra.arrays import DTYPES
from ..io import load
from ..io.data_file import READERS
from ..io.files import as_path, check_writable


def _starts(text: str) -> int | str:
    if text != "auto" and not text.isdecimal():
        raise ArgumentTypeError(f"expected a number of starts or 'auto', got {text!r}")
    return text if text == "auto" else int(text)


_FIT_OPTIONS: dict[str, dict[str, Any]] = {
    "backend": {"help": "numpy (the default), torch, jax or cupy"},
    "device": {"help": "cpu, cuda or cuda:N"},
    "dtype": {"choices": DTYPES, "metavar": "TYPE", "help": f"one of {', '.join(DTYPES)}"},
    "method": {"help": "the algorithm (default: auto)"},
    "starts": {"type": _starts, "metavar": "N", "help": "how many starts (default: auto)"},
    "seed": {"type": int, "metavar": "N", "help": "of the random draws (default: 0)"},
    "tol": {"type": float, "help": "stop at this relative decrease of the objective"},
    "max_iter": {"type": int, "metavar": "N", "help": "stop after this many iterations"},
}
"""By the library's keyword, how its option is parsed."""


def add_input_arguments(parser: ArgumentParser) -> None:
    parser.add_argument("file", type=as_path, metavar="FILE", help=", ".join(READERS))
    parser.add_argument("--name", help="the array to fit, where the file holds several")


def add_fit_arguments(parser: ArgumentParser) -> None:
    parser.add_argument(
        "--nonnegative", action="store_true", default=None, help="allow no negative entries"
    )
    for keyword, settings in _FIT_OPTIONS.items():
        parser.add_argument(f"--{keyword.replace('_', '-')}", **settings)
    parser.add_argument("-o", "--output", type=as_path, metavar="MODEL.npz", help="save the model")
    parser.add_argument("--json", action="store_true", help="print the report as JSON")


def fit_options(arguments: Namespace) -> dict[str, Any]:
    """The keywords for the options that were given; the rest keep the library's defaults."""
    options = {keyword: getattr(arguments, keyword) for keyword in _FIT_OPTIONS}
    options["constraints"] = "nonnegative" if arguments.nonnegative else None
    return {keyword: value for keyword, value in options.items() if value is not None}


def check_output(arguments: Namespace) -> None:
    check_target("-o", arguments.output, [arguments.file] if "file" in arguments else [])


def check_target(option: str, output: Path | None, inputs: Iterable[Path]) -> None:
    """Refuse now, and not after a long run, an output that cannot or should not be written."""
    if output is None:
        return
    check_writable(output)
    if output.exists() and any(map(output.samefile, inputs)):
        raise ValueError(f"{option} {output} would overwrite the input file; choose another name")


def read_input(arguments: Namespace) -> Array:
    check_output(arguments)
    return load(arguments.file, arguments.name)
