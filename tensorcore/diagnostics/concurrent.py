"""Fits of several parts of the data, run together where the model allows."""

from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from tensorcore_backends import Array

from ..constraints import Nonnegative
from ..decompositions.batch import cpd_batch
from ..errors import quietly
from ..models import CP, CPBatch
from ..solvers.compression import SMALL
from .components import Fitted
from .study import Study

TOGETHER = 16
"""The most parts in one stack, beyond which it falls out of the processor's caches."""


def fit_each(
    study: Study,
    subsets: Sequence[Array],
    rank: Any,
    inits: Sequence[Any] | None = None,
    **defaults: Any,
) -> list[Fitted]:
    """A fit to each subset of the samples, from `inits` if given. Small ones share their steps."""
    models: list[Fitted] = []
    together = TOGETHER if _can_stack(study, subsets, may_pad=inits is None) else 1
    for start in range(0, len(subsets), together):
        first, *others = (study.take(samples) for samples in subsets[start : start + together])
        if inits:
            defaults["init"] = (
                CPBatch.of(inits[start : start + together]) if others else inits[start]
            )
        if others:
            models += _fit_stack([first, *others], rank, defaults)
        else:
            models.append(first.fit(rank, **defaults))
    return models


def _can_stack(study: Study, subsets: Sequence[Array], may_pad: bool) -> bool:
    sizes = set(map(len, subsets))
    # Blank samples even out the subsets, and change nothing where their scores may be zero.
    neutral = all(isinstance(item, Nonnegative) for item in study.constraints[study.mode])
    plain = study.kind == "cp" and study.options.get("loss", "squared") == "squared"
    small = study.values.size * max(sizes) <= SMALL * study.samples
    return plain and small and (len(sizes) == 1 or (may_pad and neutral))


def _fit_stack(parts: Sequence[Study], rank: int, defaults: dict[str, Any]) -> list[CP]:
    first, longest = parts[0], max(part.samples for part in parts)
    repeated = [part.take(np.arange(longest) % part.samples) for part in parts]
    stack = np.stack([part.values for part in repeated])
    for tensor, part in zip(stack, parts, strict=True):
        np.moveaxis(tensor, first.mode, 0)[part.samples :] *= 0
    arguments = first.arguments(**defaults)
    if first.entry_weights is not None:
        arguments["entry_weights"] = np.array([part.entry_weights for part in repeated])
    with quietly():
        batch = cpd_batch(first.placed(stack), rank, **arguments)
    return [_trimmed(model, part) for model, part in zip(batch.to("numpy"), parts, strict=True)]


def _trimmed(model: CP, part: Study) -> CP:
    factors = tuple(f[:rows] for f, rows in zip(model.factors, part.values.shape, strict=True))
    backend, device = part.home
    return replace(model, factors=factors, labels=part.labels).to(backend.name, device)
