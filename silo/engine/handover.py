"""The variables that tell a following command where a job's outputs are."""

import re

from silo.engine.job import Job


def variables_of(job: Job, name: str) -> dict[str, str]:
    """Gives each output's path under `name`, followed by the name of its part if it has one."""
    return {f"{name}_{as_variable(part)}" if part else name: path for part, path in job.outputs().items()}


def as_variable(name: str) -> str:
    return re.sub(r"\W", "_", name).upper()
