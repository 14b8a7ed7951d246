"""The call graph: which functions a node runs, which are reachable, and which we may rewrite."""

from collections import Counter
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass
from enum import IntEnum

from graphwright.analysis import opsets
from graphwright.errors import LimitError
from graphwright.ir import FuncRef, Function, Graph, Module, Node, Opaque, Value
from graphwright.ir.attributes import function_refs
from graphwright.ops import lookup
from graphwright.ops.signatures import may_name_function

MAX_NESTING = 100
"""How deep calls and control flow may nest."""

MAX_COPIED_NODES = 5_000_000

_PARTNER_ATTRS = ("forward_function_name", "backward_function_name")


class Gradients(IntEnum):
    """Who may still differentiate a graph. Each level allows fewer rewrites."""

    NOBODY = 0
    TAPE = 1
    """Python, after `tf.saved_model.load`."""
    SYMBOLIC = 2
    """A SymbolicGradient node, which knows the gradients of few ops."""


@dataclass
class Scope:
    """A graph that we may rewrite, and how it is used."""

    graph: Graph
    owner: Node | None = None
    """The one node that runs it, if it is private."""
    gradients: Gradients = Gradients.NOBODY
    compiled: bool = False
    """XLA compiles it."""

    def permits(self, op: str) -> bool:
        """Whether a rewrite may add this op."""
        if self.gradients is Gradients.SYMBOLIC:
            return lookup(op).gradient is not None
        return not op.startswith("_") or not (self.gradients or self.compiled)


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
        return [FuncRef(node.op, tuple(sorted(i for i in node.attrs.items() if i[0] in bound)))]
    if not (names := callee_attrs(node.op)):
        return []
    refs = [node.get(name) for name in names]
    refs = list(refs[0] or ()) if node.op in opsets.CASE else refs
    return refs if all(isinstance(ref, FuncRef) for ref in refs) else []


def callee_attrs(op: str) -> tuple[str, ...]:
    if op in opsets.PARTITIONED_CALL:
        return ("f",)
    if op in opsets.IF:
        return ("then_branch", "else_branch")
    if op in opsets.WHILE:
        return ("cond", "body")
    return ("branches",) if op in opsets.CASE else ()


def arguments(node: Node) -> list[Value]:
    """The inputs that a node passes on to its callees."""
    return node.inputs[1:] if node.op in opsets.BRANCHING else node.inputs


def private_bodies(node: Node) -> list[Function]:
    """A node's callees if all of them are its own, and otherwise nothing."""
    library = node.graph.module.library
    entries = [library.get(ref.name) for ref in callees(node)]
    bodies = [entry for entry in entries if isinstance(entry, Function) and entry.private]
    return bodies if len(bodies) == len(entries) else []


def bodies_within(node: Node) -> list[Function]:
    """A node's private bodies, and theirs in turn."""
    bodies = private_bodies(node)
    for body in bodies:
        bodies += [inner for caller in callers(body) for inner in private_bodies(caller)]
    return bodies


def is_marked_for_xla(node: Node) -> bool:
    return any(node.attrs.get(mark) for mark in opsets.XLA_MARKS)


def referrers(graph: Graph) -> list[Node]:
    """The nodes that may name a function."""
    ops = [op for op, nodes in graph.by_op.items() if nodes and may_name_function(op)]
    return graph.find(ops) if ops else []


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
        names += [ref.name for ref in function_refs(value)]
        if isinstance(value, Opaque):
            names += [name for name in module.library if name.encode() in value.encoded]
    return (name for name in names if name in module.library)


def reference_counts(module: Module) -> Counter[str]:
    """For each reachable function, the number of places that name it."""
    return module.journal.until_next_edit("counts", lambda: _count_references(module)).copy()


def _count_references(module: Module) -> Counter[str]:
    variants: dict[object, list[str]] = {}
    for name, function in module.library.items():
        if "api_implements" in function.attrs:
            variants.setdefault(function.attrs["api_implements"], []).append(name)
    counts: Counter[str] = Counter()
    stack = [*_mentions(module.main), *module.exported]
    if module.exported:
        stack += module.registered_gradients.values()
    while stack:
        name = stack.pop()
        if (entry := module.library.get(name)) is None:
            continue
        counts[name] += 1
        if counts[name] == 1:
            stack += _mentions(entry) if isinstance(entry, Function) else entry.mentions()
            stack += variants.get(entry.attrs.get("api_implements"), ())
            stack += [entry.attrs.get(attr, "") for attr in _PARTNER_ATTRS]
            stack += [module.gradients.get(name, "")] + [name] * (name in module.gradients)
    return counts


def scopes(module: Module) -> list[Scope]:
    """The graphs to optimize, each before its private bodies.

    Functions that only datasets or unknown ops run are left out, and so stay as they are.
    """
    return module.journal.until_next_edit("scopes", lambda: _find_scopes(module))[:]


def _find_scopes(module: Module) -> list[Scope]:
    found = {"": Scope(module.main)}
    pending = [(found[""], 0)]

    def reach(name: str, owner: Node | None, gradients: Gradients, xla: bool, depth: int) -> None:
        function = None if name in module.untouchable else module.function(name)
        if function is None:
            return
        xla = xla or bool(function.attrs.get("_XlaMustCompile"))
        scope = found.get(name)
        if scope is None:
            if depth > MAX_NESTING:
                raise too_deep(name)
            scope = found[name] = Scope(function, owner if function.private else None)
        elif gradients <= scope.gradients and xla <= scope.compiled:
            return
        scope.gradients, scope.compiled = max(gradients, scope.gradients), xla or scope.compiled
        pending.append((scope, depth))

    for name in sorted(module.exported):
        reach(name, None, Gradients.TAPE, False, 1)
    while pending:
        scope, depth = pending.pop()
        for node in referrers(scope.graph):
            xla = scope.compiled or is_marked_for_xla(node)
            for ref in callees(node):
                reach(ref.name, node, scope.gradients, xla, depth + 1)
            if node.op == "SymbolicGradient" and isinstance(node.get("f"), FuncRef):
                for name in _with_templates_callees(module, node["f"].name):
                    reach(name, None, Gradients.SYMBOLIC, xla, depth + 1)
    return list(found.values())


def owners(found: Iterable[Scope]) -> dict[Graph, Node]:
    """For each private body, the node that runs it."""
    return {scope.graph: scope.owner for scope in found if scope.owner is not None}


def callee_order(module: Module) -> tuple[list[Graph], set[str]]:
    """The graphs to optimize with callees first, and the names of those that may recurse."""
    return module.journal.until_next_edit("order", lambda: _order_callees(module))


def _order_callees(module: Module) -> tuple[list[Graph], set[str]]:
    graphs = {scope.graph.name: scope.graph for scope in scopes(module)}
    calls = {
        name: {ref.name: None for n in callers(graph) for ref in callees(n) if ref.name in graphs}
        for name, graph in graphs.items()
    }
    called_by: dict[str, dict[str, None]] = {name: {} for name in graphs}
    for name, called in calls.items():
        for callee in called:
            called_by[callee][name] = None
    from_leaves, from_roots = _peel(calls, called_by), _peel(called_by, calls)
    recursive = [name for name in graphs if name not in from_leaves and name not in from_roots]
    order = dict.fromkeys([*from_leaves, *recursive, *reversed(from_roots)])
    return [graphs[name] for name in order], set(recursive)


def check_expansion(order: list[Graph], expands: Callable[[Node, FuncRef], bool]) -> None:
    """Refuse, before any copy is made, to copy bodies into a graph of absurd size."""
    sizes: dict[str, int] = {}
    for graph in order:
        inner = [(node, ref) for node in callers(graph) for ref in callees(node)]
        copied = sum(sizes.get(ref.name, 0) for node, ref in inner if expands(node, ref))
        sizes[graph.name] = len(graph) + copied
        if copied > MAX_COPIED_NODES:
            raise LimitError(
                f"Expanding the calls in {graph.name or 'the main graph'!r} would make over "
                f"{MAX_COPIED_NODES:,} nodes. Run with --skip inline,bodies to keep the calls."
            )


def _peel(
    needs: dict[str, dict[str, None]], needed_by: dict[str, dict[str, None]]
) -> dict[str, None]:
    """The names that lead to no cycle, each after those that it needs."""
    waiting = {name: len(needed) for name, needed in needs.items()}
    order = [name for name, count in waiting.items() if not count]
    for name in order:
        for other in needed_by[name]:
            waiting[other] -= 1
            if not waiting[other]:
                order.append(other)
    return dict.fromkeys(order)


def too_deep(name: str) -> LimitError:
    return LimitError(
        f"Calls or control flow nest more than {MAX_NESTING} deep, at {name!r}. Flatten the "
        "model, for instance with one Case instead of nested conditionals."
    )


def _with_templates_callees(module: Module, name: str) -> list[str]:
    """A function, and what it calls if it is a template, whose body `scopes` does not see."""
    names = [name]
    for current in names:
        entry = module.library.get(current)
        if entry is not None and not isinstance(entry, Function) and entry.is_template:
            names += [n for n in dict.fromkeys(entry.mentions()) if n not in names]
    return names


def _mentions(graph: Graph) -> Iterable[str]:
    return [name for node in referrers(graph) for name in named_functions(node)]
