"""manifest.json: what a finished dataset holds, and what it was made from."""

import re
from collections.abc import Iterable, Iterator
from itertools import groupby, zip_longest
from pathlib import Path
from typing import Any

import msgspec
import xxhash

from silo.errors import DatasetError, InputError
from silo.phrases import KIB, flag, listing
from silo.schema import ChatSettings, Schema, TokenizerFacts
from silo.store import lists
from silo.store.counts import Counts, Summary
from silo.store.files import Folder, file_lines
from silo.store.layout import DUPLICATES, MANIFEST, REJECTED, TOKENIZER_FILES, WORK_FOLDER, is_inside
from silo.store.paged import Page, Paged
from silo.store.statistics import Statistics

FORMAT_VERSION = 2
PAGE_BYTES = 4 * KIB
"""A shard has a checksum for each so many bytes."""
NO_STATISTICS = msgspec.Raw()
REVISION = 1
"""It rises when a release corrects how input is read. The layout of the files stays the same."""

RERUN = "Run the command that prepared it again"
_OPENING = b'{"format":"silo",'
_SEAL = re.compile(rb',"checksum":"(.{16})"}\n?', re.DOTALL)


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


class PageChecks(msgspec.Struct, array_like=True, gc=False):
    """A table before a shard's footer: the checksum of each page before it, then each block's start and rows."""

    start: int
    blocks: int
    checksum: str
    """Of the table and the footer."""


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
    """As JSON, in a receipt and in the journal. The manifest holds only the total."""
    revision: int = 0
    """The latest under which its rows are known to be right."""
    pages: PageChecks | None = None
    """Format version 1 has none."""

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
        return f"part-{source:07d}-{offset:015d}-{self.checksum[:8]}.arrow"


class InputInfo(msgspec.Struct, omit_defaults=True):
    name: str
    location: str
    likeness: str
    path_fields: dict[str, str | None] = {}
    """What its records take from its path."""


class Recipe(msgspec.Struct):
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
    transform_in_detail: str | None = None
    """The first release stored none."""
    class_names: dict[str, list[str]] = {}
    keeps_end: list[int] = []
    """The tokenizers that truncate from the start, if anything is truncated."""
    chat: ChatSettings | None = None


class Step(msgspec.Struct):
    """One that made a dataset of another."""

    name: str
    options: dict[str, Any]
    sources: list[str]
    content: str
    """A hash of all that it read."""


class Derivation(msgspec.Struct):
    steps: list[Step]
    input_records: Paged[int]
    """Of each input."""
    preparation: Counts


class Group(msgspec.Struct):
    """A record, and how many were removed for matching it."""

    origin: tuple[str, int]
    removed: int
    first_ids: list[int]


class Duplicates(msgspec.Struct):
    different_labels: int
    largest_groups: list[Group]
    most_leaked: tuple[str, float] | None = None
    """The input that lost the largest share of its rows to an evaluation set, and that share."""


class Provenance(msgspec.Struct):
    recipe: Recipe
    inputs: Paged[InputInfo]
    max_record_bytes: int
    special_ids: list[dict[str, int | None]]
    """They come from settings beside tokenizer.json, which may change while it does not."""
    derivation: Derivation | None = None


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
    """The first release stored none."""
    lists_file: str = ""
    """Where the pages of its long lists are, if it has any."""
    training_labels: dict[str, list[str]] = {}
    """Those of the dataset that it is like, for columns that it lacks. Predictions go by them."""
    duplicates: Duplicates | None = None

    @property
    def preparation(self) -> Counts:
        """The account of the run that tokenized it."""
        derivation = self.provenance.derivation
        return derivation.preparation if derivation else Counts.total(shard.counts for shard in self.shards)

    def files(self) -> set[str]:
        beside = {*TOKENIZER_FILES[: len(self.tokenizers)], *([REJECTED] if self.summary.rejected else [])}
        beside |= {DUPLICATES} if self.duplicates else set()
        return files_of(self.shards) | beside | {self.lists_file} - {""}

    def as_bytes(self) -> bytes:
        """Its last field is the checksum of all before it. The first release wrote none."""
        body = lists.encode(self)[0][:-1]
        return b'%s,"checksum":"%s"}\n' % (body, xxhash.xxh3_64_hexdigest(body).encode())

    def for_storing(self) -> tuple["Manifest", dict[str, str], dict[str, Iterable[bytes]]]:
        """Also returns, for each shard that gets another name, the one that it has now; and the file of its lists."""
        shards = [msgspec.structs.replace(one, file=one.final_name, statistics=NO_STATISTICS) for one in self.shards]
        moves = {new.file: old.file for old, new in zip(self.shards, shards, strict=True) if new.file != old.file}
        pages = lists.encode((self.provenance, shards))[1]
        name = f"lists-{xxhash.xxh3_128_hexdigest(' '.join(pages).encode())}" if pages else ""
        contents: dict[str, Iterable[bytes]] = {name: lists.page_lines(pages.values())} if pages else {}
        return msgspec.structs.replace(self, shards=shards, lists_file=name), moves, contents


def with_counts_before(shards: list[Shard]) -> Iterator[tuple[Shard, int, int]]:
    """Each shard with the lines and records that its first input has in earlier ones. Its other inputs start in it."""
    lines = records = 0
    for shard in shards:
        yield shard, lines, records
        if len(shard.parts) > 1:
            lines = records = 0
        last = shard.parts[-1]
        lines, records = (0, 0) if last.last else (lines + last.lines, records + last.records)


def files_of(shards: list[Shard]) -> set[str]:
    return {name for shard in shards for name in (shard.file, shard.rejects_file, shard.outline_file) if name}


class _Signature(msgspec.Struct):
    format: Any = None
    format_version: Any = None


class NotOurs(DatasetError):
    """A manifest.json that silo did not write, or that is too damaged to tell."""


class Damaged(NotOurs):
    """silo wrote it, but it has changed since."""


class _ListsFile(dict[str, Page]):
    """It is read when a page is first wanted, which in training may be never."""

    path: Folder

    def __missing__(self, checksum: str) -> Page:
        cause = "a checksum differs"
        try:
            self.update(lists.pages_in(file_lines(self.path)))
        except InputError as error:
            cause = getattr(error.__cause__, "strerror", None) or str(error)
        if checksum not in self:
            remedy = f"If the dataset was replaced, open it again. If not: {RERUN.lower()}"
            raise Damaged(f"{self.path}: is damaged ({cause}). {remedy}, with {flag('overwrite', True)}.")
        return self[checksum]


def read_manifest(folder: Folder, *, with_lists: bool = False) -> Manifest:
    """`with_lists` reads and checks its long lists at once."""
    pages = _ListsFile()
    path = folder / MANIFEST
    try:
        content = path.read_bytes()
    except (FileNotFoundError, NotADirectoryError):
        raise _no_manifest(folder) from None
    except OSError as error:
        raise DatasetError(f"{path}: cannot be read: {error.strerror}") from error
    try:
        signature = msgspec.json.decode(content, type=_Signature)
        if signature.format != "silo":
            raise NotOurs(f"{path}: expected a manifest that silo wrote, got some other program's.")
        if isinstance(signature.format_version, int) and signature.format_version > FORMAT_VERSION:
            raise DatasetError(
                f"{folder}: stored in format version {signature.format_version}, which is newer than this silo "
                f"reads ({FORMAT_VERSION}). Upgrade silo-prep."
            )
        manifest, wanted = lists.decode(content, Manifest, pages)
    except (ValueError, RecursionError) as error:
        raise _damaged(path, content, str(error)) from error
    if strays := [name for name in manifest.files() if not is_inside(name)]:
        raise NotOurs(f"{path}: expected files inside its folder, got {listing(strays)}. Prepare in an empty folder.")
    seal = _SEAL.fullmatch(content, max(0, content.rfind(b',"checksum":')))
    if seal and seal[1] != xxhash.xxh3_64_hexdigest(memoryview(content)[: seal.start()]).encode():
        raise _damaged(path, content, "its checksum differs")
    if not seal and manifest.format_version != 1:
        raise _damaged(path, content, "it lacks its checksum")
    pages.path = folder / manifest.lists_file
    for checksum in wanted if with_lists else ():
        pages[checksum]
    if not seal and (fault := next(_contradictions(manifest), None)):
        raise _damaged(path, content, fault)
    return manifest


def _contradictions(manifest: Manifest) -> Iterator[str]:
    """What shows of damage to a manifest without a checksum."""
    for column, names in manifest.labels.items():
        if lost := {name for shard in manifest.shards for name in shard.labels.get(column, ())} - {*names, "-1"}:
            yield f"its shards have the label {listing(lost, 1)}, which it lacks"
    numbers = (number for number, _ in groupby(part.input for shard in manifest.shards for part in shard.parts))
    if any(found != expected for found, expected in zip_longest(numbers, range(len(manifest.provenance.inputs)))):
        yield "its shards do not follow its inputs"


def _damaged(path: Folder, content: bytes, cause: str) -> NotOurs:
    is_cut_short = _OPENING.startswith(content) and (path.with_name(WORK_FOLDER) / "lock").exists()
    if content.startswith(_OPENING) or is_cut_short:
        return Damaged(f"{path}: is damaged ({cause}). {RERUN}, with {flag('overwrite', True)}.")
    return NotOurs(f"{path}: is damaged ({cause}). Prepare the dataset again in an empty folder.")


def _no_manifest(folder: Folder) -> DatasetError:
    if isinstance(folder, Path):
        is_begun = (folder / WORK_FOLDER).is_dir()
        problem = f"has no {MANIFEST}" if folder.is_dir() else "is a file" if folder.exists() else "does not exist"
    else:
        is_begun, problem = bool((folder / WORK_FOLDER).sizes()), f"has no {MANIFEST}"
    if is_begun:
        return DatasetError(f"{folder}: its preparation is unfinished. {RERUN}; finished shards are kept.")
    return DatasetError(f"{folder}: expected the output folder of silo-prep, but it {problem}.")
