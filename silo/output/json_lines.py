"""Records as JSON Lines, compressed as the name of their file says."""

import bz2
import contextlib
import json
import lzma
import os
from contextlib import AbstractContextManager
from typing import Any

import msgspec

from silo.lazy import zstd_module

_GZIP_LEVEL = 3
"""It is nearly twice as fast as the usual 6, and its files are 4% larger."""
_encode = msgspec.json.Encoder().encode


def as_line(record: dict[str, Any]) -> bytes:
    """Encodes a record, with null for NaN. Raises TypeError if JSON cannot hold one of its values."""
    try:
        return _encode(record) + b"\n"
    except (UnicodeEncodeError, TypeError):  # Half an emoji stays its escape, and NumPy's values become Python's.
        plain = json.loads(json.dumps(record, default=_as_python), parse_constant=lambda _: None)
        return json.dumps(plain, separators=(",", ":")).encode() + b"\n"


def _as_python(value: Any) -> Any:
    if not hasattr(value, "tolist"):
        raise TypeError(f"JSON has no {type(value).__name__}")
    return value.tolist()


def compressing(file: Any, name: str) -> AbstractContextManager[Any]:
    """Wraps a file, which stays open. What several such wrappers write can be joined into one valid file."""
    match os.path.splitext(name)[1].lower():
        case ".gz":
            from zlib_ng import gzip_ng

            return gzip_ng.GzipNGFile("", "wb", _GZIP_LEVEL, file, mtime=0)  # type: ignore[no-untyped-call]
        case ".zst" | ".zstd":
            return zstd_module().ZstdFile(file, "wb")
        case ".bz2":
            return bz2.BZ2File(file, "wb")
        case ".xz":
            return lzma.LZMAFile(file, "wb", preset=1)
    return contextlib.nullcontext(file)
