"""A SavedModel that we write works in every loader."""

import shutil
from functools import partial

import numpy as np
import pytest
import tensorflow as tf2
import tensorflow.compat.v1 as tf
from models.exports import (
    LOADERS,
    X,
    counter,
    dense,
    placeholder,
    save_v1,
    save_v2,
    v1_loader,
    v2_loader,
    variable,
)
from oracle import assert_same, noise, session
from tensorflow.python.ops import control_flow_util

import graphwright

SPEC = tf2.TensorSpec([None, 3])
IDS, ID_SPEC = np.array([2, 7, 1], np.int64), tf2.TensorSpec([None], tf.int64)


def optimized(original, x=X, loaders=LOADERS, **options):
    """Optimize, delete the original, and require its answers from every loader."""
    expected, out = v1_loader(original, x), original.with_name("out")
    result = graphwright.optimize(original, out, strict=True, **options)
    shutil.rmtree(original)
    for loader in loaders:
        assert_same(expected, loader(out, x))
    return result


def variables_in(result):
    return result.after.ops["VariableV2"] + result.after.ops["VarHandleOp"]


@pytest.mark.parametrize("resource", [False, True])
@pytest.mark.parametrize(
    ("make", "keep", "left"), [(dense, False, 0), (dense, True, 2), (counter, False, 1)]
)
def test_v1_variables(tmp_path, make, keep, left, resource):
    original = save_v1(tmp_path / "in", partial(make, resource))
    assert variables_in(optimized(original, keep_variables=keep)) == left


@pytest.mark.parametrize("keep", [False, True])
def test_v2_variables(tmp_path, keep):
    state = {"w": tf2.Variable(noise(3)), "count": tf2.Variable(10.0)}
    original = save_v2(tmp_path / "in", lambda m, x: x * m.w * m.count.assign_add(1), SPEC, **state)
    assert variables_in(optimized(original, keep_variables=keep)) == 1 + keep
    if keep:
        loaded = tf2.saved_model.load(str(tmp_path / "out"))
        assert_same([X * noise(3) * 11], [loaded.serve(X)["y"]])


@pytest.mark.parametrize("resource", [False, True])
@pytest.mark.parametrize("keep", [False, True])
def test_partitioned_variables(tmp_path, resource, keep):
    def make():
        x, parts = placeholder(shape=[None], dtype=tf.int64), tf.fixed_size_partitioner(3)
        table = tf.get_variable("table", [10, 4], partitioner=parts, use_resource=resource)
        return {"serving_default": ({"x": x}, {"y": tf.nn.embedding_lookup(table, x)})}

    result = optimized(save_v1(tmp_path / "in", make), IDS, keep_variables=keep)
    assert variables_in(result) == 3 * keep


def static_table():
    keys = tf.lookup.KeyValueTensorInitializer(IDS[::2], noise(2))
    return tf2.lookup.StaticHashTable(keys, -1.0)


def file_table(path):
    columns = (
        tf.int64,
        tf.lookup.TextFileIndex.WHOLE_LINE,
        tf.int64,
        tf.lookup.TextFileIndex.LINE_NUMBER,
    )
    return tf2.lookup.StaticHashTable(tf.lookup.TextFileInitializer(str(path), *columns), -1)


def save_lookup(path, version, make_table):
    def make():
        x = placeholder(shape=[None], dtype=tf.int64)
        return {"serving_default": ({"x": x}, {"y": make_table().lookup(x)})}

    if version == 1:
        return save_v1(path, make)
    return save_v2(path, lambda m, x: m.table.lookup(x), ID_SPEC, table=make_table())


@pytest.mark.parametrize("version", [1, 2])
def test_static_table(tmp_path, version):
    optimized(save_lookup(tmp_path / "in", version, static_table), IDS)


@pytest.mark.parametrize("version", [1, 2])
def test_table_from_an_asset(tmp_path, version):
    (vocabulary := tmp_path / "ids.txt").write_text("1\n5\n2\n")
    original = save_lookup(tmp_path / "in", version, partial(file_table, vocabulary))
    vocabulary.unlink()
    optimized(original, IDS)
    assert v1_loader(tmp_path / "out", IDS)[0].tolist() == [2, -1, 0]


@pytest.mark.parametrize(("version", "dense_table"), [(1, False), (2, False), (2, True)])
def test_mutable_table_keeps_its_contents(tmp_path, version, dense_table):
    def make_table():
        tables = tf2.lookup.experimental
        if dense_table:
            table = tables.DenseHashTable(tf.int64, tf.float32, -1.0, empty_key=-1, deleted_key=-2)
        else:
            table = tables.MutableHashTable(tf.int64, tf.float32, -1.0)
        filled = table.insert(IDS[:2], noise(2))
        if version == 1:
            tf.add_to_collection("training", filled)
        return table

    optimized(save_lookup(tmp_path / "in", version, make_table), IDS)
    assert_same([np.float32([*noise(2), -1])], v1_loader(tmp_path / "out", IDS)[:1])


def test_sparse_signature(tmp_path):
    def make():
        x = tf.sparse_placeholder(tf.float32, name="x")
        y = tf.sparse.sparse_dense_matmul(x, variable("w", noise(3, 4)))
        return {"serving_default": ({"x": x}, {"y": y, "twice": x * 2.0})}

    graphwright.optimize(save_v1(tmp_path / "in", make), tmp_path / "out", strict=True)
    with tf.Graph().as_default() as graph, session(graph) as running:
        meta = tf.saved_model.loader.load(running, ["serve"], str(tmp_path / "out"))
        signature, find = (
            meta.signature_def["serving_default"],
            tf.saved_model.get_tensor_from_tensor_info,
        )
        feeds = {find(signature.inputs["x"]): tf.SparseTensorValue([[0, 1]], [3.0], [1, 3])}
        y, twice = running.run([find(signature.outputs[key]) for key in ("y", "twice")], feeds)
    assert_same([3 * noise(3, 4)[1:2], np.float32([6])], [y, twice.values])


def two_stages():
    x = placeholder()
    hidden = tf.identity(x * variable("w", noise(3)) + 1.0, name="hidden")
    y = hidden * 2.0 + tf.cast(tf.shape(hidden)[0], tf.float32)
    return {
        "serving_default": ({"x": x}, {"y": y}),
        "first": ({"x": x}, {"y": hidden}),
        "second": ({"x": hidden}, {"y": y}),
    }


def test_one_signature_feeds_what_another_computes(tmp_path):
    original = save_v1(tmp_path / "in", two_stages)
    expected = {key: v1_loader(original, X, key) for key in ("first", "second")}
    optimized(original)
    for key, answers in expected.items():
        for loader in LOADERS:
            assert_same(answers, loader(tmp_path / "out", X, key))


def test_only_the_chosen_signature_stays(tmp_path):
    original, out = save_v1(tmp_path / "in", two_stages), tmp_path / "out"
    graphwright.optimize(original, out, signatures=["second"], strict=True)
    assert list(tf2.saved_model.load(str(out)).signatures) == ["second"]
    assert_same(v1_loader(original, X, "second"), v2_loader(out, X, "second"))


def test_freezing_through_calls_if_and_while(tmp_path):
    def function(m, x):
        scale = tf2.function(lambda v: v * m.w, autograph=False)
        x = tf2.cond(tf2.reduce_sum(x) > 0, lambda: scale(x), lambda: x - m.w)
        return tf2.while_loop(
            lambda i, v: i < m.steps, lambda i, v: (i + 1, scale(v) + tf2.gather(m.w, i)), (0, x)
        )[1]

    original = save_v2(
        tmp_path / "in", function, SPEC, w=tf2.Variable(noise(3)), steps=tf2.Variable(3)
    )
    other_branch = v1_loader(original, -X)
    assert variables_in(optimized(original)) == 0
    assert_same(other_branch, v1_loader(tmp_path / "out", -X))


@pytest.mark.parametrize("resource", [False, True])
def test_freezing_through_switch_and_enter(tmp_path, resource, monkeypatch):
    monkeypatch.setattr(control_flow_util, "ENABLE_CONTROL_FLOW_V2", False)

    def make():
        x, w = placeholder(), variable("w", noise(3), resource)
        chosen = tf.cond(tf.reduce_sum(x) > 0, lambda: x * w, lambda: x - tf.gather(w, 1))
        y = tf.while_loop(
            lambda i, v: i < 3, lambda i, v: (i + 1, v * w + tf.gather(w, i)), (0, chosen)
        )[1]
        return {"serving_default": ({"x": x}, {"y": y})}

    original = save_v1(tmp_path / "in", make)
    other_branch = v1_loader(original, -X)
    result = optimized(original)
    assert result.before.ops["Enter"] + result.before.ops["RefEnter"] and not variables_in(result)
    assert_same(other_branch, v1_loader(tmp_path / "out", -X))


def test_a_variable_written_in_a_loop_stays(tmp_path):
    def function(m, x):
        return tf2.while_loop(
            lambda i, v: i < 2, lambda i, v: (i + 1, v * m.n.assign_add(1)), (0, x)
        )[1]

    assert (
        variables_in(optimized(save_v2(tmp_path / "in", function, SPEC, n=tf2.Variable(3.0)))) == 1
    )
