"""Two line-aligned files as one stream, in which a line holds both sides."""

import codecs
import io
from collections.abc import Iterator
from dataclasses import dataclass
from itertools import chain

from silo.errors import InputError
from silo.phrases import counted, size_text
from silo.sources.base import BadRecord, ByteStream, Format, Parsed, Scanner, not_utf8
from silo.sources.formats.text import scan_lines, without_ending

_BETWEEN = b"\xff\xfe\xff"  # Never part of UTF-8.


@dataclass(frozen=True, kw_only=True)
class AlignedLines(Format):
    def scanner(self) -> Scanner:
        return scan_lines

    def records(self, chunk: bytes, last: bool) -> Parsed:
        for number, line in enumerate(io.BytesIO(chunk)):
            record = {}
            for side, text in zip(("source", "target"), line.split(_BETWEEN, 1), strict=True):
                try:
                    record[side] = without_ending(text).removeprefix(codecs.BOM_UTF8).decode()
                except UnicodeDecodeError as error:
                    yield number, BadRecord(f"in the {side}: {not_utf8(error).problem}")
                    break
            else:
                yield number, record


def align(sides: list[ByteStream], names: list[str], longest_line: int) -> ByteStream:
    readers = [_lines(blocks, name, longest_line) for blocks, name in zip(sides, names, strict=True)]
    waiting: list[list[bytes]] = [[], []]
    paired = 0
    while True:
        waiting = [lines or next(reader, []) for lines, reader in zip(waiting, readers, strict=True)]
        if not (count := min(map(len, waiting))):
            break
        yield b"\n".join(map(_BETWEEN.join, zip(*waiting, strict=False))) + b"\n"
        waiting, paired = [lines[count:] for lines in waiting], paired + count
    totals = [paired + len(lines) + sum(map(len, reader)) for lines, reader in zip(waiting, readers, strict=True)]
    if totals[0] != totals[1]:
        raise InputError(
            f"expected as many lines on both sides, but {names[0]} has {counted(totals[0], 'line')} and "
            f"{names[1]} has {totals[1]:,}. Every line counts, blank ones too."
        )


def _lines(blocks: ByteStream, name: str, longest_line: int) -> Iterator[list[bytes]]:
    """Non-empty lists of lines."""
    rest, count = bytearray(), 0
    for block in chain(blocks, [None]):
        if block is None:
            lines = [bytes(rest)] if rest.removeprefix(codecs.BOM_UTF8) else []
        elif b"\n" in block:
            *lines, last = (bytes(rest) + block).split(b"\n")
            rest = bytearray(last)
        else:
            rest += block
            if len(rest) > longest_line:
                problem = f"expected a line of {size_text(longest_line)} at most, got more"
                raise InputError(f"{name}, line {count + 1}: {problem}.")
            continue
        if lines:
            if not count:
                lines[0] = lines[0].removeprefix(codecs.BOM_UTF8)
            count += len(lines)
            yield lines
