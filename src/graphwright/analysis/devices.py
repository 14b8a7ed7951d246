"""Where a node will run."""

import re

from graphwright.ir import Node

_DEVICE_TYPE = re.compile(r"(?:^|/)(?:device:(\w+)|(cpu|gpu)\b)", re.IGNORECASE)


def device_type(node: Node) -> str:
    """Such as "CPU" or "GPU", or "" if the node does not say."""
    found = _DEVICE_TYPE.search(node.device)
    return (found[1] or found[2]).upper() if found else ""
