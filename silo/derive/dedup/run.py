"""dedup, top to bottom."""

import contextlib
from collections.abc import Iterator
from typing import Any

import numpy as np

from silo.arrays import Array
from silo.dataset.randomness import key_of
from silo.dataset.tables import tables
from silo.dataset.tokenizer_check import check_tokenizer
from silo.dataset.view import View
from silo.derive.dedup.grouping import Chains, sorted_keys
from silo.derive.dedup.keys import Bands, KeyStage, Table, run_keys
from silo.derive.dedup.on_disk import zeros
from silo.derive.dedup.verdicts import Verdicts, record_starts
from silo.derive.records import RecordReader
from silo.derive.requests import Dedup
from silo.derive.source import Source, spans_of, step_of, view_of
from silo.derive.subset import Chosen, write_subset
from silo.derive.workers import Workers
from silo.errors import DatasetError, OptionError
from silo.executors.pool.process import Host
from silo.phrases import counted, flag
from silo.report.progress import Reporter
from silo.store.files import file_blocks, folder_at
from silo.store.health import stored_tokenizer
from silo.store.layout import DUPLICATES, SEARCHED
from silo.store.local.durable import writing
from silo.store.manifest import Manifest
from silo.store.output import Output
from silo.store.plain_files import new_file

_WHOLE_RECORDS = 2**31
"""As the length of a run, it leaves every record shorter."""
_SUSPICIOUS_SHARE, _FEWEST_TO_TELL = 0.25, 20


def dedup(request: Dedup, reporter: Reporter, host: Host) -> Manifest:
    view, against = view_of(request.data), [view_of(other, "against") for other in request.against]
    if not all(len(each) and each.is_in_order for each in (view, *against)):
        raise OptionError("dedup: expected rows in their stored order. Save a reordered view first, with silo.save.")
    for other in against:
        check_tokenizer(view, stored_tokenizer(other.stores[0].path, other.manifest, 0), thoroughly=False)
    rule = {"run_length": request.run_length or 13} if against else {"threshold": float(request.threshold or 0.8)}
    options = ({"exact": True} if request.exact else rule) | ({"against": len(against)} if against else {})
    resolved = {"threshold": None, "exact": False, "against": 0, "run_length": None} | options
    step = step_of(request, resolved, [view, *against])
    with _Search(view, against, options, f"{SEARCHED}{key_of(step.content, options):016x}") as search:
        manifest = write_subset(request, folder_at(request.out), view, step, search.choose, reporter, host)
    for warning in _doubts(manifest, [view, *against]):
        reporter.warn(warning)
    return manifest


def _doubts(manifest: Manifest, views: list[View]) -> Iterator[str]:
    for view in views:
        if truncated := view.manifest.preparation.truncated:
            yield (
                f"{view.stores[0].path}: {counted(truncated, 'record')} lost tokens when prepared, and only what is "
                "stored is compared. To compare whole texts, prepare it with higher limits on length."
            )
    if manifest.duplicates and (count := manifest.duplicates.different_labels):
        yield f"{counted(count, 'duplicate')} had another label than the record that stays. See {DUPLICATES}."
    name, share = "the data", manifest.summary.dropped.get("leaked", 0) / manifest.summary.records
    if manifest.duplicates and (worst := manifest.duplicates.most_leaked) and worst[1] >= share:
        name, share = worst
    if share > _SUSPICIOUS_SHARE:
        yield (
            f"{share:.0%} of {name} was removed as leaks. Those texts may only share a template, or this tokenizer may "
            f"spend many ids on each word of their script. If so, raise {flag('run_length')}."
        )


def _most_leaked(view: View, is_removed: Array) -> tuple[str, float] | None:
    store = view.stores[0]
    rows_of, lost = np.zeros((2, len(store.input_starts)), np.int64)
    for rows in tables(view, []):
        np.add.at(rows_of, inputs := store.inputs_of(rows.origins), 1)
        np.add.at(lost, inputs[is_removed[rows.records]], 1)
    worst = int((shares := lost / np.maximum(rows_of, 1) * (rows_of >= _FEWEST_TO_TELL)).argmax())
    return (view.manifest.provenance.inputs[worst].name, float(shares[worst])) if shares[worst] else None


class _Search(contextlib.ExitStack):
    def __init__(self, view: View, against: list[View], options: dict[str, Any], stem: str) -> None:
        super().__init__()
        self._view, self._against, self._stem = view, against, stem
        self._threshold, self._run_length = options.get("threshold", 0), options.get("run_length", _WHOLE_RECORDS)

    def choose(self, output: Output[Any], workers: Workers) -> Chosen:
        view, reader = self._view, RecordReader.of(self._view)
        with writing(output.scratch):
            bands = Bands.for_threshold(self._threshold) if self._threshold else None
            table = self._table(output) if self._against else None
            stage = KeyStage(Source.of(view), reader, output.path, self._stem, bands, table)
            spans = (span for span in spans_of(view) if output.size_of(stage.name_of(span.stretches[0].number)) is None)
            workers.run(stage, spans, lambda _: None)
            verdicts = self.enter_context(Verdicts(output.scratch, view, self._against))
            if self._against:
                verdicts.judge_leaks(lambda: self._written(stage), self._run_length)
            else:
                chains = Chains(output.scratch, self._written(stage), view.stores[0].record_count, stage.width - 1)
                verdicts.judge_duplicates(chains, self._threshold)
            stays, start = zeros(output.scratch, len(view), bool), 0
        for rows in tables(view, []):
            stays[start : (start := start + len(rows.records))] = ~verdicts.is_removed[rows.records]
        if not stays.any():
            problem = f"{view.stores[0].path}: every record shares ids with one of {flag('against')}"
            raise DatasetError(f"{problem}. Check that it is another dataset, or raise {flag('run_length')}.")
        dropped = {"leaked" if self._against else "duplicate": verdicts.removed}
        findings = verdicts.findings()
        findings.most_leaked = _most_leaked(view, verdicts.is_removed) if self._against else None
        return Chosen(view.where(stays), dropped, findings, verdicts.lines())

    def _table(self, output: Output[Any]) -> Table:
        starts = record_starts(self._against)
        table = Table(output.path / self._stem, int(starts[-1]).bit_length(), self._run_length)

        def entries() -> Iterator[Array]:
            for other, start in zip(self._against, starts, strict=False):
                reader, bits = RecordReader.of(other), np.uint64(table.bits)
                for records in reader.read(tables(other, reader.columns)):
                    keys, owners = run_keys(records, table.run_length)
                    yield keys >> bits << bits | (start + records.numbers[owners]).astype(np.uint64)

        if output.size_of(self._stem) is None:
            count = sum(other.manifest.summary.tokens for other in self._against)
            with new_file(table.path) as file:
                file.writelines(part.data for part in sorted_keys(output.scratch, entries(), count, table.bits))
        return table

    def _written(self, stage: KeyStage) -> Iterator[Array]:
        for span in spans_of(self._view):
            rest, row_bytes = b"", 8 * stage.width
            for block in file_blocks(str(stage.out / stage.name_of(span.stretches[0].number)), drop_cache=True):
                whole = (len(content := rest + block)) // row_bytes * row_bytes
                yield np.frombuffer(content, np.uint64, whole // 8).reshape(-1, stage.width)
                rest = content[whole:]
