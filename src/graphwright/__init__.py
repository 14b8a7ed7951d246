"""Graphwright: a standalone optimizer for TensorFlow graphs.

The names in `__all__` are the public interface. Everything else may change in any release.
"""

from graphwright.api import Result, optimize
from graphwright.errors import (
    GraphwrightError,
    LimitError,
    ModelError,
    NotFoundError,
    OutputError,
    PassError,
    UsageError,
)

__all__ = [
    "GraphwrightError",
    "LimitError",
    "ModelError",
    "NotFoundError",
    "OutputError",
    "PassError",
    "Result",
    "UsageError",
    "optimize",
]
