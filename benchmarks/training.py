"""Train corpus models before and after optimizing, and compare their outputs and variables.

    python benchmarks/training.py CASE_FOLDER ... [--math exact]

A folder holds a model, feeds.npz, and a case.json that lists `train_ops`; others are skipped.
Random ops get seeds first. Each model is saved and restored in a new session halfway.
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
    """The watched tensors before each step."""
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
    return [np.array(series, np.float64) for series in zip(*history)]


def trained_variables(scratch):
    """For each model, the first and last value of each variable that the optimized one has."""
    start, *ends = (
        tf.train.load_checkpoint(str(scratch / name))
        for name in ("before", "before-trained", "after-trained")
    )
    keys = sorted(ends[1].get_variable_to_shape_map())
    for end in ends:
        yield [np.float64([start.get_tensor(key), end.get_tensor(key)]) for key in keys]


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
    before, after = (
        train(scratch / name, feeds, watched, case["train_ops"]) for name in ("before", "after")
    )
    for series, trained in zip((before, after), trained_variables(scratch)):
        series += trained
    scales = [np.abs(series).max() or 1 for series in before]
    moved = max(np.abs(old[-1] - old[0]).max() / scale for old, scale in zip(before, scales))
    error = np.max([np.abs(new - old).max() / s for old, new, s in zip(before, after, scales)])
    return result.before.ops.total(), result.after.ops.total(), moved, error


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folders", nargs="+", type=Path)
    parser.add_argument("--math", default="safe")
    given = parser.parse_args()
    tf.logging.set_verbosity(tf.logging.ERROR)
    print("| Model | Nodes | Optimized | Training moves them by | Largest difference |")
    print("|---|--:|--:|--:|--:|")
    failed = False
    for folder in given.folders:
        case = json.loads((folder / "case.json").read_text())
        if not case.get("train_ops"):
            continue
        try:
            with tempfile.TemporaryDirectory() as scratch:
                before, after, moved, error = measure(folder, case, given.math, Path(scratch))
            print(f"| {folder.name} | {before} | {after} | {moved:.0e} | {error:.0e} |", flush=True)
            failed |= not error <= TOLERANCE
        except (tf.errors.OpError, graphwright.GraphwrightError, ValueError) as error:
            print(f"| {folder.name} | failed: {' '.join(str(error).split())[:300]} |", flush=True)
            failed = True
    return int(failed)


if __name__ == "__main__":
    sys.exit(main())
