"""The work of one slice of a job array: it prepares its share, and publishes all if it is the last to finish."""

from collections.abc import Callable
from contextlib import ExitStack

from silo.engine.job import Outcome
from silo.engine.pool.process import Host
from silo.engine.runner import carry_out
from silo.errors import OptionError
from silo.format.counts import Counts
from silo.output.base import finished
from silo.output.choose import look_at_output, require_ours
from silo.phrases import counted, flag
from silo.preparing import gaps
from silo.preparing.request import Request
from silo.preparing.resolve import ResolvedRequest
from silo.preparing.reuse import conflict_with
from silo.preparing.shares import Shares
from silo.preparing.work import Preparing
from silo.report.progress import Reporter
from silo.slice import Slice


def prepare_slice(request: Request, resolved: ResolvedRequest, reporter: Reporter, host: Host) -> Outcome:
    assert request.share is not None
    _refuse_what_cannot_be_shared(resolved)
    work = _PreparingShare(request, resolved, reporter, request.share)
    own = carry_out(request, work, reporter, host)
    if not work.is_last:
        return own
    publishing = Preparing(request, resolved, reporter)
    whole = carry_out(request, publishing, reporter, host)
    summary = whole.summary | {"slice": own.summary["slice"], "published": True}
    lines = [("slice", f"{request.share}; all are done, and their {summary['shards']:,} shards are published")]
    lines += [(heading, line) for heading, line in whole.lines if heading != "shards"]
    return Outcome(summary, lines, goes_on=request.share.number == 0 if work.found_all_done else publishing.has_written)


def _refuse_what_cannot_be_shared(resolved: ResolvedRequest) -> None:
    for source in (info for info in resolved.provenance.inputs if info.is_read_once):
        raise OptionError(
            f"{flag('slice')} needs files that every slice can read, got {source.name}. Save it to a file."
        )
    for kind in (kind for kind in resolved.filters if kind.looks_back):
        raise OptionError(
            f"{flag('filter', kind.name)} must see all that comes before a record, which a slice does not. Clean in "
            f"slices without it, and then apply it to the result without {flag('slice')}."
        )


class _PreparingShare(Preparing):
    """Its output is the slice's own. It only looks at the job's, which no slice locks before all are done."""

    def __init__(self, request: Request, resolved: ResolvedRequest, reporter: Reporter, share: Slice) -> None:
        super().__init__(request, resolved, reporter)
        self._share = share
        self.found_all_done = False
        """Whether the output had every shard before this slice began."""
        self.is_last = False
        """Whether this process is to publish."""

    def claim(self, stack: ExitStack, on_wait: Callable[[], None]) -> None:
        require_ours(self.path)
        self.output = stack.enter_context(self._slices.claim(self._share))
        self._whole = look_at_output(self.path, is_own=True)
        self._of_slices = self.output.earlier_runs() + self._slices.another_run(self._share)
        self._place_of_shards = self._slices.place_of_shards(self._share)

    @property
    def owner(self) -> str:
        return self._whole.owner or super().owner

    @property
    def damage(self) -> str | None:
        return self._whole.damage

    def conflict(self) -> str | None:
        return conflict_with(self._whole, self._resolved.provenance, self._of_slices)

    def take_stock(self) -> bool:
        inputs, share = self._resolved.inputs, self._share
        of_all = self._reusable_in(self._whole, self._whole.earlier_runs())
        self.found_all_done = not any(True for _ in gaps.beside(of_all, len(inputs)))
        shares = Shares(inputs, gaps.beside(of_all, len(inputs)), share.total)
        holder = self._whole if self._place_of_shards == self.path else self.output
        own = self._reusable_in(holder, self.output.earlier_runs())
        left = gaps.beside(sorted(of_all + own, key=lambda shard: shard.position), len(inputs))
        self.start_from(own, gaps.between(left, shares.start_of(share.number), shares.start_of(share.number + 1)))
        return bool(self._left.gaps)

    def begin(self) -> None:
        self._slices.mark(self._share, is_done=False)
        super().begin()

    def publish(self) -> Outcome:
        share, shards = self._share, self._finished.shards if self._finished else self._shards
        if self._finished:
            self.output.flush()
        self._slices.mark(share, is_done=True)
        done = self._slices.count_done(share.total)
        was_published_meanwhile = finished(self.path) != self._whole.manifest
        self.is_last = self.found_all_done or done == share.total or was_published_meanwhile
        counts = Counts.total(shard.counts for shard in shards)
        own = {
            "records": counts.records,
            "rows": counts.rows,
            "shards": len(shards),
            "shards_reused": len(self._shards),
        }
        lines = [
            ("slice", f"{share} of {self._request.out}"),
            ("records", f"{counts.records:,}, in {counted(len(shards), 'shard')} ({len(self._shards):,} reused)"),
            ("done", f"{done:,} of {share.total:,} slices; the last to finish publishes"),
        ]
        summary = {"slice": {"number": share.number, "of": share.total, "done": done} | own, "published": False}
        return Outcome(summary, lines, goes_on=False)
