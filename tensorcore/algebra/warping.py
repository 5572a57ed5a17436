"""Periodic profiles read at shifted and stretched positions, by trigonometric interpolation.

Profiles are (…, length). Each is moved once for every sample, which gives (…, samples, length).
"""

import math
from typing import NamedTuple

from tensorcore_backends import Array, namespace

from .arrays import conj, is_complex, like, real

_TABLE = 16
"""Phase factors are products of entries from two tables, one of this length: exp is slow."""


class Fourier(NamedTuple):
    """The transform along the last axis. Frequencies ascend, from zero for real lines."""

    length: int
    complex_: bool

    @classmethod
    def of(cls, lines: Array) -> "Fourier":
        return cls(lines.shape[-1], is_complex(lines))

    @property
    def lowest(self) -> int:
        return -(self.length // 2) if self.complex_ else 0

    @property
    def bins(self) -> int:
        return self.length if self.complex_ else self.length // 2 + 1

    def frequencies(self, template: Array) -> Array:
        """In radians per step."""
        return (steps(self.bins, template) + self.lowest) * (2 * math.pi / self.length)

    def forward(self, lines: Array) -> Array:
        fft = namespace(lines).fft
        return fft.fftshift(fft.fft(lines), axes=-1) if self.complex_ else fft.rfft(lines)

    def backward(self, spectra: Array) -> Array:
        fft = namespace(spectra).fft
        if self.complex_:
            return fft.ifft(fft.ifftshift(spectra, axes=-1))
        return fft.irfft(spectra, n=self.length)

    def delays(self, shifts: Array) -> Array:
        """What each shift multiplies a spectrum by."""
        xp, angles = namespace(shifts), shifts[..., None] * (-2 * math.pi / self.length)
        fine = _turn(angles * steps(_TABLE, shifts))
        coarse = _turn(angles * (steps(-(-self.bins // _TABLE), shifts) * _TABLE + self.lowest))
        table = xp.reshape(coarse[..., :, None] * fine[..., None, :], (*shifts.shape, -1))
        return table[..., : self.bins]


class Shift(NamedTuple):
    """The linear map from b to each sample's b(t − shift)."""

    fourier: Fourier
    delays: Array

    def apply(self, spectra: Array) -> Array:
        """The moved profiles, from the profiles' spectra."""
        return self.fourier.backward(spectra[..., None, :] * self.delays)

    def adjoint(self, lines: Array) -> Array:
        moved_back = self.fourier.forward(lines) * conj(self.delays)
        return self.fourier.backward(namespace(lines).sum(moved_back, axis=-2))


class Stretch(NamedTuple):
    """The linear map from b to each sample's b(c + (t − c − shift) / stretch), c the middle.

    This is a chirp z-transform: 2ft = f² + t² − (t − f)² makes the sum over f a convolution.
    """

    fourier: Fourier
    before: Array
    kernel: Array
    after: Array

    @classmethod
    def of(cls, fourier: Fourier, shifts: Array, stretches: Array) -> "Stretch":
        xp, length = namespace(shifts), fourier.length
        rate, middle = (math.pi / length / stretches)[..., None], (length - 1) / 2
        size = _fast_size(length + fourier.bins - 1)
        lags = steps(size, shifts)
        lags = xp.where(lags < length, lags, lags - size) - middle - fourier.lowest
        chirp = _turn(rate * (steps(fourier.bins, shifts) + fourier.lowest) ** 2)
        before = chirp * fourier.delays(shifts / stretches - middle)
        after = _turn(rate * (steps(length, shifts) - middle) ** 2)
        return cls(fourier, before, xp.fft.fft(_turn(-rate * lags**2)), after)

    def apply(self, spectra: Array) -> Array:
        """The moved profiles, from the profiles' spectra."""
        xp, (length, complex_) = namespace(spectra), self.fourier
        if not complex_:  # each of these stands for its negative frequency too
            index = steps(self.fourier.bins, spectra)
            spectra = xp.where((index > 0) & (index < length / 2), 2 * spectra, spectra)
        terms = spectra[..., None, :] / length * self.before
        lines = _convolve(terms, self.kernel)[..., :length] * self.after
        return lines if complex_ else real(lines)

    def adjoint(self, lines: Array) -> Array:
        terms = _convolve(lines * conj(self.after), conj(self.kernel))[..., : self.fourier.bins]
        return self.fourier.backward(namespace(lines).sum(terms * conj(self.before), axis=-2))


Warp = Shift | Stretch


def warp_of(fourier: Fourier, shifts: Array, stretches: Array | None) -> Warp:
    if stretches is None:
        return Shift(fourier, fourier.delays(shifts))
    return Stretch.of(fourier, shifts, stretches)


def moved(profiles: Array, shifts: Array, stretches: Array | None) -> Array:
    """Every sample's version of each profile. `shifts` and `stretches` are (…, samples)."""
    fourier = Fourier.of(profiles)
    return warp_of(fourier, shifts, stretches).apply(fourier.forward(profiles))


def steps(count: int, template: Array) -> Array:
    """0, 1, … as real numbers in the precision of `template`."""
    return namespace(template).arange(count, **like(real(template)))


def as_complex(array: Array) -> Array:
    xp = namespace(array)
    return xp.astype(array, xp.result_type(array.dtype, xp.complex64), copy=False)


def _turn(angles: Array) -> Array:
    return namespace(angles).exp(as_complex(angles) * 1j)


def _convolve(lines: Array, kernel: Array) -> Array:
    fft = namespace(lines).fft
    return fft.ifft(fft.fft(lines, n=kernel.shape[-1]) * kernel)


def _fast_size(least: int) -> int:
    return min(odd << (-(-least // odd) - 1).bit_length() for odd in (1, 3, 5, 9, 15))
