"""Time and peak memory on a SavedModel whose weights are past protobuf's limit.

    python benchmarks/large.py [LAYERS]      default: 12, which is 3.2 GB

Every layer has a scale to fold, so every weight is computed again. It needs twice that on disk.
"""

import os
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import numpy as np

WIDTH = 8192
X = np.random.default_rng(0).standard_normal((2, WIDTH), np.float32)


def tensorflow():
    """Imported only in the steps that need it, so that its memory is not counted."""
    os.environ.setdefault("TF_CPP_MIN_LOG_LEVEL", "3")
    import tensorflow as tf

    return tf


def save(folder, layers):
    tf, model = tensorflow(), tensorflow().Module()
    shape, deviation = (WIDTH, WIDTH), WIDTH**-0.5
    model.weights = [tf.Variable(tf.random.normal(shape, 0, deviation)) for _ in range(int(layers))]

    @tf.function(input_signature=[tf.TensorSpec((None, WIDTH))])
    def serve(x):
        for weights in model.weights:
            x = tf.nn.relu(x @ weights * 1.5)
        return {"y": x}

    tf.saved_model.save(model, folder, serve)


def compare(*folders):
    models = (tensorflow().saved_model.load(folder) for folder in folders)
    before, after = (model.signatures["serving_default"](x=X)["y"].numpy() for model in models)
    print(f"The answers differ by {np.abs(after - before).max() / np.abs(before).max():.0e}.")


def run(*arguments):
    """The seconds and the peak bytes of a Python process."""
    start = time.perf_counter()
    process = subprocess.Popen([sys.executable, *arguments])
    _, status, usage = os.wait4(process.pid, 0)
    if status:
        sys.exit(f"{' '.join(map(str, arguments))} failed.")
    return time.perf_counter() - start, usage.ru_maxrss * (1 if sys.platform == "darwin" else 1024)


def main(layers="12"):
    with tempfile.TemporaryDirectory() as scratch:
        before, after = Path(scratch, "before"), Path(scratch, "after")
        run(__file__, "save", before, layers)
        seconds, peak = run("-m", "graphwright", "optimize", before, "-o", after, "--strict")
        size = int(layers) * WIDTH * WIDTH * 4
        print(f"{size / 1e9:.1f} GB: {seconds:.0f} s, and at most {peak / size:.2f} times that.")
        run(__file__, "compare", before, after)


if __name__ == "__main__":
    step = {"save": save, "compare": compare}.get(" ".join(sys.argv[1:2]))
    step(*sys.argv[2:]) if step else main(*sys.argv[1:])
