"""A check of the structure of MATLAB's version 5 to 7 files.

SciPy's reader trusts type codes and sizes, and a wrong one can crash the interpreter.
"""

import struct
import zlib
from collections.abc import Iterator
from io import BytesIO
from math import prod
from pathlib import Path
from typing import TypeAlias

_Element: TypeAlias = tuple[int, memoryview]
"""A type code and its bytes."""

_HEADER_BYTES = 128
_MATRIX, _COMPRESSED = 14, 15
_PLAIN_TYPES = {1, 2, 3, 4, 5, 6, 7, 9, 12, 13, 16, 17, 18}
_CELL, _STRUCT, _OBJECT, _CHAR, _SPARSE, _FUNCTION, _OPAQUE = 1, 2, 3, 4, 5, 16, 17
_PLAIN_PARTS = {_CELL: 3, _STRUCT: 5, _OBJECT: 6, _SPARSE: 6, _FUNCTION: 3}
"""By class, how many elements precede the nested arrays. The other classes have four."""
_COMPLEX = 0x800
_MOST_EMPTY_ENTRIES = 2**20


def checked_variables(path: Path) -> Iterator[BytesIO]:
    """Each variable, inflated and checked, as a file of its own."""
    with path.open("rb") as stream:
        header = stream.read(_HEADER_BYTES)
        order = "<" if header[-2:] == b"IM" else ">"
        _require(len(header) == _HEADER_BYTES, "its header is cut short")
        while tag := stream.read(8):
            code, size = struct.unpack(f"{order}II", tag)
            _require(size <= path.stat().st_size - stream.tell(), "a variable is cut short")
            body = stream.read(size)
            content = header + (zlib.decompress(body) if code == _COMPRESSED else tag + body)
            del body
            elements = list(_elements(memoryview(content)[_HEADER_BYTES:], order))
            _require([code for code, _ in elements] == [_MATRIX], "a variable is no array")
            _check_array(elements[0][1], order)
            yield BytesIO(content)


def _require(condition: bool, fault: str) -> None:
    if not condition:
        raise ValueError(f"it is truncated or damaged: {fault}")


def _elements(data: memoryview, order: str) -> Iterator[_Element]:
    position = 0
    while position < len(data):
        code, size = struct.unpack_from(f"{order}II", data, position)
        if code >> 16:  # up to four bytes share the tag's space
            code, size, start, end = code & 0xFFFF, code >> 16, position + 4, position + 8
            _require(size <= 4 and code != _MATRIX, "an element has an impossible size")
        else:
            start, end = position + 8, position + 8 + size + -size % 8
        # Some writers overstate an array's size, which SciPy ignores.
        _require(code == _MATRIX or start + size <= len(data), "an element is cut short")
        yield code, data[start : start + size]
        position = end


def _check_array(data: memoryview, order: str) -> None:
    if not data:
        return
    parts = list(_elements(data, order))
    _require(len(parts[0][1]) == 8, "an array has no flags")
    [flags] = struct.unpack_from(f"{order}I", parts[0][1])
    kind = flags & 0xFF
    imaginary = _SPARSE <= kind < _FUNCTION and bool(flags & _COMPLEX)
    count = _PLAIN_PARTS.get(kind, 4) + imaginary
    plain, nested = parts[:count], parts[count:]
    known = len(plain) == count and all(code in _PLAIN_TYPES for code, _ in plain)
    _require(known and all(code == _MATRIX for code, _ in nested), "an array has a wrong type code")
    expected = 1 if kind in (_FUNCTION, _OPAQUE) else _nested_count(kind, plain, len(data), order)
    _require(len(nested) == expected, "an array does not hold what its size says")
    for _, child in nested:
        _check_array(child, order)


def _nested_count(kind: int, plain: list[_Element], size: int, order: str) -> int:
    shape = [length for (length,) in struct.iter_unpack(f"{order}i", plain[1][1])]
    entries = prod(shape)
    possible = kind == _SPARSE or entries <= max(size, _MOST_EMPTY_ENTRIES)
    _require(possible and min(shape, default=-1) >= 0, "an array has an impossible size")
    if kind in (_STRUCT, _OBJECT):
        [name_length] = struct.unpack(f"{order}i", plain[-2][1])
        return int(entries * (len(plain[-1][1]) // name_length))
    return int(entries) if kind == _CELL else 0
