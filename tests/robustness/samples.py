"""Small models that between them give every default pass some work."""

from dataclasses import dataclass
from pathlib import Path

import numpy as np
from controlflow.programs import Program
from functions.sketches import defun, gradient_of, traced
from oracle import build, noise, session, tf


@dataclass
class Sample:
    path: Path
    outputs: list
    runs: list

    @property
    def names(self):
        return {"inputs": list(self.runs[0]), "outputs": self.outputs}


def loop_with_gradients(sketch):
    rows = sketch.feed(noise(2, 3), noise(4, 3), shape=[None, 3])
    states = tf.scan(lambda state, row: tf.tanh(state * row + 1), rows, tf.ones(3))
    return [states, *tf.gradients(states, rows)]


def conditionals(sketch):
    x, flag = sketch.feed(noise(3)), sketch.feed(True, False, dtype=bool)

    def inner():
        return tf.cond(tf.constant(False), lambda: x + 1, lambda: x * 1 * 3)

    return [tf.cond(flag, inner, lambda: tf.negative(-x))]


def effects(sketch):
    return Program(sketch, seed=2, effects=True, references=False).outputs(depth=1)


def calls(sketch):
    x = sketch.feed(noise(3))
    cube = defun("Cube", tf.float32)(lambda x: x * x * x)
    scale = traced(lambda x, factor: x * (factor + 1), _noinline=True)
    results = [cube(x), scale(x, tf.constant(2.0)), scale(-x, tf.constant(2.0))]
    return [*results, *gradient_of("Cube", [x, results[1]], [tf.float32])]


def layers(sketch):
    x = sketch.feed(noise(2, 5, 4), shape=[None, 5, 4])
    moved = tf.transpose(tf.exp(tf.transpose(x, [0, 2, 1])) * 0.5, [0, 2, 1])
    weights = [
        tf.get_variable(f"w{i}", initializer=noise(4, 4, seed=i), use_resource=bool(i % 2))
        for i in range(4)
    ]
    rows = tf.reshape(moved, [-1, 4])
    heads = [tf.nn.bias_add(rows @ matrix, noise(4)) * np.float32(2) for matrix in weights[:3]]
    return [tf.tanh(heads[0]) * heads[1] * heads[2] @ weights[3]]


MAKERS = {
    "v1 loop": (loop_with_gradients, False),
    "v2 loop": (loop_with_gradients, True),
    "v1 conditionals": (conditionals, False),
    "v2 conditionals": (conditionals, True),
    "effects": (effects, False),
    "calls": (calls, False),
    "layers": (layers, False),
}


def save(name, folder):
    """Write a sample as a MetaGraph, with a checkpoint if it has variables."""
    make, is_v2 = MAKERS[name]
    path = folder / "sample.meta"

    def make_and_save(sketch):
        outputs = make(sketch)
        if tf.global_variables():
            with session() as running:
                running.run(tf.global_variables_initializer())
                tf.train.Saver().save(running, str(path.with_suffix("")), write_state=False)
        else:
            tf.train.export_meta_graph(str(path))
        return outputs

    _, outputs, sketch = build(make_and_save, is_v2)
    return Sample(path, outputs, sketch.runs)


def answers(sample, path):
    with tf.Graph().as_default(), session() as running:
        saver = tf.train.import_meta_graph(str(path))
        if path.with_suffix(".index").exists():
            saver.restore(running, str(path.with_suffix("")))
        return [running.run(sample.outputs, feeds) for feeds in sample.runs]
