"""Nested containers of arrays: tuples, lists, named tuples and dataclasses."""

from collections.abc import Callable, Iterator
from dataclasses import fields
from typing import Any


def is_array(value: object) -> bool:
    return hasattr(value, "shape") and hasattr(value, "dtype") and not isinstance(value, type)


def _children(node: Any) -> Any:
    if isinstance(node, (tuple, list)):
        return node
    if hasattr(type(node), "__dataclass_fields__"):
        return [getattr(node, field.name) for field in fields(node)]
    return None


def _assemble(kind: Any, children: list[Any]) -> Any:
    if kind is tuple or kind is list:
        return kind(children)
    if issubclass(kind, tuple):
        return kind(*children)
    # Past the constructor, whose checks would branch on traced numbers.
    node = object.__new__(kind)
    vars(node).update(zip((field.name for field in fields(kind)), children, strict=True))
    return node


def map_arrays(function: Callable[..., Any], tree: Any, *others: Any) -> Any:
    """`tree` with each array replaced by `function` of it and of its counterparts in `others`."""
    children = _children(tree)
    if children is None:
        return function(tree, *others) if is_array(tree) else tree
    rows = zip(children, *map(_children, others), strict=True)
    return _assemble(type(tree), [map_arrays(function, *row) for row in rows])


def flatten(tree: Any, numbers: list[Any]) -> Any:
    """Append the arrays and floats of `tree` to `numbers`; return all the rest, its skeleton."""
    children = _children(tree)
    if children is not None:
        return type(tree), tuple(flatten(child, numbers) for child in children)
    if isinstance(tree, float) or is_array(tree):
        numbers.append(tree)
        return None
    return None, tree


def unflatten(skeleton: Any, numbers: Iterator[Any]) -> Any:
    """The inverse of `flatten`."""
    if skeleton is None:
        return next(numbers)
    kind, content = skeleton
    if kind is None:
        return content
    return _assemble(kind, [unflatten(child, numbers) for child in content])
