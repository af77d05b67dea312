"""Takes a span's records through the filters and the task, and keeps the account of each."""

from collections.abc import Iterator, Sequence
from itertools import islice
from typing import Any, Protocol

import numpy as np

from silo.arrays import Array
from silo.engine.worker.memory import MemoryGuard, OutOfRoom
from silo.engine.worker.protocol import Place, Report, WorkOrder
from silo.files.paged import Paged
from silo.filters.batches import BareTexts, Entry, ParsedRecords
from silo.filters.chain import Chain
from silo.filters.drop import Drop
from silo.filters.tally import Tally
from silo.format.manifest import Part
from silo.output.base import PendingShard
from silo.preparing.bookkeeping import Books, Origin
from silo.preparing.shard_stage import ShardStage
from silo.preparing.span_reader import Appetite, Portion, SpanReader
from silo.sources.base import BadRecord, FieldTexts, Parsed, PassedOver
from silo.tasks.kept import TextsWithKept
from silo.tasks.ledger import EMPTY, Dropped
from silo.tasks.rows import RowMaker

_RECORDS_TO_TRY = 1000
"""Skipping a bad record is suggested only if one of the next so many is sound."""
_FILTERED_AT_ONCE = 1024


class Equipment(Protocol):
    """What a worker keeps from span to span."""

    @property
    def stage(self) -> ShardStage: ...

    memory: MemoryGuard
    rows: RowMaker
    filters: Chain
    appetite: Appetite


class Sink(Protocol):
    """Where the task's items go. `RowSink` describes the methods."""

    def expect(self, one_by_one: bool) -> None: ...
    def add(self, item: Any, origin: tuple[int, int, int, int]) -> None: ...
    def end_chunk(self, size: int, must_flush: bool) -> None: ...
    def write_texts(self, texts: Sequence[Any], origins: Array) -> None: ...
    def flush(self) -> None: ...


class SpanFeeder:
    def __init__(
        self, equipment: Equipment, order: WorkOrder, staged: int | None, report: Report, pending: PendingShard[Any]
    ) -> None:
        self._equipment, self._order = equipment, order
        # A filter that rewrites the text does so in a kept field of that name too.
        keeps_filtered = equipment.filters and equipment.rows.text_field in equipment.stage.settled.task.keep
        bare_field = None if equipment.filters.needs_records or keeps_filtered else equipment.rows.text_field
        self.reader = reader = SpanReader(
            equipment.stage, order, staged, report, equipment.memory, equipment.appetite, bare_field
        )
        # A lambda that named `self` would make a cycle, and so keep this span's labels and buffers long after its end.
        self.books = Books(equipment.stage, order, pending, lambda: reader.bytes_done)
        self.tally = Tally(self.books.counts)
        self._texts: dict[int, str] = {}
        """Of the records that are being filtered, by their numbers, if those that go are listed with their text."""

    def feed(self, sink: Sink) -> Paged[Part]:
        """Reads the whole span, and describes each of its stretches."""
        self._sink = sink
        return Paged(list(map(self._read, range(len(self._order.stretches)))), Part)

    def _read(self, index: int) -> Part:
        self.books.begin_part()
        self._equipment.filters.begin_part(self._order.stretches[index].repeats)
        with self.reader.reading(index):
            for portion in self.reader.portions(index, before_unusual=self._sink.flush):
                self._take(portion)
                del portion  # The next chunk is read without this one in memory.
        self._equipment.filters.end_part()
        return self.reader.part(index, self.books.records_of_part)

    def _take(self, portion: Portion) -> None:
        try:
            if isinstance(portion.records, FieldTexts):
                self._take_texts(portion.records, portion.place)
            else:
                self._take_records(portion.records, portion.place)
                self._sink.end_chunk(portion.size, must_flush=self.reader.is_suspect(portion.place))
        except OutOfRoom as short:
            raise self.reader.out_of_room(portion.place, "filtering this record", short.needs_bytes) from None

    def _take_texts(self, found: FieldTexts, place: Place) -> None:
        self._sink.flush()
        counts = self.books.counts
        first = counts.records
        lines, numbers = (np.frombuffer(found.places, np.int64).reshape(-1, 2) + np.array([place.line, first])).T
        counts.records += found.records
        counts.drop(EMPTY.reason, found.records - len(found.texts))
        batch = BareTexts(self._order.stretches[place.stretch].name, found.texts, lines, numbers)
        for passed in self._equipment.filters.run(batch):
            self.tally.add(passed.findings)
            for line, number, reason in sorted(passed.dropped):
                text = found.texts[int(numbers.searchsorted(number))] if self.books.lists_texts(place.stretch) else ""
                self.books.remove(Origin(place.stretch, line, number, number), reason, text)
            stretches = np.full(len(passed.lines), place.stretch)
            kept = [list(map(values.__getitem__, (passed.numbers - first).tolist())) for values in found.kept]
            items = TextsWithKept(passed.texts, kept) if kept else passed.texts
            self._sink.write_texts(items, np.stack([stretches, passed.lines, passed.numbers, passed.numbers], 1))

    def _take_records(self, parsed: Parsed, place: Place) -> None:
        """Takes from each record what the task needs."""
        counts, books, sink, extract = self.books.counts, self.books, self._sink, self._equipment.rows.extract
        one_by_one = self._order.one_by_one and self.reader.is_suspect(place)
        sink.expect(one_by_one)
        last_number, numbered = -1, enumerate(parsed, counts.input_records)
        entries: Iterator[tuple[int, int, Any]] = ((place.line + line, at, record) for at, (line, record) in numbered)
        if one_by_one:
            entries = self._announced(entries, place.stretch)
        if self._equipment.filters:
            entries = self._filtered(entries, place.stretch, 1 if one_by_one else _FILTERED_AT_ONCE)
        for line, number, record in entries:
            origin = (place.stretch, line, number, counts.records)
            counts.records += 1
            counts.records_added += number == last_number
            last_number = number
            try:
                if isinstance(record, dict):
                    item = extract(record)
                elif isinstance(record, Drop):
                    books.remove(Origin(*origin), record.reason, self._texts.get(number, ""))
                    continue
                else:
                    raise record
            except PassedOver as passed:
                item = Dropped(passed.problem)
            except BadRecord as bad:
                if books.stops_at(bad) or books.has_many_to_list:
                    sink.flush()  # An earlier record's fault comes first.
                following = (record for _, _, record in islice(entries, _RECORDS_TO_TRY))
                books.reject(Origin(*origin), bad, map(self._is_usable, following))
                continue
            if type(item) is Dropped:
                counts.drop(item.reason)
            else:
                sink.add(item, origin)

    def _announced(self, entries: Iterator[tuple[int, int, Any]], stretch: int) -> Iterator[tuple[int, int, Any]]:
        """Tells the parent of each record before it is taken, so that it knows the one that kills a worker."""
        for entry in entries:
            self.reader.report(Place(stretch, entry[0], entry[0], is_one_record=True))
            yield entry

    def _filtered(self, entries: Iterator[tuple[int, int, Any]], stretch: int, at_once: int) -> Iterator[Entry]:
        source, settled = self._order.stretches[stretch].name, self._equipment.stage.settled
        self._texts = {}
        while some := list(map(Entry._make, islice(entries, at_once))):
            if self.books.lists_texts(stretch):
                sound = (entry for entry in some if isinstance(entry.record, dict))
                self._texts = {number: settled.text_of(record) for _, number, record in sound}  # type: ignore[arg-type]
            for passed in self._equipment.filters.run(ParsedRecords(source, some, settled)):
                self.tally.add(passed.findings)
                yield from passed.entries

    def _is_usable(self, record: Any) -> bool:
        try:
            return isinstance(record, dict) and type(self._equipment.rows.extract(record)) is not Dropped
        except BadRecord:
            return False
