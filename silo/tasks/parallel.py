"""The parallel task."""

import difflib
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace
from typing import Annotated, Any, Literal

import msgspec

from silo.arrays import Values, apply_template
from silo.errors import OptionError
from silo.lazy import np
from silo.options import Length, TwoNames, option
from silo.phrases import bad_option, flag, listing
from silo.schema import TARGET_TEXT, Column, TextPart, TokenizerFacts
from silo.sources.base import Expectation, Record
from silo.tasks.base import MAX_LENGTH, OVERFLOW, Builder, FirstRecords, RawText, SeparateTexts, SettledTask
from silo.tasks.fields import is_blank, text_field
from silo.tasks.ledger import EMPTY, Dropped, Ledger, Rows, room_for_text

Ratio = Annotated[float, msgspec.Meta(ge=1, lt=1e9, description="a number of 1 or more")]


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
    language_last: bool | None = option(None, "The code follows the text.", unset="as in the tokenizer", hidden=True)

    def takes_two_files(self, has_transform: bool) -> bool:
        return has_transform or set(self.fields) <= {"source", "target"}

    @property
    def fields_with_text(self) -> Sequence[str]:
        return self.fields

    def expectation(self) -> Expectation:
        return Expectation(shape="table", required=(tuple(self.fields),), named_by="fields")

    def settle(self, first: FirstRecords) -> SettledTask:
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
        return [source, Column("target_ids", "ids", 1, limit, batch_name="labels"), TARGET_TEXT]

    def parts(self, settled: SettledTask) -> list[TextPart]:
        return [
            TextPart("source", "source_ids", "text", self.fields[0], self.prefix),
            TextPart("target", "target_ids", "prompt", self.fields[1]),
        ]

    def least_lengths(self, tokenizers: list[TokenizerFacts]) -> dict[str, int]:
        least = 3 if self.source_lang else super().least_lengths(tokenizers)["max_length"]
        return {"max_length": least, "max_target_length": least}

    def builder(self) -> type[Builder[Any]]:
        return ParallelBuilder

    def gold_reader(self, settled: SettledTask) -> Callable[[Record], Record | None]:
        return lambda record: {"target": text_field(record, self.fields[1], "fields")}


class ParallelBuilder(Builder[Parallel]):
    def extract(self, record: Record) -> tuple[str, str] | Dropped:
        source, target = (text_field(record, field, "fields") for field in self.task.fields)
        return EMPTY if is_blank(source) or is_blank(target) else (self.task.prefix + source, target)

    def build(self, items: Sequence[tuple[str, str]], ledger: Ledger) -> Iterator[Rows]:
        task, encoders = self.task, (self.encoders[0], self.encoders[-1])
        sides = [ledger.encode(encoder, [pair[side] for pair in items]) for side, encoder in enumerate(encoders)]
        templates = self.settled.templates or [encoder.facts.single for encoder in encoders]
        added = [template.added for template in templates]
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
        columns: dict[str, Values] = {TARGET_TEXT.name: [items[at][1] for at in owners.tolist()]}
        for at, (name, side) in enumerate(zip(("source_ids", "target_ids"), sides, strict=True)):
            ledger.uncut(name, side.ids.lengths + added[at])
            ledger.capped(side.capped_words[owners], side.capped_tokens[owners])
            ids = side.ids.segments().take(owners).cut(rooms[at], encoders[at].facts.keeps_end)
            columns[name] = ledger.stored(name, apply_template(templates[at], [ids]), encoders[at].facts)
        yield Rows(owners, columns)
