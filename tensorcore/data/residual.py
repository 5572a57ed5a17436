"""Models written as a product of two matrices that match a stored tensor, and their residuals."""

from collections.abc import Sequence
from typing import NamedTuple

from tensorcore_backends import Array, backend_of, namespace

from ..algebra.arrays import dot, matmul, outer_lines, real
from ..algebra.dimension_tree import balanced_cut
from ..algebra.stored import Stored, block_count, spans


class Halves(NamedTuple):
    """A model whose entries, in a tensor's memory order, are those of `left.mT @ right`."""

    left: Array
    right: Array

    @classmethod
    def of_cp(cls, factors: Sequence[Array], tensor: Stored) -> "Halves":
        cut = balanced_cut(tensor.lengths)
        lines = [factors[mode] for mode in tensor.axes]
        return cls(outer_lines(lines[:cut]), outer_lines(lines[cut:]))

    @classmethod
    def of_tucker(cls, core: Stored, factors: Sequence[Array | None], tensor: Stored) -> "Halves":
        """`factors` are (members, core size, rows), or None for a mode that is left whole."""
        xp = namespace(core.values)
        cut = next(axis for axis, mode in enumerate(tensor.axes) if factors[mode] is not None)
        first = tensor.axes[cut]
        matrices = [None if m == first or f is None else f.mT for m, f in enumerate(factors)]
        rest = core.multiply_all(matrices).arranged(tensor.axes)
        left: Array = factors[first]
        if cut == 0:
            return cls(left, xp.reshape(rest, (*rest.shape[:2], -1)))
        whole = Stored(rest, tensor.axes).multiply(left.mT, first).arranged(tensor.axes)
        column = xp.reshape(whole, (whole.shape[0], 1, -1))
        return cls(column, xp.ones_like(column[..., :1]))

    def expand(self, tensor: Stored) -> Stored:
        """The model itself, laid out like `tensor`."""
        entries = matmul(self.left.mT, self.right)
        shape = (entries.shape[0], *tensor.lengths)
        return Stored(namespace(entries).reshape(entries, shape), tensor.axes)

    def loss(self, tensor: Stored, weights: Array | None = None) -> Array:
        """Σw|x − m|² for each member, block by block. `weights` broadcasts to the stored values."""
        xp = namespace(tensor.values)
        members, _, rows = self.left.shape
        columns = self.right.shape[2]
        values = tensor.grouped(rows)
        if weights is not None:
            weights = xp.reshape(xp.broadcast_to(weights, tensor.values.shape), values.shape)
        blocks = spans(rows, block_count(members * rows * columns))
        if len(blocks) > 1 and (backend := backend_of(values)).compiles:
            return backend.compile(Halves._loss_in_loop)(self, values, weights, blocks[0].stop)
        total = 0
        for block in blocks:
            residual = matmul(self.left[..., block].mT, self.right) - values[..., block, :]
            total += _weighed(residual, None if weights is None else weights[..., block, :])
        return total

    def _loss_in_loop(self, values: Array, weights: Array | None, size: int) -> Array:
        """The same for a compiler, which would hold all unrolled blocks in memory at once."""
        backend, rows = backend_of(values), values.shape[-2]
        xp = backend.xp

        def add(state: tuple[Array, Array]) -> tuple[Array, Array]:
            total, wanted = state
            block = xp.minimum(wanted, rows - 1)
            model = matmul(xp.take(self.left, block, axis=-1).mT, self.right)
            residual = xp.where(
                (wanted < rows)[:, None], model - xp.take(values, block, axis=-2), 0
            )
            share = None if weights is None else xp.take(weights, block, axis=-2)
            return total + _weighed(residual, share), wanted + size

        start = xp.zeros_like(real(self.left[:, 0, 0])), xp.arange(size)
        return backend.repeat(add, start, -(-rows // size), lambda state: state[1] >= rows)[0]


def _weighed(residual: Array, weights: Array | None) -> Array:
    if weights is None:
        return dot(residual, residual)
    return dot(residual, residual * namespace(residual).astype(weights, residual.dtype))
