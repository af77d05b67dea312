"""The pairs task."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from typing import Any, Literal

from silo.arrays import Array, Segments, Values, apply_template, type_ids
from silo.errors import InputError, OptionError
from silo.lazy import np
from silo.options import TwoNames, option
from silo.phrases import flag, listing
from silo.schema import SIDES, Column, TextPart, TokenizerFacts
from silo.sources.base import BadRecord, Expectation, Record
from silo.tasks.base import Builder, FirstRecords, SeparateTexts, SettledTask
from silo.tasks.fields import field_names, first_present, is_blank, text_field
from silo.tasks.labelling.labelled import Labelled
from silo.tasks.ledger import EMPTY, Dropped, Ledger, Rows, blocks, room_for_text
from silo.tasks.windows import fitted, kept_beside_windows

PAIR_FIELDS = (
    ("sentence1", "sentence2"),
    ("premise", "hypothesis"),
    ("question1", "question2"),
    ("question", "sentence"),
    ("#1 String", "#2 String"),
    ("sentence_A", "sentence_B"),
    ("text", "text_b"),
    ("text_a", "text_b"),
    ("text1", "text2"),
    ("text", "text_pair"),
)
PAIR_LABELS = ("gold_label", "label", "is_duplicate", "Quality", "score")
_SIDES = ("first_ids", "second_ids")


@dataclass(frozen=True, kw_only=True)
class Pairs(SeparateTexts, Labelled):
    """Two texts a record, such as a premise and a hypothesis."""

    name = "pairs"
    example = "snli_1.0_train.jsonl --max-length 128"
    formats = ("csv", "tsv")

    fields: TwoNames | None = option(
        None, "The two fields.", unset="SNLI's, MultiNLI's or GLUE's", group="Reading", metavar="A B", nargs=2
    )
    separate: bool = option(False, "Encode each side alone, and not in the tokenizer's template for pairs.")
    cut: Literal["longest", "first", "second"] = option("longest", "The side to truncate or window.")

    @property
    def fields_with_text(self) -> Sequence[str]:
        return self.fields or ()

    def expectation(self) -> Expectation:
        required = (tuple(self.fields),) if self.fields else PAIR_FIELDS
        return Expectation(shape="table", required=required, optional=PAIR_LABELS, named_by="fields")

    def settle(self, first: FirstRecords) -> SettledTask:
        if self.prefix and self.overflow in ("window", "sentences"):
            raise OptionError(f"only a pair's first window would have the {flag('prefix')}. Truncate or drop instead.")
        task, notes = (self, ()) if self.fields else self._recognised(first)
        settled = Labelled.settle(task, first)
        settled = replace(settled, notes=(*notes, *settled.notes))
        # The Hugging Face copies of SNLI and MultiNLI mark a missing label with -1.
        return replace(settled, minus_one_is_missing=True) if task.fields == ("premise", "hypothesis") else settled

    def _recognised(self, first: FirstRecords) -> tuple["Pairs", tuple[str, ...]]:
        records = first.read() or [dict.fromkeys(PAIR_FIELDS[0])]
        numbered = ("1", "2") if list(records[0]) == ["1", "2"] else None
        if not (names := next((pair for pair in PAIR_FIELDS if set(pair) <= set(records[0])), numbered)):
            raise InputError(
                f"{first.source}: expected two fields such as sentence1 and sentence2, found "
                f"{listing(field_names(records[0]))}. Name them with {flag('fields', ['A', 'B'])}."
            )
        seen = dict.fromkeys(name for record in records for name in record)
        label = first_present(seen, PAIR_LABELS) if self.label is None else self.label
        shown = label if isinstance(label, str) else ", ".join(label or ())
        note = f"fields: {names[0]} and {names[1]}" + (f"; label: {shown}" if label else "; no label")
        return replace(self, fields=names, label=label), (note,)

    def columns(self, settled: SettledTask) -> list[Column]:
        joined = [Column("input_ids", "ids"), Column("token_type_ids", "type_ids")]
        joined += [SIDES] if self.no_special_tokens else []
        sides = [Column(name, "ids", batch_name=name.replace("_ids", "_input_ids")) for name in _SIDES]
        return (sides if self.separate else joined) + self.label_columns(settled)

    def parts(self, settled: SettledTask) -> list[TextPart]:
        first, second = self.fields or ("", "")
        if self.separate:
            return [
                TextPart("first", _SIDES[0], "text", first, self.prefix),
                TextPart("second", _SIDES[1], "answer", second, self.prefix),
            ]
        return [
            TextPart("first", "input_ids", "text", first, self.prefix, side=0),
            TextPart("second", "input_ids", "answer", second, side=1),
        ]

    def least_lengths(self, tokenizers: list[TokenizerFacts]) -> dict[str, int]:
        return super().least_lengths(tokenizers) if self.separate else {"max_length": tokenizers[0].pair.added + 2}

    def builder(self) -> type[Builder[Any]]:
        return PairsBuilder


class PairsBuilder(Builder[Pairs]):
    def extract(self, record: Record) -> tuple[str, str] | Dropped:
        first, second = (text_field(record, field, "fields") for field in self.task.fields or ())
        prefix = self.task.prefix
        if (is_blank(first) or is_blank(second)) and not self.settled.keeps_all:
            return EMPTY
        return prefix + first, prefix * self.task.separate + second

    def build(self, items: Sequence[tuple[str, str]], ledger: Ledger) -> Iterator[Rows]:
        task, encoder = self.task, self.encoders[0]
        template = encoder.facts.single if task.separate else encoder.facts.pair
        room = room_for_text(task.max_length, template.added)
        texts = [text for pair in items for text in pair]
        encoded = ledger.encode(encoder, texts, np.arange(len(texts)) // 2)
        lengths = encoded.ids.lengths.reshape(-1, 2)
        sequences = lengths if task.separate else lengths.sum(axis=1, keepdims=True)
        for name, uncut in zip(_SIDES if task.separate else ["input_ids"], sequences.T, strict=True):
            ledger.uncut(name, uncut + template.added)
        fits = sequences.max(axis=1) <= room
        kept = np.ones(len(items), bool)
        ledger.drop(kept, sequences.min(axis=1) + template.added == 0, "empty")
        ledger.drop_short(kept, sequences.min(axis=1) + template.added, task.min_length)
        if task.overflow == "drop":
            ledger.drop(kept, ~fits, "too_long")

        # The long side is the one that is cut last, or windowed.
        long_side = np.full(len(items), int(task.cut == "second"))
        if task.cut == "longest":
            long_side = (lengths[:, 1] >= lengths[:, 0]).astype(np.int64)
        other_length = lengths[np.arange(len(items)), 1 - long_side]
        other_kept = np.where(fits, other_length, self._other_side_kept(other_length, room))
        long_room = np.full(len(items), room) if task.separate else room - other_kept
        for item in np.flatnonzero(kept & ~fits & (long_room <= task.overlap)).tolist():
            kept[item] = False
            ledger.rejected.append((item, self._no_room(int(other_length[item]))))

        owners = np.flatnonzero(kept)
        ledger.capped(*(counts.reshape(-1, 2)[owners] for counts in encoded[1:]))
        long_side, long_room = long_side[owners], long_room[owners]
        long = encoded.ids.segments().take(long_at := 2 * owners + long_side)
        other = encoded.ids.segments().take(2 * owners + 1 - long_side).cut(other_kept[owners], encoder.facts.keeps_end)
        lost_of_long = np.maximum(0, long.lengths - long_room) * (task.overflow == "truncate")
        ledger.cut(other_length[owners] - other.lengths + lost_of_long)
        rows, long = fitted(long, long_room, task.overflow, task.overlap, lambda row: texts[long_at[row]], encoder)

        other, long_is_first = other.take(rows), long_side[rows] == 0
        first, second = _choose(long_is_first, long, other), _choose(long_is_first, other, long)
        for block in blocks(first, second):
            yield Rows(owners[rows[block]], self._columns([first.take(block), second.take(block)], ledger))

    def _other_side_kept(self, length: Array, room: int) -> Array:
        """Gives how much of the side that is not the long one stays, in a pair that does not fit."""
        task = self.task
        if task.separate:
            return np.minimum(length, room)
        if task.cut != "longest":
            return length
        if task.overflow in ("window", "sentences"):
            return kept_beside_windows(length, room, task.overlap)
        return np.minimum(length, min(room // 2, room - 1))

    def _no_room(self, other_length: int) -> BadRecord:
        whole = "first" if self.task.cut == "second" else "second"
        return BadRecord(
            f"with {flag('cut', self.task.cut)} the {whole} side stays whole, and its {other_length:,} pieces leave "
            f"the other no room in {flag('max_length', self.task.max_length)}. Raise that, or pass "
            f"{flag('cut', 'longest')}"
        )

    def _columns(self, sides: list[Segments], ledger: Ledger) -> dict[str, Values]:
        facts = self.encoders[0].facts
        if self.task.separate:
            return {name: ledger.framed(name, side, facts) for name, side in zip(_SIDES, sides, strict=True)}
        ids = ledger.stored("input_ids", apply_template(facts.pair, sides), facts)
        earlier = sides[facts.pair.earlier_side].lengths.astype(np.int32)
        return {"input_ids": ids, "token_type_ids": type_ids(facts.pair, sides), SIDES.name: earlier}


def _choose(condition: Array, then: Segments, otherwise: Segments) -> Segments:
    starts, lengths = (np.where(condition, *options) for options in zip(then[1:], otherwise[1:], strict=True))
    return Segments(then.values, starts, lengths)
