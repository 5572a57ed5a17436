"""Finding, for each sample, its own blank, spectrum or factor among several."""

from collections import defaultdict
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
import xarray as xr

from tensorcore_backends import Array

from .axes import Landscapes
from .names import is_blank, listed, sample_key


def partners(samples: Sequence[Any], labels: Sequence[Any]) -> list[int | None]:
    """For each sample, the place of its own label, or else of the only one with its key."""
    exact, loose = defaultdict(list), defaultdict(list)
    for place, label in enumerate(labels):
        exact[str(label)].append(place)
        loose[sample_key(label)].append(place)
    found = (exact.get(str(name)) or loose.get(sample_key(name), []) for name in samples)
    return [places[0] if len(places) == 1 else None for places in found]


def per_sample(
    name: str,
    data: Landscapes,
    values: Array,
    labels: Sequence[Any] | None,
    of_blanks: float | None = None,
) -> Array:
    """`values`, one entry along axis 0 for each sample: by label if both have them, else in order.

    The result broadcasts against the axes of `data` that come before the wavelengths.
    Blanks among the samples get `of_blanks`, if given, unless they have an entry.
    """
    samples, leading = data.samples, data.values.shape[:-2]
    if labels is not None and samples is not None:
        places = partners(samples, labels)
        if of_blanks is not None:
            for k, place in enumerate(places):
                if is_blank(samples[k]) and (place is None or not is_blank(labels[place])):
                    places[k] = len(values)
            values = np.concatenate([values, np.full((1, *values.shape[1:]), of_blanks)])
        if lacking := [str(s) for s, place in zip(samples, places, strict=True) if place is None]:
            raise ValueError(
                f"{name} has no entry of its own for {listed(lacking)}; "
                f"it has {listed(list(map(str, labels)))}. Name each like its sample"
            )
        values = values[places]
    elif len(values) not in (1, count := leading[0] if leading else 1):
        raise ValueError(f"{name} has {len(values)} entries for {count} samples")
    return np.expand_dims(values, tuple(range(1, len(leading)))) if leading else values[0]


def factors(name: str, data: Landscapes, given: Any, of_blanks: float | None = None) -> Array:
    """Positive numbers that multiply whole matrices: one, or one for each sample."""
    labels = None
    if isinstance(given, xr.DataArray):
        labels = list(given.indexes[given.dims[0]]) if given.indexes else None
    elif isinstance(given, Mapping) or hasattr(given, "items"):
        labels, given = [label for label, _ in given.items()], [v for _, v in given.items()]
    try:
        values = np.array(given, float, ndmin=1)
    except (TypeError, ValueError) as error:
        raise TypeError(f"{name} must be a number, or one for each sample: {error}") from error
    if values.ndim != 1 or not (np.isfinite(values) & (values > 0)).all():
        raise ValueError(f"{name} must be a positive number, or one for each sample; got {given}")
    return np.asarray(per_sample(name, data, values, labels, of_blanks))[..., None, None]
