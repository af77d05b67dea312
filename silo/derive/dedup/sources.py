"""Checks that dedup can compare the records of its datasets."""

from silo.dataset.view import View
from silo.derive.dedup.job import Dedup
from silo.errors import OptionError
from silo.files.paths import folder_at, location_of
from silo.format.layout import MANIFEST
from silo.phrases import bad_option, flag, listing
from silo.schema import TextPart


def check_sources(request: Dedup, views: list[View], seen: list[View]) -> None:
    """Raises OptionError unless each dataset has what is compared, and has it in the same form as the others."""
    if "" not in request.datasets and ((out := folder_at(request.out)) / MANIFEST).exists():
        raise OptionError(f"{out} is a dataset, and the outputs would lie inside it. Choose another {flag('out')}.")
    given: set[tuple[str, object]] = set()
    for view in (*seen, *views):
        path = view.stores[0].path
        if not view.is_in_order:
            raise OptionError(
                "dedup: expected rows in their stored order. Save a reordered view first, with silo.save."
            )
        if not len(view):
            raise OptionError(f"dedup: expected rows in {path}, got none. Leave it out.")
        if (key := (location_of(str(path)), view.fingerprint)) in given:
            raise OptionError(f"{path} is given twice, so each of its records would be its own duplicate")
        given.add(key)
        _require_what_is_compared(request, view)
        if not (request.against or request.by):
            _require_alike(request, views[0], view)


def _require_what_is_compared(request: Dedup, view: View) -> None:
    if request.by and request.by not in (kept := view.schema.names("kept")):
        wanted = f"a field that was stored with {flag('keep')} in {view.stores[0].path} ({listing(kept)})"
        raise bad_option("by", wanted, request.by)
    for name in request.on:
        if not view.schema.parts_named([name]):
            known = listing(dict.fromkeys(part.name for part in view.schema.parts))
            raise bad_option("on", f"a part of these records ({known})", name)


def _require_alike(request: Dedup, first: View, other: View) -> None:
    both = f"{first.stores[0].path} and {other.stores[0].path}"
    ours, theirs = (view.schema.parts_named(request.on) or view.schema.parts for view in (first, other))
    if [(part.name, part.use) for part in ours] != [(part.name, part.use) for part in theirs]:
        found = " against ".join(listing(dict.fromkeys(part.name for part in parts)) for parts in (ours, theirs))
        raise OptionError(f"{both} have records with other parts: {found}. Name one that both have with {flag('on')}.")
    if _tokenizers(first, ours) != _tokenizers(other, theirs):
        raise OptionError(
            f"{both} were prepared with different tokenizers, so their ids cannot be compared. Prepare one again with "
            f"{flag('like')} and the other, or compare a kept field with {flag('by')}."
        )
    if not request.on and _has_labels(first) != _has_labels(other):
        remedy = f"To compare the texts alone, pass {flag('on', ours[0].name)}."
        raise OptionError(f"only one of {both} has labels, and records with other labels are no duplicates. {remedy}")


def _tokenizers(view: View, parts: list[TextPart]) -> list[str]:
    return [view.tokenizer(part.column).sha256 for part in parts]


def _has_labels(view: View) -> bool:
    return bool(view.schema.names("label", "word_label"))
