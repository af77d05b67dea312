"""Inputs that only the parent can read: pipes, Python objects, and two files side by side."""

import select
from collections.abc import Iterable
from dataclasses import replace
from functools import cached_property
from typing import Any

from silo.errors import InputError
from silo.files.paths import file_blocks, unreadable
from silo.files.reading import BLOCK_BYTES
from silo.phrases import MIB
from silo.sources.base import ByteStream, Expectation, Format, peek
from silo.sources.declared import Declared
from silo.sources.detect import Detected, decode_text, detect
from silo.sources.formats import columnar
from silo.sources.formats.aligned import AlignedLines, align
from silo.sources.formats.jsonl import JsonLines
from silo.sources.formats.objects import json_lines
from silo.sources.inputs import SMALL_STREAM_BYTES, Input, TextFile
from silo.sources.options import ReadOptions
from silo.sources.readers import READERS
from silo.sources.streams import Decoding

LONGEST_ALIGNED_LINE = 8 * MIB


class _ReadOnce(Input):
    """Looking at its start uses nothing up."""

    _blocks: ByteStream

    def blocks(self, *, drop_cache: bool = False) -> ByteStream:
        _ = self.format
        return self._blocks

    def head(self, size: int) -> tuple[bytes, bool]:
        head, whole, self._blocks = peek(self.blocks(), size)
        return head, whole

    def estimated_size(self) -> int | None:
        head, whole = self.head(SMALL_STREAM_BYTES)
        return len(head) if whole else None


class Pipe(_ReadOnce):
    """Standard input as `-`, or a named pipe."""

    def __init__(self, name: str, options: ReadOptions, wanted: Expectation) -> None:
        self._path = name
        self.name, self.location = ("<stdin>", "-") if name == "-" else (name, "<pipe>")
        self._options, self._wanted = options, wanted

    def raw_blocks(self) -> ByteStream:
        try:
            with open(0 if self._path == "-" else self._path, "rb", buffering=0, closefd=self._path != "-") as pipe:
                if pipe.isatty():
                    raise InputError(f"{self.name}: expected a pipe or a file, got a terminal. Pipe the input in.")
                poller = select.poll()
                poller.register(pipe, select.POLLIN)
                while True:
                    while not poller.poll(100):
                        self.while_waiting()
                    if (block := pipe.read(BLOCK_BYTES)) == b"":
                        return
                    yield block or b""
        except OSError as error:
            raise unreadable(self.name, error) from error

    @cached_property
    def _detected(self) -> Detected:
        if (kind := self._options.format) and READERS[kind].opens_file:
            raise InputError(f"{self.name}: {kind.title()} cannot be read from a pipe. Save it to a file.")
        detected, self._blocks = detect(self.raw_blocks(), self.name, self._options, self._wanted)
        return detected

    @property
    def format(self) -> Format:
        return self._detected.format

    @property
    def reader_bytes(self) -> int:
        return min(self._detected.decoding.window, self._detected.size or self._detected.decoding.window)


class RestOfFile(Pipe):
    """An open file, from where its caller has read to."""

    def __init__(self, file: Any, options: ReadOptions, wanted: Expectation) -> None:
        is_text = isinstance(file.read(0), str)
        super().__init__(file.name, replace(options, encoding=None) if is_text else options, wanted)
        self._file = file

    def raw_blocks(self) -> ByteStream:
        try:
            while block := self._file.read(BLOCK_BYTES):
                yield block.encode(errors="surrogateescape") if isinstance(block, str) else block
        except UnicodeError as error:
            raise InputError(f"{self.name}: cannot be read as it was opened ({error}). Name its encoding.") from error


class Objects(_ReadOnce):
    """A Python iterable, or a table in memory."""

    def __init__(self, source: Iterable[Any], wanted: Expectation) -> None:
        self.name = self.location = "<table>" if columnar.is_table(source) else "<iterable>"
        self._source, self._wanted = source, wanted
        items = columnar.table_rows(source, self.name, wanted) if columnar.is_table(source) else source
        self._blocks = json_lines(items, self.name)

    @property
    def format(self) -> Format:
        return JsonLines(unit="item", field=self._wanted.required[0][0], nests_questions=self._wanted.nests_questions)

    @cached_property
    def declared(self) -> Declared:
        return Declared.by_object(self._source) if columnar.is_table(self._source) else Declared()


class AlignedFiles(_ReadOnce):
    """A source and a target, line by line."""

    def __init__(self, sides: list[Input], options: ReadOptions) -> None:
        self._sides, self._options = sides, options
        self.name = " + ".join(side.name for side in sides)
        self.location = " + ".join(side.location for side in sides)
        self._blocks = self._aligned()

    def blocks(self, *, drop_cache: bool = False) -> ByteStream:
        return self._aligned() if self.stamp() else self._blocks

    def stored_size(self) -> int | None:
        is_plain = self.stamp() and all(side.decoding == Decoding() for side in self._sides)
        return self.estimated_size() if is_plain else None

    def _aligned(self) -> ByteStream:
        streams = []
        for side in self._sides:
            side.while_waiting = lambda: self.while_waiting()
            raw = side.raw_blocks() if isinstance(side, Pipe) else file_blocks(side.location)
            streams.append(decode_text(raw, side.name, self._options)[1])
        yield from align(streams, [side.name for side in self._sides], LONGEST_ALIGNED_LINE)

    @property
    def format(self) -> Format:
        return AlignedLines()

    def stamp(self) -> str:
        stamps = [side.stamp() for side in self._sides]
        return "+".join(stamps) if all(stamps) else ""

    def likeness(self) -> str:
        return "+".join(side.likeness() for side in self._sides) if self.stamp() else ""

    @property
    def reader_bytes(self) -> int:
        return sum(side.reader_bytes for side in self._sides if isinstance(side, TextFile))

    def estimated_size(self) -> int | None:
        if not self.stamp():
            return super().estimated_size()
        return sum(side.estimated_size() or 0 for side in self._sides)
