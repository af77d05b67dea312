"""Rows that refer to the passages of a corpus."""

import json
import math
from collections.abc import Iterator, Sequence
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np
from xxhash import xxh3_64_intdigest

from silo.arrays import Array, Ragged, Values, offsets_of, runs_within
from silo.dataset.view import View
from silo.format.counts import Counts
from silo.phrases import NO_LIMIT, flag
from silo.schema import RELEVANT, scores_of
from silo.sources.base import Record
from silo.sources.ids import OWN_IDS, PASSAGE_IDS, QUERY_IDS, id_hashes, id_text
from silo.sources.links.base import LISTED_NEGATIVE
from silo.tasks.fields import first_present, missing_field, wrong_type
from silo.tasks.ledger import EMPTY, Dropped, Ledger, Rows
from silo.tasks.passages.joined import QueryBuilder
from silo.tasks.passages.layouts import listed_ids, scores_in
from silo.tasks.passages.lookups import LinkTable, Lookups, Pairs

_LINKS_AT_ONCE = 2**16
_GRADES = (math.inf, LISTED_NEGATIVE, 0)
"""Of the passages in each of a record's own lists."""


class Asked(NamedTuple):
    query: str
    own_id: Any
    listed: list[tuple[str, float, float]]
    """The id, the grade and the score of each passage that the record itself names."""


class _Chosen(NamedTuple):
    lists: list[Pairs]
    """The positives, the hard negatives and the others. Their values are the teacher's scores, where there are any."""
    relevant: Pairs


class ByIdBuilder(QueryBuilder):
    def extract(self, record: Record) -> Asked | Dropped:
        query, field = self._query_of(record), first_present(record, (*QUERY_IDS, *OWN_IDS))
        if field and id_text(record[field]) is None:
            raise wrong_type(field, "the question's id", record[field])
        if not field and self.task.link_files:
            raise missing_field(record, "the question's id, such as '_id'", f"Rename it in a {flag('transform')}")
        lists = [] if self.settled.found.get("lists") is None else list(listed_ids(record, self.task.fields))
        scores = scores_in(record, [len(own) for _, own in lists]) if lists else []
        listed = [
            (_passage_id(name, passage), grade, score)
            for (name, passages), grade, own in zip(lists, _GRADES, scores, strict=False)
            for passage, score in zip(passages, own, strict=True)
        ]
        return Asked(query, record[field] if field else None, listed) if query else EMPTY

    def build(self, items: Sequence[Asked], ledger: Ledger) -> Iterator[Rows]:
        hashes = id_hashes([id_text(item.own_id) or "" for item in items])
        # The questions are all encoded before any row is written, so a first pass finds which of them have a positive.
        has_positive = np.zeros(len(items), bool)
        for some in self._portions(hashes):
            judged = self._judged(items[some], hashes[some], ledger.counts)
            has_positive[some.start + self._scored(self._positives(judged), items[some], hashes[some]).owners] = True
        kept = self._long_enough([item.query for item in items], ledger)
        ledger.drop(kept, ~has_positive, "no_positive")
        owners = np.flatnonzero(kept)
        items, hashes = [items[at] for at in owners.tolist()], hashes[owners]
        queries, lost = self._encode_queries([item.query for item in items], owners, ledger)
        ledger.cut(lost)
        for some in self._portions(hashes):
            columns = self._columns(self._choose(items[some], hashes[some], ledger.counts), len(items[some]))
            ids: Values = [json.dumps(item.own_id, ensure_ascii=False) for item in items[some]]
            yield Rows(owners[some], columns | {"query_ids": queries.rows(some.start, some.stop), "query_id": ids})

    @property
    def _lookups(self) -> Lookups:
        return self.settled.lookups

    @cached_property
    def _corpus(self) -> View:
        return View([self._lookups.corpus])

    def _portions(self, hashes: Array) -> list[slice]:
        """Divides questions so that the links of each portion take little memory."""
        tables = filter(None, (self._lookups.judged, self._lookups.ranked, self._lookups.scored))
        counts = sum((table.counts(hashes) for table in tables), np.full(len(hashes), 16))
        return list(runs_within(counts, _LINKS_AT_ONCE)) or [slice(0, 0)]

    def _choose(self, items: Sequence[Asked], hashes: Array, counts: Counts) -> _Chosen:
        judged = self._judged(items, hashes, Counts())
        relevant = judged.take(judged.values > 0).each_once()
        hard = judged.take(np.isnan(judged.values)).followed_by(self._ranked(hashes)).without(relevant).each_once()
        others = judged.take(judged.values <= 0).without(relevant).each_once()
        others = others.without(hard) if len(others.rows) else others
        lists = []
        for own, most in zip((self._positives(judged), hard, others), self.task.most_passages, strict=True):
            scored = self._scored(own, items, hashes)
            lists.append(scored if most is None else scored.take(scored.ranks() < most))
            counts.passages_cut += len(scored.rows) - len(lists[-1].rows)
            counts.passages_unscored += len(own.rows) - len(scored.rows) + int(np.isnan(lists[-1].values).sum())
        return _Chosen(lists, relevant)

    def _judged(self, items: Sequence[Asked], hashes: Array, counts: Counts) -> Pairs:
        """Gives the passages that the records and the judgments name, with their grades."""
        own, of_file = self._listed(items, 1), _pairs_in(self._lookups.judged, hashes)
        counts.passages_named += len(own.rows)
        counts.passages_missing += int((own.rows < 0).sum())
        counts.queries_judged += len(np.unique(of_file.owners))
        judged = own.followed_by(of_file)
        return judged.take(judged.rows >= 0)

    def _listed(self, items: Sequence[Asked], value: int) -> Pairs:
        """Gives the passages that the records name, each with its grade or its score."""
        if not (listed := [each for item in items for each in item.listed]):
            return Pairs.none()
        owners = np.arange(len(items)).repeat([len(item.listed) for item in items])
        rows = self._lookups.passages.first_numbers(id_hashes([each[0] for each in listed]))
        return Pairs(owners, rows, np.array([each[value] for each in listed], np.float32))

    def _positives(self, judged: Pairs) -> Pairs:
        is_positive = judged.values > 0 if self.task.min_grade is None else judged.values >= self.task.min_grade
        return judged.take(is_positive).best_first().each_once()

    def _ranked(self, hashes: Array) -> Pairs:
        ranked = _pairs_in(self._lookups.ranked, hashes).best_first()
        first, last = self.task.ranks or (1, NO_LIMIT)
        ranks = ranked.ranks() + 1
        return ranked.take((first <= ranks) & (ranks <= last) & (ranked.rows >= 0))

    def _scored(self, pairs: Pairs, items: Sequence[Asked], hashes: Array) -> Pairs:
        """Gives pairs the teacher's scores. Those that a file of scores lacks are left out."""
        if "teacher" not in self.settled.found:
            return pairs._replace(values=np.zeros_like(pairs.values))
        known = self._lookups.scored.pairs(hashes) if self._lookups.scored else self._listed(items, 2)
        places = known.places_of(pairs)
        scored = pairs._replace(values=np.append(known.values, np.float32("nan"))[places])
        return scored.take(places >= 0) if self._lookups.scored else scored

    def _columns(self, chosen: _Chosen, count: int) -> dict[str, Values]:
        def by_question(pairs: Pairs, values: Array) -> Ragged:
            return Ragged(values, offsets_of(np.bincount(pairs.owners, minlength=count)))

        schema, columns = self.settled.schema, dict[str, Values]()
        for name, pairs in zip(schema.passage_lists, chosen.lists, strict=True):
            columns[schema[name].name] = by_question(pairs, pairs.rows.astype(np.uint32))
            columns[scores_of(name)] = by_question(pairs, pairs.values)
        passages = self._corpus.fetch(chosen.relevant.rows).lists(self._corpus.columns[0])
        hashes = np.array([xxh3_64_intdigest(ids.data) for ids in passages], np.uint64)
        return columns | {RELEVANT.name: by_question(chosen.relevant, hashes.view(np.int64))}


def _pairs_in(table: LinkTable | None, hashes: Array) -> Pairs:
    return table.pairs(hashes) if table else Pairs.none()


def _passage_id(field: str, passage: Any) -> str:
    """Reads an id, which may stand in an object beside the passage's text."""
    name = first_present(passage, (*OWN_IDS, *PASSAGE_IDS)) if isinstance(passage, dict) else None
    if (text := id_text(passage[name] if name else passage)) is None:
        raise wrong_type(field, "the id of a passage", passage)
    return text
