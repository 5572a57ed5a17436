"""The keywords of `tc.eem.prepare` as options, and its messages in their terms."""

import re
from argparse import ArgumentParser, ArgumentTypeError, Namespace
from typing import Any

import numpy as np

from .fitting import add_options, flag, given_options

_MOST_SCANS = 10_000


def _numbers(text: str) -> float | list[float]:
    try:
        numbers = [float(part) for part in text.split(",")]
    except ValueError:
        raise ArgumentTypeError(f"expected numbers parted by commas, got {text!r}") from None
    return numbers if len(numbers) > 1 else numbers[0]


def _wavelengths(text: str) -> list[float]:
    numbers = np.atleast_1d(_numbers(text.replace(":", ","))).tolist()
    if ":" not in text:
        return list(numbers)
    first, last, step = numbers if len(numbers) == 3 else (0, 0, 0)
    if not step or not 0 <= (last - first) / step < _MOST_SCANS:
        raise ArgumentTypeError(f"expected FIRST:LAST:STEP in nm, such as 230:450:5, got {text!r}")
    return list(np.arange(first, last + step * 1e-6, step))


def _dilution(text: str) -> Any:
    if "=" not in text:
        return _numbers(text)
    pairs = (part.rpartition("=") for part in text.split(","))
    return {name: _numbers(factor) for name, _, factor in pairs}


_VALUES: dict[str, dict[str, Any]] = {
    "blank": {"metavar": "NAME", "help": "the blank's name or file (default: found by name)"},
    "path_length": {"type": float, "metavar": "CM", "help": "of the absorbance cell (default: 1)"},
    "dilution": {"type": _dilution, "metavar": "F", "help": "one factor, or NAME=F,NAME=F,..."},
    "saturated": {"type": float, "metavar": "X", "help": "cells at or above X are missing"},
    "unmeasured": {"type": float, "metavar": "X", "help": "cells equal to X are missing"},
    "excitation": {
        "type": _wavelengths,
        "metavar": "FIRST:LAST:STEP",
        "help": "or a list: the wavelengths of files that name none",
    },
    "rows": {"choices": ("emission", "excitation"), "help": "how plain matrices lie"},
    "regrid": {"action": "store_true", "help": "interpolate files that have other wavelengths"},
}
_SCATTER: dict[str, dict[str, Any]] = {
    "rayleigh": {"type": _numbers, "metavar": "NM[,NM]", "help": "half-widths (default: 20)"},
    "raman": {"type": _numbers, "metavar": "NM[,NM]", "help": "half-widths (default: 5)"},
    "raman_shift": {"type": float, "metavar": "K", "help": "in 1/cm (default: 3400)"},
    "interpolate": {"action": "store_true", "default": None, "help": "bridge the scatter"},
    "below": {"choices": ("missing", "zero", "keep"), "help": "emission short of the excitation"},
}
_STEPS = {
    "blank": "blank subtraction",
    "spectral": "spectral correction",
    "inner_filter": "inner-filter correction",
    "normalize": "Raman normalization",
    "dilution": "dilution correction",
    "scatter": "scatter removal",
    "saturated": "the search for saturated cells",
    "unmeasured": "the search for unmeasured cells",
}
_KEYWORDS = "|".join(_VALUES | _SCATTER | _STEPS)


def add_preparation_arguments(parser: ArgumentParser) -> None:
    add_options(parser, _VALUES | _SCATTER)
    for keyword, step in _STEPS.items():
        parser.add_argument(flag(f"no_{keyword}"), action="store_true", help=f"skip {step}")


def preparation_options(arguments: Namespace) -> dict[str, Any]:
    options = given_options(arguments, _VALUES)
    if scatter := given_options(arguments, _SCATTER):
        options["scatter"] = scatter
    for keyword in _STEPS:
        if getattr(arguments, f"no_{keyword}"):
            if keyword in options:
                given = next(iter(scatter)) if keyword == "scatter" else keyword
                raise ValueError(f"{flag(given)} and {flag(f'no_{keyword}')} contradict each other")
            options[keyword] = False
    return options


def with_flags(message: str) -> str:
    """`message` with the options in place of the keywords that it names."""

    def option(found: re.Match[str]) -> str:
        keyword, value = found.groups()
        if value == "False":
            return flag(f"no_{keyword}")
        return flag(keyword) + ("" if value in (None, "True") else f" {value}")

    message = re.sub(rf"^({_KEYWORDS})(?= must| has)", lambda found: flag(found[1]), message)
    return re.sub(rf"(?<![^ ])({_KEYWORDS})=(False|True|[\"'])?", option, message)
