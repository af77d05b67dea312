"""The stage that prepares data, as the parent describes it. `shard_maker.py` does its work."""

from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import ClassVar

from silo.encode.program import Compiled, Tables
from silo.encode.spec import TokenizerSpec
from silo.engine.worker.protocol import Stage, WorkOrder
from silo.errors import InputError
from silo.files.paths import Folder, file_blocks
from silo.filters.chain import Loaded
from silo.output.choose import pending_shard
from silo.phrases import NO_LIMIT
from silo.sources.base import Format
from silo.sources.cursor import Cursor, discard
from silo.sources.streams import Decoding
from silo.tasks.base import SettledTask


@dataclass(frozen=True)
class ShardStage(Stage):
    """Makes a shard of each span."""

    runner: ClassVar[str] = "silo.preparing.shard_maker:ShardMaker"

    settled: SettledTask
    tokenizers: list[tuple[TokenizerSpec, Compiled | Path | bytes]]
    filters: list[Loaded]
    out: Folder
    skip_bad: bool
    max_record_bytes: int
    gives_up_early: bool
    """Whether the run stops if its first records are all bad, though bad ones are skipped."""
    in_shell: bool

    @property
    def compiled(self) -> list[Compiled]:
        return [source for _, source in self.tokenizers if isinstance(source, Compiled)]

    @property
    def tables(self) -> list[Tables]:
        """All that the workers of one machine share."""
        return [*(each.tables for each in self.compiled), *(tables for _, tables in self.filters if tables)]

    @property
    def has_transform(self) -> bool:
        return any(kind.name == "transform" for kind, _ in self.filters)

    def descriptors(self) -> list[int]:
        return [tables.descriptor for tables in self.tables if tables.descriptor is not None]

    def discard(self, order: WorkOrder) -> None:
        pending_shard(self.out, order.name).discard()

    @property
    def give_up_bytes(self) -> int:
        """How far the end of a record is sought. Only a record that is to be skipped needs one past the limit."""
        return max(4 * self.max_record_bytes, 2**30) if self.skip_bad else self.max_record_bytes


@dataclass(frozen=True)
class Stretch:
    """Whole records of one input, between two offsets of its decoded bytes."""

    input: int
    name: str
    location: str
    stamp: str
    format: Format
    start: int
    end: int | None
    """None for all of a file that the worker decodes."""
    last: bool
    decoding: Decoding = field(default_factory=Decoding)
    staged_at: int | None = None
    """Where it starts in the span's staged file."""
    is_start_rough: bool = False
    rough_end_up_to: int | None = None
    """A rough offset stands for the end of the line that holds it. An end is sought no further than this."""
    repeats: bytes = b""
    """Which of its lines are copies of earlier ones, if a filter removes those."""

    def exact(self, give_up_bytes: int) -> "Stretch | None":
        """Moves its rough offsets to the ends of lines. It gives None if no line starts in it."""
        start, end, last = self.start, self.end, self.last
        if self.is_start_rough:
            cursor = Cursor(file_blocks(self.location, start, end), self.format, start)
            cursor.advance_to_boundary(discard, NO_LIMIT)
            if not cursor.at_boundary:
                return None
            start = cursor.offset
        if self.rough_end_up_to and end:
            cursor = Cursor(file_blocks(self.location, end, self.rough_end_up_to), self.format, end)
            cursor.advance_to_boundary(discard, give_up_bytes)
            end, last = cursor.offset, last and cursor.offset == self.rough_end_up_to
        return None if self.is_start_rough and start == end else replace(self, start=start, end=end, last=last)


def changed_input(name: str) -> InputError:
    return InputError(f"{name}: changed while it was being read. Run the same command again once it is complete.")
