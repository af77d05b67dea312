"""The small file that stores a mix, or a view: where its parts are, which of their rows it has, and how it draws."""

from typing import Any, Literal

import msgspec

from silo.errors import DatasetError
from silo.files.paths import Folder, file_blocks
from silo.format.manifest import FORMAT_VERSION

_OPENING = b'{"format":"silo-mix"'


class StoredPart(msgspec.Struct, omit_defaults=True):
    path: str
    """From the file's own folder, if both are on a disk."""
    digest: str
    mask: bytes | None = None
    """For a view that keeps the order: a bit for each stored row, compressed with zlib."""
    rows: bytes | None = None
    """For any other view: its rows as little-endian int64, compressed with zlib."""


class MixFile(msgspec.Struct, kw_only=True):
    format: Literal["silo-mix"] = "silo-mix"
    format_version: int = FORMAT_VERSION
    parts: dict[str, StoredPart]
    """A dataset that is no mix is one part without a name."""
    request: dict[str, Any]
    """What it was asked to be. Parts that were prepared anew change the other fields, but not this."""
    counts: dict[str, int]
    phases: list[tuple[Literal["rows", "tokens"], int, dict[str, float]]]
    by: Literal["rows", "tokens", "targets"]
    has_chosen_size: bool
    owner: str = ""
    """The recipe's step that wrote it."""

    def encoded(self) -> bytes:
        return msgspec.json.format(msgspec.json.encode(self)) + b"\n"


def is_mix_file(path: Folder) -> bool:
    """Tells a stored mix from a folder or another file, also after an editor has changed its white space."""
    if not path.is_file():
        return False
    start = b"".join(next(file_blocks(str(path)), b"")[:256].split())
    return _OPENING in start


def read_mix_file(path: Folder) -> MixFile:
    try:
        content = msgspec.json.decode(path.read_bytes().decode("utf-8-sig"))
        if content.get("format_version", 0) > FORMAT_VERSION:
            raise DatasetError(f"{path}: stored in a format that is newer than this silo reads. Upgrade silo-prep.")
        return msgspec.convert(content, MixFile)
    except (ValueError, TypeError, AttributeError) as error:
        raise DatasetError(f"{path}: is damaged ({error}). Run the command that made the mix again.") from error
