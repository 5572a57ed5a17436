"""A dense tensor as it lies in memory, and the products that need no unfolding of it."""

from collections.abc import Iterator, Sequence
from math import prod
from typing import NamedTuple

from tensorcore_backends import Array, backend_of, namespace

from .arrays import matmul


class Stored(NamedTuple):
    """A row-major array, and the mode that each of its axes stands for.

    Any transpose of a contiguous array has this form without a copy, so that its reshapes are
    views. `values` may have one more leading axis, with a tensor for each member.
    """

    values: Array
    axes: tuple[int, ...]

    @classmethod
    def of(cls, array: Array) -> "Stored":
        backend = backend_of(array)
        axes = tuple(range(array.ndim))
        strides = backend.strides(array)
        if strides is not None:
            steps = [stride for stride, size in zip(strides, array.shape, strict=True) if size > 1]
            if steps != sorted(steps, reverse=True) and min(steps) > 0:
                axes = tuple(sorted(axes, key=lambda mode: -strides[mode]))
                array = backend.xp.permute_dims(array, axes)
        return cls(backend.contiguous(array), axes)

    @property
    def lengths(self) -> tuple[int, ...]:
        """The sizes in memory order."""
        return tuple(self.values.shape[-len(self.axes) :])

    @property
    def shape(self) -> tuple[int, ...]:
        """The sizes in mode order."""
        lengths = self.lengths
        return tuple([lengths[self.axes.index(mode)] for mode in range(len(lengths))])

    @property
    def members(self) -> int:
        return prod(self.values.shape[: -len(self.axes)])

    def arranged(self, axes: Sequence[int] | None = None) -> Array:
        """The values as (members, …) with the modes in the given order, by default their own."""
        xp = namespace(self.values)
        values = xp.reshape(self.values, (self.members, *self.lengths))
        order = sorted(self.axes) if axes is None else axes
        return xp.permute_dims(values, (0, *(1 + self.axes.index(mode) for mode in order)))

    def around(self, mode: int) -> Array:
        """A view as (members, before, rows of `mode`, after)."""
        axis, lengths = self.axes.index(mode), self.lengths
        shape = (self.members, prod(lengths[:axis]), lengths[axis], prod(lengths[axis + 1 :]))
        return namespace(self.values).reshape(self.values, shape)

    def unfolding(self, mode: int) -> Array:
        """(members, rows, fibres), fibres in memory order: a view for an outer axis."""
        return _fibres(self.around(mode))

    def grouped(self, rows: int) -> Array:
        """A view as a matrix with so many rows, or as a stack of them if there are several members.

        XLA folds a transpose into a product only if no axis of length one is in the way.
        """
        stack = (self.members,) if self.members > 1 else ()
        return namespace(self.values).reshape(self.values, (*stack, rows, -1))

    def operand(self, mode: int) -> Array:
        """The unfolding for a large product: a plain matrix unless there are several members."""
        _, before, rows, after = self.around(mode).shape
        if before == 1:
            return self.grouped(rows)
        if after == 1:
            return self.grouped(before).mT
        return Stored(self.unfolding(mode), (0, 1)).grouped(rows)

    def matrix(self, mode: int, axes: Sequence[int] | None = None) -> Array:
        """(members, rows, fibres), fibres ordered by `axes` or by mode, whatever the layout."""
        others = (other for other in axes or sorted(self.axes) if other != mode)
        arranged = self.arranged((mode, *others))
        return namespace(arranged).reshape(arranged, (*arranged.shape[:2], -1))

    def unfolding_blocks(self, mode: int, count: int) -> Iterator[Array]:
        """The unfolding in about `count` blocks of fibres, so that any copy stays small."""
        view = self.around(mode)
        before, after = view.shape[1], view.shape[3]
        for outer in spans(before, count):
            for inner in spans(after, count // before):
                yield _fibres(view[:, outer, :, inner])

    def multiply(self, matrices: Array, mode: int) -> "Stored":
        """The mode product with (members, new rows, rows) matrices."""
        xp = namespace(self.values)
        view = self.around(mode)
        axes, lengths = list(self.axes), list(self.lengths)
        axis = axes.index(mode)
        lengths[axis] = matrices.shape[1]
        if view.shape[1] > 1 and view.shape[3] > 1:
            values = matmul(matrices[:, None, ...], view)
        else:
            # The new axis goes first: BLAS is up to twice as fast with the short side leading.
            values = matmul(matrices, self.operand(mode))
            axes.insert(0, axes.pop(axis))
            lengths.insert(0, lengths.pop(axis))
        return Stored(xp.reshape(values, (values.shape[0], *lengths)), tuple(axes))

    def multiply_all(self, matrices: Sequence[Array | None]) -> "Stored":
        """The products with one matrix per mode (None skips it), in a cheap order."""
        tensor = self
        pending = {mode: matrix for mode, matrix in enumerate(matrices) if matrix is not None}
        while pending:
            mode = tensor.cheapest({mode: matrix.shape[1] for mode, matrix in pending.items()})
            tensor = tensor.multiply(pending.pop(mode), mode)
        return tensor

    def cheapest(self, new_lengths: dict[int, int]) -> int:
        """Which mode to resize first: the one that shrinks most, an outer axis if it is close."""
        shape, outer = self.shape, (self.axes[0], self.axes[-1])
        return min(
            new_lengths,
            key=lambda mode: new_lengths[mode] / shape[mode] * (1 if mode in outer else 4),
        )


def _fibres(view: Array) -> Array:
    members, before, rows, after = view.shape
    if after == 1:
        return view[..., 0].mT
    xp = namespace(view)
    return xp.reshape(xp.permute_dims(view, (0, 2, 1, 3)), (members, rows, before * after))


def spans(length: int, count: int) -> list[slice]:
    """`range(length)` cut into at most `count` slices, and at least one."""
    size = -(-length // max(count, 1))
    return [slice(start, min(start + size, length)) for start in range(0, length, size)]


def block_count(entries: int) -> int:
    """Into how many blocks to cut work on so many entries: few enough to compile, yet small."""
    return min(24, 1 + entries // 2**16)
