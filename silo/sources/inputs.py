"""An input, which is a stream of UTF-8 bytes in a known format, and the kinds of file."""

import re
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterable, Iterator
from dataclasses import replace
from functools import cached_property, lru_cache
from typing import Any

from silo.files.paths import each_file, file_blocks, file_stamp, likeness_of, location_of
from silo.phrases import MIB
from silo.sources.base import ByteStream, Expectation, Format, peek
from silo.sources.beginning import HEAD_BYTES
from silo.sources.declared import Declared
from silo.sources.detect import Detected, detect
from silo.sources.layouts import file_fields, partition_fields
from silo.sources.options import ReadOptions
from silo.sources.row_layout import RowLayout
from silo.sources.streams import Conversion, Decoding

SMALL_STREAM_BYTES = 2 * MIB
USUAL_COMPRESSION = 4


class Input(ABC):
    name: str
    """As the user gave it."""
    location: str
    """The same from any working directory."""
    while_waiting: Callable[[], None] = staticmethod(lambda: None)
    """Called while a pipe is silent. It may raise."""
    counts_rows = False
    """Whether offsets in it count rows, and not decoded bytes. It then has a `row_layout`."""

    @property
    def row_layout(self) -> RowLayout:
        raise NotImplementedError

    @property
    def declared(self) -> Declared:
        return Declared()

    @property
    def path_fields(self) -> dict[str, str | None]:
        return {}

    @property
    @abstractmethod
    def format(self) -> Format: ...

    @abstractmethod
    def blocks(self, *, drop_cache: bool = False) -> ByteStream:
        """Yields the decoded bytes, from the start."""

    @abstractmethod
    def estimated_size(self) -> int | None: ...

    def head(self, size: int) -> tuple[bytes, bool]:
        """Gives the first decoded bytes, and whether they are all."""
        return peek(self.blocks(), size)[:2]

    def stamp(self) -> str:
        """Changes whenever the content may have. Empty where only reading can tell."""
        return ""

    def likeness(self) -> str:
        """Tells inputs apart cheaply, to follow one that moved. It never proves the content equal."""
        return ""

    @property
    def decoding(self) -> Decoding | None:
        """How a worker can read the file at `location` itself; None if only the parent can."""
        return None

    @property
    def reader_bytes(self) -> int:
        return 0

    def stored_size(self) -> int | None:
        """Gives the size that progress counts up to."""
        return None

    def stored_position(self, offset: int) -> int:
        """Gives how far `blocks` has come towards `stored_size` when it has given `offset` bytes."""
        return offset


def stamps_of(inputs: Iterable[Input]) -> Iterator[str]:
    return each_file(lambda source: source.stamp(), inputs, lambda source: source.location)


class File(Input):
    def __init__(self, name: str, options: ReadOptions, wanted: Expectation, path: str | None = None) -> None:
        """Takes the file that `name` stands for. Its bytes are read from `path`, if they are kept elsewhere."""
        self.name, self.location = name, location_of(path or name)
        self._options, self._wanted = options, wanted
        self._first_stamp = self.stamp()
        self.size = int(self._first_stamp.split(":")[0])
        self._estimate: int | None = None

    def stamp(self) -> str:
        return file_stamp(self.location)

    @abstractmethod
    def _own_format(self) -> Format: ...

    @cached_property
    def format(self) -> Format:
        name = self.name.encode(errors="backslashreplace").decode()
        return with_path_fields(self, self._own_format(), name, self._wanted)

    @property
    def path_fields(self) -> dict[str, str | None]:
        return dict(self.format.path_fields)

    def _size_or_guess(self, stored: int, guess: int) -> int:
        """Estimates the decoded size.

        A small file may expand to any size, so it is read far enough to tell whether it is small.
        """
        if self._estimate is None:
            head, whole = self.head(SMALL_STREAM_BYTES) if stored < SMALL_STREAM_BYTES else (b"", False)
            self._estimate = len(head) if whole else max(2 * len(head), guess)
        return self._estimate

    def likeness(self) -> str:
        return likeness_of(self.location, self._first_stamp)


def with_path_fields(
    source: Input, format: Format, name: str, wanted: Expectation, is_in_archive: bool = False
) -> Format:
    """Gives a file's format with the fields that its records take from its `name`."""
    partitions = partition_fields(name).items()
    fields = {key: value for key, value in partitions if wanted.open_ended or wanted.keeps_all or key in wanted.names}
    if fields and format.file_names == "never":
        # A field that records have themselves is no partition, whatever a folder above is called.
        head = source.head(HEAD_BYTES)[0].decode(errors="replace")
        own = source.declared.columns or re.findall(r'"([^"\\]+)"\s*:', head)
        fields = {key: value for key, value in fields.items() if key not in own}
    if format.file_names != "never":
        gets_both = format.file_names == "always" and (wanted.open_ended or wanted.keeps_all)
        named = (*wanted.explicit, *wanted.optional)
        fields |= {key: value for key, value in file_fields(name, is_in_archive).items() if gets_both or key in named}
    return replace(format, path_fields=tuple(fields.items())) if fields else format


@lru_cache(16)
def _shared(value: Any) -> Any:
    """Most files of a folder are read alike, and a page of them is smaller and quicker if they say so once."""
    return value


class TextFile(File):
    @cached_property
    def _detected(self) -> Detected:
        found = detect(file_blocks(self.location), self.name, self._options, self._wanted)[0]
        return Detected(_shared(found.decoding), _shared(found.format), found.size)

    def _own_format(self) -> Format:
        return self._detected.format

    @property
    def decoding(self) -> Decoding:
        return self._detected.decoding

    @property
    def reader_bytes(self) -> int:
        # A window takes memory only as it fills.
        return min(self.decoding.window, self._detected.size or self.decoding.window)

    def blocks(self, *, drop_cache: bool = False) -> ByteStream:
        return self.decoding.apply(self._counted(file_blocks(self.location, drop_cache=drop_cache)), self.name)

    def _counted(self, blocks: ByteStream) -> ByteStream:
        self._read = 0
        for block in blocks:
            self._read += len(block)
            yield block

    def stored_size(self) -> int:
        return self.size

    def stored_position(self, offset: int) -> int:
        return offset if self.decoding == Decoding() else self._read

    def estimated_size(self) -> int:
        if self._detected.size is not None or not self.decoding.compression:
            return self._detected.size or self.size
        return self._size_or_guess(self.size, self.size * USUAL_COMPRESSION)


class ConvertedFile(File):
    """A file that its reader opens by its path and turns into lines, such as a table or an archive."""

    def __init__(
        self, name: str, kind: str, options: ReadOptions, wanted: Expectation, path: str | None = None
    ) -> None:
        super().__init__(name, options, wanted, path)
        self._kind = kind

    @abstractmethod
    def _conversion(self) -> Conversion:
        """Gives the function from its path to the lines that its format reads."""

    @property
    def decoding(self) -> Decoding:
        return Decoding(of_path=self._conversion())

    def blocks(self, *, drop_cache: bool = False) -> ByteStream:
        return self.decoding.read(self.location, self.name)

    def estimated_size(self) -> int:
        return self._size_or_guess(self.size, self.size * USUAL_COMPRESSION)
