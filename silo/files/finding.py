"""From a path, a folder or a glob, on disk or in a bucket, to the names of data files."""

import glob
import os
import re
from collections.abc import Callable, Iterable, Iterator, Sequence
from fnmatch import fnmatchcase
from itertools import chain, groupby, takewhile
from operator import itemgetter

from silo.errors import InputError
from silo.files.bucket.path import RemotePath, is_remote
from silo.files.bucket.side_by_side import for_each
from silo.files.paged import Paged, in_order
from silo.files.paths import Folder, RealPaths, unreadable

_NOT_DATA = re.compile(
    r"\..*|_(SUCCESS|FAILED|temporary|logs|metadata|common_metadata|delta_log|spark_metadata|_MACOSX|_pycache__)(\..*)?"
    r"|lists-[0-9a-f]{32}|_(started|committed)_.*|(README|LICEN[CS]E)(\.(md|txt|rst))?|(dataset_infos?|state)\.json|.*_\$folder\$",
    re.DOTALL,
)
"""Hidden files, markers such as _SUCCESS, and the notes that come with a dataset."""


def find_files(pattern: str, out: Folder | None, has_known_suffix: Callable[[str], object]) -> Sequence[str]:
    """Nothing inside `out` is taken from a folder or a glob."""
    if is_remote(pattern):
        path = RemotePath.typed(pattern)
        if path.is_file():
            return [str(path)]
        names, has_folders = _in_bucket(path)
        found = Paged(name for name in names if not name.startswith(f"{out}/"))
    elif pattern == "-" or (os.path.exists(pattern) and not os.path.isdir(pattern)):
        return [pattern]
    else:
        names, has_folders = _on_disk(pattern := os.path.expanduser(pattern))
        inside_out, real_path = os.path.join(os.path.realpath(out), "") if out else "\0", RealPaths()
        found = Paged(name for name in names if not real_path(name).startswith(inside_out))
    if not found:
        raise InputError(f"{pattern}: expected data files here, found none")
    is_data = bool(has_known_suffix(found[0]))
    if has_folders and (unlike := next((name for name in found if bool(has_known_suffix(name)) != is_data), None)):
        data, other = (found[0], unlike) if is_data else (unlike, found[0])
        raise InputError(f"{pattern}: holds {other} beside data such as {data}. Choose with a glob, or list the files.")
    if broken := next((name for name in found if not is_remote(name) and not os.path.exists(name)), None):
        raise InputError(f"{broken}: a link to a file that does not exist")
    return found


def is_data_name(name: str) -> bool:
    """Tells whether a file or a folder of this name may hold data."""
    return not _NOT_DATA.fullmatch(name)


def _nothing_at(pattern: str) -> InputError:
    return InputError(f"{pattern}: {'no file matches' if glob.has_magic(pattern) else 'no such file or folder'}")


def _on_disk(pattern: str) -> tuple[Iterable[str], bool]:
    """Gives the files, and whether any came from a folder."""
    matches = Paged([pattern] if os.path.exists(pattern) else in_order(glob.iglob(pattern, recursive=True)))
    if not matches:
        raise _nothing_at(pattern)
    found = (name for match in matches for name in (_walk(match, set()) if os.path.isdir(match) else [match]))
    return _each_once(found) if "**" in pattern else found, any(map(os.path.isdir, matches))


def _each_once(names: Iterable[str]) -> Iterator[str]:
    alike = groupby(in_order((name, place) for place, name in enumerate(names)), itemgetter(0))
    return (name for _, name in in_order((next(places)[1], name) for name, places in alike))


def _walk(folder: str, above: set[str]) -> Iterator[str]:
    if (real := os.path.realpath(folder)) in above:
        return
    try:
        with os.scandir(folder) as listed:
            entries = in_order((entry.name, entry.is_dir()) for entry in listed if _may_hold_data(entry))
    except OSError as error:
        raise unreadable(folder, error) from error
    for name, is_folder in entries:
        path = os.path.join(folder, name)
        yield from _walk(path, above | {real}) if is_folder else [path]


def _may_hold_data(entry: os.DirEntry[str]) -> bool:
    """Tells whether a folder's entry may be data. A broken link counts, so that it is reported."""
    return not _NOT_DATA.fullmatch(entry.name) and (entry.is_file() or entry.is_dir() or not os.path.exists(entry))


def _in_bucket(path: RemotePath) -> tuple[Iterable[str], bool]:
    """Lists the files in a bucket that the same tree would give on a disk, in the same order."""
    parts = path.key.split("/") if path.key else []
    # As on a disk, a name that exists is no pattern.
    fixed = parts if path.children() else list(takewhile(lambda part: not glob.has_magic(part), parts))
    prefix = RemotePath(path.scheme, path.bucket, "/".join(fixed))
    found, has_match, has_folders = [], False, False
    for name in _candidates(prefix, parts[len(fixed) :]):
        steps = name.split("/")
        for depth in _matched_depths(steps, parts[len(fixed) :]):
            has_match, has_folders = True, has_folders or depth < len(steps)
            if not any(map(_NOT_DATA.fullmatch, steps[depth:])):
                found.append(("/".join(steps[:depth]), steps[depth:], str(prefix / name)))
    if not has_match:
        raise _nothing_at(str(path))
    return list(dict.fromkeys(name for *_, name in sorted(found))), has_folders


def _candidates(prefix: RemotePath, pattern: list[str]) -> list[str]:
    """Gives the objects under `prefix`, less those under a folder that the pattern's first part rules out."""
    if not pattern or pattern[0] == "**":
        return list(prefix.sizes())
    children = {name: is_file for name, is_file in prefix.children().items() if fnmatchcase(name, pattern[0])}
    folders = [name for name, is_file in children.items() if not is_file]
    inside = for_each(lambda one: [f"{one}/{name}" for name in _candidates(prefix / one, pattern[1:])], folders)
    return [*(name for name, is_file in children.items() if is_file), *chain.from_iterable(inside)]


def _matched_depths(steps: list[str], pattern: list[str], depth: int = 0) -> Iterator[int]:
    """Yields each number of leading `steps` that the pattern matches."""
    if not pattern:
        yield depth
        return
    if pattern[0] == "**":
        yield from _matched_depths(steps, pattern[1:], depth)
    if (
        depth < len(steps)
        and fnmatchcase(steps[depth], pattern[0])
        and (steps[depth][:1] != "." or pattern[0][0] == ".")
    ):
        yield from _matched_depths(steps, pattern if pattern[0] == "**" else pattern[1:], depth + 1)
