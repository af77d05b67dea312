"""The parallel task."""

import difflib
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace
from typing import Annotated, Any, Literal

import msgspec

from silo.arrays import Values, apply_template
from silo.errors import OptionError
from silo.format.manifest import Settings
from silo.lazy import np
from silo.options import Length, TwoNames, option
from silo.phrases import bad_option, flag, listing
from silo.schema import TARGET_TEXT, Column, TextPart, TokenizerFacts
from silo.sources.base import BadRecord, Expectation, Record
from silo.tasks.base import MAX_LENGTH, OVERFLOW, Builder, FirstRecords, RawText, SeparateTexts, SettledTask
from silo.tasks.fields import MISSING, is_blank, lookup, text_field
from silo.tasks.ledger import EMPTY, Dropped, Ledger, Rows, room_for_text
from silo.tasks.slots import Slot, slots_of

Ratio = Annotated[float, msgspec.Meta(ge=1, lt=1e9, description="a number of 1 or more")]
_LINE = "text"
"""The field that a line of a plain text file has."""


@dataclass(frozen=True, kw_only=True)
class Parallel(SeparateTexts, RawText):
    """A source and its target, such as a translation or a summary: two fields, or two line-aligned files."""

    name = "parallel"
    example = "train.de train.en --max-ratio 3"
    example_tokenizer = "google-t5/t5-small"
    formats = ("text", "csv", "tsv")

    fields: TwoNames = option(
        ("source", "target"),
        "The two fields.",
        unset="source target",
        group="Reading",
        metavar="SOURCE TARGET",
        nargs=2,
    )
    max_length: Length | None = MAX_LENGTH
    max_target_length: Length | None = option(None, "The most ids in a target.", unset="as for the source")
    overflow: Literal["truncate", "drop"] = OVERFLOW
    max_ratio: Ratio | None = option(None, "Drop a pair if a side has over R times the other's pieces.", metavar="R")
    target_tokenizer: object = option(None, "A tokenizer of its own for the target.", metavar="T")
    source_lang: str | None = option(None, "NLLB's or mBART's code, such as eng_Latn or en_XX.", metavar="L")
    target_lang: str | None = option(None, "The same for the target.", metavar="L")
    sources_only: bool = option(False, "The records have no targets. Under --like, silo sees that itself.")
    language_last: bool | None = option(None, "The code follows the text.", unset="as in the tokenizer", hidden=True)

    @classmethod
    def passed_on(cls, earlier: dict[str, Any], given: dict[str, Any], word_fields: dict[str, str]) -> dict[str, Any]:
        return super().passed_on(earlier, given, word_fields) | {"sources_only": False}

    def takes_two_files(self, has_transform: bool) -> bool:
        return not self.sources_only and (has_transform or set(self.fields) <= {"source", "target"})

    @property
    def fields_with_text(self) -> Sequence[str]:
        return (self.fields[0], _LINE) if self.sources_only else self.fields

    def prose(self, record: Record, settled: SettledTask) -> list[Slot]:
        """Leaves a field `text` alone, unless it is the source."""
        if not self.sources_only:
            return super().prose(record, settled)
        return slots_of(record, self.fields[0] if lookup(record, self.fields[0]) is not MISSING else _LINE)

    def expectation(self) -> Expectation:
        wanted = Expectation(shape="table", required=(tuple(self.fields),), named_by="fields")
        return self.without_targets(wanted) if self.sources_only else wanted

    def without_targets(self, wanted: Expectation) -> Expectation:
        return replace(wanted, shape="text", required=(tuple(self.fields), (self.fields[0],), (_LINE,)))

    def form_of(self, request: Record) -> str:
        return "with target" if isinstance(target := lookup(request, self.fields[1]), str) and target.strip() else ""

    def for_requests(self, form: str, first: FirstRecords, recipe: Settings) -> SettledTask:
        return replace(self, sources_only=not form).settle(first)

    def settle(self, first: FirstRecords) -> SettledTask:
        records = first.read() if first.earlier.records and not self.sources_only else []
        if records and all(lookup(record, self.fields[1]) in (MISSING, None, "") for record in records):
            settled = replace(self, sources_only=True).settle(first)
            return replace(settled, notes=(*settled.notes, "the records have no targets"), found={"targets": "none"})
        sides = first.tokenizers[0], first.tokenizers[-1]
        (_, known), (_, known_to_target) = sides
        source, target = self.source_lang, self.target_lang
        if not (source or target or known_to_target.codes) or self.no_special_tokens:
            if source or target:
                raise OptionError(f"a language's code is a special token, so leave out {flag('no_special_tokens')}")
            return SettledTask(self)
        source, target = source or known.source, target or known_to_target.target
        if not (source and target):
            remedy = f"Pass {flag('source_lang')} and {flag('target_lang')}, as in {listing(known_to_target.codes, 3)}."
            raise OptionError(f"the tokenizer marks each text's language, so it needs that of both sides. {remedy}")
        is_last, templates = known.comes_last if self.language_last is None else self.language_last, []
        for name, code, (facts, languages) in zip(("source_lang", "target_lang"), (source, target), sides, strict=True):
            if code not in languages.ids:
                alike = listing(difflib.get_close_matches(code, languages.codes, 5, 0))
                raise bad_option(name, f"one of the language codes of {facts.name} (the nearest: {alike})", code)
            templates.append(languages.template(facts, code, is_last))
        task = replace(self, source_lang=source, target_lang=target, language_last=is_last)
        return SettledTask(task, templates=tuple(templates), notes=(f"languages: {source} to {target}",))

    def columns(self, settled: SettledTask) -> list[Column]:
        limit = "max_target_length" if self.max_target_length else "max_length"
        source = Column("source_ids", "ids", batch_name="input_ids")
        if self.sources_only:
            return [source]
        return [source, Column("target_ids", "ids", 1, limit, batch_name="labels"), TARGET_TEXT]

    def parts(self, settled: SettledTask) -> list[TextPart]:
        return [
            TextPart("source", "source_ids", "text", self.fields[0], self.prefix),
            TextPart("target", "target_ids", "prompt", self.fields[1]),
        ][: 1 if self.sources_only else 2]

    def least_lengths(self, tokenizers: list[TokenizerFacts]) -> dict[str, int]:
        least = 3 if self.source_lang else super().least_lengths(tokenizers)["max_length"]
        return {"max_length": least, "max_target_length": least}

    def builder(self) -> type[Builder[Any]]:
        return ParallelBuilder

    def gold_reader(self, settled: SettledTask) -> Callable[[Record], Record | None]:
        return lambda record: {"target": None if self.sources_only else text_field(record, self.fields[1], "fields")}


class ParallelBuilder(Builder[Parallel]):
    def extract(self, record: Record) -> tuple[str, ...] | Dropped:
        task, (source, target) = self.task, self.task.fields
        if self.settled.found and lookup(record, target) not in (MISSING, None, ""):
            remedy = f"Put one that has a target first, or pass {flag('sources_only', True)}"
            raise BadRecord(f"this record has a target, and the first ones have none. {remedy}", fatal=True)
        if task.sources_only and lookup(record, source) is MISSING and _LINE in record:
            source = _LINE
        texts = [text_field(record, field, "fields") for field in (source, target)[: 2 - task.sources_only]]
        if any(map(is_blank, texts)) and not self.settled.keeps_all:
            return EMPTY
        return task.prefix + texts[0], *texts[1:]

    def build(self, items: Sequence[tuple[str, ...]], ledger: Ledger) -> Iterator[Rows]:
        task = self.task
        encoders = (self.encoders[0], self.encoders[-1])[: 2 - task.sources_only]
        sides = [ledger.encode(encoder, [pair[side] for pair in items]) for side, encoder in enumerate(encoders)]
        templates = self.settled.templates or [encoder.facts.single for encoder in encoders]
        added = [template.added for template in templates[: len(sides)]]
        rooms = list(map(room_for_text, (task.max_length, task.max_target_length or task.max_length), added))
        lengths = np.stack([side.ids.lengths for side in sides], axis=1)
        excess = np.maximum(0, lengths - rooms).sum(axis=1)
        kept = np.ones(len(items), bool)
        ledger.drop(kept, lengths.min(axis=1) == 0, "empty")
        ledger.drop_short(kept, (lengths + added).min(axis=1), task.min_length)
        if task.overflow == "drop":
            ledger.drop(kept, excess > 0, "too_long")
        if task.max_ratio is not None:
            ledger.drop(kept, lengths.max(axis=1) / np.maximum(1, lengths.min(axis=1)) > task.max_ratio, "ratio")
        owners = np.flatnonzero(kept)
        ledger.cut(excess[owners])
        columns: dict[str, Values] = {TARGET_TEXT.name: [items[at][-1] for at in owners.tolist()]}
        for at, (name, side) in enumerate(zip(("source_ids", "target_ids"), sides, strict=False)):
            ledger.uncut(name, side.ids.lengths + added[at])
            ledger.capped(side.capped_words[owners], side.capped_tokens[owners])
            ids = side.ids.segments().take(owners).cut(rooms[at], encoders[at].facts.keeps_end)
            columns[name] = ledger.stored(name, apply_template(templates[at], [ids]), encoders[at].facts)
        yield Rows(owners, columns)
