import numpy as np
from ops.cases import COMPLEX, FLOATS, INTEGERS, Case, floats

from graphwright.ir import dtypes

NUMBERS = f"{FLOATS} {INTEGERS} {COMPLEX}"
EVERY_TYPE = f"{NUMBERS} bool"

# Long enough for both the vector loop and the scalar loop of a kernel.
MANY, OTHERS = (np.random.default_rng(seed).standard_normal(2001) * 3 for seed in (1, 2))
FINITE = [0.0, 0.5, -0.5, 1, -1, 1.5, 2.5, -2.5, 2, 3, -7, 6, 100, -100, 1e-3]
EXTREMES = [-0.0], [np.inf, -np.inf], [np.nan], [1e30, -1e30], [3e38, -3e38, 1e300, -1e300, 6e4]
SPECIAL = [[*FINITE, *more] for more in EXTREMES]
WHOLE = np.array([1, -1, 2, -2, 3, 7, -7, 31, 33, 65, 127, -127, 2**31 - 1, 2**63 - 1])

UNARY = """Neg Abs Sign Square Floor Ceil Rint Round IsNan IsInf IsFinite Reciprocal Inv Sqrt Rsqrt
    Exp Expm1 Log Log1p Sin Cos Tan Asin Acos Atan Sinh Cosh Tanh Asinh Acosh Atanh Erf Erfc Sigmoid
    Softplus Softsign Relu Relu6 LeakyRelu Elu Selu"""
FLOAT_BINARY = "RealDiv DivNoNan MulNoNan Xdivy Xlogy Xlog1py Atan2"
DIVISIONS = "Div TruncateDiv FloorDiv Mod TruncateMod FloorMod"
BINARY = f"""Add AddV2 Sub Mul Pow Maximum Minimum SquaredDifference Equal NotEqual Less LessEqual
    Greater GreaterEqual {DIVISIONS}"""
BITWISE = "BitwiseAnd BitwiseOr BitwiseXor LeftShift RightShift"
BACKPROPS = """ReluGrad Relu6Grad EluGrad SoftplusGrad SoftsignGrad LeakyReluGrad SeluGrad TanhGrad
    SigmoidGrad SqrtGrad RsqrtGrad ReciprocalGrad InvGrad"""


def column(items):
    return np.array(items)[:, None]


def unary():
    for op in UNARY.split():
        yield Case(op, MANY, sweep=FLOATS)
        yield from (Case(op, items, sweep=FLOATS) for items in SPECIAL)
    for op in ["Neg", "Abs", "Sign", "Square", "Round", "Relu", "Relu6", "Invert"]:
        yield Case(op, [*WHOLE, 0, -128, -(2**31), -(2**63)], sweep=INTEGERS)
    for op in ["Lgamma", "Digamma", "Erfinv", "Ndtri", "BesselI0e", "BesselI1e"]:
        yield Case(op, floats(2, 3))
    for op in ["Real", "Imag", "Conj", "ComplexAbs", "Angle"]:
        yield Case(op, Case("Complex", floats(9, 1), floats(5)))
        yield Case(op, Case("Complex", np.float32(column(SPECIAL[0])), SPECIAL[1]))


def binary():
    for op in f"{BINARY} {FLOAT_BINARY}".split():
        yield Case(op, MANY, OTHERS, sweep=FLOATS)
        yield Case(op, MANY, 1.7, sweep="float32")
        yield from (Case(op, column(items), items, sweep=FLOATS) for items in SPECIAL)
    for op in f"{BINARY} {BITWISE}".split():
        right = [0, 1, 2, 5, 63] if op == "Pow" else WHOLE
        yield Case(op, column([0, *WHOLE]), right, sweep=INTEGERS)
    for op in DIVISIONS.split():
        yield Case(op, [4, 5], [1, 0], fails=True)
    for op in ["Add", "AddV2", "Sub", "Mul", "FloorDiv", "FloorMod", "Maximum", "Minimum"]:
        yield Case(op, [6, 0, 4, -3, 1], [3, 2, 4, 1, -1])
        yield Case(op, [-(2**31), -(2**31)], [-3, -(2**31)])
        yield Case(op, Case("Mul", [4, 2, 0], 6), Case("Mul", [4, 2, 1], [2]))
        yield Case(op, [0, -2], 5)
    for op in ["Add", "Sub", "Mul", "Equal"]:
        yield Case(op, MANY + 1j * OTHERS, 2 - 1j, sweep=COMPLEX)
    for op in ["Igamma", "Igammac", "Zeta", "Polygamma", "NextAfter", "Complex"]:
        yield Case(op, floats(2, 1), floats(3))
    for op in ["LogicalAnd", "LogicalOr"]:
        yield Case(op, column([True, False]), [True, False])
    for op in BACKPROPS.split():
        yield Case(op, floats(4, 9), floats(4, 9, seed=1), sweep=FLOATS)
        yield Case(op, FINITE, FINITE[::-1])
        yield Case(op, floats(2), floats(3), fails=True)
    for op in ["Equal", "NotEqual"]:
        yield Case(op, [b"a", b"a\0", b""], b"a")
        yield Case(op, [1, 2], [1, 2, 3], fails=True)
        for other in [1, 2, 3], [[1], [2]], [1, 3], 1:
            yield Case(op, [1, 2], other, incompatible_shape_error=False)


def casts():
    for name in EVERY_TYPE.split():
        target = dtypes.from_name(name)
        yield Case("Cast", np.abs(MANY), DstT=target, sweep=EVERY_TYPE)
        yield Case("Cast", [*WHOLE, 2**24 + 2**16 + 1], DstT=target, sweep="int64 int32 uint64")
        yield Case("Cast", [1 + 2**-11 + 2**-40, 1 + 2**-8 + 2**-40], DstT=target, sweep="float64")
        yield from (Case("Cast", items, DstT=target, sweep=FLOATS) for items in SPECIAL)
        yield Case("Cast", np.abs(MANY), DstT=target, Truncate=True, sweep="float32 float64")


X, Y = floats(2, 3), floats(2, 3, seed=1)
CASES = [
    *unary(),
    *binary(),
    *casts(),
    Case("AddV2", floats(2, 1, 3, 1), floats(4, 3, 1)),
    Case("AddV2", floats(0, 1), floats(1, 3)),
    Case("AddV2", floats(2), floats(3), fails=True),
    Case("Add", [[b"a\0"], [b""]], [b"b", b"c"]),
    Case("Add", b"a\0", b"b\0"),
    Case("Pow", [2], [-1], fails=True),
    Case("PopulationCount", [1, 7]),
    Case("LogicalNot", [True, False]),
    Case("ApproximateEqual", X, Y),
    Case("LeakyRelu", MANY, alpha=1.5, sweep=FLOATS),
    Case("_UnaryOpsComposition", X, op_names=["Abs", "Sqrt"]),
    Case("AddN", [X * 9, Y, X], sweep=NUMBERS),
    Case("AddN", [X]),
    Case("AddN", [X, floats(3)], fails=True),
    Case("ClipByValue", MANY, 1, 2.5, sweep=NUMBERS.replace(COMPLEX, "")),
    Case("ClipByValue", X, Y, 9.0),
    Case("ClipByValue", X, 1.0, Y),
    Case("ClipByValue", X, floats(3), 9.0, fails=True),
    *(Case("ClipByValue", items, 0.0, 2.0, sweep=FLOATS) for items in SPECIAL),
    *(Case("Select", choice, X, Y) for choice in (True, [True, False], X > 0)),
    Case("Select", [True, False], [b"a", b"b"], [b"c", b"d"]),
    Case("Select", [True, False, True], X, Y, fails=True),
    Case("Select", [True], 1.0, 2.0, fails=True),
    Case("SelectV2", [True, False, True], floats(2, 1), 0.0),
    Case("SelectV2", True, b"a", [b"b", b"c"]),
]
