"""One span to one shard: its chunks are read, their records filtered, and their rows appended."""

from collections.abc import Iterator, Sequence
from dataclasses import replace
from itertools import islice
from typing import Any

import msgspec
import numpy as np

from silo import phrases
from silo.encode.compile import kernel_obstacle
from silo.encode.encoder import Encoder
from silo.engine.worker.memory import MemoryGuard, OutOfRoom
from silo.engine.worker.protocol import Place, Report, WorkOrder
from silo.errors import WorkerError
from silo.files.paged import Paged
from silo.filters.base import Site
from silo.filters.batches import BareTexts, Entry, ParsedRecords
from silo.filters.chain import Chain
from silo.filters.drop import Drop
from silo.filters.tally import Tally
from silo.format.manifest import REVISION, Part, Shard
from silo.output.base import PendingShard
from silo.output.choose import pending_shard
from silo.preparing.bookkeeping import Books, Origin
from silo.preparing.row_sink import RowSink
from silo.preparing.shard_stage import ShardStage
from silo.preparing.span_reader import Appetite, Portion, SpanReader
from silo.resources.planner import TOKENIZER_CALL_BYTES
from silo.sources.base import BadRecord, FieldTexts, Parsed, PassedOver
from silo.tasks.base import RawText
from silo.tasks.kept import TextsWithKept
from silo.tasks.ledger import EMPTY, Dropped
from silo.tasks.rows import RowMaker

_RECORDS_TO_TRY = 1000
"""Skipping a bad record is suggested only if one of the next so many is sound."""
_FILTERED_AT_ONCE = 1024


class ShardMaker:
    """What a process keeps from span to span: encoders with their caches, the task's builder and the filters."""

    def __init__(self, stage: ShardStage, memory: MemoryGuard, descriptors: Sequence[int]) -> None:
        self.stage, self.memory = stage, memory
        phrases.in_shell = stage.in_shell
        if stage.compiled and (obstacle := kernel_obstacle()):
            raise WorkerError(f"on a node that joined late, {obstacle}. Run the same command again.")
        for tables, descriptor in zip(stage.tables, descriptors, strict=False):
            tables.descriptor = descriptor
        memory.caches = encoders = self._encoders()
        uses_tokenizers = len(stage.compiled) < len(encoders)
        self.encoder = "tokenizers" if uses_tokenizers else "kernel" if encoders else "none"
        memory.scratch_bytes = TOKENIZER_CALL_BYTES if uses_tokenizers else 0
        self.rows = RowMaker(stage.settled, encoders)
        self.filters = Chain(stage.filters, Site(stage.settled, memory.heartbeat, memory.checkpoint))
        self.appetite = Appetite(self.rows, memory.held_bytes())

    def __call__(self, order: WorkOrder, staged: int | None, report: Report) -> Shard | None:
        first = order.stretches[0]
        if first.is_start_rough or first.rough_end_up_to:
            if not (exact := first.exact(self.stage.give_up_bytes)):
                return None
            order = replace(order, stretches=[exact])
        with pending_shard(self.stage.out, order.name) as pending:
            shard = _SpanToShard(self, order, staged, report, pending).run()
        self.filters.account_for(shard)
        return shard

    def _encoders(self) -> list[Encoder]:
        task = self.stage.settled.task
        options: dict[str, Any] = {
            "owns_process": self.memory.owns_process,
            "checkpoint": self.memory.checkpoint,
            "max_word_pieces": task.cap_in_texts,
            "specials_as_text": not task.renders_specials,
            "trims_frame": task.reads_specials and isinstance(task, RawText),
        }
        return [Encoder(*each, **options) for each in self.stage.tokenizers]


class _SpanToShard:
    def __init__(
        self, maker: ShardMaker, order: WorkOrder, staged: int | None, report: Report, pending: PendingShard[Any]
    ) -> None:
        self._maker, self._order, self._pending = maker, order, pending
        # A filter that rewrites the text does so in a kept field of that name too.
        keeps_filtered = maker.filters and maker.rows.text_field in maker.stage.settled.task.keep
        bare_field = None if maker.filters.needs_records or keeps_filtered else maker.rows.text_field
        self._reader = SpanReader(maker.stage, order, staged, report, maker.memory, maker.appetite, bare_field)
        self._books = Books(maker.stage, order, pending, lambda: self._reader.bytes_done)
        self._sink = RowSink(maker.stage, maker.rows, pending, self._reader, self._books, maker.memory)
        self._tally = Tally(self._books.counts)
        self._texts: dict[int, str] = {}
        """Of the records that are being filtered, by their numbers, if those that go are listed with their text."""

    def run(self) -> Shard:
        parts = list(map(self._read, range(len(self._order.stretches))))
        shard = self._sink.finish(self._maker.encoder, Paged(parts, Part))
        self._reader.report(None)
        statistics = self._sink.survey.finish(self._books.part_of)
        statistics.spreads = self._tally.finish(self._books.part_of)
        shard.revision = REVISION
        shard.statistics = msgspec.Raw(msgspec.json.encode(statistics))
        return self._sink.deliver(shard)

    def _read(self, index: int) -> Part:
        self._books.begin_part()
        with self._reader.reading(index):
            for portion in self._reader.portions(index, before_unusual=self._sink.flush):
                self._take(portion)
                del portion  # The next chunk is read without this one in memory.
        return self._reader.part(index, self._books.records_of_part)

    def _take(self, portion: Portion) -> None:
        try:
            if isinstance(portion.records, FieldTexts):
                self._take_texts(portion.records, portion.place)
            else:
                self._take_records(portion.records, portion.place)
                self._sink.end_chunk(portion.size, must_flush=self._reader.is_suspect(portion.place))
        except OutOfRoom as short:
            raise self._reader.out_of_room(portion.place, "filtering this record", short.needs_bytes) from None

    def _take_texts(self, found: FieldTexts, place: Place) -> None:
        self._sink.flush()
        counts = self._books.counts
        first = counts.records
        lines, numbers = (np.frombuffer(found.places, np.int64).reshape(-1, 2) + np.array([place.line, first])).T
        counts.records += found.records
        counts.drop(EMPTY.reason, found.records - len(found.texts))
        batch = BareTexts(self._order.stretches[place.stretch].name, found.texts, lines, numbers)
        for passed in self._maker.filters.run(batch):
            self._tally.add(passed.findings)
            for line, number, reason in sorted(passed.dropped):
                text = found.texts[int(numbers.searchsorted(number))] if self._books.lists_texts(place.stretch) else ""
                self._books.remove(Origin(place.stretch, line, number, number), reason, text)
            stretches = np.full(len(passed.lines), place.stretch)
            kept = [list(map(values.__getitem__, (passed.numbers - first).tolist())) for values in found.kept]
            items = TextsWithKept(passed.texts, kept) if kept else passed.texts
            self._sink.write_texts(items, np.stack([stretches, passed.lines, passed.numbers, passed.numbers], 1))

    def _take_records(self, parsed: Parsed, place: Place) -> None:
        """Takes from each record what the task needs."""
        counts, books, sink, extract = self._books.counts, self._books, self._sink, self._maker.rows.extract
        one_by_one = self._order.one_by_one and self._reader.is_suspect(place)
        sink.expect(one_by_one)
        last_number, numbered = -1, enumerate(parsed, counts.input_records)
        entries: Iterator[tuple[int, int, Any]] = ((place.line + line, at, record) for at, (line, record) in numbered)
        if one_by_one:
            entries = self._announced(entries, place.stretch)
        if self._maker.filters:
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
            self._reader.report(Place(stretch, entry[0], entry[0], is_one_record=True))
            yield entry

    def _filtered(self, entries: Iterator[tuple[int, int, Any]], stretch: int, at_once: int) -> Iterator[Entry]:
        source, settled = self._order.stretches[stretch].name, self._maker.stage.settled
        self._texts = {}
        while some := list(map(Entry._make, islice(entries, at_once))):
            if self._books.lists_texts(stretch):
                sound = (entry for entry in some if isinstance(entry.record, dict))
                self._texts = {number: settled.text_of(record) for _, number, record in sound}  # type: ignore[arg-type]
            for passed in self._maker.filters.run(ParsedRecords(source, some, settled)):
                self._tally.add(passed.findings)
                yield from passed.entries

    def _is_usable(self, record: Any) -> bool:
        try:
            return isinstance(record, dict) and type(self._maker.rows.extract(record)) is not Dropped
        except BadRecord:
            return False
