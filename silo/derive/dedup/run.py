"""dedup, top to bottom."""

from collections.abc import Iterator
from functools import partial
from typing import TYPE_CHECKING, Any

from silo.dataset.view import View
from silo.derive.dedup.candidates import Member, first_records
from silo.derive.dedup.comparisons import ByField, ByIds, Comparison
from silo.derive.dedup.grouping import Chains
from silo.derive.dedup.history import History
from silo.derive.dedup.job import Dedup, datasets_in
from silo.derive.dedup.keys import THRESHOLD, Keys
from silo.derive.dedup.sources import check_sources
from silo.derive.dedup.verdicts import Verdicts, judge
from silo.derive.removals import Removals
from silo.derive.scan import Scan
from silo.derive.source import step_of, view_of
from silo.derive.subset import Chosen, Wish, Workplace, write_subsets
from silo.engine.job import Outcome
from silo.engine.pool.process import Host
from silo.format.layout import CONFLICTS, DUPLICATES
from silo.format.manifest import Manifest
from silo.phrases import counted
from silo.report.progress import Reporter

if TYPE_CHECKING:
    from silo.derive.leaks.test_sets import TestSet

_RUN_LENGTH = 13
_SUSPICIOUS_SHARE = 0.25


def dedup(request: Dedup, reporter: Reporter, host: Host) -> Outcome:
    views = {name: view_of(data) for name, data in request.datasets.items()}
    seen = list(filter(len, (view_of(data, "seen") for given in request.seen for data in datasets_in(given))))
    check_sources(request, list(views.values()), seen)
    options = _resolved(request, next(iter(views.values())))
    wishes: dict[str, Wish] = {}
    if request.against:
        from silo.derive.leaks.test_sets import open_test_sets

        tests = open_test_sets(request.against, request.against_field, reporter)
        for name, view in views.items():
            wishes[name] = Wish(view, step_of(request, options, [view], [(test.name, test.content) for test in tests]))
        choose = partial(_without_leaks, wishes, tests)
        read = [*views.values(), *(test.view for test in tests if test.view)]
    else:
        # An output depends only on what comes before it, so a source that is added last changes no other.
        earlier = list(seen)
        for name, view in views.items():
            wishes[name] = Wish(view, step_of(request, options, [view, *earlier]))
            earlier.append(view)
        choose = partial(_without_duplicates, request, wishes, seen)
        read = [] if request.by else earlier
    return write_subsets(request, wishes, choose, reporter, host, advise=partial(_doubts, read), also_read=seen)


def _resolved(request: Dedup, view: View) -> dict[str, Any]:
    seeks_similar = not (request.exact or request.by or request.against)
    return {
        "threshold": float(request.threshold or THRESHOLD) if seeks_similar else None,
        "exact": request.exact,
        "on": list(dict.fromkeys(part.name for part in view.schema.parts_named(request.on))),
        "by": request.by,
        "against": len(request.against),
        "against_field": list(request.against_field),
        "run_length": (request.run_length or _RUN_LENGTH) if request.against and not request.exact else None,
    } | ({"seen": len(request.seen)} if request.seen else {})


def _without_leaks(wishes: dict[str, Wish], tests: "list[TestSet]", place: Workplace) -> list[Chosen]:
    from silo.derive.leaks.search import without_leaks

    return [
        without_leaks(view, tests, step.options["run_length"], place.of_part(name, step))
        if name in place.unfinished
        else Chosen(view)
        for name, (view, step) in wishes.items()
    ]


def _without_duplicates(request: Dedup, wishes: dict[str, Wish], seen: list[View], place: Workplace) -> list[Chosen]:
    scratch, threshold = place.output.scratch, place.step.options["threshold"] or 0
    members = [Member(view, _comparison(request, view)) for view in seen]
    members += [
        Member(view, _comparison(request, view), Removals(scratch, view, place.stack)) for view, _ in wishes.values()
    ]
    places = [*[place] * len(seen), *(place.of_part(name, wish.step) for name, wish in wishes.items())]
    scans = []
    for member, own_place in zip(members, places, strict=True):
        keys = Keys(member.comparison, threshold)
        scans.append(Scan(member.view, own_place, threshold, request.on, request.by, with_origins=False))
        scans[-1].run(keys)
    history = History(members, scans, place.outputs.values(), scratch)
    count = first_records([member.view for member in members])[-1]
    verdicts = judge(members, threshold, Chains(scratch, history.keys(), count, keys.count), history)
    history.store(place.output)
    return list(map(_chosen, verdicts))


def _comparison(request: Dedup, view: View) -> Comparison:
    return ByField(request.by) if request.by else ByIds.of(view, view.schema.parts_named(request.on))


def _chosen(verdicts: Verdicts) -> Chosen:
    removals = verdicts.removals
    files = {DUPLICATES: removals.listing.blocks()}
    if verdicts.conflict_count:
        files[CONFLICTS] = verdicts.conflicts.blocks()
    counts = {"different_labels": verdicts.conflict_count}
    return Chosen(removals.rest(), {"duplicate": removals.count}, counts, verdicts.findings(), files)


def _doubts(compared: list[View], manifest: Manifest) -> Iterator[str]:
    for view in compared:
        if truncated := view.manifest.preparation.truncated:
            yield (
                f"{view.stores[0].path}: {counted(truncated, 'record')} lost tokens when its input was prepared, and "
                "only what is stored is compared. To compare whole texts, prepare it with higher limits on length."
            )
    summary = manifest.summary
    if not summary.rows and (derivation := manifest.provenance.derivation):
        yield f"every record of {derivation.steps[-1].sources[0]} is a duplicate, so its output has no rows"
    name, share = "the data", summary.dropped.get("leaked", 0) / summary.records
    if manifest.duplicates and (worst := manifest.duplicates.most_leaked) and worst[1] >= share:
        name, share = worst
    if share > _SUSPICIOUS_SHARE:
        yield f"{share:.0%} of {name} was removed as leaks. {DUPLICATES} shows what each shares with a test item."
