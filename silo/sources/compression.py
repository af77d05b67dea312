"""gzip, zstd, bz2 and xz as streams of bounded blocks.

The standard library's file classes end in silence at a damaged second stream, so the loop is ours.
"""

import bz2
import lzma
import re
from typing import Any

from silo.errors import InputError
from silo.files.reading import BLOCK_BYTES
from silo.lazy import zstd_module
from silo.phrases import MIB, NO_LIMIT, size_text
from silo.resources.limits import require_memory
from silo.sources.base import ByteStream

SUFFIXES = {".gz": "gzip", ".zst": "zstd", ".zstd": "zstd", ".bz2": "bz2", ".xz": "xz"}

_WINDOW_STEP = 8 * MIB
_MAGIC = {
    "gzip": rb"\x1f\x8b\x08",
    "zstd": rb"\x28\xb5\x2f\xfd|[\x50-\x5f]\x2a\x4d\x18",
    "bz2": rb"BZh[1-9](1AY&SY|\x17rE8P\x90)",
    "xz": rb"\xfd7zXZ\x00",
}


def compression_of(head: bytes) -> str | None:
    return next((kind for kind, magic in _MAGIC.items() if re.match(magic, head)), None)


def window_bytes(kind: str, head: bytes) -> int:
    """Gives the memory that decompressing takes, by the stream's header."""
    if kind == "zstd" and head.startswith(b"\x28\xb5") and len(head) > 5:
        if not head[4] & 0x20:
            return (8 + (head[5] & 7)) << (7 + (head[5] >> 3))
        # A single segment: the window is the content, whose size follows the dictionary's id.
        start = 5 + (0, 1, 2, 4)[head[4] & 3]
        return int.from_bytes(head[start : start + (1 << (head[4] >> 6))], "little") + 256
    if kind == "xz":
        for limit in (MIB + (MIB << power) for power in range(12)):
            try:
                lzma.LZMADecompressor(memlimit=limit).decompress(head[:1024], 1)
                return limit
            except lzma.LZMAError:
                continue
    return {"bz2": 4 * MIB, "zstd": 8 * MIB}.get(kind, 0)


def decompress(blocks: ByteStream, kind: str, name: str, window: int) -> ByteStream:
    """Decompresses one or several joined streams. The plan allows for `window`, which is the first stream's."""
    stream: Any = None
    head, made, allowed = b"", 0, 0
    for data in blocks:
        while data or (stream is not None and not stream.needs_input):
            if stream is None:
                if not (data := data.lstrip(b"\0")):  # Padding after a stream is allowed.
                    break
                stream, head, made, allowed = _decompressor(kind), b"", 0, window + _WINDOW_STEP
            head += data[: max(0, 1024 - len(head))]
            try:
                block, data = stream.decompress(data, BLOCK_BYTES), b""
            except Exception as error:  # Each library has its own.
                raise InputError(f"{name}: the {kind} data is damaged ({error}). Fetch it again.") from error
            # A window takes memory only as it fills, so a larger one than the first is checked as it does.
            if (made := made + len(block)) > allowed:
                own = window_bytes(kind, head)
                allowed = allowed + _WINDOW_STEP if own > made else NO_LIMIT
                if own > made:
                    require_memory(2 * _WINDOW_STEP, f"{name}: a later {kind} window of {size_text(own)}", own)
            if block:
                yield block
            if stream.eof:
                data, stream = stream.unused_data, None
    if stream is not None:
        raise InputError(f"{name}: the {kind} data has no end marker, so the file is cut off. Fetch it again.")


def _decompressor(kind: str) -> Any:
    if kind == "zstd":
        zstd = zstd_module()
        return zstd.ZstdDecompressor(options={zstd.DecompressionParameter.window_log_max: 31})
    return {"gzip": _Gzip, "bz2": bz2.BZ2Decompressor, "xz": lzma.LZMADecompressor}[kind]()


class _Gzip:
    """zlib's decompressor with the interface of the others."""

    def __init__(self) -> None:
        # Nearly twice as fast as zlib. ISA-L is faster still, but fails on a header that is split between blocks.
        from zlib_ng import zlib_ng

        self._stream = zlib_ng.decompressobj(zlib_ng.MAX_WBITS | 16)
        self.needs_input, self.eof, self.unused_data = True, False, b""

    def decompress(self, data: bytes, most: int) -> bytes:
        block = self._stream.decompress(self._stream.unconsumed_tail + data, most)
        self.needs_input = len(block) < most and not self._stream.unconsumed_tail
        self.eof, self.unused_data = self._stream.eof, self._stream.unused_data
        return block
