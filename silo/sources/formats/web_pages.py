"""The main text of a web page, through FastWARC and Resiliparse."""

import importlib.util
import io
from typing import Any

from silo.errors import InputError
from silo.phrases import MIB
from silo.sources.base import BadRecord, PassedOver

MOST_BYTES = 8 * MIB
UNREADABLE = PassedOver("unreadable_page")
HTML_TYPES = ("text/html", "application/xhtml+xml")
RESPONSE, HTML, HTML_IN_UTF8 = "response", "html", "html in UTF-8"
_MOST_DEPTH = 1000
"""The extraction takes time as the square of the depth."""
_FEW_TAGS = 4000
_REMEDY = "Install silo's extra web, as in pip install '.[web]'"


def require_libraries(name: str) -> None:
    if not _are_installed():
        raise InputError(f"{name}: holds web pages, whose text it takes FastWARC and Resiliparse to find. {_REMEDY}.")


def _are_installed() -> bool:
    return all(map(importlib.util.find_spec, ("fastwarc", "resiliparse")))


def text_of(content: bytes, kind: str) -> str | BadRecord:
    """Extracts the text of an HTTP response with its headers, or of a page alone."""
    try:
        return (
            _of_response(content) if kind == RESPONSE else _of_page(content, "utf-8" if kind == HTML_IN_UTF8 else None)
        )
    except ImportError:
        return BadRecord(f"a web page needs FastWARC and Resiliparse. {_REMEDY}", fatal=True)
    except MemoryError:
        raise
    except Exception:  # Servers send all kinds of things, and the libraries refuse each in their own way.
        return UNREADABLE


def _of_response(content: bytes) -> str | BadRecord:
    from fastwarc.warc import ArchiveIterator
    from resiliparse.parse.encoding import detect_mime

    headers = b"WARC/1.1\r\nContent-Type: application/http\r\nContent-Length: %d\r\n\r\n" % len(content)
    record = next(iter(ArchiveIterator(io.BytesIO(headers + content), parse_http=False)))
    record.parse_http(auto_decode="all", quirks_mode=True)
    if record.http_headers.status_code != 200:
        return PassedOver("http_error")
    body = record.reader.read(MOST_BYTES + 1)
    kind = (record.http_content_type or detect_mime(body)).lower()
    if kind not in (*HTML_TYPES, "text/plain"):
        return PassedOver("not_html")
    if len(body) > MOST_BYTES:
        return UNREADABLE
    return _of_page(body, record.http_charset) if kind in HTML_TYPES else _decoded(body, record.http_charset)


def _of_page(content: bytes, charset: str | None) -> str | BadRecord:
    from resiliparse.extract.html2text import extract_plain_text
    from resiliparse.parse.html import HTMLTree

    tree = HTMLTree.parse(_decoded(content, charset))
    if content.count(b"<") > _FEW_TAGS and _is_too_deep(tree.body):
        return UNREADABLE
    return extract_plain_text(tree, main_content=True, alt_texts=False, list_bullets=False)


def _decoded(content: bytes, charset: str | None) -> str:
    """Decodes a page as a browser does."""
    from resiliparse.parse.encoding import bytes_to_str, detect_encoding, map_encoding_to_html5

    encoding = map_encoding_to_html5(charset) if charset else detect_encoding(content, from_html_meta=True)
    return bytes_to_str(content, encoding, errors="replace", fallback_encodings=())


def _is_too_deep(root: Any) -> bool:
    above: list[Any] = []
    element = root
    while (element is not None or above) and len(above) <= _MOST_DEPTH:
        if element is None:
            element = above.pop().next_element
        else:
            above.append(element)
            element = element.first_element_child
    return bool(above)
