"""The job that stores a mix."""

import math
import os
from collections.abc import Container, Mapping, Sequence
from dataclasses import KW_ONLY, dataclass
from pathlib import PurePath
from typing import Any, Literal

from silo.derive.job import Derive
from silo.engine.job import Outcome
from silo.engine.pool.process import Host
from silo.files.paths import folder_at
from silo.format.opening import read_manifest
from silo.options import option
from silo.phrases import bad_option
from silo.report.progress import Reporter

_SUFFIXES = {"k": 10**3, "m": 10**6, "b": 10**9, "t": 10**12}


def _parts(given: Any) -> dict[str, str]:
    """Reads a dict, or a list of NAME=DIR. A DIR alone is named after its folder."""
    listed = [given] if isinstance(given, str) else given
    if isinstance(listed, Sequence) and all(isinstance(each, str) for each in listed):
        named = dict(map(_named, listed))
        listed = named if len(named) == len(listed) else None
    if not isinstance(listed, Mapping) or not all(isinstance(each, str) for each in listed.values()):
        raise bad_option("data", "datasets with different names, as in web=prepared/web code=prepared/code", given)
    return dict(listed)


def _named(given: str) -> tuple[str, str]:
    name, _, path = given.partition("=")
    is_named = name and path and "/" not in name and not os.path.exists(given)  # A folder may be called lang=en.
    return (name, path) if is_named else (PurePath(given).name, given)


def _weights(given: Any) -> Any:
    if not isinstance(given, str):
        return given
    try:
        pairs = [each.split("=") for each in given.split(",")]
        if len(weights := {name.strip(): float(weight) for name, weight in pairs}) == len(pairs):
            return weights
    except ValueError:
        pass
    raise bad_option("weights", "names with numbers, as in web=0.7,code=0.3", given)


def _size(given: Any) -> Any:
    """Reads a shell's 9e9 or 9B."""
    if not isinstance(given, str):
        return given
    factor = _SUFFIXES.get(given[-1:].lower())
    try:
        size = float(given[:-1] if factor else given) * (factor or 1)
    except ValueError:
        return given
    return round(size) if math.isfinite(size) else given


def _phases(given: Any) -> Any:
    if not isinstance(given, list | tuple):
        return given
    return [_phase(each) if isinstance(each, str) else each for each in given] or None


def _phase(given: str) -> dict[str, Any]:
    size, colon, weights = given.partition(":")
    if not colon:
        raise bad_option("phases", "tokens and weights, as in 9e9:web=0.7,code=0.3", given)
    return {"tokens": _size(size), "weights": _weights(weights)}


@dataclass(frozen=True)
class Mixing(Derive):
    """Store a mix of datasets as a small file, which opens as a dataset does.

    Name each dataset as NAME=DIR. The file `out` refers to them, and copies no rows.
    """

    name = "mix"
    runner = "silo.derive.mixing:store"
    example = "web=prepared/web code=prepared/code -o mix.json --weights web=0.7,code=0.3 --by tokens"
    takes_several = True

    _: KW_ONLY
    weights: Any = option(None, "Each part's weight.", unset="its size", read=_weights, metavar="NAME=W,…")
    alpha: float | None = option(None, "Weight each part by its size to this power.", metavar="A")
    by: Literal["rows", "tokens", "targets"] = option("rows", "What the weights are shares of.")
    tokens: Any = option(None, "The size of an epoch in tokens, such as 9e9 or 9B.", read=_size, metavar="N")
    rows: Any = option(None, "Its size in rows.", unset="as many as all parts have", read=_size, metavar="N")
    phases: Any = option(
        None, "A phase's tokens and weights. Repeat it for each.", read=_phases, metavar="N:NAME=W,…", multiple=True
    )
    any_template: bool = option(False, "Mix chats that have different templates.")

    def __post_init__(self) -> None:
        super().__post_init__()
        object.__setattr__(self, "data", _parts(self.data))

    def sources(self) -> list[Any]:
        return list(self.data.values())

    def check_sources(self, pending: Container[str]) -> None:
        for path in (path for path in self.sources() if path not in pending):
            read_manifest(folder_at(path))


def store(job: Mixing, reporter: Reporter, host: Host) -> Outcome:
    from silo.dataset.mixes.make import mix, request_of
    from silo.dataset.mixes.stored import write_mix
    from silo.report.mixes import describe_mix, mix_lines

    options = {name: getattr(job, name) for name in ("weights", "alpha", "rows", "tokens", "by", "phases")}
    made = mix(job.data, **options, any_template=job.any_template)
    write_mix(made, folder_at(job.out), job.may_replace, request_of(**options), job.owner)
    description = describe_mix(made)
    return Outcome(description, [("mixed", job.outputs()[""]), *mix_lines(description)])
