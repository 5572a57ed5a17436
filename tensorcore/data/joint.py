"""Several data sets whose losses add up."""

from typing import NamedTuple

from tensorcore_backends import Array

from .form import DataForm


class Joint(NamedTuple):
    forms: tuple[DataForm, ...]
    precisions: tuple[float, ...]
    """What each form's loss is multiplied by: 1/σ², in the solver's units."""
    norm_squared: float

    @classmethod
    def of(cls, forms: tuple[DataForm, ...], precisions: tuple[float, ...]) -> "Joint":
        pairs = zip(forms, precisions, strict=True)
        return cls(forms, precisions, float(sum(p * form.norm_squared for form, p in pairs)))

    @property
    def template(self) -> Array:
        return self.forms[0].template
