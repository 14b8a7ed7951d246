"""TensorArrays, their gradient arrays and stacks: finding all that is done with each."""

from __future__ import annotations

from dataclasses import dataclass, field

from graphwright.analysis.calls import private_bodies
from graphwright.analysis.effects import is_understood
from graphwright.analysis.handles import Flow, trace
from graphwright.ir import DType, Node, Value
from graphwright.rewrite import Declined

WRITES = frozenset(
    {
        "TensorArrayWriteV3",
        "TensorArrayScatterV3",
        "TensorArraySplitV3",
        "StackPushV2",
        "StackPopV2",
    }
)
_READS = frozenset(
    {"TensorArrayReadV3", "TensorArrayGatherV3", "TensorArrayConcatV3", "TensorArraySizeV3"}
    | {"TensorArrayGradV3", "TensorArrayCloseV3", "StackCloseV2"}
)


@dataclass(eq=False)
class Store:
    """One mutable array or stack."""

    creator: Node
    flow: Flow
    forward: Store | None = None
    """For a gradient array, the array that it is the gradient of."""
    ops: list[Node] = field(default_factory=list)

    @property
    def dtype(self) -> DType:
        return self.creator["elem_type" if self.creator.op == "StackV2" else "dtype"]


def find_stores(creator: Node) -> list[Store]:
    """The store that a node creates, then its gradients. Raises Declined."""
    store = _follow(creator, [creator.output], None)
    by_source: dict[str, list[Value]] = {}
    for node in store.ops:
        if node.op == "TensorArrayGradV3":
            by_source.setdefault(node["source"], []).append(node.output)
    return [store, *(_follow(creator, handles, store) for handles in by_source.values())]


def _follow(creator: Node, handles: list[Value], forward: Store | None) -> Store:
    flow = trace(handles)
    if flow.escapes or not all(map(private_bodies, flow.calls)):
        raise Declined("its handle goes where it cannot be followed")
    ops = [user for user, _ in flow.uses]
    for node in [creator, *ops, *flow.calls]:
        if node.sealed or node in node.graph.pinned or not is_understood(node):
            raise Declined(f"{node.name!r} must stay as it is")
    for node, slot in flow.uses:
        if slot or node.op not in WRITES | _READS:
            raise Declined(f"its handle is passed to {node.op} {node.name!r}")
        if forward and node.op == "TensorArrayGradV3":
            raise Declined("its gradient is differentiated again")
    return Store(creator, flow, forward, ops)
