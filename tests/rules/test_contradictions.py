"""Shapes that contradict each other stop only the rules that need them."""

import pytest
from oracle import count_ops
from rules.notation import Case, build

import graphwright

BROKEN = [
    "Mul(Mul(x, noise(4)), noise(5))",
    "AddV2(AddV2(x, ones(4)), zeros(5))",
    "Transpose(Transpose(x, [0, 0]), [2, 1, 0])",
    "Squeeze(Reshape(Reshape(x, [7, 7]), [5]), squeeze_dims=[3])",
    "Slice(ConcatV2([x, Transpose(x, [1, 0]), noise(2), noise(3, 3)], 1), [0, 9], [1, 1])",
    "ConcatV2(Unpack(x, num=5, axis=4), 7)",
    "Sub(x, Tile(Pad(x, [[1, 1]]), [1, 1, 1]))",
]


@pytest.mark.parametrize("broken", BROKEN)
def test_the_rest_of_the_graph_is_still_optimized(broken):
    lines = ["x = input float32[2,3]", f"return {broken}, Abs(Neg(Neg(x)))"]
    built = build(Case("", "", True, {}, lines))
    result = graphwright.optimize(built.graph_def, outputs=built.outputs, strict=True)
    assert "Neg" not in count_ops(result.model)
