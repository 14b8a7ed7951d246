from graphwright.analysis.scopes import scopes
from graphwright.controlflow.dead_branches import remove_dead_branches
from graphwright.passes.context import Context
from graphwright.rewrite.pruning import prune_graph


def dead_branches(context: Context) -> None:
    """Remove the v1 branches that a constant predicate never takes."""
    for scope in scopes(context.module):
        if resolved := remove_dead_branches(scope.graph):
            prune_graph(scope.graph)
            context.log.rewrites["dead_branches"] += resolved
