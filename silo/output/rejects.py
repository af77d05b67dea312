"""The list of rejected records, gathered from each shard's own."""

from collections.abc import Iterator, Sequence

import msgspec

from silo.files.paths import Folder, file_lines
from silo.format.manifest import InputInfo, Shard, with_counts_before


class Reject(msgspec.Struct, array_like=True, order=True):
    """Counted from the start of one part of a shard, since its worker did not know what came before."""

    part: int
    line: int
    record: int
    problem: str


def rejected_records(
    folder: Folder, shards: list[Shard], inputs: Sequence[InputInfo]
) -> Iterator[dict[str, str | int]]:
    for shard, lines, records in with_counts_before(shards):
        for line in file_lines(folder / shard.rejects_file) if shard.rejects_file else ():
            reject = msgspec.json.decode(line, type=Reject)
            yield {
                "file": inputs[shard.parts[reject.part].input].name,
                "line": (0 if reject.part else lines) + reject.line + 1,
                "record": (0 if reject.part else records) + reject.record,
                "error": reject.problem,
            }
