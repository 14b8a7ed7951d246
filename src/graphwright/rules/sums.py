"""Sums of several terms."""

from graphwright.ir import Node, Value, dtypes
from graphwright.rewrite import RuleBuilder, any_of, captures, op, rule, sole
from graphwright.rules.values import (
    ADD,
    ends_layer,
    filling,
    is_converted,
    is_sole,
    made_by,
    same_shape,
)

a, x, y = captures("a x y")

_MOST_TERMS = 16
"""All the terms of an AddN are in memory at once."""


@rule(op.AddN, math="safe")
def shorten_sum(b: RuleBuilder, node: Node) -> Value | None:
    """An AddN loses its zeros, and copies of one term become a product."""
    terms = [term for term in node.inputs if filling(term) != 0] or node.inputs[:1]
    if len(terms) == 1:
        return terms[0]
    if len(terms) > 2 and len(set(terms)) == 1 and terms[0].dtype.kind in ("f", "i"):
        return b.Mul(terms[0], b.Cast(len(terms), DstT=terms[0].dtype))
    return b.AddN(terms) if len(terms) < len(node.inputs) else None


def _may_regroup(node: Node) -> bool:
    """A constant term may be a guard that must come last, and a layer fuses with its Add."""
    if node.op != "AddN" and (not same_shape(*node.inputs) or any(map(ends_layer, node.inputs))):
        return False
    return not node.output.dtype.is_float or not any(term.const for term in node.inputs)


@rule(any_of(f"{ADD} AddN"), math="safe")
def flatten_sum(b: RuleBuilder, node: Node) -> Value | None:
    """A tree of additions of one shape becomes one AddN."""
    dtype = node.output.dtype
    wide = (dtypes.float32, dtypes.float64, dtypes.int32, dtypes.int64)
    if dtype not in (wide[:1] if is_converted(b) else wide) or len(node.inputs) >= _MOST_TERMS:
        return None
    terms: list[Value] = []
    room = _MOST_TERMS - len(node.inputs)
    for term in node.inputs:
        inner = made_by(term, f"{ADD} AddN")
        if inner and is_sole(term) and len(inner.inputs) <= room + 1 and _may_regroup(inner):
            terms += inner.inputs
            room -= len(inner.inputs) - 1
        else:
            terms.append(term)
    return b.AddN(terms) if terms != node.inputs and _may_regroup(node) else None


@rule(any_of(f"{ADD} Sub AddN")(sole(op.Mul(x, a)), sole(op.Mul(y, a))), math="fast")
def hoist_factor(b: RuleBuilder, node: Node, a: Value, x: Value, y: Value) -> Value | None:
    """a * x + a * y becomes a * (x + y)."""
    return b.Mul(a, _combine(b, node, x, y)) if same_shape(x, y) else None


@rule(any_of(f"{ADD} Sub AddN")(sole(op.RealDiv(x, a)), sole(op.RealDiv(y, a))), math="fast")
def hoist_divisor(b: RuleBuilder, node: Node, a: Value, x: Value, y: Value) -> Value | None:
    """x / a + y / a becomes (x + y) / a."""
    return b.RealDiv(_combine(b, node, x, y), a) if a.dtype.is_float and same_shape(x, y) else None


def _combine(b: RuleBuilder, node: Node, x: Value, y: Value) -> Value:
    return b.Sub(x, y) if node.op == "Sub" else b.AddV2(x, y)
