"""Each shard's statistics, kept beside the manifest so that it stays small, and their total for a dataset."""

import contextlib
from collections.abc import Iterator

import msgspec

from silo.files.paths import Folder
from silo.format.layout import STATISTICS
from silo.format.manifest import Shard, with_counts_before
from silo.format.measures import Example
from silo.format.statistics import Outlier, Statistics


class _Line(msgspec.Struct, array_like=True):
    shard: str
    statistics: msgspec.Raw


def gather(folder: Folder, shards: list[Shard]) -> tuple[Statistics, list[bytes]]:
    """Gives the total, and the lines for a later run that reuses these shards.

    Shards without statistics are left out.
    """
    earlier = dict(_read(folder)) if not all(len(shard.statistics) for shard in shards) else {}
    total, lines = Statistics(), []
    for shard, _, records_before in with_counts_before(shards):
        if stored := shard.statistics or earlier.get(_name(shard)):
            statistics = msgspec.json.decode(stored, type=Statistics)
            examples = [each for spread in statistics.spreads for each in (*spread.passed, *spread.failed)]
            located: list[Outlier | Example] = [*statistics.long_words, *statistics.long_sequences, *examples]
            for found in located:
                found.record += 0 if found.input else records_before
                found.input = shard.parts[found.input].input
            total.add(statistics)
            lines.append(msgspec.json.encode(_Line(_name(shard), stored)) + b"\n")
    return total, lines


def _name(shard: Shard) -> str:
    """Other text can give the same rows, once it is cut."""
    return f"{shard.checksum} {shard.parts[0].hash} {len(shard.parts)}"


def _read(folder: Folder) -> Iterator[tuple[str, msgspec.Raw]]:
    """Yields each shard's stored statistics. A file that is missing or damaged costs only the figures."""
    with contextlib.suppress(OSError, ValueError):
        for line in msgspec.json.Decoder(_Line).decode_lines((folder / STATISTICS).read_bytes()):
            msgspec.json.decode(line.statistics, type=Statistics)
            yield line.shard, line.statistics
