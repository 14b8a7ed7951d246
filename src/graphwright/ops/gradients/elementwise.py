"""Gradients of the elementwise ops."""

from collections.abc import Callable
from typing import Any, TypeAlias

from graphwright.ir import Node, Value
from graphwright.ops.builder import Builder
from graphwright.ops.gradients import no_gradient

Pair: TypeAlias = tuple[Value, Value]
Slope: TypeAlias = Callable[[Builder, Value, Value], Value]


def _times(slope: Slope) -> Callable[..., Any]:
    def gradient(b: Builder, node: Node, dy: Value) -> list[Value]:
        return [b.Mul(dy, slope(b, node.inputs[0], node.output))]

    return gradient


def _arcsine_slope(b: Builder, x: Value, y: Value) -> Value:
    return b.Reciprocal(b.Sqrt(b.Sub(1, b.Square(x))))


_SLOPES: dict[str, Slope] = {  # of y = op(x)
    "Abs": lambda b, x, y: b.Sign(x),
    "Inv": lambda b, x, y: b.Neg(b.Square(y)),
    "Reciprocal": lambda b, x, y: b.Neg(b.Square(y)),
    "Square": lambda b, x, y: b.Mul(x, 2),
    "Sqrt": lambda b, x, y: b.Mul(0.5, b.Reciprocal(y)),
    "Rsqrt": lambda b, x, y: b.Mul(b.Mul(-0.5, b.Reciprocal(x)), y),
    "Exp": lambda b, x, y: y,
    "Expm1": lambda b, x, y: b.Exp(x),
    "Log": lambda b, x, y: b.Reciprocal(x),
    "Sin": lambda b, x, y: b.Cos(x),
    "Cos": lambda b, x, y: b.Neg(b.Sin(x)),
    "Tan": lambda b, x, y: b.Square(b.Reciprocal(b.Cos(x))),
    "Asin": _arcsine_slope,
    "Acos": lambda b, x, y: b.Neg(_arcsine_slope(b, x, y)),
    "Atan": lambda b, x, y: b.Reciprocal(b.AddV2(1, b.Square(x))),
    "Sinh": lambda b, x, y: b.Cosh(x),
    "Cosh": lambda b, x, y: b.Sinh(x),
    "Tanh": lambda b, x, y: b.Sub(1, b.Square(y)),
    # TensorFlow multiplies by these two where calculus divides. A model must keep its answers.
    "Asinh": lambda b, x, y: b.Cosh(y),
    "Acosh": lambda b, x, y: b.Sinh(y),
    "Atanh": lambda b, x, y: b.Reciprocal(b.Sub(1, b.Square(x))),
    "Sigmoid": lambda b, x, y: b.Mul(y, b.Sub(1, y)),
}


def _same_op(b: Builder, node: Node, dy: Value) -> list[Value]:
    return [b.op(node.op, dy)]


def _flat(b: Builder, node: Node, dy: Value) -> list[None]:
    return [None]


def _log1p(b: Builder, node: Node, dy: Value) -> list[Value]:
    return [b.Div(dy, b.AddV2(1, node.inputs[0]))]


def _relu(b: Builder, node: Node, dy: Value) -> list[Value]:
    return [b.op(f"{node.op}Grad", dy, node.inputs[0])]


def _cast(b: Builder, node: Node, dy: Value) -> list[Value]:
    return [b.Cast(dy, DstT=node["SrcT"])]


def _complex_part(b: Builder, node: Node, dy: Value) -> list[Value]:
    parts = (dy, 0) if node.op == "Real" else (0, dy)
    return [b.Complex(*parts, Tout=node["T"])]


def _angle(b: Builder, node: Node, dy: Value) -> list[Value]:
    [z] = node.inputs
    swapped = b.Complex(b.Imag(z, Tout=dy.dtype), b.Real(z, Tout=dy.dtype), Tout=z.dtype)
    return [b.Mul(b.Neg(b.Reciprocal(swapped)), b.Complex(dy, 0, Tout=z.dtype))]


def select(b: Builder, node: Node, dz: Value) -> list[Value | None]:
    condition, zeros = node.inputs[0], b.ZerosLike(node.inputs[1])
    return [None, b.Select(condition, dz, zeros), b.Select(condition, zeros, dz)]


# Binary ops, before the broadcast is undone


def unbroadcast(b: Builder, gradient: Value, axes: Value, shape: Value) -> Value:
    return b.Reshape(b.Sum(gradient, axes), shape)


def _broadcasting(partials: Callable[..., Pair]) -> Callable[..., Any]:
    def gradient(b: Builder, node: Node, dz: Value) -> list[Value]:
        shapes = [b.Shape(value) for value in node.inputs]
        parts = zip(partials(b, node, *node.inputs, dz), b.BroadcastGradientArgs(*shapes), shapes)
        return [unbroadcast(b, *part) for part in parts]

    return gradient


def _add(b: Builder, node: Node, x: Value, y: Value, dz: Value) -> Pair:
    return dz, b.Neg(dz) if node.op == "Sub" else dz


def _mul(b: Builder, node: Node, x: Value, y: Value, dz: Value) -> Pair:
    if x.dtype.is_complex and node.op == "Mul":
        x, y = b.Conj(x), b.Conj(y)
    return b.like(node, y, dz), b.like(node, x, dz)


def _div(b: Builder, node: Node, x: Value, y: Value, dz: Value) -> Pair:
    return b.like(node, dz, y), b.Mul(dz, b.like(node, b.Neg(x), b.Square(y)))


def _pow(b: Builder, node: Node, x: Value, y: Value, dz: Value) -> Pair:
    has_log = b.NotEqual(x, 0) if x.dtype.is_complex else b.Greater(x, 0)
    log = b.Select(has_log, b.Log(x), b.ZerosLike(x))
    return b.Mul(b.Pow(x, b.Sub(y, 1)), b.Mul(dz, y)), b.Mul(log, b.Mul(dz, node.output))


def _zero_times(b: Builder, node: Node, x: Value, y: Value, dz: Value) -> Pair:
    """For Xlogy, Xlog1py and Xdivy, which are zero wherever x is."""
    by_x = b.like(node, b.Cast(b.NotEqual(x, 0), DstT=x.dtype), y)
    if node.op == "Xdivy":
        y = b.Neg(b.Square(y))
    elif node.op == "Xlog1py":
        y = b.AddV2(y, 1)
    return b.Mul(by_x, dz), b.Mul(b.Xdivy(x, y), dz)


def _squared_difference(b: Builder, node: Node, x: Value, y: Value, dz: Value) -> Pair:
    dx = b.Mul(b.Mul(2, b.Sub(x, y)), dz)
    return dx, b.Neg(dx)


def _extreme(b: Builder, node: Node, x: Value, y: Value, dz: Value) -> Pair:
    """The first operand wins a tie."""
    wins = b.GreaterEqual(x, y) if node.op == "Maximum" else b.LessEqual(x, y)
    dx = b.Mul(dz, b.Cast(wins, DstT=dz.dtype))
    return dx, b.Sub(dz, dx)


def _complex(b: Builder, node: Node, x: Value, y: Value, dz: Value) -> Pair:
    return b.Real(dz, Tout=x.dtype), b.Imag(dz, Tout=y.dtype)


_OTHERS: dict[str, Callable[..., Any]] = {
    "Neg Conj": _same_op,
    "Sign": _flat,
    "Log1p": _log1p,
    "Relu Relu6": _relu,
    "Cast": _cast,
    "Real Imag": _complex_part,
    "Angle": _angle,
    "Add AddV2 Sub": _broadcasting(_add),
    "Mul MulNoNan": _broadcasting(_mul),
    "Div RealDiv DivNoNan": _broadcasting(_div),
    "Pow": _broadcasting(_pow),
    "Xlogy Xlog1py Xdivy": _broadcasting(_zero_times),
    "SquaredDifference": _broadcasting(_squared_difference),
    "Maximum Minimum": _broadcasting(_extreme),
    "Complex": _broadcasting(_complex),
    "Less LessEqual Greater GreaterEqual Equal NotEqual": no_gradient,
    "LogicalAnd LogicalOr LogicalNot Floor FloorDiv TruncateDiv": no_gradient,
}
BY_OP = {op: _times(slope) for op, slope in _SLOPES.items()} | {
    op: gradient for ops, gradient in _OTHERS.items() for op in ops.split()
}
