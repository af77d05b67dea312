"""Records as dedup and split compare them: all their ids in one run, without those that a template added."""

import contextlib
from collections.abc import Iterable, Iterator
from typing import NamedTuple

import numpy as np
import pyarrow as pa
from xxhash import xxh3_64_intdigest

from silo.arrays import Array, Lists, Ragged, Segments, join, rank_in_group, sum_groups
from silo.dataset.decoder import own_tokenizer
from silo.dataset.randomness import hashed
from silo.dataset.tables import StoredRows
from silo.dataset.view import View
from silo.encode.encoder import Encoder
from silo.sources.base import BadRecord
from silo.store.reader import values_of


class Records(NamedTuple):
    ids: Ragged
    """As uint32."""
    shapes: Array
    """A hash of the stored lengths, since texts that are divided differently are not equal."""
    rows: StoredRows
    bounds: Array
    """Each one's first row, and the end of the last."""

    @property
    def numbers(self) -> Array:
        return self.rows.records[self.bounds[:-1]]

    @property
    def origins(self) -> Array:
        return self.rows.origins[self.bounds[:-1]]

    def hashes(self, which: Array, seed: int = 0) -> Array:
        """Of all the ids of some of them."""
        content, offsets = self.ids.values.data, self.ids.offsets
        bounds = zip(offsets[which].tolist(), offsets[which + 1].tolist(), strict=True)
        return np.array([xxh3_64_intdigest(content[start:stop], seed) for start, stop in bounds], np.uint64)


class RecordReader(NamedTuple):
    columns: list[str]
    added_ids: list[int]
    opening: Array
    """What a chat template writes before the first message, such as a system prompt of its own."""
    has_windows: bool

    @classmethod
    def of(cls, view: View) -> "RecordReader":
        tokenizers, is_chat = view.manifest.tokenizers, bool(view.manifest.provenance.recipe.chat)
        added = {
            token for facts in tokenizers for piece in facts.single.pieces + facts.pair.pieces for token in piece.ids
        }
        if is_chat or view.options.get("source_lang"):
            added |= {*tokenizers[0].control_ids} - {tokenizers[0].special_ids["unk"]}
        opening = _chat_opening(view) if is_chat else np.empty(0, np.uint32)
        return cls(view.schema.names("ids", "id_lists"), sorted(added), opening, view.has_windows)

    def read(self, tables: Iterable[StoredRows]) -> Iterator[Records]:
        """The tables are in the stored order, and have at least `columns`."""
        for rows in _with_whole_records(tables) if self.has_windows else tables:
            sides = [_segments(values_of(rows.table[name])) for name in self.columns]
            ids = join([side.skip(side.shared_starts(self.opening)) for side in sides], np.uint32)
            bounds = np.append(np.flatnonzero(np.diff(rows.records, prepend=-1)), len(rows.records))
            windows = rank_in_group(np.diff(bounds)) * len(sides)
            shapes = sum(
                hashed(hashed(0, windows + at), side.lengths) >> np.uint64(24) for at, side in enumerate(sides)
            )
            yield Records(
                self._without_added(ids.values, ids.offsets[bounds]),
                sum_groups(np.asarray(shapes, np.int64), bounds),
                rows,
                bounds,
            )

    def _without_added(self, values: Array, offsets: Array) -> Ragged:
        if not self.added_ids:
            return Ragged(values, offsets)
        is_added = np.isin(
            values, np.array(self.added_ids, np.uint32), kind="sort" if len(self.added_ids) < 8 else "table"
        )
        return Ragged(values[~is_added], offsets - np.flatnonzero(is_added).searchsorted(offsets))


def _segments(column: object) -> Segments:
    if isinstance(column, Lists) and isinstance(column.items, Ragged):
        column = Ragged(column.items.values, column.items.offsets[column.offsets])
    assert isinstance(column, Ragged)
    return column.segments()


def _with_whole_records(tables: Iterable[StoredRows]) -> Iterator[StoredRows]:
    """A record's windows may lie in several blocks."""
    waiting: list[StoredRows] = []
    for rows in tables:
        last = int(rows.records.searchsorted(rows.records[-1]))
        if last or (waiting and waiting[0].records[0] != rows.records[0]):
            yield _joined([*waiting, StoredRows(*(part[:last] for part in rows))])
            waiting = []
        waiting.append(StoredRows(*(part[last:] for part in rows)))
    if waiting:
        yield _joined(waiting)


def _joined(parts: list[StoredRows]) -> StoredRows:
    batches, records, origins = zip(*parts, strict=True)
    columns = [pa.concat_arrays(list(own)) for own in zip(*(batch.columns for batch in batches), strict=True)]
    return StoredRows(
        pa.RecordBatch.from_arrays(columns, batches[0].schema.names), np.concatenate(records), np.concatenate(origins)
    )


def _chat_opening(view: View) -> Array:
    from silo.chat.layouts import read_chat
    from silo.chat.renderer import Renderer

    settings = view.manifest.provenance.recipe.chat
    assert settings is not None
    renderer = Renderer(settings, view.options["template_var"] or {}, "all")
    chats = ([{"role": role, "content": text} for role in ("user", "assistant")] for text in ("a", "?"))
    with contextlib.suppress(BadRecord):  # Plain completions need no template.
        texts = [renderer.sample(read_chat({"messages": chat})).text for chat in chats]
        spec, content, compiled, *_ = own_tokenizer(view, view.columns[0])
        ids = Encoder(spec, compiled or content).encode(texts).ids
        return ids[0][: ids.segments().shared_starts(ids[0])[1]]
    return np.empty(0, np.uint32)
