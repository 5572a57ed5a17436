"""Holding columns to norm ≤ 1, so that scale cannot escape a penalty in another mode."""

from tensorcore_backends import Array, backend_of, namespace

from ..algebra.arrays import at_least, epsilon, squared_norms, tiny

_NEWTON_STEPS = 12


def norms(lines: Array) -> Array:
    """The norm of each line, shaped to divide it."""
    return namespace(lines).sqrt(squared_norms(lines))[..., None]


def shrink(lines: Array) -> Array:
    """The nearest point in the ball. After a projection on a cone, it is the joint projection."""
    return lines / at_least(norms(lines), 1.0)


def shrink_weighted(lines: Array, curvature: Array) -> Array:
    """The z in the ball of least Σ curvature·|z − lines|²."""
    if curvature.shape[-1] == 1:
        return shrink(lines)
    backend = backend_of(lines)
    xp, guard = backend.xp, tiny(lines)
    # Only the curvatures' ratios matter, and their cubes must stay in range.
    curvature = curvature / xp.max(curvature, axis=-1, keepdims=True) + guard
    pull = curvature * lines
    # Newton's last step squares this, and the cost feels the square of that.
    size, tolerance = xp.abs(pull), epsilon(lines) ** 0.25

    def mean(values: Array, weights: Array, norm: Array) -> Array:
        return backend.inner(weights * values, weights)[..., None] / (norm * norm + guard)

    # z = pull / (curvature + multiplier). Newton's method on 1/‖z‖ rises to the root from below.
    def refine(state: tuple[Array, Array]) -> tuple[Array, Array]:
        softness = 1 / (curvature + state[0])
        entries = size * softness
        norm = norms(entries)
        excess = at_least(norm - 1, 0.0)
        return state[0] + excess / (mean(softness, entries, norm) + guard), excess

    # Jensen's inequality bounds the multiplier from below.
    total = norms(size)
    least = at_least(total - mean(curvature, size, total), 0.0)
    multiplier, _ = backend.repeat(
        refine, (least, least), _NEWTON_STEPS, lambda state: state[1] < tolerance
    )
    return shrink(pull / (curvature + multiplier))
