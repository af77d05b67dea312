"""One span to one shard: its chunks are read, their records filtered, and their rows appended."""

from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import msgspec

from silo import phrases
from silo.encode.compile import kernel_obstacle
from silo.encode.encoder import Encoder
from silo.engine.worker.memory import MemoryGuard
from silo.engine.worker.protocol import Report, WorkOrder
from silo.errors import WorkerError
from silo.filters.base import Site
from silo.filters.chain import Chain
from silo.format.manifest import REVISION, Shard
from silo.output.choose import pending_shard
from silo.preparing.row_sink import RowSink
from silo.preparing.shard_stage import ShardStage
from silo.preparing.span_feeder import SpanFeeder
from silo.preparing.span_reader import Appetite
from silo.resources.planner import TOKENIZER_CALL_BYTES
from silo.tasks.rows import RowMaker, encoder_options


class ShardMaker:
    """What a process keeps from span to span: encoders with their caches, the task's builder and the filters."""

    def __init__(self, stage: ShardStage, memory: MemoryGuard, descriptors: Sequence[int]) -> None:
        self.stage, self.memory = stage, memory
        phrases.in_shell = stage.in_shell
        if stage.compiled and (obstacle := kernel_obstacle()):
            raise WorkerError(f"on a node that joined late, {obstacle}. Run the same command again.")
        for tables, descriptor in zip(stage.tables, descriptors, strict=False):
            tables.descriptor = descriptor
        memory.caches = encoders = self._encoders()
        uses_tokenizers = len(stage.compiled) < len(encoders)
        self.encoder = "tokenizers" if uses_tokenizers else "kernel" if encoders else "none"
        memory.scratch_bytes = TOKENIZER_CALL_BYTES if uses_tokenizers else 0
        self.rows = RowMaker(stage.settled, encoders)
        self.filters = Chain(stage.filters, Site(stage.settled, memory.heartbeat, memory.checkpoint))
        self.appetite = Appetite(self.rows, memory.held_bytes())

    def __call__(self, order: WorkOrder, staged: int | None, report: Report) -> Shard | None:
        if not (exact := self.with_exact_offsets(order)):
            return None
        with pending_shard(self.stage.out, order.name) as pending:
            feeder = SpanFeeder(self, exact, staged, report, pending)
            sink = RowSink(self.stage, self.rows, pending, feeder.reader, feeder.books, self.memory)
            shard = sink.finish(self.encoder, feeder.feed(sink))
            feeder.reader.report(None)
            statistics = sink.survey.finish(feeder.books.part_of)
            statistics.spreads = feeder.tally.finish(feeder.books.part_of)
            shard.revision = REVISION
            shard.statistics = msgspec.Raw(msgspec.json.encode(statistics))
            shard = sink.deliver(shard)
        self.filters.account_for(shard)
        return shard

    def with_exact_offsets(self, order: WorkOrder) -> WorkOrder | None:
        """Moves an order's rough offsets to the ends of lines. It gives None if no line starts between them."""
        first = order.stretches[0]
        if not (first.is_start_rough or first.rough_end_up_to):
            return order
        exact = first.exact(self.stage.give_up_bytes)
        return replace(order, stretches=[exact]) if exact else None

    def _encoders(self) -> list[Encoder]:
        options: dict[str, Any] = {"owns_process": self.memory.owns_process, "checkpoint": self.memory.checkpoint}
        return [Encoder(*each, **options | encoder_options(self.stage.settled.task)) for each in self.stage.tokenizers]
