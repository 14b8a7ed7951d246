"""Tell a list the shape that everything written to it has, so that what is read has one too."""

import numpy as np

from graphwright.analysis import opsets
from graphwright.analysis.calls import arguments, private_bodies
from graphwright.ir import Function, Graph, Node, Value
from graphwright.ir.function import RESULT
from graphwright.ir.shapes import PartialShape, join, static_sizes
from graphwright.ops import Builder

CREATORS = ("TensorListReserve", "EmptyTensorList")

_WRITTEN_INPUT = {"TensorListSetItem": 2, "TensorListPushBack": 1}
_KEEP_THE_LIST = frozenset({"Identity", "ZerosLike", "TensorListPopBack", *_WRITTEN_INPUT})
_READS = frozenset(f"TensorList{op}" for op in ("GetItem", "Stack", "Gather", "Length", "ConcatV2"))


def sharpen_element_shape(creator: Node, owners: dict[Graph, Node]) -> bool:
    """True if the list's declared shape became more precise."""
    declared = creator.inputs[0].const
    written = _written_values(creator.output, owners) if declared is not None else None
    if declared is None or not written:
        return False
    common: PartialShape = written[0].shape
    for value in written[1:]:
        common = join(common, value.shape)
    sizes = static_sizes(common)
    old = tuple(declared.array.tolist()) if declared.shape else None
    if sizes is None or (old is not None and len(old) != len(sizes)):
        return False
    new = sizes if old is None else tuple(n if m < 0 else m for m, n in zip(old, sizes))
    if new == old:
        return False
    shape = Builder(creator.graph, creator.name).constant(np.array(new), declared.dtype)
    creator.graph.set_input(creator, 0, shape)
    return True


def _written_values(start: Value, owners: dict[Graph, Node]) -> list[Value] | None:
    """Every element that the list or a successor of it is given. None if it cannot be followed."""
    lists, written = {start: None}, []
    pending = [start]
    while pending:
        for user, slot in pending.pop().uses:
            further = _successors(user, slot, owners)
            if further is None:
                return None
            if user.op in _WRITTEN_INPUT:
                written.append(user.inputs[_WRITTEN_INPUT[user.op]])
            pending += [value for value in further if value not in lists]
            lists.update(dict.fromkeys(further))
    return written


def _successors(user: Node, slot: int, owners: dict[Graph, Node]) -> list[Value] | None:
    if user.op == RESULT and isinstance(body := user.graph, Function) and body in owners:
        owner, index = owners[body], body.results.index(user)
        again = private_bodies(owner) if owner.op in opsets.WHILE else []
        return [owner.outputs[index], *(function.params[index].output for function in again)]
    if bodies := private_bodies(user):
        index = slot - len(user.inputs) + len(arguments(user))
        skipped = [user.outputs[index]] if user.op in opsets.WHILE else []
        return skipped + [body.params[index].output for body in bodies]
    if slot or user.signature is None or user in user.graph.pinned:
        return None
    if user.op in _KEEP_THE_LIST:
        return user.outputs[:1]
    return [] if user.op in _READS else None
