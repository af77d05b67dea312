"""Which of a stopped run's shards serve the rerun whose options settle what was in doubt."""

from collections.abc import Callable

from msgspec.structs import replace

from silo.format.manifest import Settings, Shard
from silo.preparing.differences import recipe_differences
from silo.tasks.labelling.labels import is_missing_number

_OF_NAMES = ("labels", "unknown_labels", "missing_labels")
_SETTLING = (*_OF_NAMES, "label_kind", "keep_unlabelled", "unanswered")


def as_settled(old: Settings, new: Settings, names: tuple[str, ...] = _SETTLING) -> Settings:
    """Gives the old recipe with the new one's choices on labels."""
    options = old.options | {name: new.options[name] for name in names if name in new.options}
    return replace(old, options=options, known_labels=new.known_labels)


def still_serves(old: Settings, new: Settings, shards: list[Shard]) -> Callable[[Shard], bool]:
    """Gives a function that tells whether a shard of the `old` recipe is as the `new` one would make it.

    Shards hold labels by name, so listing the classes changes only those that have another name.
    """
    if old.found != new.found:
        return lambda shard: False
    if not any(recipe_differences(old, new)):
        return lambda shard: True
    was_open = not (old.known_labels or old.options.get("missing_labels") or old.options.get("unanswered"))
    if not was_open or any(recipe_differences(as_settled(old, new, (*_OF_NAMES, "unanswered")), new)):
        return lambda shard: False
    known, marks = {column: set(names) for column, names in new.known_labels.items()}, new.options.get("missing_labels")
    stored = {name for shard in shards for names in shard.labels.values() for name in names}
    if any(is_missing_number(name) or name == "-1" for names in known.values() for name in names - stored):
        return lambda shard: False  # Its records were taken for unlabelled.

    def serves(shard: Shard) -> bool:
        if shard.counts.untagged and new.options.get("unanswered"):
            return False
        if marks and new.options["label_kind"] != "class":
            return False
        return all(
            known.get(column, set(names)).issuperset(names) and set(marks or ()).isdisjoint(names)
            for column, names in shard.labels.items()
        )

    return serves
