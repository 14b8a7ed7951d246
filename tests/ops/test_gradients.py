"""Every declared gradient against TensorFlow's SymbolicGradient and against finite differences."""

import numpy as np
import oracle
import pytest
from ops.cases import Case
from oracle import tf

import graphwright
from graphwright import ops
from graphwright.formats.graphdef import encode_graph
from graphwright.ir import FuncRef, Module, ShapeAttr, Tensor, dtypes
from graphwright.ops.gradients import no_gradient


def reals(*shape, seed=0, low=0.2):
    return np.random.default_rng([seed, *shape]).uniform(low, 0.9, shape)


def signed(*shape, seed=0):
    return reals(*shape, seed=seed, low=-0.9)


X, Y, Z = signed(2, 3), signed(2, 3, seed=1), signed(2, 3) + 1j * signed(2, 3, seed=1)
IMAGE = signed(1, 4, 4, 2)
WINDOW = {"ksize": [1, 2, 2, 1], "strides": [1, 2, 2, 1], "padding": "VALID"}
POOLED = IMAGE.reshape(1, 2, 2, 2, 2, 2).max((2, 4))
MASKS = dict.fromkeys(["end_mask", "ellipsis_mask", "new_axis_mask"], 0)
MASKS |= {"begin_mask": 2, "shrink_axis_mask": 1}
UNARY = """Identity Abs Neg Inv Reciprocal Square Exp Expm1 Log1p Sin Cos Tan Asin Acos Atan Sinh
    Cosh Tanh Atanh Sigmoid Sign Relu Softmax LogSoftmax"""
BINARY = """Add AddV2 Sub Mul MulNoNan Div RealDiv DivNoNan Pow Xlogy Xlog1py Xdivy
    SquaredDifference Maximum Minimum"""
FLAGS = [(False, False), (False, True), (True, False), (True, True)]

SMOOTH = [
    *(Case(op, X) for op in UNARY.split()),
    *(Case(op, reals(2, 3)) for op in ["Sqrt", "Rsqrt", "Log"]),
    *(Case(op, reals(2, 1, 3), reals(4, 1)) for op in BINARY.split()),
    Case("Relu6", X * 12),
    Case("Conj", Z),
    Case("Mul", Z, Z[0]),
    Case("Cast", X, DstT=dtypes.float64),
    Case("Select", X > 0, X, Y),
    Case("Select", [True, False], X, Y),
    *(Case(op, signed(2, 3, 4), a) for op in ["Sum", "Mean", "Max", "Min"] for a in (1, [0, 2])),
    *(Case(op, X, [1], keep_dims=True) for op in ["Sum", "Mean"]),
    *(Case("MatMul", signed(3, 3), reals(3, 3), transpose_a=a, transpose_b=b) for a, b in FLAGS),
    *(Case("BatchMatMul", signed(2, 3, 3), reals(2, 3, 3), adj_x=a, adj_y=b) for a, b in FLAGS),
    Case("BatchMatMulV2", signed(2, 1, 3, 4), signed(3, 2, 4), adj_y=True),
    Case("BiasAdd", X, Y[0]),
    Case("Conv2D", IMAGE, signed(3, 3, 2, 3), strides=[1, 2, 2, 1], padding="SAME"),
    Case("MaxPool", IMAGE, **WINDOW),
    Case("AvgPool", IMAGE, **WINDOW),
    Case("Reshape", X, [3, -1]),
    Case("ExpandDims", X, 1),
    Case("Squeeze", signed(2, 1, 3)),
    Case("Pack", [X, Y], axis=1),
    Case("Unpack", X, num=3, axis=1),
    Case("Concat", 1, [X, signed(2, 1)]),
    Case("ConcatV2", [X, signed(2, 1), Y], -1),
    Case("Split", 1, X, num_split=3),
    Case("SplitV", X, np.int64([1, 2]), 1, num_split=2),
    Case("Fill", [2, 3], np.float64(0.5)),
    Case("Transpose", signed(2, 3, 4), [1, 2, 0]),
    Case("ConjugateTranspose", Z, [1, 0]),
    Case("GatherNd", X, [[1, 2], [0, 0], [1, 2]]),
    Case("Reverse", X, [False, True]),
    Case("ReverseV2", X, [1]),
    Case("Slice", X, [1, 1], [1, 2]),
    Case("StridedSlice", X, [1, 1], [2, 3], [1, 2], **MASKS),
    Case("StridedSliceGrad", [2, 3], [1, 1], [2, 3], [1, 2], signed(2), **MASKS),
    Case("BroadcastTo", signed(3, 1), [2, 3, 2]),
]
TIES, ZEROS = np.float32([[1, 2, 2], [0, 0, 0]]), np.float32([[0, 0, 1], [2, 0, -1]])
KINKED = [
    Case("Slice", X, [1, 1], [1, -1]),
    *(Case(op, TIES, ZEROS) for op in BINARY.split()),
    *(Case(op, ZEROS * 3) for op in ["Abs", "Relu", "Relu6", "Sqrt", "Log", "Sign"]),
    *(Case(op, TIES, [1]) for op in ["Max", "Min"]),
    *(Case(op, np.int32([[3, -2], [0, 7]])) for op in ["Abs", "Neg", "Square"]),
    *(Case(op, [[3, -2], [0, 7]], [2, 3]) for op in ["Mul", "Div", "Maximum"]),
    Case("Mean", [[3, -2], [0, 7]], [1]),
    Case("Cast", X, DstT=dtypes.int32),
]
UNLIKE_CALCULUS = [Case("Asinh", X), Case("Acosh", X + 2)]
TENSORFLOW_FAILS = [
    *(Case(op, Z, Tout=dtypes.float64) for op in ["Real", "Imag", "Angle"]),
    Case("Complex", X, Y[0], Tout=dtypes.complex128),
    *(Case(op, X, [-1]) for op in ["Sum", "Mean"]),
    Case("MaxPoolGrad", Tensor.of(IMAGE), Tensor.of(POOLED), signed(1, 2, 2, 2), **WINDOW),
]
TENSORFLOW_ABORTS = [
    Case("_ListToArray", [X, Y], T=dtypes.float64, N=2),
    Case("_ArrayToList", [X, Y], out_types=[dtypes.float64] * 2),
]


class Trial:
    """A graph that feeds one op and its SymbolicGradient. An input given as a Tensor is fixed."""

    def __init__(self, case):
        b = ops.Builder(Module().main)
        node = b.node(case.op, *case.inputs, **case.attrs)
        tensors, self.feeds = [value.const for value in node.inputs], {}

        def feed(array, dtype):
            value = b.Placeholder(dtype=dtype, shape=ShapeAttr(None))
            self.feeds[value.name] = array
            return value

        xs = [feed(tensor.array, tensor.dtype) for tensor in tensors]
        dys = [feed(self.seed(y), y.dtype) for y in node.outputs]
        b.graph.set_inputs(node, xs)
        f = FuncRef(case.op, tuple(sorted({**node.signature.defaults, **node.attrs}.items())))
        dxs = b.SymbolicGradient(xs + dys, Tout=[x.dtype for x in xs], f=f)
        self.ys, self.dys, self.dxs = ([v.name for v in vs] for vs in (node.outputs, dys, dxs))
        self.varying = {
            x.name: index
            for index, (x, tensor) in enumerate(zip(xs, tensors))
            if x.dtype.kind in "fc" and not any(tensor is given for given in case.inputs)
        }
        self.graph = tf.GraphDef.FromString(b"".join(encode_graph(b.graph.module)))

    @staticmethod
    def seed(y):
        noise = signed(*y.shape, seed=7 + y.index) * 9
        return np.asarray(noise * (1 + 2j if y.dtype.is_complex else 1), y.dtype.numpy)

    def expanded(self):
        options = {"inputs": list(self.feeds), "outputs": self.dxs, "math": "exact"}
        after = graphwright.optimize(self.graph, strict=True, **options).model
        assert "SymbolicGradient" not in oracle.count_ops(after)
        assert not after.library.function
        return oracle.run(after, self.dxs, [self.feeds])[0]

    def slopes(self):
        """For each input, the slope along a random direction: measured, and from the gradient."""
        gradients, step = self.expanded(), 1e-6
        for name, index in self.varying.items():
            x = self.feeds[name]
            way = signed(*x.shape, seed=9) + (1j * reals(*x.shape) if x.dtype.kind == "c" else 0)
            runs = [self.feeds | {name: x + sign * step * way} for sign in (1, -1)]
            ahead, behind = oracle.run(self.graph, self.ys, runs)
            change = sum(np.vdot(self.feeds[d], a - b) for d, a, b in zip(self.dys, ahead, behind))
            yield change.real / (2 * step), np.vdot(gradients[index], way).real


def each(cases):
    return pytest.mark.parametrize("case", cases, ids=[case.op for case in cases])


def test_every_gradient_has_a_case():
    declared = {op.name for op in ops.declared() if op.gradient not in (None, no_gradient)}
    covered = {case.op for case in SMOOTH + UNLIKE_CALCULUS + TENSORFLOW_FAILS + TENSORFLOW_ABORTS}
    assert declared - covered == {"ReadVariableOp"}  # which tests/functions has
    assert len(declared) == 86


@each(SMOOTH + KINKED + UNLIKE_CALCULUS)
def test_gradient_is_tensorflows_bit_for_bit(case):
    trial = Trial(case)
    [expected] = oracle.run(trial.graph, trial.dxs, [trial.feeds])
    oracle.assert_same(expected, trial.expanded(), exact=True)


@each(SMOOTH + TENSORFLOW_FAILS + TENSORFLOW_ABORTS)
def test_gradient_agrees_with_finite_differences(case):
    measured, claimed = zip(*Trial(case).slopes())
    np.testing.assert_allclose(claimed, measured, rtol=1e-5, atol=1e-7)


@each(UNLIKE_CALCULUS)
def test_tensorflow_still_departs_from_calculus(case):
    [(measured, claimed)] = Trial(case).slopes()
    assert claimed != pytest.approx(measured, rel=1e-2)


@each(TENSORFLOW_FAILS)
def test_tensorflow_still_fails(case):
    trial = Trial(case)
    with tf.Graph().as_default(), oracle.session() as session:
        tf.import_graph_def(trial.graph, name="")
        with pytest.raises(tf.errors.OpError):
            session.run(trial.dxs, trial.feeds)
