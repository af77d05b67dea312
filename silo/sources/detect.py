"""Decides how to read a file from its first bytes, its suffix and what the task expects.

A format is imported when it is needed, since start-up is much of a short run.
"""

import codecs
import os
import re
from dataclasses import dataclass, replace

from silo.errors import InputError
from silo.phrases import KIB, excerpt, flag, listing
from silo.sources import compression
from silo.sources.base import BadRecord, ByteStream, Expectation, Format, peek
from silo.sources.formats.json_array import JsonArray, members, wrong_key
from silo.sources.formats.jsonl import JsonLines, parse_record
from silo.sources.formats.squad import starts_with_article
from silo.sources.formats.text import PlainText
from silo.sources.options import ReadOptions
from silo.sources.streams import Decoding, encoding_of

HEAD_BYTES = 256 * KIB
SUFFIXES = {
    **{f".{name}": name for name in ("jsonl", "json", "csv", "tsv", "conll", "conllu", "parquet", "arrow")},
    ".xlsx": "xlsx",
    ".ndjson": "jsonl",
    ".tab": "tsv",
    ".feather": "arrow",
    ".arrows": "arrow",
    ".iob": "conll",
    ".bio": "conll",
    ".txt": "text",
    ".wet": "wet",
}
_OTHER_FILES = {
    rb"PK\x03\x04": "a zip archive. Unpack it; a workbook must be a file whose name ends with .xlsx",
    rb"\xd0\xcf\x11\xe0": "an old Office file. Save it as CSV or text",
    rb"%PDF-\d": "a PDF. Extract its text first",
    rb"(?s).{257}ustar(\x0000|  \0)": "a tar archive. Unpack it first",
    rb"PAR1\x15|ARROW1\0\0|\xff\xff\xff\xff": "Parquet or Arrow data. Give it as a file, uncompressed",
    rb"version https://git-lfs": "a Git LFS pointer. Run `git lfs pull`",
}


@dataclass(frozen=True)
class Detected:
    decoding: Decoding
    format: Format
    size: int | None
    """Of the decoded bytes, if they were all seen."""


def format_by_suffix(name: str) -> str | None:
    stem, suffix = os.path.splitext(name := name.lower().rstrip("/"))  # pathlib takes ten times as long.
    name = stem if suffix in compression.SUFFIXES else name
    return "conll" if name.endswith(".conll.txt") else SUFFIXES.get(os.path.splitext(name)[1])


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
    """Also returns the decoded stream from its start, for inputs that cannot be read twice."""
    decoding, blocks = decode_text(raw, name, options)
    head, whole, blocks = peek(blocks, HEAD_BYTES)
    start = len(codecs.BOM_UTF8) if head.startswith(codecs.BOM_UTF8) else 0
    body = head[start:].lstrip()
    kind = options.format or _guess_kind(name, head, start, options, wanted)
    field = "text" if wanted.open_ended else wanted.required[0][0]
    found: Format
    nests_questions = wanted.nests_questions or kind == "squad"
    if not (options.format or decoding.compression):
        _refuse_failed_download(name, body, kind)
    if kind == "wet":
        decoding, blocks = replace(decoding, is_wet=True), Decoding(is_wet=True).apply(blocks, name)
        found, whole = JsonLines(unit="document"), False
    elif kind == "text":
        found = PlainText(start=start, record=wanted.record, field=field)
    elif kind == "fasttext":
        from silo.sources.formats.fasttext import FastText

        found = FastText(start=start, field=field)
    elif kind in ("conll", "conllu"):
        from silo.sources.formats.conll import sniff_conll

        found = sniff_conll(name, head, start, whole, kind, wanted)
    elif kind in ("csv", "tsv"):
        from silo.sources.formats.dialect import sniff_table

        found = sniff_table(name, head, start, whole, "," if kind == "csv" else "\t", options, wanted)
    elif options.format == "jsonl":
        found = JsonLines(start=start, field=field)
    elif body.startswith(b"[") and not (_is_line_by_line(body) or (wanted.takes_lists and _is_one_chat(body, whole))):
        found = JsonArray(start=head.index(b"[") + 1, field=field)
    elif (key := _records_key(name, body, whole, kind, options, wanted)) is not None:
        decoding = replace(decoding, json_key=key, key_is_guessed=options.json_key is None)
        under_key = Decoding(json_key=key, key_is_guessed=decoding.key_is_guessed).apply(blocks, name)
        head, whole, blocks = peek(under_key, HEAD_BYTES)
        while b"[" not in head and not whole:
            head, whole, blocks = peek(blocks, 2 * len(head))
        found = JsonArray(start=head.index(b"[") + 1, field=field)
    elif re.match(rb"\{\s*\n", body):
        from silo.sources.formats.json_objects import JsonObjects

        found = JsonObjects(start=start)
    else:
        found = JsonLines(start=start, field=field)
    if nests_questions and isinstance(found, JsonArray) and starts_with_article(head[found.start :]):
        wants_titles = wanted.open_ended or "title" in wanted.names
        steps = Decoding(articles="with titles" if wants_titles else "without titles")
        decoding, blocks = replace(decoding, articles=steps.articles), steps.apply(blocks, name)
        found = JsonLines(unit="paragraph")
    found = replace(found, nests_questions=True) if nests_questions else found
    return Detected(decoding, found, len(head) if whole else None), blocks


def _guess_kind(name: str, head: bytes, start: int, options: ReadOptions, wanted: Expectation) -> str:
    body = head[start:].lstrip()
    by_suffix = format_by_suffix(name)
    if by_suffix in ("json", "jsonl", "wet"):
        return by_suffix
    if re.match(rb"WARC/\d\.\d+\r?\n", body):
        return "wet"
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
    return "tsv" if asks_for_table or names_wanted_columns(head, start, wanted) else "text"


def _is_fasttext(name: str, head: bytes) -> bool:
    """Raises InputError if most of the first lines have a label, but not all of them."""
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
    """A browser may unpack a file and keep its name, but plain text under such a name may be a server's refusal."""
    promised = compression.SUFFIXES.get(os.path.splitext(name)[1].lower())
    if promised and body and (kind == "text" or body.startswith(b"<")):
        raise InputError(
            f"{name}: its name says {promised}, but it is not compressed, and starts with "
            f"{excerpt(body[:60].decode(errors='replace'))}. If the download failed, fetch it again. If this is the "
            f"data, rename it or pass its {flag('format')}."
        )


def _is_line_by_line(body: bytes) -> bool:
    line, _, rest = body.partition(b"\n")
    return bool(rest.strip()) and not isinstance(parse_record(line, ""), BadRecord)


def _is_one_chat(body: bytes, whole: bool) -> bool:
    """Tells whether a file's only line is a list of messages, and not of records."""
    record = parse_record(body, "") if whole and b"\n" not in body.strip() else None
    first = record.get("1") if isinstance(record, dict) else None
    return isinstance(first, dict) and ({"role", "content"} <= first.keys() or {"from", "value"} <= first.keys())


def _records_key(
    name: str, body: bytes, whole: bool, kind: str, options: ReadOptions, wanted: Expectation
) -> str | None:
    """The key of the top object under which the records stand, unless the object is a record itself."""
    if not body.startswith(b"{"):
        return None
    if options.json_key is not None:
        return options.json_key
    if kind == "jsonl" or _is_line_by_line(body):
        return None
    from silo.sources.formats.json_objects import holds_several

    if holds_several(body):
        return None
    found = members(body)
    arrays = [key for key, holds_records in found.items() if holds_records]
    field = re.escape(wanted.required[0][0].encode())
    has_field_inside = re.search(rb'\[\s*\{[^{}]*"%s"\s*:' % field, body)
    if arrays and wanted.is_met_by(set(found)) and not options.format and has_field_inside:
        raise InputError(
            f"{name}: this may be one record, or hold its records under {listing(arrays)}. "
            f"Pass {flag('format', 'json')} for the first, or {flag('json_key')} for the second."
        )
    if wanted.is_met_by(set(found)) or (not whole and set(found) & set(wanted.names)):
        return None
    if len(arrays) > 1:
        raise wrong_key(name, f"expected one array of records, found them under {listing(arrays)}")
    return arrays[0] if arrays else None
