"""Graphwright beside freezing plus Grappler, on TF2 SavedModels with float inputs.

    python benchmarks/example.py [SAVED_MODEL ...]      default: examples/shapes

Each optimizer runs as a process of its own. The results are timed in turn, with Grappler on.
"""

import os
import statistics
import subprocess
import sys
import tempfile
import time
from pathlib import Path

os.environ.setdefault("TF_CPP_MIN_LOG_LEVEL", "3")

import numpy as np
import tensorflow as tf
from tensorflow.python.framework.convert_to_constants import convert_variables_to_constants_v2
from tensorflow.python.grappler import tf_optimizer

v1 = tf.compat.v1
SIGNATURE = "serving_default"
ROUNDS = 300


def freeze_and_grapple(model, out):
    loaded = tf.saved_model.load(model)
    function = loaded.signatures[SIGNATURE]
    frozen = convert_variables_to_constants_v2(function, lower_control_flow=False)
    meta = v1.train.export_meta_graph(graph_def=frozen.graph.as_graph_def(), graph=frozen.graph)
    meta.collection_def["train_op"].node_list.value.extend(t.name for t in frozen.outputs)
    config = v1.ConfigProto()
    config.graph_options.rewrite_options.remapping = config.graph_options.rewrite_options.OFF
    with tf.Graph().as_default() as graph, v1.Session() as session:
        tf.import_graph_def(tf_optimizer.OptimizeGraph(config, meta), name="")
        inputs, outputs = (
            {key: graph.get_tensor_by_name(t.name) for key, t in zip(sorted(keys), tensors)}
            for keys, tensors in (
                (function.structured_input_signature[1], frozen.inputs),
                (function.structured_outputs, frozen.outputs),
            )
        )
        v1.saved_model.simple_save(session, out, inputs, outputs)


def load(model):
    """A function that runs the model once on seeded inputs."""
    session = v1.Session(graph=tf.Graph())
    with session.graph.as_default():
        signature = v1.saved_model.load(session, ["serve"], str(model)).signature_def[SIGNATURE]
    random, feeds = np.random.default_rng(0), {}
    for _, info in sorted(signature.inputs.items()):
        feeds[info.name] = random.random([max(dim.size, 1) for dim in info.tensor_shape.dim])
    outputs = [info.name for _, info in sorted(signature.outputs.items())]
    return lambda: session.run(outputs, feeds)


def compare(model, scratch):
    commands = {
        "Graphwright": [sys.executable, "-m", "graphwright", "optimize", model, "-o"],
        "Grappler": [sys.executable, __file__, "--peer", model],
    }
    runs, seconds = {"original": load(model)}, {}
    for name, command in commands.items():
        start = time.perf_counter()
        subprocess.run([*command, scratch / name], check=True, capture_output=True)
        seconds[name] = time.perf_counter() - start
        runs[name] = load(scratch / name)
    samples = {name: [] for name in runs}
    for _ in range(ROUNDS):
        for name, run in runs.items():
            start = time.perf_counter()
            run()
            samples[name].append(time.perf_counter() - start)
    print(model)
    for name in commands:
        latency = statistics.median(samples[name]) / statistics.median(samples["original"])
        error = max(np.abs(a - b).max() for a, b in zip(runs[name](), runs["original"]()))
        print(
            f"  {name:12} took {seconds[name] / seconds['Grappler']:.2f} of Grappler's time; "
            f"latency {latency:.2f} of the original's; largest difference {error:.1e}"
        )


if __name__ == "__main__":
    if sys.argv[1:2] == ["--peer"]:
        freeze_and_grapple(*sys.argv[2:])
        sys.exit()
    for path in sys.argv[1:] or [str(Path(__file__).parents[1] / "examples" / "shapes")]:
        with tempfile.TemporaryDirectory() as folder:
            compare(path, Path(folder))
