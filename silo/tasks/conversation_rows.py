"""Makes the rows of the tasks that render conversations."""

from bisect import bisect_left
from collections.abc import Iterator, Sequence
from typing import NamedTuple

import numpy as np

from silo.arrays import Array, Ragged, Values, trained_counts
from silo.chat.conversation import Completion, Conversation, texts_in
from silo.chat.renderer import Sample, Vocabulary
from silo.chat.turns import runs_of_turns
from silo.encode.encoder import Encoder
from silo.encode.spellings import Spelled, Spellings
from silo.phrases import NO_LIMIT, flag
from silo.schema import Turn
from silo.sources.base import BadRecord, Record
from silo.tasks.base import Builder, SettledTask
from silo.tasks.conversations import VERDICT_NAMES, Conversations, turns_of
from silo.tasks.fields import check_is_text, is_blank
from silo.tasks.ledger import EMPTY, Dropped, Ledger, Rows
from silo.tasks.marked_ids import MarkedIds, Marker, start_where_they_differ

_TURNS_TRIED_PAST = 3
"""How many longer versions are tried past the one that a binary search finds to fit.

A template may write the last turn longer than it writes an earlier one, so fewer turns are not always shorter.
"""


class _Item(NamedTuple):
    samples: list[list[Sample]]
    """For each side, its rows. There are several only where there is one side."""
    chats: Sequence[Conversation | Completion]
    """The conversation of each side. They are kept only where they may be rendered again with fewer turns."""
    spelled: list[Spelled]
    is_desirable: bool | None
    is_reduced: bool


class ConversationBuilder(Builder[Conversations]):
    bytes_a_byte = 48  # The rendered text, and for each id its offsets and its mask.
    expands = True

    def __init__(self, task: Conversations, settled: SettledTask, encoders: Sequence[Encoder]) -> None:
        super().__init__(task, settled, encoders)
        assert settled.chat is not None
        encoder = encoders[0]
        vocabulary = Vocabulary({*encoder.added_tokens.values()}, encoder.spellings.tokens, task.template is None)
        self._layouts, self._renderer = task.reader(settled.chat), task.renderer(settled.chat, vocabulary)
        self._marker = Marker(encoder, self._renderer.control_tokens)
        self._spellings = Spellings(encoder.spec, task.writable_tokens)
        self._facts, self._most = encoder.facts, task.max_length or NO_LIMIT

    def size_of(self, item: _Item) -> int:
        return sum(len(sample.text) for side in item.samples for sample in side)

    def extract(self, record: Record) -> _Item | Dropped:
        chats, _, is_desirable, is_reduced = self.task.read(self._layouts, record)
        for chat in chats:
            if dropped := self._reason_to_drop(chat):
                return dropped
        samples, spelled = list(map(self._samples, chats)), []
        if self.task.reads_specials or any(sample.own_tokens is not None for side in samples for sample in side):
            spelled = [found for text in texts_in(list(map(list, chats))) for found in self._spellings.in_text(text)]
        return _Item(samples, chats if self.task.overflow == "turns" else (), spelled, is_desirable, is_reduced)

    def _reason_to_drop(self, chat: Conversation | Completion) -> Dropped | None:
        trained = self.task.trained
        if isinstance(chat, Conversation):
            if not chat.messages or (trained == "nothing" and all(map(_says_nothing, chat.messages))):
                return EMPTY
            needs_answer = trained != "all" or any(turn["role"] == "assistant" for turn in chat.messages)
            has_target = trained == "nothing" or not needs_answer or bool(chat.trained_turns())
        else:
            if is_blank(chat.prompt) and is_blank(chat.completion):
                return EMPTY
            if self._facts.special_ids["eos"] is None and trained != "nothing":
                problem = "a plain completion ends with the eos token, and the tokenizer has none"
                raise BadRecord(f"{problem}. Name it with {flag('special', {'eos': 'TOKEN'})}", fatal=True)
            has_target = trained == "nothing" or not is_blank(chat.completion)
        return None if has_target else Dropped("no_target")

    def _samples(self, chat: Conversation | Completion) -> list[Sample]:
        samples = self._renderer.samples(chat, None if self.task.may_take_rows else 1)
        for sample in samples:
            if not sample.text.isascii():
                check_is_text(sample.text)  # JSON inside a text may have had half an emoji.
        return samples

    def build(self, items: Sequence[_Item], ledger: Ledger) -> Iterator[Rows]:
        kept, lost = np.ones(len(items), bool), np.zeros(len(items), np.int64)
        sides = []
        for number, name in enumerate(self.task.sides):
            marked, owners = self._encoded([item.samples[number] for item in items])
            ledger.uncut(name, marked.ids.lengths, owners)
            lost += _sums(marked.ids.lengths, owners, len(items))
            is_long = _sums(marked.ids.lengths > self._most, owners, len(items)) > 0
            if self.task.overflow == "turns" and is_long.any():
                own = zip(items, is_long.tolist(), strict=True)
                marked, owners = self._encoded([self._fewer_turns(item, number, must) for item, must in own])
                is_long = _sums(marked.ids.lengths > self._most, owners, len(items)) > 0
            if self.task.overflow != "truncate":
                ledger.drop(kept, is_long, "too_long")
            sides.append(marked)
        if len(sides) == 2:
            are_plain = [at for at, item in enumerate(items) if item.samples[0][0].is_plain]
            start_where_they_differ(sides[0], sides[1], are_plain)
        sides = [marked.cut(self._most, self._facts.keeps_end) for marked in sides]
        rows = self._rows_to_keep(sides, owners, kept, ledger)
        sides, owners = [marked.take(rows) for marked in sides], owners[rows]
        ledger.cut((lost - sum(_sums(marked.ids.lengths, owners, len(items)) for marked in sides))[kept])
        for at, item in enumerate(items):
            ledger.counts.parts_left_out += item.is_reduced and bool(kept[at])
            for found in item.spelled:
                ledger.note_spelled(found, [at])
        columns = self._columns(sides, ledger)
        columns["label"] = [VERDICT_NAMES[bool(items[at].is_desirable)] for at in owners.tolist()]
        yield Rows(owners, columns)

    def _encoded(self, samples: list[list[Sample]]) -> tuple[MarkedIds, Array]:
        """Encodes the rows of some items, and also gives each row's item."""
        owners = np.arange(len(samples)).repeat(np.array(list(map(len, samples)), np.int64))
        return self._marker.encode([sample for own in samples for sample in own]), owners

    def _rows_to_keep(self, sides: list[MarkedIds], owners: Array, kept: Array, ledger: Ledger) -> Array:
        """Gives the rows to keep, which are those with something to train.

        It drops the items whose two sides are equal, and those that have no such row.
        """
        is_useful = np.ones(len(owners), bool)
        for marked in sides if self.task.trained != "nothing" else ():
            is_useful &= trained_counts(marked.trained) > 0
        if len(sides) == 2:
            chosen, rejected = (marked.ids for marked in sides)
            are_equal = np.array([np.array_equal(chosen[at], rejected[at]) for at in range(len(owners))], bool)
            has_answer = trained_counts(Ragged(sides[0].turns.values == Turn.ANSWER, chosen.offsets)) > 0
            ledger.drop(kept, are_equal & has_answer, "identical")
        ledger.drop(kept, _sums(is_useful, owners, len(kept)) == 0, "no_target")
        return np.flatnonzero(is_useful & kept[owners])

    def _columns(self, sides: list[MarkedIds], ledger: Ledger) -> dict[str, Values]:
        columns: dict[str, Values] = {}
        for (name, mask), marked in zip(self.task.sides.items(), sides, strict=True):
            columns[name] = ledger.stored(name, marked.ids, self._facts)
            columns[turns_of(name)] = runs_of_turns(marked.turns)
            if mask:
                columns[mask] = trained = marked.trained
                ledger.counts.trained_tokens += int(np.count_nonzero(trained.values))
        return columns

    def _fewer_turns(self, item: _Item, side: int, is_long: bool) -> list[Sample]:
        """Gives the rows of one side, with fewer turns if it `is_long`.

        They are those of its longest start that fits and ends with an answer, or of all of it if no start does.
        """
        if not is_long or not isinstance(chat := item.chats[side], Conversation):
            return item.samples[side]
        roles = enumerate((message["role"] for message in chat.messages), 1)
        ends = [end for end, role in roles if role == "assistant" and chat.given < end < len(chat.messages)]

        def fitting(end: int) -> list[Sample] | None:
            try:
                samples = self._samples(chat._replace(messages=chat.messages[:end]))
            except BadRecord:
                return None
            return samples if self._marker.encode(samples).ids.lengths.max() <= self._most else None

        about = bisect_left(ends, True, key=lambda end: fitting(end) is None)
        return next(filter(None, map(fitting, reversed(ends[: about + _TURNS_TRIED_PAST]))), item.samples[side])


def _sums(values: Array, owners: Array, count: int) -> Array:
    """Adds up the values of each item's rows."""
    return np.bincount(owners, values, count).astype(np.int64)


def _says_nothing(message: dict[str, str]) -> bool:
    return message["role"] == "system" or (is_blank(message.get("content", "")) and "tool_calls" not in message)
