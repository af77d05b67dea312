"""One file of bare ids, as nanoGPT and OLMo read it."""

from collections.abc import Callable, Iterator
from typing import IO, Any

import numpy as np

from silo.arrays import Array
from silo.dataset.documents import end_token
from silo.derive.export.base import Exported, ExportFormat
from silo.derive.export.stream import Stream
from silo.files.large import append
from silo.files.paths import Folder, file_blocks, file_size
from silo.output.exported_files import ExportedFiles
from silo.phrases import MIB, flag

_LENGTH = np.dtype("<i8")


class Flat(ExportFormat):
    """A piece has its ids, then the length of each of its documents, and last their number."""

    def __init__(self, exported: Exported) -> None:
        view = exported.views[0]
        eos = None if exported.request.no_eos else end_token(view, f"pass {flag('no_eos', True)}")
        self._stream = Stream(exported.parts, exported.phases, eos, exported.request.seed)
        self._stem, self._units = exported.stem, self._stream.divided(exported.piece_count())
        self._dtype: str = view.manifest.tokenizers[0].dtype

    def units(self) -> list[range]:
        return self._units

    def names(self) -> list[str]:
        return [self._stem]

    def write(self, unit: range, file: IO[bytes], heartbeat: Callable[[], None]) -> None:
        lengths = []
        for ids in self._stream.sequences(unit):
            append(file, ids.values.astype(self._dtype, copy=False).data)
            lengths.append(ids.lengths.astype(np.uint32))
            heartbeat()
        file.writelines(some.astype(_LENGTH).tobytes() for some in lengths)
        file.write(np.array(sum(map(len, lengths)), _LENGTH).tobytes())

    def join(self, pieces: list[Folder], files: ExportedFiles) -> dict[str, Any]:
        with files.create() as file:
            return self._summary(sum(int(lengths.sum()) for lengths in self._join_ids(pieces, file)))

    def _join_ids(self, pieces: list[Folder], file: IO[bytes]) -> Iterator[Array]:
        """Writes the ids of all pieces, and yields the documents' lengths as it goes."""
        for piece in map(str, pieces):
            end = file_size(piece) - _LENGTH.itemsize
            count = int(np.frombuffer(b"".join(file_blocks(piece, end)), _LENGTH)[0])
            end_of_ids = end - count * _LENGTH.itemsize
            for block in file_blocks(piece, 0, end_of_ids, drop_cache=True):
                append(file, block)
            for start in range(end_of_ids, end, MIB):
                yield np.frombuffer(b"".join(file_blocks(piece, start, min(end, start + MIB))), _LENGTH)

    def _summary(self, tokens: int) -> dict[str, Any]:
        return {"documents": len(self._stream), "tokens": tokens, "dtype": self._dtype, "eos": self._stream.eos}
