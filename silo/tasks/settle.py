"""What the parent does with any task before the work begins."""

from collections import Counter
from dataclasses import replace

from silo.errors import OptionError
from silo.phrases import bad_option, excerpt, flag
from silo.schema import ORIGIN_COLUMN, RECORD_COLUMN, TokenizerFacts
from silo.sources.base import Expectation
from silo.tasks.base import FirstRecords, SettledTask, Task
from silo.tasks.labelling.labels import implied_tags, is_integer


def expectation(task: Task, has_transform: bool, may_lack_kept: bool = False) -> Expectation:
    of_labels = *getattr(task, "label_fields", ()), *filter(None, [getattr(task, "weight", None)])
    own, explicit = task.expectation(), (*of_labels, *([] if may_lack_kept else task.keep))
    own = replace(own, optional=(*own.optional, *task.keep)) if may_lack_kept else own
    # A transform may make any field out of a line of text.
    shape = "text" if has_transform and own.shape == "table" else own.shape
    all_columns = own.all_columns or task.store_records
    return replace(own, shape=shape, explicit=explicit, open_ended=has_transform, all_columns=all_columns)


def with_fields(wanted: Expectation, fields: list[str | None]) -> Expectation:
    """Adds the fields that filters look at to those that a reader gives."""
    return replace(wanted, optional=(*wanted.optional, *filter(None, fields)))


def settle(task: Task, first: FirstRecords) -> SettledTask:
    settled = task.settle(first)
    columns = settled.schema.names("label", "word_label")
    known = {column: names for column, names in first.inherited.items() if column in columns}
    if given := getattr(task, "labels", None):
        if not (ordered := {"label", "tag"}.intersection(columns)):
            of = flag("label" if "label" in task.declared else "tag_column")
            raise OptionError(f"{flag('labels')} orders the labels of {of}, and there are none")
        known[min(ordered)] = list(given)
    if clash := {RECORD_COLUMN, ORIGIN_COLUMN, *(column.name for column in settled.task.columns(settled))} & set(
        settled.task.keep
    ):
        problem = f"{flag('keep')} cannot take {excerpt(min(clash))}, which names one of silo's own columns"
        raise OptionError(f"{problem}. Rename it in a {flag('transform')}.")
    if twice := [name for name, count in Counter(each.name for each in settled.schema.columns).items() if count > 1]:
        problem = f"{flag('label')} cannot take {excerpt(twice[0])}, which names one of silo's own columns"
        raise OptionError(f"{problem}. Rename it in a {flag('transform')}.")
    declared = {
        column: names for column, names in settled.class_names.items() if not _lists_ids(known.get(column), names)
    }
    if given and len(names := declared.get(min(ordered), [])) == len(given) and set(names).isdisjoint(given):
        declared[min(ordered)] = list(given)  # Other names for the same integers.
    others = {column: names for column, names in first.inherited.items() if column not in columns}
    known = settled.known_labels | declared | known
    is_inherited = "tag" in first.inherited and "tag" in columns and not given
    implied = {"tag": implied_tags(known["tag"])} if is_inherited else {}
    return replace(settled, known_labels=known, implied_labels=implied, class_names=declared, training_labels=others)


def _lists_ids(known: list[str] | None, declared: list[str]) -> bool:
    """Tells whether the classes that are listed or inherited are the integers themselves, and not their
    declared names.
    """
    return (
        known is not None
        and all(map(is_integer, known))
        and not {*declared} <= {*known}
        and not {*known} <= {*declared}
    )


def check_lengths(task: Task, tokenizers: list[TokenizerFacts]) -> None:
    """Refuses lengths that leave no room for text, and options that would have no effect."""
    overlap, overflow = getattr(task, "overlap", 0), getattr(task, "overflow", None)
    if overlap and overflow not in ("window", "sentences"):
        raise OptionError(f"{flag('overlap')} needs {flag('overflow', 'window')}")
    if overflow in ("window", "sentences", "turns") and getattr(task, "max_length", None) is None:
        raise OptionError(f"{flag('overflow', overflow)} needs {flag('max_length')}")
    for name, least in task.least_lengths(tokenizers).items():
        if (length := getattr(task, name, None)) is not None and length < least + overlap:
            beside = f"the special tokens and an overlap of {overlap}" if overlap else "the special tokens"
            raise bad_option(name, f"{least + overlap} or more, to leave room for text beside {beside}", length)
