"""What an evaluation must cover beside the rows: the records that were dropped, and the gold that was cut."""

import pkgutil
from collections.abc import Iterator
from itertools import repeat
from typing import Any, NamedTuple

import numpy as np

from silo.dataset.view import View
from silo.errors import DatasetError
from silo.phrases import counted, flag, listing, warn
from silo.schema import TARGET_TEXT

Fields = dict[str, Any]
_NOT_TO_BE_EVALUATED = ("filtered", "no_label")
"""The user's transform has removed the first, and the others have nothing to be compared with."""


class Original(NamedTuple):
    """A record that has no row."""

    number: int
    origin: int
    gold: Fields
    kept: Fields


def dropped_counts(view: View) -> dict[str, int]:
    """Counts by reason the records that belong to a test set and have no row. A part of a dataset has none."""
    if view.index is not None or view.stores[0].derivation:
        return {}
    return {why: count for why, count in view.manifest.summary.dropped.items() if why not in _NOT_TO_BE_EVALUATED}


def read_dropped(view: View, transform: Any) -> list[Original]:
    """Raises DatasetError if the inputs cannot be read again."""
    return list(_gold(view, transform).of_left_out()) if dropped_counts(view) else []


def dropped(view: View, transform: Any) -> list[Original]:
    """Gives the dropped records in the order of the inputs. It does without blank ones that cannot be read again."""
    try:
        found = read_dropped(view, transform)
    except DatasetError as error:
        if lost := {why: count for why, count in dropped_counts(view).items() if why != "empty"}:
            raise DatasetError(
                f"the data has no row for {counted(sum(lost.values()), 'record')} ({listing(lost)}), which a score "
                f"must count. To go without them, use data[:]. {error}"
            ) from None
        found = []
    summary = view.manifest.summary
    if view.index is None and not view.stores[0].derivation and (rest := summary.records - summary.kept - len(found)):
        warn(f"no prediction for {counted(rest, 'record')} that the data left out. The others have their numbers.")
    return found


def uncut_gold(view: View, first_rows: list[int], transform: Any) -> Iterator[Fields | None]:
    """Gives the gold of these rows' records from the records themselves, or None where the rows have all of it."""
    schema, counts = view.schema, view.manifest.preparation
    is_decoded = "target_ids" in view.columns and TARGET_TEXT not in schema.columns
    is_cut = bool(counts.truncated and (is_decoded or schema.names("words")))
    ignores_labels = view.options.get("unknown_labels") == "ignore"
    if first_rows and (is_cut or is_decoded or ignores_labels):
        try:
            return _gold(view.select(np.array(first_rows)), transform).of_rows()
        except DatasetError as error:
            if is_cut:
                remedy = f"With {flag('overflow', 'window')}, none is cut." if schema.names("words") else ""
                raise DatasetError(f"some rows were cut, and a score must count all words. {error} {remedy}") from None
    return repeat(None)


def _gold(view: View, transform: Any) -> Any:
    """Hands the work to the part that prepares data, which alone knows tasks and transforms."""
    return pkgutil.resolve_name("silo.pipeline.gold:Gold")(view, transform)
