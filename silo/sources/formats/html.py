"""A file of HTML, which is one record with its main text."""

import codecs

from silo.sources.base import ByteStream
from silo.sources.beginning import Beginning
from silo.sources.formats import envelopes, web_pages
from silo.sources.streams import Conversion


def open_page(file: Beginning) -> envelopes.Enveloped:
    web_pages.require_libraries(file.name)
    # Then its own declaration no longer holds, or counts for less.
    is_utf8 = file.decoding.encoding or file.options.encoding or file.head.startswith(codecs.BOM_UTF8)
    file.convert(Conversion(_line, (file.text_field, web_pages.HTML_IN_UTF8 if is_utf8 else web_pages.HTML)))
    return envelopes.Enveloped(unit="page", has_pages=True, is_one_file=True)


def _line(blocks: ByteStream, name: str, field: str, kind: str) -> ByteStream:
    yield envelopes.for_page(blocks, {}, field, kind)
