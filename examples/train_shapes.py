"""Train a small network to tell shapes apart, and export it as examples/shapes.

    python examples/train_shapes.py [FOLDER]

It needs TensorFlow. The pictures are drawn here, so nothing is downloaded.
"""

import sys
from pathlib import Path

import numpy as np
import tensorflow as tf

CLASSES = ("disc", "ring", "square", "frame", "cross")
SIDE = 20
WIDTHS = (8, 16, 32)
STEPS = 1500


def draw(count, seed):
    """Noisy grey pictures of one shape each, of any place, size and angle, and their labels."""
    random = np.random.default_rng(seed)

    def uniform(low, high):
        return random.uniform(low, high, (count, 1, 1))

    rows, columns = np.mgrid[:SIDE, :SIDE]
    y, x, angle, radius = (
        rows - uniform(7, 12),
        columns - uniform(7, 12),
        uniform(0, np.pi),
        uniform(4, 6.5),
    )
    u = abs(x * np.cos(angle) + y * np.sin(angle)) / radius
    v = abs(y * np.cos(angle) - x * np.sin(angle)) / radius
    round_, boxy = np.hypot(u, v), np.maximum(u, v)
    masks = np.stack(
        [
            round_ < 1,
            (round_ < 1) & (round_ > 0.6),
            boxy < 0.9,
            (boxy < 0.9) & (boxy > 0.55),
            (boxy < 1) & (np.minimum(u, v) < 0.25),
        ]
    )
    labels = random.integers(len(CLASSES), size=count)
    pictures = masks[labels, np.arange(count)] + random.normal(0, 0.25, (count, SIDE, SIDE))
    return pictures[..., None].astype(np.float32), labels


def he_normal(*shape):
    return tf.Variable(tf.random.normal(shape) * (2 / np.prod(shape[:-1])) ** 0.5)


class Block(tf.Module):
    """Convolution, batch norm, ReLU and pooling."""

    def __init__(self, inputs, outputs, name):
        super().__init__(name)
        self.filter = he_normal(3, 3, inputs, outputs)
        self.scale, self.offset = tf.Variable(tf.ones(outputs)), tf.Variable(tf.zeros(outputs))
        self.mean = tf.Variable(tf.zeros(outputs), trainable=False)
        self.variance = tf.Variable(tf.ones(outputs), trainable=False)

    @tf.Module.with_name_scope
    def __call__(self, x, training):
        x = tf.nn.conv2d(x, self.filter, 1, "SAME")
        known = (None, None) if training else (self.mean, self.variance)
        x, mean, variance = tf.compat.v1.nn.fused_batch_norm(
            x, self.scale, self.offset, *known, is_training=training
        )
        if training:
            self.mean.assign_add(0.02 * (mean - self.mean))
            self.variance.assign_add(0.02 * (variance - self.variance))
        return tf.nn.max_pool2d(tf.nn.relu(x), 2, 2, "SAME")


class Network(tf.Module):
    def __init__(self):
        super().__init__()
        sizes = zip((1, *WIDTHS), WIDTHS)
        self.blocks = [Block(*size, name=f"block{index}") for index, size in enumerate(sizes)]
        self.weights = he_normal(WIDTHS[-1], len(CLASSES))
        self.bias = tf.Variable(tf.zeros(len(CLASSES)))

    def logits(self, x, training):
        for block in self.blocks:
            x = block(x, training)
        x = tf.reduce_mean(x, (1, 2))
        x = tf.nn.dropout(x, 0.1) if training else tf.identity(x, "dropout")
        return tf.nn.bias_add(x @ self.weights, self.bias)

    @tf.function(
        input_signature=[tf.TensorSpec([None, SIDE, SIDE, 1], name="pictures")], autograph=False
    )
    def classify(self, pictures):
        return {"probabilities": tf.nn.softmax(self.logits(pictures, training=False))}


def train(network):
    variables = network.trainable_variables
    momenta = [tf.Variable(tf.zeros_like(variable)) for variable in variables]

    @tf.function(autograph=False)
    def step(pictures, labels, rate):
        with tf.GradientTape() as tape:
            logits = network.logits(pictures, training=True)
            loss = tf.reduce_mean(tf.nn.sparse_softmax_cross_entropy_with_logits(labels, logits))
        for variable, momentum, gradient in zip(variables, momenta, tape.gradient(loss, variables)):
            variable.assign_sub(rate * momentum.assign(0.9 * momentum + gradient))

    for index in range(STEPS):
        step(*draw(64, seed=[0, index]), tf.constant(0.1 * (1 - index / STEPS)))


def accuracy(folder):
    """The share of 5,000 new pictures that the SavedModel in this folder gets right."""
    pictures, labels = draw(5000, seed=1)
    model = tf.saved_model.load(str(folder))
    answers = model.signatures["serving_default"](pictures=tf.constant(pictures))
    return np.mean(np.argmax(answers["probabilities"], axis=1) == labels)


def main(folder):
    tf.random.set_seed(0)
    network = Network()
    train(network)
    tf.saved_model.save(network, str(folder), network.classify)
    print(f"Wrote {folder}. Accuracy on new pictures: {accuracy(folder):.1%}")


if __name__ == "__main__":
    main(sys.argv[1] if sys.argv[1:] else Path(__file__).with_name("shapes"))
