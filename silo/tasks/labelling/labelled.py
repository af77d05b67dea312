"""The options of tasks that have classes, and of those that have a label on each record."""

from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from functools import partial
from typing import Any, Literal

from silo.errors import InputError, OptionError
from silo.format.manifest import Settings
from silo.options import Count, Length, Name, Names, checked, option
from silo.phrases import counted, excerpt, flag, listing
from silo.schema import SHARES, WEIGHT, Column
from silo.sources.base import Expectation, Record
from silo.tasks import fields
from silo.tasks.base import MAX_LENGTH, OVERFLOW, OVERLAP, FirstRecords, RawText, SettledTask
from silo.tasks.labelling import labels

_FEW_VALUES = 100
_HEAD = "label "
"""Before a field's name, the key under which its kind is stored, if there are several columns of labels."""
_STORED_KINDS = {"multi-hot": "multi", "soft": "multi"}
_INFERENCES = {"entailment", "neutral", "contradiction"}
"""The labels of NLI data. Beside these, a dash marks a pair on which SNLI's annotators had no majority."""
_of_labels = partial(option, group="Labels")


def _listed(given: Any) -> Any:
    return [name.strip() for name in given.split(",")] if isinstance(given, str) else given


LABELS = _of_labels(None, "The classes in the order of their ids.", unset="sorted", read=_listed, metavar="A,B,C")
UNKNOWN_LABELS = _of_labels("error", "'ignore' stores a label that is not listed or inherited as -100.")


def _one_or_several(given: Any) -> str | Sequence[str] | None:
    if not isinstance(given, list | tuple):
        return checked("label", given, Name | None)
    names = checked("label", given, Names)
    return names if len(names) > 1 else "".join(names)


@dataclass(frozen=True, kw_only=True)
class Labelled(RawText):
    """A task whose rows may be windows, and may carry their record's label. silo adds that column itself."""

    max_length: Length | None = MAX_LENGTH
    overflow: Literal["truncate", "drop", "window", "sentences"] = OVERFLOW
    overlap: Count = OVERLAP
    label: str | Sequence[str] | None = _of_labels(
        None,
        "The field with the label. Name several for a column each, or if each holds 0 or 1 for a class.",
        read=_one_or_several,
        metavar="FIELD",
        multiple=True,
        whole_variable=True,
    )
    label_kind: Literal["class", "multi", "multi-hot", "number", "soft", "separate"] | None = _of_labels(
        None,
        "One class, a list of them, a vector of 0 and 1, a number, probabilities, or a label for each field.",
        unset="decided from the first records",
    )
    labels: Names | None = LABELS
    unknown_labels: Literal["error", "ignore"] = UNKNOWN_LABELS
    missing_labels: Names | None = _of_labels(None, "Values that stand for no label.", read=_listed, metavar="A,B")
    keep_unlabelled: bool = _of_labels(False, "Store a missing label as -100, and keep its record.")
    decimal_comma: bool = _of_labels(False, "Numbers are written as 3,5, as is assumed where cells end in semicolons.")
    weight: Name | None = _of_labels(None, "The field that says how much a record counts in the loss.", metavar="FIELD")

    def __post_init__(self, *_: Any) -> None:
        super().__post_init__()
        if self.labels is not None and self.label_kind == "number":
            raise OptionError(f"{flag('labels')} orders classes, so it does not go with {flag('label_kind', 'number')}")

    @property
    def label_fields(self) -> tuple[str, ...]:
        return tuple(filter(None, [self.label])) if isinstance(self.label, str) else tuple(self.label or ())

    @classmethod
    def passed_on(cls, earlier: dict[str, Any], given: dict[str, Any], word_fields: dict[str, str]) -> dict[str, Any]:
        """Leaves out the weights too, which would tilt a score."""
        return super().passed_on(earlier, given, word_fields) | {"weight": None}

    def label_columns(self, settled: SettledTask) -> list[Column]:
        """Lists the columns of its labels and of its weight."""
        kinds = {name.removeprefix(_HEAD): kind for name, kind in settled.found.items() if name.startswith(_HEAD)}
        kinds = kinds or ({"label": self.label_kind or ""} if self.label else {})
        columns = [Column(name, "label", kind=_STORED_KINDS.get(kind, kind) or None) for name, kind in kinds.items()]
        return columns + [SHARES] * (self.label_kind == "soft") + [WEIGHT] * bool(self.weight)

    def form_of(self, request: Record) -> str:
        has_label = any(fields.lookup(request, name) not in (fields.MISSING, None) for name in self.label_fields)
        return "labelled" if has_label else ""

    def for_requests(self, form: str, first: FirstRecords, recipe: Settings) -> SettledTask:
        if not form:
            return SettledTask(replace(self, label="", label_kind=None, labels=None))

        def of_column(task: Labelled, column: str) -> SettledTask:
            names = {"label": recipe.class_names[column]} if column in recipe.class_names else {}
            known = {"label": first.inherited[column]} if column in first.inherited else {}
            has_classes = task.label_kind != "number"
            return SettledTask(task, known_labels=known, class_names=names, minus_one_is_missing=has_classes)

        task = replace(self, keep_unlabelled=True)
        kinds: dict[str, Any] = {name.removeprefix(_HEAD): kind for name, kind in recipe.found.items()}
        heads = {name: of_column(replace(task, label=name, label_kind=kind), name) for name, kind in kinds.items()}
        return replace(of_column(task, "label"), heads=heads, found=recipe.found)

    def without_targets(self, wanted: Expectation) -> Expectation:
        explicit = tuple(name for name in wanted.explicit if name not in self.label_fields)
        return replace(wanted, explicit=explicit, optional=(*wanted.optional, *self.label_fields))

    def settle(self, first: FirstRecords) -> SettledTask:
        if not self.label:
            if self.label_kind:
                raise OptionError(f"{flag('label_kind')} needs {flag('label', 'FIELD')}")
            return SettledTask(self)
        has_semicolons = getattr(first.format, "delimiter", None) == ";"
        task, records = replace(self, decimal_comma=self.decimal_comma or has_semicolons), first.read()
        found = {field: [fields.lookup(record, field) for record in records] for field in self.label_fields}
        lacks_all = bool(records) and all(value is fields.MISSING for own in found.values() for value in own)
        if lacks_all and first.earlier.records and not self.keep_unlabelled:
            settled = Labelled.settle(replace(self, keep_unlabelled=True), first)
            return replace(settled, notes=(f"the records have no {listing(found)}, so they get no labels",))
        for field, values in found.items():
            if records and not self.keep_unlabelled and all(value is fields.MISSING for value in values):
                raise InputError(
                    f"{first.source}: expected the label field {excerpt(field)}, found "
                    f"{listing(fields.field_names(records[0]))}. Name it with {flag('label')}, or for data that has "
                    f"no labels pass {flag('keep_unlabelled', True)}."
                )
        if self.label_kind == "soft":
            return task._of_shares(found, first)
        if len(found) == 1 and self.label_kind != "separate":
            return task._of_one_field(field, values, first)
        if self.label_kind in ("class", "number", "separate") or not (self.label_kind or _are_bits(found)):
            return task._of_heads(found, first)
        return task._of_vectors(list(found), first)

    def _of_heads(self, found: dict[str, list[Any]], first: FirstRecords) -> SettledTask:
        """Settles each field as a label of its own."""
        heads = {}
        for field, values in found.items():
            inherited = {"label": first.inherited[field]} if field in first.inherited else {}
            kind: Any = self.label_kind if self.label_kind != "separate" else None
            kind = kind or first.earlier_found.get(_HEAD + field)
            own = first._replace(inherited=inherited, class_names=lambda _, field: first.class_names(field, field))
            head = replace(self, label=field, label_kind=kind, keep_unlabelled=True)._of_one_field(field, values, own)
            if not kind:
                _refuse_whole_decimals(field, values, head)
            heads[field] = replace(head, known_labels=head.known_labels | head.class_names | inherited)
        kinds = {field: getattr(head.task, "label_kind", "") for field, head in heads.items()}
        return SettledTask(
            replace(self, label_kind="separate"),
            known_labels={name: head.known_labels["label"] for name, head in heads.items() if head.known_labels},
            class_names={name: head.class_names["label"] for name, head in heads.items() if head.class_names},
            heads=heads,
            found={_HEAD + field: kind for field, kind in kinds.items()},
            notes=("a column for each label: " + ", ".join(f"{field} ({kind})" for field, kind in kinds.items()),),
        )

    def _of_shares(self, found: dict[str, list[Any]], first: FirstRecords) -> SettledTask:
        """Settles a soft label: a probability for each field, for each place of a list, or for each name of a dict."""
        given = (value for values in found.values() for value in values)
        present = [value for value in given if not labels.is_missing(value) and value not in labels.MINUS_ONE]
        known = self.labels or first.inherited.get("label") or []
        if len(found) == 1 and not (known and not present) and all(isinstance(value, dict) for value in present):
            return SettledTask(self)
        length = len(labels.items_of(present[0])) if present else len(known)
        places = list(found) if len(found) > 1 else list(map(str, range(length)))
        return replace(self._of_vectors(places, first), task=self)

    def _of_one_field(self, field: str, values: list[Any], first: FirstRecords) -> SettledTask:
        present_values = [value for value in values if not labels.is_missing(value)]
        values = [each for each in present_values if not labels.is_marked(each, self.missing_labels or ())]
        values = values or present_values
        declared, known = first.class_names("label", field), self.labels or first.inherited.get("label")
        kind: Any = self.label_kind or labels.decide_kind(
            field, values, self.decimal_comma, self.labels or declared or ()
        )
        length = labels.vector_length(values, must_be_sure=self.label_kind == "multi") if "multi" in kind else None
        # A vector's two values may be declared as classes, such as no and yes.
        if kind == "multi-hot" or (length and (not declared or len(declared) == 2 < length)):
            length = length or len(known or labels.items_of(values[0] if values else []))
            return self._of_vectors([str(place) for place in range(length)], first)
        if kind == "multi" and not self.label_kind:
            _refuse_sequences(field, values)
        # So the test files of GLUE and its like say that they have no labels.
        is_unlabelled = bool(values) and all(value in labels.MINUS_ONE for value in values) and not self.missing_labels
        is_none = (
            bool(declared) or (is_unlabelled and (kind == "number" or known is not None)) or "label" in first.inherited
        )
        is_none &= not (self.unknown_labels == "ignore" and known is not None and not declared)
        keeps = self.keep_unlabelled or (is_unlabelled and is_none and "-1" not in (known or ()))
        present = [str(value).strip() for value in values if not labels.is_missing_number(value)]
        are_numbers = bool(known or present) and all(
            labels.is_integer(name.removesuffix(".0")) for name in known or present
        )
        is_inference = bool(present) and {*present} <= _INFERENCES
        order = first.class_order(field) if kind == "class" and not (known or declared) else None
        return SettledTask(
            replace(self, label_kind=kind, keep_unlabelled=keeps),
            known_labels={"label": order} if order else {},
            class_names={"label": declared} if declared and kind != "number" else {},
            kind_is_guessed=not self.label_kind,
            integer_classes=not (self.label_kind or self.labels or declared) and are_numbers,
            has_numbered_classes=are_numbers,
            has_few_values=len({*present}) <= _FEW_VALUES,
            minus_one_is_missing=is_none,
            starts_unlabelled=is_unlabelled,
            dash_is_missing=bool(kind != "class" or known or declared or are_numbers or is_inference),
            separator=labels.separator_in(values) if any(len(labels.items_of(value)) > 1 for value in values) else None,
            warnings=tuple(self._doubts(field, kind, values, keeps)),
        )

    def _doubts(self, field: str, kind: str, values: list[Any], keeps: bool) -> Iterator[str]:
        if keeps and not self.keep_unlabelled:
            yield f"the first labels in {field} are all -1, so -1 is taken for no label, and stored as -100."
        if kind == "class" and not self.labels:
            spellings = sorted({value for value in values if isinstance(value, str)})
            counts = Counter(map(str.strip, spellings))
            if alike := [value for value in spellings if counts[value.strip()] > 1]:
                yield (
                    f"labels in {field} that differ only in surrounding space are one class: {listing(alike, 6)}. To "
                    f"accept that, list all classes in {flag('labels')}."
                )

    def _of_vectors(self, places: list[str], first: FirstRecords) -> SettledTask:
        """Settles a label that is a vector of 0 and 1.

        `places` name a vector's places, unless other names are listed or inherited.
        """
        known = list(self.labels or first.inherited.get("label", places))
        if len(known) != len(places):
            raise InputError(
                f"{first.source}: expected {counted(len(known), 'value')} in each label, for {listing(known)}, got "
                f"{len(places)}. Pass {flag('labels')} with a name for each."
            )
        is_reordered = len(self.label_fields) > 1 and set(known) == set(places)
        names = {"label": places if is_reordered else known}
        return SettledTask(replace(self, label_kind="multi-hot"), known_labels=names, class_names=names)


def _are_bits(found: dict[str, list[Any]]) -> bool:
    """Tells whether some fields have 0 and 1. The few other values are then bad records."""
    for values in found.values():
        present = [value for value in values if not labels.is_missing(value) and value not in labels.MINUS_ONE]
        if sum(labels.bits_of([value]) is None for value in present) > max(1, len(present) // 20):
            return False
    return True


def _refuse_whole_decimals(field: str, values: list[Any], head: SettledTask) -> None:
    """Refuses one of several columns whose labels, such as 1.0 and 2.0, may be classes or numbers."""
    present = [value for value in values if not labels.is_missing_number(value)]
    is_number = getattr(head.task, "label_kind", None) == "number"
    if is_number and head.has_few_values and present and labels.are_whole(present):
        raise InputError(
            f"the labels in {excerpt(field)} are written as decimals, but all are whole, so they may be classes or "
            f"numbers. Pass {flag('label_kind', 'class')} or {flag('label_kind', 'number')} for all fields, or make "
            f"classes integers in a {flag('transform')}."
        )


def _refuse_sequences(field: str, values: list[Any]) -> None:
    """Refuses lists of one length that repeat a class. They may hold a label for each place, which a set would lose."""
    lists = [list(map(str, labels.items_of(value))) for value in values if not isinstance(value, dict)]
    repeating = next((one for one in lists if len({*one}) < len(one)), None)
    if repeating and len(lists) > 1 and len({*map(len, lists)}) == 1:
        raise InputError(
            f"the labels in {excerpt(field)} are lists of one length, and some repeat a class, as {excerpt(repeating)} "
            f"does. If their places mean nothing, pass {flag('label_kind', 'multi')}. Otherwise name one place, as in "
            f"{flag('label', f'{field}.0')}."
        )
