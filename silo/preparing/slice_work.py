"""The work of one slice of a job array: it prepares its share, and publishes all if it is the last to finish."""

from collections.abc import Callable
from contextlib import ExitStack

import msgspec
import xxhash

from silo.engine.job import Outcome
from silo.engine.pool.process import Host
from silo.engine.runner import carry_out
from silo.errors import OptionError
from silo.format.counts import Counts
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
    whole = carry_out(request, Preparing(request, resolved, reporter), reporter, host)
    summary = whole.summary | {"slice": own.summary["slice"], "published": True}
    return Outcome(summary, [("slice", f"{request.share}; all are done, and their shards are published"), *whole.lines])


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
        self._share, self._key = share, _key_of(resolved, share.total)
        self._is_all_there = False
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
        self._is_all_there = not any(True for _ in gaps.beside(of_all, len(inputs)))
        shares = Shares(inputs, gaps.beside(of_all, len(inputs)), share.total)
        holder = self._whole if self._place_of_shards == self.path else self.output
        own = self._reusable_in(holder, self.output.earlier_runs())
        left = gaps.beside(sorted(of_all + own, key=lambda shard: shard.position), len(inputs))
        self.start_from(own, gaps.between(left, shares.start_of(share.number), shares.start_of(share.number + 1)))
        return bool(self._left.gaps)

    def begin(self) -> None:
        self._slices.mark(self._share, self._key, is_done=False)
        super().begin()

    def publish(self) -> Outcome:
        share, shards = self._share, self._finished.shards if self._finished else self._shards
        if self._finished:
            self.output.flush()
        self._slices.mark(share, self._key, is_done=True)
        done = self._slices.done(self._key)
        # Its own mark is gone if another process has published meanwhile.
        self.is_last = self._is_all_there or len(done) == share.total or share.name not in done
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
            ("done", f"{len(done):,} of {share.total:,} slices; the last to finish publishes"),
        ]
        summary = {"slice": {"number": share.number, "of": share.total, "done": len(done)} | own, "published": False}
        return Outcome(summary, lines, is_whole=False)


def _key_of(resolved: ResolvedRequest, slices: int) -> str:
    """Hashes what the slices of one array have in common, wherever each finds the inputs."""
    key = xxhash.xxh3_64(msgspec.json.encode([slices, resolved.provenance.recipe], order="sorted"))
    for info in resolved.provenance.inputs:
        key.update(info.likeness.encode())
    return key.hexdigest()
