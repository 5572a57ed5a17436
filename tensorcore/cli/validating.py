"""What the commands that choose and check a model share."""

import re
from argparse import ArgumentParser, ArgumentTypeError, Namespace
from itertools import count
from pathlib import Path
from typing import TYPE_CHECKING, Any

from ..io import load, load_slices
from .fitting import add_solver_arguments, fit_options, read_input
from .output import print_json, print_table, printable

if TYPE_CHECKING:
    from ..analysis import Analysis

_HIGHEST_RANK = 1000


def _ranks(text: str) -> list[int]:
    ranks: list[int] = []
    for part in text.split(","):
        span = re.fullmatch(r"(\d+)(?:(?:-|:|\.\.)(\d+))?", part.strip())
        if not span or not 1 <= int(span[1]) <= int(span[2] or span[1]) <= _HIGHEST_RANK:
            raise ArgumentTypeError(f"expected ranks such as 1-6 or 2,3,5, got {text!r}")
        ranks += range(int(span[1]), int(span[2] or span[1]) + 1)
    return ranks


def add_validation_arguments(parser: ArgumentParser) -> None:
    parser.add_argument(
        "--ranks",
        type=_ranks,
        nargs="+",
        metavar="R",
        help="those to compare: 1-6, 2,3,5, or just the highest (default: up to 8)",
    )
    add_solver_arguments(parser)
    parser.add_argument("--json", action="store_true", help="print the findings as JSON")


def add_model_arguments(parser: ArgumentParser) -> None:
    parser.add_argument("--parafac2", action="store_true", help="fit PARAFAC2 and not CP")
    parser.add_argument(
        "--sample-mode",
        type=lambda text: int(text) if text.removeprefix("-").isdecimal() else text,
        metavar="MODE",
        help="the number or name of the samples' mode (default: the first)",
    )


def add_choice_arguments(parser: ArgumentParser) -> None:
    parser.add_argument(
        "--rank", type=int, metavar="R", help="how many components (default: choose)"
    )
    parser.add_argument(
        "--drop-outliers", action="store_true", help="leave flagged samples out, and fit again"
    )


def chosen_ranks(arguments: Namespace) -> list[int] | int | None:
    """One number alone is the highest rank to try."""
    ranks = [rank for part in arguments.ranks or () for rank in part]
    return ranks[0] if len(ranks) == 1 else ranks or None


def read_study(arguments: Namespace) -> dict[str, Any]:
    """The data and the keywords that `analyze` and `compare_ranks` have in common."""
    return {
        "data": read_input(arguments, load_slices if arguments.parafac2 else load),
        "model": "parafac2" if arguments.parafac2 else "cp",
        "ranks": chosen_ranks(arguments),
        "mode": arguments.sample_mode,
        **fit_options(arguments),
    }


def report_path(stem: str, title: str) -> Path:
    """In the current folder, numbered if a file other than an earlier such report has the name."""
    from ..analysis.page import is_report

    names = (Path(f"{stem}{f'-{n}' * (n > 1)}.html") for n in count(1))
    return next(p for p in names if not (p.exists() or p.is_symlink()) or is_report(p, title))


def conclude(analysis: "Analysis", arguments: Namespace, files: dict[str, Path]) -> None:
    written = {name: str(path) for name, path in files.items()}
    if arguments.json:
        print_json({**analysis.to_dict(), "files": written})
        return
    blocks = ["\n".join(analysis.steps), str(analysis.selection or ""), str(analysis)]
    for line in "\n\n".join(filter(None, blocks)).split("\n"):
        print(printable(line))
    print("\nWritten")
    print_table(written)
