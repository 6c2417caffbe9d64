"""Builds GGUF files byte by byte, so that a test can break any rule of the format."""

import struct

UINT32, STRING, ARRAY = 4, 8, 9


def string(text: str | bytes) -> bytes:
    data = text.encode() if isinstance(text, str) else text
    return struct.pack("<Q", len(data)) + data


def key(name: str, kind: int, value: bytes) -> bytes:
    return string(name) + struct.pack("<I", kind) + value


def integer_key(name: str, value: int) -> bytes:
    return key(name, UINT32, struct.pack("<I", value))


def array_key(name: str, kind: int, count: int, items: bytes = b"") -> bytes:
    return key(name, ARRAY, struct.pack("<IQ", kind, count) + items)


def tensor(name: str = "weight", dimensions: tuple[int, ...] = (8,), kind: int = 0, offset: int = 0) -> bytes:
    return string(name) + struct.pack(f"<I{len(dimensions)}QIQ", len(dimensions), *dimensions, kind, offset)


def gguf_bytes(keys=(), tensors=(), version: int = 3) -> bytes:
    """A header, followed by enough zeros for a few small tensors."""
    counts = struct.pack("<IQQ", version, len(tensors), len(keys))
    return b"GGUF" + counts + b"".join([*keys, *tensors]) + bytes(256)
