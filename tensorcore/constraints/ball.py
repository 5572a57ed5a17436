"""Holding columns to norm ≤ 1, so that scale cannot escape a penalty in another mode."""

from tensorcore_backends import Array, backend_of, namespace

from ..algebra.arrays import at_least, epsilon, squared_norms, tiny

_NEWTON_STEPS = 12


def norms(lines: Array) -> Array:
    """The norm of each line, shaped to divide it."""
    return namespace(lines).sqrt(squared_norms(lines))[..., None]


def unit_lines(lines: Array) -> Array:
    """Each line at norm 1, however large or small it was. Zero lines stay zero."""
    xp = namespace(lines)
    peaks = xp.max(xp.abs(lines), axis=-1, keepdims=True)
    level = lines / xp.where(peaks > 0, peaks, 1.0)
    return level / at_least(norms(level), 1.0)


def shrink(lines: Array) -> Array:
    """The nearest point in the ball. After a projection on a cone, it is the joint projection."""
    return lines / at_least(norms(lines), 1.0)


def shrink_weighted(lines: Array, curvature: Array) -> Array:
    """The z in the ball of least Σ curvature·|z − lines|²."""
    if curvature.shape[-1] == 1:
        return shrink(lines)
    backend = backend_of(lines)
    xp, pull = backend.xp, curvature * lines
    size, guard, tolerance = xp.abs(pull), tiny(lines), epsilon(lines) ** 0.5

    # z = pull / (curvature + multiplier). Newton's method on 1/‖z‖ rises to the root from below.
    def refine(state: tuple[Array, Array]) -> tuple[Array, Array]:
        damped = curvature + state[0]
        squares = (size / damped) ** 2
        total = xp.sum(squares, axis=-1, keepdims=True)
        slope = xp.sum(squares / damped, axis=-1, keepdims=True) + guard
        excess = at_least(xp.sqrt(total) - 1, 0.0)
        return state[0] + excess * total / slope, excess

    least = at_least(norms(pull) - xp.max(curvature, axis=-1, keepdims=True), 0.0)
    multiplier, _ = backend.repeat(
        refine, (least, least), _NEWTON_STEPS, lambda state: state[1] < tolerance
    )
    return shrink(pull / (curvature + multiplier))
