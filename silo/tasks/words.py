"""The words task."""

import json
from bisect import bisect_left, bisect_right
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace
from typing import Any, Literal, NamedTuple

from silo.arrays import Array, Lists, Ragged, Segments, Values, join, offsets_of, rank_in_group, sum_groups
from silo.encode.encoder import Encoder
from silo.errors import InputError, OptionError, TokenizerError
from silo.format.counts import Counts, Summary
from silo.format.manifest import Settings
from silo.lazy import np
from silo.options import Count, Length, Name, Names, option
from silo.phrases import NO_LIMIT, counted, excerpt, flag, listing
from silo.schema import NO_LABEL, WHOLE_TEXT, Column, TextPart
from silo.sources.base import BadRecord, Expectation, Record
from silo.sources.formats.conll import Sentences
from silo.tasks import spans
from silo.tasks.base import MAX_LENGTH, OVERFLOW, OVERLAP, Builder, FirstRecords, SettledTask, Task
from silo.tasks.fields import MISSING, field_names, first_present, lookup, missing_field, wrong_type
from silo.tasks.labelling import labels
from silo.tasks.labelling.labelled import LABELS, UNKNOWN_LABELS
from silo.tasks.ledger import EMPTY, Dropped, Ledger, Rows, blocks, room_for_text
from silo.tasks.slots import Slot, slots_of

WORD_FIELDS = ("words", "tokens")
TAG_FIELDS = ("tag", "tags", "ner_tags", "labels", "pos_tags")
TREE_FIELDS = ("upos", "head", "deprel")
_LABEL_FIELDS = (*TAG_FIELDS, "upos", "head")


@dataclass(frozen=True, kw_only=True)
class Words(Task):
    """Sentences with a label on each word: CoNLL-U, CoNLL, JSON lists, or text with labelled spans."""

    name = "words"
    between_texts = " "
    example = "en_ewt-ud-train.conllu"
    formats = ("conll", "conllu")

    max_word_pieces: Count = option(20, "Keep only a word's first N pieces; 0 for no cap.")
    max_length: Length | None = MAX_LENGTH
    overflow: Literal["truncate", "drop", "window"] | None = option(
        None, OVERFLOW.help, unset="drop where words have heads, else truncate"
    )
    overlap: Count = OVERLAP
    word_column: Name | None = option(
        None, "A column's number from 1, a CoNLL-U column's name, or a JSON field.", group="Reading", metavar="C"
    )
    tag_column: Name | None = option(
        None, "The labels' column.", unset="the last; in CoNLL-U upos, head and deprel", group="Labels", metavar="C"
    )
    offsets: spans.Units | None = option(
        None, "What the offsets of spans count.", unset="whichever fits the words", group="Labels"
    )
    own_tokens: bool = option(
        False, "Take an export's own tokens for the words. Requests must then have them too.", group="Reading"
    )
    labels: Names | None = LABELS
    unknown_labels: Literal["error", "ignore"] = UNKNOWN_LABELS

    @classmethod
    def passed_on(cls, earlier: dict[str, Any], given: dict[str, Any], word_fields: dict[str, str]) -> dict[str, Any]:
        """Gives the options that `like` passes on.

        A long sentence becomes windows. A tree cannot, so it stays whole.
        """
        options = super().passed_on(earlier, given, word_fields) | {"offsets": None}
        if "head" in word_fields and not given.get("tag_column"):
            return options | {"max_length": None}
        return options | ({"overflow": "window"} if (options | given)["max_length"] else {})

    @property
    def collator(self) -> str:
        return "WordLabels"

    @property
    def cap_in_texts(self) -> int:
        """The encoder's cap on a word, which is 0 for none. The words are given here, so the builder caps them."""
        return 0

    def expectation(self) -> Expectation:
        word, tag = self.word_column, self.tag_column
        lists = ((name,) for name in (word, *WORD_FIELDS) if name)
        required = (*lists, *(("text", name) for name in spans.SPAN_FIELDS))
        optional = tuple(filter(None, (tag, *TAG_FIELDS, *TREE_FIELDS)))
        return Expectation(
            shape="words",
            required=required,
            optional=optional,
            word_column=word,
            tag_column=tag,
            named_by="word_column",
        )

    def prose(self, record: Record, settled: SettledTask) -> list[Slot]:
        return slots_of(record, settled.word_fields["words"])

    def settle(self, first: FirstRecords) -> SettledTask:
        records, word, tag = first.read(), self.word_column, self.tag_column
        if isinstance(first.format, Sentences):  # It has put the chosen columns under these names.
            word, tag = "words", tag and "tag"
        if with_spans := self._with_spans(records, word, first):
            return with_spans
        words = word or next(filter(None, (first_present(record, WORD_FIELDS) for record in records)), "words")
        for field, what, named_by in ((words, "words", "word_column"), (tag, "labels", "tag_column")):
            if field and records and all(lookup(record, field) is MISSING for record in records):
                raise InputError(
                    f"{first.source}: expected a list of {what} in {excerpt(field)}, found "
                    f"{listing(field_names(records[0]))}. Name the field with {flag(named_by)}."
                )
        labelled = {"tag": tag} if tag else _label_fields(records)
        if "head" in labelled and self.overflow not in (None, "drop"):
            raise OptionError(
                f"{flag('overflow', self.overflow)} would leave heads that point outside their row, so only drop is "
                f"accepted. To tag without the trees, pass {flag('tag_column', 'upos')}."
            )
        task = replace(self, overflow=self.overflow or ("drop" if "head" in labelled else "truncate"))
        origin = "" if words == "words" else f"words from the field {words}; "
        note = f"{origin}labels of each word: {', '.join(labelled.values()) or 'none'}"
        declared = {column: names for column, field in labelled.items() if (names := first.class_names(column, field))}
        settled = SettledTask(task, {"words": words} | labelled, class_names=declared, notes=(note,))
        return replace(settled, minus_one_is_missing=bool(declared or first.inherited), saw_records=bool(records))

    def _with_spans(self, records: list[Record], word: str | None, first: FirstRecords) -> SettledTask | None:
        def is_in(field: str, holds: Callable[[Any], object]) -> bool:
            return any(holds(lookup(record, field)) for record in records)

        if any(is_in(name, _is_list_of_text) for name in ([word] if word else WORD_FIELDS)):
            return None
        named = [word] if word else spans.TEXT_FIELDS
        text = next((name for name in named if is_in(name, lambda value: isinstance(value, str))), None)
        field = self.tag_column or spans.span_field(records)
        if not text or not (field or word or first.inherited):
            return None
        offsets = self.offsets or (spans.units_of(records, text, field) if field else None)
        return SettledTask(
            replace(self, overflow=self.overflow or "truncate", offsets=offsets),
            {"words": text} | ({"tag": field} if field else {}),
            has_spans=True,
            notes=(f"words from the text in {text}; spans: {field or 'none'}",),
        )

    def columns(self, settled: SettledTask) -> list[Column]:
        per_word = [Column(name, "words" if name == "words" else "word_label") for name in settled.word_fields]
        return [Column("input_ids", "ids"), Column("word_lengths", "word_lengths"), *per_word] + [
            WHOLE_TEXT
        ] * settled.has_spans

    def parts(self, settled: SettledTask) -> list[TextPart]:
        return [TextPart("text", "input_ids", field="words", trace="words")]

    def form_of(self, request: Record) -> str:
        """Says whether a request is a text or a list of words, and names the fields of its columns."""
        lists = (name for name in (self.word_column, *WORD_FIELDS) if name and _is_word_list(lookup(request, name)))
        if words := next(lists, None):
            named = self.tag_column and isinstance(lookup(request, self.tag_column), list)
            labelled = {"tag": self.tag_column} if named else _label_fields([request])
            return json.dumps([False, {"words": words} | labelled])
        texts = (
            name for name in (self.word_column, *spans.TEXT_FIELDS) if name and isinstance(lookup(request, name), str)
        )
        named = self.tag_column and isinstance(lookup(request, self.tag_column), list)
        field = self.tag_column if named else spans.span_field([request])
        return json.dumps([True, {"words": next(texts, "text")} | ({"tag": field} if field else {})])

    def for_requests(self, form: str, first: FirstRecords, recipe: Settings) -> SettledTask:
        has_spans, fields = json.loads(form)
        if "upos" in fields and "tag" in recipe.word_columns:
            fields["tag"] = fields["upos"]
        return SettledTask(
            replace(self, overflow=self.overflow or "truncate", offsets=recipe.options["offsets"] or "characters"),
            {name: field for name, field in fields.items() if name in recipe.word_columns},
            known_labels=first.inherited,
            implied_labels={"tag": labels.implied_tags(first.inherited.get("tag", []))},
            class_names=recipe.class_names,
            has_spans=has_spans,
            minus_one_is_missing=True,
            saw_records=False,
        )

    def as_request(self, text: str) -> Record:
        return {"text": text}

    def builder(self) -> type[Builder[Any]]:
        return WordsBuilder

    def gold_reader(self, settled: SettledTask) -> Callable[[Record], Record | None]:
        def read(record: Record) -> Record | None:
            has_spans = isinstance(lookup(record, settled.word_fields["words"]), str)
            found = (of_spans if has_spans else of_lists).extract(record)
            if isinstance(found, Dropped):  # Among records without tags, a blank one still gets its line.
                return {"words": []} if settled.word_fields.keys() == {"words"} else None
            return found.columns

        of_lists, of_spans = (WordsBuilder(self, replace(settled, has_spans=spans), []) for spans in (False, True))
        return read

    @classmethod
    def advice(cls, summary: Summary, is_like_another: bool) -> Iterator[str]:
        if summary.spans_inside_words:
            yield (
                f"{counted(summary.spans_inside_words, 'span')} with an end inside a word, which gets the tag whole. "
                f"If that is wrong, check the offsets, or take the records' tokens with {flag('own_tokens', True)}."
            )
        if summary.spans_moved:
            yield f"{counted(summary.spans_moved, 'span')} moved to the nearest place where the text of each stands."
        if summary.spans_dropped:
            yield (
                f"{counted(summary.spans_dropped, 'span')} left out. A word has one tag, so of spans that overlap the "
                "longest stays; and a span must cover some word."
            )
        if is_like_another and summary.truncated:
            yield (
                f"words of {counted(summary.truncated, 'sentence')} were cut off, so a score on this data is "
                f"not one on all of it. Keep them with {flag('overflow', 'window')}."
            )


def _is_list_of_text(value: Any) -> bool:
    return isinstance(value, list) and any(isinstance(item, str) for item in value[:1])


def _is_word_list(value: Any) -> bool:
    return value == [] or _is_list_of_text(value)


def _label_fields(records: list[Record]) -> dict[str, str]:
    """Finds the field of each label column. The first record that has any labels tells their kind."""
    present = [{name: None for name, value in record.items() if value is not None} for record in records]
    names = next((names for names in present if first_present(names, _LABEL_FIELDS)), {})
    if "head" in names or "upos" in names:
        return {name: name for name in TREE_FIELDS if any(name in names for names in present)}
    # A field that is null throughout is still a column of labels.
    found = first_present(names, TAG_FIELDS) or first_present(records[0] if records else {}, TAG_FIELDS)
    return {"tag": found} if found else {}


class Sentence(NamedTuple):
    columns: dict[str, list[Any]]
    unknown_labels: int
    lacks_labels: bool
    span_fates: tuple[int, ...] = ()
    """How many of its spans were moved, how many were dropped, and how many end inside a word."""
    text: str | None = None


class WordsBuilder(Builder[Words]):
    def __init__(self, task: Words, settled: SettledTask, encoders: Sequence[Encoder]) -> None:
        super().__init__(task, settled, encoders)
        known, declared, ignores = settled.known_labels, settled.class_names, task.unknown_labels == "ignore"
        known = {column: [*names, *settled.implied_labels.get(column, ())] for column, names in known.items()}
        self._classes = {
            column: labels.Classes(field, known.get(column), ignores, declared.get(column))
            for column, field in settled.word_fields.items()
            if column not in ("words", "head")
        }
        self._names: dict[str, dict[str, str | None]] = {column: {} for column in self._classes}

    def extract(self, record: Record) -> Sentence | Dropped:
        if not self.settled.has_spans:
            return self._sentence(record)
        text, field = self.settled.word_fields["words"], self.settled.word_fields.get("tag")
        if field is None and not self.settled.keeps_all and (late := spans.span_field([record])):
            problem = f"this text has spans in {excerpt(late)}, unseen at the start"
            raise BadRecord(f"{problem}. Pass {flag('tag_column', late)}", fatal=True)
        words, tags, *fates = spans.tagged_words(record, text, field, self.task.offsets, self.task.own_tokens)
        found = self._sentence({text: words} | ({field: tags} if field else {}))
        return (
            found if isinstance(found, Dropped) else found._replace(span_fates=tuple(fates), text=lookup(record, text))
        )

    def _sentence(self, record: Record) -> Sentence | Dropped:
        columns: dict[str, list[Any]] = {}
        unknown, lacks_labels = 0, False
        if (
            len(self.settled.word_fields) == 1
            and not self.settled.keeps_all
            and (late := _label_fields([record]))
            and (name := first_present(record, late.values()))
            and isinstance(record[name], list)
        ):
            remedy = "Put one that has them first" if self.settled.saw_records else f"Pass {flag('tag_column', name)}"
            raise BadRecord(f"this sentence has labels in {excerpt(name)}, unseen at the start. {remedy}", fatal=True)
        for column, field in self.settled.word_fields.items():
            values = lookup(record, field)
            if column != "words" and (values is MISSING or values is None):
                values, lacks_labels = [None] * len(columns["words"]), True
            if values is MISSING:
                raise missing_field(
                    record, f"the field {excerpt(field)}", f"Name the right one with {flag('word_column')}"
                )
            if not isinstance(values, list) or (column == "words" and not set(map(type, values)) <= {str}):
                raise wrong_type(field, "a list of words" if column == "words" else "a list of labels", values)
            if len(values) != (count := len(columns.get("words", values))):
                problem = f"expected {counted(count, 'label')}, one a word, got {len(values)}"
                raise BadRecord(f"field {excerpt(field)}: {problem}")
            if column == "head":
                values = [_head(field, value, count) for value in values]
            elif column != "words":
                names = self._label_names(column, values)
                if None in names:
                    named = zip(names, values, strict=True)
                    unknown += sum(name is None and not self._is_none(column, value) for name, value in named)
                values = names
            columns[column] = values
        return Sentence(columns, unknown, lacks_labels) if columns["words"] else EMPTY

    def _label_names(self, column: str, values: list[Any]) -> list[str | None]:
        seen = self._names[column]
        try:
            return [seen[value] for value in values]
        except (KeyError, TypeError):
            names = [None if self._is_none(column, value) else self._classes[column].name(value) for value in values]
            if len(seen) < labels.MAX_LABELS:
                seen.update((value, name) for value, name in zip(values, names, strict=True) if isinstance(value, str))
            return names

    def _is_none(self, column: str, value: Any) -> bool:
        is_minus_one = self.settled.minus_one_is_missing and value in labels.MINUS_ONE
        return _is_missing(value) or (is_minus_one and not self._classes[column].lists(value))

    def build(self, items: Sequence[Sentence], ledger: Ledger) -> Iterator[Rows]:
        task, facts = self.task, self.encoders[0].facts
        room = room_for_text(task.max_length, facts.single.added)
        flat = {name: [value for item in items for value in item.columns[name]] for name in self.settled.word_fields}
        sentences = offsets_of([len(item.columns["words"]) for item in items])
        sentence_of_word = np.arange(len(items)).repeat(np.diff(sentences))
        pieces, capped = self._encode_words(flat["words"], sentence_of_word, room, ledger)
        totals = sum_groups(pieces.lengths, sentences)
        uncut = np.minimum(pieces.lengths + capped, task.max_word_pieces or NO_LIMIT)
        ledger.uncut("input_ids", sum_groups(uncut, sentences) + facts.single.added)
        kept = np.ones(len(items), bool)
        if task.overflow == "drop":
            ledger.drop(kept, totals > room, "too_long")
        ledger.capped(sum_groups(capped > 0, sentences)[kept], sum_groups(capped, sentences)[kept])
        _count([items[at] for at in np.flatnonzero(kept).tolist()], ledger.counts)

        # A row is (item, first word, first labelled word, end), in words from the start of the batch.
        rows: list[tuple[int, int, int, int]] = []
        bounds, places = sentences.tolist(), pieces.offsets.tolist()
        for item in np.flatnonzero(kept).tolist():
            start, stop = bounds[item : item + 2]
            if facts.keeps_end and task.overflow == "truncate":
                start = bisect_left(places, places[stop] - room, start, stop)
            windows = _windows(places, start, stop, room, task.overlap)
            rows += [(item, *window) for window in (windows if task.overflow == "window" else [next(windows)])]
        owners, first, labelled, end = np.array(rows, np.int64).reshape(-1, 4).T
        ids = Segments(pieces.values, pieces.offsets[first], pieces.offsets[end] - pieces.offsets[first])
        if task.overflow == "truncate":
            ledger.cut(totals[owners] - ids.lengths)

        is_first = np.diff(owners, prepend=-1) != 0
        for block in blocks(ids):
            counts = end[block] - first[block]
            offsets = offsets_of(counts)
            words = np.repeat(first[block], counts) + rank_in_group(counts)
            is_labelled = (words >= np.repeat(labelled[block], counts)).tolist()
            columns: dict[str, Values] = {
                "input_ids": ledger.framed("input_ids", ids.take(block), facts),
                "word_lengths": Ragged(pieces.lengths[words].astype(np.int32), offsets),
            }
            if self.settled.has_spans:
                own = zip(owners[block].tolist(), is_first[block].tolist(), strict=True)
                columns[WHOLE_TEXT.name] = [items[item].text if has_text else None for item, has_text in own]
            for name, values in flat.items():
                chosen = [values[word] for word in words.tolist()]
                if name == "head":
                    columns[name] = Ragged(np.array(chosen, np.int32), offsets)
                else:
                    if name != "words" and task.overlap:
                        chosen = [value if stays else None for value, stays in zip(chosen, is_labelled, strict=True)]
                    columns[name] = Lists(chosen, offsets)
            yield Rows(owners[block], columns)

    def _encode_words(self, words: list[str], owners: Array, room: int, ledger: Ledger) -> tuple[Ragged, Array]:
        """Encodes words to at least one piece each, and counts the pieces that each lost."""
        encoder = self.encoders[0]
        ids = ledger.encode(encoder, [" " + word for word in words] if encoder.byte_level else words, owners).ids
        # A word longer than a whole row can only be capped, unless its sentence is to be dropped.
        most = min(self.task.max_word_pieces or NO_LIMIT, NO_LIMIT if self.task.overflow == "drop" else room)
        parts = [ids.segments().cut(most)]
        if (is_empty := ids.lengths == 0).any():
            unknown = encoder.facts.special_ids["unk"]
            if unknown is None:
                word = excerpt(words[int(is_empty.argmax())])
                remedy = f"Name one with {flag('special', {'unk': 'TOKEN'})}."
                raise TokenizerError(f"the word {word} has no pieces, and the tokenizer no unknown token. {remedy}")
            parts.append(Segments(np.array([unknown]), np.zeros(len(ids), np.int64), is_empty.astype(np.int64)))
        return join(parts, encoder.facts.dtype), ids.lengths - parts[0].lengths


def _count(items: list[Sentence], counts: Counts) -> None:
    counts.unknown_labels += sum(item.unknown_labels for item in items)
    counts.untagged += sum(item.lacks_labels for item in items)
    for moved, dropped, inside_words in filter(None, (item.span_fates for item in items)):
        counts.spans_moved += moved
        counts.spans_dropped += dropped
        counts.spans_inside_words += inside_words


def _windows(places: list[int], first: int, stop: int, room: int, overlap: int) -> Iterator[tuple[int, int, int]]:
    """Yields the first word, the first labelled word and the end of each window of a sentence.

    Words that a window repeats are context, and carry no label.
    """
    labelled = first
    while labelled < stop:
        end = bisect_right(places, places[first] + room, first, stop + 1) - 1
        yield first, labelled, end
        if end < stop:
            first = bisect_left(places, max(places[end] - overlap, places[end + 1] - room), first, end)
        labelled = end


def _is_missing(value: Any) -> bool:
    return value is None or value in ("_", "", NO_LABEL)


def _head(field: str, value: Any, words: int) -> int:
    if _is_missing(value):
        return NO_LABEL
    head = int(value) if isinstance(value, str) and value.isdecimal() and len(value) < 10 else value
    if type(head) is not int or not 0 <= head <= words:
        raise wrong_type(field, f"a word's number from 0 to {words}, or _", value)
    return head
