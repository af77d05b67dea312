"""The job that filters records, and writes them as text."""

from collections.abc import Container
from dataclasses import KW_ONLY, dataclass, fields
from typing import Literal

from silo.engine.job import Outcome
from silo.engine.pool.process import Host
from silo.options import Name, option
from silo.preparing.intake import Intake
from silo.preparing.request import Request
from silo.report.progress import Reporter
from silo.sources.options import RECORD, RecordKind
from silo.tasks import task_class


@dataclass(frozen=True)
class Clean(Intake):
    """Filter records without a tokenizer, and write those that stay with all of their fields.

    The folder `out` gets compressed shards, and is an input to any task.
    """

    name = "clean"
    example = "crawl/*.wet.gz -o cleaned --filter fineweb --filter pii"
    writes_datasets = False

    _: KW_ONLY
    field: Name = option("text", "The text's field, such as body or meta.body.", group="Reading", metavar="FIELD")
    record: RecordKind = RECORD
    to: Literal["jsonl", "parquet"] = option("jsonl", "The format of the shards.", group="Basics")
    scores: bool = option(
        False, "Give each record what the filters have measured, as further fields.", group="Cleaning"
    )

    def perform(self, reporter: Reporter, host: Host) -> Outcome:
        return self._request().perform(reporter, host)

    def check_sources(self, pending: Container[str]) -> None:
        self._request().check_sources(pending)

    def forecast(self, pending: Container[str], reporter: Reporter, host: Host) -> Outcome:
        return self._request().forecast(pending, reporter, host)

    def _request(self) -> Request:
        """Gives the same job as the preparing of a task whose rows are the records themselves."""
        task = task_class(self.name)(field=self.field, record=self.record, to=self.to, scores=self.scores)
        return Request(task=task, **{field.name: getattr(self, field.name) for field in fields(Intake)})
