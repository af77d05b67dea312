"""Batches for causal language models: a row a sequence, or packed."""

from dataclasses import dataclass

import numpy as np

from silo.encode.ragged import Array, offsets_of
from silo.errors import OptionError
from silo.load.collate import Arrays, Collation, Collator
from silo.load.table import Fetched, Table
from silo.store.manifest import NO_LABEL, Shard
from silo.store.reader import Block


@dataclass(frozen=True)
class Causal(Collator):
    """`labels` are the ids themselves, unshifted, with -100 in the padding.

    With `pack`, rows are joined into sequences of that many tokens, and `batch_size` counts those.
    With `eos`, each record ends with the end-of-text token, once.
    """

    pack: int | None = None
    eos: bool = True

    def __post_init__(self) -> None:
        if self.pack is not None:
            self._check_count("pack", 2)

    def bind(self, table: Table, multiple: int) -> "CausalCollation":
        self._require(table, "input_ids", "one sequence in each row")
        if self.pack and self.pack % multiple:
            raise OptionError(
                f"Causal: expected pack to be a multiple of pad_to_multiple_of={multiple}, got {self.pack}"
            )
        return CausalCollation(table, multiple, self)


class CausalCollation(Collation):
    def __init__(self, table: Table, multiple: int, options: Causal) -> None:
        super().__init__(table, multiple)
        self.pack = options.pack
        self._pad = self.pad_id("input_ids")
        facts, stored = table.tokenizer("input_ids"), table.lengths("input_ids")
        self._eos = np.array([self.special_id("eos", "Causal(eos=True)") if options.eos else 0], facts.dtype)
        self._lacks_eos = np.zeros(len(table), bool)
        if options.eos and facts.single.suffix[-1:] != (self._eos[0],):
            has_eos = table.measure(
                "ends with eos", self._ends_with_eos, bool, lambda shard: shard.counts.ends_with_eos
            )
            self._lacks_eos = table.ends_record() & ~has_eos
            if not self.pack:
                self._lacks_eos &= stored != facts.model_max_length  # One more would not fit the model.
        self.lengths = stored + self._lacks_eos

    def _ends_with_eos(self, shard: Shard, block: Block) -> Array:
        if not shard.counts.ends_with_eos:
            return np.zeros(len(block), bool)
        ids = block.ragged("input_ids")
        found: Array = ids.values[ids.offsets[1:] - 1] == self._eos[0]
        return found

    def sizes(self) -> list[Array]:
        return [np.maximum(2, self.lengths)]

    def targets(self) -> Array:
        return self.lengths - 1

    def _rows(self, fetched: Fetched) -> list[Array]:
        rows = zip(fetched.lists("input_ids"), self._lacks_eos[fetched.rows].tolist(), strict=True)
        return [np.concatenate((ids, self._eos)) if lacks_eos else ids for ids, lacks_eos in rows]

    def collate(self, fetched: Fetched, key: int) -> Arrays:
        arrays = self.pad_ids(self._rows(fetched), "input_ids")
        if arrays["input_ids"].shape[1] == 1:  # Shifted, a single column leaves no place for a target.
            arrays = {
                name: np.hstack([arrays[name], np.full_like(arrays[name], fill)])
                for name, fill in zip(arrays, (self._pad, 0), strict=True)
            }
        arrays["labels"] = np.where(arrays["attention_mask"], arrays["input_ids"], NO_LABEL)
        return arrays

    def packed_targets(self, rows: Array, skip: int, tokens: int) -> int:
        return tokens - len(self._document_starts(rows, skip, tokens))

    def collate_packed(self, fetched: Fetched, skip: int, tokens: int) -> Arrays:
        """`tokens` tokens of the rows laid end to end, after the first `skip`."""
        assert self.pack is not None
        rows = fetched.lists("input_ids")
        pieces = [
            part
            for ids, lacks in zip(rows, self._lacks_eos[fetched.rows], strict=True)
            for part in (ids, self._eos[: int(lacks)])
        ]
        # Cut before joining: a row may be many batches long.
        pieces[:2] = pieces[0][skip : skip + tokens], pieces[1]
        places = np.arange(-(-tokens // self.pack) * self.pack)
        is_token = places < tokens
        ids = np.full(len(places), self._pad, np.int64)
        ids[:tokens] = np.concatenate([piece[:tokens] for piece in pieces])[:tokens]
        is_start = np.zeros(len(places), bool)
        is_start[self._document_starts(fetched.rows, skip, tokens)] = True
        # A document's first token does not follow from the one before it.
        has_label = is_token & ~(is_start & (places % self.pack > 0))
        arrays = {
            "input_ids": ids,
            "attention_mask": is_token.astype(np.int64),
            "position_ids": (places - np.maximum.accumulate(places * is_start)) * is_token,
            "labels": np.where(has_label, ids, NO_LABEL),
        }
        documents = np.where(is_token.reshape(-1, self.pack), is_start.reshape(-1, self.pack).cumsum(axis=1) - 1, -1)
        return {name: array.reshape(-1, self.pack) for name, array in arrays.items()} | {"documents": documents}

    def _document_starts(self, rows: Array, skip: int, tokens: int) -> Array:
        """Where a row or a sequence starts among a batch's tokens."""
        return np.union1d(offsets_of(self.lengths[rows])[1:-1] - skip, np.arange(0, tokens, self.pack))
