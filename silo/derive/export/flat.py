"""One file of bare ids, as nanoGPT and OLMo read it."""

from collections.abc import Iterator
from typing import IO, Any

from silo.arrays import Array
from silo.derive.export.stream import Stream
from silo.files.reading import drop_page_cache
from silo.output.exported_files import ExportedFiles

_CACHED_BYTES = 2**23


def names(stem: str, count: int = 1) -> list[str]:
    return [stem]


def write(files: ExportedFiles, stream: Stream, stem: str) -> dict[str, Any]:
    dtype = stream.views[0].manifest.tokenizers[0].dtype
    with files.create() as file:
        documents = sum(map(len, write_ids(file, stream, dtype)))
        return {"documents": documents, "tokens": file.tell() // (2 if dtype == "uint16" else 4), "dtype": dtype}


def write_ids(file: IO[bytes], stream: Stream, dtype: str) -> Iterator[Array]:
    """Yields the documents' lengths as it goes."""
    for ids in stream.sequences():
        before = file.tell()
        file.write(ids.values.astype(dtype, copy=False).data)
        if file.tell() // _CACHED_BYTES > before // _CACHED_BYTES:
            drop_page_cache(file.fileno(), max(0, before - 8 * _CACHED_BYTES), file.tell())
        yield ids.lengths
