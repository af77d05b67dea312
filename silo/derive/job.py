"""What the jobs that read a dataset have in common."""

import os
from collections.abc import Container
from dataclasses import dataclass
from typing import Any, ClassVar

from silo.engine.job import Job
from silo.files.paths import folder_at
from silo.format.mix_file import is_mix_file
from silo.format.opening import read_manifest


@dataclass(frozen=True)
class Derive(Job):
    """A job that makes something of a dataset. A subclass's docstring is the help of its command and function."""

    source_name = "data"
    revision: ClassVar[int] = 1
    """Raise it when the same options on the same data give another result."""

    data: Any
    out: str | os.PathLike[str]

    def sources(self) -> list[Any]:
        return [self.data]

    def check_sources(self, pending: Container[str]) -> None:
        if self.data not in pending and not is_mix_file(folder_at(self.data)):
            read_manifest(folder_at(self.data))


@dataclass(frozen=True)
class Save(Derive):
    """Writes a view of a dataset to the folder `out`, as a dataset of its own.

    Each part of a mix gets a folder inside `out`.
    """

    name = "save"
    runner = "silo.derive.subset:save"
    revision = 2

    def outputs(self) -> dict[str, str]:
        folder = super().outputs()[""]
        parts = getattr(self.data, "parts", None) if not isinstance(self.data, os.PathLike) else None
        return {name: f"{folder}/{name}" for name in parts} if parts else {"": folder}
