"""What decides the memory that a large record takes, gathered as its bytes go by."""

from dataclasses import dataclass

_STEP = 2**16
_EMOJI_MARKS = (b"\xf0", b"\xf3", b"\xf4", b"\\ud8", b"\\uD8", b"\\udb", b"\\uDB")
_OBJECT_BYTES = {b",": 40, b"{": 250, b"[": 250, b"\n": 80, b"\t": 80}


@dataclass
class Weight:
    size: int = 0
    character_bytes: int = 1
    """What a byte of it may take as a str, with the parser's copies on the way there."""
    object_bytes: int = 0
    """The memory of the objects that parsing makes, such as one for each item of a list."""
    unspaced: int = 0
    """No run of it without a space is longer."""
    _run: int = 0
    _tail: bytes = b""

    def add(self, data: bytes) -> "Weight":
        for start in range(0, len(data), _STEP):
            block = data[start : start + _STEP]
            joined, self._tail = self._tail + block, block[-3:]
            if self.character_bytes < 6 and (not block.isascii() or b"\\u" in joined):
                self.character_bytes = 6 if any(mark in joined for mark in _EMOJI_MARKS) else 3
            self.object_bytes += sum(size * block.count(mark) for mark, size in _OBJECT_BYTES.items())
            self.unspaced = max(self.unspaced, self._run + len(block))
            # A run of spaces is no better than a run without any.
            self._run = len(block) + (0 if b" " in block.strip(b" ") else self._run)
        self.size += len(data)
        return self

    @property
    def is_ascii(self) -> bool:
        return self.character_bytes == 1

    @property
    def parsed_bytes(self) -> int:
        return (self.character_bytes + 1) * self.size + self.object_bytes
