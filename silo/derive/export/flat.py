"""One file of bare ids, as nanoGPT and OLMo read it."""

from collections.abc import Iterator
from typing import IO, Any

from silo.arrays import Array
from silo.dataset.documents import ended, with_ends
from silo.dataset.view import View
from silo.store.local.reading import drop_page_cache
from silo.store.plain_files import ExportedFiles
from silo.store.reader import ragged_of

_CACHED_BYTES = 2**23


def names(stem: str, count: int = 1) -> list[str]:
    return [stem]


def write(files: ExportedFiles, views: list[View], eos: int | None, stem: str) -> dict[str, Any]:
    dtype, documents = views[0].manifest.tokenizers[0].dtype, 0
    with files.create() as file:
        for _, is_last in write_ids(file, views, eos, dtype):
            documents += int(is_last.sum())
        return {"documents": documents, "tokens": file.tell() // (2 if dtype == "uint16" else 4), "dtype": dtype}


def write_ids(file: IO[bytes], views: list[View], eos: int | None, dtype: str) -> Iterator[tuple[Array, Array]]:
    """Yields the rows' lengths as it goes, and whether each ends a document."""
    for rows, is_last in (each for view in views for each in with_ends(view, ["input_ids"])):
        ids = ragged_of(rows.table["input_ids"])
        ids, before = ids if eos is None else ended(views[0], ids, is_last, eos), file.tell()
        file.write(ids.values.astype(dtype, copy=False).data)
        if file.tell() // _CACHED_BYTES > before // _CACHED_BYTES:
            drop_page_cache(file.fileno(), max(0, before - 8 * _CACHED_BYTES), file.tell())
        yield ids.lengths, is_last
