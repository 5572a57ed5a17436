"""Choosing a command, and ending every failure with one line and a status."""

import os
import sys
import warnings
from argparse import ArgumentParser
from collections.abc import Sequence
from typing import Any, NoReturn

from .. import __version__
from . import backends, bench, cpd, demo, eem, info, parafac2, rank, report, tucker

COMMANDS = {
    "demo": demo,
    "cpd": cpd,
    "tucker": tucker,
    "parafac2": parafac2,
    "rank": rank,
    "report": report,
    "eem": eem,
    "info": info,
    "backends": backends,
    "bench": bench,
}
"""Modules with `add_arguments(parser)` and `run(arguments)`, whose docstring is their help."""

_ADVICE = {
    "with modes=": "with --modes",
    "modes names the": "--modes names the",
    "another mode=": "another --sample-mode",
    "give checkpoint=": "give --checkpoint",
    "with load_model": "with 'tensorcore info' or 'tensorcore report'",
    "with tc.eem.read": "with 'tensorcore eem'",
    "with tc.io.load_slices": "with 'tensorcore parafac2'",
}
"""The library's advice, and what it means on the command line."""

_FAILED, _MISUSED, _INTERRUPTED, _BROKEN_PIPE = 1, 2, 130, 141


def main(argv: Sequence[str] | None = None) -> int:
    """Run the command line, and return its exit status."""
    try:
        with warnings.catch_warnings():
            warnings.showwarning = _show_warning
            status = _run(argv)
        sys.stdout.flush()
    except KeyboardInterrupt:
        return _INTERRUPTED
    except BrokenPipeError:
        # Python flushes once more on leaving, and would complain then.
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
        return _BROKEN_PIPE
    except Exception as error:
        _say("error", _describe(error))
        return _FAILED
    return status


def _run(argv: Sequence[str] | None) -> int:
    try:
        arguments = _parser().parse_args(argv)
    except SystemExit as stop:  # after the help, the version or a usage error
        return _MISUSED if stop.code else 0
    arguments.run(arguments)
    return 0


class _Parser(ArgumentParser):
    def error(self, message: str) -> NoReturn:
        _say("error", f"{message}; see '{self.prog} --help'")
        self.exit(_MISUSED)


def _parser() -> ArgumentParser:
    # No abbreviations: each new option would break a script that relied on one.
    parser = _Parser("tensorcore", description="Fast tensor decompositions.", allow_abbrev=False)
    parser.add_argument("--version", action="version", version=f"tensorcore {__version__}")
    commands = parser.add_subparsers(required=True, title="commands")
    for name, command in COMMANDS.items():
        summary = command.__doc__
        subparser = commands.add_parser(name, help=summary, description=summary, allow_abbrev=False)
        subparser.set_defaults(run=command.run)
        command.add_arguments(subparser)
    return parser


def _describe(error: Exception) -> str:
    if isinstance(error, OSError) and error.filename:
        return f"{error.filename}: {error.strerror}"
    if isinstance(error, (ValueError, TypeError, OSError)):
        return _in_command_terms(str(error))
    if isinstance(error, MemoryError):
        return f"out of memory. {error}"
    return f"{type(error).__name__}: {error}"


def _in_command_terms(message: str) -> str:
    for phrase, advice in _ADVICE.items():
        message = message.replace(phrase, advice)
    return message


def _show_warning(message: Warning | str, *_: Any, **__: Any) -> None:
    _say("warning", str(message))


def _say(kind: str, message: str) -> None:
    print(f"tensorcore: {kind}:", *message.split(), file=sys.stderr)
