"""How fits treat chunked data."""

from .plans import Plans

PLANS: dict[type, Plans] = {}
