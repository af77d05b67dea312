"""The options of export."""

from dataclasses import KW_ONLY, MISSING, dataclass
from typing import Any, Literal

from silo.derive.job import Derive
from silo.options import Positive, option


@dataclass(frozen=True)
class Export(Derive):
    """Write a dataset in a format that another trainer reads.

    For megatron it writes `out` with .bin and with .idx. For parquet, `out` is a folder unless it ends with .parquet.
    For jsonl it writes the records themselves, compressed if `out` ends with .gz or .zst.
    """

    name = "export"
    runner = "silo.derive.export.run:export"
    writes_datasets = False
    example = "prepared -o corpus --to megatron"
    revision = 2

    _: KW_ONLY
    to: Literal["megatron", "bin", "parquet", "jsonl"] = option(MISSING, "The format.", required=True)
    no_eos: bool = option(False, "Do not end each document with the end-of-text token.")
    no_masks: bool = option(False, "Write chats in a format without masks, so that all their tokens are trained.")
    seed: int = option(0, "Orders the records of a mix, and chooses those of a part that is not written whole.")
    phase: Positive | None = option(
        None, "Write only this phase of a mix, counted from 1.", unset="all, in their order"
    )
    transform: Any = option(
        None, "For jsonl: the transform that the data was prepared with.", metavar="MODULE:FUNCTION"
    )
