"""What a filter is: options, which the main process uses, and a judge, which workers use."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import TYPE_CHECKING, ClassVar, NamedTuple

from silo.filters.verdict import Judge, Shared
from silo.format.manifest import Shard
from silo.options import Name, Options, option
from silo.tasks.base import SettledTask

if TYPE_CHECKING:
    from silo.filters.batches import RecordBatch


class Site(NamedTuple):
    """What a filter finds in the process where it runs."""

    settled: SettledTask
    heartbeat: Callable[[], None] = lambda: None
    checkpoint: Callable[[int], None] = lambda size: None


class Pass:
    """A filter that has been started. Each batch of records goes through it once."""

    def run(self, batch: "RecordBatch") -> "Iterator[RecordBatch]":
        raise NotImplementedError

    def begin_part(self, repeats: bytes) -> None:
        """Hears that a stretch of an input begins. `repeats` is for a filter that looks back."""

    def end_part(self) -> None:
        """Hears that the stretch has ended."""

    def account_for(self, shard: Shard) -> None:
        """Notes in a finished shard what else it depends on."""


@dataclass(frozen=True, kw_only=True)
class Filter(Options):
    """Drops or rewrites records. A subclass's docstring is its help."""

    name: ClassVar[str]
    example: ClassVar[str] = ""
    """Its options in a SPEC."""
    reasons: ClassVar[dict[str, str]] = {}
    """Those under which it drops records, each with its meaning."""
    revision: ClassVar[int] = 1
    """Raise it when the same options give another result."""
    files: ClassVar[tuple[str, ...]] = ()
    """The options that name a file or a folder. A rerun compares what those hold."""
    rewrites: ClassVar[bool] = False
    finds_languages: ClassVar[bool] = False
    hides_text: ClassVar[bool] = False
    """Whether it removes what must not be shown, so that no list may hold a text that it has not seen."""
    looks_back: ClassVar[bool] = False
    """Whether what it does to a record depends on the records before. `preparing/repeats/` then reads all twice."""
    memory_bytes: ClassVar[int] = 0
    """What it holds in each worker."""

    field: Name | None = option(None, "The field to look at.", unset="the task's texts")

    @property
    def needs_records(self) -> bool:
        """Whether it must see more of a record than the task's one text."""
        return self.field is not None

    def load(self) -> Shared:
        """Builds what its workers share. It is called once, in the main process."""
        return ()

    def start(self, shared: Shared) -> Judge:
        """Sets it up in a worker."""
        raise NotImplementedError

    def as_pass(self, shared: Shared, site: Site) -> Pass:
        return Judging(self, self.start(shared), site)


class Judging(Pass):
    """Gives a judge the texts of each batch, and carries out its verdict."""

    def __init__(self, kind: Filter, judge: Judge, site: Site) -> None:
        self._kind, self._judge, self._site = kind, judge, site

    def run(self, batch: "RecordBatch") -> "Iterator[RecordBatch]":
        only_rewrites = self._kind.rewrites and not self._kind.reasons
        texts = batch.select(self._kind.field, only_rewrites)
        if len(texts):
            batch.judge(self._kind.name, self._judge, texts, self._site.checkpoint)
        self._site.heartbeat()
        yield batch
