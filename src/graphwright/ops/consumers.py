"""Which ops each consumer takes. scripts/derive_consumers.py writes the table."""

import json
from functools import cache
from pathlib import Path

from graphwright.ir import Node
from graphwright.ops.signatures import xla_op_names

CONSUMERS = {"xla": "XLA", "tflite": "The TFLite converter", "onnx": "tf2onnx"}

# Each has a handler or a kernel, which fails on all but a few uses.
_UNRELIABLE = {
    "xla": {"TensorListScatterV2", "TensorListScatterIntoExistingList", "Switch", "Merge"},
    "tflite": {"NonMaxSuppressionV3"},  # it pads the result with zeros
    "onnx": {"TensorListLength", "TensorListResize"},
}


@cache
def supported_ops(target: str) -> frozenset[str]:
    table = json.loads(Path(__file__).with_name("consumers.json").read_text())
    own = xla_op_names() if target == "xla" else table[target]
    return frozenset([*table["all"], *own]) - _UNRELIABLE[target]


def lacks(target: str, op: str) -> bool:
    return target in CONSUMERS and op not in supported_ops(target)


def is_supported(node: Node, target: str) -> bool:
    own = node.op.startswith("#") or node.op in node.graph.module.library
    return own or not lacks(target, node.op)
