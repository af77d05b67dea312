"""Rows that hold the ids of their passages, and rows of questions or passages alone."""

from collections.abc import Iterator, Sequence
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np

from silo.arrays import Array, Lists, Ragged, Values, join, longest_first, offsets_of, sum_groups, template_parts
from silo.phrases import excerpt, flag
from silo.schema import scores_of
from silo.sources.base import Record
from silo.tasks.base import Builder
from silo.tasks.fields import MISSING, is_blank, lookup, missing_field, text_field
from silo.tasks.ledger import EMPTY, Dropped, Ledger, Rows, room_for_text
from silo.tasks.passages.layouts import listed_passages, scores_in, title_and_text


class _Group(NamedTuple):
    titles: list[str]
    """Each passage's title, or "" where the passage is not encoded as a pair."""
    texts: list[str]
    scores: Sequence[float] = ()


class Query(NamedTuple):
    query: str
    groups: list[_Group]
    passages_cut: int = 0


class QueryBuilder(Builder[Any]):
    """What all builders of the retrieval task do with a record's own text."""

    @cached_property
    def _text_fields(self) -> tuple[str, ...]:
        return self.task.text_fields

    def _text_of(self, record: Record) -> str:
        field = next((name for name in self._text_fields if lookup(record, name) is not MISSING), None)
        if field is None:
            alone = f"; for questions alone pass {flag('only', 'queries')}, and for a corpus {flag('only', 'passages')}"
            remedy = f"Name the right one with {flag('fields')}" + alone * (not self.task.only)
            raise missing_field(record, f"the field {' or '.join(map(excerpt, self._text_fields[:2]))}", remedy)
        return text_field(record, field, "fields")

    def _query_of(self, record: Record) -> str:
        """Gives the question with its prefix, or "" if it is blank."""
        text = self._text_of(record)
        query = text.removesuffix("?") if self.task.strip_question_mark else text
        return "" if is_blank(query) else self.task.prefix_of_queries + query

    def _long_enough(self, texts: Sequence[str], ledger: Ledger, side: int = 0) -> Array:
        """Tells for each text whether it reaches `min_length`, and counts the others as dropped."""
        kept, encoder = np.ones(len(texts), bool), self.encoders[side]
        if self.task.min_length:
            lengths = encoder.encode(texts).ids.lengths
            ledger.drop_short(kept, lengths + encoder.facts.single.added, self.task.min_length)
        return kept

    def _encode_queries(self, queries: list[str], owners: Array, ledger: Ledger) -> tuple[Ragged, Array]:
        """Encodes questions, and counts the ids that each lost."""
        encoder = self.encoders[0]
        encoded = ledger.encode(encoder, queries, owners)
        ledger.uncut("query_ids", encoded.ids.lengths + encoder.facts.single.added, owners)
        room = room_for_text(self.task.max_query_length, encoder.facts.single.added)
        ids = encoded.ids.segments().cut(room, encoder.facts.keeps_end)
        ledger.capped(*encoded[1:])
        return ledger.framed("query_ids", ids, encoder.facts), encoded.ids.lengths - ids.lengths


class JoinedBuilder(QueryBuilder):
    def extract(self, record: Record) -> Query | Dropped:
        task, query = self.task, self._query_of(record)
        if task.only:
            return Query(query, []) if query else EMPTY
        lists = list(listed_passages(record, task.fields))
        groups = [
            _Group(*self._passages(field, listed[:most]))
            for (field, listed), most in zip(lists, task.most_passages, strict=True)
        ]
        counts = [len(listed) for _, listed in lists]
        if "teacher" in self.settled.found:
            scored = zip(groups, scores_in(record, counts), strict=True)
            groups = [group._replace(scores=scores[: len(group.texts)]) for group, scores in scored]
        if not query:
            return EMPTY
        cut = sum(counts) - sum(len(group.texts) for group in groups)
        return Query(query, groups, cut) if groups[0].texts else Dropped("no_positive")

    def _passages(self, field: str, listed: list[Any]) -> tuple[list[str], list[str]]:
        """Gives the titles and the texts of some passages."""
        try:
            titles, texts = [item.get("title", "") for item in listed], [item["text"] for item in listed]
            is_plain = {*map(type, titles), *map(type, texts)} <= {str}
        except (AttributeError, KeyError):
            is_plain = False
        if not is_plain:
            uses_title = self.task.title != "none"
            pairs = [title_and_text(f"{field}.{at}", item, uses_title) for at, item in enumerate(listed)]
            titles, texts = [title for title, _ in pairs], [text for _, text in pairs]
        return titles, texts

    def build(self, items: Sequence[Any], ledger: Ledger) -> Iterator[Rows]:
        kept = np.flatnonzero(self._long_enough([item.query for item in items], ledger))
        items = [items[at] for at in kept.tolist()]
        columns: dict[str, Values] = {}
        columns["query_ids"], lost = self._encode_queries([item.query for item in items], kept, ledger)
        if names := self.settled.schema.passage_lists:
            # All columns in one go, since each pass over arrays has a cost of its own.
            groups = [item.groups[at] for at in range(len(names)) for item in items]
            offsets = offsets_of([len(group.texts) for group in groups])
            owners = np.tile(kept, len(names)).repeat(np.diff(offsets))
            titles = [title for group in groups for title in group.titles]
            texts = [text for group in groups for text in group.texts]
            passages, lost_each = self._encode_passages(*self._as_encoded(titles, texts), owners, ledger)
            lost += sum_groups(lost_each, offsets).reshape(len(names), len(items)).sum(axis=0)
            scores = np.array([score for group in groups for score in group.scores], np.float32)
            ledger.counts.passages_unscored += int(np.isnan(scores).sum())
            for at, name in enumerate(names):
                own = offsets[at * len(items) : (at + 1) * len(items) + 1]
                columns[name] = Lists(passages.rows(own[0], own[-1]), own - own[0])
                columns[scores_of(name)] = Ragged(scores[own[0] : own[-1]], own - own[0])
        ledger.cut(lost)
        ledger.counts.passages_cut += sum(item.passages_cut for item in items)
        yield Rows(kept, columns)

    def _as_encoded(self, titles: list[str], texts: list[str]) -> tuple[list[str], list[str]]:
        """Joins or drops the titles as the options say, and puts the prefix before whatever comes first."""
        titles = ["" if title.isspace() else title for title in titles]
        if self.task.title == "joined":
            texts = [f"{title} {text}" if title else text for title, text in zip(titles, texts, strict=True)]
        titles = titles if self.task.title == "pair" else [""] * len(texts)
        if prefix := self.task.prefix_of_passages:
            texts = [text if title else prefix + text for title, text in zip(titles, texts, strict=True)]
            titles = [title and prefix + title for title in titles]
        return titles, texts

    def _encode_passages(
        self, title_texts: list[str], own_texts: list[str], owners: Array, ledger: Ledger
    ) -> tuple[Ragged, Array]:
        """Encodes passages with their titles, and counts the ids that each lost. `owners` holds each passage's item."""
        encoder, most = self.encoders[-1], self.task.max_passage_length
        facts = encoder.facts
        titles = ledger.encode(encoder, title_texts, owners)
        texts = ledger.encode(encoder, own_texts, owners)
        ledger.capped(titles.capped_words + texts.capped_words, titles.capped_tokens + texts.capped_tokens)
        is_pair = np.fromiter(map(bool, title_texts), bool, len(title_texts))
        room = max(0, room_for_text(most, facts.pair.added))
        title_kept, text_kept = longest_first(titles.ids.lengths, texts.ids.lengths, room)
        title, text = titles.ids.segments().cut(title_kept, facts.keeps_end), texts.ids.segments()
        text = text.cut(np.where(is_pair, text_kept, room_for_text(most, facts.single.added)), facts.keeps_end)
        # Each passage is laid out in both templates, with the one that does not apply left empty.
        parts = [
            part._replace(lengths=part.lengths * applies)
            for template, sides, applies in ((facts.pair, [title, text], is_pair), (facts.single, [text], ~is_pair))
            for part in template_parts(template, sides)
        ]
        lost = titles.ids.lengths + texts.ids.lengths - title.lengths - text.lengths
        stored = ledger.stored("passage_ids", join(parts, facts.dtype), facts)
        ledger.uncut("passage_ids", stored.lengths + lost, owners)
        return stored, lost


class CorpusBuilder(JoinedBuilder):
    """Makes a row of each passage. An item is a title and a text."""

    def extract(self, record: Record) -> Any:
        text, title = record.get(self._text_fields[0]), record.get("title", "")
        if type(text) is not str or type(title) is not str or self.task.title == "none":
            passage = {"title": title, "text": self._text_of(record)}
            title, text = title_and_text("record", passage, self.task.title != "none")
        return EMPTY if is_blank(text) and is_blank(title) else (title, text)

    def build(self, items: Sequence[Any], ledger: Ledger) -> Iterator[Rows]:
        titles, texts = self._as_encoded([title for title, _ in items], [text for _, text in items])
        kept = np.flatnonzero(self._long_enough(texts, ledger, side=-1))
        if len(kept) < len(items):
            titles, texts = ([own[at] for at in kept.tolist()] for own in (titles, texts))
        passages, lost = self._encode_passages(titles, texts, kept, ledger)
        ledger.cut(lost)
        yield Rows(kept, {"passage_ids": passages})
