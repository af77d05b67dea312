"""Walks an input's decoded bytes, and knows whether it stands between two records."""

from collections.abc import Callable

from silo.sources.base import ByteStream, Format

Sink = Callable[[bytes], object]


def discard(block: bytes) -> None:
    """Takes a block and keeps nothing."""


class Cursor:
    def __init__(self, blocks: ByteStream, format: Format, offset: int = 0) -> None:
        """`blocks` start at `offset`: between two records, or anywhere if the format's scanner allows it."""
        self._blocks, self._format = blocks, format
        self._scan = format.scanner()
        self._ahead = b""
        self.offset = self._last_boundary = offset

    @property
    def at_boundary(self) -> bool:
        return self.offset == self._last_boundary

    @property
    def at_end(self) -> bool:
        while not self._ahead:
            if (block := next(self._blocks, None)) is None:
                return True
            self._ahead = block
        return False

    def advance_to(self, target: int, sink: Sink, give_up_bytes: int) -> bool:
        """Stops sooner at the end of the input. False if it gave up in a record of over `give_up_bytes`."""
        while self.offset < target and not self.at_end:
            in_header = self.offset < self._format.start
            size = (min(target, self._format.start) if in_header else target) - self.offset
            block, self._ahead = self._ahead[:size], self._ahead[size:]
            if not in_header and (ends := self._scan(block)):
                self._last_boundary = self.offset + ends[1]
            self._pass(block, sink)
            if self._is_lost(give_up_bytes):
                return False
        return True

    def advance_to_boundary(self, sink: Sink, give_up_bytes: int) -> bool:
        """Moves to the end of the next record, or of the input. False if it gave up."""
        self.advance_to(self._format.start, sink, give_up_bytes)
        while not self.at_end:
            ends = self._scan(self._ahead)
            size = ends[0] if ends else len(self._ahead)
            block, self._ahead = self._ahead[:size], self._ahead[size:]
            self._pass(block, sink)
            if ends:
                self._scan, self._last_boundary = self._format.scanner(), self.offset
                break
            if self._is_lost(give_up_bytes):
                return False
        return True

    def _pass(self, block: bytes, sink: Sink) -> None:
        sink(block)
        self.offset += len(block)

    def _is_lost(self, give_up_bytes: int) -> bool:
        return self.offset - max(self._last_boundary, self._format.start) > give_up_bytes
