from graphwright.analysis.scopes import scopes
from graphwright.controlflow.list_threading import convert_stores
from graphwright.passes.context import Context


def stacks(context: Context) -> None:
    """Turn the stacks of loop gradients into TensorLists, or into the one value that they hold."""
    convert_stores(scopes(context.module), "StackV2", "stacks", context.log)
