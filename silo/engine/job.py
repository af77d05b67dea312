"""What every job provides. The command, the function and a recipe's step all go by this."""

import os
import pkgutil
from collections.abc import Container
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any, ClassVar, NamedTuple

from silo.engine.options import RunOptions
from silo.engine.pool.process import Host
from silo.files.paths import folder_at, location_of
from silo.phrases import bad_option
from silo.report.progress import Reporter


class Outcome(NamedTuple):
    """What a job tells when it is done."""

    summary: dict[str, Any]
    """What `--json` prints."""
    lines: list[tuple[str, str]]
    """What a terminal shows, each line with its heading."""
    goes_on: bool = True
    """Whether this process is to do what follows the job. Of a job array, only one slice is."""


@dataclass(frozen=True)
class Job(RunOptions):
    """A job's options, and what can be known of it before it runs."""

    runner: ClassVar[str]
    """The function that `perform` calls. It is named and not imported, so that a command loads only what it runs."""
    name: ClassVar[str]
    example: ClassVar[str]
    """Arguments of its command."""
    source_name: ClassVar[str]
    """Its first argument: `inputs` for files of records, or `data` for a dataset."""
    takes_several: ClassVar[bool] = False
    """Whether its `data` may be several datasets."""
    writes_datasets: ClassVar[bool] = True

    if TYPE_CHECKING:

        @property
        def out(self) -> str | os.PathLike[str]: ...

    def __post_init__(self) -> None:
        super().__post_init__()
        if not isinstance(self.out, str | os.PathLike) or not os.fspath(self.out):
            raise bad_option("out", "a path", self.out)
        folder_at(self.out)

    def perform(self, reporter: Reporter, host: Host) -> Outcome:
        """Does whatever of the work is not done yet."""
        return pkgutil.resolve_name(self.runner)(self, reporter, host)

    def outputs(self) -> dict[str, str]:
        """Gives the places that it writes, by the name of each part. A single output has no name."""
        return {"": location_of(str(folder_at(self.out)), os.path.normpath)}

    def sources(self) -> list[Any]:
        """Lists the datasets and test sets that it reads."""
        return []

    def check_sources(self, pending: Container[str]) -> None:
        """Checks that its sources are there, apart from the `pending` ones, which earlier steps are yet to write."""

    def forecast(self, pending: Container[str], reporter: Reporter, host: Host) -> Outcome:
        """Tells what it would read and write, and changes nothing."""
        reads, writes = list(map(str, self.sources())), list(self.outputs().values())
        lines = [*(("reads", path) for path in reads), *(("writes", path) for path in writes)]
        return Outcome({"reads": reads, "writes": writes}, lines)
