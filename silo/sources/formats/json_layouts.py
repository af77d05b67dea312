"""Tells JSON's layouts apart: lines, one array, an array under a key, indented objects, and SQuAD's articles."""

import re

from silo.errors import InputError
from silo.phrases import flag, listing
from silo.sources.base import BadRecord, Expectation, Format
from silo.sources.beginning import HEAD_BYTES, Beginning
from silo.sources.formats.json_array import JsonArray, array_under_key, members, wrong_key
from silo.sources.formats.jsonl import JsonLines, parse_record
from silo.sources.formats.squad import paragraph_lines, starts_with_article
from silo.sources.options import ReadOptions
from silo.sources.streams import Conversion


def open_json(file: Beginning) -> Format:
    format, wanted = _layout(file), file.wanted
    nests_questions = wanted.nests_questions or file.kind == "squad"
    if nests_questions and isinstance(format, JsonArray) and starts_with_article(file.head[format.start :]):
        wants_titles = wanted.open_ended or "title" in wanted.names
        file.convert(Conversion(paragraph_lines, (wants_titles,)))
        return JsonLines(unit="paragraph")
    return format


def _layout(file: Beginning) -> Format:
    body, field = file.body, file.text_field
    if file.options.format == "jsonl":
        return JsonLines(start=file.start, field=field)
    if body.startswith(b"["):
        is_one_record = file.wanted.takes_lists and _is_one_chat(body, file.is_whole)
        if not (_is_line_by_line(body) or is_one_record):
            return JsonArray(start=file.head.index(b"[") + 1, field=field)
    key = _records_key(file.name, body, file.is_whole, file.kind, file.options, file.wanted)
    if key is not None:
        file.convert(Conversion(array_under_key, (key, file.options.json_key is None)))
        while b"[" not in file.head and not file.is_whole:
            file.look(max(HEAD_BYTES, 2 * len(file.head)))
        return JsonArray(start=file.head.index(b"[") + 1, field=field)
    if re.match(rb"\{\s*\n", body):
        from silo.sources.formats.json_objects import JsonObjects

        return JsonObjects(start=file.start)
    return JsonLines(start=file.start, field=field)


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
    """Gives the key of the top object under which the records stand, unless the object is a record itself."""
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
