"""Edits that span a node and the function bodies that it runs."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

from graphwright.analysis import opsets
from graphwright.analysis.calls import (
    arguments,
    callee_attrs,
    callees,
    is_direct_call,
    private_bodies,
)
from graphwright.analysis.handles import Flow
from graphwright.ir import DType, FuncRef, Function, Graph, Module, Node, ShapeAttr, Value
from graphwright.ir.function import PARAM, RESULT
from graphwright.ops import signature_of

_POSITIONAL_HINTS = (
    "_output_shapes", "_read_only_resource_inputs", "_num_original_outputs", "_input_shapes",
    "_handle_dtypes", "_handle_shapes",
)  # fmt: skip
_IDENTITY_ATTRS = ("api_implements", "_implements", "_nospecialize", "forward_function_name")


@dataclass
class Copier:
    """Copies nodes into a graph. Fill `values` and `nodes` first with what lies outside them."""

    target: Graph
    prefix: str = ""
    values: dict[Value, Value] = field(default_factory=dict)
    nodes: dict[Node, Node] = field(default_factory=dict)

    def bind(self, old: Value, new: Value) -> None:
        self.values[old] = new
        self.nodes[old.node] = new.node

    def copy(self, originals: Iterable[Node], clone_bodies: bool = True) -> list[Node]:
        """Controls from nodes that are neither copied nor bound are dropped.

        Without `clone_bodies` the copies take over the private bodies, so the originals must go.
        """
        pairs = [(old, self.target.add_copy(old, name=self.prefix + old.name)) for old in originals]
        for old, new in pairs:
            self.nodes[old] = new
            self.values.update(zip(old.outputs, new.outputs))
        for old, new in pairs:
            if old.inputs:
                self.target.set_inputs(new, [self.values[value] for value in old.inputs])
            for before in old.controls:
                if before in self.nodes:
                    self.target.add_control(new, self.nodes[before])
            if self.prefix and type(old.attrs.get("_class")) is tuple:
                groups = (group.replace("loc:@", f"loc:@{self.prefix}") for group in old["_class"])
                self.target.set_attrs(new, _class=tuple(groups))
            if clone_bodies and (bodies := private_bodies(old)):
                set_callees(new, [clone_function(body, private=True) for body in bodies])
        return [new for _, new in pairs]


def clone_function(function: Function, private: bool, name: str = "") -> Function:
    clone = Function(function.module, name or function.name)
    clone.attrs, clone.extra = function.attrs, function.extra
    clone.declared_stateful, clone.private = function.declared_stateful, private
    copier = Copier(clone)
    copier.copy(node for node in function if node is not function.done)
    for before in function.done.controls:
        clone.add_control(clone.done, copier.nodes[before])
    params, results = ([copier.nodes[n] for n in ns] for ns in (function.params, function.results))
    clone.set_interface(params, results)
    return function.module.add_function(clone)


def may_specialize(module: Module, name: str) -> bool:
    """Whether a caller may use a changed copy of a function in its place."""
    entry = module.library.get(name)
    if entry is None or name in module.gradients or name in module.untouchable:
        return False
    return not any(entry.attrs.get(attr) for attr in _IDENTITY_ATTRS)


def make_private(node: Node, counts: Mapping[str, int] | None = None) -> bool:
    """Give a node bodies of its own. With reference counts, a body used once is not copied."""
    module = node.graph.module
    refs = callees(node)
    shared = [module.function(ref.name) for ref in refs]
    bodies = []
    for body in shared:
        if body is None or not may_specialize(module, body.name) or not fits(node, body):
            return False
    for body in filter(None, shared):
        if body.private or (counts and counts[body.name] == 1 and body.name not in module.exported):
            if not body.private:
                module.journal.assign(body, "private", True)
            bodies.append(body)
        else:
            bodies.append(clone_function(body, private=True))
    set_callees(node, bodies)
    return True


def fits(node: Node, body: Function) -> bool:
    """Whether a body takes and returns what its node says. Loading does not check it."""
    taken = [value.dtype for value in body.param_values]
    if taken != [value.dtype.base for value in arguments(node)]:
        return False
    if node.op in opsets.WHILE and node["cond"].name == body.name != node["body"].name:
        return len(body.results) == 1
    return [result["T"] for result in body.results] == [value.dtype for value in node.outputs]


def set_callees(node: Node, bodies: Sequence[Function]) -> None:
    graph, refs = node.graph, [FuncRef(body.name) for body in bodies]
    if is_direct_call(node):
        hints = {key: value for key, value in node.attrs.items() if key.startswith("_")}
        graph.recast(node, bodies[0].name, bodies[0].signature, hints)
    elif node.op in opsets.CASE:
        graph.set_attrs(node, branches=tuple(refs))
    else:
        graph.set_attrs(node, **dict(zip(callee_attrs(node.op), refs, strict=True)))


def refresh_types(node: Node) -> None:
    """Make a node's attributes agree with its edges, after its private bodies have changed."""
    bodies = private_bodies(node)
    for body in bodies:
        node.graph.module.journal.assign(body, "attrs", without(body.attrs, _POSITIONAL_HINTS))
    attrs = without(node.attrs, _POSITIONAL_HINTS)
    if is_direct_call(node):
        node.graph.recast(node, node.op, node.graph.module.library[node.op].signature, attrs)
        return
    taken = tuple(value.dtype.base for value in arguments(node))
    returned = tuple(value.dtype for value in node.outputs)
    attrs |= {"T": taken} if node.op in opsets.WHILE else {"Tin": taken, "Tout": returned}
    if node.op in opsets.FUNCTIONAL:  # left empty, TensorFlow assumes that a loop keeps its shapes
        attrs["output_shapes"] = (ShapeAttr(None),) * len(returned)
    node.graph.recast(node, node.op, node.signature, attrs)


def retype(changes: Sequence[tuple[Flow, DType]]) -> None:
    """Send values of another type along the paths of handles. The bodies must be private.

    The caller replaces each handle's source and its final uses.
    """
    affected: dict[Node, None] = {}
    for flow, dtype in changes:
        for value in flow.values:
            value.node.graph.set_dtype(value, dtype)
            affected[value.node] = None
            affected.update({user: None for user, _ in value.uses if user.op == RESULT})
    for node in affected:
        graph = node.graph
        if node.op == PARAM:
            graph.recast(node, PARAM, None, {})
        elif node.op == RESULT:
            graph.recast(node, RESULT, None, {**node.attrs, "T": node.inputs[0].dtype})
        elif node.op == "IdentityN":
            recast(node, node.op, T=tuple(value.dtype for value in node.outputs))
        elif node.op in opsets.V1_CONTROL_FLOW or node.op in opsets.IDENTITY:
            recast(node, node.op.removeprefix("Ref"), T=node.output.dtype)
    for node in dict.fromkeys(call for flow, _ in changes for call in flow.calls):
        refresh_types(node)


def recast(node: Node, op: str, **attrs: Any) -> None:
    """Turn a node into another of TensorFlow's ops, with the attributes that both have."""
    signature = signature_of(op)
    assert signature is not None
    kept = {
        key: value
        for key, value in without(node.attrs, _POSITIONAL_HINTS).items()
        if key in signature.attr_kinds or key.startswith(("_", "#"))
    }
    node.graph.recast(node, op, signature, kept | attrs)


def without(attrs: Mapping[str, Any], keys: Iterable[str]) -> dict[str, Any]:
    unwanted = set(keys)
    return {key: value for key, value in attrs.items() if key not in unwanted}
