"""Where a node will run."""

import re

from graphwright.ir import Node

_DEVICE_TYPE = re.compile(r"(?:^|/)(?:device:(\w+)|(cpu|gpu)\b)", re.IGNORECASE)


def device_type(node: Node) -> str:
    """Such as "CPU" or "GPU", or "" if the node does not say."""
    found = _DEVICE_TYPE.search(node.device)
    return (found[1] or found[2]).upper() if found else ""


def is_on_cpu(*nodes: Node) -> bool:
    """Whether all of them may run on one CPU."""
    placed = {node.device: node for node in nodes if node.device}
    return len(placed) <= 1 and all(device_type(node) == "CPU" for node in placed.values())
