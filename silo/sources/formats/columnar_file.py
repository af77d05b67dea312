"""A Parquet or Arrow file as an input."""

from functools import cached_property

from silo.errors import InputError
from silo.phrases import flag
from silo.resources.limits import require_memory
from silo.sources.base import ByteStream, Expectation, Format
from silo.sources.declared import Declared
from silo.sources.formats import columnar
from silo.sources.formats.jsonl import JsonLines
from silo.sources.formats.objects import json_lines
from silo.sources.inputs import ConvertedFile
from silo.sources.options import ReadOptions
from silo.sources.row_layout import RowLayout
from silo.sources.streams import Conversion, Decoding

_COPIES_OF_A_PAGE = 5
"""It is held compressed and decompressed. A dictionary is also decoded, and copied on its way into each batch."""


class ColumnarFile(ConvertedFile):
    """What Parquet and Arrow files have in common."""

    def _own_format(self) -> Format:
        return JsonLines(unit="row", nests_questions=self._wanted.nests_questions)

    @cached_property
    def declared(self) -> Declared:
        return columnar.declared_by(self.location, self.name, self._kind)

    def head(self, size: int) -> tuple[bytes, bool]:
        head = super().head(size)
        columnar.release_memory()
        return head


class ArrowFile(ColumnarFile):
    def __init__(
        self, name: str, kind: str, options: ReadOptions, wanted: Expectation, path: str | None = None
    ) -> None:
        super().__init__(name, kind, options, wanted, path)
        if not options.format and columnar.lacks_end_marker(self.location):
            raise InputError(
                f"{name}: the Arrow stream has no end marker, so it is probably cut off. Fetch or write it again. If "
                f"its writer leaves the marker out, pass {flag('format', 'arrow')}."
            )

    def _conversion(self) -> Conversion:
        return Conversion(_arrow_lines, (self._wanted,))

    @property
    def reader_bytes(self) -> int:
        return columnar.ARROW_READER_BYTES

    def estimated_size(self) -> int:
        return self._size_or_guess(self.size, self.size)


class ParquetFile(ColumnarFile):
    """A file of which each worker reads its own rows."""

    counts_rows = True
    _was_looked_at = False

    def _conversion(self) -> Conversion:
        return Conversion(_parquet_lines, (self._wanted,))

    @property
    def decoding(self) -> Decoding:
        return Decoding(of_path=self._conversion(), counts_rows=True)

    @cached_property
    def row_layout(self) -> RowLayout:
        return columnar.parquet_layout(self.location, self.name, self._wanted)

    @property
    def reader_bytes(self) -> int:
        return columnar.ARROW_READER_BYTES + _COPIES_OF_A_PAGE * self.row_layout.page_bytes

    def head(self, size: int) -> tuple[bytes, bool]:
        """Gives the first decoded bytes. It checks the memory first, since the first look comes before the plan."""
        if not self._was_looked_at:
            require_memory(_COPIES_OF_A_PAGE * self.row_layout.page_bytes, f"{self.name}: the room to decode the input")
        self._was_looked_at = True
        return super().head(size)

    def estimated_size(self) -> int:
        size = self.row_layout.bytes_before(None)
        return self._size_or_guess(size, size)


def _arrow_lines(path: str, name: str, wanted: Expectation) -> ByteStream:
    return json_lines(columnar.arrow_rows(path, name, wanted), name)


def _parquet_lines(path: str, name: str, wanted: Expectation, start: int, end: int | None) -> ByteStream:
    return json_lines(columnar.parquet_rows(path, name, wanted, start, end), name)
