"""An Excel workbook as an input."""

from dataclasses import replace
from functools import cached_property

from silo.sources.base import Format
from silo.sources.beginning import HEAD_BYTES
from silo.sources.formats import xlsx
from silo.sources.formats.dialect import sniff_table
from silo.sources.inputs import ConvertedFile
from silo.sources.streams import Conversion


class Workbook(ConvertedFile):
    def _own_format(self) -> Format:
        options = replace(self._options, delimiter=xlsx.BETWEEN_CELLS, quoting="none")
        head, whole = self.head(HEAD_BYTES)
        table = sniff_table(self.name, head, 0, whole, "", options, self._wanted)
        used = None if self._wanted.open_ended else self._wanted.names
        return replace(xlsx.Sheet(**vars(table)), unit="row", used=used, extra_cells="ignore")

    @cached_property
    def reader_bytes(self) -> int:
        return xlsx.reader_bytes(self.location, self.name)

    def _conversion(self) -> Conversion:
        return Conversion(xlsx.sheet_lines, (self._options.sheet or "",))
