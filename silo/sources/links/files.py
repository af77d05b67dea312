"""Finds the files of links that an option names, and chooses the reader of each."""

import codecs
import re
from collections.abc import Iterator

import xxhash

from silo.errors import OptionError
from silo.files.paths import file_blocks
from silo.phrases import flag
from silo.sources.base import peek
from silo.sources.detect import decode_text
from silo.sources.ids import QUERY_IDS
from silo.sources.inputs import TextFile
from silo.sources.links.base import Kind, Links
from silo.sources.links.columns import links_in_columns
from silo.sources.links.records import WANTED, links_in_records
from silo.sources.options import ReadOptions
from silo.sources.resolve import Paths, resolve_inputs

_NAMES_FIELDS = re.compile(rf"(?i)\s*([{{\[]|[^\n]*?(?<![\w-])({'|'.join(QUERY_IDS)})\"?\s*[\t,;|\n])".encode())


class LinkFiles:
    def __init__(self, kind: Kind, pattern: str, merges_splits: bool) -> None:
        self.kind, self.pattern = kind, pattern
        self._inputs = resolve_inputs(Paths([pattern]), ReadOptions(), WANTED, merges_splits=merges_splits)
        if not all(source.stamp() for source in self._inputs):
            raise OptionError(f"{flag(kind)} is read twice, which a pipe cannot be. Save it to a file.")

    def checksum(self) -> str:
        checksum = xxhash.xxh3_128()
        for source in self._inputs:
            for block in file_blocks(source.location):
                checksum.update(block)
        return checksum.hexdigest()

    def links(self, drop_cache: bool) -> Iterator[Links]:
        for source in self._inputs:
            if isinstance(source, TextFile):
                raw = file_blocks(source.location, drop_cache=drop_cache)
                head, _, blocks = peek(decode_text(raw, source.name, ReadOptions())[1], 4096)
                if not _NAMES_FIELDS.match(head.removeprefix(codecs.BOM_UTF8)):
                    yield from links_in_columns(blocks, source.name, self.kind)
                    continue
            yield from links_in_records(source, self.kind)
