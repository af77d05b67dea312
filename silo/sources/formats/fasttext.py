"""fastText's lines, in which a word that starts with __label__ is a label."""

import re
from dataclasses import dataclass
from typing import ClassVar

from silo.sources.base import BadRecord, Record
from silo.sources.beginning import Beginning
from silo.sources.formats.text import PlainText

_LABEL = re.compile(r"(?<!\S)__label__(\S+)\s*")


@dataclass(frozen=True, kw_only=True)
class FastText(PlainText):
    label_field: ClassVar[str | None] = "label"

    def _record(self, text: bytes) -> Record | BadRecord:
        if isinstance(record := PlainText._record(self, text), BadRecord):
            return record
        labels = _LABEL.findall(line := record[self.field])
        return {self.field: _LABEL.sub("", line).strip(), "label": labels if labels[1:] else "".join(labels) or None}


def open_fasttext(file: Beginning) -> FastText:
    return FastText(start=file.start, field=file.text_field)
