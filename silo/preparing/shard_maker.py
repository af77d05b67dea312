"""One span to one shard: read a chunk, make its rows, append them."""

import sys
from bisect import bisect_right
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import replace
from itertools import islice
from typing import TYPE_CHECKING, Any

import msgspec
import numpy as np

from silo import phrases
from silo.arrays import Array
from silo.encode.compile import kernel_obstacle
from silo.encode.encoder import Encoder
from silo.encode.spec import EncodingFailed
from silo.engine.worker.memory import MemoryGuard, OutOfRoom
from silo.engine.worker.protocol import Place, Report, Stopped, WorkOrder
from silo.errors import InputError, ResourceError, StorageError, WorkerError
from silo.files.paged import Paged
from silo.files.paths import file_stamp
from silo.files.reading import descriptor_blocks
from silo.filters.drop import MOST_REASONS, Drop
from silo.filters.user import transform
from silo.format.counts import Counts
from silo.format.manifest import REVISION, Part, Shard
from silo.output.choose import pending_shard
from silo.output.left_out import LeftOut
from silo.output.writer import ShardWriter
from silo.phrases import KIB, MIB, excerpt, flag, size_text
from silo.preparing.shard_stage import ShardStage, Stretch, changed_input
from silo.resources.planner import TOKENIZER_CALL_BYTES
from silo.sources.base import BadRecord, ByteStream, FieldTexts, Format, Parsed, Record
from silo.sources.chunks import Chunk, Chunker, too_large
from silo.sources.weight import Weight
from silo.tasks.base import RawText
from silo.tasks.ledger import EMPTY, Dropped, Ledger
from silo.tasks.rows import RowMaker
from silo.tasks.survey import Survey

if TYPE_CHECKING:
    from silo.filters.user.running_transform import RunningTransform

SUSPECT_CHUNK_BYTES = 16 * KIB
_HOPELESS_RECORDS = 1000
_LISTED_AT_ONCE = 1000
_ORDINARY_WORK_BYTES = 48 * MIB
_INPUT_BYTES_PER_ITEM = 96
"""Short records weigh more as Python objects than as text, so a batch is limited by count too."""


class ShardMaker:
    """What a process keeps from span to span: encoders with their caches, the task's builder and the transform."""

    def __init__(self, stage: ShardStage, memory: MemoryGuard, descriptors: Sequence[int]) -> None:
        self.stage, self.memory, phrases.in_shell = stage, memory, stage.in_shell
        if stage.tables and (obstacle := kernel_obstacle()):
            raise WorkerError(f"on a node that joined late, {obstacle}. Run the same command again.")
        for tables, descriptor in zip(stage.tables, descriptors, strict=False):
            tables.descriptor = descriptor
        task = stage.settled.task
        options: dict[str, Any] = {"owns_process": memory.owns_process, "checkpoint": memory.checkpoint}
        options |= {"max_word_pieces": task.cap_in_texts, "specials_as_text": not task.renders_specials}
        options["trims_frame"] = task.reads_specials and isinstance(task, RawText)
        memory.caches = encoders = [Encoder(*each, **options) for each in stage.tokenizers]
        self.uses_tokenizers = len(stage.tables) < len(encoders)
        memory.scratch_bytes = TOKENIZER_CALL_BYTES * self.uses_tokenizers
        self.rows = RowMaker(stage.settled, encoders)
        self.transform: RunningTransform | None = None
        if stage.transform:
            from silo.filters.user import running_transform

            self.transform = running_transform.RunningTransform(stage.transform, memory.heartbeat)
        self.idle_bytes = memory.held_bytes() + _ORDINARY_WORK_BYTES
        """What it holds beside a large record, once its caches have made way."""

    def __call__(self, order: WorkOrder, staged: int | None, report: Report) -> Shard | None:
        if (first := order.stretches[0]).is_start_rough or first.rough_end_up_to:
            if not (exact := first.exact(self.stage.give_up_bytes)):
                return None
            order = replace(order, stretches=[exact])
        shard = _SpanToShard(self, order, staged, report).run()
        if self.transform:
            self.transform.account_for(shard)
        return shard


class _SpanToShard:
    def __init__(self, maker: ShardMaker, order: WorkOrder, staged: int | None, report: Report) -> None:
        self._maker, self._stage, self._memory = maker, maker.stage, maker.memory
        self._order, self._staged, self._report = order, staged, report
        self._counts, self._survey = Counts(), Survey()
        self._labels: dict[str, set[str]] = {}
        self._bytes_done = 0
        # The batch in hand: items, and for each its stretch, its line, and its record's number in the input and in
        # the shard. Both count from the span's start.
        self._items: list[Any] = []
        self._origins: list[tuple[int, int, int, int]] = []
        self._item_bytes = self._made_bytes = 0
        self._rejected: list[LeftOut] = []
        self._removed: list[LeftOut] = []
        self._first_records: list[int] = []
        self._large: Weight | None = None
        """The record in hand, if it is a large one."""

    def run(self) -> Shard:
        with pending_shard(self._stage.out, self._order.name) as self._pending:
            self._writer = ShardWriter(
                self._pending.file, self._stage.settled.schema, self._order.budget.drop_page_cache
            )
            self._pending.callback(self._writer.close)
            parts = [self._read(index, stretch) for index, stretch in enumerate(self._order.stretches)]
            self._flush()
            if not self._writer.rows:
                self._build([], np.empty((0, 4), np.int64))
            self._report(self._bytes_done, None)
            encoder = "tokenizers" if self._maker.uses_tokenizers else "kernel"
            size, checksum, digest, pages = self._writer.finish()
            shard = Shard("", self._writer.rows, size, checksum, digest, encoder, Paged(parts, Part), self._counts)
            shard.revision, shard.pages = REVISION, pages
            shard.labels = {column: Paged(sorted(names), str) for column, names in self._labels.items()}
            shard.statistics = msgspec.Raw(msgspec.json.encode(self._survey.finish(self._part_of)))
            shard = self._pending.deliver(shard, self._stage.settled.schema, self._memory.heartbeat)
            self._writer.start_writeback()  # Now that its pages are clean, they can be dropped.
        return shard

    def _part_of(self, record: int) -> tuple[int, int]:
        part = bisect_right(self._first_records, record) - 1
        return part, record - self._first_records[part]

    def _read(self, index: int, stretch: Stretch) -> Part:
        self._first_records.append(self._counts.input_records)
        hasher, bytes_before = stretch.format.hasher(), self._bytes_done

        def blocks() -> ByteStream:
            for block in self._blocks(stretch):
                hasher.update(block)
                self._bytes_done += len(block)
                self._memory.heartbeat()
                yield block

        chunker = Chunker(stretch.format, self._chunk_bytes, self._can_hold, self._stage.give_up_bytes)
        try:
            for chunk in chunker.chunks(blocks(), 0 if stretch.start else stretch.format.start, stretch.last):
                place, is_large = Place(index, chunk.line, chunker.lines), chunk.size > 2 * self._chunk_bytes()
                if is_large or self._is_suspect(place):
                    self._flush()
                self._report(self._bytes_done, place)
                self._large = chunk.weight or (Weight().add(chunk.data) if chunk.data and is_large else None)
                if found := self._field_texts(stretch.format, chunk, place):
                    del chunk  # Its bytes are not needed while its records are encoded.
                    self._build_texts(found, place)
                    del found
                    continue
                self._collect(self._parse(stretch.format, chunk, place), place)
                self._item_bytes += chunk.size
                del chunk
                # Only small files share a batch.
                if self._item_bytes >= self._chunk_bytes() // 2 or self._is_suspect(place):
                    self._flush()
        finally:
            # A change may be the cause of any error, so it is named in its place.
            is_cut_off = isinstance(sys.exception(), StorageError | KeyboardInterrupt)
            if stretch.staged_at is None and not is_cut_off and file_stamp(stretch.location) != stretch.stamp:
                raise changed_input(stretch.name)
        end = stretch.start + self._bytes_done - bytes_before
        records = self._counts.input_records - self._first_records[index]
        counted = records, chunker.lines
        return Part(stretch.input, stretch.start, end, hasher.hexdigest(), stretch.stamp, *counted, stretch.last)

    def _blocks(self, stretch: Stretch) -> ByteStream:
        drops = self._order.budget.drop_page_cache
        if stretch.staged_at is None:
            return stretch.decoding.read(stretch.location, stretch.name, stretch.start, stretch.end, drop_cache=drops)
        assert self._staged is not None and stretch.end is not None
        end = stretch.staged_at + stretch.end - stretch.start
        return descriptor_blocks(self._staged, stretch.staged_at, end, drop_cache=drops)

    def _chunk_bytes(self) -> int:
        size = SUSPECT_CHUNK_BYTES if self._order.suspect else self._memory.budget.chunk_bytes
        return min(size, self._stage.max_record_bytes)

    def _is_suspect(self, place: Place) -> bool:
        return self._order.suspect is not None and self._order.suspect.overlaps(place)

    def _can_hold(self, size: int) -> bool:
        try:
            self._memory.checkpoint(size if size > MIB else 0)  # Joining its blocks doubles it.
        except OutOfRoom:
            return False
        return size <= self._stage.max_record_bytes

    def _parse(self, format: Format, chunk: Chunk, place: Place) -> Parsed:
        if chunk.data is None and chunk.size > self._stage.max_record_bytes:
            return iter([(0, too_large(self._stage.max_record_bytes, fatal=chunk.size > self._stage.give_up_bytes))])
        what = f"this record of {size_text(chunk.size)}"
        if chunk.data is None:
            raise self._out_of_room(place, what, self._memory.held_bytes() + 2 * chunk.size, self._large)
        try:
            self._memory.checkpoint(self._maker.rows.bytes_to_extract(self._large) if self._large else 0)
        except OutOfRoom as short:
            raise self._out_of_room(place, what, short.needs_bytes, self._large) from None
        return format.parse(chunk.data, chunk.last)

    def _field_texts(self, format: Format, chunk: Chunk, place: Place) -> FieldTexts | None:
        """Takes a chunk's texts without parsing its records, where that is possible.

        Small chunks go on to share a batch.
        """
        field = self._maker.rows.text_field
        if field is None or self._maker.transform or chunk.data is None or self._is_suspect(place):
            return None
        if chunk.size < self._chunk_bytes() // 4 or not self._can_hold(chunk.size if self._large else 0):
            return None
        return format.field_texts(chunk.data, field)

    def _build_texts(self, found: FieldTexts, place: Place) -> None:
        self._flush()
        origins = np.full((len(found.texts), 4), (place.stretch, place.line, self._counts.records, 0), np.int64)
        origins[:, 1:3] += np.frombuffer(found.places, np.int64).reshape(-1, 2)
        origins[:, 3] = origins[:, 2]
        self._counts.records += found.records
        self._counts.drop(EMPTY.reason, found.records - len(origins))
        step = self._most_items()
        for start in range(0, len(origins), step):
            self._build(found.texts[start : start + step], origins[start : start + step])
        self._flush()

    def _most_items(self) -> int:
        return max(64, self._chunk_bytes() // _INPUT_BYTES_PER_ITEM)

    def _collect(self, parsed: Parsed, place: Place) -> None:
        """Takes from each record what the task needs, and builds rows whenever a batch is full."""
        maker, counts = self._maker, self._counts
        record: Any
        extract, change, items, origins = maker.rows.extract, maker.transform, self._items, self._origins
        made_bytes = maker.rows.made_bytes
        one_by_one = self._order.one_by_one and self._is_suspect(place)
        most_items = 1 if one_by_one else self._most_items()
        stretch, first_line, most_bytes = place.stretch, place.line, 2 * self._chunk_bytes()
        for line, record in self._transformed(parsed, place, one_by_one) if change else parsed:
            origin = (stretch, first_line + line, counts.records - counts.records_added, counts.records)
            counts.records += 1
            if one_by_one:
                self._report(self._bytes_done, Place(stretch, origin[1], origin[1], is_one_record=True))
            try:
                if type(record) is BadRecord:
                    raise record
                item = self._remove(origin, record) if isinstance(record, Drop) else extract(record)
            except BadRecord as bad:
                if not self._stage.skip_bad or bad.fatal or len(self._rejected) >= _LISTED_AT_ONCE:
                    self._flush()  # An earlier record's fault comes first.
                self._reject(origin, bad, (record for _, record in parsed))
                continue
            if type(item) is Dropped:
                counts.drop(item.reason)
                continue
            items.append(item)
            origins.append(origin)
            if change or made_bytes:
                self._made_bytes += made_bytes(item) if made_bytes else transform.text_size(item)
            if len(items) >= most_items or self._made_bytes > most_bytes:
                self._flush()

    def _transformed(self, parsed: Parsed, place: Place, one_by_one: bool) -> Iterator[tuple[int, Any]]:
        """Yields each line's number with what the transform makes of its record: records, a Drop or a BadRecord."""
        change, named = self._maker.transform, self._stage.settled.named_fields
        assert change is not None
        for line, record in parsed:
            if one_by_one:
                at = place.line + line
                self._report(self._bytes_done, Place(place.stretch, at, at, is_one_record=True))
            self._memory.heartbeat()
            try:
                made = record if isinstance(record, BadRecord) else transform.outcome(change, record, named)
            except BadRecord as bad:
                made = bad
            for number, each in enumerate(made if isinstance(made, list) else [made]):
                self._counts.records_added += number > 0
                yield line, each

    def _remove(self, origin: Sequence[int], drop: Drop) -> Dropped:
        """Lists a record that the transform has dropped."""
        if len(self._counts.dropped) > MOST_REASONS:
            problem = f"expected {MOST_REASONS} reasons for dropping at most, got more, such as {excerpt(drop.reason)}"
            raise BadRecord(f"{problem}. Leave a record's own values out of them", fatal=True)
        stretch, line, record, _ = origin
        self._counts.removed[drop.reason] = self._counts.removed.get(drop.reason, 0) + 1
        self._removed.append(LeftOut(stretch, line, record - self._first_records[stretch], reason=drop.reason))
        if len(self._removed) >= _LISTED_AT_ONCE:
            self._list(self._removed)
        return Dropped(drop.reason)

    def _list(self, entries: list[LeftOut]) -> None:
        """Moves the entries to the shard's list of what was left out."""
        if entries:
            self._pending.add_rejects(msgspec.json.Encoder().encode_lines(sorted(entries)))
        entries.clear()

    def _flush(self) -> None:
        if self._items:
            self._build(self._items, np.array(self._origins, np.int64))
        self._list(self._rejected)
        self._list(self._removed)
        self._items.clear()
        self._origins.clear()
        self._item_bytes = self._made_bytes = 0

    def _build(self, items: Sequence[Any], origins: Array) -> None:
        ledger = Ledger(Counts())
        in_input, records = origins[:, 2:].astype(np.uint32).T
        try:
            for rows in self._maker.rows.build(items, ledger):
                self._maker.rows.note_labels(rows, self._labels)
                self._writer.write(
                    rows.columns, records[rows.items], in_input[rows.items] if self._maker.transform else None
                )
                self._memory.heartbeat()
        except (EncodingFailed, OutOfRoom) as error:
            # Both come before any row is written, so halving finds the record at fault.
            if len(items) > 1:
                half = len(items) // 2
                self._build(items[:half], origins[:half])
                self._build(items[half:], origins[half:])
            elif isinstance(error, OutOfRoom):
                stretch, line, *_ = origins[0].tolist()
                weight = self._large
                made = self._maker.rows.made_bytes(items[0]) if self._maker.rows.made_bytes else 0
                if weight is None or self._maker.transform or made > 2 * weight.size:
                    size = 4 * (made or transform.text_size(items[0]))
                    weight = Weight(size, character_bytes=3, unspaced=size)
                place = Place(stretch, line, line)
                raise self._out_of_room(place, "encoding this record", error.needs_bytes, weight) from None
            else:
                self._reject(origins[0].tolist(), BadRecord(str(error)))
            return
        self._counts.add(ledger.counts)
        self._survey.add(ledger, in_input)
        for item, bad in ledger.rejected:
            self._reject(origins[item].tolist(), bad)

    def _reject(self, origin: Sequence[int], bad: BadRecord, following: Iterable[Record | BadRecord] = ()) -> None:
        stretch, line, record = origin[0], origin[1] + bad.line_offset, origin[2]
        ends = "" if bad.problem.endswith("\n  ") else ". "
        if bad.fatal or not self._stage.skip_bad:
            can_skip = not bad.fatal and (
                self._counts.kept or any(map(self._is_usable, islice(following, _HOPELESS_RECORDS)))
            )
            remedy = f"To leave bad records out and list them, pass {flag('on_bad', 'skip')}." if can_skip else ""
            raise Stopped(Place(stretch, line, line), InputError, (bad.problem + ends + remedy).rstrip())
        self._counts.rejected += 1
        if self._is_hopeless():
            remedy = f"All {record:,} records before it are bad too. To read on, pass {flag('max_bad_share', 1)}."
            raise Stopped(Place(stretch, line, line), InputError, bad.problem + ends + remedy)
        problem = bad.problem.rstrip().encode(errors="backslashreplace").decode()
        self._rejected.append(LeftOut(stretch, line, record - self._first_records[stretch], problem))

    def _is_usable(self, record: Record | BadRecord) -> bool:
        try:
            if isinstance(record, BadRecord):
                return False
            made = transform.apply(self._maker.transform, record) if self._maker.transform else [record]
            return any(type(self._maker.rows.extract(each)) is not Dropped for each in made)
        except BadRecord:
            return False

    def _is_hopeless(self) -> bool:
        first, counts = self._order.stretches[0], self._counts
        is_all_bad = counts.rejected == counts.records >= _HOPELESS_RECORDS and self._bytes_done >= MIB
        return self._stage.gives_up_early and is_all_bad and (first.input, first.start) == (0, 0)

    def _out_of_room(self, place: Place, what: str, needs_bytes: int, record: Weight | None) -> Stopped:
        enough = self._maker.idle_bytes + self._maker.rows.memory_for(record) if record else 0
        return Stopped(place, ResourceError, what, needs_bytes, enough)
