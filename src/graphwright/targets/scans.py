"""Recognise the plainest uses of a list: one loop reads it, or fills it one element a trip."""

from dataclasses import dataclass

from graphwright.analysis import opsets
from graphwright.analysis.calls import private_bodies
from graphwright.analysis.inference import is_invariant
from graphwright.controlflow.loop_form import counts
from graphwright.ir import Function, Node, Value, dtypes
from graphwright.ir.function import RESULT
from graphwright.targets.families import CREATORS, Family


@dataclass
class Scan:
    """A new list that a loop writes once in each trip and does not read."""

    creator: Node
    loop: Node
    cond: Function
    body: Function
    write: Node
    result: Value

    @property
    def counters(self) -> list[int]:
        return [i for i in range(len(self.loop.inputs)) if counts(self.loop, self.body, i)]

    @property
    def is_in_order(self) -> bool:
        """Whether trip i writes element i."""
        if self.write.op == "TensorListPushBack":
            return self.creator.op == "EmptyTensorList"
        return any(self.write.inputs[1] is self.body.params[i].output for i in self.counters)

    def limits(self) -> tuple[list[Value], bool]:
        """Numbers that the count of trips stays within, and whether nothing else ends the loop.

        Each is a constant or a value outside the loop.
        """
        counters = [self.cond.params[index].output for index in self.counters]
        found, complete, tests = [], True, self.cond.result_values
        for test in tests:
            node = test.node
            if node.op in ("LogicalAnd", "Identity"):
                tests += [value for value in node.inputs if value not in tests]
            elif node.op == "Less" and node.inputs[0] in counters and (n := self._fixed(node)):
                found.append(n)
            else:
                complete = False
        return found, complete

    @property
    def fills_the_list(self) -> bool:
        limits, complete = self.limits()
        length = self.creator.inputs[1]
        same = [n is length or (n.elements and n.elements == length.elements) for n in limits]
        return complete and bool(same) and all(same)

    def _fixed(self, less: Node) -> Value | None:
        limit = less.inputs[1]
        if limit.dtype is not dtypes.int32 or limit.shape != ():
            return None
        if limit.node in self.cond.params:
            index = self.cond.params.index(limit.node)
            return self.loop.inputs[index] if is_invariant(self.body, index) else None
        return limit if limit.const is not None else None


def as_scan(family: Family) -> Scan | None:
    entry = _enters_one_loop(family, ("TensorListReserve", "EmptyTensorList"))
    if entry is None:
        return None
    creator, loop, index = entry
    cond, body = private_bodies(loop)
    write = body.results[index].inputs[0].node
    if write.op not in ("TensorListSetItem", "TensorListPushBack") or len(write.output.uses) != 1:
        return None
    if list(body.params[index].output.uses) != [(write, 0)]:
        return None
    return Scan(creator, loop, cond, body, write, loop.outputs[index])


def is_only_read(family: Family) -> bool:
    """Whether a tensor is made a list just so that one loop can take elements of it."""
    entry = _enters_one_loop(family, ("TensorListFromTensor",))
    if entry is None:
        return False
    _, loop, index = entry
    body = private_bodies(loop)[1]
    readers = {user.op for user in body.params[index].output.users}
    unused = not loop.outputs[index].uses
    return unused and is_invariant(body, index) and readers == {"TensorListGetItem", RESULT}


def is_growing(node: Node) -> bool:
    if node.op == "EmptyTensorList":
        return node.inputs[1].elements == (-1,)
    return node.op == "TensorListSetItem" and node["resize_if_index_out_of_bounds"]


def _enters_one_loop(family: Family, ops: tuple[str, ...]) -> tuple[Node, Node, int] | None:
    creator, *others = family.find(*CREATORS)
    if others or creator.op not in ops or len(creator.output.uses) != 1 or len(family.calls) != 1:
        return None
    [(loop, index)] = creator.output.uses
    if loop.op not in opsets.WHILE or loop not in family.calls:
        return None
    return None if private_bodies(loop)[0].params[index].has_uses else (creator, loop, index)
