"""A compiled tokenizer: a small program, which each worker is sent, and flat tables, which all of them map."""

import mmap
import os
import tempfile
from collections.abc import Sequence
from itertools import accumulate, pairwise
from pathlib import Path
from typing import IO, Any, Literal, NamedTuple


class Model(NamedTuple):
    kind: Literal["wordpiece", "bpe", "unigram"]
    unknown_id: int
    """The id of the unknown token, or -1 if there is none."""
    unknown_score: float = 0
    continuation: str = ""
    longest_word: int = 0
    byte_level: bool = False
    byte_fallback: bool = False
    fuses_unknown: bool = False
    whole_words_first: bool = False


class Normalizer(NamedTuple):
    kind: str
    """The name of the step, as native/normalize.c knows it."""
    pattern: bytes = b""
    content: str = ""


class PreTokenizer(NamedTuple):
    kind: str
    """The name of the splitter, as native/split.c knows it."""
    most_digits: int = 0
    keeps_gaps: bool = True
    """Whether what lies between matches is a piece too."""


class Token(NamedTuple):
    """An added token, spelled as it is looked for."""

    text: str
    id: int
    single_word: bool
    lstrip: bool
    rstrip: bool
    special: bool


Prefix = Literal["none", "first", "segments", "pieces"]
"""What is made to start with a space: the input, each stretch between added tokens, or each piece."""


class Program(NamedTuple):
    """The steps of a compiled tokenizer. native/module.c reads these tuples by position."""

    model: Model
    normalizers: list[Normalizer]
    splitters: list[PreTokenizer]
    metaspace: str
    prefix: Prefix
    cut_rule: bytes
    trim: Literal["none", "spaces", "spaces_but_prefix"]
    raw_tokens: list[Token]
    normalized_tokens: list[Token]


class Tables:
    """The flat tables of a compiled tokenizer. They are in memory, or in an unnamed file that a worker inherits."""

    def __init__(self, parts: Sequence[Any]) -> None:
        self._parts = list(parts)
        self._bounds = list(accumulate(map(len, parts), initial=0))
        self.descriptor: int | None = None

    @property
    def size(self) -> int:
        return self._bounds[-1]

    def parts(self) -> list[Any]:
        if self.descriptor is None:
            return self._parts
        whole = memoryview(mmap.mmap(self.descriptor, self.size, prot=mmap.PROT_READ))
        return [whole[start:end] for start, end in pairwise(self._bounds)]

    def move_to_file(self, scratch: Path) -> IO[bytes]:
        """Moves the tables to an unnamed file, which the caller closes.

        It is in memory if possible, but never in /dev/shm.
        """
        try:
            file: IO[bytes] = open(os.memfd_create("silo-tables"), "wb")  # noqa: SIM115
        except (AttributeError, OSError):
            file = tempfile.TemporaryFile(dir=scratch)  # noqa: SIM115
        while self._parts:
            file.write(self._parts.pop(0))
        file.flush()
        self.descriptor = file.fileno()
        return file

    def for_ray(self) -> "Tables":
        """Gives the tables as NumPy arrays, of which Ray keeps one copy on each node for its workers to map."""
        import numpy as np

        return Tables([np.frombuffer(part, np.uint8) for part in self._parts])


class Compiled(NamedTuple):
    program: Program
    tables: Tables
