"""manifest.json: what a finished dataset holds, and what it was made from."""

from collections.abc import Iterable, Iterator
from typing import Any

import msgspec
import xxhash

from silo.files.paged import Paged
from silo.format import lists
from silo.format.counts import Counts, Summary
from silo.format.layout import ARROW, CONFLICTS, DUPLICATES, REJECTED, REMOVED, TOKENIZER_FILES, WORK_FOLDER
from silo.format.statistics import Statistics
from silo.phrases import KIB
from silo.schema import ChatSettings, Schema, TokenizerFacts

FORMAT_VERSION = 3
PAGE_BYTES = 4 * KIB
"""A shard has a checksum for each so many bytes."""
NO_STATISTICS = msgspec.Raw()
REVISION = 2
"""Of the way in which inputs become shards. A rerun makes a shard of another revision again."""

RERUN = "Run the command that prepared it again"


class Part(msgspec.Struct, omit_defaults=True, gc=False):
    """A range of one input's decoded bytes."""

    input: int
    start: int
    end: int
    hash: str
    stamp: str
    """The input's size, times and inode when the hash was last found right."""
    records: int
    lines: int
    last: bool = False
    in_rows: bool = False
    """Whether `start` and `end` count the rows of a Parquet file instead."""
    repeats: str = ""
    """A hash of which of its lines stood earlier in the input, if a filter removes those."""


class PageChecks(msgspec.Struct, array_like=True, gc=False):
    """A table before a shard's footer: the checksum of each page before it, then each block's start and rows."""

    start: int
    blocks: int
    checksum: str
    """Of the table and the footer."""


class UsedFile(msgspec.Struct, array_like=True, frozen=True, gc=False):
    """One that a transform has read. If it was not there, its stamp and its checksum are empty."""

    path: str
    stamp: str
    checksum: str


class Shard(msgspec.Struct, omit_defaults=True, gc=False):
    file: str
    rows: int
    size: int
    checksum: str
    digest: str
    encoder: str
    parts: Paged[Part]
    counts: Counts
    labels: dict[str, Paged[str]] = {}
    rejects_file: str = ""
    outline: str = ""
    """The checksum of its outline, which only a shard in a bucket has."""
    outline_size: int = 0
    statistics: msgspec.Raw = NO_STATISTICS
    """Its statistics, as JSON. Only a receipt and the journal have them, and the manifest holds their total."""
    revision: int = 0
    pages: PageChecks | None = None
    used_files: Paged[UsedFile] | None = None
    suffix: str = ARROW
    """The end of its final name. A cleaned corpus has shards of JSON Lines or Parquet."""

    @property
    def has_a_row_a_record(self) -> bool:
        return self.counts.records == self.counts.kept == self.rows

    @property
    def outline_file(self) -> str:
        return self.outline and f"outline-{self.outline}"

    @property
    def position(self) -> tuple[int, int]:
        return self.parts[0].input, self.parts[0].start

    @property
    def final_name(self) -> str:
        """Names sort in row order however the input was divided, and differ whenever the content does."""
        source, offset = self.position
        return f"part-{source:07d}-{offset:015d}-{self.checksum[:8]}{self.suffix}"

    def as_published(self) -> "Shard":
        rejects_file = self.rejects_file and f"{WORK_FOLDER}/{self.rejects_file.rpartition('/')[2]}"
        return msgspec.structs.replace(self, file=self.final_name, rejects_file=rejects_file, statistics=NO_STATISTICS)


class InputInfo(msgspec.Struct, omit_defaults=True):
    name: str
    location: str
    likeness: str
    path_fields: dict[str, str | None] = {}
    """What its records take from its path."""

    @property
    def locations(self) -> list[str]:
        """All that it may have read. Two aligned files are joined by a plus, which one file's name may have too."""
        return [self.location, *self.location.split(" + ")]

    @property
    def is_read_once(self) -> bool:
        return not {"<iterable>", "<table>", "<pipe>", "-"}.isdisjoint(self.locations)


class StoredFilter(msgspec.Struct):
    name: str
    options: dict[str, Any]
    revision: int
    contents: dict[str, str]
    """The checksum of what each option that names a file held."""
    spec: str
    """Its name with the options that were not at their defaults, for display."""

    @property
    def effect(self) -> dict[str, Any]:
        """All that decides what it does, wherever its files are."""
        return self.options | self.contents | {"revision": self.revision}


class Settings(msgspec.Struct):
    """All that decides the rows, besides the inputs."""

    task: str
    options: dict[str, Any]
    reading: dict[str, Any]
    word_columns: dict[str, str]
    known_labels: dict[str, list[str]]
    tokenizers: list[str]
    """The SHA-256 of each tokenizer.json."""
    special: dict[str, str]
    transform: str | None
    class_names: dict[str, list[str]] = {}
    keeps_end: list[int] = []
    """The tokenizers that truncate from the start, if anything is truncated."""
    chat: ChatSettings | None = None
    filters: list[StoredFilter] = []
    found: dict[str, str] = {}
    """What decides the rows though nobody asked for it. Under an option's name it is a hash of that option's files."""

    def asks_the_same_as(self, other: "Settings") -> bool:
        return msgspec.structs.replace(self, found=other.found) == other


class Step(msgspec.Struct):
    """One that made a dataset of another."""

    name: str
    options: dict[str, Any]
    sources: list[str]
    content: str
    """A hash of all that it read."""
    revision: int = 1
    """Of its method. An output of another revision is never up to date."""


class Derivation(msgspec.Struct):
    steps: list[Step]
    input_records: Paged[int]
    """Of each input."""
    preparation: Counts
    input_parts: Paged[Part] | None = None
    """What the inputs held, without their stamps."""


class Excerpt(msgspec.Struct, kw_only=True):
    """The start of a record: as some ids of `column`, or else as text."""

    first_ids: list[int] = []
    column: str = ""
    text: str = ""


class Group(Excerpt):
    """A record, and how many were removed for matching it."""

    origin: tuple[str, int]
    removed: int


class Conflict(Excerpt):
    """Two equal records with different labels."""

    origins: list[tuple[str, int]]
    labels: list[str]


class Duplicates(msgspec.Struct):
    largest_groups: list[Group]
    most_leaked: tuple[str, float] | None = None
    """The input that lost the largest share of its rows to an evaluation set, and that share."""
    conflicts: list[Conflict] = []
    """The first few."""


class Provenance(msgspec.Struct):
    recipe: Settings
    inputs: Paged[InputInfo]
    max_record_bytes: int
    special_ids: list[dict[str, int | None]]
    """They come from settings beside tokenizer.json, which may change while it does not."""
    derivation: Derivation | None = None
    owner: str = ""
    """The recipe's step that wrote it."""

    def is_like(self, other: "Provenance | None") -> bool:
        """Tells whether both make the same dataset, whoever asked for it."""
        return other is not None and msgspec.structs.replace(other, owner=self.owner) == self


class CorpusInfo(msgspec.Struct):
    """The corpus that a dataset's rows refer to, and what the files of ids named in vain."""

    digest: str
    passages: int
    passages_named: int = 0
    passages_missing: int = 0
    queries_judged: int = 0


class Manifest(msgspec.Struct):
    format: str
    format_version: int
    provenance: Provenance
    tokenizers: list[TokenizerFacts]
    labels: dict[str, list[str]]
    summary: Summary
    shards: list[Shard]
    statistics: Statistics | None = None
    schema: Schema | None = None
    lists_file: str = ""
    """Where the pages of its long lists are, if it has any."""
    training_labels: dict[str, list[str]] = {}
    """Those of the dataset that it is like, for columns that it lacks. Predictions go by them."""
    duplicates: Duplicates | None = None
    checksums: dict[str, str] = {}
    """Of the files that list records."""
    corpus: CorpusInfo | None = None

    @property
    def holds_text(self) -> bool:
        """Whether it is a cleaned corpus, which has records and no ids."""
        return not self.tokenizers

    @property
    def preparation(self) -> Counts:
        """The account of the run that tokenized it."""
        derivation = self.provenance.derivation
        return derivation.preparation if derivation else Counts.total(shard.counts for shard in self.shards)

    @property
    def input_parts(self) -> Iterable[Part] | None:
        """The ranges of the inputs that it was prepared from, if they are known."""
        derivation = self.provenance.derivation
        return derivation.input_parts if derivation else (part for shard in self.shards for part in shard.parts)

    def files(self) -> set[str]:
        beside = {*TOKENIZER_FILES[: len(self.tokenizers)], *([REJECTED] if self.summary.rejected else [])}
        beside |= {REMOVED} if self.summary.removed else set()
        beside |= {DUPLICATES} if self.duplicates else set()
        beside |= {CONFLICTS} if self.summary.different_labels else set()
        return files_of(self.shards) | beside | {self.lists_file} - {""}

    def as_bytes(self) -> bytes:
        """Encodes it as JSON whose last field is the checksum of all before it."""
        body = lists.encode(self)[0][:-1]
        return b'%s,"checksum":"%s"}\n' % (body, xxhash.xxh3_64_hexdigest(body).encode())

    def for_storing(self) -> tuple["Manifest", dict[str, str], dict[str, Iterable[bytes]]]:
        """Gives the manifest with the final names of its shards' files, the present name of each that is to be moved,
        and the file of its lists.
        """
        shards = [shard.as_published() for shard in self.shards]
        moves = {
            final: present
            for old, new in zip(self.shards, shards, strict=True)
            for final, present in ((new.file, old.file), (new.rejects_file, old.rejects_file))
            if final != present
        }
        pages = lists.encode((self.provenance, shards))[1]
        name = f"lists-{xxhash.xxh3_128_hexdigest(' '.join(pages).encode())}" if pages else ""
        contents: dict[str, Iterable[bytes]] = {name: lists.page_lines(pages.values())} if pages else {}
        return msgspec.structs.replace(self, shards=shards, lists_file=name), moves, contents


def with_counts_before(shards: list[Shard]) -> Iterator[tuple[Shard, int, int]]:
    """Yields each shard with the lines and records that its first input has in earlier shards."""
    lines = records = 0
    for shard in shards:
        yield shard, lines, records
        if len(shard.parts) > 1:
            lines = records = 0
        last = shard.parts[-1]
        lines, records = (0, 0) if last.last else (lines + last.lines, records + last.records)


def files_of(shards: list[Shard]) -> set[str]:
    return {name for shard in shards for name in (shard.file, shard.rejects_file, shard.outline_file) if name}
