"""Short vectors of real or complex numbers that numba keeps in SIMD registers.

Left to itself, numba runs a loop over the rank through memory, with a trip count that it must test.
The width of a vector comes from the type of an argument, `like`: a tuple of so many zeros.
"""

# mypy: disable-error-code="misc, untyped-decorator"

from collections.abc import Callable, Iterable, Iterator
from functools import partial, reduce
from typing import Any

from llvmlite import ir  # type: ignore[import-untyped]
from numba import types
from numba.core import cgutils
from numba.extending import intrinsic, models, register_model

LINE = 64
"""The bytes in a cache line."""
_FAST = ("contract", "reassoc")


class Lanes(types.Type):
    """Complex numbers take two neighbouring lanes each, as they do in memory."""

    def __init__(self, dtype: Any, width: int) -> None:
        self.dtype, self.width = dtype, width
        self.parts = 2 if isinstance(dtype, types.Complex) else 1
        real = ir.DoubleType() if dtype.bitwidth == 64 * self.parts else ir.FloatType()
        self.vector = ir.VectorType(real, width * self.parts)
        super().__init__(f"Lanes({dtype}, {width})")

    def pick(self, builder: Any, vector: Any, positions: Iterable[int]) -> Any:
        """The numbers at these positions."""
        parts = range(self.parts)
        return _shuffle(
            builder, vector, [self.parts * p + part for p in positions for part in parts]
        )

    def multiply(self, builder: Any, left: Any, right: Any) -> Any:
        times = partial(builder.fmul, flags=_FAST)
        if self.parts == 1:
            return times(left, right)
        lanes = range(left.type.count)
        real, imaginary = (
            _shuffle(builder, left, [n & ~1 | part for n in lanes]) for part in (0, 1)
        )
        turned = _shuffle(builder, _conjugate(builder, right), [n ^ 1 for n in lanes])
        return builder.fadd(times(real, right), times(imaginary, turned), flags=_FAST)

    def pointer(self, builder: Any, array: Any, offset: Any) -> Any:
        return builder.bitcast(builder.gep(array.data, [offset]), self.vector.as_pointer())


@register_model(Lanes)
class _LanesModel(models.PrimitiveModel):
    def __init__(self, manager: Any, kind: Lanes) -> None:
        super().__init__(manager, kind, kind.vector)


def _shuffle(builder: Any, vector: Any, lanes: list[int]) -> Any:
    mask = ir.Constant(ir.VectorType(ir.IntType(32), len(lanes)), lanes)
    return builder.shuffle_vector(vector, vector, mask)


def _conjugate(builder: Any, vector: Any) -> Any:
    return builder.fmul(vector, ir.Constant(vector.type, [1.0, -1.0] * (vector.type.count // 2)))


def _emits(result: Any, kinds: tuple[Any, ...], emit: Callable[..., Any]) -> Any:
    """What `intrinsic` wants, from `emit(context, builder, *arguments)`."""
    return result(*kinds), lambda context, builder, _, values: emit(context, builder, *values)


@intrinsic
def zeros(_: Any, like: Any) -> Any:
    kind = Lanes(like.dtype, like.count)
    return _emits(kind, (like,), lambda *_: ir.Constant(kind.vector, None))


def _rows(kinds: Any, context: Any, builder: Any, *values: Any) -> Iterator[Any]:
    """Pointers to `tables[n][plane, indices[n][entry]]`. Nothing is checked."""
    *_, like = kinds
    for n in range(len(kinds[0])):
        table, index = (
            context.make_array(group[n])(context, builder, builder.extract_value(value, n))
            for group, value in zip(kinds[:2], values, strict=False)
        )
        row = builder.zext(builder.load(builder.gep(index.data, [values[3]])), cgutils.intp_t)
        row = builder.add(builder.mul(values[2], builder.extract_value(table.shape, 1)), row)
        offset = builder.mul(row, cgutils.intp_t(like.count))
        yield Lanes(like.dtype, like.count).pointer(builder, table, offset)


@intrinsic
def gathered(_: Any, tables: Any, indices: Any, plane: Any, entry: Any, like: Any) -> Any:
    """The product of an entry's rows in all the tables."""
    kind, kinds = Lanes(like.dtype, like.count), (tables, indices, plane, entry, like)

    def emit(context: Any, builder: Any, *values: Any) -> Any:
        rows = [builder.load(row, align=4) for row in _rows(kinds, context, builder, *values)]
        return reduce(partial(kind.multiply, builder), rows)

    return _emits(kind, kinds, emit)


@intrinsic
def prefetch(_: Any, tables: Any, indices: Any, plane: Any, entry: Any, like: Any) -> Any:
    """Have the cache fetch what `gathered` will need."""
    kinds, word = (tables, indices, plane, entry, like), ir.IntType(32)

    def emit(context: Any, builder: Any, *values: Any) -> Any:
        signature = ir.FunctionType(ir.VoidType(), [cgutils.voidptr_t, word, word, word])
        fetch = cgutils.get_or_insert_function(builder.module, signature, "llvm.prefetch.p0")
        for row in _rows(kinds, context, builder, *values):
            for byte in range(0, like.count * like.dtype.bitwidth // 8, LINE):
                address = builder.gep(builder.bitcast(row, cgutils.voidptr_t), [word(byte)])
                builder.call(fetch, [address, word(0), word(3), word(1)])
        return context.get_dummy_value()

    return _emits(types.void, kinds, emit)


@intrinsic
def plus(_: Any, left: Lanes, right: Lanes) -> Any:
    return _emits(left, (left, right), lambda _, builder, a, b: builder.fadd(a, b, flags=_FAST))


@intrinsic
def scaled(_: Any, number: Any, lanes: Lanes) -> Any:
    def emit(_: Any, builder: Any, value: Any, vector: Any) -> Any:
        parts = cgutils.unpack_tuple(builder, value, 2) if lanes.parts == 2 else [value]
        first = ir.Constant(lanes.vector, None)
        for lane, part in enumerate(parts):
            first = builder.insert_element(first, part, ir.IntType(32)(lane))
        return lanes.multiply(builder, lanes.pick(builder, first, [0] * lanes.width), vector)

    return _emits(lanes, (lanes.dtype, lanes), emit)


@intrinsic
def conjugate(_: Any, lanes: Lanes) -> Any:
    def emit(_: Any, builder: Any, vector: Any) -> Any:
        return _conjugate(builder, vector) if lanes.parts == 2 else vector

    return _emits(lanes, (lanes,), emit)


@intrinsic
def outer(_: Any, left: Lanes, right: Lanes) -> Any:
    """All products, row by row."""
    kind = Lanes(left.dtype, left.width * right.width)

    def emit(_: Any, builder: Any, first: Any, second: Any) -> Any:
        rows, columns = zip(*(divmod(n, right.width) for n in range(kind.width)), strict=True)
        spread = left.pick(builder, first, rows), right.pick(builder, second, columns)
        return kind.multiply(builder, *spread)

    return _emits(kind, (left, right), emit)


@intrinsic
def total(_: Any, lanes: Lanes) -> Any:
    """The sum of a number of lanes that is a power of two."""

    def emit(_: Any, builder: Any, vector: Any) -> Any:
        while half := vector.type.count // lanes.parts // 2:
            halves = (lanes.pick(builder, vector, range(n, n + half)) for n in (0, half))
            vector = builder.fadd(*halves)
        parts = [builder.extract_element(vector, ir.IntType(32)(n)) for n in range(lanes.parts)]
        return cgutils.pack_struct(builder, parts) if lanes.parts == 2 else parts[0]

    return _emits(lanes.dtype, (lanes,), emit)


@intrinsic
def store(_: Any, array: Any, lanes: Lanes) -> Any:
    """Write the lanes to the start of `array`."""

    def emit(context: Any, builder: Any, target: Any, vector: Any) -> Any:
        target = context.make_array(array)(context, builder, target)
        builder.store(vector, lanes.pointer(builder, target, cgutils.intp_t(0)), align=4)
        return context.get_dummy_value()

    return _emits(types.void, (array, lanes), emit)
