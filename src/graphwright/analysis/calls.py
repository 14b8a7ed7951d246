"""Which functions a node runs or names."""

from collections.abc import Iterator

from graphwright.analysis import opsets
from graphwright.ir import FuncRef, Function, Graph, Node, Opaque, Value
from graphwright.ir.attributes import function_refs
from graphwright.ops.signatures import may_name_function

MAX_NESTING = 100
"""How deep calls and control flow may nest."""

CALLEE_ATTRS = {
    **dict.fromkeys(opsets.PARTITIONED_CALL, ("f",)),
    **dict.fromkeys(opsets.IF, ("then_branch", "else_branch")),
    **dict.fromkeys(opsets.WHILE, ("cond", "body")),
    **dict.fromkeys(opsets.CASE, ("branches",)),
}


def is_direct_call(node: Node) -> bool:
    return node.op in node.graph.module.library


def is_call(node: Node) -> bool:
    return node.signature is not None and (
        node.op in opsets.PARTITIONED_CALL or is_direct_call(node)
    )


def callees(node: Node) -> list[FuncRef]:
    """What a call, If, Case or While runs. If has (then, else), and While (cond, body)."""
    if node.signature is None:
        return []
    if is_direct_call(node):
        bound = node.signature.attr_kinds
        bindings = sorted(item for item in node.attrs.items() if item[0] in bound) if bound else ()
        return [FuncRef(node.op, tuple(bindings))]
    if not (names := CALLEE_ATTRS.get(node.op)):
        return []
    refs = [*(node.get("branches") or ())] if node.op in opsets.CASE else [*map(node.get, names)]
    return refs if {*map(type, refs)} == {FuncRef} else []


def arguments(node: Node) -> list[Value]:
    """The inputs that a node passes on to its callees."""
    return node.inputs[1:] if node.op in opsets.BRANCHING else node.inputs


def private_bodies(node: Node) -> list[Function]:
    """A node's callees if all of them are its own, and otherwise nothing."""
    library = node.graph.module.library
    bodies = []
    for ref in callees(node):
        body = library.get(ref.name)
        if not isinstance(body, Function) or not body.private:
            return []
        bodies.append(body)
    return bodies


def bodies_within(node: Node) -> list[Function]:
    """A node's private bodies, and theirs in turn."""
    bodies = private_bodies(node)
    for body in bodies:
        bodies += [inner for caller in callers(body) for inner in private_bodies(caller)]
    return bodies


def is_marked_for_xla(node: Node) -> bool:
    return any(map(node.attrs.get, opsets.XLA_MARKS))


def referrers(graph: Graph) -> list[Node]:
    """The nodes that may name a function."""
    if "referrers" not in graph.memo:
        graph.memo["referrers"] = graph.find(filter(may_name_function, graph.by_op))
    return graph.memo["referrers"][:]


def callers(graph: Graph) -> list[Node]:
    """The calls, Ifs, Cases and Whiles."""
    if "callers" not in graph.memo:
        graph.memo["callers"] = [node for node in referrers(graph) if callees(node)]
    return graph.memo["callers"][:]


def named_functions(node: Node) -> Iterator[str]:
    """Every library function that a node names, once for each time that it does."""
    module = node.graph.module
    names = [node.op]
    for value in node.attrs.values():
        if isinstance(value, FuncRef | tuple):
            names += [ref.name for ref in function_refs(value)]
        elif isinstance(value, Opaque):
            names += [name for name in module.library if name.encode() in value.encoded]
    return (name for name in names if name in module.library)
