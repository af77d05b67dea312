"""Many texts as one run of UTF-8, which is how native code takes them."""

from array import array
from collections.abc import Iterator, Sequence
from itertools import accumulate, pairwise
from typing import Any, overload

PADDING = bytes(128)
"""Native code reads this far past the last text."""


class Texts(Sequence[str]):
    def __init__(self, data: bytes, bounds: Any) -> None:
        """`bounds` is a buffer of int64. Text i lies between bounds i and i + 1 of `data`."""
        self.data, self.bounds = data, memoryview(bounds).cast("B").cast("q")

    @staticmethod
    def of(texts: Sequence[str]) -> "Texts":
        if isinstance(texts, Texts):
            return texts
        return Texts.of_encoded(list(map(str.encode, texts)))

    @staticmethod
    def of_encoded(encoded: Sequence[bytes]) -> "Texts":
        return Texts(b"".join([*encoded, PADDING]), array("q", accumulate(map(len, encoded), initial=0)))

    def __len__(self) -> int:
        return len(self.bounds) - 1

    @overload
    def __getitem__(self, index: int) -> str: ...
    @overload
    def __getitem__(self, index: slice) -> "Texts": ...
    def __getitem__(self, index: int | slice) -> "str | Texts":
        chosen = range(len(self))[index]
        if isinstance(chosen, range):
            return Texts(self.data, self.bounds[chosen.start : chosen.start + len(chosen) + 1])
        return str(memoryview(self.data)[self.bounds[chosen] : self.bounds[chosen + 1]], "utf-8")

    def __iter__(self) -> Iterator[str]:
        view = memoryview(self.data)
        return (str(view[start:end], "utf-8") for start, end in pairwise(self.bounds))

    def encoded(self, index: int) -> bytes:
        return self.data[self.bounds[index] : self.bounds[index + 1]]

    @property
    def size(self) -> int:
        """The bytes of all the texts."""
        return self.bounds[-1] - self.bounds[0]
