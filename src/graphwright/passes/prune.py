from graphwright.analysis.scopes import scopes
from graphwright.item.variables import release_variables
from graphwright.passes.context import Context
from graphwright.rewrite.pruning import prune_graph, prune_library


def prune(context: Context) -> None:
    """Remove the nodes, variables and functions that no output needs."""
    release_variables(context.item)
    prune_graph(context.module.main)
    for scope in scopes(context.module)[1:]:
        prune_graph(scope.graph)
    prune_library(context.module)
