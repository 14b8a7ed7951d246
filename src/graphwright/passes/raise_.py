from graphwright.analysis.scopes import scopes
from graphwright.controlflow.raising import node_filter, raise_graph
from graphwright.passes.context import Context


def raise_(context: Context) -> None:
    """Turn Switch and Merge frames into If, Case and While."""
    chosen = node_filter(context.options.raise_only)
    context.log.forget_declined("raise")
    for scope in scopes(context.module):
        if not scope.gradients:
            raise_graph(scope.graph, chosen, context.log)
