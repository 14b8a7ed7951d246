"""What a StridedSlice does to each axis, with its five masks worked out."""

from enum import Enum
from typing import NamedTuple

from graphwright.ir import Dim, Node, Size
from graphwright.ir.shapes import PartialShape, quotient
from graphwright.ops.index_vectors import vector_items
from graphwright.ops.registry import ShapeError
from graphwright.ops.shape_math import Sizes, require

_MASK_BITS = 31


class Kind(Enum):
    RANGE = "x[begin:end:stride]"
    INDEX = "x[begin]"
    NEW_AXIS = "x[None]"


class Step(NamedTuple):
    """One item of a subscript. A size, bound or stride of None is unknown."""

    kind: Kind
    axis: int
    """The axis of the input. A new axis comes before this one."""
    size: Size | None = 1
    """The size of that axis."""
    begin: Size | None = 0
    end: Size | None = 0
    stride: Size | None = 1
    open_begin: bool = True
    """The range starts at the edge, whatever `begin` is."""
    open_end: bool = True

    @property
    def subscript(self) -> slice | int | None:
        """The step as Python writes it. Raises ShapeError unless its bounds are numbers."""
        if self.kind is Kind.NEW_AXIS:
            return None
        if self.kind is Kind.INDEX:
            return _number(self.begin)
        begin = None if self.open_begin else _number(self.begin)
        return slice(begin, None if self.open_end else _number(self.end), _number(self.stride))

    @property
    def length(self) -> Size | None:
        """How many positions it takes."""
        if self.kind is not Kind.RANGE:
            return 1
        if self.size == 0:
            return 0
        if not isinstance(self.stride, int):
            return None
        from_edge = self.open_begin or (self.begin == 0 and self.stride > 0)
        if from_edge and (self.open_end or (self.end == self.size and self.stride > 0)):
            if isinstance(self.size, int):
                return -(-self.size // abs(self.stride))
            return quotient(self.size, abs(self.stride))
        begin, end = 0 if self.open_begin else self.begin, 0 if self.open_end else self.end
        if isinstance(self.size, int) and isinstance(begin, int) and isinstance(end, int):
            subscript = self.subscript
            assert isinstance(subscript, slice)
            return len(range(self.size)[subscript])
        return None

    @property
    def takes_all(self) -> bool:
        """Whether it surely leaves its axis as it is."""
        is_forward = self.kind is Kind.RANGE and self.stride == 1
        return is_forward and self.size is not None and self.length == self.size


def strided_steps(node: Node) -> list[Step] | None:
    """A step for each axis of a StridedSlice's input and each new axis, in order.

    None if the rank or the number of bounds is unknown, or if the node can only fail.
    """
    x, *bounds = node.inputs
    try:
        return resolve_steps(node, x.shape, *map(vector_items, bounds))
    except ShapeError:
        return None


def resolve_steps(node: Node, shape: PartialShape, *bounds: Sizes | None) -> list[Step] | None:
    """The steps for this input shape and these begin, end and strides. Raises ShapeError."""
    lengths = {len(items) for items in bounds if items is not None}
    require(len(lengths) <= 1, "begin, end and strides differ in length")
    if shape is None or not lengths:
        return None
    (count,) = lengths
    require(count < _MASK_BITS, "there are too many bounds")
    require(node["ellipsis_mask"] >= 0 and node["ellipsis_mask"].bit_count() <= 1, "two ellipses")
    begins, ends, strides = (items or [None] * count for items in bounds)

    def marked(mask: str, position: int) -> bool:
        return bool(node[f"{mask}_mask"] >> position & 1)

    ellipsis = next((i for i in range(count) if marked("ellipsis", i)), count)
    named = sum(i != ellipsis and not marked("new_axis", i) for i in range(count))
    require(named <= len(shape), "there are more indices than axes")
    steps, axis = [], 0
    for i in range(max(count, ellipsis + 1)):
        if i == ellipsis:
            skipped = range(axis, axis + len(shape) - named)
            steps += [Step(Kind.RANGE, whole, shape[whole]) for whole in skipped]
            axis = skipped.stop
        elif marked("new_axis", i):
            steps.append(Step(Kind.NEW_AXIS, axis))
        else:
            kind = Kind.INDEX if marked("shrink_axis", i) else Kind.RANGE
            edges = (kind is Kind.RANGE and marked(side, i) for side in ("begin", "end"))
            steps.append(Step(kind, axis, shape[axis], begins[i], ends[i], strides[i], *edges))
            _check(steps[-1])
            axis += 1
    return steps


def _check(step: Step) -> None:
    require(step.stride != 0, "a stride is 0")
    if step.kind is Kind.INDEX:
        require(not isinstance(step.stride, int) or step.stride > 0, "an index runs backwards")
        if isinstance(step.size, int) and isinstance(step.begin, int):
            require(-step.size <= step.begin < step.size, "an index is out of range")


def _number(item: Size | None) -> int:
    if item is None or isinstance(item, Dim):
        raise ShapeError("a bound is not known")
    return item
