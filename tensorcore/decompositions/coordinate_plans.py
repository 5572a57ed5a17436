"""How fits treat coordinate data."""

from .plans import Plans

PLANS: dict[type, Plans] = {}
