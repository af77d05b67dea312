"""Stores a mix or a view as a small file, and opens such a file."""

import os
import zlib
from collections.abc import Callable
from pathlib import Path
from typing import Any

import numpy as np

from silo.dataset.dataset import Dataset, open_dataset
from silo.dataset.mixes.mix import Mix
from silo.dataset.mixes.phased import PhasedMix
from silo.dataset.mixes.phases import Phase
from silo.dataset.model_outputs import PathName
from silo.dataset.subset import Subset
from silo.dataset.view import View
from silo.errors import DatasetError, OutputError
from silo.files import durable
from silo.files.paths import Folder, folder_at
from silo.format.mix_file import MixFile, StoredPart, is_mix_file, read_mix_file
from silo.output.own_files import refuse_if_read
from silo.phrases import excerpt, flag


def open_data(path: PathName, *, cache_dir: PathName | None = None, cache_size: int | str | None = None) -> Dataset:
    """Opens a finished output folder or prefix, or the file of a mix. It needs no write access.

    Shards from a bucket are kept in `cache_dir` (SILO_CACHE_DIR, or ~/.cache/silo), up to `cache_size`
    (SILO_CACHE_SIZE, or 16G).
    """

    def opener(folder: Any) -> Dataset:
        return open_dataset(folder, cache_dir=cache_dir, cache_size=cache_size)

    if not is_mix_file(file := folder_at(path)):
        return opener(path)
    try:
        return opened(read_mix_file(file), lambda part: opener(place_of(part, file)))
    except DatasetError as error:
        raise DatasetError(f"{file}: {error} If a part has moved or changed, make the mix again.") from error


def place_of(part: StoredPart, file: Folder) -> str:
    if "://" in part.path or not isinstance(file, Path):
        return part.path
    return os.path.normpath(file.resolve().parent / part.path)


def opened(stored: MixFile, opener: Callable[[StoredPart], Dataset]) -> Dataset:
    parts = {name: _chosen_rows(opener(part), part) for name, part in stored.parts.items()}
    if stored.phases:
        return PhasedMix(parts, [Phase(*phase) for phase in stored.phases], stored.by, stored.has_chosen_size)
    if not stored.counts:
        return parts[""]
    return Mix(parts, stored.counts, stored.has_chosen_size, goes_by_tokens=stored.by == "tokens")


def _chosen_rows(data: Dataset, part: StoredPart) -> Dataset:
    if data._view.manifest.summary.digest != part.digest:
        raise DatasetError(f"{data.path} has been prepared anew, with other rows.")
    if part.mask is not None:
        bits = np.frombuffer(zlib.decompress(part.mask), np.uint8)
        return data._where(np.unpackbits(bits, count=len(data)).view(bool))
    if part.rows is not None:
        return Dataset(View(data._view.stores, np.frombuffer(zlib.decompress(part.rows), "<i8")), data._run)
    return data


def described(data: Dataset, folder: Folder | None, request: dict[str, Any]) -> MixFile:
    """Describes any dataset for a file in `folder`. Without a folder, its paths are absolute."""
    is_mix, is_phased = isinstance(data, Mix), isinstance(data, PhasedMix)
    mix: Any = data
    return MixFile(
        parts={name: _stored_part(part._view, folder) for name, part in (mix.parts if is_mix else {"": data}).items()},
        request=request,
        counts=mix.counts if is_mix else {},
        phases=list(map(tuple, mix._phases)) if is_phased else [],
        by=mix._by if is_phased else "tokens" if is_mix and mix._goes_by_tokens else "rows",
        has_chosen_size=not is_mix or mix._has_chosen_size,
    )


def _stored_part(view: View, folder: Folder | None) -> StoredPart:
    path = view.stores[0].path
    is_near = isinstance(path, Path) and isinstance(folder, Path)
    place = os.path.relpath(os.path.realpath(str(path)), os.path.realpath(str(folder))) if is_near else str(path)
    part = StoredPart(place, view.manifest.summary.digest)
    if isinstance(view.index, Subset):
        part.mask = zlib.compress(np.packbits(view.index.mask()).tobytes(), 1)
    elif view.index is not None:
        part.rows = zlib.compress(view.index.astype("<i8").tobytes(), 1)
    return part


def write_mix(
    mix: Mix, path: Folder, may_replace: Callable[[str], bool], request: dict[str, Any], owner: str = ""
) -> None:
    """Stores a mix. `may_replace` takes the owner of a file that is there, and that holds something else."""
    refuse_if_read(path, [store.manifest for store in mix._view.stores])
    if path.is_dir():
        raise OutputError(f"{path}: is a folder, and a mix is stored as one file. Choose another {flag('out')}.")
    stored = described(mix, path.parent, request)
    stored.owner = owner
    if path.is_file() and not may_replace(""):
        _refuse_another(path, stored, may_replace)
    if path.is_file() and is_mix_file(path) and path.read_bytes() == stored.encoded():
        return
    if not isinstance(path, Path):
        path.write_bytes(stored.encoded())
        return
    with durable.writing(path):
        path.parent.mkdir(parents=True, exist_ok=True)
        durable.write_atomically(path.resolve(), [stored.encoded()], path.resolve().parent)


def _refuse_another(path: Folder, stored: MixFile, may_replace: Callable[[str], bool]) -> None:
    problem = "is there already, and holds no mix"
    if is_mix_file(path):
        earlier = read_mix_file(path)
        asked = [{"parts": [*each.parts]} | each.request for each in (earlier, stored)]
        changed = [name for name in asked[1] if asked[0].get(name) != asked[1][name]]
        has_other_parts = any(
            own.path != other.path and own.digest != other.digest
            for own, other in zip(earlier.parts.values(), stored.parts.values(), strict=False)
        )
        if may_replace(earlier.owner) or not (changed or has_other_parts):
            return
        problem = "is a mix of other datasets"
        if changed:
            problem = f"is another mix: {changed[0]} was {excerpt(asked[0].get(changed[0]))}"
    remedy = f"Pass {flag('overwrite', True)} to replace it, or choose another {flag('out')}."
    raise OutputError(f"{path} {problem}. {remedy}")
