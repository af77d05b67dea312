"""The label of each record, for the tasks that have one."""

import contextlib
import math
from typing import Any, cast

import numpy as np

from silo.arrays import Lists, Ragged, Values, offsets_of
from silo.phrases import counted, excerpt, flag, listing
from silo.schema import SHARES
from silo.sources.base import BadRecord, Record
from silo.tasks.base import SettledTask
from silo.tasks.fields import MISSING, lookup, missing_field, wrong_type
from silo.tasks.labelling import labels
from silo.tasks.labelling.labelled import Labelled
from silo.tasks.ledger import Dropped

UNKNOWN: Any = Dropped("unknown")
"""A label that is not listed, and is to be ignored."""
_ROUNDING = 0.03
"""By how much probabilities that were rounded may miss a sum of 1."""


class RecordLabel:
    def __init__(self, task: Labelled, settled: SettledTask) -> None:
        self._task, self._settled, self._field = task, settled, ", ".join(task.label_fields)
        self._names = settled.class_names.get("label", [])
        declared = None if task.label_kind in ("multi-hot", "soft") else self._names
        known, ignores = settled.known_labels.get("label"), task.unknown_labels == "ignore"
        self._classes = labels.Classes(self._field, known, ignores, declared)
        self._fields, self.is_needed = task.label_fields, not task.keep_unlabelled
        self._marks = set(task.missing_labels or ())

    def of(self, record: Record) -> Any:
        """Reads a record's label, or gives None if it has none. Raises BadRecord."""
        kind = self._task.label_kind
        if len(self._fields) > 1:
            cells = [lookup(record, field) for field in self._fields]
            if all(map(labels.is_missing, cells)):
                return None
            return self._shares(cells) if kind == "soft" else self._active(cells, cells)
        value = lookup(record, self._field)
        if kind == "multi" and value == "":
            return []
        if self._is_missing(value):
            return None
        if kind == "number":
            return labels.number(self._field, value, self._task.decimal_comma)
        if kind == "soft":
            return self._shares(value)
        if kind == "multi-hot":
            return self._active(labels.items_of(value), value)
        if kind == "multi":
            items = [] if isinstance(value, dict) else labels.items_of(value, self._settled.separator)
            unmarked = [item for item in items if not labels.is_marked(item, self._marks)]
            if len(unmarked) == len(items):
                return self._several(value)
            return self._several(unmarked) if unmarked else None
        if self._settled.has_numbered_classes and isinstance(value, str) and not self._classes.lists(value):
            value = whole if labels.is_integer(whole := value.strip().removesuffix(".0")) else value
        if self._settled.integer_classes and (labels.is_fraction(value) or labels.is_comma_list(value)):
            other = "number" if labels.is_fraction(value) else "multi"
            raise self._unlike_the_first("integers and so taken for classes", value, other, "class")
        return UNKNOWN if (name := self._classes.name(value, is_whole_label=True)) is None else name

    def _is_missing(self, value: Any) -> bool:
        settled, spelled = self._settled, str(value).strip()
        if labels.is_marked(value, self._marks):
            return True
        if self._task.label_kind == "number" or settled.has_numbered_classes:
            is_mark = labels.is_missing_number(value)
        else:
            is_mark = settled.dash_is_missing if spelled == "-" else labels.is_missing(value)
        is_mark = is_mark or (settled.minus_one_is_missing and value in labels.MINUS_ONE)
        return is_mark and not self._classes.lists(value)

    def columns(self, values: list[Any]) -> dict[str, Values]:
        """Gives the columns for the labels of some rows."""
        if self._task.label_kind != "soft":
            return {"label": self.column(values)}
        shares = np.array([share for value in values for share in (value or {}).values()], np.float32)
        offsets = offsets_of([len(value or ()) for value in values])
        return {"label": self.column(values), SHARES.name: Ragged(shares, offsets)}

    def column(self, values: list[Any]) -> Values:
        if self._task.label_kind == "number":
            return np.array([math.nan if value is None else value for value in values], np.float64)
        if self._task.label_kind == "class":
            return [None if value is UNKNOWN else value for value in values]
        names = [name for value in values for name in value or ()]
        return Lists(names, offsets_of([len(value or ()) for value in values]), [value is not None for value in values])

    def _shares(self, value: Any) -> dict[str, float] | None:
        """Reads the probability of each class, and leaves out those that have none."""
        if value in labels.MINUS_ONE:
            return None
        items = list(value.values()) if isinstance(value, dict) else labels.items_of(value)
        if not isinstance(value, dict) and len(items) != len(self._names):
            expected = f"a probability for each of {listing(self._names)}" if self._names else "a dict of probabilities"
            raise wrong_type(self._field, expected, value)
        shares = [labels.number(self._field, item or 0, self._task.decimal_comma) for item in items]
        if min(shares, default=0) < 0 or not abs(sum(shares) - 1) <= _ROUNDING:
            remedy = (
                f"Divide votes by their sum in a {flag('transform')}. For scores that do not depend on each other, "
            )
            remedy += f"name a field for each, and pass {flag('label_kind', 'number')}"
            raise wrong_type(self._field, "probabilities that add up to 1", value, remedy)
        names = map(self._classes.name, value) if isinstance(value, dict) else self._names
        found: dict[str, float] = {}
        for name, share in zip(names, shares, strict=True):
            if name is not None and share:  # Two spellings may name one class.
                found[name] = found.get(name, 0) + share
        return {name: found[name] / sum(found.values()) for name in sorted(found)} or None

    def _several(self, value: Any) -> list[str]:
        if self._settled.kind_is_guessed and not self._names and len(labels.bits_of(labels.items_of(value)) or ()) > 2:
            raise self._unlike_the_first("lists of classes", value, "multi-hot", "multi")
        return self._classes.names(value, self._settled.separator)

    def _active(self, items: list[Any], value: Any) -> list[str] | None:
        if len(items) == len(self._names) and all(item in labels.MINUS_ONE for item in items):
            return None
        if (bits := labels.bits_of(items)) is None or len(bits) != len(self._names):
            remedy = f"For lists of classes pass {flag('label_kind', 'multi')}" * (len(self._fields) == 1)
            if any(labels.is_fraction(str(item)) and float(item) % 1 for item in items):
                remedy = f"Round them in a {flag('transform')}"
            raise wrong_type(self._field, f"{counted(len(self._names), 'value')}, each 0 or 1", value, remedy)
        return [name for name, bit in zip(self._names, bits, strict=True) if bit]

    def _unlike_the_first(self, first: str, value: Any, *kinds: str) -> BadRecord:
        problem = f"field {excerpt(self._field)}: the first labels were {first}, but this one is {excerpt(value)}"
        return BadRecord(f"{problem}. Pass {' or '.join(flag('label_kind', kind) for kind in kinds)}", fatal=True)


class SeveralLabels:
    """Does what `RecordLabel` does, for a column of labels from each of several fields."""

    def __init__(self, task: Labelled, settled: SettledTask) -> None:
        self._heads = {name: RecordLabel(cast(Labelled, head.task), head) for name, head in settled.heads.items()}
        self.is_needed = not task.keep_unlabelled

    def of(self, record: Record) -> Any:
        found = [head.of(record) for head in self._heads.values()]
        return None if all(each is None for each in found) else found

    def columns(self, values: list[Any]) -> dict[str, Values]:
        heads = enumerate(self._heads.items())
        return {name: head.column([value and value[at] for value in values]) for at, (name, head) in heads}


def weight_of(record: Record, task: Labelled) -> float:
    """Reads how much a record counts. Raises BadRecord."""
    field = task.weight or ""
    if (value := lookup(record, field)) is MISSING:
        raise missing_field(record, f"the field {excerpt(field)}", f"Name the right one with {flag('weight')}")
    with contextlib.suppress(BadRecord):
        if (weight := labels.number(field, value, task.decimal_comma)) >= 0:
            return weight
    raise wrong_type(field, "a weight of 0 or more", value)
