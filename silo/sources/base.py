"""What every format provides, and what a reader is told about the job."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from itertools import chain
from typing import Any, ClassVar, Literal, NamedTuple

import xxhash

from silo.files.reading import BLOCK_BYTES
from silo.phrases import excerpt, flag
from silo.texts import Texts

Record = dict[str, Any]
FILE_FIELDS = ("path", "folder")
"""What a record of plain text can take from its file's name."""
ByteStream = Iterator[bytes]
Scanner = Callable[[bytes], tuple[int, int] | None]
"""Is fed consecutive blocks. Tells where in each the first and the last record end, if any does."""


class BadRecord(Exception):
    """What is wrong with one record. Whoever knows its file and line adds them."""

    def __init__(self, problem: str, *, fatal: bool = False, line_offset: int = 0) -> None:
        """`fatal` means that other records are in doubt too, so skipping this one is no remedy."""
        super().__init__(problem)
        self.problem, self.fatal, self.line_offset = problem, fatal, line_offset


class PassedOver(BadRecord):
    """A record that is sound but holds no text, such as an image in a crawl. It is dropped, for `problem`."""


Parsed = Iterator[tuple[int, Record | BadRecord]]
"""Each record with the number of line feeds before it in its chunk."""


class FieldTexts(NamedTuple):
    """One field of a chunk's records, with no Python object for each."""

    texts: Texts
    """Those that are not blank."""
    places: bytes
    """Two int64 for each: the line feeds and the records before it in its chunk."""
    records: int
    kept: Sequence[Sequence[Any]] = ()
    """For each kept field, every record's value."""


class Lenient(dict[str, Any]):
    """A record that may hold lone surrogates, which are not text."""


@dataclass(frozen=True, kw_only=True)
class Format(ABC):
    """One file's format and dialect, decided once from its first bytes."""

    start: int = 0
    """The bytes before the first record: a byte order mark, a header."""
    unit: str = "line"
    """What an error counts to say where a record is."""
    path_fields: tuple[tuple[str, str | None], ...] = ()
    """What every record gets from its file's path, unless it has such a field itself."""
    nests_questions: bool = False
    """An object that is one of SQuAD's articles or paragraphs stands for its questions."""
    label_field: ClassVar[str | None] = None
    """Where its records have their labels, if the format itself says so."""

    scans_from_anywhere: ClassVar[bool] = True
    """Whether a scanner that starts inside a record still finds only true ends."""

    @property
    def as_written(self) -> "Format":
        """The format that its records were written in, which inside an archive is another."""
        return self

    @property
    def memory_bytes(self) -> int:
        """What a worker holds to parse it, beside its records."""
        return 0

    @property
    def file_names(self) -> Literal["never", "if_named", "always"]:
        """When its records get the fields `path` and `folder`. With "always", a transform gets them unasked."""
        return "never"

    @abstractmethod
    def scanner(self) -> Scanner: ...

    @abstractmethod
    def records(self, chunk: bytes, last: bool) -> Parsed:
        """Parses whole records. `last` says that the input ends with this chunk."""

    def parse(self, chunk: bytes, last: bool) -> Parsed:
        """Parses a chunk as `records` does, takes nested questions out, and adds the fields from the path."""
        parsed = self.records(chunk, last)
        if self.nests_questions:
            parsed = ((line, question) for line, record in parsed for question in _questions_in(record))
        return ((line, self._with_path_fields(record)) for line, record in parsed) if self.path_fields else parsed

    def _with_path_fields(self, record: Record | BadRecord) -> Record | BadRecord:
        for name, value in self.path_fields if isinstance(record, dict) else ():
            record.setdefault(name, value)  # type: ignore[union-attr]
        return record

    def field_texts(self, chunk: bytes, field: str, kept: tuple[str, ...] = ()) -> FieldTexts | None:
        """Takes `field` from a chunk without parsing its records.

        It gives None unless every record is sound, has text there, and has all the `kept` fields.
        """
        return None

    def hasher(self) -> xxhash.xxh3_128:
        """Starts a hash of an input's bytes. It covers the format, since under another header they are other records.

        Raise `REVISION` when a format's name or fields change.
        """
        return xxhash.xxh3_128(repr(self).encode(errors="replace"))


MOST_TITLE_BYTES = 64 * 1024
LONG_TITLE = "expected a title of 64 KiB at most, since each paragraph gets it. Shorten it"


def _questions_in(record: Any, outer: Record | None = None) -> Iterator[Record | BadRecord]:
    """Yields each nested question in the hub's flat form. A record of another layout is left as it is."""
    if not isinstance(record, dict):
        yield record if outer is None else BadRecord(f"expected a paragraph, got {excerpt(record)}")
    elif outer is None and record.keys() == {"header"}:  # The first line of MRQA's files.
        return
    elif outer and isinstance(title := outer["title"], str) and len(title) > MOST_TITLE_BYTES:
        yield BadRecord(LONG_TITLE)
    elif isinstance(questions := record.get("qas"), list):
        shared = (outer or {}) | {name: value for name, value in record.items() if name != "qas"}
        kind = Lenient if Lenient in (type(record), type(outer)) else dict
        for each in questions:
            is_object = isinstance(each, dict)
            yield kind(shared, **each) if is_object else BadRecord(f"expected a question, got {excerpt(each)}")
    elif isinstance(paragraphs := record.get("paragraphs"), list) and record.keys().isdisjoint(("question", "query")):
        for paragraph in paragraphs:
            yield from _questions_in(paragraph, type(record)(title=record.get("title")))
    else:
        yield record if outer is None else type(outer)(outer, **record)


@dataclass(frozen=True, kw_only=True)
class Expectation:
    """What a task looks for in its records. It settles what a file's content leaves open."""

    shape: Literal["text", "table", "words"] = "text"
    """How to read a file that is not JSON and has no telling suffix."""
    required: tuple[tuple[str, ...], ...] = (("text",),)
    """Alternative sets of fields."""
    explicit: tuple[str, ...] = ()
    """Further fields that the user named."""
    optional: tuple[str, ...] = ()
    open_ended: bool = False
    """Any field may be used, as by a transform."""
    all_columns: bool = False
    """A table's other columns are wanted too, though they do not decide how it is read."""
    keeps_all: bool = False
    """Records are written out whole, so they also get what their files' paths say."""
    null_is_absent: bool = False
    """Arrow gives each nested object the keys of all others, as nulls. They are to be left out."""
    takes_lists: bool = False
    """A list of objects may be one record, as a conversation is."""
    nests_questions: bool = False
    may_lack_header: bool = False
    """Two columns without a header are an id and a text, as in MS MARCO's files."""
    record: str = "line"
    merges_splits: bool = False
    named_by: str = "field"
    """The option that names the required fields."""
    word_column: str | None = None
    tag_column: str | None = None

    @property
    def names(self) -> tuple[str, ...]:
        required = [name for fields in self.required for name in fields]
        return tuple(dict.fromkeys([*required, *self.explicit, *self.optional]))

    def is_met_by(self, names: set[str]) -> bool:
        return any(all(name in names or name.split(".")[0] in names for name in fields) for fields in self.required)


def not_utf8(error: UnicodeDecodeError) -> BadRecord:
    data, at = error.object, error.start
    remedy = f"Name the file's encoding, as in {flag('encoding', 'cp1252')}, cp1251, shift_jis, gbk or euc-kr"
    problem = f"expected UTF-8, got the byte 0x{data[at]:02X}. {remedy}"
    return BadRecord(problem, line_offset=data.count(b"\n", 0, at))


def in_blocks(pieces: ByteStream) -> ByteStream:
    """Joins small pieces into blocks of the usual size."""
    block = bytearray()
    for piece in pieces:
        block += piece
        if len(block) >= BLOCK_BYTES:
            yield bytes(block)
            block.clear()
    yield bytes(block)


def peek(blocks: ByteStream, size: int) -> tuple[bytes, bool, ByteStream]:
    """Gives the first `size` bytes, whether they are all there is, and the whole stream again."""
    seen, count = [], 0
    for block in blocks:
        seen.append(block)
        count += len(block)
        if count > size:
            break
    return b"".join(seen)[:size], count <= size, chain(seen, blocks)


def ends_of(offsets: list[int]) -> tuple[int, int] | None:
    return (offsets[0], offsets[-1]) if offsets else None
