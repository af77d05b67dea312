"""What a format to export provides. Workers write its pieces, and the main process joins them."""

from abc import ABC, abstractmethod
from collections.abc import Callable
from typing import IO, Any, NamedTuple

from silo.dataset.view import View
from silo.derive.export.job import Export
from silo.files.paths import Folder
from silo.output.exported_files import ExportedFiles
from silo.resources.planner import Costs

_LEAST_PIECES = 8
"""So that some workers have one each."""
_LEAST_TOKENS, _MOST_TOKENS = 2**22, 200 * 10**6
"""Of a piece. The most make about 450 MB of Parquet, which is the size that the hub likes."""


class Exported(NamedTuple):
    """What is exported."""

    request: Export
    stem: str
    """The last part of the output's name."""
    parts: list[list[View]]
    """For each part of a mix, a view for each pass over it. With phases, the parts come once for each."""
    phases: int

    @property
    def views(self) -> list[View]:
        return [view for passes in self.parts for view in passes]

    def piece_count(self) -> int:
        """Tells into how many pieces it is divided. That follows from the data alone."""
        tokens = round(sum(view.manifest.summary.tokens * len(view) / len(view.whole) for view in self.views))
        return -(-max(1, tokens) // min(_MOST_TOKENS, max(_LEAST_TOKENS, tokens // _LEAST_PIECES + 1)))


class ExportFormat(ABC):
    """It is made in the main process, and sent to each worker."""

    @abstractmethod
    def __init__(self, exported: Exported) -> None: ...

    def costs(self, of_reading: Costs) -> Costs:
        """Adds what its workers hold beside what reading a dataset takes."""
        return of_reading

    @abstractmethod
    def units(self) -> list[Any]:
        """Gives for each piece what `write` needs to make it."""

    @abstractmethod
    def names(self) -> list[str]:
        """Names the files, relative to the output's folder, in the order in which `join` makes them."""

    @abstractmethod
    def write(self, unit: Any, file: IO[bytes], heartbeat: Callable[[], None]) -> None:
        """Writes one piece."""

    @abstractmethod
    def join(self, pieces: list[Folder], files: ExportedFiles) -> dict[str, Any]:
        """Makes the files of the pieces. Gives what the summary says of them."""
