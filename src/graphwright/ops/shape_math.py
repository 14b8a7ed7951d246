"""What shape functions share. None is an unknown size, or an unknown rank."""

from collections.abc import Iterable
from functools import reduce
from itertools import zip_longest
from typing import TypeAlias

from graphwright.ir import Node, Size, Value
from graphwright.ir.shapes import PartialShape
from graphwright.ops.registry import ShapeError

Sizes: TypeAlias = list[Size | None]

_MOST_INTS = 1 << 20


def merge_sizes(*sizes: Size | None) -> Size | None:
    """The best name for sizes that are equal whenever the node succeeds."""
    numbers = {size for size in sizes if isinstance(size, int)}
    if len(numbers) > 1:
        raise ShapeError(f"sizes {sorted(numbers)} must be equal")
    return numbers.pop() if numbers else next((size for size in sizes if size is not None), None)


def merge(*shapes: PartialShape) -> PartialShape:
    """All that is known of shapes that are equal whenever the node succeeds."""
    known = [shape for shape in shapes if shape is not None]
    if len({len(shape) for shape in known}) > 1:
        raise ShapeError(f"shapes {known} must have the same rank")
    return [merge_sizes(*sizes) for sizes in zip(*known)] if known else None


def broadcast(*shapes: PartialShape) -> PartialShape:
    if shapes and shapes.count(shapes[0]) == len(shapes):  # by far the commonest case
        return None if shapes[0] is None else [*shapes[0]]
    known = [shape[::-1] for shape in shapes if shape is not None]
    if len(known) < len(shapes):
        return None
    return [reduce(_broadcast_size, sizes) for sizes in zip_longest(*known, fillvalue=1)][::-1]


def _broadcast_size(a: Size | None, b: Size | None) -> Size | None:
    if a == b or b == 1:
        return a
    if a == 1:
        return b
    # Either of two symbols may turn out to be 1.
    return merge_sizes(a, b) if isinstance(a, int) or isinstance(b, int) else None


def with_rank(value: Value, rank: int) -> Sizes:
    """The sizes of a value that has this rank whenever the node succeeds."""
    if value.shape is None:
        return [None] * rank
    if len(value.shape) != rank:
        raise ShapeError(f"{value} must have rank {rank}")
    return list(value.shape)


def axis_index(axis: int, rank: int) -> int:
    """An axis that may count from the end, counted from the start."""
    if not -rank <= axis < rank:
        raise ShapeError(f"rank {rank} has no axis {axis}")
    return axis % rank


def constant_ints(value: Value) -> list[int] | None:
    """All the items of a constant, flattened, unless it is far too long to hold sizes or axes."""
    tensor = value.const
    return None if tensor is None or tensor.size > _MOST_INTS else tensor.array.ravel().tolist()


def constant_int(value: Value) -> int | None:
    """The item of a constant that has just one."""
    return value.const.array.item() if value.const is not None and value.const.size == 1 else None


def known_items(value: Value, count: int) -> Sizes:
    """What is known of the items of an integer scalar or vector that must have `count`."""
    items: Iterable[Size | None] = value.elements or constant_ints(value) or [None] * count
    result = list(items)
    if len(result) != count:
        raise ShapeError(f"{value} must have {count} items")
    return result


def known_size(value: Value) -> Size | None:
    """What is known of an integer scalar that gives a size."""
    [size] = known_items(value, 1)
    if isinstance(size, int) and size < 0:
        raise ShapeError(f"{value} must not be negative")
    return size


def same_shape(node: Node, first: Value, *others: Value) -> PartialShape:
    """The shape function of an op whose output is shaped like its first input."""
    return first.shape


def scalar_shape(node: Node, *inputs: Value) -> PartialShape:
    return ()
