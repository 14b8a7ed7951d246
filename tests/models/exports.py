"""Small models in each of TensorFlow's formats, and each of its ways to load one."""

import ctypes
from contextlib import contextmanager
from functools import cache
from pathlib import Path

import numpy as np
import tensorflow as tf2
import tensorflow.compat.v1 as tf
from google.protobuf import text_format
from oracle import noise, session

X = noise(2, 3)


def placeholder(name="x", shape=(None, 3), dtype=tf.float32):
    return tf.placeholder(dtype, shape, name=name)


def variable(name, value, resource=False):
    return tf.get_variable(name, initializer=value, use_resource=resource)


def dense(resource=False):
    x = placeholder()
    weights, bias = variable("w", noise(3, 4), resource), variable("b", noise(4), resource)
    return {"serving_default": ({"x": x}, {"y": tf.tanh(x @ weights + bias, name="y")})}


def counter(resource=False):
    """Its saved value, 10, is not its initial one."""
    x, count = placeholder(), variable("count", 0.0, resource)
    tf.add_to_collection("training", count.assign(10.0))
    y = tf.multiply(x * variable("w", noise(3), resource), count.assign_add(1.0), name="y")
    return {"serving_default": ({"x": x}, {"y": y})}


@contextmanager
def trained(make):
    """A session on the graph that `make` builds, and its signatures."""
    with tf.Graph().as_default() as graph:
        signatures = make()
        with session(graph) as running:
            running.run(tf.global_variables_initializer())
            running.run(tf.get_collection("training"))
            yield running, signatures


def save_v1(path, make, tags=("serve",)):
    with trained(make) as (running, signatures):
        builder = tf.saved_model.Builder(str(path))
        builder.add_meta_graph_and_variables(
            running,
            tags,
            {key: tf.saved_model.predict_signature_def(*ends) for key, ends in signatures.items()},
            assets_collection=tf.get_collection(tf.GraphKeys.ASSET_FILEPATHS),
            main_op=tf.tables_initializer(),
        )
        builder.save()
    return path


def save_meta(path, make):
    with trained(make) as (running, _):
        tf.train.Saver().save(running, str(path.with_suffix("")), write_state=False)
    return path


def save_frozen(path, make):
    with trained(make) as (running, _):
        graph = tf.graph_util.convert_variables_to_constants(running, running.graph_def, ["y"])
    tf.io.write_graph(graph, str(path.parent), path.name, as_text=path.suffix == ".pbtxt")
    return path


def save_v2(path, function, spec, **state):
    """`function(module, x)` becomes the default signature of a module that holds `state`."""
    module = tf2.Module()
    for name, value in state.items():
        setattr(module, name, value)
    module.serve = tf2.function(lambda x: {"y": function(module, x)}, [spec], autograph=False)
    tf2.saved_model.save(module, str(path), {"serving_default": module.serve})
    return path


def read(path, message):
    if path.suffix == ".pbtxt":
        return text_format.Parse(path.read_text(), message)
    return type(message).FromString(path.read_bytes())


def run_file(path, feeds, fetch="y:0", times=1):
    """Load a GraphDef, a MetaGraphDef or a SavedModel, and run it by tensor names."""
    with tf.Graph().as_default() as graph, session(graph) as running:
        if path.is_dir():
            tf.saved_model.loader.load(running, ["serve"], str(path))
        elif path.suffix == ".meta":
            if saver := tf.train.import_meta_graph(str(path)):
                saver.restore(running, str(path.with_suffix("")))
            running.run(tf.tables_initializer())
        else:
            tf.import_graph_def(read(path, tf.GraphDef()), name="")
        return [running.run(fetch, feeds) for _ in range(times)]


# Each loader runs a signature with one input, "x", twice, and returns its output "y".


def v1_loader(path, x, key="serving_default"):
    with tf.Graph().as_default() as graph, session(graph) as running:
        signature = tf.saved_model.loader.load(running, ["serve"], str(path)).signature_def[key]
        feeds = {signature.inputs["x"].name: x}
        return [running.run(signature.outputs["y"].name, feeds) for _ in range(2)]


def v2_loader(path, x, key="serving_default"):
    loaded = tf2.saved_model.load(str(path))
    return [loaded.signatures[key](x=tf2.constant(x))["y"].numpy() for _ in range(2)]


class _Output(ctypes.Structure):
    _fields_ = (("operation", ctypes.c_void_p), ("index", ctypes.c_int))


class _Buffer(ctypes.Structure):
    _fields_ = (("data", ctypes.c_void_p), ("length", ctypes.c_size_t), ("free", ctypes.c_void_p))


@cache
def _library():
    return ctypes.CDLL(str(min(Path(tf2.sysconfig.get_lib()).glob("libtensorflow_cc.*"))))


def _c(name, *arguments, returns=ctypes.c_void_p):
    function = getattr(_library(), f"TF_{name}")
    function.restype = returns
    result = function(*arguments)
    return ctypes.c_void_p(result) if returns is ctypes.c_void_p else result


def cc_loader(path, x, key="serving_default"):
    """The loader of TensorFlow Serving, through the C API. Numeric tensors only."""
    status, graph, meta = _c("NewStatus"), _c("NewGraph"), _c("NewBuffer")

    def checked(name, *arguments):
        result = _c(name, *arguments, status)
        message = _c("Message", status, returns=ctypes.c_char_p)
        assert _c("GetCode", status, returns=ctypes.c_int) == 0, message
        return result

    def output(info):
        name, index = info.name.split(":")
        return ctypes.byref(_Output(_c("GraphOperationByName", graph, name.encode()), int(index)))

    options, tags = _c("NewSessionOptions"), (ctypes.c_char_p * 1)(b"serve")
    running = checked("LoadSessionFromSavedModel", options, None, bytes(path), tags, 1, graph, meta)
    buffer = ctypes.cast(meta, ctypes.POINTER(_Buffer)).contents
    signature = tf.MetaGraphDef.FromString(
        ctypes.string_at(buffer.data, buffer.length)
    ).signature_def[key]
    sizes, code = (ctypes.c_int64 * x.ndim)(*x.shape), tf.as_dtype(x.dtype).as_datatype_enum
    fed = _c("AllocateTensor", code, sizes, x.ndim, ctypes.c_size_t(x.nbytes))
    ctypes.memmove(_c("TensorData", fed), x.tobytes(), x.nbytes)
    results = []
    for _ in range(2):
        y = ctypes.c_void_p()
        feed = output(signature.inputs["x"]), ctypes.byref(fed), 1
        fetch = output(signature.outputs["y"]), ctypes.byref(y), 1
        checked("SessionRun", running, None, *feed, *fetch, None, 0, None)
        rank = _c("NumDims", y, returns=ctypes.c_int)
        shape = [_c("Dim", y, axis, returns=ctypes.c_int64) for axis in range(rank)]
        data = ctypes.string_at(
            _c("TensorData", y), _c("TensorByteSize", y, returns=ctypes.c_size_t)
        )
        dtype = tf.as_dtype(_c("TensorType", y, returns=ctypes.c_int)).as_numpy_dtype
        results.append(np.frombuffer(data, dtype).reshape(shape))
    checked("DeleteSession", running)
    return results


LOADERS = (v1_loader, v2_loader, cc_loader)
