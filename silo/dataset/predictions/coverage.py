"""What an evaluation must cover beside the rows: the records that were dropped, and the gold that was cut."""

import pkgutil
from collections.abc import Iterator
from itertools import chain, islice, repeat
from typing import Any, NamedTuple

import numpy as np

from silo.dataset.view import View
from silo.errors import DatasetError
from silo.format.counts import missed_by_reason
from silo.phrases import counted, flag, listing, warn
from silo.schema import TARGET_TEXT

Fields = dict[str, Any]


class Original(NamedTuple):
    """A record that has no row."""

    number: int
    origin: int
    gold: Fields
    kept: Fields


def is_whole(view: View) -> bool:
    """Tells whether a view stands for all of its inputs, and not for a part that the user has chosen."""
    return view.index is None and not view.stores[0].derivation


def dropped_counts(view: View) -> dict[str, int]:
    """Counts by reason the records that a score must cover though they have no row."""
    return missed_by_reason(view.manifest.summary) if is_whole(view) else {}


def read_dropped(view: View, transform: Any) -> list[Original]:
    """Reads the dropped records from the inputs. Raises DatasetError if those cannot be read again."""
    return list(_gold(view, transform).of_left_out()) if dropped_counts(view) else []


def dropped(view: View, transform: Any) -> Iterator[Original]:
    """Gives the dropped records in the order of the inputs, and at the end warns of any others that get no prediction.

    Blank ones that came from Python or a pipe are left out, as they cannot be read again.
    """
    try:
        found = _gold(view, transform).of_left_out() if dropped_counts(view) else iter(())
        first = list(islice(found, 1))
    except DatasetError as error:
        counts = dropped_counts(view)
        if counts.keys() != {"empty"} or not all(info.is_read_once for info in view.manifest.provenance.inputs):
            raise DatasetError(
                f"the data has no row for {counted(sum(counts.values()), 'record')} ({listing(counts)}), which a "
                f"score must count. To go without them, use data[:]. {error}"
            ) from None
        found, first = iter(()), []
    return _warning_of_others(view, chain(first, found))


def _warning_of_others(view: View, found: Iterator[Original]) -> Iterator[Original]:
    rest = view.manifest.summary.records - view.manifest.summary.kept
    for record in found:
        rest -= 1
        yield record
    if is_whole(view) and rest:
        warn(
            f"no prediction for {counted(rest, 'record')} that had no label or no text, were bad, or were removed by "
            "the transform. The others keep their numbers."
        )


def uncut_gold(view: View, first_rows: list[int] | None, transform: Any) -> Iterator[Fields | None]:
    """Reads the gold of these rows' records, or of all, from the records. Each is None if the rows have all of it."""
    schema, counts = view.schema, view.manifest.preparation
    is_decoded = "target_ids" in view.columns and TARGET_TEXT not in schema.columns
    is_cut = bool(counts.truncated and (is_decoded or schema.names("words")) and _may_be_cut(view))
    ignores_labels = view.options.get("unknown_labels") == "ignore"
    if first_rows != [] and (is_cut or is_decoded or ignores_labels):
        try:
            return _gold(view if first_rows is None else view.select(np.array(first_rows)), transform).of_rows()
        except DatasetError as error:
            if is_cut:
                remedy = f"With {flag('overflow', 'window')}, none is cut." if schema.names("words") else ""
                raise DatasetError(f"some rows were cut, and a score must count all words. {error} {remedy}") from None
    return repeat(None)


def _may_be_cut(view: View) -> bool:
    """Tells whether any row is so near its limit that one more word or id might not have fitted."""
    column = view.schema[view.schema.names("ids")[-1]]
    limit, has_words = view.options[column.limit], bool(view.schema.names("words"))
    spare = (view.options["max_word_pieces"] or limit) if has_words else 1
    return bool(limit and len(view)) and int(view.lengths(column.name).max()) + spare > limit


def _gold(view: View, transform: Any) -> Any:
    """Makes the `Gold` that reads a view's records again.

    It lies in `preparing`, which alone knows tasks and transforms.
    """
    return pkgutil.resolve_name("silo.preparing.gold:Gold")(view, transform)
