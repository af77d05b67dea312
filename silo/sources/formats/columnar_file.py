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
from silo.sources.streams import Conversion

_COPIES_OF_A_PAGE = 5
"""It is held compressed and decompressed. A dictionary is also decoded, and copied on its way into each batch."""


class ColumnarFile(ConvertedFile):
    _was_looked_at = False

    def __init__(self, name: str, kind: str, options: ReadOptions, wanted: Expectation) -> None:
        super().__init__(name, kind, options, wanted)
        if kind == "arrow" and not options.format and columnar.lacks_end_marker(self.location):
            raise InputError(
                f"{name}: the Arrow stream has no end marker, so it is probably cut off. Fetch or write it again. If "
                f"its writer leaves the marker out, pass {flag('format', 'arrow')}."
            )

    def _conversion(self) -> Conversion:
        return Conversion(_row_lines, (self._kind, self._wanted))

    def _own_format(self) -> Format:
        return JsonLines(unit="row", nests_questions=self._wanted.nests_questions)

    @cached_property
    def declared(self) -> Declared:
        return columnar.declared_by(self.location, self._kind)

    @property
    def reader_bytes(self) -> int:
        return columnar.ARROW_READER_BYTES + _COPIES_OF_A_PAGE * self._sizes[1]

    def head(self, size: int) -> tuple[bytes, bool]:
        """Checks the memory first, since the first look comes before the plan."""
        if not self._was_looked_at:
            require_memory(_COPIES_OF_A_PAGE * self._sizes[1], f"{self.name}: the room to decode the input")
        self._was_looked_at = True
        head = super().head(size)
        columnar.release_memory()
        return head

    @cached_property
    def _sizes(self) -> tuple[int, int]:
        return columnar.parquet_sizes(self.location, self._wanted) if self._kind == "parquet" else (self.size, 0)

    def estimated_size(self) -> int:
        return self._size_or_guess(self._sizes[0], self._sizes[0])


def _row_lines(path: str, name: str, kind: str, wanted: Expectation) -> ByteStream:
    return json_lines(columnar.file_rows(path, kind, wanted), name)
