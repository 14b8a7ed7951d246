"""TensorFlow's protobuf messages, in a private pool so that TensorFlow can load beside us."""

from functools import cache
from pathlib import Path
from typing import Any

from google.protobuf import descriptor_pb2, descriptor_pool, message_factory


def _load_pool() -> descriptor_pool.DescriptorPool:
    pool = descriptor_pool.DescriptorPool()
    encoded = Path(__file__).with_name("descriptors.bin").read_bytes()
    for file in descriptor_pb2.FileDescriptorSet.FromString(encoded).file:
        pool.AddSerializedFile(file.SerializeToString())
    return pool


POOL = _load_pool()


@cache
def message_class(name: str) -> Any:
    """The class of a message such as "GraphDef"."""
    return message_factory.GetMessageClass(POOL.FindMessageTypeByName(f"tensorflow.{name}"))


def new(name: str, /, **fields: Any) -> Any:
    return message_class(name)(**fields)


def parse(name: str, encoded: bytes | memoryview) -> Any:
    """Raises google.protobuf.message.DecodeError."""
    return message_class(name).FromString(bytes(encoded))
