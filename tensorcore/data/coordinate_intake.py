"""Recognizing coordinate data."""

from typing import Any

from .source import Implicit


def recognize(data: Any) -> Implicit | None:
    return None
