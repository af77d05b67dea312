"""A Parquet or Arrow file as an input."""

from functools import cached_property

from silo.errors import InputError
from silo.phrases import flag
from silo.sources.base import ByteStream, Expectation, Format
from silo.sources.declared import Declared
from silo.sources.formats import columnar
from silo.sources.formats.jsonl import JsonLines
from silo.sources.formats.objects import json_lines
from silo.sources.inputs import ConvertedFile
from silo.sources.options import ReadOptions
from silo.sources.streams import Conversion


class ColumnarFile(ConvertedFile):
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
        # A page is held compressed, decompressed and, if it is a dictionary, decoded.
        return columnar.ARROW_READER_BYTES + 3 * self._sizes[1]

    @cached_property
    def _sizes(self) -> tuple[int, int]:
        return columnar.parquet_sizes(self.location, self._wanted) if self._kind == "parquet" else (self.size, 0)

    def estimated_size(self) -> int:
        return self._size_or_guess(self._sizes[0], self._sizes[0])


def _row_lines(path: str, name: str, kind: str, wanted: Expectation) -> ByteStream:
    return json_lines(columnar.file_rows(path, kind, wanted), name)
