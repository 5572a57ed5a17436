"""Pairing the components of two models."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from tensorcore_backends import Array

from ..algebra.subspace import phases_of
from ..errors import check_mode
from ..models import Tucker
from .components import Fitted, checked_model, column_space, factors_of, unit_components
from .results import Result


@dataclass(frozen=True, eq=False, repr=False)
class Match(Result):
    """How alike two models are. Tucker models count as one component with a span in each mode."""

    score: float
    """From 0 to 1: the mean, over the pairs, of the product of their congruences."""
    permutation: Array
    """For each component of the first model, its partner in the second, or −1 if it has none."""
    modes: tuple[int, ...]
    """The modes that were compared."""
    congruences: Array
    """Components of the first model × `modes`: the |cosine| to the partner, or 0."""
    signs: Array
    """Likewise, the sign or phase by which to multiply the partner's column to overlay the two."""

    @property
    def weakest(self) -> float:
        """The lowest congruence of any pair in any mode."""
        return float(self.congruences[self.permutation >= 0].min())

    def __float__(self) -> float:
        return self.score

    def __repr__(self) -> str:
        return f"Match(score={self.score:.6g}, permutation={self.permutation.tolist()})"


def match(a: Any, b: Any, *, skip_mode: Any = None, weights: bool = False) -> Match:
    """Pair the components of two models, whatever their order, scale, signs and number.

    Column `permutation[r]` of `b` goes with column r of `a`. Tucker models, whose columns can be
    rotated freely, are compared by the widest angle between their spans in each mode.

    Args:
        a, b: Two CP, PARAFAC2 or Tucker models.
        skip_mode: A mode or a list of modes to leave out, such as that of different samples.
        weights: Whether to multiply each pair's score by its smaller size over its larger.
    """
    first, second = checked_model("a", a), checked_model("b", b)
    modes = _shared_modes(first, second, skip_mode)
    if isinstance(first, Tucker):
        return _match_spans(first, second, modes)
    from scipy.optimize import linear_sum_assignment

    (sizes, lines), (other_sizes, other_lines) = unit_components(first), unit_components(second)
    cosines = np.stack([lines[mode] @ other_lines[mode].conj().T for mode in modes], axis=-1)
    scores = np.minimum(np.abs(cosines), 1).prod(axis=-1) * np.outer(sizes > 0, other_sizes > 0)
    if weights:
        larger = np.maximum.outer(sizes, other_sizes)
        scores *= np.minimum.outer(sizes, other_sizes) / np.where(larger > 0, larger, 1)
    pairs = linear_sum_assignment(scores, maximize=True)
    permutation, paired = np.full(len(sizes), -1), np.zeros_like(cosines[:, 0])
    permutation[pairs[0]] = pairs[1]
    paired[pairs[0]] = cosines[pairs] * (scores[pairs] > 0)[:, None]
    congruences = np.minimum(np.abs(paired), 1)
    return Match(float(scores[pairs].mean()), permutation, modes, congruences, phases_of(paired))


def _shared_modes(first: Fitted, second: Fitted, skip_mode: Any) -> tuple[int, ...]:
    if type(first) is not type(second):
        kinds = " and a ".join(type(model).__name__ for model in (first, second))
        raise TypeError(f"a and b must be models of one kind, got a {kinds}")
    rows, other_rows = ([len(factor) for factor in factors_of(m)] for m in (first, second))
    listed = skip_mode if isinstance(skip_mode, list | tuple) else [skip_mode]
    skipped = {check_mode(mode, len(rows), first.labels) for mode in listed if mode is not None}
    modes = tuple(mode for mode in range(len(rows)) if mode not in skipped)
    if not modes:
        raise ValueError(f"skip_mode={skip_mode!r} leaves no mode to compare")
    if len(rows) != len(other_rows) or any(rows[mode] != other_rows[mode] for mode in modes):
        raise ValueError(
            f"a has shape {first.shape} but b has shape {second.shape}; leave out a mode whose "
            "rows differ with skip_mode="
        )
    return modes


def _match_spans(first: Fitted, second: Fitted, modes: Sequence[int]) -> Match:
    spans, other_spans = ([column_space(f) for f in factors_of(m)] for m in (first, second))
    cosines = [np.linalg.svdvals(spans[mode].conj().T @ other_spans[mode]) for mode in modes]
    least = np.array([[values.min(initial=1) * bool(values.size) for values in cosines]])
    return Match(float(least.prod()), np.zeros(1, int), tuple(modes), least, np.ones_like(least))
