"""What an earlier split has left in the folder of a new one."""

import contextlib

from silo.derive.split.job import Split
from silo.errors import DatasetError, OutputError
from silo.files.paths import Folder, location_of, subfolders
from silo.format.layout import MANIFEST
from silo.format.manifest import Step
from silo.format.opening import read_manifest
from silo.phrases import flag, listing


def stale_parts(request: Split, out: Folder, steps: dict[Folder, Step]) -> list[Folder]:
    """Lists the parts that are to be removed, since their records would be in a new part too.

    Raises OutputError if those, or the parts that are to be replaced, need `overwrite`.
    """
    new = next(iter(steps.values()))
    found = {folder: step for folder in subfolders(out) if (step := _step_of_part(folder))}
    replaced = [old for folder, old in found.items() if folder in steps]
    source = location_of(new.sources[0])
    # If one part is split again here, its siblings overlap nothing.
    is_nested = any(location_of(str(folder)) == source for folder in found)

    def overlaps(old: Step) -> bool:
        has_same_source = old.sources == new.sources or old.content == new.content
        return has_same_source or (not is_nested and any(_are_siblings(old, one) for one in replaced))

    stale = [folder for folder, old in found.items() if folder not in steps and overlaps(old)]
    overwrite = flag("overwrite", True)
    if not request.overwrite and any(
        old.revision != new.revision for old in [*replaced, *map(found.__getitem__, stale)]
    ):
        raise OutputError(
            f"{out} holds a split by an earlier method, and a new one would move records between its parts. Pass "
            f"{overwrite} to replace it, with {flag('by', 'record')} if its records are to stay where they are."
        )
    if not all(request.may_replace(read_manifest(folder).provenance.owner) for folder in stale):
        raise OutputError(
            f"{out} holds a split that was made differently, and its parts {listing(folder.name for folder in stale)} "
            f"would overlap the new ones. Pass {overwrite} to remove them, or choose another {flag('out')}."
        )
    return stale


def _step_of_part(folder: Folder) -> Step | None:
    """Gives the step that made a folder, if that was a split and gave it this name."""
    with contextlib.suppress(DatasetError):
        derivation = read_manifest(folder).provenance.derivation if (folder / MANIFEST).exists() else None
        if derivation and (step := derivation.steps[-1]).name == Split.name and step.options["part"] == folder.name:
            return step
    return None


def _are_siblings(first: Step, second: Step) -> bool:
    return first.content == second.content and first.options | {"part": ""} == second.options | {"part": ""}
