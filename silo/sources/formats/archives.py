"""A tar or zip archive as one input. Its files are read one after another, as those of a folder are."""

import contextlib
import fnmatch
import json
import tempfile
from collections.abc import Generator, Iterator
from dataclasses import replace
from functools import cached_property
from pathlib import PurePosixPath

from silo.errors import InputError
from silo.files.durable import writing
from silo.files.finding import is_data_name
from silo.files.paged import Paged
from silo.output.json_lines import as_line
from silo.phrases import flag, listing
from silo.sources.base import BadRecord, ByteStream, Expectation, Format, in_blocks, peek
from silo.sources.formats import envelopes, members
from silo.sources.formats.envelopes import Enveloped
from silo.sources.inputs import ConvertedFile, Input, with_path_fields
from silo.sources.layouts import refuse_splits
from silo.sources.options import MAX_RECORD_BYTES, ReadOptions
from silo.sources.read import parsed_records, place
from silo.sources.read_once import Pipe
from silo.sources.readers import MAGIC_BYTES, READERS, format_by_suffix, reader_of_file
from silo.sources.streams import Conversion


class Archive(ConvertedFile):
    def _conversion(self) -> Conversion:
        of_members = replace(self._options, format=None) if self._options.format == self._kind else self._options
        return Conversion(_lines, (self._kind, of_members, self._wanted))

    @cached_property
    def _first(self) -> tuple[Format, int]:
        """The format of its first file, and the memory that it takes to read that."""
        with contextlib.closing(_files(self.location, self.name, *self._conversion().arguments)) as files:
            source, format = next(files)
            return replace(format, path_fields=()), source.reader_bytes

    def _own_format(self) -> Format:
        first = self._first[0]
        return Enveloped(unit="record", has_pages=bool(first.memory_bytes), first_member=first)

    @property
    def reader_bytes(self) -> int:
        return self._first[1] + members.READER_BYTES


class _Member(Pipe):
    def __init__(self, name: str, blocks: ByteStream, options: ReadOptions, wanted: Expectation) -> None:
        super().__init__(name, options, wanted)
        self._raw = blocks

    def raw_blocks(self) -> ByteStream:
        return self._raw


def _lines(path: str, name: str, kind: str, options: ReadOptions, wanted: Expectation) -> ByteStream:
    files = _files(path, name, kind, options, wanted)
    return in_blocks(
        line for source, format in files for line in _lines_of(source, format, source.name.removeprefix(f"{name}/"))
    )


def _lines_of(source: Input, format: Format, inner: str) -> Iterator[bytes]:
    if isinstance(format, Enveloped):  # Its pages are left to the workers.
        blocks = source.blocks()
        yield from [envelopes.with_fields(b"".join(blocks), dict(format.path_fields))] if format.is_one_file else blocks
        return
    for lines_before, line, record in parsed_records(source, MAX_RECORD_BYTES.default, skips=True):
        if isinstance(record, BadRecord):
            yield envelopes.for_no_record(record, place(inner, format, lines_before + line + record.line_offset))
        else:
            yield as_line(dict(format.path_fields) | record if format.path_fields else record)


def _files(
    path: str, name: str, kind: str, options: ReadOptions, wanted: Expectation
) -> Generator[tuple[Input, Format], None, None]:
    """Yields each data file with its format. It can be read until the next is asked for."""
    for inner, blocks in _chosen(members.OPENERS[kind](path, name), name, options.members, wanted):
        head, _, blocks = peek(blocks, MAGIC_BYTES)
        shown, own_kind = f"{name}/{inner}", reader_of_file(inner, head, options.format)
        if own_kind and READERS[own_kind].is_archive:
            raise InputError(f"{shown}: is an archive inside an archive. Unpack the outer one.")
        with contextlib.ExitStack() as stack:
            source: Input = _Member(shown, blocks, options, wanted)
            if own_kind and READERS[own_kind].opens_file:
                with writing(tempfile.gettempdir()):
                    copy = stack.enter_context(tempfile.NamedTemporaryFile(prefix="silo-"))
                    copy.writelines(blocks)
                    copy.flush()
                source = READERS[own_kind].load()(shown, own_kind, options, wanted, copy.name)
            yield source, with_path_fields(source, source.format, inner, wanted, is_in_archive=True)


def _chosen(found: members.Members, name: str, pattern: str | None, wanted: Expectation) -> members.Members:
    """Passes over what a folder's reader would, and refuses what that would."""
    others: list[str] = []
    with tempfile.TemporaryFile("w+", encoding="utf-8") as names:
        first = None
        for inner, blocks in found:
            is_wanted = pattern is None or PurePosixPath(inner).match(pattern) or fnmatch.fnmatchcase(inner, pattern)
            if not (is_wanted and all(map(is_data_name, inner.split("/")))):
                others += [inner][: 5 - len(others)]
                continue
            first = first or inner
            if bool(format_by_suffix(inner)) != bool(format_by_suffix(first)) and pattern is None:
                data, other = (first, inner) if format_by_suffix(first) else (inner, first)
                remedy = flag("members", f"*{''.join(PurePosixPath(data).suffixes[-2:])}")
                raise InputError(
                    f"{name}: holds {other} beside data such as {data}. Choose among them, as with {remedy}."
                )
            names.write(json.dumps(inner) + "\n")
            yield inner, blocks
        if first is None:
            raise InputError(f"{name}: expected data files in it, found {listing(others)}. Check {flag('members')}.")
        if not wanted.merges_splits:
            names.seek(0)
            refuse_splits(Paged(map(json.loads, names)), archive=name)
