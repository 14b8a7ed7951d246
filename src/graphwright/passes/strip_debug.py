from graphwright.analysis.scopes import scopes
from graphwright.ir import Node
from graphwright.ops import Builder, signature_of
from graphwright.passes.context import Context

_PASS_ON = ("CheckNumerics", "CheckNumericsV2", "Print")


def strip_debug(context: Context) -> None:
    """Remove Assert, CheckNumerics, Print and PrintV2. Only if asked for by name."""
    for scope in scopes(context.module):
        for node in scope.graph.find(["Assert", "PrintV2", *_PASS_ON]):
            if node.signature is not None:
                _silence(node)


def _silence(node: Node) -> None:
    """Keep the node's name and its place in the order, and in a v1 branch its deadness too."""
    graph, kept = node.graph, node.inputs[: node.op in _PASS_ON]
    b = Builder(graph, node.name, node.device)
    for value in node.inputs[len(kept) :]:
        is_branch = "Switch" in value.node.op  # a control edge cannot name one of its outputs
        graph.add_control(node, b.Identity(value).node if is_branch else value.node)
    graph.set_inputs(node, kept)
    op, attrs = ("Identity", {"T": node["T"]}) if kept else ("NoOp", {})
    graph.recast(node, op, signature_of(op), attrs)
