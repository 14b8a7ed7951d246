"""A While as a walk along sequences: its counter, its limits and what it reads at each step."""

from __future__ import annotations

from dataclasses import dataclass
from functools import cached_property, reduce

from graphwright.analysis.calls import private_bodies
from graphwright.analysis.inference import is_invariant
from graphwright.controlflow.hoisting import add_invariants
from graphwright.ir import Function, Node, Value, dtypes
from graphwright.ops import Builder
from graphwright.ops.facts import copy_facts
from graphwright.rewrite.pattern import is_transparent

ADDS = ("Add", "AddV2")


def made_by(value: Value, *ops: str) -> bool:
    return value.node.op in ops and is_transparent(value.node)


def number(value: Value) -> int | None:
    """The value of a constant int32 scalar."""
    if value.const is None or value.const.shape or value.dtype is not dtypes.int32:
        return None
    return int(value.const.array)


def width(value: Value) -> int | None:
    """The number of columns of a matrix, if that is known and not zero."""
    size = value.shape[1] if value.shape and len(value.shape) == 2 else None
    return size if isinstance(size, int) and size else None


@dataclass
class Loop:
    """A view that lasts for one rewrite."""

    node: Node
    cond: Function
    body: Function

    @staticmethod
    def of(node: Node) -> Loop:
        return Loop(node, *private_bodies(node))

    @cached_property
    def outer(self) -> Builder:
        return Builder(self.node.graph, self.node.name, self.node.device)

    def variable(self, value: Value) -> int | None:
        """Which loop variable a value of the body or the condition is."""
        params = (self.cond if value.node.graph is self.cond else self.body).params
        return params.index(value.node) if value.node in params else None

    def fixed(self, value: Value) -> Value | None:
        """A constant itself, or the outer value of a variable that never changes."""
        if value.const is not None:
            return value
        index = self.variable(value)
        if index is None or not is_invariant(self.body, index) or value.node.volatile:
            return None
        return self.node.inputs[index]

    def outside(self, fixed: Value) -> Value:
        """What `fixed` returned, as a value of the outer graph."""
        return fixed if fixed.node.graph is self.node.graph else self.outer.constant(fixed.const)

    def pass_in(self, value: Value, function: Function | None = None) -> Value:
        """An outer value, as the body or the condition sees it."""
        [param] = add_invariants(self.node, self.cond, self.body, [value])[function or self.body]
        copy_facts(value, param)
        return param

    def counts(self, value: Value) -> bool:
        """Whether a value is the number of the step: 0, 1, 2 and so on."""
        index = self.variable(value)
        if index is None or number(self.node.inputs[index]) != 0:
            return False
        own, step = self.body.params[index].output, self.body.result_values[index]
        if not made_by(step, *ADDS):
            return False
        return any(a is own and number(b) == 1 for a, b in both_orders(step))

    @cached_property
    def limits(self) -> list[Value]:
        """The fixed scalars that the step must stay below. Empty if the condition says more."""
        limits, tests = [], self.cond.result_values
        for test in tests:
            if made_by(test, "LogicalAnd"):
                tests += [operand for operand in test.node.inputs if operand not in tests]
                continue
            if not made_by(test, "Less") or not self.counts(test.node.inputs[0]):
                return []
            limit = self.fixed(test.node.inputs[1])
            if limit is None or limit.shape != ():
                return []
            limits.append(limit)
        return limits

    def least_limit(self) -> Value:
        return reduce(self.outer.Minimum, map(self.outside, self.limits))

    @property
    def known_trips(self) -> int | None:
        numbers = [n for limit in self.limits if (n := number(limit)) is not None]
        return max(min(numbers), 0) if numbers and len(numbers) == len(self.limits) else None

    def sequence_read_by(self, value: Value) -> Value | None:
        """The outer tensor of which a value is row t in step t."""
        if not made_by(value, "TensorListGetItem") or not self.counts(value.node.inputs[1]):
            return None
        items = self.fixed(value.node.inputs[0])
        if items is None or not made_by(items, "TensorListFromTensor"):
            return None
        tensor = items.node.inputs[0]
        fits = tensor.shape and tensor.shape[1:] == value.shape and tensor.dtype is value.dtype
        return tensor if fits and not tensor.node.volatile else None


def both_orders(value: Value) -> list[tuple[Value, Value]]:
    """The two operands of a commutative op, either way round."""
    first, second = value.node.inputs
    return [(first, second), (second, first)]
