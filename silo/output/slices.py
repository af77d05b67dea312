"""Where the slices of a job array keep their work. Each is an output of its own, with a lock and a journal."""

import contextlib
import re
import shutil
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager
from functools import cached_property
from pathlib import Path
from typing import Any

import msgspec
import xxhash
from msgspec.structs import replace

from silo.files import durable, lock
from silo.files.bucket.side_by_side import for_each
from silo.files.paths import Folder, each_file, names_in
from silo.format.layout import LOCK, SLICES
from silo.format.manifest import Provenance, files_of
from silo.output.base import EarlierRun, Output
from silo.output.choose import claim_output, look_at_output
from silo.slice import Slice

_SLICE_NAME = re.compile(r"(\d+)-of-(\d+)")


class Slices:
    def __init__(self, out: Folder, provenance: Provenance, on_wait: Callable[[], None]) -> None:
        """`provenance` is that of the job in hand. `on_wait` is called if a slice that is needed is still running."""
        self._out, self._folder, self._provenance, self._on_wait = out, out / SLICES, provenance, on_wait

    @cached_property
    def _marks(self) -> Folder:
        """The folder with a file for each slice that is done. It is named after all that they have in common."""
        key = xxhash.xxh3_64(msgspec.json.encode(self._provenance.recipe, order="sorted"))
        for info in self._provenance.inputs:
            key.update(info.likeness.encode())
        return self._folder / f"done-{key.hexdigest()}"

    def claim(self, share: Slice) -> AbstractContextManager[Output[Any]]:
        return claim_output(self._folder / share.name, self._on_wait, is_own=True)

    def place_of_shards(self, share: Slice) -> Folder:
        """Gives where a slice's workers write. In a bucket nothing can be moved, so that is the output itself."""
        return self._folder / share.name if isinstance(self._out, Path) else self._out

    def mark(self, share: Slice, is_done: bool) -> None:
        """Notes whether a slice has finished its share."""
        path = self._marks / share.name
        with durable.writing(self._out), contextlib.suppress(FileNotFoundError):  # All is published, and cleared away.
            if not is_done:
                path.unlink(missing_ok=True)
                return
            if isinstance(path, Path):
                path.parent.mkdir(parents=True, exist_ok=True)
            path.write_bytes(b"done\n")

    def count_done(self, total: int) -> int:
        """Counts the finished slices of an array of so many."""
        with contextlib.suppress(FileNotFoundError):
            return sum(name.endswith(f"-of-{total}") for name in names_in(self._marks))
        return 0

    def are_of_another_job(self, runs: list[EarlierRun]) -> bool:
        """Tells whether some slices, which have made these `runs`, were given other options or inputs."""
        marks = (name for name in names_in(self._folder) if name.startswith("done-"))
        is_alike = all(self._provenance.is_like(run.provenance) for run in runs)
        return not is_alike or any(name != self._marks.name for name in marks)

    def runs(self) -> list[EarlierRun]:
        """Gives what each slice has finished, with the names that its files have from the output. It waits for all."""
        names = names_in(self._folder)
        done = set(names_in(self._marks)) if names else set()

        def run_of(name: str) -> EarlierRun | None:
            if name in done:
                return self._as_run(name, look_at_output(self._folder / name, is_own=True))
            with claim_output(self._folder / name, self._on_wait, is_own=True) as output:
                return self._as_run(name, output)

        return list(filter(None, each_file(run_of, filter(_SLICE_NAME.fullmatch, names), lambda _: str(self._out))))

    def another_run(self, share: Slice) -> list[EarlierRun]:
        """Gives what one other slice has finished so far, if any has."""
        with contextlib.suppress(FileNotFoundError):
            for name in filter(_SLICE_NAME.fullmatch, names_in(self._folder)):
                output = None if name == share.name else look_at_output(self._folder / name, is_own=True)
                if output and (run := self._as_run(name, output)):
                    return [run]
        return []

    def clear(self, runs: list[EarlierRun], published: set[str]) -> None:
        """Removes the work of all slices, apart from the files that were published."""
        if not isinstance(self._folder, Path):
            unused = {name for run in runs for name in files_of(run.shards)} - published
            # A slice that still runs needs its lease. It will find the new manifest, and clear its own work away.
            own = [f"{SLICES}/{name}" for name in self._folder.sizes() if not name.endswith(LOCK)]
            for names in (sorted(unused), own):
                for_each(lambda name: (self._out / name).unlink(missing_ok=True), names)
            return
        for name in names_in(self._folder):
            with contextlib.suppress(OSError), self._locked(self._folder / name):
                shutil.rmtree(self._folder / name)
        with contextlib.suppress(OSError):
            self._folder.rmdir()

    @contextlib.contextmanager
    def _locked(self, folder: Path) -> Iterator[None]:
        is_slice = _SLICE_NAME.fullmatch(folder.name)
        with lock.exclusive(folder / LOCK, self._on_wait) if is_slice else contextlib.nullcontext():
            yield

    def _as_run(self, name: str, output: Output[Any]) -> EarlierRun | None:
        journal, prefix = output.journal, f"{SLICES}/{name}/" if isinstance(self._out, Path) else ""
        shards = [
            replace(shard, file=prefix + shard.file, rejects_file=shard.rejects_file and prefix + shard.rejects_file)
            for shard in journal.shards
        ]
        return EarlierRun(journal.provenance, shards) if journal.provenance and shards else None
