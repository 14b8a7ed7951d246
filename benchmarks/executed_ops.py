"""Op counts of a recurrent training graph: our L1 item beside the graph that TensorFlow executes.

    python benchmarks/executed_ops.py

TensorFlow runs one step with Grappler off and its own L1 optimizer and inliner on, and reports its
partition graphs.
"""

import os
from collections import Counter

os.environ.setdefault("TF_CPP_MIN_LOG_LEVEL", "3")
os.environ["TF_ENABLE_ONEDNN_OPTS"] = "0"  # it would rename and fuse ops

import numpy as np
import tensorflow.compat.v1 as tf
from tensorflow.python.framework import function

import graphwright

L1_WITH_INLINING = "prune,gradients,bodies,inline,fold,cse,controls,drop_identity"
LAYERS, STEPS, BATCH, UNITS, WORDS = 2, 50, 8, 32, 100
SHAPES = {"Shape", "ShapeN", "BroadcastGradientArgs", "ConcatOffset", "StridedSlice"}
PLUMBING = {"Const", "Identity", "NoOp", "Placeholder", "_Arg", "_Retval", "VariableV2"}


def build():
    """An unrolled LSTM language model. Its cell is a function, so it trains by SymbolicGradient."""

    @function.Defun(*[tf.float32] * 5)
    def cell(x, h, c, weights, bias):
        gates = tf.nn.bias_add(tf.matmul(tf.concat([x, h], 1), weights), bias)
        i, j, f, o = tf.split(gates, 4, 1)
        c = tf.sigmoid(f + 1.0) * c + tf.sigmoid(i) * tf.tanh(j)
        return tf.sigmoid(o) * tf.tanh(c), c

    def variable(*shape):
        return tf.Variable(tf.random_normal(shape, stddev=0.1), use_resource=False)

    words = tf.placeholder(tf.int32, [STEPS + 1, BATCH], name="words")
    sequence = tf.unstack(tf.gather(variable(WORDS, UNITS), words[:-1]))
    for _ in range(LAYERS):
        weights, bias = variable(2 * UNITS, 4 * UNITS), variable(4 * UNITS)
        h = c = tf.zeros([BATCH, UNITS])
        for step, x in enumerate(sequence):
            h, c = cell(x, h, c, weights, bias)
            sequence[step] = h
    logits = tf.matmul(tf.concat(sequence, 0), variable(UNITS, WORDS))
    loss = tf.losses.sparse_softmax_cross_entropy(tf.reshape(words[1:], [-1]), logits)
    return tf.train.GradientDescentOptimizer(0.1).minimize(loss, name="train")


def executed(train_op):
    config = tf.ConfigProto()
    config.graph_options.rewrite_options.disable_meta_optimizer = True
    config.graph_options.optimizer_options.opt_level = tf.OptimizerOptions.L1
    config.graph_options.optimizer_options.do_function_inlining = True
    trace, feeds = tf.RunMetadata(), {"words:0": np.zeros([STEPS + 1, BATCH], np.int32)}
    with tf.Session(config=config) as session:
        session.run(tf.global_variables_initializer())
        session.run(train_op, feeds, tf.RunOptions(output_partition_graphs=True), trace)
    return Counter(node.op for graph in trace.partition_graphs for node in graph.node)


def main():
    tf.logging.set_verbosity(tf.logging.ERROR)
    with tf.Graph().as_default() as graph:
        train_op = build()
        model = graph.as_graph_def()
        theirs = executed(train_op)
    choices = {"passes": L1_WITH_INLINING}, {"passes": L1_WITH_INLINING, "skip": "cse"}, {}
    results = [graphwright.optimize(model, outputs="train", strict=True, **c) for c in choices]
    columns = theirs, *(result.after.ops for result in results)
    compute = sorted(set().union(*columns) - PLUMBING - SHAPES, key=lambda op: (-theirs[op], op))
    common = [op for op in compute if max(counts[op] for counts in columns) >= STEPS]
    rows = {op: [op] for op in common} | {
        "Other compute ops": set(compute) - set(common),
        "**All compute ops**": compute,
        "Shape arithmetic": SHAPES,
        "Constants, identities, inputs, variables": PLUMBING,
    }
    print("| Op | TensorFlow executes | L1 item | L1 item without `cse` | All passes |")
    print("|---|--:|--:|--:|--:|")
    for label, ops in rows.items():
        totals = [str(sum(counts[op] for op in ops)) for counts in columns]
        print(f"| {label} | {' | '.join(totals)} |")


if __name__ == "__main__":
    main()
