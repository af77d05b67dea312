"""Chooses between the two kinds of output."""

import contextlib
import shutil
from collections.abc import Callable
from contextlib import AbstractContextManager
from pathlib import Path
from typing import Any

from silo.errors import InputError
from silo.files.durable import writing
from silo.files.paths import Folder, names_in
from silo.format.layout import CORPUS, MANIFEST, WORK_FOLDER
from silo.output.base import Output, PendingShard, refuse_if_foreign
from silo.output.bucket import BucketOutput, ShardForBucket, claim_prefix
from silo.output.folder import OutputFolder, ShardInFolder, claim_folder

_LOOKS = 3


def claim_output(out: Folder, on_wait: Callable[[], None], is_own: bool = False) -> AbstractContextManager[Output[Any]]:
    """Locks it for one run. `on_wait` is called once if another run has it.

    A folder that holds other files is refused, unless its name shows that it `is_own`.
    """
    return claim_folder(out, on_wait, is_own) if isinstance(out, Path) else claim_prefix(out, on_wait, is_own)


def look_at_output(out: Folder, is_own: bool = False) -> Output[Any]:
    """Opens an output only to read it, and without its lock."""
    if not is_own:
        require_ours(out)
    for _ in range(_LOOKS - 1):
        with contextlib.suppress(FileNotFoundError, InputError):  # Its writer has removed a file meanwhile.
            return _opened(out)
    return _opened(out)


def require_ours(out: Folder) -> None:
    """Raises OutputError unless a folder is new, empty or silo's own."""
    with writing(out):
        refuse_if_foreign(out, set(names_in(out)) - {"lost+found"})


def _opened(out: Folder) -> Output[Any]:
    return OutputFolder(out, None) if isinstance(out, Path) else BucketOutput(out, None, None)


def pending_shard(out: Folder, name: str) -> PendingShard[Any]:
    return ShardInFolder(out, name) if isinstance(out, Path) else ShardForBucket(out, name)


def remove_dataset(path: Folder, on_wait: Callable[[], None]) -> None:
    """Removes the files that silo wrote there, and the folder unless it has others."""
    with claim_output(path, on_wait) as output, writing(path):
        if output.manifest and output.manifest.corpus:
            remove_dataset(path / CORPUS, on_wait)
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
