"""What is checked of the labels once all have been seen. Listing the classes settles whatever is in doubt here."""

from collections import Counter
from collections.abc import Iterator, Sequence

from silo.errors import InputError
from silo.format.manifest import Manifest
from silo.phrases import excerpt, flag, listing
from silo.tasks.base import SettledTask
from silo.tasks.labelling import labels

_SHOWN_IDS = 100
_LEAST_LETTERS = 3
"""The least length of class names that are checked for differing only in case or form.

Shorter names, such as the tags n and N, often differ in case on purpose.
"""


def refuse_ambiguous_labels(settled: SettledTask, manifest: Manifest) -> None:
    problems = list(_of_numbers(settled, manifest))
    for column, field, names in _open_columns(settled, manifest):
        can_list = column not in settled.heads
        problems += _of_marks(column, field, names, can_list)
        problems += _of_spellings(field, names, can_list)
        problems += _of_lists(field, names, settled)
    if problems:
        raise InputError(f"{' Also, '.join(problems)} The shards that this does not change are kept.")


def label_advice(settled: SettledTask, manifest: Manifest) -> Iterator[str]:
    for column, field, names in _open_columns(settled, manifest):
        if column in settled.heads:
            yield from _advice_on_one_of_several(field, names)
        elif marks := not names and {name for shard in manifest.shards for name in shard.labels.get(column, ())}:
            remedy = f"If it is a class, pass {_listed(*marks)}."
            yield f"every label in {field} is {min(marks)}, which is taken for none. {remedy}"
        elif len(names) == 1:
            remedy = f"Check the field, or list all classes in {flag('labels')}."
            yield f"{field} has only one class, {listing(names)}. {remedy}"
        elif all(map(labels.is_integer, names)) and (moved := [at for at, name in enumerate(names) if int(name) != at]):
            can_keep = int(names[0]) >= 0 and int(names[-1]) < labels.MAX_LABELS
            keep = f"To keep the ids, pass {_listed(*map(str, range(int(names[-1]) + 1)))}. " if can_keep else ""
            yield (
                f"the integer labels of {field} are renumbered: {names[moved[0]]} has the id {moved[0]}. {keep}"
                f"To accept the new ones, pass {_listed(*names)}."
            )


def _advice_on_one_of_several(field: str, names: list[str]) -> Iterator[str]:
    """Names no option, since none lists the classes of one of several columns."""
    if len(names) < 2:
        yield f"{field} has {f'only one class, {listing(names)}' if names else 'no labels'}. Check the field."
    elif all(map(labels.is_integer, names)) and (moved := [at for at, name in enumerate(names) if int(name) != at]):
        yield f"the integer labels of {field} are renumbered: {names[moved[0]]} has the id {moved[0]}."


def _open_columns(settled: SettledTask, manifest: Manifest) -> Iterator[tuple[str, str, list[str]]]:
    """Yields each column whose classes were not listed, with its field and its classes. A treebank's are certain."""
    for column, names in manifest.labels.items():
        if column in ("label", "tag", *settled.heads) and column not in settled.known_labels:
            task = settled.heads.get(column, settled).task
            yield column, excerpt(settled.word_fields.get(column) or getattr(task, "label", column)), names


def _can_list(names: Sequence[str]) -> bool:
    return len(names) <= _SHOWN_IDS and not any("," in name for name in names)


def _listed(*names: str) -> str:
    if _can_list(names):
        return flag("labels", ",".join(names))
    if not all(map(labels.is_integer, names)):
        return f"{flag('labels')} with all of them"
    which = "all" if int(names[-1]) - int(names[0]) < len(names) else "those in use"
    return f"{flag('labels')} with {which} from {names[0]} to {names[-1]}"


def _of_numbers(settled: SettledTask, manifest: Manifest) -> Iterator[str]:
    summary, field = manifest.summary, excerpt(getattr(settled.task, "label", None))
    if settled.starts_unlabelled and summary.whole_labels + summary.fractional_labels:
        yield (
            f"the first labels in {field} are all -1, and later ones are other numbers. If -1 means no label, pass "
            f"{flag('missing_labels', '-1')}. If it is a number like the others, pass {flag('missing_labels', 'NA')}."
        )
    if settled.kind_is_guessed and summary.whole_labels and not summary.fractional_labels and settled.has_few_values:
        yield (
            f"the labels in {field} are written as decimals, but all are whole, so they may be classes or numbers. "
            f"Pass {flag('label_kind', 'class')} or {flag('label_kind', 'number')}."
        )


def _of_marks(column: str, field: str, names: list[str], can_list: bool) -> Iterator[str]:
    """Yields a complaint if a value such as -1 may be either a class or a mark for no label.

    A mark is plainly a class beside its opposite alone, and -1 is one beside other negative numbers.
    """
    negatives = [name for name in names if name.startswith("-") and labels.is_integer(name)]
    marks = ["-1"] if negatives == ["-1"] and {*names} - {"-1"} not in ({"1"}, {"+1"}) else []
    marks += ["-"] if "-" in names and "+" not in names and column != "tag" else []
    spelled = [name for name in names if name != "-" and labels.is_missing_number(name)]
    marks += spelled if all(name in spelled or labels.is_integer(name) for name in names) else []
    marks += [name for name in spelled if name.startswith("#") and name not in marks]  # A spreadsheet's errors.
    if marks and (others := [name for name in names if name not in marks]):
        as_missing = flag("missing_labels", ",".join(marks))
        as_class = f"pass {_listed(*names)}" if can_list else f"give it another name in a {flag('transform')}"
        if column == "tag":
            as_missing = f"{_listed(*others)} {flag('unknown_labels', 'ignore')}"
        yield (
            f"{listing(marks)} in {field} may be a class, or may mean no label. For no label, pass {as_missing}. "
            f"For a class, {as_class}."
        )


def _of_spellings(field: str, names: list[str], can_list: bool) -> Iterator[str]:
    counts = Counter(labels.folded(name) for name in names if len(name) >= _LEAST_LETTERS or name.isdigit())
    if alike := [name for name in names if counts[labels.folded(name)] > 1]:
        plainest = {labels.folded(name): name for name in sorted(alike, key=_oddness, reverse=True)}
        joined = [name for name in names if name not in alike or name in plainest.values()]
        to_join = f"spell them alike in a {flag('transform')}"
        to_join = f"pass {_listed(*joined)}" if can_list and _can_list(joined) else to_join
        to_keep = f"pass {_listed(*names)}" if can_list else "give them other names there"
        yield (
            f"classes of {field} differ only in case or form: {listing(sorted(alike, key=labels.folded), 6)}. To join "
            f"them, {to_join}. To keep them apart, {to_keep}."
        )


def _oddness(name: str) -> tuple[bool, int]:
    return name != labels.folded(name), len(name)


def _of_lists(field: str, names: list[str], settled: SettledTask) -> Iterator[str]:
    """Yields a complaint if class names may be lists of labels, as when a part of one is also a part of another."""
    if not (settled.kind_is_guessed and settled.schema.label_kind == "class"):
        return
    for mark in labels.SEPARATORS:
        parts = {name: {part.strip() for part in name.split(mark)} for name in names}
        counts = Counter(part for own in parts.values() for part in own)
        if lists := [name for name, own in parts.items() if len(own) > 1 and any(counts[part] > 1 for part in own)]:
            yield (
                f"classes of {field} such as {excerpt(lists[0])} may be lists of labels. Pass "
                f"{flag('label_kind', 'multi')} or {flag('label_kind', 'class')}."
            )
