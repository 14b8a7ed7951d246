import json
import shlex

import pytest
import tensorflow.compat.v1 as tf
from models.exports import dense, placeholder, save_meta, save_v1, save_v2, variable
from oracle import build, noise

import graphwright
from graphwright.cli import main


def inspected(make):
    return graphwright.inspect(build(lambda sketch: make())[0])


def training_graph(softmax=True):
    x, labels = placeholder(), placeholder("labels", [None], tf.int32)
    hidden = tf.nn.dropout(x @ variable("w", noise(3, 8)), keep_prob=placeholder("keep_prob", ()))
    hidden = tf.cond(placeholder("is_training", (), tf.bool), lambda: hidden * 2.0, lambda: hidden)
    logits = tf.matmul(hidden, variable("v", noise(8, 4), resource=True), name="logits")
    if softmax:
        tf.nn.softmax(logits, name="answer")
    losses = tf.nn.sparse_softmax_cross_entropy_with_logits(labels=labels, logits=logits)
    loss = tf.reduce_mean(losses, name="loss")
    tf.summary.merge([tf.summary.scalar("loss", loss)])
    tf.train.AdamOptimizer().minimize(loss, tf.train.create_global_step())
    tf.report_uninitialized_variables()


@pytest.mark.parametrize(("softmax", "answer"), [(True, "answer"), (False, "logits")])
def test_the_command_for_a_training_graph_makes_it_ready_to_serve(
    tmp_path, monkeypatch, softmax, answer
):
    monkeypatch.chdir(tmp_path)
    found = graphwright.inspect(
        save_meta(tmp_path / "my net.meta", lambda: training_graph(softmax))
    )
    assert [(p.name, p.remark) for p in found.guessed.outputs] == [
        (answer, ""),
        ("loss", "loss or metric"),
    ]
    remarks = {port.name: port.remark for port in found.guessed.inputs}
    assert remarks == {
        "x": "",
        "labels": "",
        "keep_prob": "keep probability",
        "is_training": "training flag",
    }
    assert main(shlex.split(found.command)[1:]) == 0
    served = graphwright.inspect(tmp_path / "my net-optimized").signatures["serving_default"]
    assert [(port.name, port.shape) for port in served.inputs + served.outputs] == [
        ("x", (-1, 3)),
        (answer, (-1, 4)),
    ]


@pytest.mark.parametrize(
    ("layer", "flops", "parameters"),
    [
        (lambda x: tf.nn.conv2d(x, noise(3, 3, 4, 5), 2, "SAME"), 2 * 4 * 4 * 5 * 36, 180),
        (
            lambda x: tf.nn.depthwise_conv2d(x, noise(3, 3, 4, 2), [1] * 4, "SAME"),
            2 * 64 * 8 * 9,
            72,
        ),
        (
            lambda x: tf.nn.conv2d_transpose(x, noise(2, 2, 3, 4), [1, 16, 16, 3], 2),
            2 * 256 * 12,
            48,
        ),
        (lambda x: tf.matmul(x, noise(5, 4), transpose_b=True), 2 * 64 * 4 * 5, 20),
        (lambda x: tf.einsum("...c,cd->...d", x, tf.constant(noise(4, 5))), 2 * 64 * 4 * 5, 20),
    ],
)
def test_flops_and_weights(layer, flops, parameters):
    found = inspected(lambda: layer(placeholder(shape=[None, 8, 8, 4])))
    assert (found.flops, found.parameters, found.parameter_bytes) == (
        flops,
        parameters,
        4 * parameters,
    )


def test_functions_are_looked_into(tmp_path):
    def function(m, x):
        return tf.cond(x[0, 0] > 0, lambda: x @ m.w, lambda: x[:, :2])

    spec = tf.TensorSpec([None, 3])
    found = graphwright.inspect(save_v2(tmp_path / "m", function, spec, w=tf.Variable(noise(3, 2))))
    assert (found.ops_in_functions["MatMul"], found.control_flow) == (1, {"If": 1})
    assert (found.flops, found.parameters, found.tags) == (12, 6, ["serve"])


def test_training_that_cannot_be_turned_off_is_pointed_out():
    def make(training):
        x = placeholder(shape=[None, 2, 2, 3])
        x = tf.nn.fused_batch_norm(x, *[noise(3) ** 2] * 4, is_training=training)[0]
        return tf.nn.dropout(x, rate=0.5) if training else x

    assert [hint[:10] for hint in inspected(lambda: make(True)).hints] == [
        "Batch norm",
        "Dropout is",
    ]
    assert not inspected(lambda: make(False)).hints


def test_the_command_line(tmp_path, capsys):
    graph = build(lambda sketch: tf.exp(placeholder()))[0]
    graph.node[1].op, graph.node[1].name = "NoSuchOp", "red\x1b[31m"
    (strange := tmp_path / "g.pb").write_bytes(graph.SerializeToString())
    saved = save_v1(tmp_path / "m", dense)
    for models in ([strange], [saved, strange]):
        assert main(["inspect", *map(str, models)]) == 0
        printed = capsys.readouterr().out
        assert "NoSuchOp" in printed and "red\\x1b[31m" in printed and "\x1b" not in printed
    assert main(["inspect", str(saved), str(strange), "--json"]) == 0
    first, second = json.loads(capsys.readouterr().out)
    assert first["signatures"]["serving_default"]["outputs"][0]["shape"] == [-1, 4]
    assert second["unknown_ops"] == ["NoSuchOp"]
