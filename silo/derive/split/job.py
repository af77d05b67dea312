"""The options of split."""

import math
import re
from collections.abc import Mapping
from dataclasses import KW_ONLY, MISSING, dataclass
from typing import Any

from silo.derive.job import Derive
from silo.options import Name, option
from silo.phrases import bad_option


def _shares(given: Any) -> dict[str, float]:
    """Reads the parts' names and shares from a dict, or from a shell's NAME=SHARE,…"""
    try:
        pairs = given.items() if isinstance(given, Mapping) else [part.split("=") for part in given.split(",")]
        shares = {name.strip(): float(share) for name, share in pairs}
        is_sound = len(shares) == len(pairs) <= 255 and all(re.fullmatch(r"\w[\w.-]*", name) for name in shares)
    except (AttributeError, TypeError, ValueError):
        is_sound = False
    if not (
        is_sound and all(share > 0 for share in shares.values()) and math.isclose(sum(shares.values()), 1, abs_tol=1e-6)
    ):
        raise bad_option("parts", "names with shares that add up to 1, as in train=0.9,dev=0.1", given)
    return shares


@dataclass(frozen=True)
class Split(Derive):
    """Divide a dataset into parts, in which records stay when others are added.

    Records with the same text, context, premise, prompt, query or source stay together, and the largest part loses
    what nearly duplicates a record in another. The parts are folders inside `out`.
    """

    name = "split"
    runner = "silo.derive.split.run:split"
    example = "prepared -o parts --parts train=0.9,dev=0.1"
    revision = 2

    _: KW_ONLY
    parts: Any = option(MISSING, "Each part's name and share.", read=_shares, metavar="NAME=SHARE,…", required=True)
    by: Name | None = option(
        None,
        "Keep the groups of this kept field whole instead. With 'record', keep no groups and drop no leaks.",
        metavar="FIELD|record",
    )
    seed: int = option(0, "Another seed gives another split.")

    def outputs(self) -> dict[str, str]:
        folder = super().outputs()[""]
        return {name: f"{folder}/{name}" for name in self.parts}
