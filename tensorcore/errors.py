"""The warnings that fits issue, and the checks of plain arguments."""

import math
import numbers
import operator
import os
import sys
import warnings
from collections.abc import Collection, Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from typing import Any


class ConvergenceWarning(UserWarning):
    """A fit stopped before it converged."""


class DegeneracyWarning(UserWarning):
    """Components grow and cancel each other, so that they mean nothing one by one."""


_silenced = ContextVar("silenced", default=False)


@contextmanager
def quietly() -> Iterator[None]:
    """No warnings from the fits in this thread, for a caller that tabulates what they would say."""
    token = _silenced.set(True)
    try:
        yield
    finally:
        _silenced.reset(token)


def warn(message: str, category: type[Warning] = UserWarning) -> None:
    """Issue a warning that points at the caller's line outside this package."""
    if _silenced.get():
        return
    package = os.path.dirname(__file__) + os.sep
    frame, depth = sys._getframe(), 1
    while frame.f_back is not None and frame.f_code.co_filename.startswith(package):
        frame, depth = frame.f_back, depth + 1
    warnings.warn(message, category, stacklevel=depth)


def check_integer(name: str, value: Any, minimum: int | None = 1) -> int:
    try:
        number = None if isinstance(value, bool) else operator.index(value)
    except TypeError:
        number = None
    if number is None:
        raise TypeError(f"{name} must be an integer, got {value!r}")
    if minimum is not None and number < minimum:
        raise ValueError(f"{name} must be at least {minimum}, got {number}")
    return number


def check_nonnegative(name: str, value: Any) -> float:
    if isinstance(value, bool) or not isinstance(value, numbers.Real):
        raise TypeError(f"{name} must be a real number, got {value!r}")
    if not 0 <= float(value) < math.inf:
        raise ValueError(f"{name} must be finite and at least 0, got {value}")
    return float(value)


def check_choice(name: str, value: Any, choices: Collection[str]) -> str:
    if not isinstance(value, str) or value not in choices:
        raise ValueError(f"{name} must be one of {', '.join(map(repr, choices))}; got {value!r}")
    return value


def check_mode(mode: Any, order: int, names: Collection[str] | None = None) -> int:
    """The position of a mode given by number, from either end, or by name."""
    if isinstance(mode, str):
        if mode not in (names or ()):
            known = f"the modes are {', '.join(names)}" if names else "the modes have no names"
            raise ValueError(f"mode {mode!r} is unknown: {known}; give a number")
        return list(names or ()).index(mode)
    position = check_integer("mode", mode, minimum=None)
    if not -order <= position < order:
        raise ValueError(f"mode must be from {-order} to {order - 1} for order {order}, got {mode}")
    return position % order
