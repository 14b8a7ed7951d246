"""Whole files, in and out."""

import subprocess
import sys
from pathlib import Path

import pytest
import tensorflow.compat.v1 as tf
from google.protobuf import text_format
from models.exports import (
    LOADERS,
    X,
    counter,
    dense,
    read,
    run_file,
    save_frozen,
    save_meta,
    save_v1,
    trained,
)
from oracle import assert_same
from tensorflow.core.protobuf.saved_model_pb2 import SavedModel

import graphwright

SAVERS = {"m.pb": save_frozen, "m.pbtxt": save_frozen, "m.meta": save_meta, "m": save_v1}
UNKNOWN_FIELD = b"\xfa\x3f\x03new"
STRANGE_NODES = """
node { name: "alien" op: "NoSuchOp" input: "x" input: "^y" device: "/job:far"
       attr { key: "mood" value { list { s: "calm" } } } }
node { name: "second" op: "Identity" input: "alien:1" attr { key: "T" value { type: DT_HALF } }
       attr { key: "_private" value { i: 7 } } }
"""


def strange_message(kind, unknown_fields):
    with trained(dense):
        meta = tf.train.export_meta_graph(saver_def=tf.train.Saver().as_saver_def())
    text_format.Merge(STRANGE_NODES, meta.graph_def)
    saved = SavedModel(saved_model_schema_version=1, meta_graphs=[meta])
    meta = saved.meta_graphs[0]
    if unknown_fields:
        for message in (saved, meta, meta.saver_def, meta.graph_def, *meta.graph_def.node):
            message.MergeFromString(UNKNOWN_FIELD)
    return {"GraphDef": meta.graph_def, "MetaGraphDef": meta, "SavedModel": saved}[kind]


@pytest.mark.parametrize("kind", ["GraphDef", "MetaGraphDef", "SavedModel"])
@pytest.mark.parametrize("text", [False, True])
def test_with_no_passes_a_model_comes_back_equal(kind, text):
    message = strange_message(kind, unknown_fields=not text)
    given = str(message).encode() if text else message.SerializeToString()
    assert type(message).FromString(graphwright.optimize(given, passes=[]).model) == message


@pytest.mark.parametrize("name", SAVERS)
def test_with_no_passes_files_come_back_equal(tmp_path, name):
    original, out = SAVERS[name](tmp_path / name, dense), tmp_path / "out" / name
    graphwright.optimize(original, out, passes=[])
    message = {"m": SavedModel, "m.meta": tf.MetaGraphDef}.get(name, tf.GraphDef)
    files = [path / "saved_model.pb" if path.is_dir() else path for path in (original, out)]
    assert read(files[0], message()) == read(files[1], message())
    assert_same(run_file(original, {"x:0": X}), run_file(out, {"x:0": X}), exact=True)


def test_what_is_unknown_survives_optimizing():
    graph = strange_message("GraphDef", unknown_fields=True)
    result = graphwright.optimize(graph, outputs=["second"], strict=True).model
    [before], [after] = ([n for n in g.node if n.op == "NoSuchOp"] for g in (graph, result))
    assert (after.attr, after.device, after.input[0]) == (before.attr, before.device, "x")
    assert after.SerializeToString().endswith(UNKNOWN_FIELD)


@pytest.mark.parametrize("source", SAVERS)
@pytest.mark.parametrize("target", SAVERS)
def test_every_format_to_every_format(tmp_path, source, target):
    original, out = SAVERS[source](tmp_path / source, dense), tmp_path / "out" / target
    result = graphwright.optimize(original, out, strict=True, check=True)
    expected = run_file(original, {"x:0": X}, times=2)
    assert (result.inputs, result.outputs, result.check.status) == (["x:0"], ["y:0"], "same")
    assert_same(expected, run_file(out, {"x:0": X}, times=2))
    for loader in LOADERS if out.is_dir() else ():
        assert_same(expected, loader(out, X))


@pytest.mark.parametrize("source", ["m", "m.meta"])
@pytest.mark.parametrize("target", ["m", "m.meta"])
@pytest.mark.parametrize("resource", [False, True])
def test_written_variables_keep_their_values(tmp_path, source, target, resource):
    original = SAVERS[source](tmp_path / source, lambda: counter(resource))
    out = tmp_path / "out" / target
    graphwright.optimize(original, out, outputs=["y"], strict=True)
    assert_same(*(run_file(path, {"x:0": X}, times=3) for path in (original, out)))


def test_a_graph_def_has_no_place_for_variables(tmp_path):
    with pytest.raises(graphwright.OutputError, match=r"stay: count\..*SavedModel.*\.meta"):
        graphwright.optimize(save_v1(tmp_path / "m", counter), tmp_path / "out.pb")
    assert [path.name for path in tmp_path.iterdir()] == ["m"]


def test_a_graph_def_takes_its_weights_from_a_checkpoint(tmp_path):
    original, out = save_meta(tmp_path / "m.meta", dense), tmp_path / "out.pb"
    with trained(dense) as (running, _):
        graph = running.graph_def
    graphwright.optimize(graph, out, checkpoint=tmp_path / "m", outputs=["y"], check=True)
    assert_same(run_file(original, {"x:0": X}), run_file(out, {"x:0": X}))


@pytest.mark.parametrize("target", ["m", "m.meta", "m.pb"])
def test_stale_metadata_never_makes_the_result_unloadable(tmp_path, target):
    original, out = save_meta(tmp_path / "m.meta", dense), tmp_path / "out" / target
    expected = run_file(original, {"x:0": X})
    meta = read(original, tf.MetaGraphDef())
    meta.collection_def["losses"].node_list.value.extend(["gone:0", "y:5", "w/read:0", "y:0"])
    meta.collection_def["while_context"].bytes_list.value.append(b"\n\x04gone")
    for node in meta.graph_def.node:
        node.attr["_class"].list.s.append(b"loc:@gone")
        if node.op in ("MatMul", "Tanh"):
            del node.attr["_output_shapes"].list.shape[:]
            node.attr["_output_shapes"].list.shape.add().dim.add(size=99)
    original.write_bytes(meta.SerializeToString())
    assert graphwright.optimize(original, out, outputs=["y"], strict=True, check=True).check.runs
    assert_same(expected, run_file(out, {"x:0": X}))


@pytest.mark.parametrize("name", ["m", "m.meta"])
def test_same_input_same_bytes(tmp_path, name):
    original = SAVERS[name](tmp_path / name, counter)
    written = []
    for folder in (tmp_path / "first", tmp_path / "second"):
        graphwright.optimize(original, folder / name, outputs=["y"])
        written.append([path.read_bytes() for path in sorted(folder.rglob("*")) if path.is_file()])
    assert written[0] == written[1]


def run_python(code, *arguments):
    source = (
        f"import sys; sys.path.insert(0, {str(Path(graphwright.__file__).parents[1])!r})\n{code}"
    )
    return subprocess.run(
        [sys.executable, "-c", source, *arguments], capture_output=True, text=True
    )


def test_tensorflow_is_never_imported_but_may_be_later(tmp_path):
    code = """
import graphwright, graphwright.cli
graphwright.optimize(sys.argv[1], sys.argv[2])
assert "tensorflow" not in sys.modules
import tensorflow as tf
print(graphwright.optimize(sys.argv[2], check=True).check.status)
"""
    done = run_python(code, save_v1(tmp_path / "m", dense), tmp_path / "out")
    assert done.stdout == "same\n", done.stderr


def test_a_check_without_tensorflow_says_what_to_install(tmp_path):
    code = "sys.modules['tensorflow'] = None\nfrom graphwright.cli import main\nsys.exit(main())"
    model, out = save_v1(tmp_path / "m", dense), tmp_path / "out"
    done = run_python(code, "optimize", model, "-o", out, "--check")
    assert done.returncode == 2 and "pip install tensorflow" in done.stderr and not out.exists()
