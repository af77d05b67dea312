"""The readers on their own: records as dicts, in one process."""

from collections.abc import Iterator, Sequence
from dataclasses import KW_ONLY, dataclass
from itertools import islice
from typing import Any

from silo.errors import InputError
from silo.options import takes_the_fields_of
from silo.phrases import KIB, MIB, NO_LIMIT, parse_size
from silo.sources.base import BadRecord, Expectation, Format, PassedOver, Record
from silo.sources.chunks import Chunker, too_large
from silo.sources.inputs import Input, TextFile
from silo.sources.options import MAX_RECORD_BYTES, MERGE_SPLITS, RECORD, ReadOptions, RecordKind
from silo.sources.resolve import resolve_inputs

SAMPLE_RECORDS = 1000


@dataclass(frozen=True)
class _Reading(ReadOptions):
    """Yields the records of `inputs` as dicts, just as a transform would get them."""

    inputs: Any
    _: KW_ONLY
    record: RecordKind = RECORD
    merge_splits: bool = MERGE_SPLITS
    max_record_bytes: int | str = MAX_RECORD_BYTES


@takes_the_fields_of(_Reading)
def read(request: _Reading) -> Iterator[Record]:
    limit = parse_size(request.max_record_bytes, "max_record_bytes")
    wanted = Expectation(record=request.record, open_ended=True)
    sources = resolve_inputs(
        request.inputs, ReadOptions(**request.as_stored()), wanted, merges_splits=request.merge_splits
    )
    return (found for source in sources for found in records_of_input(source, limit))


def records_of_input(source: Input, limit: int) -> Iterator[Record]:
    for lines_before, line, record in parsed_records(source, limit):
        if isinstance(record, PassedOver):
            continue
        if isinstance(record, BadRecord):
            where = place(source.name, source.format, lines_before + line + record.line_offset)
            raise InputError(f"{where}: {record.problem}.")
        yield dict(record)


def parsed_records(source: Input, limit: int, skips: bool = False) -> Iterator[tuple[int, int, Record | BadRecord]]:
    """Yields each record with the line at which its chunk starts, and its own line in that chunk.

    With `skips`, it reads on past a record that is over the `limit`.
    """
    chunker = Chunker(source.format, lambda: min(limit, MIB), lambda size: size <= limit, NO_LIMIT if skips else limit)
    for chunk in chunker.chunks(source.blocks(), source.format.start, is_last=True):
        parsed = [(0, too_large(limit))] if chunk.data is None else source.format.parse(chunk.data, chunk.last)
        yield from ((chunk.line, line, record) for line, record in parsed)


def place(name: str, format: Format, lines_before: int) -> str:
    return f"{name}, {format.unit} {lines_before + 1}"


def sample(inputs: Sequence[Input]) -> tuple[str, list[Record]]:
    """Gives the name and the first sound records of the first input that has any. They depend only on its content."""
    for source in islice(inputs, 100):
        # Arrow keeps the memory of a long look, which the job may need.
        for size in (256 * KIB, 4 * MIB, *[12 * MIB] * isinstance(source, TextFile)):
            head, whole = source.head(size)
            head = head[source.format.start :]
            if not whole:
                head = head[: (source.format.scanner()(head) or (0, 0))[1]]
            parsed = (record for _, record in source.format.parse(head, whole) if not isinstance(record, BadRecord))
            if records := list(islice(parsed, SAMPLE_RECORDS)):
                return source.name, records
    return "", []
