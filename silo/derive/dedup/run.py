"""dedup, top to bottom."""

from collections.abc import Iterator, Sequence
from functools import partial
from typing import Any

from silo.dataset.view import View
from silo.derive.dedup.comparisons import ByField, ByIds, Comparison
from silo.derive.dedup.grouping import Chains
from silo.derive.dedup.job import Dedup
from silo.derive.dedup.keys import THRESHOLD, Keys
from silo.derive.dedup.verdicts import Verdicts
from silo.derive.removals import Removals
from silo.derive.scan import Scan
from silo.derive.source import step_of, view_of
from silo.derive.subset import Chosen, Wish, Workplace, write_subsets
from silo.engine.job import Outcome
from silo.engine.pool.process import Host
from silo.errors import OptionError
from silo.format.layout import CONFLICTS, DUPLICATES
from silo.format.manifest import Manifest
from silo.phrases import bad_option, counted, flag, listing
from silo.report.progress import Reporter
from silo.schema import TextPart

_RUN_LENGTH = 13
_SUSPICIOUS_SHARE = 0.25


def dedup(request: Dedup, reporter: Reporter, host: Host) -> Outcome:
    view = view_of(request.data)
    if not (len(view) and view.is_in_order):
        raise OptionError("dedup: expected rows in their stored order. Save a reordered view first, with silo.save.")
    if request.by and request.by not in (kept := view.schema.names("kept")):
        raise bad_option("by", f"a field that was stored with {flag('keep')} ({listing(kept)})", request.by)
    parts = _parts_named(view, request.on)
    options = _resolved(request, parts)
    if request.against:
        from silo.derive.leaks.search import without_leaks
        from silo.derive.leaks.test_sets import open_test_sets

        tests = open_test_sets(request.against, request.against_field, reporter)
        step = step_of(request, options, [view], [(test.name, test.content) for test in tests])
        choose = partial(without_leaks, view, tests, options["run_length"])
        read = [view, *(test.view for test in tests if test.view)]
    else:
        step = step_of(request, options, [view])
        choose = partial(_without_duplicates, view, parts, request.by, options["threshold"] or 0)
        read = [] if request.by else [view]
    return write_subsets(request, {"": Wish(view, step)}, choose, reporter, host, advise=partial(_doubts, read))


def _resolved(request: Dedup, parts: list[TextPart]) -> dict[str, Any]:
    seeks_similar = not (request.exact or request.by or request.against)
    return {
        "threshold": float(request.threshold or THRESHOLD) if seeks_similar else None,
        "exact": request.exact,
        "on": list(dict.fromkeys(part.name for part in parts)),
        "by": request.by,
        "against": len(request.against),
        "against_field": list(request.against_field),
        "run_length": (request.run_length or _RUN_LENGTH) if request.against and not request.exact else None,
    }


def _parts_named(view: View, names: Sequence[str]) -> list[TextPart]:
    for name in names:
        if not view.schema.parts_named([name]):
            known = listing(dict.fromkeys(part.name for part in view.schema.parts))
            raise bad_option("on", f"a part of these records ({known})", name)
    return view.schema.parts_named(names)


def _without_duplicates(
    view: View, parts: list[TextPart], field: str | None, threshold: float, place: Workplace
) -> list[Chosen]:
    comparison: Comparison = ByField(field) if field else ByIds.of(view, parts)
    keys = Keys(comparison, threshold)
    scan = Scan(view, place.step, place.output, place.workers)
    scan.run(keys)
    removals = Removals(place.output.scratch, view, place.stack)
    verdicts = Verdicts(removals, keys, Chains(removals.scratch, scan.rows(), len(removals.is_removed), keys.count))
    verdicts.judge()
    files = {DUPLICATES: removals.listing.blocks()}
    if verdicts.conflict_count:
        files[CONFLICTS] = verdicts.conflicts.blocks()
    counts = {"different_labels": verdicts.conflict_count}
    return [Chosen(removals.rest(), {"duplicate": removals.count}, counts, verdicts.findings(), files)]


def _doubts(compared: list[View], manifest: Manifest) -> Iterator[str]:
    for view in compared:
        if truncated := view.manifest.preparation.truncated:
            yield (
                f"{view.stores[0].path}: {counted(truncated, 'record')} lost tokens when its input was prepared, and "
                "only what is stored is compared. To compare whole texts, prepare it with higher limits on length."
            )
    summary = manifest.summary
    name, share = "the data", summary.dropped.get("leaked", 0) / summary.records
    if manifest.duplicates and (worst := manifest.duplicates.most_leaked) and worst[1] >= share:
        name, share = worst
    if share > _SUSPICIOUS_SHARE:
        yield f"{share:.0%} of {name} was removed as leaks. {DUPLICATES} shows what each shares with a test item."
