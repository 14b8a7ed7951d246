from graphwright.analysis.calls import scopes
from graphwright.controlflow.raising import raise_graph
from graphwright.ir import Node
from graphwright.passes.context import Context


def raise_(context: Context) -> None:
    """Turn Switch and Merge frames into If, Case and While."""
    only = context.options.raise_only

    def chosen(node: Node) -> bool:
        return only is None or (only in node.attrs if isinstance(only, str) else bool(only(node)))

    for scope in scopes(context.module):
        if not scope.gradients:
            raise_graph(scope.graph, chosen, context.log)
