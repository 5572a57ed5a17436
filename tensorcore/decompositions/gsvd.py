"""The generalized singular value decomposition of two or more matrices."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from tensorcore_backends import Array, Precision, namespace

from ..algebra.arrays import adjoint, epsilon, matmul
from ..algebra.operands import on_host, placed_like
from ..algebra.subspace import leading_phases
from ..data.dense import Dense
from ..data.source import Source
from ..models import GSVD, Labels
from ..solvers.cosine_sine import cosine_sine, higher_order
from ..solvers.monitor import Monitor
from .delivery import deliver
from .options import computing
from .reporting import make_report, share_of
from .several import leading_source, prepare_all, read_sources

LEAST_SHARE = 1e-3
"""Of three or more matrices, a smaller one is enlarged to this share of the largest's norm."""
TALL = 8
"""Rows for each column, from which a QR through the Gram matrix pays."""


def gsvd(
    matrices: Sequence[Any],
    *,
    backend: str | None = None,
    device: Any = None,
    dtype: Any = None,
    precision: Precision = "highest",
) -> GSVD:
    """Write matrices with the same columns as `left[n] @ diag(values[n]) @ right.T`.

    `right` has a unit column for each dimension of the matrices' joint row space. For two matrices
    `left[n]` has orthonormal columns, and `values[0] / values[1]`, the generalized singular values,
    descend. For more, it has unit columns, and the components that all matrices have in common
    come first. Where `values[n]` is zero, the column of `left[n]` may be zero too.

    `backend`, `device`, `dtype` and `precision` are as for `cpd`.
    """
    sources = read_sources("matrices", matrices, dtype)
    _check_shapes(sources)
    home = leading_source(sources)
    with computing(home, backend, device, precision) as place:
        prepared = prepare_all("matrices", sources, place, rank=None)
        forms = [part.form for part in prepared if isinstance(part.form, Dense)]
        if len(forms) < len(prepared):
            raise ValueError("matrices has missing entries, which gsvd cannot take; use coupled")
        units = np.array([part.unit for part in prepared])
        shares = units / units.max()
        monitor = Monitor("gsvd", unit=float(units.max()))
        lefts, values, right = _decompose(forms, shares, monitor)
        loss = sum(map(_loss, forms, shares, lefts, values, [right] * len(forms)))
    norm_squared = float(shares**2 @ [form.norm_squared for form in forms])
    return GSVD(
        deliver(home, tuple(lefts)),
        deliver(home, values * units[:, None], real=True),
        deliver(home, right),
        report=make_report(monitor, share_of(loss, norm_squared), loss, True, (), [loss]),
        labels=_labels(sources),
    )


def _check_shapes(sources: Sequence[Source]) -> None:
    shapes = [source.shape for source in sources]
    if len(shapes) < 2:
        raise ValueError("matrices must hold at least 2 matrices; for one, use mlsvd")
    if any(len(shape) != 2 or shape[1] != shapes[0][1] for shape in shapes):
        raise ValueError(f"matrices must be 2-way, with equally many columns; got shapes {shapes}")


def _decompose(
    forms: Sequence[Dense], shares: Array, monitor: Monitor
) -> tuple[list[Array], Array, Array]:
    """The left factors, the values and the right factor on the host, each form in its own unit."""
    template = forms[0].template
    eps = epsilon(template)
    with monitor.stage("QR of each matrix", template):
        factored = [_qr(form.tensor.arranged()[0, ...]) for form in forms]
        bases, corrections, reduced = zip(*factored, strict=True)
    with monitor.stage(
        "cosine-sine split" if len(forms) == 2 else "higher-order split", reduced[0]
    ):
        norms = np.sqrt([form.norm_squared for form in forms])
        divisors = _divisors(norms, shares)
        blocks, mixing = _orthonormal_blocks(list(map(np.divide, reduced, divisors)), eps)
        split = cosine_sine(*blocks) if len(forms) == 2 else higher_order(blocks, eps)
        lines = adjoint(split.rotation) @ mixing
        lengths, phases = np.linalg.norm(lines, axis=1), leading_phases(lines)
        right = (lines * phases.conj()).T / np.where(lengths > 0, lengths, 1)
    lefts = [
        on_host(matmul(basis, placed_like(correction @ left * phases.T, template)))
        for basis, correction, left in zip(bases, corrections, split.lefts, strict=True)
    ]
    return lefts, split.sizes * lengths * (divisors * (norms > 0))[:, None], right


def _qr(matrix: Array) -> tuple[Array, Array, Array]:
    """B, C and R for which `matrix` = B·C·R, and B·C is orthonormal. C and R are on the host.

    For a tall matrix that is well conditioned, two Cholesky steps beat Householder's reflections.
    """
    rows, columns = matrix.shape
    if rows >= TALL * columns:
        gram = on_host(matmul(adjoint(matrix), matrix))
        energies = np.linalg.eigvalsh(gram)
        if energies[0] > epsilon(matrix) ** 0.4 * energies[-1]:
            first = adjoint(np.linalg.cholesky(gram))
            basis = matmul(matrix, placed_like(np.linalg.inv(first), matrix))
            second = adjoint(np.linalg.cholesky(on_host(matmul(adjoint(basis), basis))))
            return basis, np.linalg.inv(second), second @ first
    basis, triangle = namespace(matrix).linalg.qr(matrix)
    return basis, np.eye(triangle.shape[0]), on_host(triangle)


def _divisors(norms: Array, shares: Array) -> Array:
    """What to divide the matrices by, so that none is lost in the rounding errors of another.

    The decomposition of two does not depend on their scales. That of more does, so they keep
    their proportions where they can.
    """
    sizes = norms * shares
    if len(norms) > 2 and sizes.any():
        norms = norms / np.maximum(sizes / sizes.max(), LEAST_SHARE)
    return np.where(norms > 0, norms, 1)


def _orthonormal_blocks(matrices: Sequence[Array], eps: float) -> tuple[list[Array], Array]:
    """Q_n and Z with matrices[n] = Q_n·Z. Stacked, the Q_n have orthonormal columns."""
    stacked = np.vstack(matrices)
    left, values, right = np.linalg.svd(stacked, full_matrices=False)
    rank = max(np.count_nonzero(values > 2 * eps * max(stacked.shape) ** 0.5 * values[0]), 1)
    edges = np.cumsum([len(matrix) for matrix in matrices[:-1]])
    return np.split(left[:, :rank], edges), values[:rank, None] * right[:rank]


def _loss(form: Dense, share: float, left: Array, values: Array, right: Array) -> float:
    point = placed_like(((left * values).T[None], right.T[None]), form.template)
    return float(share**2 * on_host(form.cp_loss(point))[0])


def _labels(sources: Sequence[Source]) -> Labels | None:
    """Those of each matrix's rows, and then of the columns."""
    axes = [list((source.labels or {}).items()) for source in sources]
    if not any(axes):
        return None
    columns = next(own[1] for own in axes if own)
    rows = [own[0] if own else ("rows", None) for own in axes]
    names = [name for name, _ in (*rows, columns)]
    numbered = [(k if names.count(k) == 1 else f"{k} {n}", v) for n, (k, v) in enumerate(rows)]
    return dict([*numbered, columns])
