"""The course of every job: claim its outputs, refuse to spoil others', reuse what holds, do the rest, and publish."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence
from contextlib import ExitStack
from functools import partial
from typing import Any

from silo.engine.job import Job, Outcome
from silo.engine.pool.process import Host
from silo.engine.workers import Demands, Workers
from silo.errors import OutputError
from silo.files.paths import Folder
from silo.output.base import Output
from silo.output.choose import claim_output
from silo.phrases import flag
from silo.report.progress import Reporter


class Target(ABC):
    """One place that a job writes."""

    path: Folder
    output: Output[Any]
    """Its lock and its journal, once it is claimed."""

    def claim(self, stack: ExitStack, on_wait: Callable[[], None]) -> None:
        self.output = stack.enter_context(claim_output(self.path, on_wait))

    @property
    def owner(self) -> str:
        """The recipe's step that wrote what is there, if one did."""
        return self.output.owner

    @property
    def damage(self) -> str | None:
        return self.output.damage

    @abstractmethod
    def conflict(self) -> str | None:
        """Says how what is there was asked for differently, if it was."""

    @abstractmethod
    def take_stock(self) -> bool:
        """Finds what earlier runs have left that still holds. Tells whether there is work left for workers."""

    @abstractmethod
    def begin(self) -> None:
        """Opens the journal of a run that has work to do."""


class Work(ExitStack, ABC):
    """What one job does. Whatever it enters as a stack lasts until all is published."""

    targets: Sequence[Target]

    @abstractmethod
    def demands(self) -> Demands: ...

    @abstractmethod
    def do(self, workers: Workers) -> None:
        """Does what is left, and commits each finished unit to its target's journal."""

    @abstractmethod
    def publish(self) -> Outcome:
        """Makes the outputs whole. It is called whether there was work to do or not."""


def carry_out(job: Job, work: Work, reporter: Reporter, host: Host) -> Outcome:
    with ExitStack() as stack:
        # In one order, so that two runs cannot each wait for an output that the other has.
        for target in sorted(work.targets, key=lambda target: str(target.path)):
            target.claim(stack, partial(reporter.notice, f"another process is writing {target.path}; waiting for it"))
        for target in work.targets:
            refuse_to_spoil(job, target)
        stack.enter_context(work)
        if unfinished := [target for target in work.targets if target.take_stock()]:
            with Workers(job, work.demands, [target.output.path for target in unfinished], reporter, host) as workers:
                for target in unfinished:
                    target.begin()
                work.do(workers)
        return work.publish()


def refuse_to_spoil(job: Job, target: Target) -> None:
    """Raises OutputError if a target holds something else than the job makes, and the job may not replace that."""
    if job.may_replace(target.owner):
        return
    if target.damage:
        raise OutputError(target.damage)
    if conflict := target.conflict():
        remedy = f"Pass {flag('overwrite', True)} to replace it, or choose another {flag('out')}."
        raise OutputError(f"{target.path} {conflict}. {remedy}")
