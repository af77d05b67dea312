"""Decides once, from the first records, whatever a task's options leave open."""

from collections.abc import Callable
from dataclasses import dataclass, field, replace
from typing import Any

from silo.encode.spec import TokenizerFacts
from silo.errors import InputError, OptionError
from silo.phrases import excerpt, flag, listing
from silo.sources.base import Expectation, Record
from silo.store.manifest import ID_COLUMNS, PASSAGE_COLUMNS, RECORD_COLUMN
from silo.tasks import fields, labels
from silo.tasks.options import Labelled, Pairs, Parallel, Retrieval, Task, Text, Words

RESERVED_COLUMNS = frozenset({*ID_COLUMNS, *PASSAGE_COLUMNS, "token_type_ids", "word_lengths", RECORD_COLUMN})


@dataclass(frozen=True)
class Settled:
    task: Task
    columns: dict[str, str] = field(default_factory=dict)
    """For `words`: the field that each per-word column comes from."""
    known_labels: dict[str, list[str]] = field(default_factory=dict)
    """The columns whose labels are fixed in advance."""
    integer_classes: bool = False
    """The labels were taken for classes only because the first ones were integers."""
    minus_one_is_missing: bool = False
    notes: tuple[str, ...] = ()
    warnings: tuple[str, ...] = ()


def expectation(task: Task, has_transform: bool) -> Expectation:
    label = (task.label,) if isinstance(task, Labelled) and task.label else ()
    # A transform may make any field out of a line of text.
    common = Expectation(
        shape="text" if has_transform else "table", explicit=(*label, *task.keep), open_ended=has_transform
    )
    if isinstance(task, Text):
        return replace(
            common,
            shape=common.shape if common.explicit or task.field != "text" else "text",
            required=((task.field,),),
            record=task.record,
        )
    if isinstance(task, Pairs | Parallel):
        return replace(
            common, required=(tuple(task.fields),) if task.fields else fields.PAIR_FIELDS, optional=fields.PAIR_LABELS
        )
    if isinstance(task, Words):
        word, tag = (None if column is None else str(column) for column in (task.word_column, task.tag_column))
        required = tuple((name,) for name in (word, *fields.WORD_FIELDS) if name)
        optional = tuple(filter(None, (tag, *fields.TAG_FIELDS, *fields.TREE_FIELDS)))
        return replace(common, shape="words", required=required, optional=optional, word_column=word, tag_column=tag)
    assert isinstance(task, Retrieval)
    if task.only == "passages":
        return replace(common, shape="text", required=(("text",),), optional=("title",))
    groups = ("passages", *(name for names in fields.PASSAGE_FIELDS.values() for name in names))
    required = tuple((name,) for name in fields.QUERY_FIELDS)
    return replace(
        common, shape="text" if task.only else "table", required=required, optional=() if task.only else groups
    )


def settle(
    task: Task, sample: Callable[[], list[Record]], source: str, semicolons: bool, inherited: dict[str, list[str]]
) -> Settled:
    """`inherited` holds an earlier run's labels. `sample` is called only if something is open."""
    settled = Settled(task)
    if isinstance(task, Pairs) and task.fields is None:
        settled = _recognise_pair(task, sample(), source)
    if isinstance(settled.task, Labelled):
        settled = _settle_label(settled, settled.task, sample, source, semicolons)
    if isinstance(task, Words):
        settled = _settle_words(task, sample(), source)
    columns = list(settled.columns) or (["label"] if getattr(settled.task, "label", None) else [])
    known = {column: names for column, names in inherited.items() if column in columns}
    if given := getattr(task, "labels", None):
        if not {"label", "tag"} & set(columns):
            raise OptionError("--labels orders the labels of --label or --tag-column, and there are none")
        known["tag" if isinstance(task, Words) else "label"] = list(given)
    if clash := (RESERVED_COLUMNS | set(columns)) & set(task.keep):
        raise OptionError(
            f"--keep: {excerpt(min(clash))} is the name of one of silo's own columns. Rename it in a --transform."
        )
    return replace(settled, known_labels=known)


def _recognise_pair(task: Pairs, records: list[Record], source: str) -> Settled:
    first = records[0] if records else dict.fromkeys(fields.PAIR_FIELDS[0])
    names = next((pair for pair in fields.PAIR_FIELDS if set(pair) <= set(first)), None)
    if names is None and list(first) == ["1", "2"]:
        names = ("1", "2")
    if names is None:
        raise InputError(
            f"{source}: expected two fields such as sentence1 and sentence2, found "
            f"{listing(fields.field_names(first))}. "
            "Name them with --fields A B."
        )
    label = task.label
    if label is None:
        label = fields.first_present(dict.fromkeys(name for record in records for name in record), fields.PAIR_LABELS)
    note = f"fields: {names[0]} and {names[1]}" + (f"; label: {label}" if label else "; no label")
    return Settled(replace(task, fields=names, label=label), notes=(note,))


def _settle_label(
    settled: Settled, task: Labelled, sample: Callable[[], list[Record]], source: str, semicolons: bool
) -> Settled:
    if not task.label:
        if task.label_kind:
            raise OptionError("--label-kind needs --label FIELD")
        return settled
    task = replace(task, decimal_comma=task.decimal_comma or semicolons)
    # The Hugging Face copies of SNLI and MultiNLI mark a missing label so.
    settled = replace(settled, minus_one_is_missing=getattr(task, "fields", None) == ("premise", "hypothesis"))
    records = sample()
    values = [fields.lookup(record, task.label or "") for record in records]
    if records and not task.keep_unlabelled and all(value is fields.MISSING for value in values):
        raise InputError(
            f"{source}: expected the label field {excerpt(task.label)}, found "
            f"{listing(fields.field_names(records[0]))}. "
            "Name it with --label, or for data that has no labels pass --keep-unlabelled."
        )
    if task.label_kind is None:
        kind: Any = labels.decide_kind(task.label or "", values, task.decimal_comma, bool(task.labels))
        task = replace(task, label_kind=kind)
        integers = all(str(value).strip().lstrip("+-").isdecimal() for value in values if not labels.is_missing(value))
        if task.label_kind == "number" and labels.are_whole(values):
            warning = (
                f"the labels in {task.label} are taken for numbers, though the first are all whole. For classes "
                "pass --label-kind class."
            )
            settled = replace(settled, warnings=(warning,))
        settled = replace(settled, integer_classes=integers and not task.labels)
    return replace(settled, task=task)


def _settle_words(task: Words, records: list[Record], source: str) -> Settled:
    first = records[0] if records else {"words": []}
    word, tag = (None if column is None else str(column) for column in (task.word_column, task.tag_column))
    # The CoNLL readers have already put the chosen columns under "words" and "tag".
    is_conll_choice = {name: name.lstrip("-").isdecimal() or "feats" in first for name in (word, tag) if name}
    words = word if word and not is_conll_choice[word] else fields.first_present(first, fields.WORD_FIELDS)
    if words is None or fields.lookup(first, words) is fields.MISSING:
        raise InputError(
            f"{source}: expected a list of words in {excerpt(word or 'words')}, found "
            f"{listing(fields.field_names(first))}. "
            "Name the field with --word-column."
        )
    columns = {"words": words}
    if tag:
        columns["tag"] = "tag" if is_conll_choice[tag] else tag
    elif "head" in first or "upos" in first:
        columns |= {name: name for name in fields.TREE_FIELDS if name in first}
    elif found := fields.first_present(first, fields.TAG_FIELDS):
        columns["tag"] = found
    if "head" in columns and task.overflow not in (None, "drop"):
        raise OptionError(
            f"--overflow {task.overflow} would leave heads that point outside their row, so only drop is accepted. "
            "To tag without the trees, pass --tag-column upos."
        )
    task = replace(task, overflow=task.overflow or ("drop" if "head" in columns else "truncate"))
    note = (
        ("" if words == "words" else f"words from the field {words}; ")
        + "labels of each word: "
        + (", ".join(list(columns.values())[1:]) or "none")
    )
    return Settled(task, columns=columns, notes=(note,))


def check_lengths(task: Task, tokenizers: list[TokenizerFacts]) -> None:
    """Refuses lengths that leave no room for text, and options that would have no effect."""
    first, last = tokenizers[0], tokenizers[-1]
    overlap, overflow = getattr(task, "overlap", 0), getattr(task, "overflow", None)
    if overlap and overflow not in ("window", "sentences"):
        raise OptionError("--overlap needs --overflow window or sentences")
    if overflow in ("window", "sentences") and getattr(task, "max_length", None) is None:
        raise OptionError(f"--overflow {overflow} needs --max-length")
    if isinstance(task, Retrieval):
        passage = last.pair.added + 2 if task.title == "pair" else last.single.added + 1
        needs = {"max_query_length": first.single.added + 1, "max_passage_length": passage}
    elif isinstance(task, Pairs) and not task.separate:
        needs = {"max_length": first.pair.added + 2 + overlap}
    else:
        needs = {"max_length": max(first.single.added, last.single.added) + 1 + overlap}
    for name, least in needs.items():
        if (length := getattr(task, name)) is not None and length < least:
            beside = f"the special tokens and an --overlap of {overlap}" if overlap else "the special tokens"
            raise OptionError(
                f"{flag(name)}: expected {least} or more, to leave room for text beside {beside}, got {length}"
            )
