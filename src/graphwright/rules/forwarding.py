"""Nodes that only pass a value on."""

from graphwright.ir import Node, Value
from graphwright.rewrite import RuleBuilder, any_of, captures, op, rule

[x] = captures("x")


@rule(any_of("Identity Snapshot")(x))
def drop_identity(b: RuleBuilder, node: Node, x: Value) -> Value | None:
    """An Identity goes, unless it moves its value to another device."""
    moves = node.device and x.node.device and node.device != x.node.device
    return None if moves else x


@rule(op.IdentityN)
def drop_identity_n(b: RuleBuilder, node: Node) -> list[Value]:
    """The users of an IdentityN read its inputs directly."""
    return node.inputs


@rule(any_of("StopGradient PreventGradient")(x), changes_gradient=True)
def drop_gradient_barrier(b: RuleBuilder, x: Value) -> Value:
    """StopGradient and PreventGradient go where no gradient will be taken."""
    return x
