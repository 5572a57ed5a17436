"""Leading left singular vectors of a matrix, or of one for each member, held as lines."""

import numpy as np

from tensorcore_backends import Array, backend_of, namespace

from .arrays import adjoint, conj, like, matmul


def orthonormal(lines: Array) -> Array:
    """Orthonormal lines with the same span, order by order."""
    return namespace(lines).linalg.qr(lines.mT)[0].mT


def coordinates(matrix: Array, lines: Array) -> Array:
    return matmul(conj(lines), matrix)


def _image(matrix: Array, mixtures: Array) -> Array:
    """Lines that combine the fibres of `matrix` by the conjugates of `mixtures`."""
    return matmul(conj(mixtures), matrix.mT)


def power_step(matrix: Array, lines: Array) -> Array:
    """One step of subspace iteration. It never captures less of `matrix` than `lines` did.

    As the lines are orthonormal and roughly ordered, this also recovers the directions below √eps
    that a Gram matrix blurs.
    """
    return orthonormal(_image(matrix, coordinates(matrix, lines)))


def strongest(gram: Array, count: int) -> Array:
    """The leading eigenvectors of Hermitian matrices, as lines in descending order."""
    backend = backend_of(gram)
    return backend.xp.flip(backend.eigenvectors(gram)[..., gram.shape[-1] - count :], axis=-1).mT


def widened(matrix: Array, count: int) -> Array:
    """`matrix` with at least `count` fibres, the new ones zero."""
    members, rows, fibres = matrix.shape
    if fibres >= count:
        return matrix
    xp = namespace(matrix)
    return xp.concat([matrix, xp.zeros((members, rows, count - fibres), **like(matrix))], axis=2)


def exact_lines(matrix: Array, count: int) -> Array:
    """The leading `count` lines, through the Gram matrix of the shorter side."""
    matrix = matrix if matrix.ndim == 3 else matrix[None, ...]
    if matrix.shape[1] <= matrix.shape[2]:
        return strongest(matmul(matrix, adjoint(matrix)), count)
    matrix = widened(matrix, count)
    return orthonormal(_image(matrix, strongest(matmul(matrix.mT, conj(matrix)), count)))


def improved_lines(matrix: Array, lines: Array) -> Array:
    """The best lines within the span of `lines` and their image: a short block Krylov space."""
    image = _image(matrix, coordinates(matrix, lines))
    space = orthonormal(namespace(lines).concat([lines, image], axis=1))
    inside = coordinates(matrix, space)
    return strongest(inside @ adjoint(inside), lines.shape[1]) @ space


def leading_phases(lines: Array) -> Array:
    """The sign, or phase, of the largest entry of each NumPy line; of near equals, the first."""
    sizes = np.abs(lines)
    leading = (sizes >= (1 - 1e-12) * sizes.max(axis=-1, keepdims=True)).argmax(-1, keepdims=True)
    return phases_of(np.take_along_axis(lines, leading, axis=-1))


def phases_of(values: Array) -> Array:
    """The sign, or phase, of each NumPy value; 1 for zero."""
    return np.where(values == 0, 1, np.sign(values))
