"""Shape arithmetic keeps its symbols. test_declarations.py checks that what is kept is true."""

import numpy as np
import pytest

from graphwright import ops
from graphwright.ir import Module, ShapeAttr, dtypes
from graphwright.ops import facts
from graphwright.ops.strided import Kind, strided_steps


@pytest.fixture
def b():
    return ops.Builder(Module().main)


@pytest.fixture
def x(b):
    return b.Placeholder(dtype=dtypes.float32, shape=ShapeAttr((-1, -1, 6)))


def test_sizes_survive_the_usual_shape_arithmetic(b, x):
    batch, time, _ = x.shape
    sizes = b.Shape(x)
    first = b.StridedSlice(sizes, [0], [1], [1], shrink_axis_mask=1)
    assert b.Fill(b.Pack([first, 8]), 0.0).shape == (batch, 8)
    heads = b.ConcatV2([b.Slice(sizes, [0], [2]), [2, -1]], 0)
    assert b.Reshape(x, heads).shape == (batch, time, 2, 3)
    assert b.Tile(x, b.GatherV2(sizes, [2, 0, 2], 0)).shape == (6 * batch, batch * time, 36)
    assert b.Range(0, b.Unpack(sizes, num=3)[1], 1).shape == (time,)
    assert b.DynamicStitch([[0, 1, 2], [1]], [sizes, [1]]).elements == (batch, 1, 6)
    assert b.Split(0, b.ConcatV2([x, x], 0), num_split=2)[1].shape == x.shape


def test_a_list_keeps_its_length_and_declared_shape(b, x):
    batch, time, _ = b.Unpack(b.Shape(x), num=3)
    floats = {"element_dtype": dtypes.float32}
    rows = b.TensorListReserve(b.Pack([time, 6]), batch, **floats)
    assert b.TensorListStack(rows, -1, **floats).shape == x.shape
    assert b.TensorListLength(rows).elements == x.shape[:1]


def test_strided_steps_spell_out_the_masks(b, x):
    masks = {"new_axis_mask": 1, "ellipsis_mask": 2, "end_mask": 4, "shrink_axis_mask": 8}
    steps = strided_steps(b.StridedSlice(x, [0, 0, 1, -1], [0] * 4, [1] * 4, **masks).node)
    assert [step.subscript for step in steps] == [None, np.s_[::1], np.s_[1::1], -1]
    assert [step.kind for step in steps] == [Kind.NEW_AXIS, Kind.RANGE, Kind.RANGE, Kind.INDEX]
    assert [step.axis for step in steps if step.takes_all] == [0]


def test_a_single_value_is_never_expanded(b):
    huge = [2**20, 2**20]
    filled = b.Fill(huge, 1.5)
    (tensor,) = facts.evaluate(filled.node, [value.const.array for value in filled.node.inputs])
    x = b.constant(tensor)
    for result in (
        b.ZerosLike(x),
        b.OnesLike(x),
        b.Tile(x, [2, 2]),
        b.BroadcastTo(x, [2, *huge]),
        b.Reshape(x, [-1]),
    ):
        (tensor,) = facts.evaluate(result.node, [value.const.array for value in result.node.inputs])
        assert tensor.shape == result.shape
        assert not any(tensor.array.strides)
