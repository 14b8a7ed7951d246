"""How many nodes of each op a model holds."""

from collections import Counter

from graphwright.analysis.calls import reference_counts
from graphwright.ir import Function, Graph, Module


def count_ops(module: Module) -> Counter[str]:
    """The main graph's nodes, and once each, those of every function that it can reach."""
    counts = _ops_in(module.main)
    for name in reference_counts(module):
        entry = module.library[name]
        counts.update(_ops_in(entry) if isinstance(entry, Function) else entry.ops())
    return counts


def _ops_in(graph: Graph) -> Counter[str]:
    return Counter({op: len(nodes) for op, nodes in graph.by_op.items() if nodes and op[:1] != "#"})
