"""The retrieval task."""

import os
import pkgutil
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from functools import partial
from typing import Annotated, Any, Literal, cast

import msgspec

from silo.errors import InputError, OptionError
from silo.format.counts import Summary
from silo.format.manifest import Settings
from silo.options import Count, Length, Positive, checked, option
from silo.phrases import bad_option, counted, flag
from silo.schema import RELEVANT, Column, TextPart, TokenizerFacts, scores_of
from silo.sources.base import BadRecord, Expectation, Record
from silo.sources.ids import OWN_IDS, QUERY_IDS
from silo.tasks.base import Builder, FirstRecords, RawText, SettledTask, Task
from silo.tasks.fields import MISSING, lookup
from silo.tasks.passages import layouts
from silo.tasks.passages.beir import beir_files
from silo.tasks.passages.layouts import PASSAGE_FIELDS, QUERY_FIELDS
from silo.tasks.slots import Slot, prose_of

FieldNames = Annotated[Sequence[str], msgspec.Meta(min_length=1, max_length=3, description="2 or 3 names")]
Grade = Annotated[float, msgspec.Meta(gt=0, description="a positive number")]
_ONLY = 'only="queries" or only="passages"'
_LINK_FILES = ("qrels", "triples", "run", "scores")
_OF_SPECIAL_TOKENS = ("specials_as_tokens", "specials_as_text", "no_special_tokens")
_OF_A_CORPUS = ("max_passage_length", "title", "max_word_pieces", "passage_tokenizer", *_OF_SPECIAL_TOKENS)


def _path(given: Any) -> Any:
    """Takes a path, or a prepared dataset for its folder."""
    given = getattr(given, "path", given)
    return given if isinstance(given, str) else os.fspath(given) if isinstance(given, os.PathLike) else str(given)


def _ranks(given: Any) -> tuple[int, int]:
    ranks = [checked("ranks", rank, Positive) for rank in given] if isinstance(given, list | tuple) else []
    if len(ranks) != 2 or ranks[0] > ranks[1]:
        raise bad_option("ranks", "a first and a last rank, counted from 1", given)
    return ranks[0], ranks[1]


_by_id = partial(option, group="By id")
_file = partial(_by_id, None, read=_path, metavar="FILE")


@dataclass(frozen=True, kw_only=True)
class Retrieval(RawText):
    """Questions with positive and negative passages, in one file or joined to a corpus by their ids."""

    name = "retrieval"
    example = "nq-train.json --max-hard-negatives 30"
    formats = ("text", "csv", "tsv")
    usually_cuts = True

    fields: FieldNames | None = option(
        None,
        "The fields. With --only, the one that has the text.",
        unset="the usual names",
        group="Reading",
        metavar="QUERY POSITIVE [NEGATIVE]",
        multiple=True,
        most_values=3,
    )
    max_query_length: Length | None = option(64, "The most ids in a question.")
    max_passage_length: Length | None = option(256, "The most ids in a passage.")
    title: Literal["pair", "joined", "none"] = option("pair", "How a passage's title is encoded.")
    max_positives: Positive | None = option(None, "The most to store for a question.", unset="all")
    max_hard_negatives: Count | None = option(None, "The most to store for a question.", unset="all")
    max_negatives: Count | None = option(None, "The most to store for a question.", unset="all")
    only: Literal["queries", "passages"] | None = option(None, "Encode questions or a corpus for indexing.")
    passage_tokenizer: object = option(None, "A tokenizer of its own for passages.", metavar="T")
    strip_question_mark: bool = option(False, "Remove one trailing '?' from each question.")
    query_prefix: str | None = option(None, "Put this before each question, as in 'query: '.", metavar="S")
    passage_prefix: str | None = option(None, "Put this before each passage, as in 'passage: '.", metavar="S")
    corpus: str | None = _file("The passages with their ids, or a corpus that is prepared already.")
    qrels: str | None = _file("Judgments: which passages are relevant to which question.")
    triples: str | None = _file("The ids of a question, a positive and a negative on each line.")
    run: str | None = _file("A ranking for each question, which gives the hard negatives.")
    ranks: tuple[int, int] | None = _by_id(
        None, "The ranks of the run to take, from 1.", unset="all", read=_ranks, metavar="FIRST LAST", nargs=2, type=int
    )
    scores: str | None = _file("A teacher's score for each question and passage.")
    min_grade: Grade | None = _by_id(None, "The least grade of a positive.", unset="any above 0", metavar="G")

    def __post_init__(self, *_: Any) -> None:
        super().__post_init__()
        if self.fields and len(self.fields) == 1 and not (self.only or self.corpus):
            raise bad_option("fields", "2 or 3 names", self.fields)
        if self.only and (self.corpus or self.link_files):
            raise OptionError(f"{flag('only')} reads one file alone, so it goes with no corpus and no file of ids")
        if self.qrels and self.triples:
            raise OptionError(f"expected one of {flag('qrels')} and {flag('triples')}, got both")

    @classmethod
    def passed_on(cls, earlier: dict[str, Any], given: dict[str, Any], word_fields: dict[str, str]) -> dict[str, Any]:
        """Leaves out the files of ids too. With a training set's judgments, a test set would be that set again."""
        left_out = {"corpus", *_LINK_FILES}
        left_out |= set() if given.get("run") else {"ranks"}
        left_out |= (
            {"fields"} if earlier["corpus"] and (given.get("only") or len(earlier["fields"] or "") == 1) else set()
        )
        options = super().passed_on(earlier, given, word_fields)
        return {name: value for name, value in options.items() if name not in left_out}

    @property
    def link_files(self) -> dict[str, str]:
        """The files of ids that are given, by their option."""
        return {name: path for name in _LINK_FILES if (path := getattr(self, name))}

    @property
    def most_passages(self) -> tuple[int | None, ...]:
        return self.max_positives, self.max_hard_negatives, self.max_negatives

    def with_files_of(self, folder: str) -> tuple[Task, str] | None:
        if not (files := beir_files(folder)):
            return None
        if self.only:
            return self, files.corpus if self.only == "passages" else files.queries
        qrels = self.qrels or (None if self.triples else files.only_qrels())
        return replace(self, corpus=self.corpus or files.corpus, qrels=qrels), files.queries

    def with_corpus(self, folder: str) -> Task:
        return self if self.only or self.corpus is not None else replace(self, corpus=folder)

    def corpus_task(self) -> Task | None:
        if not self.corpus:
            return None
        own = {name: getattr(self, name) for name in _OF_A_CORPUS}
        return Retrieval(only="passages", passage_prefix=self.prefix_of_passages, **own)

    @property
    def text_fields(self) -> tuple[str, ...]:
        """The fields in which the question, or the text of a corpus, is looked for."""
        usual = {"passages": ("text",), "queries": (*QUERY_FIELDS, "text"), None: QUERY_FIELDS}[self.only]
        usual = (*usual, "text") if self.corpus else usual
        if not self.fields or len(self.fields) == 1 or not self.only:
            return tuple(self.fields[:1]) if self.fields else usual
        # These are inherited from training data, whose columns' numbers say nothing of this file's.
        inherited = self.fields[self.only == "passages"]
        return usual if inherited.isdecimal() else (inherited, *usual)

    @property
    def prefix_of_queries(self) -> str:
        return self.prefix if self.query_prefix is None else self.query_prefix

    @property
    def prefix_of_passages(self) -> str:
        return self.prefix if self.passage_prefix is None else self.passage_prefix

    @property
    def collator(self) -> str:
        return "Padded" if self.only else "Passages"

    def expectation(self) -> Expectation:
        required: tuple[tuple[str, ...], ...] = tuple((name,) for name in self.text_fields)
        wanted = Expectation(required=required, named_by="fields", nests_questions=True)
        if self.only:
            return replace(wanted, optional=("title",) * (self.only == "passages"), may_lack_header=True)
        wanted = replace(wanted, shape="table", optional=layouts.SCORE_FIELDS)
        if self.corpus:
            lists = (name for names in layouts.ID_FIELDS for name in names)
            wanted = replace(wanted, optional=(*wanted.optional, *QUERY_IDS, *OWN_IDS, *lists), may_lack_header=True)
        if self.fields:
            return replace(wanted, required=(tuple(self.fields),))
        return replace(wanted, optional=(*wanted.optional, *layouts.READ_FIELDS, *layouts.SQUAD_FIELDS))

    def prose(self, record: Record, settled: SettledTask) -> list[Slot]:
        fields = tuple(name for name in settled.read_fields if name not in layouts.SCORE_FIELDS)
        return prose_of(record, self.text_fields if self.corpus else fields)

    def settle(self, first: FirstRecords) -> SettledTask:
        if needs_corpus := not self.corpus and next(iter(self.link_files), None):
            raise OptionError(f"{flag(needs_corpus)} needs {flag('corpus')}, the file that has the passages")
        if self.ranks and not self.run:
            raise OptionError(f"{flag('ranks')} needs {flag('run')}")
        if self.only:
            return SettledTask(self)
        found = {"teacher": "fields"} if any(map(layouts.has_scores, first.read())) else {}
        if self.corpus:
            return self._settle_by_id(first, {"teacher": "file"} if self.scores else found)
        if self.fields or first.has_transform:
            return SettledTask(self, found=found)
        layouts.refuse_ids(first)
        return SettledTask(self, found=found, warnings=layouts.unread_passages(first, self.keep))

    def _settle_by_id(self, first: FirstRecords, found: dict[str, str]) -> SettledTask:
        names = {name for names in layouts.ID_FIELDS for name in names}
        has_lists = len(self.fields or "") > 1 or any(not names.isdisjoint(record) for record in first.read())
        if not (has_lists or self.qrels or self.triples):
            raise InputError(
                f"{first.source}: expected the ids of each question's positives. Name their file with {flag('qrels')}, "
                f"or their fields with {flag('fields', ['QUERY', 'POSITIVE', 'NEGATIVE'])}."
            )
        task = replace(self, keep=[name for name in self.keep if name != "query_id"])
        return SettledTask(task, found=found | ({"lists": "fields"} if has_lists else {}))

    def form_of(self, request: Record) -> str:
        """Tells a question with passages from a question alone, and from a passage."""
        if self.only:
            return self.only
        if any(lookup(request, name) is not MISSING for name in (*(self.fields or ())[:1], *QUERY_FIELDS)):
            lists = (*(self.fields or ())[1:], *layouts.READ_FIELDS, "context")
            return "" if any(lookup(request, name) not in (MISSING, None) for name in lists) else "queries"
        if "title" in request:
            return "passages"
        raise BadRecord(f"expected a 'query', or a passage with a 'title'. Say which it is with {_ONLY}")

    def for_requests(self, form: str, first: FirstRecords, recipe: Settings) -> SettledTask:
        return SettledTask(replace(self, only=cast(Any, form or None), corpus=None))

    def as_request(self, text: str) -> Record:
        return {"text": text}

    def columns(self, settled: SettledTask) -> list[Column]:
        if self.only == "passages":
            return [Column("passage_ids", "ids", 1, "max_passage_length", batch_name="passage_input_ids")]
        columns = [Column("query_ids", "ids", 0, "max_query_length", batch_name="query_input_ids")]
        for name in () if self.only else PASSAGE_FIELDS:
            references = Column(name.replace("_ids", "_rows"), "references", 1, "max_passage_length", batch_name=name)
            columns.append(references if self.corpus else Column(name, "id_lists", 1, "max_passage_length"))
        columns += [Column(scores_of(name), "scores") for name in PASSAGE_FIELDS if "teacher" in settled.found]
        return [*columns, Column("query_id", "kept"), RELEVANT] if self.corpus else columns

    def parts(self, settled: SettledTask) -> list[TextPart]:
        query = TextPart("query", "query_ids", field="question", prefix=self.prefix_of_queries)
        if self.corpus:
            return [query]
        if self.only:
            return [
                query if self.only == "queries" else TextPart("passage", "passage_ids", prefix=self.prefix_of_passages)
            ]
        return [
            query,
            TextPart("positive", "positive_ids", prefix=self.prefix_of_passages),
            TextPart("hard_negative", "hard_negative_ids", "setting", prefix=self.prefix_of_passages),
            TextPart("negative", "negative_ids", "setting", prefix=self.prefix_of_passages),
        ]

    def least_lengths(self, tokenizers: list[TokenizerFacts]) -> dict[str, int]:
        passage = tokenizers[-1].pair.added + 2 if self.title == "pair" else tokenizers[-1].single.added + 1
        return {"max_query_length": tokenizers[0].single.added + 1, "max_passage_length": passage}

    def builder(self) -> type[Builder[Any]]:
        of_texts = "joined:CorpusBuilder" if self.only == "passages" else "joined:JoinedBuilder"
        return pkgutil.resolve_name(f"silo.tasks.passages.{'by_id:ByIdBuilder' if self.corpus else of_texts}")

    @classmethod
    def advice(cls, summary: Summary, is_like_another: bool) -> Iterator[str]:
        if summary.queries_missing > summary.kept and not is_like_another:
            yield (
                f"{counted(summary.queries_missing, 'question')} with judgments are not in the input. If it should "
                "have them, check the order of the judgments' columns."
            )
        if summary.passages_unscored:
            yield (
                f"{counted(summary.passages_unscored, 'passage')} without a teacher's score. With {flag('scores')} "
                "they are left out, and otherwise their score is NaN."
            )
