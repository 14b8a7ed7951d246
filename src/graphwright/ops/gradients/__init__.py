"""The gradients that SymbolicGradient knows, which the declarations in `families` name.

Each takes a Builder, the forward node, and one gradient for each of its outputs. It returns the
gradients of the leading inputs: None, or an early end, stands for zeros. The formulas round as
TensorFlow's do. Python's gradient registry is a different, larger set.
"""

from graphwright.ir import Node, Value
from graphwright.ops.builder import Builder


def no_gradient(b: Builder, node: Node, *dys: Value) -> list[Value | None]:
    """Marks an op that passes nothing back. An op without any gradient is an error instead."""
    return []


def unchanged(b: Builder, node: Node, *dys: Value) -> list[Value]:
    return list(dys)
