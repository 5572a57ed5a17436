"""How fits treat structured data."""

from .plans import Plans

PLANS: dict[type, Plans] = {}
