"""Read shapes, sizes and indices from integer values that are known only in part."""

from graphwright.ir import Dim, Size, Value
from graphwright.ir.shapes import PartialShape, product
from graphwright.ops.registry import ShapeError
from graphwright.ops.shape_math import Sizes

MAX_ITEMS = 4096
"""No longer vector is read item by item."""


def require(condition: object, problem: str) -> None:
    if not condition:
        raise ShapeError(problem)


def require_rank(value: Value, *ranks: int) -> None:
    require(value.rank is None or value.rank in ranks, "an input has the wrong rank")


def count(value: Value) -> Size | None:
    """How many elements a value has."""
    return None if value.shape is None else product(value.shape)


def size_at(value: Value, axis: int) -> Size | None:
    return None if value.shape is None else value.shape[axis]


def flat_items(value: Value) -> Sizes | None:
    """The items in row-major order, each None if unknown. None if even their number is."""
    if value.elements is not None:
        return list(value.elements)
    length = count(value)
    if not isinstance(length, int) or length > MAX_ITEMS:
        return None
    return [None] * length if value.const is None else value.const.array.ravel().tolist()


def vector_items(value: Value) -> Sizes | None:
    require_rank(value, 1)
    return flat_items(value)


def scalar_item(value: Value) -> Size | None:
    """The item of a value that must have exactly one."""
    (item,) = flat_items(value) or [None]
    return item


def is_negative(item: Size | None) -> bool:
    return isinstance(item, int) and item < 0


def as_shape(value: Value) -> Sizes | None:
    """The shape that a vector stands for."""
    sizes = flat_items(value)
    require(not any(map(is_negative, sizes or ())), "a size is negative")
    return sizes


def as_partial_shape(vector: Value) -> PartialShape:
    """A shape given as a vector with -1 for unknown sizes, or as a scalar for an unknown rank."""
    items = flat_items(vector) if vector.rank == 1 else None
    return items and [None if is_negative(item) else item for item in items]


def total(sizes: Sizes) -> Size | None:
    """A sum of sizes. Symbolic ones add up only if they are multiples of one another."""
    result: Size = 0
    for size in sizes:
        if size is None:
            return None
        if isinstance(result, int) and isinstance(size, int):
            result += size
        elif result == 0 or size == 0:
            result = result or size
        elif isinstance(result, int) or isinstance(size, int) or result.symbols != size.symbols:
            return None
        else:
            result = Dim(result.factor + size.factor, size.symbols)
    return result


def chain(*shapes: PartialShape) -> Sizes | None:
    """The axes of several shapes, one after another."""
    if any(shape is None for shape in shapes):
        return None
    return [size for shape in shapes for size in shape or ()]


def axes_from(shape: PartialShape, start: int) -> PartialShape:
    require(shape is None or len(shape) >= start, "an input has too few axes")
    return None if shape is None else shape[start:]
