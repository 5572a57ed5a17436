"""Moves that take a sample's profiles out of a poor optimum, however far the better one is.

Each proposes lags, and a sample takes them only if they lower its loss. With `positive`, scores
cannot be negative.
"""

from tensorcore_backends import Array, backend_of, namespace

from ..algebra.arrays import at_least, conj, identity, is_eager_on_cpu, real, squared_norms, tiny
from ..algebra.equations import damped
from ..algebra.warping import Fourier, steps
from .shift_samples import Curves, Samples, merged, slide

UNMIXING_RIDGE = 1e-3
"""Keeps components apart, yet bounded, where they look alike in the other modes."""
VISIBLE = 1e-3
"""A profile that keeps less of its weight, as in a gap, does not match by a huge score."""


def leap(loss: Curves, samples: Samples, spectra: Array, positive: bool) -> Samples:
    """Move profiles to where they correlate best with the data.

    First all components move at once, each after its share of the data as the other modes unmix
    it. That fails where they cannot, so then the component that gains most moves alone.
    """
    xp, (gram, diagonal) = namespace(spectra), _mean_gram(loss)
    weights = None
    if not loss.equations.shared:
        weights = xp.reshape(loss.equations.diagonal() / diagonal, samples.profiles.shape)

    def best_lags(now: Samples, unmixing: Array) -> tuple[Array, Array]:
        curves = now.curves
        lacking = xp.reshape(unmixing @ merged(loss.descent(curves)), curves.shape)
        targets = lacking + (curves if weights is None else weights * curves)
        return _best_lags(now.profiles, targets, positive, weights)

    lags, _ = best_lags(samples, backend_of(gram).invert(damped(gram, UNMIXING_RIDGE * diagonal)))
    samples = _try_lags(loss, samples, spectra, lags, positive)
    lags, gains = best_lags(samples, identity(gram.shape[1], gram) / diagonal)
    gains = xp.where(lags != 0, gains * diagonal, 0.0)
    lags = xp.where(gains == xp.max(gains, axis=1, keepdims=True), lags, 0.0)
    return _try_lags(loss, samples, spectra, lags, positive)


def exchange(loss: Curves, samples: Samples, spectra: Array, positive: bool, pairs: int) -> Samples:
    """Let the pairs of components most alike in the other modes try each other's places."""
    if not pairs:
        return samples
    xp, (gram, diagonal) = namespace(spectra), _mean_gram(loss)
    members, rank, _ = gram.shape
    positions = steps(rank, gram)
    cosines = xp.abs(gram) / xp.sqrt(diagonal) / xp.sqrt(diagonal).mT
    likeness = xp.reshape(xp.where(positions[:, None] < positions, cosines, -1.0), (members, -1))
    places = xp.reshape(xp.argsort(xp.argsort(-likeness)), gram.shape)
    for place in range(pairs):
        pair = (places == place) | (places.mT == place)
        partners = xp.astype(pair, gram.dtype) @ merged(samples.profiles)
        lags, _ = _best_lags(
            samples.profiles, xp.reshape(partners, samples.profiles.shape), positive
        )
        samples = _try_lags(loss, samples, spectra, lags, positive, slides=1)
    return samples


def unwrapped(shifts: Array, stretches: Array | None, length: int) -> Array:
    """Equivalent shifts that lie together, near 0: their circle is cut at its widest gap."""
    xp, scale = namespace(shifts), 1.0 if stretches is None else stretches
    places = xp.sort((shifts / scale) % length, axis=-1)
    gaps = xp.concat([places[..., 1:], places[..., :1] + length], axis=-1) - places
    widest = gaps == xp.max(gaps, axis=-1, keepdims=True)
    cut = xp.max(xp.where(widest, places + gaps / 2, 0.0), axis=-1, keepdims=True)
    turns = xp.floor((shifts / scale - cut) / length)
    turns = turns + xp.round(xp.mean(shifts / scale / length - turns, axis=-1, keepdims=True))
    return shifts - turns * length * scale


def _mean_gram(loss: Curves) -> tuple[Array, Array]:
    """The mean of the rows' Gram matrices, and its diagonal as a column."""
    xp = namespace(loss.equations.gram)
    gram = xp.mean(loss.equations.gram, axis=-1)
    return gram, real(xp.linalg.diagonal(gram))[..., None] + tiny(gram)


def _best_lags(
    profiles: Array, targets: Array, positive: bool, weights: Array | None = None
) -> tuple[Array, Array]:
    """The lags at which profiles match their targets best, or 0 if that is near, and the gains.

    The targets are already multiplied by any `weights`, whose mean is 1.
    """
    xp, length = namespace(profiles), profiles.shape[-1]
    energies = squared_norms(profiles)[..., None] + tiny(profiles)
    if weights is not None:
        energies = at_least(_correlate(weights, xp.abs(profiles) ** 2), VISIBLE * energies)
    correlations = _correlate(targets, profiles)
    matches = at_least(real(correlations), 0.0) if positive else xp.abs(correlations)
    matches = matches / xp.sqrt(energies)
    offsets, heights = _summits(matches)
    best = xp.argmax(heights, axis=-1, keepdims=True)
    offset, height = (xp.take_along_axis(a, best, axis=-1)[..., 0] for a in (offsets, heights))
    lags = xp.astype(best[..., 0], offset.dtype)
    lags = xp.where(lags == 0, 0.0, xp.where(lags > length / 2, lags - length, lags) + offset)
    return lags, height**2 - matches[..., 0] ** 2


def _correlate(lines: Array, patterns: Array) -> Array:
    """The inner product of each line with its pattern, at every lag."""
    fourier = Fourier.of(lines)
    return fourier.backward(fourier.forward(lines) * conj(fourier.forward(patterns)))


def _summits(values: Array) -> tuple[Array, Array]:
    """At each local maximum, the offset and height of the parabola through it and its neighbours.

    The lobes of an oscillating profile's correlation differ by less than sampling costs them.
    """
    xp = namespace(values)
    rise, fall = values - xp.roll(values, 1, axis=-1), values - xp.roll(values, -1, axis=-1)
    offsets = xp.where((rise > 0) & (fall >= 0), (rise - fall) / (2 * (rise + fall)), 0.0)
    return offsets, values + offsets * (rise - fall) / 4


def _try_lags(
    loss: Curves, samples: Samples, spectra: Array, lags: Array, positive: bool, slides: int = 0
) -> Samples:
    backend = backend_of(lags)
    moves = backend.xp.any(lags != 0, axis=1, keepdims=True)
    if is_eager_on_cpu(lags) and not backend.xp.any(moves):
        return samples  # here it costs nothing to look, and most sweeps have no leap
    trial = samples.moved_to(spectra, samples.shifts + lags, samples.stretches)
    trial = _rescored(loss, trial, positive)
    for _ in range(slides):
        trial, _ = slide(loss, trial, spectra, trial.warp(), backend.xp.ones_like(lags[:, :1, :]))
        trial = _rescored(loss, trial, positive)
    return samples.updated(moves & (loss.costs(samples.curves, trial.curves) < 0), trial)


def _rescored(loss: Curves, samples: Samples, positive: bool) -> Samples:
    scores = loss.score_equations(samples.profiles).minimize(samples.scores)
    return samples._replace(scores=at_least(scores, 0.0) if positive else scores)
