"""silo's own environment variables, besides those that stand for a command's flags."""

import os
from enum import Enum


class Variable(Enum):
    SILO_MEMORY = "The memory to stay inside, such as 2G, if no option says it."
    SILO_WORKERS = "How many worker processes, if no option says it."
    SILO_KERNEL = "With 0, all text is encoded by `tokenizers`, and not by silo's kernel."
    SILO_CACHE_DIR = "Where shards from a bucket are kept. The default is `~/.cache/silo`."
    SILO_CACHE_SIZE = "How much of them is kept. The default is 16G."
    SILO_RETRY_SECONDS = "How long a failing request to a bucket is repeated. The default is 60."
    SILO_ANONYMOUS = "With 1, buckets are read without credentials."
    SILO_S3_PROXY = "The address of a proxy through which S3 is reached."
    SILO_DATA = "silo sets it to the output's path, for the command after `--`."
    SILO_CHAINED_VARIABLES = "silo sets it to the names that it has set, so that a chain of commands uses none twice."

    def read(self) -> str | None:
        return os.environ.get(self.name) or None
