"""Time and verify tensor work on each backend, device and dtype, or compare two such runs."""

from argparse import ArgumentParser, Namespace
from importlib.util import find_spec
from pathlib import Path
from typing import Any

from ..errors import check_choice, warn
from ..files import as_path
from ..hardware import Benchmark, Comparison, benchmark, compare
from ..hardware.campaign import QUICK_SIZE, RANK, SIZE, TIMEOUT
from ..hardware.tasks import TASKS
from .fitting import check_target
from .output import FIGURE_SUFFIXES, print_json, save_figure

_SELECTIONS = {
    "backend": "numpy, torch, jax or cupy (default: all installed)",
    "device": "cpu, cuda or cuda:N (default: all)",
    "dtype": "float32, float64, complex64 or complex128 (default: the first two)",
    "task": f"{', '.join(TASKS)} (default: all)",
}
_SETTINGS: dict[str, dict[str, Any]] = {
    "size": {"type": int, "metavar": "N", "help": f"of each of the three modes (default: {SIZE})"},
    "rank": {"type": int, "metavar": "R", "help": f"(default: N/8, at most {RANK})"},
    "quick": {"action": "store_true", "default": None, "help": f"few repeats, size {QUICK_SIZE}"},
    "timeout": {"type": float, "metavar": "S", "help": f"for each worker (default: {TIMEOUT:g})"},
}


def add_arguments(parser: ArgumentParser) -> None:
    for name, text in _SELECTIONS.items():
        parser.add_argument(
            f"--{name}", f"--{name}s", nargs="+", action="extend", metavar="NAME", help=text
        )
    for name, settings in _SETTINGS.items():
        parser.add_argument(f"--{name}", **settings)
    parser.add_argument(
        "--compare",
        type=as_path,
        nargs=2,
        metavar=("A.json", "B.json"),
        help="compare two saved runs, and time nothing",
    )
    parser.add_argument("-o", "--output", type=as_path, metavar="FILE.json", help="save as JSON")
    parser.add_argument("--chart", type=as_path, metavar="FILE.png", help="draw a chart")
    parser.add_argument("--json", action="store_true", help="print JSON in place of the table")


def run(arguments: Namespace) -> None:
    _check_outputs(arguments)
    results = _compare(arguments) if arguments.compare else benchmark(**_options(arguments))
    try:
        _write_files(results, arguments)
    finally:  # a full disk must not cost the measurements
        _print(results, arguments.json)
    if isinstance(results, Benchmark) and results.failures:
        _complain(results)


def _options(arguments: Namespace) -> dict[str, Any]:
    options = {name: getattr(arguments, name) for name in _SETTINGS}
    for name in _SELECTIONS:
        if words := getattr(arguments, name):
            options[f"{name}s"] = ",".join(words).split(",")
    return {keyword: value for keyword, value in options.items() if value is not None}


def _compare(arguments: Namespace) -> Comparison:
    for name in (*_SELECTIONS, *_SETTINGS):
        if getattr(arguments, name) is not None:
            raise ValueError(f"--{name} has no use with --compare, which times nothing")
    return compare(*arguments.compare)


def _check_outputs(arguments: Namespace) -> None:
    check_target("-o", arguments.output, arguments.compare or ())
    check_target("--chart", arguments.chart, arguments.compare or ())
    if arguments.chart is None:
        return
    check_choice("the suffix of --chart", arguments.chart.suffix.lower(), FIGURE_SUFFIXES)
    if arguments.output and arguments.output.resolve() == arguments.chart.resolve():
        raise ValueError("-o and --chart name the same file; choose two names")
    if find_spec("matplotlib") is None:
        raise ValueError("--chart needs matplotlib; install it: pip install matplotlib")


def _write_files(results: Benchmark | Comparison, arguments: Namespace) -> None:
    if arguments.output:
        results.save(arguments.output)
    if arguments.chart:
        _save_chart(results, arguments.chart)


def _save_chart(results: Benchmark | Comparison, path: Path) -> None:
    from matplotlib import pyplot

    figure = results.plot()
    save_figure(figure, path)
    pyplot.close(figure)


def _print(results: Benchmark | Comparison, as_json: bool) -> None:
    if as_json:
        print_json(results.to_dict())
    else:
        print(results)


def _complain(results: Benchmark) -> None:
    first = results.failures[0]
    example = f"{first.task} on {first.place}: {first.status}: {first.message}"
    if len(results.failures) == len(results.rows):
        raise ValueError(f"no task succeeded; {example}")
    warn(f"{len(results.failures)} of {len(results.rows)} tasks did not succeed; {example}")
