"""Recognizing chunked data."""

from typing import Any

from .source import Implicit


def recognize(data: Any, memory_limit: Any) -> Implicit | None:
    return None
