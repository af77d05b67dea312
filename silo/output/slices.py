"""Where the slices of a job array keep their work. Each is an output of its own, with a lock and a journal."""

import contextlib
import re
import shutil
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager
from pathlib import Path
from typing import Any

from msgspec.structs import replace

from silo.files import durable, lock
from silo.files.bucket.side_by_side import for_each
from silo.files.paths import Folder, each_file, names_in
from silo.format.layout import LOCK, SLICES
from silo.output.base import EarlierRun, Output
from silo.output.choose import claim_output, look_at_output
from silo.slice import Slice

_SLICE_NAME = re.compile(r"(\d+)-of-(\d+)")


class Slices:
    def __init__(self, out: Folder, on_wait: Callable[[], None]) -> None:
        """`on_wait` is called if a slice that is needed is still running."""
        self._out, self._folder, self._on_wait = out, out / SLICES, on_wait

    def claim(self, share: Slice) -> AbstractContextManager[Output[Any]]:
        return claim_output(self._folder / share.name, self._on_wait, is_own=True)

    def place_of_shards(self, share: Slice) -> Folder:
        """Gives where a slice's workers write. In a bucket nothing can be moved, so that is the output itself."""
        return self._folder / share.name if isinstance(self._out, Path) else self._out

    def mark(self, share: Slice, request: str, is_done: bool) -> None:
        """Notes whether a slice has finished its share of the `request`, which is a hash."""
        path = self._folder / f"done-{request}" / share.name
        with durable.writing(self._out):
            if not is_done:
                path.unlink(missing_ok=True)
                return
            if isinstance(path, Path):
                path.parent.mkdir(parents=True, exist_ok=True)
            path.write_bytes(b"done\n")

    def done(self, request: str) -> set[str]:
        """Names the slices that have finished."""
        with contextlib.suppress(FileNotFoundError):  # They are being cleared away.
            return set(names_in(self._folder / f"done-{request}"))
        return set()

    def runs(self) -> list[EarlierRun]:
        """Gives what each slice has finished, with the names that its files have from the output. It waits for all."""
        names = names_in(self._folder)
        done = {name for marks in names if marks.startswith("done-") for name in names_in(self._folder / marks)}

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

    def clear(self) -> None:
        """Removes the work of all slices, once it is published."""
        if not isinstance(self._folder, Path):
            # A slice that still runs needs its lease, and clears the rest away again.
            names = [name for name in self._folder.sizes() if not name.endswith(LOCK)]
            for_each(lambda name: (self._folder / name).unlink(missing_ok=True), names)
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
