"""What a task is: options and a schema, which the parent uses, and a builder, which workers use."""

import re
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import InitVar, dataclass, field
from functools import cached_property
from types import MappingProxyType
from typing import Any, ClassVar, Generic, NamedTuple, Self, TypeVar

from silo.encode.encoder import Encoder
from silo.encode.languages import Languages
from silo.encode.spellings import Spellings
from silo.errors import OptionError
from silo.format.counts import Counts, Summary
from silo.format.manifest import Settings
from silo.options import Count, Length, Names, Options, option, without_defaults
from silo.phrases import bad_option, flag
from silo.schema import WHOLE_RECORD, ChatSettings, Column, Role, Schema, Template, TextPart, TokenizerFacts
from silo.sources.base import Expectation, Format, Record
from silo.sources.formats.objects import encode_json
from silo.tasks.fields import lookup
from silo.tasks.ledger import Ledger, Rows
from silo.tasks.slots import Slot, prose_of, slots_of

MAX_LENGTH = option(None, "The most ids in a row, or in each of two separate sides.", unset="no limit")
OVERFLOW = option("truncate", "What becomes of longer records.")
OVERLAP = option(0, "The ids that consecutive windows share.")

_UNFIT = "It does not apply to this task."
UNFIT_FLAG, UNFIT_NUMBER = option(False, _UNFIT, hidden=True), option(0, _UNFIT, hidden=True)

SomeTask = TypeVar("SomeTask", bound="Task")


class FirstRecords(NamedTuple):
    """What a task may know of the inputs before the work begins."""

    read: Callable[[], list[Record]]
    """Reads the first records. Call it only if something is open, since it runs the user's transform in the parent."""
    source: str
    format: Format
    columns: Callable[[], Sequence[str]]
    """Gives the names of all columns of a Parquet or Arrow input, including those that are not read."""
    class_names: Callable[[str, str], list[str] | None]
    """Takes a column and its field, and gives the class names that the inputs declare for its integers, if any."""
    class_order: Callable[[str], list[str] | None]
    """Takes a field, and gives its values in their order if it is an ordered categorical."""
    inherited: dict[str, list[str]]
    """The labels of the run that `like=` names."""
    has_transform: bool
    chat: Callable[[str | None], ChatSettings]
    """Gives the chat settings: the tokenizer's, or those that `like=` passes on. It takes a template to use instead."""
    tokenizers: list[tuple[TokenizerFacts, Languages]]
    earlier: Counts
    """The account of the run that `like=` names."""
    earlier_found: Mapping[str, Any] = MappingProxyType({})
    """What that run has found out from its first records."""


@dataclass(frozen=True, kw_only=True)
class Task(Options):
    """What to make of each record. A subclass's first paragraph is the help of its command."""

    name: ClassVar[str] = "unknown"
    example: ClassVar[str]
    """The arguments in the example that its command's help shows."""
    example_tokenizer: ClassVar[str] = "google-bert/bert-base-cased"
    formats: ClassVar[tuple[str, ...]] = ()
    """The formats that its command reads besides JSON, Parquet and Arrow."""
    usually_cuts: ClassVar[bool] = False
    """Whether it is usual to truncate most records a little, so that this is no reason to warn."""
    truncated_by: ClassVar[str | None] = None
    """The option that truncates, if it is not the limit of a column."""
    writable_tokens: ClassVar[re.Pattern[str] | None] = None
    """Finds the special tokens that a model is meant to write, and that records therefore spell on purpose."""
    between_texts: ClassVar[str] = "\n"
    """What joins the texts of a document that has several."""
    needs_tokenizer: ClassVar[bool] = True

    max_word_pieces: Count = option(0, "Keep only a word's first N pieces.", unset="no cap")
    keep: Names = option((), "Store this field too. May be repeated.", group="Reading", metavar="FIELD", multiple=True)
    specials_as_tokens: bool = option(False, "Encode a special token that a text spells, such as [SEP], as that token.")
    specials_as_text: bool = option(False, "Keep such a token as text, as by default, even if most records spell one.")
    no_special_tokens: bool = option(False, "Put no special tokens around a text, as it spells them already.")
    store_records: bool = option(False, "Store the records too, for an input that is read only once.", group="Reading")
    _given: InitVar[frozenset[str] | None] = None

    def __new__(cls, *_: Any, **passed: Any) -> Self:
        """Notes which options were passed.

        Under `like=` those override the earlier run's, even if they are defaults.
        """
        task, earlier = super().__new__(cls), passed.pop("_given", None)
        # `dataclasses.replace` passes every field, and with them this one.
        given = passed if earlier is None else {*earlier, *without_defaults(cls, passed)}
        object.__setattr__(task, "_given", frozenset(given))
        return task

    def __post_init__(self, *_: Any) -> None:
        super().__post_init__()
        for name in (name for name, each in self.declared.items() if each.help == _UNFIT and getattr(self, name)):
            raise OptionError(f"{flag(name)} does not apply to the {self.name} task. Leave it out.")
        if self.specials_as_text and self.specials_as_tokens:
            both = " and ".join(flag(name, True) for name in ("specials_as_text", "specials_as_tokens"))
            raise OptionError(f"expected one of {both}, got both")
        overlap, max_length = getattr(self, "overlap", 0), getattr(self, "max_length", None)
        if max_length is not None and overlap >= max_length:
            if "overlap" not in self.given():
                problem = f"{flag('max_length', max_length)} leaves no room beside the default overlap of {overlap}"
                raise OptionError(f"{problem}. Pass a smaller one, such as {flag('overlap', max_length // 3)}.")
            raise bad_option("overlap", f"less than {flag('max_length', max_length)}", overlap)

    def given(self) -> dict[str, Any]:
        return {name: getattr(self, name) for name in vars(self)["_given"]}

    @classmethod
    def passed_on(cls, earlier: dict[str, Any], given: dict[str, Any], word_fields: dict[str, str]) -> dict[str, Any]:
        """Gives the options that `like=` takes from an earlier run.

        It leaves out those that would drop a test's records.
        """
        drops = earlier.get("overflow") == "drop"
        left_out = {"min_length", "max_ratio", *["overflow"] * drops}
        return {name: value for name, value in earlier.items() if name not in left_out}

    def options(self) -> dict[str, Any]:
        """Gives the options that decide its rows, as JSON values. A second tokenizer is left out."""
        values = {name: getattr(self, name) for name in self.declared if not name.endswith("_tokenizer")}
        values["specials_as_tokens"] = self.reads_specials
        del values["specials_as_text"]
        return {name: list(value) if isinstance(value, tuple) else value for name, value in values.items()}

    @property
    def reads_specials(self) -> bool:
        """Whether a special token that a text spells becomes that token."""
        return self.specials_as_tokens or (self.no_special_tokens and not self.specials_as_text)

    @property
    def renders_specials(self) -> bool:
        """Whether the encoder must find special tokens in the texts that the builder gives it."""
        return self.reads_specials

    @property
    def second_tokenizer(self) -> object | None:
        return next((getattr(self, name) for name in self.declared if name.endswith("_tokenizer")), None)

    def with_files_of(self, folder: str) -> "tuple[Task, str] | None":
        """Recognises a folder whose files are of several kinds. Gives the task that names the others, and its input."""
        return None

    def with_corpus(self, folder: str) -> "Task":
        """Gives the task with this corpus, if it needs one and names none."""
        return self

    def corpus_task(self) -> "Task | None":
        """Gives the task for the corpus that its rows refer to, if they do."""
        return None

    def takes_two_files(self, has_transform: bool) -> bool:
        """Tells whether two plain text files are the sides of one input."""
        return False

    @property
    def cap_in_texts(self) -> int:
        """The most pieces that the encoder leaves of a word."""
        return self.max_word_pieces

    @property
    def collator(self) -> str:
        """The name of the collator that makes its batches by default. `Padded` follows the columns' roles."""
        return "Padded"

    def expectation(self) -> Expectation:
        """Gives the fields that it reads."""
        raise NotImplementedError

    def settle(self, first: FirstRecords) -> "SettledTask":
        """Decides once whatever the options leave open."""
        return SettledTask(self)

    def columns(self, settled: "SettledTask") -> list[Column]:
        """Lists the task's columns in the order in which they are stored. The kept fields follow."""
        raise NotImplementedError

    def parts(self, settled: "SettledTask") -> list[TextPart]:
        """Lists the texts by which dedup and splits compare records, with the input that records may share first."""
        names = [column.name for column in self.columns(settled) if column.role in ("ids", "id_lists")]
        return [TextPart("text" if name == "input_ids" else name.removesuffix("_ids"), name) for name in names]

    def documents(self, record: Record, settled: "SettledTask") -> list[list[Slot]]:
        """Finds what filters judge in a record: one document or several, each of one text or several."""
        return [self.prose(record, settled)]

    def prose(self, record: Record, settled: "SettledTask") -> list[Slot]:
        """Finds the texts of a record that filters may rewrite."""
        return prose_of(record, settled.read_fields)

    def rewrite(self, record: Record, slot: Slot, text: str) -> None:
        """Puts a filter's text in place of one of a record's own."""
        slot.holder[slot.key] = text

    @property
    def takes_documents(self) -> bool:
        """Whether each record is one text that stands alone, so that what it shares with others is no use."""
        return False

    @property
    def keeps_measures(self) -> bool:
        """Whether records get what the filters measure, as further fields."""
        return False

    @property
    def writer(self) -> str:
        """MODULE:NAME of the class that writes its shards."""
        return "silo.output.writer:ShardWriter"

    def least_lengths(self, tokenizers: list[TokenizerFacts]) -> dict[str, int]:
        """Gives for each option that limits a length the least value that leaves room for text."""
        return {"max_length": max(facts.single.added for facts in tokenizers) + 1}

    def builder(self) -> "type[Builder[Any]]":
        raise NotImplementedError

    def presenter(self, chat: ChatSettings | None) -> Callable[[Record], Record]:
        """Gives the function that puts a record into the layout in which `Dataset.records` gives it."""
        return lambda record: record

    def gold_reader(self, settled: "SettledTask") -> Callable[[Record], Record | None]:
        """Gives a function that takes a record's gold from it, uncut, or gives None if the record has none."""
        return lambda record: None

    def for_trainer(self, record: Record, spellings: Spellings | None) -> Record:
        """Converts a record, as `presenter` gives it, for a trainer that does its own tokenizing."""
        return record

    def form_of(self, request: Record) -> str:
        """Names the form that a request to a trained model has, such as one with a label or one without."""
        return ""

    def for_requests(self, form: str, first: FirstRecords, recipe: Settings) -> "SettledTask":
        """Gives the task that reads the requests of one form. `first` has no records, and `recipe` is the data's."""
        return self.settle(first)

    def as_request(self, text: str) -> Record:
        """Makes a record of a bare text."""
        return {self.expectation().required[0][0]: text}

    def without_targets(self, wanted: Expectation) -> Expectation:
        """Gives the fields that it reads under `like=`, where labels and targets may be missing."""
        return wanted

    def check_all(self, summary: Summary) -> None:
        """Checks the summary of the whole input, and raises InputError if the input turns out to be ambiguous."""

    @classmethod
    def advice(cls, summary: Summary, is_like_another: bool) -> Iterator[str]:
        """Yields the warnings that hold for this task alone."""
        yield from ()


@dataclass(frozen=True, kw_only=True)
class RawText(Task):
    """A task whose texts are encoded as they stand."""

    prefix: str = option(
        "", "Put this before each input, as in 'summarize: '.", metavar="S", read=lambda text: text or ""
    )
    min_length: Length | None = option(None, "Drop a record of fewer ids, special tokens included.")


class SeparateTexts:
    """A mixin for a task whose records have a text in each of a few fields. Filters judge each text on its own."""

    @property
    def fields_with_text(self) -> Sequence[str]:
        raise NotImplementedError

    def documents(self, record: Record, settled: "SettledTask") -> list[list[Slot]]:
        return [[slot] for slot in self.prose(record, settled)]

    def prose(self, record: Record, settled: "SettledTask") -> list[Slot]:
        fields = (field for field in self.fields_with_text if isinstance(lookup(record, field), str))
        return [slot for field in fields for slot in slots_of(record, field)]


@dataclass(frozen=True)
class SettledTask:
    task: Task
    word_fields: dict[str, str] = field(default_factory=dict)
    """The field that each column with a value for every word comes from."""
    known_labels: dict[str, list[str]] = field(default_factory=dict)
    """The classes of each column whose labels are fixed in advance."""
    class_names: dict[str, list[str]] = field(default_factory=dict)
    """The names that a column's integers, or the places in its vectors, stand for."""
    training_labels: dict[str, list[str]] = field(default_factory=dict)
    """The classes that `like=` passes on for the columns that this data lacks."""
    kind_is_guessed: bool = False
    saw_records: bool = True
    """Whether the first look saw any record. It sees none if the first was too large."""
    integer_classes: bool = False
    """Whether the labels were taken for classes only because the first ones were integers."""
    has_numbered_classes: bool = False
    """Whether the classes are whole numbers, so that 1.0 is 1, and NA is no label."""
    has_few_values: bool = False
    """Whether the first labels have no more different values than classes commonly have."""
    minus_one_is_missing: bool = False
    starts_unlabelled: bool = False
    """Whether all of the first labels are -1."""
    dash_is_missing: bool = True
    separator: str | None = None
    """The mark between the classes of one label, if the first records have one."""
    implied_labels: dict[str, list[str]] = field(default_factory=dict)
    """The labels of each column that may come beside its known ones. If they do, they get the next ids."""
    has_spans: bool = False
    """Whether `word_fields` names a text and its labelled spans, and not lists with a value for each word."""
    chat: ChatSettings | None = None
    templates: tuple[Template, ...] = ()
    """The template of special tokens for each column of ids, if those replace the tokenizer's own."""
    heads: dict[str, "SettledTask"] = field(default_factory=dict)
    """With several columns of labels, the task that reads each as its only label."""
    keeps_all: bool = False
    """Whether a record gets rows even if one of its texts is blank or its answer is not found, as a request must."""
    unused_roles: tuple[Role, ...] = ()
    """The roles of the columns that a batch of requests leaves out, since they hold only stand-ins."""
    found: dict[str, str] = field(default_factory=dict)
    """What the first look has found that decides the rows, and that no option says."""
    lookups: Any = None
    """What the builder looks ids up in. Only the workers' copy has it."""
    notes: tuple[str, ...] = ()
    warnings: tuple[str, ...] = ()

    @cached_property
    def schema(self) -> Schema:
        kept = [Column(name, "kept") for name in self.task.keep]
        whole = [WHOLE_RECORD] if self.task.store_records else []
        return Schema([*self.task.columns(self), *kept, *whole], self.task.collator, self.task.parts(self))

    @cached_property
    def read_fields(self) -> tuple[str, ...]:
        return self.task.expectation().names

    def text_of(self, record: Record) -> str:
        """Gives a record's text for a person to read, or the whole record if it lacks the task's fields."""
        documents = self.task.documents(record, self)
        text = "\n\n".join(self.task.between_texts.join(slot.text for slot in slots) for slots in documents)
        return (text or encode_json(record)).encode(errors="backslashreplace").decode()

    @property
    def named_fields(self) -> list[str]:
        """The fields whose integers stand for the class names that an input declares."""
        if self.has_spans or getattr(self.task, "label_kind", None) == "multi-hot":
            return []
        return [self.word_fields.get(column) or getattr(self.task, "label", "") for column in self.class_names]


class Builder(ABC, Generic[SomeTask]):
    bytes_a_byte: ClassVar[int] = 0
    """The most memory that the builder takes for each byte of a record, beyond what encoding takes."""
    expands: ClassVar[bool] = False
    """Whether an item may be far larger than its record. A batch is then limited by `size_of`."""

    def __init__(self, task: SomeTask, settled: SettledTask, encoders: Sequence[Encoder]) -> None:
        self.task, self.settled, self.encoders = task, settled, encoders

    @property
    def text_field(self) -> str | None:
        """The name of the field whose text is the whole item, or None if items are anything else.

        With such a field, a blank text is dropped as empty, and `build` takes `Texts` too.
        """
        return None

    def size_of(self, item: Any) -> int:
        """Counts the characters of an item."""
        raise NotImplementedError

    @abstractmethod
    def extract(self, record: Record) -> Any:
        """Takes from a record the little that `build` needs, or gives Dropped. Raises BadRecord."""

    @abstractmethod
    def build(self, items: Sequence[Any], ledger: Ledger) -> Iterator[Rows]:
        """Yields rows in order, a block at a time. With no rows it yields one empty block, for the columns' types."""
