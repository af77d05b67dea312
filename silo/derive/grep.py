"""Finds a string in a dataset's text. Workers spell the ids out again, so it does not matter how they divide it."""

import contextlib
import os
import tempfile
from bisect import bisect_right
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from itertools import islice
from pathlib import Path
from typing import Any, ClassVar, NamedTuple

import msgspec
import numpy as np
from msgspec.structs import replace

from silo.arrays import Array, Ragged
from silo.dataset.contents.parts import PartReader
from silo.dataset.contents.records import Records, records_in
from silo.dataset.contents.spelling import pieces_of, spelled, unknown_id
from silo.dataset.dataset import Dataset
from silo.dataset.decoder import own_ids
from silo.dataset.mixes.mix import Mix
from silo.dataset.mixes.stored import open_data
from silo.dataset.view import View
from silo.derive.source import Source, demands_of, spans_of
from silo.engine.options import RunOptions
from silo.engine.pool.process import Host
from silo.engine.worker.memory import MemoryGuard
from silo.engine.worker.protocol import Report, Stage, WorkOrder
from silo.engine.workers import Workers
from silo.errors import OptionError
from silo.options import Count, checked
from silo.phrases import NO_LIMIT, bad_option, excerpt
from silo.report.progress import Reporter
from silo.schema import TextPart, Turn

_BYTES_AROUND = 60


def grep(
    data: Any, text: str, *, limit: int | None = None, memory: int | str | None = None, workers: int | None = None
) -> dict[str, Any]:
    """Finds the records of a dataset or a mix that have `text`. Gives their `count`, and the first `limit` `matches`.

    Each has the `row` of its first match, its `origin`, an `excerpt`, and all the record's `rows`. What the tokenizer
    does not keep, such as case, is ignored.
    """
    with Search(data, text, limit, RunOptions(memory=memory, workers=workers), Reporter(), Host([])) as search:
        return {"count": search.count, "matches": list(search.matches())}


class Search(contextlib.ExitStack):
    """Has the workers search. Their matches wait in temporary files."""

    def __init__(
        self, data: Any, text: str, limit: int | None, options: RunOptions, reporter: Reporter, host: Host
    ) -> None:
        super().__init__()
        data = open_data(data) if isinstance(data, str | os.PathLike) else data
        if not isinstance(data, Dataset):
            raise bad_option("data", "a dataset or a mix, or its path", data)
        if not isinstance(text, str) or not text.strip():
            raise OptionError(f"grep: expected some text to look for, and not only white space, got {excerpt(text)}")
        self._limit = NO_LIMIT if limit is None else checked("limit", limit, Count)
        self._searched = list(_searched(data))
        self._results: dict[tuple[int, int], _Result] = {}
        views = [each.view for each in self._searched]
        if any(view.has_windows and not view.is_in_order for view in views):
            raise OptionError("grep: this view has reordered the windows of its records. Search the dataset itself.")
        needles = [_Needle.all_of(view, text) for view in views]
        with contextlib.ExitStack() as stack:
            self._folder = Path(stack.enter_context(tempfile.TemporaryDirectory(prefix="silo-grep-")))
            stage = GrepStage(list(map(Source.of, views)), needles, self._limit, self._folder)
            spans = (span for at, view in enumerate(views) for span in spans_of(view, at))
            with Workers(options, lambda: demands_of(options, views), [], reporter, host) as workers:
                workers.run(
                    stage, spans, lambda done: self._results.update([done]), lambda _: str(views[0].stores[0].path)
                )
            self.enter_context(stack.pop_all())
        self.count = sum(result.matches for result in self._results.values())

    def matches(self) -> Iterator[dict[str, Any]]:
        return islice(self._all_matches(), self._limit)

    def _all_matches(self) -> Iterator[dict[str, Any]]:
        for at, (name, view, first_row) in enumerate(self._searched):
            for key in sorted(key for key in self._results if key[0] == at):
                with _file_of(self._folder, key).open("rb") as lines:
                    for row, start, stop, origin, around in map(msgspec.json.decode, lines):
                        match = {"row": first_row + row, "origin": [*view.stores[0].origin(origin)], "excerpt": around}
                        match["rows"] = list(range(first_row + start, first_row + stop))
                        yield match | ({"part": name} if name else {})
                first_row += self._results[key].rows


class _Searched(NamedTuple):
    name: str
    view: View
    first_row: int


def _searched(data: Dataset) -> Iterator[_Searched]:
    """Yields each part, and then any corpus that their rows refer to."""
    parts = data._ranges() if isinstance(data, Mix) else [("", data, 0, 0)]
    yield from (_Searched(name, part._view, int(start)) for name, part, start, _ in parts)
    yield from (
        _Searched("corpus", corpus, 0) for corpus in {own.fingerprint: own for own in data._view.corpora}.values()
    )


class _Needle(NamedTuple):
    """The text as one part of the records would spell it."""

    reader: PartReader
    pieces: Ragged
    spelling: bytes

    @classmethod
    def all_of(cls, view: View, text: str) -> list["_Needle"]:
        parts = view.schema.parts
        calls = [replace(part, turn=Turn.CALLS) for part in parts if part.turn is Turn.ANSWER]
        found: dict[str, tuple[Ragged, bytes]] = {}
        for part in (part for part in parts if view.tokenizer(part.column).sha256 not in found):
            found[view.tokenizer(part.column).sha256] = _spelled_out(view, part, text)
        return [cls(PartReader.of(view, part), *found[view.tokenizer(part.column).sha256]) for part in parts + calls]


def _spelled_out(view: View, part: TextPart, text: str) -> tuple[Ragged, bytes]:
    """Gives the bytes of each id, and those of the text after the tokenizer has had it."""
    facts = view.tokenizer(part.column)
    ids, pieces = own_ids(view, part.column, [text], specials_as_text=True), pieces_of(view, facts, as_words=False)
    spelling = spelled(Ragged(ids.values.astype(np.uint32), ids.offsets), pieces).encoded(0)
    if unknown_id(facts) in ids.values.tolist() or not spelling.strip():
        raise OptionError(
            f"grep: the tokenizer {facts.name} does not keep all of {excerpt(text)}, so the ids cannot show it. "
            "Search the input files."
        )
    if spelling == b" " + text.encode() or not text[0].isspace():  # That space only marks the start of a text.
        spelling = spelling.removeprefix(b" ")
    return pieces, spelling + b" " * (text[-1].isspace() and not spelling[-1:].isspace())


class _Result(NamedTuple):
    rows: int
    matches: int


def _file_of(folder: Path, key: tuple[int, int]) -> Path:
    return folder / "{}-{}.jsonl".format(*key)


@dataclass(frozen=True)
class GrepStage(Stage):
    runner: ClassVar[str] = "silo.derive.grep:Searcher"

    sources: list[Source]
    needles: list[list[_Needle]]
    limit: int
    folder: Path


class Searcher:
    def __init__(self, stage: GrepStage, memory: MemoryGuard, descriptors: Sequence[int]) -> None:
        self._stage, self._memory, self._views = stage, memory, [source.open() for source in stage.sources]

    def __call__(self, order: WorkOrder, staged: int | None, report: Report) -> tuple[tuple[int, int], _Result]:
        (piece,) = order.stretches
        view, needles = self._views[piece.output], self._stage.needles[piece.output]
        columns = list(dict.fromkeys(name for needle in needles for name in needle.reader.columns))
        rows = count = 0
        with _file_of(self._stage.folder, key := (piece.output, piece.number)).open("wb") as file:
            for records in records_in(view, piece.tables(view, columns)):
                self._memory.heartbeat()
                found = {record: hit for needle in needles[::-1] for record, hit in _hits(needle, records)}
                for record in sorted(found)[: max(0, self._stage.limit - count)]:
                    row, around = found[record]
                    own = (rows + records.bounds[record : record + 2]).tolist()
                    line = rows + row, *own, int(records.rows.origins[row]), around.decode(errors="ignore").strip()
                    file.write(msgspec.json.encode(line) + b"\n")
                rows, count = rows + len(records.rows.records), count + len(found)
        return key, _Result(rows, count)


def _hits(needle: _Needle, records: Records) -> Iterator[tuple[int, tuple[int, bytes]]]:
    """Yields each record that has the text in one part, with the row where it first starts and the bytes around it."""
    ids, firsts = needle.reader.read_by_row(records)
    texts = spelled(ids, needle.pieces)
    bounds: Array = np.asarray(texts.bounds)
    rows = (bounds if firsts is None else bounds[firsts]).tolist()
    wholes = (bounds[records.bounds] if firsts is None else bounds).tolist()
    record_starts, at = records.bounds.tolist(), 0
    while (at := texts.data.find(needle.spelling, at, wholes[-1])) >= 0:
        whole, end = bisect_right(wholes, at), at + len(needle.spelling)
        if end > wholes[whole]:  # It begins in one text and ends in the next.
            at += 1
            continue
        record = bisect_right(record_starts, row := bisect_right(rows, at) - 1) - 1
        yield (
            record,
            (row, texts.data[max(wholes[whole - 1], at - _BYTES_AROUND) : min(wholes[whole], end + _BYTES_AROUND)]),
        )
        at = rows[record_starts[record + 1]]
