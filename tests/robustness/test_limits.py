"""Absurd models end quickly, with a result or a LimitError, under a cap on memory and CPU time."""

import bz2
import os
import subprocess
import sys
from pathlib import Path

import pytest
from oracle import count_ops, tf

import graphwright

CAPPED = """
import resource, sys
resource.setrlimit(resource.RLIMIT_DATA, (1 << 30, 1 << 30))
resource.setrlimit(resource.RLIMIT_CPU, (30, 30))
import graphwright
try:
    graphwright.optimize(*sys.argv[1:], outputs="y", strict=True)
except graphwright.LimitError as error:
    print(error)
"""
DEPTH = 10_000
FLOAT, BOOL = tf.AttrValue(type=1), tf.AttrValue(type=10)

pytestmark = pytest.mark.skipif(sys.platform != "linux", reason="the caps are Linux's")


def refusal(model, folder):
    """The message of the LimitError, or "" if there is a result."""
    (folder / "in.pb").write_bytes(model if isinstance(model, bytes) else model.SerializeToString())
    source = str(Path(graphwright.__file__).parents[1])
    ended = subprocess.run(
        [sys.executable, "-c", CAPPED, folder / "in.pb", folder / "out.pb"],
        env=os.environ | {"PYTHONPATH": source, "OPENBLAS_NUM_THREADS": "1"},
        capture_output=True,
        text=True,
    )
    assert ended.returncode == 0, ended.stderr[-1500:]
    assert (folder / "out.pb").exists() != bool(ended.stdout)
    return ended.stdout


def result(folder):
    return tf.GraphDef.FromString((folder / "out.pb").read_bytes())


def huge(number, shape=(1 << 20, 1 << 20), dtype=tf.float32):
    """4 TB of one value."""
    value = tf.make_tensor_proto(number, dtype)
    value.tensor_shape.CopyFrom(tf.TensorShape(shape).as_proto())
    attrs = {"dtype": tf.AttrValue(type=value.dtype), "value": tf.AttrValue(tensor=value)}
    return tf.get_default_graph().create_op("Const", [], [dtype], attrs=attrs).outputs[0]


def test_one_value_constants_are_never_spelled_out(tmp_path):
    side, raw = 1 << 20, tf.raw_ops
    with tf.Graph().as_default() as graph:
        x, image = (
            tf.placeholder(tf.float32, [side, side]),
            tf.placeholder(tf.float32, [1, 4, 4, side]),
        )
        ids, big = tf.placeholder(tf.int32, [None]), huge(0.5)
        count = tf.size(ids)
        window = {"strides": [1] * 4, "padding": "VALID"}
        padded = tf.pad(image, [[0, 0], [1, 1], [1, 1], [0, 0]])
        ends = [
            *(tf.exp(big) + 1, tf.cast(big, tf.int32), tf.transpose(big), tf.reduce_sum(big, 0)),
            *(tf.reshape(big, [-1]), big[1:], tf.tile(big, [2, 1]), big @ big, tf.argmax(big)),
            *(tf.concat([big, huge(2.0), x], 0), tf.stack([big, big]), *tf.split(big, 2)),
            *(x * big * huge(3.0), x + big + huge(3.0), x / huge(4.0), -x * big, x * huge(0.0)),
            *(tf.nn.relu(x) - huge(2.0) * tf.nn.relu(-x), tf.maximum(x, x * huge(0.25)), x**big),
            *((x * 2) @ big * 3 + 1, x @ big + x @ huge(2.0), tf.einsum("ab,cb->ac", x, big)),
            tf.concat([tf.gather(big, ids), tf.gather(huge(2.0), ids)], 1),
            raw.Conv2D(input=padded, filter=huge(0.5, (3, 3, side, side)), **window) * 2,
            tf.where(huge(True, dtype=tf.bool), x, big),
            tf.cast(x, tf.int32) < huge(7, dtype=tf.int32),
            tf.fill([side, side], 1.0) * tf.cast(tf.range(side * side, dtype=tf.int64)[0], "float"),
            tf.constant([[1.0]] * 2) * tf.reshape(big, [1, -1]),
            (x + 1) @ big,
            tf.nn.bias_add(tf.reshape(x, [1, -1]), huge(0.5, [side * side])) + 1,
            *(count * huge(3, dtype=tf.int32), tf.size(ids) * 2, tf.size(tf.tile(ids, [3]))),
            raw.DynamicStitch(indices=[tf.cast(x, tf.int32)], data=[x], name="stitch"),
            raw.Equal(x=huge("a", dtype=tf.string), y="b"),
        ]
        tf.identity_n(ends, name="y")
        zeros = huge(0, dtype=tf.int32)
    model = graph.as_graph_def()
    # TensorFlow itself would spell these out to infer a shape.
    next(node for node in model.node if node.name == "stitch").input[0] = zeros.name
    assert not refusal(model, tmp_path)
    assert result(tmp_path).ByteSize() < 20_000


def start():
    graph = tf.GraphDef(versions={"producer": tf.GRAPH_DEF_VERSION})
    graph.node.add(name="x", op="Placeholder", attr={"dtype": FLOAT})
    graph.node.add(name="p", op="Placeholder", attr={"dtype": BOOL})
    return graph


def calls(levels, width):
    """Each function calls the one before it `width` times in a row."""
    graph = start()
    for level in range(levels):
        function, value = graph.library.function.add(), "x"
        function.signature.name = f"f{level}"
        function.signature.input_arg.add(name="x", type=1)
        function.signature.output_arg.add(name="y", type=1)
        for step in range(width):
            op = {"op": f"f{level - 1}"} if level else {"op": "Sin", "attr": {"T": FLOAT}}
            function.node_def.add(name=f"call{step}", input=[value], **op)
            value = f"call{step}:y:0"
        function.ret["y"] = value
    graph.node.add(name="y", op=f"f{levels - 1}", input=["x"])
    return graph


def test_functions_that_double(tmp_path):
    assert "Expanding the calls" in refusal(calls(40, width=2), tmp_path)


def test_deep_calls(tmp_path):
    assert "nest more than 100 deep" in refusal(calls(DEPTH, width=1), tmp_path)


def test_calls_within_the_limits(tmp_path):
    assert not refusal(calls(100, width=1), tmp_path)
    assert count_ops(result(tmp_path)) == {"Placeholder": 1, "Sin": 1}


def add(graph, op, name, *inputs, **attrs):
    attrs = attrs if op == "LoopCond" else {"T": FLOAT} | attrs
    return graph.node.add(name=name, op=op, input=inputs, attr=attrs).name


def nested_conditionals(depth):
    graph, x, p = start(), "x", "p"
    for level in range(depth):
        x = add(graph, "Sin", f"in{level}", add(graph, "Switch", f"x{level}", x, p) + ":1")
        guarded = add(graph, "Switch", f"p{level}", p, p, T=BOOL) + ":1"
        p = add(graph, "LogicalNot", f"not{level}", guarded)
        del graph.node[-1].attr["T"]
    for level in reversed(range(depth)):
        x = add(graph, "Merge", f"out{level}", f"x{level}", x, N=tf.AttrValue(i=2))
    add(graph, "Identity", "y", x)
    return graph


def nested_loops(depth):
    graph, x = start(), "x"
    for level in range(depth):
        frame = tf.AttrValue(s=f"loop{level}".encode())
        x = add(graph, "Enter", f"enter{level}", x, frame_name=frame)
        x = add(graph, "Merge", f"merge{level}", x, f"next{level}", N=tf.AttrValue(i=2))
        goes_on = add(graph, "LoopCond", f"cond{level}", add(graph, "IsFinite", f"test{level}", x))
        x = add(graph, "Exp", f"body{level}", add(graph, "Switch", f"x{level}", x, goes_on) + ":1")
    for level in reversed(range(depth)):
        add(graph, "NextIteration", f"next{level}", x)
        x = add(graph, "Exit", f"exit{level}", f"x{level}")
    add(graph, "Identity", "y", x)
    return graph


@pytest.mark.parametrize("nested", [nested_conditionals, nested_loops])
def test_deep_control_flow_stays_as_it_is(nested, tmp_path):
    assert not refusal(nested(DEPTH), tmp_path)
    assert count_ops(result(tmp_path))["Merge"] == DEPTH


@pytest.mark.parametrize("nested", [nested_conditionals, nested_loops])
def test_control_flow_within_the_limits(nested, tmp_path):
    assert not refusal(nested(50), tmp_path)
    assert not count_ops(result(tmp_path))["Merge"]


def test_an_archive_of_64_gigabytes(tmp_path):
    streams = bz2.compress(bytes(1 << 24)) * (1 << 12)
    assert "unpacks to over" in refusal(streams, tmp_path)
