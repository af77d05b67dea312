"""Assigns each record to a part by a hash of its own, so that other records have no say."""

from collections.abc import Iterator
from functools import cache, partial
from typing import Any

import numpy as np
from xxhash import xxh3_64_intdigest

from silo.arrays import Array
from silo.dataset.randomness import key_of
from silo.dataset.tables import tables
from silo.dataset.view import View
from silo.derive.records import RecordReader
from silo.derive.requests import Split
from silo.derive.source import step_of, view_of
from silo.derive.subset import Chosen, refuse_if_different, write_subset
from silo.errors import DatasetError, OptionError
from silo.executors.pool.process import Host
from silo.phrases import bad_option, excerpt, flag, listing
from silo.report.progress import Reporter
from silo.store.choose import look_at_output
from silo.store.files import folder_at
from silo.store.layout import MANIFEST
from silo.store.manifest import Manifest


def split(request: Split, reporter: Reporter, host: Host) -> dict[str, Manifest]:
    view, out = view_of(request.data), folder_at(request.out)
    if request.by and request.by not in (kept := view.schema.names("kept")):
        raise bad_option("by", f"a field that was stored with {flag('keep')} ({listing(kept)})", request.by)
    if not view.is_in_order:
        raise OptionError("split: expected a view in the stored order. Save this one first, with silo.save.")
    if (out / MANIFEST).exists():
        raise OptionError(f"{out} is a dataset, and the parts would lie inside it. Choose another {flag('out')}.")
    options = {"parts": list(request.parts.items()), "by": request.by, "seed": request.seed}
    steps = {name: step_of(request, options | {"part": name}, [view]) for name in request.parts}
    for name, step in steps.items():
        refuse_if_different(look_at_output(out / name), step, request.overwrite)
    parts = cache(lambda: _parts_of_rows(view, request))

    def choose(number: int, *_: Any) -> Chosen:
        return Chosen(view.where(parts() == number))

    return {
        name: write_subset(request, out / name, view, step, partial(choose, number), reporter, host)
        for number, (name, step) in enumerate(steps.items())
    }


def _parts_of_rows(view: View, request: Split) -> Array:
    ends = np.cumsum(list(request.parts.values()))[:-1] * 2.0**53
    parts, start = np.empty(len(view), np.uint8), 0
    for hashes in _hashes(view, request.by, key_of("stable split", request.seed)):
        parts[start : (start := start + len(hashes))] = ends.searchsorted(hashes >> np.uint64(11), "right")
    for number, name in enumerate(request.parts):
        if not (parts == number).any():
            what = f"different values of {excerpt(request.by)}" if request.by else "different records"
            raise DatasetError(
                f"{view.stores[0].path}: no record falls into {excerpt(name)}, as there are too few {what}. Give it a "
                f"larger share, or pass another {flag('seed')}."
            )
    return parts


def _hashes(view: View, field: str | None, seed: int) -> Iterator[Array]:
    """For each row."""
    if field:
        for rows in tables(view, [field]):
            # Without its quotes, a table's "7" is the same group as JSON's 7.
            groups = (text.strip('"').encode() for text in rows.table[field].to_pylist())
            yield np.array([xxh3_64_intdigest(group, seed) for group in groups], np.uint64)
    else:
        reader = RecordReader.of(view)
        for records in reader.read(tables(view, reader.columns)):
            yield records.hashes(np.arange(len(records.ids)), seed).repeat(np.diff(records.bounds))
