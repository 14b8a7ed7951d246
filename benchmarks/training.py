"""Train corpus models before and after optimizing, and compare their outputs and variables.

    python benchmarks/training.py CASE_FOLDER ... [--math exact]

A folder holds a model, feeds.npz, and a case.json that lists `train_ops`; others are skipped.
Random ops get seeds first. Each model is saved and restored in a new session halfway. The
exit status is 1 if a model differs although its original repeats its own results.
"""

import argparse
import json
import os
import sys
import tempfile
import zlib
from pathlib import Path

os.environ.setdefault("TF_CPP_MIN_LOG_LEVEL", "3")

import numpy as np
import tensorflow.compat.v1 as tf
from tensorflow.python.saved_model import loader_impl

import graphwright

STEPS = 20
TOLERANCE = 1e-3
"""Of the largest magnitude that an output or a variable reaches."""


def new_session():
    config = tf.ConfigProto(allow_soft_placement=True)
    config.graph_options.rewrite_options.disable_meta_optimizer = True
    config.graph_options.optimizer_options.opt_level = tf.OptimizerOptions.L0
    return tf.Session(graph=tf.Graph(), config=config)


def read_case(folder, case):
    """The MetaGraph, its checkpoint if it has one, the feeds, and the tensors to watch."""
    path, feeds = folder / case["path"], dict(np.load(folder / "feeds.npz"))
    if case["format"] == "metagraph":
        checkpoint = case.get("checkpoint") and folder / case["checkpoint"]
        return tf.MetaGraphDef.FromString(path.read_bytes()), checkpoint, feeds, case["outputs"]
    meta = loader_impl.SavedModelLoader(str(path)).get_meta_graph_def_from_tags(case["tags"])
    signature = meta.signature_def[case["signature"]]
    feeds = {signature.inputs[key].name: value for key, value in feeds.items()}
    watched = [signature.outputs[key].name for key in case["outputs"]]
    return meta, path / "variables" / "variables", feeds, watched


def write_start(meta, checkpoint, prefix):
    """Write the model that both runs start from. Without weights, its initializers give them."""
    for node in meta.graph_def.node:
        if node.op == "FusedBatchNormGrad":
            node.attr.pop("_output_shapes", None)  # old hints that TensorFlow 2 rejects
        if "seed" in node.attr or node.op.startswith(("Random", "TruncatedNormal")):
            node.attr["seed"].i = 1 + zlib.crc32(node.name.encode())
    with new_session() as session:
        saver = tf.train.import_meta_graph(meta, clear_devices=True)
        if checkpoint:
            saver.restore(session, str(checkpoint))
        else:
            session.run(tf.global_variables_initializer())
        saver.save(session, str(prefix), write_state=False)


def bypass_iterators(feeds, meta):
    """Where some of an iterator's outputs are fed, its labels must be too."""
    longest = max((value.shape for value in feeds.values()), key=len)
    for node in meta.graph_def.node:
        if node.op == "IteratorGetNext" and f"{node.name}:0" in feeds:
            for port, dtype in enumerate(node.attr["output_types"].list.type):
                labels = np.ones(longest, tf.as_dtype(dtype).as_numpy_dtype)
                feeds.setdefault(f"{node.name}:{port}", labels)


def complete(feeds, meta, needed):
    """Add what only training needs: small rates, and random labels."""
    random, batch = np.random.default_rng(0), next(len(v) for v in feeds.values() if v.ndim)
    longest = max((value.shape for value in feeds.values()), key=len)
    for node in meta.graph_def.node:
        if (name := f"{node.name}:0") in needed and name not in feeds and node.op == "Placeholder":
            shape, dtype = tf.TensorShape(node.attr["shape"].shape), node.attr["dtype"].type
            sizes = shape.as_list() if shape.rank else []
            sizes = [n or (longest[axis] if axis else batch) for axis, n in enumerate(sizes)]
            value = random.uniform(size=sizes) if sizes else np.array(1e-4)
            feeds[name] = value.astype(tf.as_dtype(dtype).as_numpy_dtype)


def train(prefix, feeds, watched, train_ops):
    """By name, the watched tensors before each step, and the variables after the last."""
    history, checkpoint = [], str(prefix)
    for _ in range(2):
        with new_session() as session:
            saver = tf.train.import_meta_graph(f"{prefix}.meta")
            saver.restore(session, checkpoint)
            for _ in range(STEPS // 2):
                history.append(session.run(watched, feeds))
                for train_op in train_ops:
                    session.run(train_op, feeds)
            checkpoint = saver.save(session, f"{prefix}-trained", write_meta_graph=False)
    found = {name: np.float64(series) for name, series in zip(watched, zip(*history))}
    for key, _ in tf.train.list_variables(checkpoint):
        found[key] = np.float64(tf.train.load_variable(checkpoint, key))
    return found


def difference(expected, actual):
    """The largest error in any tensor, as a fraction of its largest magnitude."""
    pairs = [(expected[name], series) for name, series in actual.items()]
    return np.max([np.abs(new - old).max() / (np.abs(old).max() or 1) for old, new in pairs])


def measure(folder, case, math, scratch):
    meta, checkpoint, feeds, watched = read_case(folder, case)
    write_start(meta, checkpoint, scratch / "before")
    bypass_iterators(feeds, meta)
    result = graphwright.optimize(
        scratch / "before.meta",
        scratch / "after.meta",
        inputs=list(feeds),
        outputs=watched + case["train_ops"],
        math=math,
        strict=True,
    )
    complete(feeds, meta, result.inputs)
    run = feeds, watched, case["train_ops"]
    expected = train(scratch / "before", *run)
    error = difference(expected, train(scratch / "after", *run))
    # A graph that updates a reference variable while it is still being read races with itself.
    noise = difference(expected, train(scratch / "before", *run)) if error else 0
    return result.before.ops.total(), result.after.ops.total(), error, noise


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folders", nargs="+", type=Path)
    parser.add_argument("--math", default="safe")
    given = parser.parse_args()
    tf.logging.set_verbosity(tf.logging.ERROR)
    print("| Model | Nodes | Optimized | Largest difference | Original against itself |")
    print("|---|--:|--:|--:|--:|")
    failed = False
    for folder in given.folders:
        case = json.loads((folder / "case.json").read_text())
        if not case.get("train_ops"):
            continue
        try:
            with tempfile.TemporaryDirectory() as scratch:
                before, after, error, noise = measure(folder, case, given.math, Path(scratch))
            figures = f"{error:.0e} | {noise:.0e}" if error else "0 |"
            print(f"| {folder.name} | {before} | {after} | {figures} |", flush=True)
            failed |= not (error <= TOLERANCE or noise > TOLERANCE)
        except (tf.errors.OpError, graphwright.GraphwrightError, ValueError) as error:
            print(f"| {folder.name} | failed: {' '.join(str(error).split())[:300]} |", flush=True)
            failed = True
    return int(failed)


if __name__ == "__main__":
    sys.exit(main())
