"""The options that the fitting commands share, and the files they read and write."""

from argparse import ArgumentParser, ArgumentTypeError, Namespace
from collections.abc import Callable, Iterable
from pathlib import Path
from typing import Any

from ..algebra.arrays import DTYPES
from ..files import as_path, check_writable
from ..io import load
from ..io.data_file import READERS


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


def add_file_arguments(parser: ArgumentParser) -> None:
    parser.add_argument("file", type=as_path, metavar="FILE", help=", ".join(READERS))
    parser.add_argument("--name", help="the array to take, where the file holds several")
    parser.add_argument(
        "--modes",
        type=lambda text: text.split(","),
        metavar="A,B,C",
        help="the columns of a long table that are its modes",
    )


def add_input_arguments(parser: ArgumentParser) -> None:
    add_file_arguments(parser)
    parser.add_argument(
        "--included", action="store_true", help="apply the include lists of a PLS_Toolbox DataSet"
    )


def add_nonnegative(parser: ArgumentParser) -> None:
    parser.add_argument(
        "--nonnegative", action="store_true", default=None, help="allow no negative entries"
    )


def add_solver_arguments(parser: ArgumentParser) -> None:
    add_options(parser, _FIT_OPTIONS)


def add_fit_arguments(parser: ArgumentParser) -> None:
    add_nonnegative(parser)
    add_solver_arguments(parser)
    parser.add_argument(
        "-o",
        "--output",
        type=as_path,
        metavar="MODEL.npz",
        help="save the model; a name ending in .nc or .csv exports it",
    )
    parser.add_argument("--json", action="store_true", help="print the report as JSON")


def add_options(parser: ArgumentParser, options: dict[str, dict[str, Any]]) -> None:
    for keyword, settings in options.items():
        parser.add_argument(flag(keyword), **settings)


def flag(keyword: str) -> str:
    return f"--{keyword.replace('_', '-')}"


def given_options(arguments: Namespace, keywords: Iterable[str]) -> dict[str, Any]:
    """The keywords for the options that were given; the rest keep the library's defaults."""
    return {key: value for key in keywords if (value := getattr(arguments, key)) is not None}


def fit_options(arguments: Namespace) -> dict[str, Any]:
    constraints = {"constraints": "nonnegative"} if arguments.nonnegative else {}
    return given_options(arguments, _FIT_OPTIONS) | constraints


def check_output(arguments: Namespace) -> None:
    check_target("-o", arguments.output, [arguments.file] if "file" in arguments else [])


def check_target(option: str, output: Path | None, inputs: Iterable[Path]) -> None:
    """Refuse now, and not after a long run, an output that cannot or should not be written."""
    if output is None:
        return
    check_writable(output)
    if output.exists() and any(map(output.samefile, inputs)):
        raise ValueError(f"{option} {output} would overwrite the input file; choose another name")


def read_input(arguments: Namespace, reader: Callable[..., Any] = load) -> Any:
    check_output(arguments)
    choice = {"included": arguments.included, "modes": arguments.modes}
    return reader(arguments.file, arguments.name, **choice)
