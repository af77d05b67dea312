"""Chooses the reader for a stream of text, by its first bytes, its suffix and what the task expects."""

import os
import re
from dataclasses import dataclass, replace

from silo.errors import InputError
from silo.phrases import excerpt, flag
from silo.sources import compression
from silo.sources.base import ByteStream, Expectation, Format, peek
from silo.sources.beginning import HEAD_BYTES, Beginning
from silo.sources.options import ReadOptions
from silo.sources.readers import READERS, format_by_magic, format_by_suffix
from silo.sources.streams import Decoding, encoding_of

_OTHER_FILES = {
    rb"PK\x03\x04": "a zip archive or a workbook. Give it as a file, uncompressed",
    rb"\xd0\xcf\x11\xe0": "an old Office file. Save it as CSV or text",
    rb"%PDF-\d": "a PDF. Extract its text first",
    rb"(?s).{257}ustar(\x0000|  \0)": "a tar archive. Give it as a file whose name has .tar",
    rb"PAR1\x15|ARROW1\0\0|\xff\xff\xff\xff": "Parquet or Arrow data. Give it as a file, uncompressed",
    rb"version https://git-lfs": "a Git LFS pointer. Run `git lfs pull`",
}


@dataclass(frozen=True)
class Detected:
    decoding: Decoding
    format: Format
    size: int | None
    """Of the decoded bytes, if they were all seen."""


def decode_text(raw: ByteStream, name: str, options: ReadOptions) -> tuple[Decoding, ByteStream]:
    """Takes off compression, and turns any encoding and line ending into UTF-8 with line feeds."""
    head, _, blocks = peek(raw, 1024)
    kind = compression.compression_of(head)
    decoding = Decoding(kind, compression.window_bytes(kind, head) if kind else 0)
    head, _, blocks = peek(decoding.apply(blocks, name), 4096)
    for magic, what in _OTHER_FILES.items():
        if re.match(magic, head):
            raise InputError(f"{name}: expected text, got {what}.")
    encoding = encoding_of(head, options.encoding, name)
    head, _, blocks = peek(Decoding(encoding=encoding).apply(blocks, name), HEAD_BYTES)
    first_line_feed = head.find(b"\n")
    carriage_returns = b"\r" in head[:-1] and (
        # A Mac spreadsheet ends rows with CR, and breaks lines inside quoted cells with LF.
        first_line_feed < 0
        or (b"\r\n" not in head and b'"' in head[:first_line_feed] and b"\r" in head[: head.find(b'"')])
    )
    blocks = Decoding(carriage_returns=carriage_returns).apply(blocks, name)
    return replace(decoding, encoding=encoding, carriage_returns=carriage_returns), blocks


def detect(raw: ByteStream, name: str, options: ReadOptions, wanted: Expectation) -> tuple[Detected, ByteStream]:
    """Decides how to read a stream. Also returns it decoded from its start, since it may not be read twice."""
    file = Beginning(name, *decode_text(raw, name, options), options, wanted)
    file.kind = options.format or _guess_kind(file)
    if not (options.format or file.decoding.compression):
        _refuse_failed_download(name, file.body, file.kind)
    found = READERS[file.kind].load()(file)
    if wanted.nests_questions or file.kind == "squad":
        found = replace(found, nests_questions=True)
    return Detected(file.decoding, found, len(file.head) if file.is_whole else None), file.blocks


def _guess_kind(file: Beginning) -> str:
    name, body, options, wanted = file.name, file.body, file.options, file.wanted
    by_suffix = format_by_suffix(name)
    if by_suffix and not (READERS[by_suffix].is_for_some_tasks or READERS[by_suffix].opens_file):
        return by_suffix
    if by_magic := format_by_magic(body, opens_file=False):
        return by_magic
    if wanted.record != "line":
        return "text"
    if re.match(rb'(\[\s*)?\{\s*"(?:[^"\\\n]++|\\.)*+"\s*:', body):
        return "json"
    if by_suffix in ("csv", "conll", "conllu") or (by_suffix == "tsv" and wanted.shape != "words"):
        return by_suffix
    if wanted.shape == "words" or re.match(rb"(#.*\n)*+1(-\d+)?(\t[^\t\n]+){5}\t(\d+|_)(\t[^\t\n]+){3}\n", body):
        return "conll"
    if wanted.named_by == "field" and not options.no_header and _is_fasttext(name, body):
        return "fasttext"
    from silo.sources.formats.dialect import names_wanted_columns

    asks_for_table = wanted.shape == "table" or options.no_header or options.delimiter or options.quoting != "auto"
    return "tsv" if asks_for_table or names_wanted_columns(file.head, file.start, wanted) else "text"


def _is_fasttext(name: str, head: bytes) -> bool:
    """Tells whether the first lines all have fastText's labels. Raises InputError if only most of them do."""
    lines = [line for line in head[:20_000].splitlines() if line.strip()]
    lines = lines[:-1] or lines if len(head) > 20_000 else lines
    labelled = sum(re.search(rb"(?<!\S)__label__\S", line) is not None for line in lines)
    if len(lines) / 2 < labelled < len(lines):
        raise InputError(
            f"{name}: most of its lines have a word that starts with __label__, but not all. Pass "
            f"{flag('format', 'fasttext')} if those are labels, or {flag('format', 'text')} if they are text."
        )
    return 0 < labelled == len(lines)


def _refuse_failed_download(name: str, body: bytes, kind: str) -> None:
    """Refuses plain text under a compressed file's name, which may be a server's error page."""
    promised = compression.SUFFIXES.get(os.path.splitext(name)[1].lower())
    if promised and body and (kind == "text" or body.startswith(b"<")):
        raise InputError(
            f"{name}: its name says {promised}, but it is not compressed, and starts with "
            f"{excerpt(body[:60].decode(errors='replace'))}. If the download failed, fetch it again. If this is the "
            f"data, rename it or pass its {flag('format')}."
        )
