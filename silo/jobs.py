"""The jobs beside the tasks. One line here gives a job its command, its function and its step in a recipe."""

import pkgutil
from typing import Any

JOBS = {
    "clean": "silo.preparing.clean:Clean",
    "dedup": "silo.derive.dedup.job:Dedup",
    "split": "silo.derive.split.job:Split",
    "mix": "silo.derive.mixing:Mixing",
    "export": "silo.derive.export.job:Export",
}


def job_class(name: str) -> Any:
    return pkgutil.resolve_name(JOBS[name])
