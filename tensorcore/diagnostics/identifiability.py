"""Whether a given CP model is the only one with its entries, or with its observed entries.

Necessary conditions can prove that it is not, and sufficient ones that it is. The necessary ones
fail only at the level of rounding errors, and the sufficient ones must hold well clear of it.
"""

from typing import Any

import numpy as np

from tensorcore_backends import Array

from ..algebra.arrays import Factors, product
from ..models import CP
from ..solvers.algebraic.closing import firmness, row_grams
from ..solvers.algebraic.pattern import (
    disconnection,
    seen,
    shortened,
)
from .generic import by_counting, count_parameters
from .hosting import has_zero_term, merged, on_host, rank_of, shortest, unit_factors
from .sampled_conditions import sampled_proofs
from .sufficient_conditions import complete_proof
from .verdict import Uniqueness


def uniqueness(model: CP, observed: Any = None) -> Uniqueness:
    """Whether the model's terms are the only ones, as many or fewer, that give its entries.

    `observed` holds booleans that broadcast to the model's shape; only the entries marked count.
    A sufficient condition that fails, or is too large to check, leaves the answer undecided.
    """
    factors, tolerance = unit_factors(model)
    mask = _checked_mask(observed, model.shape)
    reason = _defect(factors, tolerance) or (mask is not None and _gap(factors, mask))
    if reason:
        return Uniqueness(False, reason)
    if mask is None:
        proof = complete_proof(factors, tolerance)
    else:
        proof = next(sampled_proofs(factors, mask, tolerance), None)
    if proof:
        return Uniqueness(True, proof)
    return Uniqueness(None, "no necessary condition fails, and no sufficient one was found to hold")


def _checked_mask(observed: Any, shape: tuple[int, ...]) -> Array | None:
    if observed is None:
        return None
    mask = on_host("observed", observed)
    if not np.isin(mask, (0, 1)).all():
        raise TypeError(f"observed must hold booleans, such as ~isnan(data); got {mask.dtype}")
    mask = np.array(mask, bool, ndmin=len(shape))
    if mask.ndim > len(shape) or any(n not in (1, shape[m]) for m, n in enumerate(mask.shape)):
        raise ValueError(f"observed has shape {mask.shape}, which does not broadcast to {shape}")
    return None if mask.all() else shortened(mask)


def _defect(factors: Factors, tolerance: float) -> str | None:
    """The necessary condition that the complete tensor fails, if any."""
    if has_zero_term(factors):
        return "a component is zero"
    rank = len(factors[0])
    counted = by_counting(tuple(rank_of(lines, tolerance) for lines in factors), rank)
    if counted is not None:
        return None if counted.unique else counted.reason
    differing = sum(_sines(shortest(lines)) > tolerance for lines in factors)
    for first, second in np.argwhere(np.triu(differing < 3, 1)):
        return f"components {first} and {second} differ in fewer than three modes, so they mix"
    for mode in range(len(factors)):
        if rank_of(merged(factors[:mode] + factors[mode + 1 :]), tolerance) < rank:
            return f"without mode {mode} the components are linearly dependent, so fewer would do"
    return None


def _sines(lines: Array) -> Array:
    """Of the angles between unit lines."""
    rejections = (lines - np.outer(lines @ line.conj(), line) for line in lines)
    return np.array([np.linalg.norm(rejection, axis=1) for rejection in rejections])


def _gap(factors: Factors, mask: Array) -> str | None:
    """The necessary condition that the observed entries fail, if any."""
    shape = [lines.shape[1] for lines in factors]
    for mode in range(mask.ndim):
        if not seen(mask, mode).all():
            return f"slice {seen(mask, mode).argmin()} of mode {mode} is wholly missing"
    entries = int(np.count_nonzero(np.broadcast_to(mask, shape)))
    parameters = count_parameters(shape, len(factors[0]))
    if parameters > entries:
        return f"{parameters} parameters exceed the {entries} observed entries"
    for mode in range(mask.ndim):
        # Gram matrices only raise the suspicion, as they blur what lies below √eps.
        for row in np.flatnonzero(firmness(row_grams(mask, factors, mode), factors, mode) == 0)[
            :10
        ]:
            where = np.nonzero(np.broadcast_to(mask, shape).take(row, mode))
            others = factors[:mode] + factors[mode + 1 :]
            design = product([lines[:, at] for lines, at in zip(others, where, strict=True)])
            if np.linalg.matrix_rank(design) < len(design):
                return f"the entries observed in slice {row} of mode {mode} do not fix its row"
    return disconnection(mask)
