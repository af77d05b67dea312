"""Runs spans in the caller's process, for inputs too small to be worth a worker."""

from silo.engine.attempts import Attempts, Failure, Span, too_little_memory
from silo.engine.executor import Commit, Executor
from silo.engine.worker.memory import MemoryGuard
from silo.engine.worker.protocol import Runner, Stage, Stopped
from silo.errors import SiloError
from silo.report.progress import Reporter
from silo.resources.governor import Governor


class InlineExecutor(Executor):
    def __init__(self, stage: Stage, governor: Governor, commit: Commit, reporter: Reporter) -> None:
        super().__init__(stage, commit, reporter)
        self._governor, self._memory = governor, MemoryGuard(owns_process=False, heartbeat=lambda: None)
        self._run: Runner | None = None

    def submit(self, span: Span) -> None:
        attempts = Attempts(0, span)
        try:
            self._run = self._run or self._stage.start(self._memory)
            self._memory.set_budget(budget := self._governor.budget(workers=1))
            staged = span.staged.fileno() if span.staged else None
            self._commit(self._run(attempts.order(budget), staged, lambda bytes_done, place: None))
            self._reporter.advance(span.stored_size)
        except Stopped as error:
            cause = too_little_memory(error, self._governor.plan) if error.needs_bytes else error
            self.failure = Failure(attempts, cause)
        except SiloError as error:
            self.failure = Failure(attempts, error)
        finally:
            span.release()
        self.check()

    def finish(self) -> None:
        """Does nothing, since each span was finished as it came."""

    def close(self) -> None:
        self._run, self._memory.caches = None, ()
