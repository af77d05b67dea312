"""Labels as people write them, turned into class names or numbers."""

import ast
import contextlib
import math
import re
import unicodedata
from collections import Counter
from collections.abc import Collection, Iterable, Sequence
from typing import Any

from silo.errors import InputError
from silo.phrases import excerpt, flag, listing
from silo.sources.base import BadRecord
from silo.tasks.fields import MISSING, wrong_type

MAX_LABELS = 100_000
MAX_NAME_LENGTH = 500
MINUS_ONE = (-1, "-1", "-1.0")

_INTEGER = re.compile(r"[-+]?[0-9]{1,30}")
_NUMBER = re.compile(r"[-+]?([0-9]+\.?[0-9]*|\.[0-9]+)([eE][-+]?[0-9]+)?")
_COMMA_NUMBER = re.compile(r"[-+]?[0-9]+,[0-9]+")
_COMMA_LIST = re.compile(r"\s*[0-9]+(\s*,\s*[0-9]+)+\s*")
_THOUSANDS = re.compile(r"[1-9][0-9]{0,2}(,[0-9]{3})+")
_NUMPY_VECTOR = re.compile(r"\[[-0-9.\s]*\]")
_QUOTED = re.compile(r"""'(?:[^'\\]|\\.)*+'|"(?:[^"\\]|\\.)*+\"""")
_SPACED_BITS = re.compile(r"[01](\.0)?( [01](\.0)?){2,}")
_NO_NUMBER = re.compile(r"(?i)nan|n/?a|null|#(n/a|div/0!|value!|ref!|num!|null!|name\?)")
_BITS = {"0": False, "1": True, "false": False, "true": True, 0.0: False, 1.0: True}
_ENTITY_TAG = re.compile(r"([BIESLU])-(.+)")
SEPARATORS = "|;,"
_FLOAT32_MAX = 3.4e38


def is_missing(value: Any) -> bool:
    """Tells whether a value is no label: absent, null, NaN, an empty cell, or a dash.

    SNLI marks a pair that has no majority with that dash.
    """
    is_mark = isinstance(value, str) and value.strip() in ("", "-")
    return value is None or value is MISSING or value != value or is_mark


def is_missing_number(value: Any) -> bool:
    """Tells whether a value stands for no number. Among names, such a spelling may be a class."""
    return is_missing(value) or (isinstance(value, str) and _NO_NUMBER.fullmatch(value.strip()) is not None)


def is_marked(value: Any, marks: Collection[str]) -> bool:
    """Tells whether a value is one of those that the user has named for no label."""
    return bool(marks) and not {spelled := str(value).strip(), spelled.removesuffix(".0")}.isdisjoint(marks)


def are_whole(values: Sequence[Any]) -> bool:
    present = (str(value).strip() for value in values if not is_missing_number(value))
    return all(re.fullmatch(r"[-+]?\d+([.,]0*)?", text) for text in present)


def decide_kind(field: str, values: Sequence[Any], decimal_comma: bool, names: Sequence[str]) -> str:
    if any(isinstance(value, list | dict) or written_list(value) is not None for value in values):
        return "multi"
    spelled = [str(value).strip() for value in values if not is_missing_number(value)]
    words = [text for text in spelled if not (_NUMBER.fullmatch(text) or _COMMA_NUMBER.fullmatch(text))]
    if names and any(text not in names and {*map(str.strip, items_of(text))} <= {*names} for text in spelled):
        return "multi"
    if (
        words
        and all(map(is_comma_list, words))
        and not any(map(is_fraction, spelled))
        and not any(map(_THOUSANDS.fullmatch, words))
    ):
        return "multi"
    if words and not names and sum(map(is_fraction, spelled)) > len(spelled) / 2:
        return "number"  # The few others are then bad records, with their lines.
    if words or names:
        return "class"
    if not decimal_comma and (ambiguous := next(filter(_COMMA_NUMBER.fullmatch, spelled), None)):
        raise InputError(
            f"field {excerpt(field)}: {excerpt(ambiguous)} may be a number or a list of labels. "
            f"Pass {flag('decimal_comma', True)} or {flag('label_kind', 'multi')}."
        )
    # pandas writes a column of 0 and 1 so, if one of its cells is empty.
    are_bits = {text.removesuffix(".0") for text in spelled} <= {"0", "1"}
    return "class" if are_bits or all(map(_INTEGER.fullmatch, spelled)) else "number"


def written_list(value: Any) -> list[Any] | None:
    """Gives the list in a cell such as ['a', 'b'] or [0. 1.], as pandas saves one."""
    if isinstance(value, str) and _SPACED_BITS.fullmatch(value):
        return value.split()
    if isinstance(value, str) and value.startswith("[") and value.endswith("]") and len(value) < 10**5:
        if _NUMPY_VECTOR.fullmatch(value):
            return [item.removesuffix(".") for item in value[1:-1].split()]
        with contextlib.suppress(ValueError, SyntaxError, TypeError, RecursionError, MemoryError):
            # NumPy puts no commas between strings either, and Python would join them.
            if value[1:-1].strip() and not _QUOTED.sub("", value[1:-1]).strip():
                return [ast.literal_eval(item) for item in _QUOTED.findall(value)]
            return items if isinstance(items := ast.literal_eval(value), list) else None
    return None


def items_of(value: Any, separator: str | None = None) -> list[Any]:
    """Reads a list, or names with a `separator` between them: by default a bar, or else a semicolon or a comma."""
    value = listed if (listed := written_list(value)) is not None else value
    if isinstance(value, str):
        return value.split(separator or separator_in([value]))
    return value if isinstance(value, list) else [value]


def separator_in(values: Iterable[Any]) -> str:
    texts = [value for value in values if isinstance(value, str)]
    return next((mark for mark in SEPARATORS if any(mark in text for text in texts)), ",")


def folded(name: str) -> str:
    return unicodedata.normalize("NFKC", name).casefold().removesuffix(".")


def implied_tags(names: Sequence[str]) -> list[str]:
    """Lists the tags that these imply but lack: the other places in the same kinds of entity, as I-LOC beside B-LOC."""
    tags = [found for name in names if (found := _ENTITY_TAG.fullmatch(name))]
    places, kinds = sorted({"B", "I", *(tag[1] for tag in tags)}), sorted({tag[2] for tag in tags})
    return [tag for kind in kinds for place in places if (tag := f"{place}-{kind}") not in names]


def bits_of(items: list[Any]) -> list[bool] | None:
    """Reads each item as 0 or 1, and gives None if one is neither."""
    try:
        texts = (str(item).strip().lower() for item in items)
        return [_BITS[text if text in _BITS or not _NUMBER.fullmatch(text) else float(text)] for text in texts]
    except KeyError:
        return None


def vector_length(values: Sequence[Any], must_be_sure: bool) -> int | None:
    """Gives the labels' length if most are vectors of 0 and 1 of one length, and otherwise None.

    Read as lists of classes, such labels would all be nearly the same.
    """
    vectors = [bits_of(items_of(value)) or [] for value in values if not is_missing(value)]
    length = max(lengths := [len(bits) for bits in vectors], key=lengths.count, default=0)
    if length < 2 or lengths.count(length) < len(vectors) * (0.5 if length > 2 else 1):
        return None
    return None if must_be_sure and all(bits == [False, True] for bits in vectors) else length


def classes_among(found: set[str]) -> list[str]:
    """Sorts the classes that were found, numerically if all are integers.

    It gives none if the only one is -1 or a dash, which test files have in place of every label.
    """
    names = [] if found in ({"-1"}, {"-"}) else sorted(found)
    return sorted(names, key=int) if all(map(is_integer, names)) else names


def is_integer(name: str) -> bool:
    return _INTEGER.fullmatch(name) is not None


def is_comma_list(value: Any) -> bool:
    return isinstance(value, str) and "," in value and _COMMA_LIST.fullmatch(value) is not None


def class_name(field: str, value: Any, is_whole_label: bool) -> str:
    if isinstance(value, bool):
        return str(value).lower()
    if isinstance(value, int) or (isinstance(value, float) and value.is_integer()):
        return str(int(value))
    if isinstance(value, str) and len(value) <= MAX_NAME_LENGTH:
        return unicodedata.normalize("NFC", value.replace("\ufeff", "").strip())
    remedy = ""
    if isinstance(value, float) and is_whole_label:
        remedy = f"For regression pass {flag('label_kind', 'number')}"
    elif isinstance(value, list) and is_whole_label:
        remedy = f"For several pass {flag('label_kind', 'multi')}"
    raise wrong_type(field, f"a class name of {MAX_NAME_LENGTH} characters at most", value, remedy)


def number(field: str, value: Any, decimal_comma: bool) -> float:
    text = value.strip() if isinstance(value, str) else None
    if text is not None and _COMMA_NUMBER.fullmatch(text):
        if not decimal_comma:
            remedy = f"If the comma is its decimal mark, pass {flag('decimal_comma', True)}"
            raise wrong_type(field, "a number", value, remedy)
        text = text.replace(",", ".")
    found = value if isinstance(value, int | float) else float(text) if text and _NUMBER.fullmatch(text) else math.inf
    if abs(found) > _FLOAT32_MAX:
        raise wrong_type(field, "a finite number", value, f"For classes pass {flag('label_kind', 'class')}")
    return float(found)


class Classes:
    """Names one column's labels, and holds them to a fixed list if there is one."""

    def __init__(
        self, field: str, known: Sequence[str] | None, ignore_unknown: bool, declared: Sequence[str] | None
    ) -> None:
        """Takes the `known` classes, or None if any may occur.

        An integer stands for the name at its place in `declared`.
        """
        self._field, self._ignore_unknown = field, ignore_unknown
        self._known = None if known is None else {name: number for number, name in enumerate(known)}
        self._declared = {str(number): name for number, name in enumerate(declared or ())}
        counts = Counter(map(folded, known or ()))
        self._by_folded = {folded(name): name for name in known or () if counts[folded(name)] == 1}

    def lists(self, value: Any) -> bool:
        """Tells whether the user has listed a label, which makes it a class even if it looks like a mark for none."""
        name = str(value).strip() if isinstance(value, str | int | float) else None
        return (
            self._known is not None
            and name is not None
            and (name in self._known or name.removesuffix(".0") in self._known)
        )

    def name(self, value: Any, is_whole_label: bool = False) -> str | None:
        """Gives a value's class, or None for an unknown one that is to be ignored.

        `is_whole_label` says that the value is a record's whole label, so that an error may suggest another kind.
        """
        name = class_name(self._field, value, is_whole_label)
        if self._declared and not (isinstance(value, str) and self.lists(value)):
            name = self._declared.get(name.removesuffix(".0"), name)
        if self._known is None or name in self._known:
            return name
        if (whole := name.removesuffix(".0")) in self._known and _INTEGER.fullmatch(whole):
            return whole
        if folded(name) in self._by_folded:
            return self._by_folded[folded(name)]
        if self._ignore_unknown:
            return None
        raise BadRecord(
            f"field {excerpt(self._field)}: expected one of the labels {listing(self._known)}, got {excerpt(name)}. "
            f"To store such a label as -100, pass {flag('unknown_labels', 'ignore')}"
        )

    def names(self, value: Any, separator: str | None) -> list[str]:
        if isinstance(value, dict):  # spaCy's cats.
            if (bits := bits_of(list(value.values()))) is None:
                raise wrong_type(self._field, "0 or 1 for each class", value, f"Round them in a {flag('transform')}")
            value = [name for name, bit in zip(value, bits, strict=True) if bit]
        items = [value] if self.lists(value) else [item for item in items_of(value, separator) if not is_missing(item)]
        names = {name for item in items if (name := self.name(item)) is not None}
        return sorted(names, key=self._known.__getitem__ if self._declared and self._known else None)


def is_fraction(value: Any) -> bool:
    if isinstance(value, float):
        return not value.is_integer()
    return isinstance(value, str) and "." in value and _NUMBER.fullmatch(value.strip()) is not None


def check_count(column: str, count: int) -> None:
    if count > MAX_LABELS:
        for_numbers = f"for numbers pass {flag('label_kind', 'number')}, and " * (column == "label")
        raise InputError(
            f"expected {MAX_LABELS:,} different values of {column} at most, got more. Check that it is the right "
            f"field; {for_numbers}for ids use {flag('keep')}."
        )
