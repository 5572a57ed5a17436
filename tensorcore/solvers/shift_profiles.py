"""The update of the profiles of a shifted model.

Shifts tie a profile's rows together, so its normal equations do not split by row, as rules expect.
They split by frequency if the weights are even and nothing is stretched, and nearly so otherwise.
"""

from collections.abc import Callable
from typing import Any

from tensorcore_backends import Array, namespace

from ..algebra.arrays import at_least, conj, identity, real, tiny
from ..algebra.equations import NormalEquations
from ..algebra.krylov import conjugate_gradient
from ..algebra.warping import Shift, Warp, as_complex
from ..constraints.rule import Free, Rule
from .shift_samples import Curves, Samples

CHEAP_ROUNDS, COSTLY_ROUNDS = 4, 2
"""Inner iterations, where the equations split by frequency and where they do not."""
STRETCH_MARGIN = 1.25
"""Stretched profiles may read a position twice. With this much more curvature, steps descend."""


def update_profiles(
    loss: Curves, samples: Samples, warp: Warp, rule: Rule, profiles: Array, memory: Any
) -> tuple[Array, Any]:
    """Feasible profiles of lower objective, and the rule's memory."""
    fourier, scores = warp.fourier, samples.scores[..., None]
    splits = isinstance(warp, Shift) and loss.equations.shared

    def gather(curves: Array) -> Array:
        return warp.adjoint(conj(scores) * curves)

    def curvature(lines: Array) -> Array:
        if splits:
            return fourier.backward(spectral.apply(fourier.forward(lines)))
        return gather(loss.curvature(scores * warp.apply(fourier.forward(lines))))

    rhs = gather(namespace(scores).reshape(loss.equations.rhs, samples.profiles.shape))
    if splits or isinstance(rule, Free):
        spectral = _by_frequency(loss, samples, warp)
    if not isinstance(rule, Free):
        bound = _curvature_bound(loss, samples)
        for _ in range(CHEAP_ROUNDS if splits else COSTLY_ROUNDS):
            majorizer = NormalEquations(
                bound[..., None], bound @ profiles + rhs - curvature(profiles)
            )
            profiles, memory = rule.update(majorizer, profiles, memory)
        return profiles, memory
    descent, precondition = rhs - curvature(profiles), _inverse(spectral, warp)
    if splits:
        return profiles + precondition(descent), memory
    return profiles + conjugate_gradient(
        curvature, precondition, descent, COSTLY_ROUNDS, 0.1
    ), memory


def _by_frequency(loss: Curves, samples: Samples, warp: Warp) -> NormalEquations:
    """The Gram matrix of each frequency, were each sample unstretched and evenly weighted."""
    xp, fourier = namespace(samples.scores), warp.fourier
    delays = warp.delays if isinstance(warp, Shift) else fourier.delays(samples.shifts)
    if not fourier.complex_ and fourier.length % 2 == 0:  # the last frequency has no sine
        delays = xp.concat([delays[..., :-1], as_complex(real(delays[..., -1:]))], axis=-1)
    lines = samples.scores[..., None] * delays
    grams = xp.mean(loss.grams(lines.shape[2]), axis=-1, keepdims=True)
    if loss.equations.shared:
        pairs = xp.moveaxis(conj(lines), 3, 1) @ xp.permute_dims(lines, (0, 3, 2, 1))
        gram = xp.moveaxis(pairs, 1, 3) * grams[..., 0]
    else:
        gram = xp.sum(conj(lines)[:, :, None, ...] * grams * lines[:, None, ...], axis=3)
    return NormalEquations(gram, xp.zeros_like(gram[:, 0, ...]))


def _inverse(spectral: NormalEquations, warp: Warp) -> Callable[[Array], Array]:
    xp, fourier = namespace(spectral.gram), warp.fourier
    # Shifts of half a step lose the last frequency, which must not grow to make up for that.
    floor = 1e-6 * xp.max(spectral.diagonal(), axis=-1, keepdims=True)
    solve = spectral.inverse(floor)
    return lambda lines: fourier.backward(solve(fourier.forward(lines)))


def _curvature_bound(loss: Curves, samples: Samples) -> Array:
    """Diagonal matrices above the profiles' curvature, by Gershgorin's theorem in each row."""
    xp, sizes = namespace(samples.scores), abs(samples.scores)
    grams = xp.max(xp.abs(loss.grams(sizes.shape[2])), axis=-1)
    if samples.stretches is not None:
        sizes = sizes * xp.sqrt(STRETCH_MARGIN * at_least(samples.stretches, 1.0))
    overlaps = xp.sum(sizes[:, :, None, :] * grams * sizes[:, None, ...], axis=-1)
    norms = xp.sqrt(xp.linalg.diagonal(overlaps) + tiny(overlaps))[..., None]
    return (overlaps @ (1 / norms)) * norms * identity(norms.shape[1], samples.scores)
