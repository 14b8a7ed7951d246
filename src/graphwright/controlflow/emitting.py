"""Put control flow and function bodies into the form in which they are written."""

from graphwright.analysis import opsets
from graphwright.analysis.calls import Scope, callee_order, callees, callers, private_bodies, scopes
from graphwright.analysis.effects import own_effect
from graphwright.ir import Effect, Function, Module, Node, ShapeAttr
from graphwright.log import Log
from graphwright.ops import Builder
from graphwright.options import Options
from graphwright.rewrite.bodies import recast


def emit_control_flow(module: Module, options: Options, log: Log) -> None:
    found = {scope.graph: scope for scope in scopes(module)}
    for graph in callee_order(module)[0]:
        for node in callers(graph):
            if node.op in opsets.FUNCTIONAL:
                _describe(node, found[graph], options)
            _make_users_wait(node)
        if isinstance(graph, Function):
            _finish_function(graph)


def _describe(node: Node, scope: Scope, options: Options) -> None:
    graph = node.graph
    if options.target in ("xla", "tflite", "onnx") or scope.compiled:
        graph.set_attrs(node, **{opsets.LOWERING_MARK: None})
    bodies = private_bodies(node)
    if not bodies:
        return
    declared = node["output_shapes"] or [ShapeAttr(None)] * len(node.outputs)
    shapes = [
        shape if value.shape is None or value in graph.feeds else ShapeAttr.of(value.shape)
        for shape, value in zip(declared, node.outputs)
    ]
    stateful = any(body.declared_stateful for body in bodies)
    op = node.op.removeprefix("Stateless")
    recast(node, op if stateful else f"Stateless{op}", output_shapes=tuple(shapes))


def _make_users_wait(node: Node) -> None:
    """When TensorFlow inlines or lowers a node, its effects run only if something follows it."""
    if node.op in opsets.WHILE or not callees(node) or not private_bodies(node):
        return
    if own_effect(node) is Effect.WRITE:
        for user in list(node.successors()):
            node.graph.add_control(user, node)


def _finish_function(function: Function) -> None:
    for result in function.results:
        if controls := list(result.controls):
            value = Builder(function, result["name"]).Identity(result.inputs[0], after=controls)
            function.set_input(result, 0, value)
            for before in controls:
                function.remove_control(result, before)
    stateful = any(map(_is_stateful, function.nodes.values()))
    function.declared_stateful = stateful or (function.declared_stateful and not function.private)


def _is_stateful(node: Node) -> bool:
    if node.signature is None:
        return not node.op.startswith("#")
    return node.signature.stateful or own_effect(node) > Effect.PURE
