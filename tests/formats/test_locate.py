"""Models as people bring them: the ordinary variants, and the broken and foreign ones."""

import bz2
import gzip
import io
import lzma
import shutil
import tarfile
import zipfile

import pytest
from google.protobuf import text_format
from tensorflow.core.protobuf.saved_model_pb2 import SavedModel

from graphwright.errors import LimitError, ModelError, OutputError, UsageError
from graphwright.formats import archives, messages
from graphwright.formats.checkpoint import write_checkpoint
from graphwright.formats.locate import open_source
from graphwright.formats.text_form import to_text

TEXT = """# modèle
node { name: "x" op: "Placeholder" attr { key: "dtype" value { type: DT_FLOAT } } }
node { name: "y" op: "Tanh" input: "x" attr { key: "f" value { f: -0.0 } } }
"""
SAVED = SavedModel(saved_model_schema_version=1)
META = SAVED.meta_graphs.add(meta_info_def={"stripped_op_list": {"op": [{"name": "Tanh"}]}})
GRAPH = text_format.Parse(TEXT, META.graph_def)
BINARY = GRAPH.SerializeToString()
ENCODINGS = ["utf-8", "utf-8-sig", "utf-16", "utf-16-le", "utf-16-be"]


def assert_opens_as(model, message):
    with open_source(model) as source:
        assert message.DESCRIPTOR.name == source.kind
        assert type(message).FromString(bytes(source.data)) == message
    return source


def assert_refused(model, complaint, error=ModelError):
    with pytest.raises(error, match=complaint), open_source(model):
        pass


def saved_model(folder):
    write_checkpoint(folder / "variables" / "variables", [])
    (folder / "saved_model.pb").write_bytes(SAVED.SerializeToString())
    return folder


def zipped(name, content=b""):
    packed = io.BytesIO()
    with zipfile.ZipFile(packed, "w", zipfile.ZIP_DEFLATED) as archive:
        archive.writestr(name, content)
    return packed.getvalue()


def tarred(*members):
    packed = io.BytesIO()
    with tarfile.open(fileobj=packed, mode="w") as archive:
        for name, kind, content in members:
            member = tarfile.TarInfo(name)
            member.type = kind
            if kind == tarfile.REGTYPE:
                member.size = len(content)
                archive.addfile(member, io.BytesIO(content))
            else:
                member.linkname = content
                archive.addfile(member)
    return packed.getvalue()


@pytest.mark.parametrize("message", [GRAPH, META, SAVED], ids=["graph", "meta", "saved"])
def test_content_decides_the_kind(tmp_path, message):
    binary = message.SerializeToString()
    text = "# modèle\r\n".rjust(20) + to_text(message.DESCRIPTOR.name, binary).replace("\n", "\r\n")
    forms = [binary, *map(text.encode, ENCODINGS)]
    forms += [module.compress(form) for module in (gzip, bz2, lzma) for form in forms[:2]]
    assert_opens_as(message, message)
    for number, form in enumerate(forms):
        file = tmp_path / f"modèle {number}.bytes"
        file.write_bytes(form)
        assert_opens_as(form, message)
        source = assert_opens_as(str(file), message)
        assert source.path == source.origin == file


def test_optional_outer_fields_may_be_absent():
    bare = type(META)(graph_def=GRAPH)
    for message in (bare, SavedModel(meta_graphs=[bare]), type(GRAPH)(versions={"producer": 9})):
        assert_opens_as(message.SerializeToString(), message)


def test_paths_to_a_saved_model(tmp_path):
    saved_model(tmp_path / "9")
    folder = saved_model(tmp_path / "10")
    (tmp_path / "11").mkdir()
    for path in (tmp_path, folder, folder / "saved_model.pb", folder / "variables/variables"):
        source = assert_opens_as(path, SAVED)
        assert (source.folder, source.origin) == (folder, path)


def test_paths_to_a_checkpoint(tmp_path):
    write_checkpoint(tmp_path / "m.ckpt", [])
    assert_refused(tmp_path, "checkpoint with no graph")
    (tmp_path / "m.ckpt.meta").write_bytes(META.SerializeToString())
    (tmp_path / "graph.pbtxt").write_bytes(TEXT.encode())
    (tmp_path / "checkpoint").write_text('model_checkpoint_path: "/elsewhere/m.ckpt"')
    for name in ("", "m.ckpt", "m.ckpt.index", "m.ckpt.data-00000-of-00001", "checkpoint"):
        assert assert_opens_as(tmp_path / name, META).path == tmp_path / "m.ckpt.meta"


@pytest.mark.parametrize("form", ["zip", "tar", "gztar"])
@pytest.mark.parametrize("inside", [".", "wrapper/1"])
def test_archives_are_unpacked_and_removed(tmp_path, form, inside):
    saved_model(tmp_path / "root" / inside)
    with open_source(shutil.make_archive(tmp_path / "model", form, tmp_path / "root")) as source:
        assert (source.folder / "variables/variables.index").is_file()
    assert not source.folder.exists()


def test_archives_cannot_reach_outside(tmp_path):
    outside = str(tmp_path / "outside")
    for name in (outside, "../outside", "a/../../outside", "..\\outside", "C:outside"):
        assert_refused(zipped(name), "outside the archive")
        assert_refused(tarred((name, tarfile.REGTYPE, b"")), "outside the archive")
    for kind in (tarfile.SYMTYPE, tarfile.LNKTYPE, tarfile.FIFOTYPE):
        assert_refused(tarred(("link", kind, outside)), "outside the archive")
    assert not list(tmp_path.iterdir())
    inside = tarred(("blob", tarfile.REGTYPE, BINARY), ("g.pb", tarfile.SYMTYPE, "blob"))
    assert_opens_as(inside, GRAPH)


def test_archives_that_grow_too_much(monkeypatch):
    monkeypatch.setattr(archives, "ALWAYS_ALLOWED_BYTES", 1 << 16)
    zeros = bytes(4 << 20)
    for packed in (gzip.compress(zeros), zipped("g.pb", zeros)):
        assert_refused(packed, "times its size", LimitError)


BROKEN = {
    "empty": b"",
    "empty but for": b"\n# nothing\n",
    "truncated, corrupt": BINARY[:-5],
    "Cannot unpack": gzip.compress(BINARY)[:-12],
    "Git LFS": b"version https://git-lfs.github.com/spec/v1\nsize 9\n",
    "TFLite": b"\x1c\0\0\0TFL3" + bytes(64),
    "Keras": b"\x89HDF\r\n\x1a\n" + bytes(64),
    "Keras model": zipped("model.weights.h5"),
    "ONNX": b"\x08\x07\x12\x07pytorch\x3a\x02\x12\x00\x42\x02\x10\x0d",
    "PyTorch": zipped("archive/data.pkl"),
    "pickle": b"\x80\x02\x8a\x0al\xfc\x9cF\xf9 j\xa8P\x19.",
    "chunked": zipped("saved_model.cpb"),
    "web page": b"\n<!DOCTYPE html>",
    "JSON": b'{"format": "graph-model"}',
    "line 2: no TensorFlow graph": TEXT.replace("node", "nod").encode(),
    "line 3: Expected": TEXT.replace("input:", "input").encode(),
    "line 2: .*DT_FLAOT": TEXT.replace("FLOAT", "FLAOT").encode(),
    "line 1: this is not valid text": TEXT.encode("latin-1"),
    "nested too deeply": b"node {" + b"attr { value { func { " * 10_000,
}


@pytest.mark.parametrize("complaint", BROKEN)
def test_broken_and_foreign_files(tmp_path, complaint):
    (tmp_path / "g.pb").write_bytes(BROKEN[complaint])
    assert_refused(tmp_path / "g.pb", rf"g\.pb.*{complaint}|{complaint}.*g\.pb")


def test_wrong_paths_and_objects(tmp_path):
    assert_refused(tmp_path, "is empty")
    for name in ("graph.pb", "other.pb"):
        (tmp_path / name).write_bytes(BINARY)
    assert_refused(tmp_path, "several graphs")
    assert_refused(tmp_path / "grahp.pb", "does not exist. Did you mean 'graph.pb'")
    assert_refused(GRAPH.node[0], "NodeDef is not a model", UsageError)


def test_text_never_loses_unknown_fields():
    graph = messages.new("GraphDef")
    graph.node.add().attr["a"].MergeFromString(b"\xf8\x07\x01")
    with pytest.raises(OutputError, match="would lose"):
        to_text("GraphDef", graph.SerializeToString())
