"""Compiled solvers for one real column under bounds, an L1 penalty and a shape.

Importing this module imports numba, so rules do it on first use. Symmetric banded matrices are
held by diagonals: band[k, i] is entry (i + k, i).
"""

from collections.abc import Callable
from typing import Any, TypeVar

import numpy as np
from numba import njit

from tensorcore_backends import Array

from .terms import Shape

F = TypeVar("F", bound=Callable[..., Any])
Limits = tuple[Array, Array, float, int]
"""Each entry's lower and upper bound, the L1 strength, and the shape."""

_ANY, _UNIMODAL = int(Shape.ANY), int(Shape.UNIMODAL)
_INCREASING = int(Shape.INCREASING)
_NEWTON_STEPS = 300
_DAMPING = 1e-13
"""Added to the diagonal, relatively, so that singular systems have a solution."""


def _compiled(function: F) -> F:
    compiled: F = njit(cache=True, nogil=True, error_model="numpy")(function)
    return compiled


@_compiled
def project(targets: Array, weights: Array, limits: Limits) -> Array:
    """For each line of `targets`, the feasible z of least Σ weights·(z − target)² + l1·|z|."""
    result = np.empty_like(targets)
    for member in range(len(targets)):
        _project(targets[member], weights[member], limits, result[member])
    return result


@_compiled
def minimize(bands: Array, linear: Array, starts: Array, limits: Limits) -> Array:
    """For each member, the feasible z of least zᵀ·band·z − 2·linear·z + l1·|z|."""
    result = starts.copy()
    for member in range(len(starts)):
        _descend(bands[member], linear[member], limits, result[member])
    return result


@_compiled
def cost_changes(bands: Array, linear: Array, olds: Array, news: Array, l1: float) -> Array:
    """What `minimize` minimizes, at each of `news` less at its counterpart in `olds`."""
    result = np.empty(len(olds))
    for member in range(len(olds)):
        descent = _descent(bands[member], linear[member], olds[member])
        result[member] = _cost_change(bands[member], descent, olds[member], news[member], l1)
    return result


@_compiled
def _level(weight: float, pull: float, l1: float, lower: float, upper: float) -> float:
    """The z within the bounds of least weight·z² − 2·pull·z + l1·|z|."""
    excess = max(abs(pull) - l1 / 2, 0.0) / weight
    return min(max(excess if pull > 0 else -excess, lower), upper)


@_compiled
def _pool(target: Array, weights: Array, limits: Limits, first: Any, step: Any) -> Any:
    """Pool adjacent violators, walking from entry `first`, for the best rising fit of each prefix.

    Returns each prefix's cost, and the start and the level of its last block.
    """
    lower, upper, l1, _ = limits
    size = len(target)
    costs, starts, levels = np.zeros(size + 1), np.empty(size, np.int64), np.empty(size)
    blocks = np.empty((size, 4))
    for end in range(size):
        entry, start = first + step * end, end
        weight, pull = weights[entry], weights[entry] * target[entry]
        low, high = lower[entry], upper[entry]
        level = _level(weight, pull, l1, low, high)
        while start > 0 and levels[start - 1] > level:
            last = start - 1
            weight, pull = weight + blocks[last, 0], pull + blocks[last, 1]
            low, high = max(low, blocks[last, 2]), min(high, blocks[last, 3])
            start = starts[last]
            level = _level(weight, pull, l1 * (end + 1 - start), low, high)
        blocks[end, 0], blocks[end, 1], blocks[end, 2], blocks[end, 3] = weight, pull, low, high
        starts[end], levels[end] = start, level
        penalty = l1 * (end + 1 - start) * abs(level)
        costs[end + 1] = costs[start] + level * (weight * level - 2 * pull) + penalty
    return costs, starts, levels


@_compiled
def _unpool(starts: Array, levels: Array, length: int, first: Any, step: Any, out: Array) -> None:
    while length > 0:
        for position in range(starts[length - 1], length):
            out[first + step * position] = levels[length - 1]
        length = starts[length - 1]


@_compiled
def _project(target: Array, weights: Array, limits: Limits, out: Array) -> None:
    lower, upper, l1, shape = limits
    size = len(target)
    if shape == _ANY:
        for i in range(size):
            out[i] = _level(weights[i], weights[i] * target[i], l1, lower[i], upper[i])
        return
    # Typed integers, unlike literals, share one compilation.
    head, tail, forward, backward = np.int64(0), size - 1, np.int64(1), np.int64(-1)
    rising = _pool(target, weights, limits, head, forward)
    falling = _pool(target, weights, limits, tail, backward)
    turn = size if shape == _INCREASING else 0
    if shape == _UNIMODAL:
        for split in range(1, size + 1):
            best = rising[0][turn] + falling[0][size - turn]
            if rising[0][split] + falling[0][size - split] < best:
                turn = split
    _unpool(rising[1], rising[2], turn, head, forward, out)
    _unpool(falling[1], falling[2], size - turn, tail, backward, out)


@_compiled
def _descent(band: Array, linear: Array, point: Array) -> Array:
    """linear − band·point."""
    result = linear.copy()
    for k in range(len(band)):
        for i in range(len(point) - k):
            result[i] -= band[k, i] * point[i + k]
            if k:
                result[i + k] -= band[k, i] * point[i]
    return result


@_compiled
def _cost_change(band: Array, descent: Array, old: Array, new: Array, l1: float) -> float:
    change = 0.0
    for i in range(len(old)):
        step = new[i] - old[i]
        slope = band[0, i] * step - 2 * descent[i]
        for k in range(1, min(len(band), len(old) - i)):
            slope += 2 * band[k, i] * (new[i + k] - old[i + k])
        change += step * slope + l1 * (abs(new[i]) - abs(old[i]))
    return change


@_compiled
def _solve_in_place(band: Array, rhs: Array, size: int) -> None:
    """Solve the leading `size` equations by LDLᵀ. Both arrays are overwritten."""
    for i in range(size):
        band[0, i] *= 1 + _DAMPING
    for i in range(size):
        if not band[0, i] > 0:
            band[0, i] = np.inf
        reach = min(len(band), size - i)
        for k in range(1, reach):
            ratio = band[k, i] / band[0, i]
            rhs[i + k] -= ratio * rhs[i]
            for j in range(k, reach):
                band[j - k, i + k] -= ratio * band[j, i]
    for i in range(size - 1, -1, -1):
        for k in range(1, min(len(band), size - i)):
            rhs[i] -= band[k, i] * rhs[i + k]
        rhs[i] /= band[0, i]


@_compiled
def _label_face(point: Array, limits: Limits, labels: Array) -> bool:
    """Number the blocks of entries that move as one, −1 for those held. Says if labels changed."""
    lower, upper, l1, shape = limits
    count, start, changed = 0, 0, False
    while start < len(point):
        level, end = point[start], start + 1
        while shape != _ANY and end < len(point) and point[end] == level:
            end += 1
        held = l1 > 0 and level == 0
        for i in range(start, end):
            held = held or level <= lower[i] or level >= upper[i]
        label = -1 if held else count
        for i in range(start, end):
            changed = changed or labels[i] != label
            labels[i] = label
        count, start = count + (not held), end
    return changed


@_compiled
def _newton_step(band: Array, descent: Array, point: Array, labels: Array, l1: float) -> Array:
    """The step to the minimum on the face that `labels` describes."""
    size = len(point)
    reduced, rhs, count = np.zeros(band.shape), np.zeros(size), 0
    for i in range(size):
        block = labels[i]
        if block < 0:
            continue
        count = block + 1
        rhs[block] += descent[i] - (l1 / 2 if point[i] > 0 else -l1 / 2)
        for k in range(min(len(band), size - i)):
            distance = labels[i + k] - block
            if distance >= 0:
                reduced[distance, block] += band[k, i] * (2 if k > 0 and distance == 0 else 1)
    _solve_in_place(reduced, rhs, count)
    step = np.empty(size)
    for i in range(size):
        step[i] = rhs[labels[i]] if labels[i] >= 0 else 0.0
    return step


@_compiled
def _room(point: Array, step: Array, limits: Limits) -> float:
    """The fraction of `step`, at most 1, at which `point` leaves its face."""
    lower, upper, l1, shape = limits
    room = 1.0
    for i in range(len(point)):
        if step[i] != 0:
            room = min(room, ((upper[i] if step[i] > 0 else lower[i]) - point[i]) / step[i])
        if l1 > 0 and step[i] != 0 and point[i] / step[i] < 0:
            room = min(room, -point[i] / step[i])
        if shape != _ANY and i > 0 and step[i] != step[i - 1]:
            meeting = (point[i - 1] - point[i]) / (step[i] - step[i - 1])
            if meeting > 0:
                room = min(room, meeting)
    return room


@_compiled
def _advance(
    band: Array, descent: Array, step: Array, weights: Array, limits: Limits, point: Array
) -> bool:
    """Move `point` along `step`, bent back into the set. Says if it met no edge of its face."""
    lower, upper, l1, shape = limits
    room = _room(point, step, limits)
    # Just past the first edge, the projection lands exactly on it and the cost is sure to fall.
    safe, fraction = min(room * (1 + 1e-9) + 1e-15, 1.0), 1.0
    moved, trial = np.empty_like(point), np.empty_like(point)
    while True:
        for i in range(len(point)):
            moved[i] = point[i] + fraction * step[i]
            if l1 > 0 and (moved[i] > 0) != (point[i] > 0):
                moved[i] = 0.0
        _project(moved, weights, (lower, upper, 0.0, shape), trial)
        if fraction <= safe or _cost_change(band, descent, point, trial, l1) < 0:
            break
        fraction = max(fraction / 4, safe) if fraction > 1e-3 else safe
    for i in range(len(point)):
        point[i] = trial[i]
    return bool(room >= 1)


@_compiled
def _descend(band: Array, linear: Array, limits: Limits, point: Array) -> None:
    """An active-set method: proximal gradient steps choose a face, Newton steps minimize on it."""
    size, l1 = len(point), limits[2]
    weights, labels = np.full(size, 1e-300), np.full(size, -2)
    for k in range(len(band)):
        for i in range(size - k):
            weights[i] += abs(band[k, i])
            weights[i + k] += abs(band[k, i]) if k else 0.0
    settled = True
    for _ in range(_NEWTON_STEPS):
        if settled:
            target = _descent(band, linear, point)
            for i in range(size):
                target[i] = point[i] + target[i] / weights[i]
            _project(target, weights, limits, point)
        if not _label_face(point, limits, labels) and settled:
            return
        descent = _descent(band, linear, point)
        step = _newton_step(band, descent, point, labels, l1)
        settled = _advance(band, descent, step, weights, limits, point)
