"""Finds the texts behind origins, such as those of the records that the filters removed."""

from collections import defaultdict
from collections.abc import Iterable
from itertools import islice
from typing import Any

import msgspec

from silo.errors import DatasetError, OptionError
from silo.files.paths import Folder, file_lines
from silo.format.layout import DUPLICATES, REMOVED
from silo.format.manifest import Manifest
from silo.phrases import excerpt, listing
from silo.preparing.raw_inputs import RawInputs
from silo.preparing.records import task_of
from silo.preparing.reread import settled_as_stored

Origin = tuple[str, int]
"""An input's name, and a record's number in it."""
_BY_SEARCH = ("duplicate", "leaked")


def dropped_records(folder: Folder, manifest: Manifest, reason: str, most: int) -> list[dict[str, Any]]:
    """Gives the first records that were dropped for a reason, each with its `origin` and its `text` as it was read."""
    summary = manifest.summary
    known = [*summary.removed, *(name for name in _BY_SEARCH if manifest.duplicates and summary.dropped.get(name))]
    if reason not in known:
        why = (
            f"{excerpt(reason)} is only counted, as no filter gave it"
            if reason in summary.dropped
            else f"got {excerpt(reason)}"
        )
        raise OptionError(f"{folder}: expected a reason under which it lists records ({listing(known, 40)}), but {why}")
    lines = file_lines(folder / (REMOVED if reason in summary.removed else DUPLICATES))
    listed = (entry for entry in map(msgspec.json.decode, lines) if entry.get("reason", reason) == reason)
    entries = list(islice(listed, most))
    found = _shown_at(folder, manifest, [tuple(entry["origin"]) for entry in entries if "text" not in entry])
    return [entry | {"reason": reason} | found.get(tuple(entry["origin"]), {}) for entry in entries]


def texts_at(folder: Folder, manifest: Manifest, origins: Iterable[Origin]) -> dict[Origin, str]:
    return {origin: shown["text"] for origin, shown in _shown_at(folder, manifest, origins).items()}


def _shown_at(folder: Folder, manifest: Manifest, origins: Iterable[Origin]) -> dict[Origin, dict[str, str]]:
    """Reads the `text` and any `url` of some records again.

    Raises DatasetError if the inputs are gone or have changed.
    """

    def refusal(cause: str, remedy: str) -> DatasetError:
        return DatasetError(f"{folder}: its records cannot be shown, as {cause}. {remedy or 'Give it a file'}.")

    wanted: dict[str, set[int]] = defaultdict(set)
    for name, number in origins:
        wanted[name].add(number)
    settled = settled_as_stored(task_of(manifest), manifest.provenance.recipe)
    inputs, found = RawInputs(manifest, settled.task, refusal), {}
    for place, info in enumerate(manifest.provenance.inputs):
        if numbers := wanted.pop(info.name, None):
            inputs.check(place)
            for number, record in enumerate(islice(inputs.records(place), max(numbers) + 1)):
                if number in numbers:
                    own = record if isinstance(record, dict) else {}
                    address = {"url": own["url"]} if isinstance(own.get("url"), str) else {}
                    found[info.name, number] = {"text": settled.text_of(own) if own else ""} | address
    return found
