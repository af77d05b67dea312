"""Files that are no shards, on a disk or in a bucket. None has its name before it is whole."""

import contextlib
import functools
import re
from collections.abc import Iterator
from pathlib import Path
from typing import IO, Any

import msgspec

from silo.errors import InputError, OutputError
from silo.files import durable
from silo.files.large import append, new_file
from silo.files.paths import Folder, file_blocks, file_stamp, names_in
from silo.format.health import checksum_of
from silo.phrases import flag, listing

_RECEIPT = "receipt.json"
_BESIDE_AN_EXPORT = re.compile(r"\..*|(README|LICEN[CS]E).*|lost\+found")


class Receipt(msgspec.Struct):
    request: Any = None
    files: dict[str, str] = {}
    """silo's own, by their names beside the output, each with its size once it is whole."""
    summary: dict[str, Any] | None = None
    owner: str = ""
    checksums: dict[str, list[str]] = {}
    """Of each file. While it is being replaced, it may have either of two."""
    stamps: dict[str, str] = {}
    """A file that still has its stamp need not be read."""


class ExportedFiles:
    """A hidden folder beside the output has the receipt of the last export and its unfinished work.

    If the output is a folder that the user has made, that one is inside it, since it may be a volume of its own.
    """

    def __init__(self, out: Folder, is_folder: bool) -> None:
        self.beside, self.work = out.parent, out.with_name(f".{out.name}.silo")
        self._folder = out if is_folder else None
        if is_folder and isinstance(out, Path) and out.is_dir():
            inside = out / ".silo-export"
            self.work = inside if inside.exists() or not (self.work / _RECEIPT).exists() else self.work
        self._ready: list[Path] = []
        self._outdated: list[tuple[Folder, str]] = []
        self._checksum_of = functools.cache(lambda name, stamp: checksum_of(self.beside / name))
        self.receipt = self._read_receipt()

    def is_whole(self) -> bool:
        return self.receipt.summary is not None and all(map(self._is_as_written, self.receipt.files))

    def has_any(self) -> bool:
        return any(map(self._stamp, self.receipt.files))

    def start(self, scratch: Path) -> None:
        """Begins an export that has the lock, and makes its files in `scratch`. Another may have finished meanwhile."""
        self._scratch = scratch
        self.receipt = self._read_receipt()

    def refuse_foreign(self, names: list[str], may_replace: bool) -> None:
        """Looks at these files, and at those of the last export, which would be removed."""
        if self._folder and not may_replace:
            self._refuse_used_folder(self._folder, names)
        for name in dict.fromkeys([*names, *self.receipt.files]):
            path = self.beside / name
            if path.is_dir() or (isinstance(path, Path) and path.exists() and not path.is_file()):
                got = "a folder" if path.is_dir() else "a pipe or a device"
                raise OutputError(f"{path}: expected a file's name, got {got}. Choose another {flag('out')}.")
            if path.is_file() and not (may_replace or self._is_as_written(name) or self._is_blank(name)):
                state = "has changed since it was exported" if name in self.receipt.files else "is there already"
                raise OutputError(f"{path}: {state}. Pass {flag('overwrite', True)} to replace it.")

    @contextlib.contextmanager
    def create(self) -> Iterator[IO[bytes]]:
        with durable.writing(self.beside), durable.synced(path := durable.temporary_name(self._scratch)) as file:
            self._ready.append(path)
            yield file

    def create_from(self, pieces: list[Folder]) -> None:
        """Makes a file of the bytes of some others."""
        if len(pieces) == 1 and isinstance(pieces[0], Path):
            with durable.writing(self.beside):
                self._ready.append(durable.twin_of(pieces[0], self._scratch))
            return
        with self.create() as file:
            for block in (block for piece in pieces for block in file_blocks(str(piece), drop_cache=True)):
                append(file, block)

    def outdate(self, folder: str, pattern: str) -> None:
        """Has `publish` delete the files that a reader has made of the earlier export."""
        self._outdated.append((self.beside / folder, pattern))

    def publish(self, names: list[str], request: Any, summary: dict[str, Any], owner: str) -> None:
        """Puts the finished files in place, under `names` in the order of their creation.

        The last name is removed first and written last, so that a reader who finds it finds the others whole.
        """
        with durable.writing(self.beside):
            ready, old = dict(zip(names, self._ready, strict=True)), self.receipt
            sizes = {name: str(path.stat().st_size) for name, path in ready.items()}
            checksums = {name: [checksum_of(path)] for name, path in ready.items()}
            either = {name: old.checksums.get(name, []) + checksums.get(name, []) for name in old.files | sizes}
            self._write_receipt(Receipt(request, dict.fromkeys(either, "") | old.files, None, owner, either))
            for name in reversed(either):
                (self.beside / name).unlink(missing_ok=True)
            for folder, pattern in self._outdated:
                for outdated in folder.glob(pattern) if isinstance(folder, Path) else ():
                    outdated.unlink()
            for name, temporary in ready.items():
                if isinstance(path := self.beside / name, Path):
                    path.parent.mkdir(exist_ok=True)
                    temporary.replace(path)
                    durable.sync(path.parent)
                else:
                    with temporary.open("rb") as file:
                        path.upload(file)
            stamps = {name: self._stamp(name) for name in names}
            self._write_receipt(Receipt(request, sizes, summary, owner, checksums, stamps))

    def _refuse_used_folder(self, folder: Folder, names: list[str]) -> None:
        """Whoever reads the folder would take its other files for a part of the export, or the other way round."""
        own = {name.rpartition("/")[2] for name in (*names, *self.receipt.files)}
        others = [name for name in names_in(folder) if name not in own and not _BESIDE_AN_EXPORT.fullmatch(name)]
        if others and not self.receipt.files:
            raise OutputError(
                f"{folder}: expected an empty folder, but it holds {listing(others, 3)}. Choose another {flag('out')}, "
                f"or pass {flag('overwrite', True)} to write beside them."
            )

    def _is_as_written(self, name: str) -> bool:
        if not (name in self.receipt.files and (stamp := self._stamp(name))):
            return False
        checksums = self.receipt.checksums.get(name, [])
        return stamp == self.receipt.stamps.get(name) or self._checksum_of(name, stamp) in checksums

    def _is_blank(self, name: str) -> bool:
        """Tells whether an exported file is empty or all zeros, as a crash can leave it."""
        return name in self.receipt.files and not any(
            block.strip(b"\0") for block in file_blocks(str(self.beside / name))
        )

    def _stamp(self, name: str) -> str:
        with contextlib.suppress(InputError):
            return file_stamp(str(self.beside / name))
        return ""

    def _read_receipt(self) -> Receipt:
        with contextlib.suppress(OSError, ValueError):
            receipt = msgspec.json.decode((self.work / _RECEIPT).read_bytes(), type=Receipt)
            if not any(name.startswith("/") or ".." in name.split("/") for name in receipt.files):
                return receipt
        return Receipt()

    def _write_receipt(self, receipt: Receipt) -> None:
        with new_file(self.work / _RECEIPT) as file:
            file.write(msgspec.json.encode(receipt))
        self.receipt = receipt
