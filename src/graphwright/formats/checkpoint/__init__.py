"""Checkpoints: V2 tensor bundles, read and written, and the older V1 files, read."""

from graphwright.formats.checkpoint.contents import Checkpoint
from graphwright.formats.checkpoint.opening import find_checkpoint, open_checkpoint
from graphwright.formats.checkpoint.writer import copy_checkpoint, write_checkpoint

__all__ = [
    "Checkpoint",
    "copy_checkpoint",
    "find_checkpoint",
    "open_checkpoint",
    "write_checkpoint",
]
