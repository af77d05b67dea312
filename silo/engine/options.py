"""The options of every job that does real work."""

import importlib.util
from dataclasses import dataclass
from functools import partial
from typing import Annotated, Literal

import msgspec

from silo.errors import OptionError
from silo.options import Options, Positive, checked, option
from silo.phrases import flag, parse_size
from silo.variables import Variable

Seconds = Annotated[float, msgspec.Meta(gt=0, description="a positive number of seconds")]
_running = partial(option, group="Running")


@dataclass(frozen=True, kw_only=True)
class RunOptions(Options):
    memory: int | str | None = _running(
        None, "The memory to stay inside, such as 2G.", unset="what is available", metavar="SIZE"
    )
    workers: int | str | None = _running(None, "How many processes.", unset="as CPUs and memory allow", metavar="N")
    executor: Literal["local", "ray"] = _running("local", "'ray' runs the job on a Ray cluster.")
    stall_timeout: Seconds = _running(120, "Replace a worker that is silent for so many seconds.", metavar="S")
    overwrite: bool = _running(False, "Replace an output that was made differently.")
    owner: str = _running("", "The recipe's step that asks for the job.", hidden=True)
    quiet: bool = _running(True, "Show only warnings and errors.", unset="in Python, but not in a shell")

    def __post_init__(self) -> None:
        super().__post_init__()
        if self.executor == "ray" and importlib.util.find_spec("ray") is None:
            raise OptionError(f"{flag('executor', 'ray')} needs Ray, here and on every node: pip install ray")
        _ = self.memory_bytes, self.worker_count

    def may_replace(self, owner: str) -> bool:
        """Tells whether an output that `owner` wrote may be replaced with another. A step may replace its own."""
        return self.overwrite or (bool(owner) and owner == self.owner)

    # Whoever runs a container sets these two for every program in it, so the API heeds them too.

    @property
    def memory_bytes(self) -> int | None:
        given = Variable.SILO_MEMORY.read() if self.memory is None else self.memory
        return None if given is None else parse_size(given, "memory")

    @property
    def worker_count(self) -> int | None:
        given = Variable.SILO_WORKERS.read() if self.workers is None else self.workers
        count = int(given) if isinstance(given, str) and given.isdecimal() else given
        return checked("workers", count, Positive | None)
