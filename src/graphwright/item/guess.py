"""Likely outputs of a graph that does not state them."""

from graphwright.analysis import opsets
from graphwright.ir import Graph, Node

_NEVER_OUTPUTS = opsets.PLACEHOLDER | opsets.VARIABLE | opsets.SWITCH | {"Const", "Assign"}


def likely_outputs(graph: Graph) -> list[Node]:
    """The nodes whose results nothing uses."""
    ends = [node for node in graph if not node.has_uses and not node.followers]
    return [
        n for n in ends if (n.outputs or not n.signature) and n.op not in _NEVER_OUTPUTS
    ] or ends
