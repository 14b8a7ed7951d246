"""TensorLists. Their `contents` hold a shape that every element has, now and after any write.

That is the shape that the list was declared with. The tensors put in say nothing of later ones,
so what is known of those is kept apart, and only for lists that are unstacked or pushed to.
"""

from collections.abc import Callable

from graphwright.ir import Contents, Node, Size, Value
from graphwright.ir.shapes import PartialShape, join
from graphwright.ops.index_vectors import as_partial_shape, constant_ints, known_size, scalar_item
from graphwright.ops.registry import declare
from graphwright.ops.shape_math import (
    axes_from,
    chain,
    count,
    merge,
    merge_sizes,
    scalar_shape,
    size_at,
    total,
)


def _element(handle: Value) -> PartialShape:
    return handle.contents.shape if handle.contents else None


def _length(handle: Value) -> Size | None:
    return handle.contents.length if handle.contents else None


def _holding(node: Node, element: PartialShape, length: Size | None) -> Contents:
    dtype = node["element_dtype"]
    return Contents(dtype, None if element is None else tuple(element), length)


def _with_length(handle: Value, length: Size | None) -> Contents | None:
    return handle.contents and Contents(handle.contents.dtype, handle.contents.shape, length)


def _declare_producer(names: str, contents: Callable[..., Contents | None]) -> None:
    # A list keeps the buffers of the tensors that are put into it.
    declare(names, shape=scalar_shape, contents=contents, aliases=True)


# Making and changing lists


def _empty(node: Node, element: Value, limit: Value) -> Contents:
    return _holding(node, as_partial_shape(element), 0)


def _reserved(node: Node, element: Value, length: Value) -> Contents:
    return _holding(node, as_partial_shape(element), known_size(length))


def _from_tensor(node: Node, tensor: Value, element: Value) -> Contents:
    contents = _holding(node, as_partial_shape(element), size_at(tensor, 0))
    return contents._replace(held_shape=tensor.shape and tensor.shape[1:])


def _after_set(node: Node, handle: Value, index: Value, item: Value) -> Contents | None:
    return _with_length(handle, None if node["resize_if_index_out_of_bounds"] else _length(handle))


def _after_push(node: Node, handle: Value, item: Value) -> Contents | None:
    if handle.contents is None:
        return None
    one = handle.contents._replace(length=1, held_shape=item.shape, held_items=item.elements)
    return handle.contents.join(one)._replace(length=total([_length(handle), 1]))


def _resized(node: Node, handle: Value, length: Value) -> Contents | None:
    return _with_length(handle, known_size(length))


def _scatter(
    node: Node, element: PartialShape, least: Size | None, tensor: Value, indices: Value
) -> Contents:
    places = constant_ints(indices)
    length = None
    if places is not None and isinstance(least, int):
        length = max(least, max(places, default=-1) + 1)
    # TensorFlow does not hold scattered rows against the declared shape.
    return _holding(node, join(element, axes_from(tensor.shape, 1)), length)


def _scattered(node: Node, tensor: Value, indices: Value, element: Value, *size: Value) -> Contents:
    least = scalar_item(*size) if size else 0
    return _scatter(node, as_partial_shape(element), least, tensor, indices)


def _scattered_into(node: Node, handle: Value, tensor: Value, indices: Value) -> Contents:
    """If the list grows past a place that gets no row, TensorFlow puts an empty vector there."""
    places, length = constant_ints(indices), _length(handle)
    before = length if isinstance(length, int) else 0
    added = {place for place in places or () if place >= before}
    has_no_gap = places is not None and max(added, default=-1) < before + len(added)
    return _scatter(node, _element(handle) if has_no_gap else None, length, tensor, indices)


def _split(node: Node, tensor: Value, element: Value, lengths: Value) -> Contents:
    declared = as_partial_shape(element)
    return _holding(node, [None, *declared[1:]] if declared else None, count(lengths))


_declare_producer("EmptyTensorList", _empty)
_declare_producer("TensorListReserve", _reserved)
_declare_producer("TensorListFromTensor", _from_tensor)
_declare_producer("TensorListSetItem", _after_set)
_declare_producer("TensorListPushBack", _after_push)
_declare_producer("TensorListResize", _resized)
_declare_producer("TensorListScatter TensorListScatterV2", _scattered)
_declare_producer("TensorListScatterIntoExistingList", _scattered_into)
_declare_producer("TensorListSplit", _split)

# Reading lists


def _item_shape(node: Node, handle: Value, *_: Value) -> PartialShape:
    """The `element_shape` input counts only for an element that was never set."""
    return handle.contents and merge(handle.contents.shape, handle.contents.held_shape)


def _after_pop(node: Node, handle: Value, element: Value) -> list[Contents | None]:
    length = total([_length(handle), -1])
    return [handle.contents and handle.contents._replace(length=length), None]


def _popped_items(node: Node, handle: Value, element: Value) -> list[PartialShape]:
    return [None, handle.contents and handle.contents.held_items]


def _stack_shape(node: Node, handle: Value, element: Value) -> PartialShape:
    promised = node["num_elements"]
    length = merge_sizes(_length(handle), promised if promised >= 0 else None)
    shape = merge(_element(handle), as_partial_shape(element))
    # An empty list takes any sizes that it is asked for, so this needs it to be asked for no more.
    if element.const is not None and shape == merge(_element(handle)):
        shape = _item_shape(node, handle)
    return chain([length], shape)


def _gather_shape(node: Node, handle: Value, indices: Value, element: Value) -> PartialShape:
    return chain([count(indices)], merge(_element(handle), as_partial_shape(element)))


def _concat_shapes(node: Node, handle: Value, *given: Value) -> list[PartialShape]:
    element = as_partial_shape(given[0]) if given else node["element_shape"].partial
    return [[None, *element[1:]] if element else None, (_length(handle),)]


def _element_shape_shape(node: Node, handle: Value) -> PartialShape:
    element = _element(handle)
    return None if element is None else (len(element),)


declare("TensorListGetItem", shape=_item_shape, aliases=True)
declare(
    "TensorListPopBack",
    shape=lambda node, handle, element: [(), _item_shape(node, handle)],
    contents=_after_pop,
    elements=_popped_items,
    aliases=True,
)
declare("TensorListStack", shape=_stack_shape)
declare("TensorListGather", shape=_gather_shape)
declare("TensorListConcat TensorListConcatV2", shape=_concat_shapes)
declare("TensorListLength", shape=scalar_shape, elements=lambda node, handle: [_length(handle)])
declare(
    "TensorListElementShape",
    shape=_element_shape_shape,
    elements=lambda node, handle: _element(handle),
)
