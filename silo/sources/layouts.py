"""What the names of files and folders say: which files are the data, their split, and fields of their records."""

import contextlib
import glob
import json
import os
import re
from collections import Counter
from collections.abc import Iterator, Sequence
from pathlib import Path, PurePath
from typing import Any
from urllib.parse import unquote

from silo.errors import DatasetError, InputError
from silo.files.paged import Paged
from silo.files.paths import folder_at, path_at
from silo.format.health import require_whole
from silo.format.layout import SHARD_NAME, is_datasets_own
from silo.format.opening import is_dataset, read_manifest
from silo.phrases import flag, listing

_LEFT_BY_MAP = re.compile(r"cache-[0-9a-f]{16}(_\d+_of_\d+)?\.arrow")
_SPLIT = re.compile(r"(?<![a-z])(train(?:ing)?|valid(?:ation)?|val|dev|test(?:ing|[ab])?|eval)(?![a-z])")
_TELLING_LEVELS = 4
_SAME_SPLIT = {"training": "train", "testing": "test"} | dict.fromkeys(("valid", "validation", "val"), "dev")


def data_among(pattern: str, names: Sequence[str]) -> Sequence[str]:
    """Keeps the data among the files that a folder or a glob has given."""
    if len(names) == 1 and names[0] == pattern:
        return names
    if any(name.endswith((".arrow", "dataset_dict.json")) for name in names):
        return _without_datasets_own_files(pattern, list(names))
    return names


def _without_datasets_own_files(pattern: str, names: list[str]) -> list[str]:
    for name in (name for name in names if os.path.basename(name) == "dataset_dict.json"):
        splits = [f"{os.path.dirname(name)}/{split}" for split in _listed(name, "splits") or []]
        if len(splits) > 1:
            raise InputError(f"{pattern}: holds several splits. Choose among {', '.join(splits)}.")
    names = [name for name in names if os.path.basename(name) != "dataset_dict.json"]
    names = [name for name in names if not _is_left_by_map(name)] or names
    for folder in dict.fromkeys(os.path.dirname(name) for name in names if name.endswith(".arrow")):
        # `save_to_disk` lists its files, and leaves those of an earlier save beside them.
        if saved := _listed(os.path.join(folder, "state.json"), "_data_files"):
            own = {os.path.join(folder, file["filename"]) for file in saved}
            if not glob.has_magic(pattern) and (lost := own - {*names}):
                raise InputError(f"{min(lost)}: state.json lists this file, but it is missing. Fetch it again.")
            names = [name for name in names if name in own or os.path.dirname(name) != folder]
    return names


def without_leftovers(names: Sequence[str]) -> Sequence[str]:
    """Leaves out what lies beside a dataset's own files, and what a shell's glob gives too."""
    names = _without_accounts(names)
    if not any(map(_is_left_by_map, names)):
        return names
    folders = {os.path.dirname(name) for name in names if name.endswith(".arrow") and not _is_left_by_map(name)}
    return [name for name in names if not (_is_left_by_map(name) and os.path.dirname(name) in folders)]


def _without_accounts(names: Sequence[str]) -> Sequence[str]:
    """Keeps only the shards among the files of silo's own folders. Refuses a folder that holds no finished text."""
    folders = {os.path.dirname(name) for name in names if SHARD_NAME.fullmatch(os.path.basename(name))}
    shards = {folder: own for folder in folders if (own := _cleaned_shards(folder)) is not None}
    if not shards:
        return names

    def is_data(name: str) -> bool:
        folder, file = os.path.split(name)
        return folder not in shards or file in shards[folder] or not is_datasets_own(file)

    return Paged(filter(is_data, names))


def _cleaned_shards(name: str) -> set[str] | None:
    """Names the shards of the output of `clean` in a folder, if that is one."""
    if not is_dataset(name or "."):
        return None
    folder = folder_at(name or ".")
    try:
        manifest = read_manifest(folder)
        if manifest.holds_text and isinstance(folder, Path):
            require_whole(folder, manifest)
    except DatasetError as error:
        raise InputError(str(error)) from error
    return {shard.file for shard in manifest.shards} if manifest.holds_text else None


def _is_left_by_map(name: str) -> bool:
    return name.endswith(".arrow") and _LEFT_BY_MAP.fullmatch(os.path.basename(name)) is not None


def _listed(name: str, key: str) -> list[Any] | None:
    with contextlib.suppress(OSError, ValueError, LookupError, TypeError):
        return list(json.loads(path_at(name).read_bytes())[key])
    return None


def refuse_splits(names: Sequence[str], archive: str | None = None) -> None:
    """Refuses files that are named for different splits, since a model would be tested on what it has learnt."""
    start = os.path.commonprefix([min(names, default=""), max(names, default="")]).rfind("/") + 1  # noqa: RUF071

    def named() -> Iterator[tuple[str, str, int]]:
        """Yields the split, the name, and where the split ends in it."""
        for name in names:
            # Folders far above a file say nothing of it, and neither does the /dev of a shell's pipe.
            at = max(start, len(name) - len("/".join(name.removeprefix("/dev/").split("/")[-_TELLING_LEVELS:])))
            for found in list(_SPLIT.finditer(name[at:].lower()))[-1:]:
                yield found[0], name, at + found.end()

    splits = Counter(split for split, _, _ in named())
    # Documents may have such words in their names by chance.
    if len({_SAME_SPLIT.get(split, split) for split in splits}) > 1 and 2 * splits.total() > len(names):
        split = "train" if "train" in splits else next(iter(splits))
        others = ((name, end) for found, name, end in named() if found == split)
        name, end = next(others)
        has_one_start = all(other[:its_end] == name[:end] for other, its_end in others)
        one = name[:end] if name[end : end + 1] == "/" else f"{glob.escape(name[:end])}*"
        one = one if has_one_start else f"{glob.escape(name[:start])}**/*{name[end - len(split) : end]}*"
        what, how = (
            (f"the files in {archive}", flag("members", f"*{name[end - len(split) : end]}*"))
            if archive
            else ("the inputs", repr(one))
        )
        raise InputError(
            f"{what} are named for the splits {listing(splits)}. Give the files of one, as in {how}, or pass "
            f"{flag('merge_splits', True)} to read them as one dataset."
        )


def partition_fields(name: str) -> dict[str, str | None]:
    """Reads the fields that Hive and Spark put in a file's path, as in lang=en/part-0.parquet."""
    found = (part.partition("=") for part in PurePath(name).parts[:-1] if "=" in part[1:]) if "=" in name else ()
    return {unquote(key): None if value == "__HIVE_DEFAULT_PARTITION__" else unquote(value) for key, _, value in found}


def file_fields(name: str, is_in_archive: bool) -> dict[str, str | None]:
    whole = name if is_in_archive else os.path.abspath(name)
    return {"path": name, "folder": os.path.basename(os.path.dirname(whole))}
