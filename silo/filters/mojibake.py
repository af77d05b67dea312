"""The filter that mends text which was decoded with the wrong encoding."""

import re
from collections import Counter
from dataclasses import dataclass

from silo.filters.base import Filter
from silo.filters.compiled import native
from silo.filters.verdict import Judge, Shared, TextBatch, Verdict
from silo.phrases import MIB

_STRETCH = re.compile(r".{1,20000}(?:$|(?<=[ -~]{2})(?=[ -~]))|.{1,20000}", re.DOTALL)
"""A long line is mended in stretches, which end inside ASCII where they can."""
_SOUND = re.compile(r"((?<=[A-Z])Ã(?:[”»’›…](?![^\W\d])|\xa0)|(?<![^ -@\t\xa0])(?:Å[²³]|Ø[¼½¾])(?![^ -@\s]))")
"""Right text that ftfy takes for mojibake: Portuguese capitals before a mark, square ångströms, a diameter."""


@dataclass(frozen=True, kw_only=True)
class Mojibake(Filter):
    """Mends text that was decoded wrongly, such as cafÃ© for café, with ftfy. It restyles nothing."""

    name = "mojibake"
    rewrites = True
    memory_bytes = 8 * MIB

    def __post_init__(self) -> None:
        super().__post_init__()
        native()

    def start(self, shared: Shared) -> Judge:
        import ftfy

        from silo.filters.lines import with_lines_rewritten

        def judge(batch: TextBatch) -> Verdict:
            changes: Counter[str] = Counter()

            def mended(line: str) -> str:
                pieces = _SOUND.split(line)
                pieces[::2] = ("".join(map(ftfy.fix_encoding, _STRETCH.findall(piece))) for piece in pieces[::2])
                new = "".join(pieces)
                changes["mojibake_lines"] += new != line
                return new

            found = native().lines_with_mojibake(batch.texts.data, batch.texts.bounds)
            return Verdict(texts=with_lines_rewritten(batch.texts, found, mended), changes=changes)

        return judge
