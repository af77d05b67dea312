"""Reads a dataset's manifest, and says what is wrong if it cannot be believed."""

import re
from pathlib import Path
from typing import Any, TypeVar, cast

import msgspec
import xxhash

from silo.errors import DatasetError, InputError
from silo.files import hub
from silo.files.paged import Page
from silo.files.paths import Folder, file_lines, folder_at, names_in
from silo.format import lists, upgrade
from silo.format.layout import MANIFEST, PREPARATION, SLICES, WORK_FOLDER, is_inside, retired_name
from silo.format.manifest import FORMAT_VERSION, RERUN, Manifest
from silo.format.mix_file import is_mix_file
from silo.phrases import flag, listing

_OPENING = b'{"format":"silo",'
_SEAL = re.compile(rb',"checksum":"(.{16})"}\n?', re.DOTALL)


class _Signature(msgspec.Struct):
    format: Any = None
    format_version: Any = None


Where = TypeVar("Where", bound=Folder)


class NotOurs(DatasetError):
    """A manifest.json that silo did not write, or that is too damaged to tell."""


class Damaged(NotOurs):
    """silo wrote it, but it has changed since."""


class _ListsFile(dict[str, Page]):
    """It is read when a page is first wanted, which in training may be never."""

    path: Folder

    def __missing__(self, checksum: str) -> Page:
        cause = "a checksum differs"
        try:
            self.update(lists.pages_in(file_lines(where_is(self.path))))
        except InputError as error:
            cause = getattr(error.__cause__, "strerror", None) or str(error)
        if checksum not in self:
            remedy = f"If the dataset was replaced, open it again. If not: {RERUN.lower()}"
            raise Damaged(f"{self.path}: is damaged ({cause}). {remedy}, with {flag('overwrite', True)}.")
        return self[checksum]


def where_is(path: Where) -> Where:
    """Follows a file that a later run has retired."""
    if isinstance(path, Path) and not path.exists() and (other := path.parent / retired_name(path.name)).exists():
        return cast(Where, other)
    return path


def is_dataset(name: str) -> bool:
    """Tells the folder of a dataset, finished or not, from a name of raw files."""
    if hub.is_on_hub(name):
        return False
    folder = folder_at(name)
    return (folder / MANIFEST).is_file() or (folder / WORK_FOLDER).is_dir()


def preparation_in(folder: Folder) -> Folder:
    """Gives the folder whose manifest says how a dataset, or the training data of a saved model, was prepared."""
    return folder / PREPARATION if (folder / PREPARATION / MANIFEST).is_file() else folder


def read_manifest(folder: Folder, *, with_lists: bool = False, name: str = MANIFEST) -> Manifest:
    """Reads a manifest of any version, in today's form. `with_lists` reads and checks its long lists at once."""
    pages = _ListsFile()
    path = folder / name
    try:
        content = path.read_bytes()
    except (FileNotFoundError, NotADirectoryError):
        raise _no_manifest(folder) from None
    except OSError as error:
        raise DatasetError(f"{path}: cannot be read: {error.strerror}") from error
    try:
        signature = msgspec.json.decode(content, type=_Signature)
        if signature.format != "silo":
            raise NotOurs(f"{path}: expected a manifest that silo wrote, got some other program's.")
        if isinstance(signature.format_version, int) and signature.format_version > FORMAT_VERSION:
            raise DatasetError(
                f"{folder}: stored in format version {signature.format_version}, which is newer than this silo "
                f"reads ({FORMAT_VERSION}). Upgrade silo-prep."
            )
        manifest, wanted = lists.decode(content, Manifest, pages)
    except (ValueError, RecursionError) as error:
        raise _damaged(path, content, str(error)) from error
    if strays := [name for name in manifest.files() if not is_inside(name)]:
        raise NotOurs(f"{path}: expected files inside its folder, got {listing(strays)}. Prepare in an empty folder.")
    seal = _SEAL.fullmatch(content, max(0, content.rfind(b',"checksum":')))
    if seal and seal[1] != xxhash.xxh3_64_hexdigest(memoryview(content)[: seal.start()]).encode():
        raise _damaged(path, content, "its checksum differs")
    pages.path = folder / manifest.lists_file
    if not seal and (fault := next(upgrade.faults_without_checksum(manifest), None)):
        raise _damaged(path, content, fault)
    for checksum in wanted if with_lists else ():
        pages[checksum]
    upgrade.complete_manifest(manifest, content)
    return manifest


def require_ids(folder: Folder, manifest: Manifest) -> None:
    """Refuses the output of `clean` where a tokenized dataset is needed."""
    if manifest.holds_text:
        raise DatasetError(
            f"{folder}: expected a prepared dataset, got cleaned text. Give it as the input of a task such as text, or "
            "read its records with silo.read."
        )


def _damaged(path: Folder, content: bytes, cause: str) -> NotOurs:
    is_cut_short = _OPENING.startswith(content) and (path.with_name(WORK_FOLDER) / "lock").exists()
    if content.startswith(_OPENING) or is_cut_short:
        return Damaged(f"{path}: is damaged ({cause}). {RERUN}, with {flag('overwrite', True)}.")
    return NotOurs(f"{path}: is damaged ({cause}). Prepare the dataset again in an empty folder.")


def _no_manifest(folder: Folder) -> DatasetError:
    if is_mix_file(folder):
        return DatasetError(f"{folder}: expected one prepared dataset, got a mix. Name one of its parts.")
    if isinstance(folder, Path):
        is_begun = (folder / WORK_FOLDER).is_dir()
        problem = f"has no {MANIFEST}" if folder.is_dir() else "is a file" if folder.exists() else "does not exist"
    else:
        is_begun, problem = bool((folder / WORK_FOLDER).sizes()), f"has no {MANIFEST}"
    if is_begun:
        state = f"its preparation is unfinished{_missing_slices(folder)}"
        return DatasetError(f"{folder}: {state}. {RERUN}; finished shards are kept.")
    return DatasetError(f"{folder}: expected the output folder of silo-prep, but it {problem}.")


def _missing_slices(folder: Folder) -> str:
    """Words which slices of a job array have not finished, if any has."""
    marks = [name for name in names_in(folder / SLICES) if name.startswith("done-")]
    done = [name.partition("-of-") for name in names_in(folder / SLICES / marks[0])] if len(marks) == 1 else []
    if len({total for _, _, total in done}) != 1:
        return ""
    missing = sorted(set(range(int(done[0][2]))) - {int(number) for number, _, _ in done})
    return f", and of its {done[0][2]} slices these are not done: {listing(missing)}" if missing else ""
