"""The names of a dataset's files."""

import re

ARROW = ".arrow"
MANIFEST = "manifest.json"
REJECTED = "rejected.jsonl"
DUPLICATES = "duplicates.jsonl"
CONFLICTS = "conflicts.jsonl"
REMOVED = "removed.jsonl"
LISTS_OF_RECORDS = (REJECTED, REMOVED, DUPLICATES, CONFLICTS)
TOKENIZER_FILES = ("tokenizer.json", "second-tokenizer.json")
CORPUS = "corpus"
"""The folder of the dataset that has the passages, if rows only refer to them."""
PREPARATION = "preparation"
"""In a saved model's folder, a dataset without rows that says how the training data was prepared."""
WORK_FOLDER = ".silo"
LOCK = f"{WORK_FOLDER}/lock"
STATISTICS = f"{WORK_FOLDER}/statistics.jsonl"
DAMAGED = f"{WORK_FOLDER}/damaged"
INTERIM = f"{WORK_FOLDER}/interim-"
"""The start of the names of the results that a job keeps until it has published, such as an export's pieces."""
KEYS = f"{WORK_FOLDER}/keys-"
"""The start of the names of what a search found in each shard. They stay, so that a rerun looks only at new shards."""
RETIRED = f"{WORK_FOLDER}/retired-"
"""The start of the names of an earlier version's files, which are kept for as long as it is read."""
SLICES = f"{WORK_FOLDER}/slices"
"""The folder in which the slices of a job array keep their work until it is published."""
SHARD_NAME = re.compile(r"part-\d{7}-\d{15}-(?P<checksum>[0-9a-f]{8})\.(arrow|jsonl\.gz|parquet)")
LISTS_NAME = re.compile(r"lists-[0-9a-f]{32}")
OUTLINE_NAME = re.compile(r"outline-[0-9a-f]{32}")


def is_datasets_own(name: str) -> bool:
    """Tells whether a dataset may have a file of this name in its folder."""
    is_fixed = name in (MANIFEST, *LISTS_OF_RECORDS, *TOKENIZER_FILES)
    has_pattern = any(pattern.fullmatch(name) for pattern in (SHARD_NAME, LISTS_NAME, OUTLINE_NAME))
    return is_fixed or has_pattern or name.startswith(f"{WORK_FOLDER}/")


def retired_name(name: str) -> str:
    """Gives a name that no glob for shards matches."""
    return RETIRED + name.replace(".", "-")


def is_inside(name: str) -> bool:
    """Tells whether a stored file name stays in the dataset's folder."""
    name = name.removeprefix(WORK_FOLDER + "/")
    return "/" not in name and "\0" not in name and name not in ("", ".", "..")
