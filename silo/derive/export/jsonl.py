"""The records behind the rows, as JSON Lines: the text itself, as the filters have left it."""

from collections.abc import Callable
from dataclasses import replace
from itertools import islice, pairwise
from typing import IO, Any

import numpy as np

from silo.dataset.view import View
from silo.derive.export.base import Exported, ExportFormat
from silo.files.paths import Folder
from silo.filters import filter_class
from silo.filters.user import transform
from silo.output.exported_files import ExportedFiles
from silo.output.json_lines import as_line, compressing
from silo.preparing.records import RecordsOfView
from silo.resources.planner import Costs
from silo.sources.formats.columnar import ARROW_READER_BYTES

_RECORDS_AT_ONCE = 64


class JsonLinesExport(ExportFormat):
    """A piece has the records of one or more whole inputs, since reading a record again starts at its input's start."""

    def __init__(self, exported: Exported) -> None:
        self._stem, self._views, self._count = exported.stem, exported.views, exported.piece_count()
        given = exported.request.transform or self._views[0].stores[0].transform
        self._transform = transform.pack(transform.load_transform(given)) if given else None

    def costs(self, of_reading: Costs) -> Costs:
        """Adds the memory for a Parquet reader and the filters, since the inputs are read and filtered again."""
        stored = [each for view in set(self._views) for each in view.manifest.provenance.recipe.filters]
        for_filters = max((filter_class(each.name).memory_bytes for each in stored), default=0)
        reader_bytes = ARROW_READER_BYTES + for_filters
        return replace(of_reading, worker_reader_bytes=reader_bytes, isolate=self._transform is not None)

    def units(self) -> list[tuple[int, int, int]]:
        """Gives for each piece the number of its view, and the start and the end of its rows there."""
        for view in set(self._views):
            self._records_of(view)  # It raises now if they are not to be had.
        rows = -(-sum(map(len, self._views)) // self._count)
        return [(at, *bounds) for at, view in enumerate(self._views) for bounds in pairwise(_cuts(view, rows))]

    def names(self) -> list[str]:
        return [self._stem]

    def write(self, unit: tuple[int, int, int], file: IO[bytes], heartbeat: Callable[[], None]) -> None:
        number, start, stop = unit
        view = self._views[number]
        own = view if stop - start == len(view) else view.select(np.arange(start, stop))
        records = self._records_of(own, heartbeat).as_seen()
        with compressing(file, self._stem) as sink:
            while some := list(islice(records, _RECORDS_AT_ONCE)):
                sink.write(b"".join(map(as_line, some)))
                heartbeat()

    def join(self, pieces: list[Folder], files: ExportedFiles) -> dict[str, Any]:
        files.create_from(pieces)
        return {}

    def _records_of(self, view: View, heartbeat: Callable[[], None] = lambda: None) -> RecordsOfView:
        packed = self._transform if view.manifest.provenance.recipe.transform else None
        return RecordsOfView(view, packed and transform.unpack(packed), heartbeat)


def _cuts(view: View, rows: int) -> list[int]:
    """Divides a view where an input ends, after about every so many rows."""
    origins = view.all_origins().astype(np.int64)
    if view.manifest.preparation.records_added or (np.diff(origins) < 0).any():
        return [0, len(view)]
    starts = np.unique(origins.searchsorted(view.stores[0].input_starts))
    chosen = starts[np.unique(starts.searchsorted(np.arange(0, len(view), rows)))]
    return sorted({0, *chosen.tolist(), len(view)})
