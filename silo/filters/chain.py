"""A job's filters in their order, at work in one process."""

from collections.abc import Iterator, Sequence
from typing import TYPE_CHECKING, Any, NamedTuple

from silo.encode.program import Tables
from silo.filters.base import Filter, Site
from silo.format.manifest import Shard

if TYPE_CHECKING:
    from silo.filters.batches import RecordBatch


class Loaded(NamedTuple):
    """A filter with what its workers share."""

    filter: Filter
    tables: Tables | None

    @classmethod
    def of(cls, kind: Filter) -> "Loaded":
        shared = kind.load()
        return cls(kind, Tables(shared) if shared else None)


class Chain:
    def __init__(self, filters: Sequence[Loaded], site: Site) -> None:
        self.passes = [kind.as_pass(tables.parts() if tables else (), site) for kind, tables in filters]
        self.needs_records = any(kind.needs_records for kind, _ in filters)

    def __bool__(self) -> bool:
        return bool(self.passes)

    def run(self, batch: "RecordBatch", first: int = 0) -> Iterator[Any]:
        """Yields what the filters leave of a batch. A transform may make several batches of one."""
        if first == len(self.passes):
            yield batch
            return
        for passed in self.passes[first].run(batch):
            yield from self.run(passed, first + 1)

    def begin_part(self, repeats: bytes) -> None:
        for each in self.passes:
            each.begin_part(repeats)

    def end_part(self) -> None:
        for each in self.passes:
            each.end_part()

    def account_for(self, shard: Shard) -> None:
        for each in self.passes:
            each.account_for(shard)
