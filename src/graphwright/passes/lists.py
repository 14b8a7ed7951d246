from graphwright.analysis.calls import owners, scopes
from graphwright.controlflow.element_shapes import CREATORS, sharpen_element_shape
from graphwright.controlflow.list_threading import convert_stores
from graphwright.passes.context import Context


def lists(context: Context) -> None:
    """Turn TensorArrays and their gradients into TensorLists, and find lists' element shapes."""
    found = scopes(context.module)
    owner_of = owners(found)
    for scope in found:
        for creator in scope.graph.find(CREATORS):
            if not creator.sealed and sharpen_element_shape(creator, owner_of):
                context.log.rewrites["element_shape"] += 1
    convert_stores(found, "TensorArrayV3", "lists", context.log)
