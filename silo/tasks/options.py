"""The five tasks, as frozen and validated options."""

import dataclasses
import os
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from typing import Any, ClassVar, Literal, Self

from silo.errors import OptionError
from silo.phrases import excerpt, flag, listing

Overflow = Literal["truncate", "drop", "window", "sentences"]


@dataclass(frozen=True, kw_only=True)
class Task:
    """What to make of each record. Use one of the five subclasses."""

    name: ClassVar[str]
    _given: ClassVar[frozenset[str]]

    max_word_pieces: int = 0
    """Keep this many pieces of a word at most; 0 for no cap."""
    keep: Sequence[str] = ()
    """Fields to store beside the ids."""

    def __new__(cls, *_: Any, **given: Any) -> Self:
        task = super().__new__(cls)
        # Under `like=`, an option that was passed overrides the earlier run's even if it is the default.
        object.__setattr__(task, "_given", frozenset(given))
        return task

    def __post_init__(self) -> None:
        if self.max_word_pieces is None:
            object.__setattr__(self, "max_word_pieces", 0)
        self._check_count("max_word_pieces", 0)
        self._check_names("keep")

    def options(self) -> dict[str, Any]:
        """The fields as JSON values, without a second tokenizer."""
        values = {field.name: getattr(self, field.name) for field in dataclasses.fields(self)}
        return {
            name: list(value) if isinstance(value, tuple) else value
            for name, value in values.items()
            if not name.endswith("_tokenizer")
        }

    def given(self) -> dict[str, Any]:
        return {name: getattr(self, name) for name in self._given}

    @property
    def second_tokenizer(self) -> object | None:
        return None

    def _check_choice(self, name: str, *choices: str | None) -> None:
        if getattr(self, name) not in choices:
            expected = ", ".join(filter(None, choices))
            raise OptionError(f"{flag(name)}: expected one of {expected}, got {excerpt(getattr(self, name))}")

    def _check_count(self, name: str, least: int, *, optional: bool = False) -> None:
        value = getattr(self, name)
        if value is None and optional:
            return
        if isinstance(value, bool) or not hasattr(value, "__index__") or not least <= value < 2**31:
            raise OptionError(f"{flag(name)}: expected a whole number of {least} or more, got {excerpt(value)}")
        object.__setattr__(self, name, int(value))

    def _check_name(self, name: str) -> None:
        """A column's number is its name where there is no header."""
        value = getattr(self, name)
        if value is not None and not isinstance(value, str | int):
            raise OptionError(f"{flag(name)}: expected a field's name or number, got {excerpt(value)}")
        object.__setattr__(self, name, None if value is None else str(value))

    def _check_names(self, name: str, count: int | None = None) -> None:
        value = getattr(self, name)
        if value is None:
            return
        items = list(value) if isinstance(value, Iterable) and not isinstance(value, str) else [value]
        if not all(isinstance(item, str | int) for item in items) or len(items) != (count or len(items)):
            raise OptionError(f"{flag(name)}: expected {count or 'a list of'} names, got {excerpt(value)}")
        names = tuple(str(item).lower() if isinstance(item, bool) else str(item) for item in items)
        if count is None and len(set(names)) < len(names):
            raise OptionError(f"{flag(name)}: expected each name once, got {listing(names)}")
        object.__setattr__(self, name, names)


@dataclass(frozen=True, kw_only=True)
class _Windowed(Task):
    max_length: int | None = None
    """The most ids in a row, special tokens included. Without it, rows are stored whole."""
    overlap: int = 0
    """The ids that consecutive windows share."""
    labels: Sequence[str] | None = None
    """The class names in the order of their ids. By default they are sorted."""
    unknown_labels: Literal["error", "ignore"] = "error"
    """With `ignore`, a label that `labels` or `like=` lacks is stored as -100."""

    def __post_init__(self) -> None:
        super().__post_init__()
        self._check_count("max_length", 1, optional=True)
        self._check_count("overlap", 0)
        if isinstance(self.labels, str):
            object.__setattr__(self, "labels", [name.strip() for name in self.labels.split(",")])
        self._check_names("labels")
        self._check_choice("unknown_labels", "error", "ignore")
        if self.max_length is not None and self.overlap >= self.max_length:
            raise OptionError(f"--overlap: expected less than --max-length {self.max_length}, got {self.overlap}")


@dataclass(frozen=True, kw_only=True)
class Labelled(_Windowed):
    overflow: Overflow = "truncate"
    label: str | None = None
    """The field that holds the label."""
    label_kind: Literal["class", "multi", "number"] | None = None
    """By default it is decided from the first records."""
    keep_unlabelled: bool = False
    decimal_comma: bool = False
    """Numbers are written as 3,5. It goes without saying in files that separate cells by semicolons."""

    def __post_init__(self) -> None:
        super().__post_init__()
        self._check_choice("overflow", "truncate", "drop", "window", "sentences")
        self._check_choice("label_kind", None, "class", "multi", "number")
        self._check_name("label")
        if self.labels is not None and self.label_kind == "number":
            raise OptionError("--labels orders classes, so it does not go with --label-kind number")


@dataclass(frozen=True, kw_only=True)
class Text(Labelled):
    """One text a record, for classifiers and language models."""

    name: ClassVar[str] = "text"

    field: str = "text"
    record: Literal["line", "paragraph", "file"] = "line"
    """What a record is in plain text."""

    def __post_init__(self) -> None:
        super().__post_init__()
        self._check_name("field")
        self._check_choice("record", "line", "paragraph", "file")


@dataclass(frozen=True, kw_only=True)
class Pairs(Labelled):
    """Two texts a record, joined by the tokenizer's pair template or stored `separate`."""

    name: ClassVar[str] = "pairs"

    fields: Sequence[str] | None = None
    """By default SNLI's, MultiNLI's and GLUE's names are recognised, and their label's with them."""
    separate: bool = False
    cut: Literal["longest", "first", "second"] = "longest"
    """The side that is truncated or windowed."""

    def __post_init__(self) -> None:
        super().__post_init__()
        self._check_names("fields", 2)
        self._check_choice("cut", "longest", "first", "second")


@dataclass(frozen=True, kw_only=True)
class Parallel(Task):
    """A source and its translation: two line-aligned files, or records with two `fields`."""

    name: ClassVar[str] = "parallel"

    fields: Sequence[str] = ("source", "target")
    max_length: int | None = None
    """For each side."""
    overflow: Literal["truncate", "drop"] = "truncate"
    max_ratio: float | None = None
    """Drop a pair if one side has more than this many times the other's pieces."""
    target_tokenizer: str | os.PathLike[str] | None = None

    def __post_init__(self) -> None:
        super().__post_init__()
        self._check_names("fields", 2)
        self._check_count("max_length", 1, optional=True)
        self._check_choice("overflow", "truncate", "drop")
        if self.max_ratio is not None and not (isinstance(self.max_ratio, int | float) and 1 <= self.max_ratio < 1e9):
            raise OptionError(f"--max-ratio: expected a number of 1 or more, got {excerpt(self.max_ratio)}")

    @property
    def second_tokenizer(self) -> object | None:
        return self.target_tokenizer


@dataclass(frozen=True, kw_only=True)
class Words(_Windowed):
    """Sentences that are already split into words, with a label on each: for taggers and parsers."""

    name: ClassVar[str] = "words"

    max_word_pieces: int = 20
    overflow: Literal["truncate", "drop", "window"] | None = None
    """By default `drop` where words have a `head`, and `truncate` elsewhere."""
    word_column: str | int | None = None
    """A column's number from 1, a CoNLL-U column's name, or a JSON field."""
    tag_column: str | int | None = None

    def __post_init__(self) -> None:
        super().__post_init__()
        self._check_choice("overflow", None, "truncate", "drop", "window")
        self._check_name("word_column")
        self._check_name("tag_column")


@dataclass(frozen=True, kw_only=True)
class Retrieval(Task):
    """A question with its positive and negative passages, as in DPR's, FARM's and Tevatron's files."""

    name: ClassVar[str] = "retrieval"

    max_query_length: int | None = 64
    max_passage_length: int | None = 256
    title: Literal["pair", "joined", "none"] = "pair"
    max_positives: int | None = None
    max_hard_negatives: int | None = None
    max_negatives: int | None = None
    only: Literal["queries", "passages"] | None = None
    """Encode a file of questions or a corpus for indexing, exactly as in training."""
    passage_tokenizer: str | os.PathLike[str] | None = None
    strip_question_mark: bool = False

    def __post_init__(self) -> None:
        super().__post_init__()
        for name in ("max_query_length", "max_passage_length", "max_positives"):
            self._check_count(name, 1, optional=True)
        for name in ("max_hard_negatives", "max_negatives"):
            self._check_count(name, 0, optional=True)
        self._check_choice("title", "pair", "joined", "none")
        self._check_choice("only", None, "queries", "passages")

    @property
    def second_tokenizer(self) -> object | None:
        return self.passage_tokenizer


TASKS: dict[str, type[Task]] = {task.name: task for task in (Text, Pairs, Parallel, Words, Retrieval)}
