"""The account of one span's records: how they are numbered, and which were removed or rejected."""

from bisect import bisect_right
from collections.abc import Callable, Iterable
from typing import Any, NamedTuple

import msgspec

from silo.engine.worker.protocol import Place, Stopped, WorkOrder
from silo.errors import InputError
from silo.filters.drop import MOST_REASONS
from silo.format.counts import Counts
from silo.output.base import PendingShard
from silo.output.left_out import LeftOut
from silo.phrases import MIB, excerpt, flag
from silo.preparing.shard_stage import ShardStage
from silo.sources.base import BadRecord

_HOPELESS_RECORDS = 1000
_LISTED_AT_ONCE = 1000
_LISTED_CHARACTERS = 2000


class Origin(NamedTuple):
    """Where a record is. The line counts from its stretch's start, and both numbers from the span's."""

    stretch: int
    line: int
    in_input: int
    in_shard: int
    """It is higher than the other number once a transform has made several records of one."""


class Books:
    def __init__(
        self, stage: ShardStage, order: WorkOrder, pending: PendingShard[Any], bytes_done: Callable[[], int]
    ) -> None:
        self._stage, self._stretches, self._pending, self._bytes_done = stage, order.stretches, pending, bytes_done
        self.counts = Counts()
        self._may_list_texts = not any(kind.hides_text for kind, _ in stage.filters)
        self._first_records: list[int] = []
        self._rejected: list[LeftOut] = []
        self._removed: list[LeftOut] = []

    def begin_part(self) -> None:
        self._first_records.append(self.counts.input_records)

    @property
    def records_of_part(self) -> int:
        return self.counts.input_records - self._first_records[-1]

    def part_of(self, record: int) -> tuple[int, int]:
        """Turns a record's number in the span into its part and its number there."""
        part = bisect_right(self._first_records, record) - 1
        return part, record - self._first_records[part]

    def lists_texts(self, stretch: int) -> bool:
        """Tells whether removed records are listed with their text, as their input cannot be read again."""
        return self._may_list_texts and not self._stretches[stretch].stamp

    def remove(self, origin: Origin, reason: str, text: str) -> None:
        """Counts and lists a record that a filter has dropped."""
        if len(self.counts.dropped) > MOST_REASONS:
            problem = f"expected {MOST_REASONS} reasons for dropping at most, got more, such as {excerpt(reason)}"
            self.reject(origin, BadRecord(f"{problem}. Leave a record's own values out of them", fatal=True))
        self.counts.drop(reason)
        self.counts.removed[reason] = self.counts.removed.get(reason, 0) + 1
        self._removed.append(self._entry(origin, reason=reason, text=text[:_LISTED_CHARACTERS]))
        if len(self._removed) >= _LISTED_AT_ONCE:
            self._list(self._removed)

    def stops_at(self, bad: BadRecord) -> bool:
        return bad.fatal or not self._stage.skip_bad

    @property
    def has_many_to_list(self) -> bool:
        return len(self._rejected) >= _LISTED_AT_ONCE

    def reject(self, origin: Origin, bad: BadRecord, are_next_usable: Iterable[bool] = ()) -> None:
        """Counts and lists a bad record, or raises Stopped."""
        origin = origin._replace(line=origin.line + bad.line_offset)
        place = Place(origin.stretch, origin.line, origin.line)
        problem = bad.problem + ("" if bad.problem.endswith("\n  ") else ". ")
        if self.stops_at(bad):
            can_skip = not bad.fatal and (self.counts.kept or any(are_next_usable))
            remedy = f"To leave bad records out and list them, pass {flag('on_bad', 'skip')}." if can_skip else ""
            raise Stopped(place, InputError, (problem + remedy).rstrip())
        self.counts.rejected += 1
        if self._is_hopeless():
            remedy = f"To read on, pass {flag('max_bad_share', 1)}."
            raise Stopped(
                place, InputError, f"{problem}All {origin.in_input:,} records before it are bad too. {remedy}"
            )
        self._rejected.append(
            self._entry(origin, problem=bad.problem.rstrip().encode(errors="backslashreplace").decode())
        )

    def write_lists(self) -> None:
        """Writes the entries that have gathered. Call it only when no earlier record can still be rejected."""
        self._list(self._rejected)
        self._list(self._removed)

    def _entry(self, origin: Origin, **details: str) -> LeftOut:
        return LeftOut(origin.stretch, origin.line, origin.in_input - self._first_records[origin.stretch], **details)

    def _list(self, entries: list[LeftOut]) -> None:
        if entries:
            self._pending.add_rejects(msgspec.json.Encoder().encode_lines(sorted(entries)))
        entries.clear()

    def _is_hopeless(self) -> bool:
        first, counts = self._stretches[0], self.counts
        is_all_bad = counts.rejected == counts.records >= _HOPELESS_RECORDS and self._bytes_done() >= MIB
        return self._stage.gives_up_early and is_all_bad and (first.input, first.start) == (0, 0)
