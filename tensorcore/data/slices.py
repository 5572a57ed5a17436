"""Matrices with common columns and any numbers of rows, padded so that work on them is batched."""

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from tensorcore_backends import Array, backend_of, namespace

from ..algebra.arrays import Factors, adjoint, conj, squared_norms
from ..algebra.operands import on_host, placed_like


@dataclass(frozen=True)
class Slices:
    """A data form. Profiles are held as (members, slices, rank, rows), zero in the padding."""

    values: Array
    """(slices, rows, columns), zero in the padding and where missing."""
    missing: Array | None
    """Booleans that broadcast to the values. A slice shorter than the rank is lengthened by
    missing rows, since its profiles could not have the common cross-product otherwise."""
    norm_squared: float

    @property
    def shape(self) -> tuple[int, ...]:
        return tuple(self.values.shape)

    @property
    def template(self) -> Array:
        return self.values

    @property
    def rows(self) -> Array:
        """Those of all slices, as one matrix."""
        return namespace(self.values).reshape(self.values, (-1, self.shape[2]))

    @property
    def has_whole_rows(self) -> bool:
        """Whether no row is partly missing."""
        return self.missing is None or self.missing.shape[2] == 1

    def filled(self, scores: Array, profiles: Array, loadings: Array) -> Array:
        """The values, with each member's model where they are missing.

        A model that fits these better than the present one also fits the observed entries better.
        """
        model = _entries(scores, profiles, loadings)
        return namespace(model).where(self.missing, model, self.values)

    def losses(self, scores: Array, profiles: Array, loadings: Array) -> Array:
        """(members, slices) sums of squared residuals."""
        xp = namespace(self.values)
        residual = _entries(scores, profiles, loadings) - self.values
        if self.missing is not None:
            residual = xp.where(self.missing, 0.0, residual)
        return squared_norms(xp.reshape(residual, (*residual.shape[:2], -1)))


def _entries(scores: Array, profiles: Array, loadings: Array) -> Array:
    return backend_of(scores).matmul(profiles.mT, scores.mT[..., None] * loadings[:, None, ...])


def profile_pulls(values: Array, scores: Array, loadings: Array) -> Array:
    """The right-hand sides of the profiles' normal equations."""
    along = backend_of(values).matmul(conj(loadings)[:, None, ...], values.mT)
    return conj(scores).mT[..., None] * along


def projected(values: Array, lines: Array) -> Array:
    """Each slice's columns against its own lines: (members, slices, rank, columns)."""
    return backend_of(values).matmul(conj(lines), values)


class Reduction(NamedTuple):
    """Slices cut down to small triangles on the host, with the maps to and from them.

    The columns are compressed. The rows lose nothing: a PARAFAC2 model follows their rotation.
    """

    core: Slices
    row_bases: Array
    column_lines: Array

    @classmethod
    def of(cls, data: Slices, lines: Array) -> "Reduction":
        """For data whose only missing entries are the rows that make up short slices.

        The columns are compressed to the orthonormal `lines`.
        """
        xp, rows = namespace(data.values), data.rows
        lines = placed_like(lines, rows)
        narrow = xp.reshape(backend_of(rows).matmul(rows, adjoint(lines)), (*data.shape[:2], -1))
        bases, triangles = np.linalg.qr(on_host(narrow))
        missing = None if data.missing is None else on_host(data.missing)[:, : triangles.shape[1]]
        core = Slices(triangles, missing, float(np.vdot(triangles, triangles).real))
        return cls(core, bases, on_host(lines))

    def expand(self, point: Factors) -> Factors:
        scores, mixing, loadings, bases = point
        return scores, mixing, loadings @ self.column_lines, bases @ self.row_bases.mT

    def shrink(self, point: Factors) -> Factors:
        scores, mixing, loadings, bases = point
        return scores, mixing, loadings @ adjoint(self.column_lines), bases @ conj(self.row_bases)
