"""Arithmetic on the partly known items of shape vectors. None is an unknown item."""

from collections.abc import Callable
from typing import TypeAlias

import numpy as np

from graphwright.ir import Dim, Node, Size, Value
from graphwright.ir.shapes import product, quotient
from graphwright.ops.index_vectors import flat_items, is_negative
from graphwright.ops.shape_math import Sizes, total

Item: TypeAlias = Size | None


def itemwise(combine: Callable[[Item, Item], Item]) -> Callable[..., Sizes | None]:
    """The `elements` function of a binary op that broadcasts."""

    def elements(node: Node, x: Value, y: Value) -> Sizes | None:
        if x.elements is None and y.elements is None:
            return None
        left, right = (flat_items(value) for value in (x, y))
        if left is None or right is None:
            return None
        if len(left) == 1:
            left *= len(right)
        elif len(right) == 1:
            right *= len(left)
        return [in_range(combine(a, b), node.output) for a, b in zip(left, right, strict=True)]

    return elements


def in_range(item: Item, value: Value) -> Item:
    """Forget an item that would wrap around in the value's type."""
    limits = np.iinfo(value.dtype.numpy)
    number = item.factor if isinstance(item, Dim) else item
    return item if number is not None and limits.min <= number <= limits.max else None


def add(a: Item, b: Item) -> Item:
    return total([a, b])


def subtract(a: Item, b: Item) -> Item:
    if b == 0:
        return a
    if isinstance(a, Dim) and isinstance(b, Dim) and a.symbols == b.symbols:
        return Dim(1, a.symbols) * (a.factor - b.factor) if a.factor >= b.factor else None
    return a - b if isinstance(a, int) and isinstance(b, int) else None


def multiply(a: Item, b: Item) -> Item:
    if isinstance(a, int) and isinstance(b, int):
        return a * b
    return None if is_negative(a) or is_negative(b) else product([a, b])


def floor_divide(a: Item, b: Item) -> Item:
    if isinstance(a, int) and isinstance(b, int):
        return a // b if b else None
    return quotient(a, b)  # a node that divides by zero fails


def floor_modulo(a: Item, b: Item) -> Item:
    if isinstance(a, int) and isinstance(b, int):
        return a % b if b else None
    return 0 if b == 1 or quotient(a, b) is not None else None


def maximum(a: Item, b: Item) -> Item:
    return b if _at_most(a, b) else a if _at_most(b, a) else None


def minimum(a: Item, b: Item) -> Item:
    return a if _at_most(a, b) else b if _at_most(b, a) else None


def _at_most(a: Item, b: Item) -> bool:
    if isinstance(a, Dim):
        return isinstance(b, Dim) and a.symbols == b.symbols and a.factor <= b.factor
    return a is not None and b is not None and a <= (b if isinstance(b, int) else 0)
