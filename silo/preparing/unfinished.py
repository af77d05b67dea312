"""What of the inputs is left to do, who is to read it, and what that costs."""

import math
from collections import Counter
from itertools import islice
from typing import Literal

from silo.encode.tokenizer import Tokenizer
from silo.files.paged import Paged
from silo.files.paths import client_bytes
from silo.filters.chain import Loaded
from silo.phrases import GIB
from silo.preparing.gaps import WHOLE, Gap, Gaps
from silo.preparing.resolve import ResolvedRequest
from silo.resources.planner import Costs
from silo.sources.inputs import Input
from silo.sources.streams import Decoding

_Reader = Literal["workers", "parent", "either"]
_PLAIN = Decoding()
_INPUTS_TO_TRY = 4


class UnfinishedInputs:
    def __init__(self, resolved: ResolvedRequest, left: Gaps, cpus: float, on_cluster: bool) -> None:
        self._resolved, self._on_cluster = resolved, on_cluster
        self.gaps = Paged(left)
        """The number and the gaps of each input that has any."""
        self._decoded_bytes: int | None = 0
        self._stored_bytes: int | None = 0
        self._is_stored_as_decoded = True
        self._parser_bytes = 0
        self._reader_bytes: dict[_Reader, int] = {}
        readers: Counter[_Reader] = Counter()
        for number, gaps in self.gaps:
            readers[reader := self._reader_of(source := resolved.inputs[number], gaps)] += 1
            self._reader_bytes[reader] = max(self._reader_bytes.get(reader, 0), source.reader_bytes)
            self._parser_bytes = max(self._parser_bytes, source.format.memory_bytes)
            self._add_size(source, gaps, is_stream=reader != "workers")
        # Workers decode whole files themselves where there are enough of them to go round.
        are_enough = readers["either"] >= (4 if on_cluster else max(4, min(16, 2 * cpus)))
        self._staged = readers.keys() & ({"parent"} if are_enough else {"parent", "either"})

    def is_staged(self, source: Input, gaps: list[Gap]) -> bool:
        """Tells whether the parent reads it."""
        return bool(self._staged) and self._reader_of(source, gaps) in self._staged

    def costs(self, out: str, tokenizers: list[Tokenizer], filters: list[Loaded]) -> Costs:
        resolved, tokenizers = self._resolved, tokenizers if self.gaps else []
        client = client_bytes([out]) or client_bytes(info.location for info in resolved.provenance.inputs)
        in_parent, in_workers = (
            max(map(self._reader_bytes.__getitem__, readers), default=0)
            for readers in (self._staged, self._reader_bytes.keys() - self._staged)
        )
        tables = sum(each.compiled.tables.size for each in tokenizers if each.compiled)
        tables += sum(shared.size for _, shared in filters if shared)
        return Costs(
            input_bytes=self._decoded_bytes,
            tokenizer_bytes=sum(each.spec.footprint for each in tokenizers if not each.compiled),
            shared_bytes=sum(len(each.content) for each in tokenizers) + tables,
            staged=bool(self._staged),
            parent_reader_bytes=in_parent,
            worker_reader_bytes=in_workers + self._parser_bytes,
            parent_library_bytes=client,
            worker_library_bytes=client + sum(kind.memory_bytes for kind, _ in filters),
            isolate=resolved.provenance.recipe.transform is not None,
        )

    def some_read_by_workers(self) -> dict[str, str]:
        """Gives the stamps of a few of the files that workers open themselves."""
        inputs, stamps = self._resolved.inputs, self._resolved.stamps
        numbers = Paged(number for number, gaps in self.gaps if not self.is_staged(inputs[number], gaps))
        tried = islice(numbers, 0, None, max(1, math.ceil(len(numbers) / _INPUTS_TO_TRY)))
        return {inputs[number].location: stamps[number] for number in tried}

    def stored_bytes(self) -> int | None:
        return self._decoded_bytes if self._stored_bytes and self._is_stored_as_decoded else self._stored_bytes

    def _reader_of(self, source: Input, gaps: list[Gap]) -> _Reader:
        """Decides who reads an input.

        A file that a worker decodes becomes one shard, so a very large one is rather left to the parent.
        """
        if (decoding := source.decoding) == _PLAIN or source.counts_rows:
            return "workers"
        is_whole = decoding and gaps == WHOLE
        return "either" if is_whole and (self._on_cluster or (source.estimated_size() or 0) <= 2 * GIB) else "parent"

    def _add_size(self, source: Input, gaps: list[Gap], is_stream: bool) -> None:
        stored = source.stored_size()
        self._stored_bytes = None if stored is None or self._stored_bytes is None else self._stored_bytes + stored
        if self._decoded_bytes is None or (size := source.estimated_size()) is None:
            self._decoded_bytes, self._is_stored_as_decoded = None, False
            return
        self._is_stored_as_decoded &= stored == size
        if source.counts_rows and gaps != WHOLE:
            before = source.row_layout.bytes_before
            self._decoded_bytes += sum(before(end) - before(start) for start, end in gaps)
            return
        # The size of a stream is a guess, and must not make what is left of it look small.
        is_guess = is_stream or stored != size
        self._decoded_bytes += size if is_guess else sum((end or size) - start for start, end in gaps)
