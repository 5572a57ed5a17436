"""Silence for the warnings of the fits that a diagnostic runs, whose findings it tabulates."""

import warnings
from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar

_silenced = ContextVar("silenced", default=False)


class _WhileSilenced(type):
    def __subclasscheck__(cls, category: type) -> bool:
        return _silenced.get() and issubclass(category, UserWarning)


class _Expected(Warning, metaclass=_WhileSilenced):
    """A category that takes in the fits' warnings inside `quietly`, and nothing elsewhere."""


@contextmanager
def quietly() -> Iterator[None]:
    """Unlike `warnings.catch_warnings`, this leaves other threads' warnings and filters alone."""
    if not (warnings.filters and warnings.filters[0][2] is _Expected):
        warnings.simplefilter("ignore", _Expected)
    token = _silenced.set(True)
    try:
        yield
    finally:
        _silenced.reset(token)
