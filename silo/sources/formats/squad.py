"""SQuAD's array of articles as a line for each paragraph, since one article may be the whole file."""

import tempfile
from collections.abc import Iterator
from functools import partial
from itertools import chain

from silo.errors import InputError
from silo.files.durable import writing
from silo.files.reading import BLOCK_BYTES
from silo.phrases import MIB, excerpt, listing
from silo.sources.base import LONG_TITLE, MOST_TITLE_BYTES, ByteStream, in_blocks, peek
from silo.sources.formats.json_array import member_at, member_pieces, members

_HEAD_BYTES = 4096
_HELD_BYTES = 8 * MIB


def starts_with_article(head: bytes) -> bool:
    """Tells whether an array starts with one of SQuAD's articles. `head` follows an array's opening bracket."""
    found = members(head) if head.lstrip().startswith(b"{") else {}
    return found.get("paragraphs", False) and found.keys().isdisjoint(("question", "query")) and b'"context"' in head


def paragraph_lines(blocks: ByteStream, name: str, with_titles: bool) -> ByteStream:
    """Turns an array of articles into JSON Lines, in which each line is an article of one paragraph."""
    return in_blocks(_pieces(blocks, name, with_titles))


def _pieces(blocks: ByteStream, name: str, with_titles: bool) -> ByteStream:
    for number, (head, article) in enumerate(_children(blocks, name, b"["), 1):
        where = f"{name}, article {number}"
        if not head.startswith(b"{"):
            raise InputError(f"{where}: expected an object, got {excerpt(head[:80].decode(errors='replace'))}.")
        yield from _article_lines(article, where, with_titles)


def _article_lines(article: ByteStream, where: str, with_titles: bool) -> ByteStream:
    title, keys, has_paragraphs = b"", [], False
    # Where keys are sorted, the title comes after the paragraphs.
    with writing("the temporary folder"), tempfile.SpooledTemporaryFile(_HELD_BYTES) as waiting:
        for head, member in _children(article, where, b"{"):
            key, value_at = member_at(head) or ("", 0)
            keys.append(key)
            if key == "title" and with_titles:
                title = peek(member, MOST_TITLE_BYTES + 1)[0].replace(b"\n", b"\r") + b","
                if len(title) > MOST_TITLE_BYTES:
                    raise InputError(f"{where}: {LONG_TITLE}.")
            elif key == "paragraphs" and head.startswith(b"[", value_at):
                has_paragraphs = True
                if title or not with_titles:
                    yield from _lines(member, where, title)
                else:
                    for piece in member:
                        waiting.write(piece)
        if waiting.tell():
            waiting.seek(0)
            yield from _lines(iter(partial(waiting.read, BLOCK_BYTES), b""), where, title)
    if not has_paragraphs:
        raise InputError(f"{where}: expected a list under 'paragraphs', found the fields {listing(keys)}.")


def _lines(paragraphs: ByteStream, where: str, title: bytes) -> ByteStream:
    for _, paragraph in _children(paragraphs, where, b"["):
        yield b'{%s"paragraphs":[' % title
        # To JSON, both are white space between values and an error inside a string.
        yield from (piece.replace(b"\n", b"\r") for piece in paragraph)
        yield b"]}\n"


def _children(blocks: ByteStream, where: str, opening: bytes) -> Iterator[tuple[bytes, ByteStream]]:
    """Yields the start and all the bytes of each member or element. What the caller leaves of one is passed over."""
    pieces = member_pieces(blocks, where, opening)

    def rest() -> ByteStream:
        for piece, ends in pieces:
            yield piece
            if ends:
                return

    for piece, ends in pieces:
        if piece := piece.lstrip():
            head, _, child = peek(chain([piece], () if ends else rest()), _HEAD_BYTES)
            yield head, child
            for _piece in child:
                pass
