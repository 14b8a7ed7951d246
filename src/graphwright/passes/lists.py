from graphwright.analysis.list_families import families
from graphwright.analysis.scopes import scopes
from graphwright.controlflow.element_shapes import sharpen_element_shapes
from graphwright.controlflow.list_threading import convert_stores
from graphwright.passes.context import Context


def lists(context: Context) -> None:
    """Turn TensorArrays and their gradients into TensorLists, and find lists' element shapes."""
    if sharpened := sum(map(sharpen_element_shapes, families(context.module))):
        context.log.rewrites["element_shape"] += sharpened
    convert_stores(scopes(context.module), "TensorArrayV3", "lists", context.log)
