"""The ids of each part of a record, without what a template, a prefix or a window has added."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple, Self

import numpy as np

from silo.arrays import Array, Lists, Ragged, Segments, join, offsets_of, sum_groups
from silo.dataset.contents.records import Records
from silo.dataset.contents.untraced_chats import UntracedChats
from silo.dataset.decoder import own_ids
from silo.dataset.shards.reader import ragged_of, values_of
from silo.dataset.view import View
from silo.schema import SIDES, Template, TextPart


class PartIds(NamedTuple):
    """One part of some records. A record may have any number of texts there, such as turns or passages."""

    texts: Ragged
    """The ids of each text, as uint32."""
    offsets: Array
    """The index of each record's first text, followed by the end of the last."""

    @property
    def by_record(self) -> Ragged:
        return Ragged(self.texts.values, self.texts.offsets[self.offsets])

    @property
    def owners(self) -> Array:
        """The index of the record that each text belongs to."""
        return np.arange(len(self.offsets) - 1).repeat(np.diff(self.offsets))


@dataclass(frozen=True)
class PartReader:
    """Reads the ids of one part of stored records. It is small, so that it can be sent to workers."""

    part: TextPart
    added_ids: list[int]
    prefix: Array
    pair: Template
    types: str | None
    """The column of type ids, if those tell the sides of a pair apart."""
    has_sides: bool
    """Whether a stored trace tells the sides of a pair apart."""
    overlap: int
    may_repeat: bool
    """Whether a record's windows may each repeat all of this part, because another part was the one that was cut."""
    untraced: UntracedChats | None

    @classmethod
    def of(cls, view: View, part: TextPart) -> Self:
        pair = view.tokenizer(part.column).pair
        has_types = (
            part.side is not None and len({piece.type_id for piece in pair.pieces if piece.side is not None}) > 1
        )
        return cls(
            part=part,
            added_ids=added_ids(view, part.column),
            prefix=own_ids(view, part.column, [part.prefix])[0] if part.prefix else np.empty(0, np.uint32),
            pair=pair,
            types=view.schema.names("type_ids")[0] if has_types else None,
            has_sides=SIDES in view.schema.columns,
            overlap=view.options.get("overlap", 0),
            may_repeat=len(view.schema.parts) > 1,
            untraced=UntracedChats.of(view, part.column) if part.turn is not None and not part.trace else None,
        )

    @property
    def columns(self) -> list[str]:
        turns = self.untraced.mask if self.untraced else self.part.trace if self.part.turn is not None else None
        return [name for name in (self.part.column, self.types, turns, SIDES.name if self.has_sides else None) if name]

    def read(self, records: Records) -> PartIds:
        texts, offsets = self.read_by_row(records)
        if offsets is not None:
            return PartIds(texts, offsets[records.bounds])
        return PartIds(Ragged(texts.values, texts.offsets[records.bounds]), np.arange(records.size + 1))

    def read_by_row(self, records: Records) -> tuple[Ragged, Array | None]:
        """Gives the texts and the index of each row's first, or None if each row has a stretch of its record's one."""
        segments, offsets = self._stored(records)
        texts = without(self.added_ids, join([segments], np.uint32))
        if len(self.prefix):
            texts = join([texts.segments().skip(texts.segments().shared_starts(self.prefix))], np.uint32)
        if offsets is None and records.has_windows:
            texts = self._without_repeats(texts, records)
        return texts, offsets

    def _stored(self, records: Records) -> tuple[Segments, Array | None]:
        """Gives the part's texts as they are stored, and the index of each row's first text.

        The second is None if each row has exactly one.
        """
        table = records.rows.table
        ids = values_of(table[self.part.column])
        if isinstance(ids, Lists):
            assert isinstance(ids.items, Ragged)
            return ids.items.segments().take(slice(ids.offsets[0], ids.offsets[-1])), ids.offsets - ids.offsets[0]
        assert isinstance(ids, Ragged)
        if self.part.turn is not None:
            runs = self.untraced.turns(ids, table) if self.untraced else ragged_of(table[self.part.trace])
            return _stretches(ids, runs, self.part.turn)
        return ids.segments() if self.part.side is None else self._side(ids, table), None

    def _side(self, ids: Ragged, table: Any) -> Segments:
        lengths = self._earlier_lengths(ids, table)
        return ids.segments().cut(lengths) if self.part.side == self.pair.earlier_side else ids.segments().skip(lengths)

    def _earlier_lengths(self, ids: Ragged, table: Any) -> Any:
        """Gives the number of ids in each row that come before the second side of its pair.

        Without a trace, a row is divided where the type changes, or else at the template's first id between the sides.
        """
        if self.has_sides:
            return values_of(table[SIDES.name])
        pieces = self.pair.pieces
        earlier, later = (at for at, piece in enumerate(pieces) if piece.side is not None)
        if self.types:
            marked = np.flatnonzero(ragged_of(table[self.types]).values == pieces[later].type_id)
        else:
            between = [token for piece in pieces[earlier:later] for token in piece.ids]
            marked = np.flatnonzero(np.isin(ids.values, between[:1]))
        starts = ids.offsets[:-1]
        cuts = np.append(marked, len(ids.values))[marked.searchsorted(starts + len(self.pair.prefix))]
        return np.minimum(cuts - starts, ids.lengths)

    def _without_repeats(self, windows: Ragged, records: Records) -> Ragged:
        """Removes from each window the ids that it repeats from the window before it."""
        if not (self.overlap or self.may_repeat):
            return windows
        skipped = np.zeros(len(windows), np.int64)
        for row in (np.flatnonzero(np.diff(records.rows.records) == 0) + 1).tolist():
            before, own = windows[row - 1].tobytes(), windows[row].tobytes()
            is_repeated = self.may_repeat and before == own
            skipped[row] = (len(own) if is_repeated else shared_length(before, own, 4 * self.overlap, 4)) // 4
        return join([windows.segments().skip(skipped)], np.uint32)


def added_ids(view: View, column: str) -> list[int]:
    """Lists the ids that templates put around the texts of a column."""
    facts = view.tokenizer(column)
    added = {token for piece in facts.single.pieces + facts.pair.pieces for token in piece.ids}
    if view.manifest.provenance.recipe.chat or view.options.get("source_lang"):
        added |= {*facts.control_ids} - {facts.special_ids["unk"]}
    return sorted(added)


def without(unwanted: list[int], ids: Ragged) -> Ragged:
    if not unwanted:
        return ids
    is_unwanted = np.isin(ids.values, np.array(unwanted, np.uint32), kind="sort" if len(unwanted) < 8 else "table")
    return Ragged(ids.values[~is_unwanted], ids.offsets - np.flatnonzero(is_unwanted).searchsorted(ids.offsets))


def shared_length(before: Sequence[Any], own: Sequence[Any], most: int, step: int = 1) -> int:
    """Gives the length of the longest start of `own`, up to `most`, with which `before` ends."""
    lengths = range(min(most, len(before), len(own)), 0, -step)
    return next((length for length in lengths if before[-length:] == own[:length]), 0)


def _stretches(ids: Ragged, runs: Ragged, turn: int) -> tuple[Segments, Array]:
    """Picks the stretches of one kind of turn out of conversations."""
    turns, lengths = runs.values[runs.offsets[0] : runs.offsets[-1]].reshape(-1, 2).T
    is_own = turns == turn
    starts = ids.offsets[0] + offsets_of(lengths)[:-1]
    counts = sum_groups(is_own, (runs.offsets - runs.offsets[0]) // 2)
    return Segments(ids.values, starts[is_own], lengths[is_own].astype(np.int64)), offsets_of(counts)
