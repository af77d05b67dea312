"""Chooses between the two kinds of output."""

import contextlib
import shutil
from collections.abc import Callable
from contextlib import AbstractContextManager
from pathlib import Path
from typing import Any

from silo.files.durable import writing
from silo.files.paths import Folder
from silo.format.layout import MANIFEST, WORK_FOLDER
from silo.output.base import Output, PendingShard
from silo.output.bucket import ShardForBucket, claim_prefix, look_at_prefix
from silo.output.folder import ShardInFolder, claim_folder, look_at_folder


def claim_output(out: Folder, on_wait: Callable[[], None], is_own: bool = False) -> AbstractContextManager[Output[Any]]:
    """Locks it for one run. `on_wait` is called once if another run has it.

    A folder that holds other files is refused, unless its name shows that it `is_own`.
    """
    return claim_folder(out, on_wait, is_own) if isinstance(out, Path) else claim_prefix(out, on_wait, is_own)


def look_at_output(out: Folder) -> Output[Any]:
    """Opens an output only to read it, and without its lock."""
    return look_at_folder(out) if isinstance(out, Path) else look_at_prefix(out)


def pending_shard(out: Folder, name: str) -> PendingShard[Any]:
    return ShardInFolder(out, name) if isinstance(out, Path) else ShardForBucket(out, name)


def remove_dataset(path: Folder, on_wait: Callable[[], None]) -> None:
    """Removes the files that silo wrote there, and the folder unless it has others."""
    with claim_output(path, on_wait) as output, writing(path):
        # The manifest goes last, so that a run that is killed here finds the dataset again.
        for name in (*sorted(output.journal.owned), MANIFEST):
            (path / name).unlink(missing_ok=True)
    if isinstance(path, Path):
        shutil.rmtree(path / WORK_FOLDER, ignore_errors=True)
        with contextlib.suppress(OSError):
            path.rmdir()
    else:
        for name in (path / WORK_FOLDER).sizes():
            (path / WORK_FOLDER / name).unlink(missing_ok=True)
