"""The filter that removes the later copies of lines. `preparing/repeats/` finds which lines those are."""

import re
import string
from collections.abc import Callable
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from silo.arrays import Array, Segments, join
from silo.dataset.contents.folding import hashes_between
from silo.errors import InputError
from silo.filters.base import Filter, Judging, Pass, Site
from silo.filters.verdict import Shared, TextBatch, Verdict
from silo.options import Positive, option
from silo.texts import PADDING, Texts

_CODE_START = re.compile(r"[#@<]|/[/*]|```|(?:from \S+ )?import |(?:return|raise|assert|yield) |[\w.]+ *[-+|:]?= ")
_BESIDE_CODE = re.compile(r"^[ \t]|[(){}\[\]=#\"\\]|//|\*/|'{3}")
"""Indentation, brackets, and the marks of comments and strings. They show code only in a text that has some."""
_CODE_ENDS = tuple("{}()[];:,\\")
_BLOCK_MARKS = np.isin(np.arange(256), list(b"{};(["))
"""The bytes that end lines of code, and hardly any others."""
_PROSE_STARTS = np.isin(np.arange(256), list((string.ascii_uppercase + string.digits).encode()))
_PROSE_ENDS = np.isin(np.arange(256), list((string.ascii_letters + string.digits + '.!?"').encode()))
_CODE_SHARE = 0.02
"""A text has code if this share of its lines end with one of the block marks, or open an indented block."""
_SPEECH_STARTS = tuple("\"'“”‘„‚«»‹「『—―–")
_WIDE = re.compile("[\u1100-\u11ff\u2e80-\ud7ff\uf900-\ufaff\U00020000-\U0003ffff]")
"""Chinese, Japanese and Korean characters, each of which says as much as two letters or more."""
_BYTES_A_LINE = 96
"""The memory that finding and choosing lines takes for each."""


@dataclass(frozen=True, kw_only=True)
class RepeatedLines(Filter):
    """Remove each line that stands earlier anywhere in the input. It reads the input twice."""

    name = "repeated-lines"
    example = "min_chars=20"
    rewrites = True
    looks_back = True

    min_chars: Positive = option(40, "Shorter lines stay. A Chinese, Japanese or Korean character counts as two.")
    spare_code: bool = option(True, "Lines stay that look like code. In a text that has code, only plain prose goes.")
    spare_dialogue: bool = option(True, "Lines stay that start with a quotation mark or a dash.")

    def may_go(self, line: str, is_among_code: bool) -> bool:
        """Tells whether a line is removed if it is a copy."""
        text = line.strip()
        if len(text) < self.min_chars and len(text) + len(_WIDE.findall(text)) < self.min_chars:
            return False
        if self.spare_dialogue and text.startswith(_SPEECH_STARTS):
            return False
        if not self.spare_code:
            return True
        if is_among_code and _BESIDE_CODE.search(line):
            return False
        return not (text.endswith(_CODE_ENDS) or _CODE_START.match(text))

    def as_pass(self, shared: Shared, site: Site) -> Pass:
        return _Removing(self, site)


@dataclass(frozen=True, kw_only=True)
class LineHashes(RepeatedLines):
    """What stands in the filter's place during the first reading."""

    def as_pass(self, shared: Shared, site: Site) -> Pass:
        return Hashing(self, site)


class _Lines(NamedTuple):
    """The lines of some texts. Both readings number the `long` ones alike, in the order in which they come."""

    starts: Array
    ends: Array
    """Before the line feed, if there is one."""
    long: Array
    """The places of those that have enough bytes to be removed."""

    @classmethod
    def of(cls, batch: TextBatch, least: int) -> "_Lines":
        bounds = np.asarray(batch.texts.bounds)
        is_feed = np.frombuffer(batch.texts.data, np.uint8)[bounds[0] : bounds[-1]] == ord("\n")
        needed = _BYTES_A_LINE * int(np.count_nonzero(is_feed))
        batch.checkpoint(needed if needed > 2**23 else 0)
        feeds = bounds[0] + np.flatnonzero(is_feed)
        starts, ends = np.sort(np.append(bounds[:-1], feeds + 1)), np.sort(np.append(feeds, bounds[1:]))
        return cls(starts, ends, np.flatnonzero(ends - starts >= least))

    @property
    def owners(self) -> Array:
        """The text that each line is in. No line feed stands between one text's last line and the next one's first."""
        return np.append(0, (self.starts[1:] == self.ends[:-1]).cumsum())

    def are_among_code(self, texts: Texts) -> Array:
        """Tells for each line whether its text has code in it."""
        data, owners = np.frombuffer(texts.data, np.uint8), self.owners
        ends = self.ends - (data[self.ends - 1] == ord("\r"))
        last, following = np.where(ends > self.starts, data[ends - 1], 0), data[self.ends + 1]
        is_followed = np.diff(owners, append=-1) == 0
        opens_block = (last == ord(":")) & is_followed & ((following == ord(" ")) | (following == ord("\t")))
        return (np.bincount(owners, _BLOCK_MARKS[last] | opens_block) >= _CODE_SHARE * np.bincount(owners))[owners]

    def are_plain_prose(self, texts: Texts, places: Array, least: int) -> Array:
        """Tells which of some lines may surely go, which spares most of them a closer look in Python."""
        data, starts, ends = np.frombuffer(texts.data, np.uint8), self.starts[places], self.ends[places]
        low, high = texts.bounds[0], texts.bounds[-1]

        def count_of(is_marked: Array) -> Array:
            marked = low + np.flatnonzero(is_marked)
            return marked.searchsorted(ends) - marked.searchsorted(starts)

        characters = ends - starts - count_of(data[low:high].view(np.int8) < -64)  # Those bytes continue a character.
        is_like_prose = _PROSE_STARTS[data[starts]] & _PROSE_ENDS[data[ends - 1]]
        return is_like_prose & (characters >= least) & (count_of(data[low:high] == ord("=")) == 0)

    def contents(self, texts: Texts, places: Array) -> list[bytes]:
        starts, ends = self.bounds_of(texts, places)
        return list(map(texts.data.__getitem__, map(slice, starts.tolist(), ends.tolist())))

    def bounds_of(self, texts: Texts, places: Array) -> tuple[Array, Array]:
        """Gives the starts and the ends of some lines, without a carriage return at their end."""
        ends = self.ends[places]
        return self.starts[places], ends - (np.frombuffer(texts.data, np.uint8)[ends - 1] == ord("\r"))

    def without(self, texts: Texts, places: Array) -> Texts:
        """Gives the texts without some of their lines."""
        data, staying = np.frombuffer(texts.data, np.uint8), np.delete(np.arange(len(self.starts)), places)
        owners = self.owners[staying]
        is_followed = np.diff(owners, append=-1) == 0
        lengths = self.ends[staying] - self.starts[staying] + is_followed
        joined = join([Segments(data, self.starts[staying], lengths)], np.uint8)
        bounds = joined.offsets[owners.searchsorted(np.arange(len(texts) + 1))]
        return Texts(b"".join([joined.values.data, PADDING]), bounds)


class Hashing(Judging):
    """Writes 16 bytes for each long line."""

    write: Callable[[bytes], object]

    def __init__(self, kind: RepeatedLines, site: Site) -> None:
        super().__init__(kind, self._hash, site)
        self._least = kind.min_chars
        self.counts: list[int] = []
        """The long lines of each part so far."""

    def begin_part(self, repeats: bytes) -> None:
        self.counts.append(0)

    def _hash(self, batch: TextBatch) -> Verdict:
        lines = _Lines.of(batch, self._least)
        data, (starts, ends) = batch.texts.data, lines.bounds_of(batch.texts, lines.long)
        # The second hash leaves out the first byte, so two lines that meet by chance in one do not in the other.
        both = hashes_between(data, starts, ends), hashes_between(data, np.minimum(starts + 1, ends), ends)
        self.write(np.column_stack(both).tobytes())
        self.counts[-1] += len(lines.long)
        return Verdict()


class _Removing(Judging):
    def __init__(self, kind: RepeatedLines, site: Site) -> None:
        super().__init__(kind, self._remove, site)
        self._options = kind

    def begin_part(self, repeats: bytes) -> None:
        self._is_repeat = unpacked(repeats)
        """Whether each long line that is still to come is a copy."""

    def end_part(self) -> None:
        if len(self._is_repeat):
            raise other_lines()

    def _remove(self, batch: TextBatch) -> Verdict:
        lines = _Lines.of(batch, self._options.min_chars)
        is_repeat, self._is_repeat = np.split(self._is_repeat, [len(lines.long)])
        if len(is_repeat) < len(lines.long):
            raise other_lines()
        copies = lines.long[is_repeat]
        among_code = lines.are_among_code(batch.texts)[copies]
        goes = lines.are_plain_prose(batch.texts, copies, self._options.min_chars) & ~among_code
        contents = map(bytes.decode, lines.contents(batch.texts, copies[~goes]))
        goes[~goes] = list(map(self._options.may_go, contents, among_code[~goes].tolist()))
        going = copies[goes]
        if not len(going):
            return Verdict()
        return Verdict(texts=lines.without(batch.texts, going), changes={"repeated_lines": len(going)})


def packed(is_repeat: Array) -> bytes:
    """Gives a bit for each line, and a set one that marks their end."""
    return np.packbits(np.append(is_repeat, True)).tobytes()


def unpacked(repeats: bytes) -> Array:
    bits = np.unpackbits(np.frombuffer(repeats, np.uint8)).view(bool)
    return bits[: len(bits) - 1 - int(bits[::-1].argmax())]


def other_lines() -> InputError:
    return InputError(
        "repeated-lines: the second reading gave other lines than the first. The transform and the filters before it "
        "must give the same text for a record each time."
    )
