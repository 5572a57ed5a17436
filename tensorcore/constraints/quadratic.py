"""Comparing factors under normal equations, and bounding those equations by simpler ones."""

from tensorcore_backends import Array, namespace

from ..algebra.arrays import at_least, dot, epsilon, identity, tiny
from ..algebra.equations import NormalEquations


def cost_change(equations: NormalEquations, old: Array, new: Array) -> Array:
    """cost(new) − cost(old) for each member, without the cancellation of that subtraction."""
    step = new - old
    return dot(step, equations.apply(step) - 2 * equations.descent(old))


def nearness(factor: Array) -> NormalEquations:
    """The equations whose loss is the squared distance from `factor`."""
    members, rank, _ = factor.shape
    unit = identity(rank, factor)[..., None]
    return NormalEquations(namespace(factor).broadcast_to(unit, (members, rank, rank, 1)), factor)


def averaged(equations: NormalEquations) -> NormalEquations:
    """The equations with the mean of their Gram matrices shared by all rows."""
    gram = equations.gram
    return equations._replace(gram=namespace(gram).mean(gram, axis=-1, keepdims=True))


def dominating_diagonal(matrices: Array, scales: Array) -> Array:
    """Diagonals D ⪰ each Hermitian matrix, by Gershgorin's discs for components of such scales."""
    xp = namespace(matrices)
    roots = xp.sqrt(scales + tiny(scales))
    diagonal = NormalEquations(matrices, None).diagonal()
    radii = roots * xp.sum(xp.abs(matrices) / roots[:, None, ...], axis=2)
    return radii - xp.abs(diagonal) + diagonal


def shared_bound(equations: NormalEquations) -> Array:
    """One Gram matrix ⪰ every row's, with some curvature even for vanished components."""
    xp, mean = namespace(equations.gram), averaged(equations)
    scales = mean.diagonal()
    faint = epsilon(scales) ** 0.5 * xp.max(scales, axis=1, keepdims=True) + tiny(scales)
    margin = xp.where(scales > 0, xp.zeros_like(scales), faint)
    if not equations.shared:
        spread = dominating_diagonal(equations.gram - mean.gram, scales)
        margin = margin + at_least(xp.max(spread, axis=-1, keepdims=True), 0.0)
    return mean.gram + margin[..., None] * identity(scales.shape[1], mean.gram)[..., None]


def touching(equations: NormalEquations, bound: Array, factor: Array) -> NormalEquations:
    """The loss with Gram matrix `bound` that lies above the true one and touches it at `factor`."""
    return NormalEquations(bound, equations.descent(factor) + bound[..., 0] @ factor)
