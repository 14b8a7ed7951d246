"""Nodes that compute the right values, and yet would change a gradient that is taken later."""

from graphwright.analysis.scopes import Gradients
from graphwright.ir import Node, dtypes

TIE_BREAKERS = frozenset({"Maximum", "Minimum"})
"""They commute, but the first operand gets the gradient of a tie."""

_KINKED = TIE_BREAKERS | {"Relu", "Relu6", "LeakyRelu", "Abs", "ClipByValue", "Max", "Min"}
_UNRELIABLE = frozenset({"Sum", "Mean", "Slice", "Conv2D", "MaxPool", "AvgPool", "Asinh", "Acosh"})
"""SymbolicGradient ignores some of their attributes, or fails on some of their operands."""


def is_safe_to_add(node: Node, gradients: Gradients) -> bool:
    """Equal functions have equal gradients, except at kinks and where TensorFlow has gaps."""
    types = [value.dtype for value in node.inputs]
    if gradients is Gradients.SYMBOLIC:
        return node.op not in _KINKED | _UNRELIABLE and dtypes.int64 not in types
    return not (gradients and node.op in _KINKED and types[0].is_float)
