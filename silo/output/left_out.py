"""The lists of rejected and of removed records, gathered from each shard's own."""

from collections.abc import Iterator, Sequence
from typing import Any

import msgspec

from silo.files.paths import Folder, file_lines
from silo.format.manifest import InputInfo, Shard, with_counts_before


class LeftOut(msgspec.Struct, array_like=True, order=True):
    """A record without a row. It is counted from the start of a shard's part, since its worker knew nothing before."""

    part: int
    line: int
    record: int
    problem: str = ""
    """What is wrong with it, if it was rejected."""
    reason: str = ""
    """Why it was removed, if it was."""
    text: str = ""
    """The start of a removed record, if its input cannot be read again."""


def rejected_records(folder: Folder, shards: list[Shard], inputs: Sequence[InputInfo]) -> Iterator[dict[str, Any]]:
    for name, entry in _entries(folder, shards, inputs, "rejected"):
        if not entry.reason:
            yield {"file": name, "line": entry.line + 1, "record": entry.record, "error": entry.problem}


def removed_records(folder: Folder, shards: list[Shard], inputs: Sequence[InputInfo]) -> Iterator[dict[str, Any]]:
    for name, entry in _entries(folder, shards, inputs, "removed"):
        if entry.reason:
            yield {"origin": (name, entry.record), "reason": entry.reason} | (
                {"text": entry.text} if entry.text else {}
            )


def _entries(
    folder: Folder, shards: list[Shard], inputs: Sequence[InputInfo], count: str
) -> Iterator[tuple[str, LeftOut]]:
    """Yields the entries of the shards that have some of a `count`, each with its input and its place in that."""
    for shard, lines, records in with_counts_before(shards):
        if not getattr(shard.counts, count):
            continue
        for line in file_lines(folder / shard.rejects_file):
            entry = msgspec.json.decode(line, type=LeftOut)
            if entry.part == 0:
                entry.line += lines
                entry.record += records
            yield inputs[shard.parts[entry.part].input].name, entry
