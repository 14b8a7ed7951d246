"""Checksums, and the one way in which a damaged checkpoint is reported."""

from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

import google_crc32c
import numpy as np
from google.protobuf.message import DecodeError

from graphwright.errors import ModelError
from graphwright.formats.wire import Buffer


def extend_crc(crc: int, data: Buffer) -> int:
    # Older releases of the library refuse a memoryview, but all take an array over one.
    return google_crc32c.extend(crc, np.frombuffer(data, np.uint8))


def masked(crc: int) -> bytes:
    """A CRC as it is stored."""
    return (((crc >> 15 | crc << 17) + 0xA282EAD8) & 0xFFFFFFFF).to_bytes(4, "little")


@contextmanager
def reading(path: Path) -> Iterator[None]:
    """Turn the parsers' DecodeError, and the system's errors, into a message about this file."""
    try:
        yield
    except (DecodeError, UnicodeDecodeError) as error:
        raise ModelError(
            f"The checkpoint file {path} is truncated or corrupt: {error}. "
            "Copy or download it again."
        ) from error
    except FileNotFoundError as error:
        raise ModelError(
            f"The checkpoint file {path} is missing. Copy it from where the model came from."
        ) from error
    except OSError as error:
        raise ModelError(f"Cannot read the checkpoint file {path}: {error.strerror}.") from error
