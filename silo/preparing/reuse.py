"""Which shards of earlier runs still hold, and which differences forbid going on without --overwrite."""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from functools import partial
from itertools import takewhile
from typing import Any

from msgspec.structs import astuple, replace

from silo.files.paged import Paged
from silo.filters.user import used_files
from silo.format import upgrade
from silo.format.health import known_damage, visible_fault
from silo.format.manifest import REVISION, Part, Provenance, Shard
from silo.output.base import EarlierRun, Output
from silo.phrases import NO_LIMIT
from silo.preparing.differences import REMOVED, differences, follow_inputs
from silo.preparing.resolve import ResolvedRequest
from silo.preparing.settled_doubts import as_settled, still_serves
from silo.sources.cursor import Cursor, discard
from silo.sources.inputs import Input


def conflict_with(folder: Output[Any], new: Provenance, of_slices: Sequence[EarlierRun] = ()) -> str | None:
    """Says how the dataset in a folder, or else the unfinished work there, was asked for differently, if it was."""
    for old, shards in (*folder.earlier_runs()[-1:], *(() if folder.manifest else of_slices)):
        is_finished = folder.manifest is not None and old is folder.manifest.provenance
        if not is_finished:  # It may have stopped to ask how to read the labels.
            old = replace(old, recipe=as_settled(old.recipe, new.recipe))
        if found := _differences_in_request(old, shards, new):
            state = "a dataset" if is_finished else "an unfinished dataset"
            return f"holds {state} that was prepared differently: {'; '.join(found)}"
    return None


def _differences_in_request(old: Provenance, shards: list[Shard], new: Provenance) -> list[str]:
    """Lists how the user asks for something else. A default that a release has changed is nothing of the kind."""
    found = list(differences(old, new))
    if found and shards[0].revision < REVISION:
        return list(differences(replace(old, recipe=upgrade.as_asked_today(old.recipe)), new))
    return found


def reusable_shards(
    folder: Output[Any], runs: list[EarlierRun], resolved: ResolvedRequest, *, skip_bad: bool
) -> list[Shard]:
    """Lists the shards of some runs in a folder that still serve, in row order and numbered as the new inputs are.

    Those of inputs without a stamp are yet to be compared.
    """
    candidates = sorted(_candidates(folder, runs, resolved, skip_bad), key=lambda shard: shard.position)
    # An input that is divided among shards is read once for them all. Only a shard's ends can be such pieces.
    pieces = defaultdict(list)
    for shard in candidates:
        for part in (part for part in (shard.parts[0], shard.parts[-1]) if part.start or not part.last):
            if _was_touched(part, resolved):
                pieces[part.input].append(part)
    confirmed = {astuple(part) for at, parts in pieces.items() for part in unchanged_parts(resolved.inputs[at], parts)}

    def holds(part: Part) -> bool:
        if (part.start or not part.last) and part.in_rows != resolved.inputs[part.input].counts_rows:
            return False
        if not _was_touched(part, resolved):
            return part.stamp == resolved.stamps[part.input]
        if part.start or not part.last:
            return astuple(part) in confirmed
        return any(unchanged_parts(resolved.inputs[part.input], [part]))

    kept: list[Shard] = []
    for shard in candidates:
        tail = kept[-1].parts[-1] if kept else None
        is_next = tail is None or shard.position >= (tail.input, NO_LIMIT if tail.last else tail.end)
        if is_next and all(map(holds, shard.parts)):
            parts = Paged((replace(part, stamp=resolved.stamps[part.input]) for part in shard.parts), Part)
            kept.append(replace(shard, parts=parts))
    return kept


def _candidates(
    folder: Output[Any], earlier: list[EarlierRun], resolved: ResolvedRequest, skip_bad: bool
) -> Iterator[Shard]:
    """Yields the shards that would do if their inputs' bytes are the same."""
    new = resolved.provenance
    damaged = known_damage(folder.path, [shard for _, shards in earlier for shard in shards])
    are_unchanged = used_files.checker()
    for old, shards in earlier:
        serves = still_serves(old.recipe, new.recipe, shards)
        if old.special_ids != new.special_ids or old.derivation or old.max_record_bytes > new.max_record_bytes:
            continue
        numbers = follow_inputs(old.inputs, new.inputs)
        rejects_alike = skip_bad and old.max_record_bytes == new.max_record_bytes
        for shard in filter(serves, shards):
            is_whole = not visible_fault(shard, folder.size_of(shard.file), damaged) and all(
                folder.size_of(name) is not None for name in (shard.rejects_file, shard.outline_file) if name
            )
            first = numbers[shard.parts[0].input]
            is_moved_alike = first != REMOVED and all(
                numbers[part.input] == number and old.inputs[part.input].path_fields == new.inputs[number].path_fields
                for number, part in enumerate(shard.parts, first)
            )
            is_right = (rejects_alike or not shard.counts.rejected) and shard.revision == REVISION
            if is_whole and is_moved_alike and is_right and are_unchanged(shard.used_files):
                parts = (replace(part, input=number) for number, part in enumerate(shard.parts, first))
                yield shard if first == shard.parts[0].input else replace(shard, parts=Paged(parts, Part))


def _was_touched(part: Part, resolved: ResolvedRequest) -> bool:
    """Tells whether a part's file has another stamp now, so that only its bytes can tell whether it changed."""
    stamp = resolved.stamps[part.input]
    return bool(stamp) and stamp != part.stamp


def unchanged_parts(source: Input, parts: list[Part]) -> Iterator[Part]:
    """Yields the parts, up to the first edit, whose bytes are as they were and still lie between records."""
    if source.counts_rows:
        yield from takewhile(partial(_has_same_rows, source), sorted(parts, key=lambda part: part.start))
        return
    cursor = Cursor(source.blocks(), source.format)
    hashes: dict[tuple[int, int, bool], str] = {}
    for part in sorted(parts, key=lambda part: part.start):
        if part.start >= cursor.offset:
            cursor.advance_to(part.start, discard, NO_LIMIT)
            starts_right = cursor.at_boundary
            hasher = source.format.hasher()
            cursor.advance_to(part.end, hasher.update, NO_LIMIT)
            if not (starts_right and ends_as_before(cursor, part)):
                return
            hashes[part.start, part.end, part.last] = hasher.hexdigest()
        # The journal and the manifest may both know a range.
        if hashes.get((part.start, part.end, part.last)) == part.hash:
            yield part


def _has_same_rows(source: Input, part: Part) -> bool:
    assert source.decoding is not None
    if not part.in_rows or part.last != (part.end == source.row_layout.rows[-1]):
        return False
    hasher = source.format.hasher()
    for block in source.decoding.read(source.location, source.name, part.start, part.end):
        hasher.update(block)
    return hasher.hexdigest() == part.hash


def ends_as_before(cursor: Cursor, part: Part) -> bool:
    return cursor.offset == part.end and cursor.at_end == part.last and (part.last or cursor.at_boundary)
