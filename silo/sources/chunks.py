"""Cuts a stream into chunks of whole records, without holding a record that is too large."""

from collections.abc import Callable, Iterator
from typing import NamedTuple

from silo.loops import count_lines
from silo.phrases import flag, size_text
from silo.sources.base import BadRecord, ByteStream, Format
from silo.sources.weight import Weight


class Chunk(NamedTuple):
    data: bytes | None
    """None for one record that was too large to hold."""
    size: int
    line: int
    """The line feeds before it in the stream."""
    last: bool
    weight: Weight | None = None
    """Of a record that was too large to hold."""


class Chunker:
    def __init__(
        self, format: Format, chunk_bytes: Callable[[], int], can_hold: Callable[[int], bool], give_up_bytes: int
    ) -> None:
        """`can_hold` is asked as a record outgrows a chunk. One beyond `give_up_bytes` ends the stream."""
        self._scan = format.scanner()
        self._chunk_bytes, self._can_hold, self._give_up_bytes = chunk_bytes, can_hold, give_up_bytes
        self.lines = 0

    def chunks(self, blocks: ByteStream, skip: int, is_last: bool) -> Iterator[Chunk]:
        """Groups a stream's blocks into chunks of whole records.

        `skip` bytes come before the first record. `is_last` says that the input ends with this stream.
        """
        whole: list[bytes] = []  # complete records
        begun: list[bytes] = []  # the start of the next one
        whole_size = begun_size = begun_lines = 0
        holding, weight = True, Weight()
        for block in self._pieces(blocks, skip):
            ends = self._scan(block)
            first, last = ends or (len(block), len(block))
            if begun_size + first > self._chunk_bytes() or not holding:
                # A large record goes alone.
                if whole:
                    yield self._chunk(whole)
                    whole_size = 0
                begun_size += first
                begun_lines += block.count(b"\n", 0, first)
                holding = holding and self._can_hold(begun_size)
                begun.append(block[:first])
                while begun and not holding:
                    weight.add(begun.pop(0))
                if not ends and begun_size <= self._give_up_bytes:
                    continue
                yield self._chunk(begun) if holding else self._unheld(weight, begun_lines, not ends)
                if not ends:
                    return
                block, last, begun_size, begun_lines, holding = block[first:], last - first, 0, 0, True
                weight = Weight()
            if ends:
                whole += [*begun, block[:last]]
                whole_size += begun_size + last
                begun, begun_size, begun_lines, block = [], 0, 0, block[last:]
            begun.append(block)
            begun_size += len(block)
            begun_lines += count_lines(block)
            if whole_size >= self._chunk_bytes():
                yield self._chunk(whole)
                whole_size = 0
        if not holding:
            yield self._unheld(weight, begun_lines, is_last)
        elif is_last or whole_size + begun_size:
            whole += begun
            begun.clear()
            yield self._chunk(whole, is_last)

    def _pieces(self, blocks: ByteStream, skip: int) -> ByteStream:
        """Blocks so small that a record wholly inside one is neither too large for a chunk nor past the limit."""
        for block in blocks:
            if skip:
                self.lines += block.count(b"\n", 0, skip)
                block, skip = block[skip:], max(0, skip - len(block))
            step = self._chunk_bytes()
            for start in range(0, len(block), step):
                yield block[start : start + step]

    def _chunk(self, blocks: list[bytes], last: bool = False) -> Chunk:
        data = b"".join(blocks)
        blocks.clear()
        chunk = Chunk(data, len(data), self.lines, last)
        self.lines += count_lines(data)
        return chunk

    def _unheld(self, weight: Weight, lines: int, last: bool) -> Chunk:
        self.lines += lines
        return Chunk(None, weight.size, self.lines - lines, last, weight)


def too_large(limit: int, fatal: bool = False) -> BadRecord:
    return BadRecord(
        f"expected a record of {size_text(limit)} at most, got a larger one. If it really is one record, and not "
        f"a quote left open or lines without line feeds, raise {flag('max_record_bytes')}",
        fatal=fatal,
    )
