"""The local pool. A supervisor thread hands spans to worker processes, and replaces those that die or stall.

The caller's thread only reads input, since that may block for as long as a pipe or a generator likes.
"""

import contextlib
import select
import signal
import socket
import threading
import time
from bisect import insort
from dataclasses import dataclass
from typing import Any

from silo.engine.attempts import Attempts, Failure, Span, too_little_memory
from silo.engine.executor import Commit, Executor
from silo.engine.pool.process import Host, WorkerProcess, manner_of_death, reap_orphans, start_seconds
from silo.engine.worker.protocol import Done, Place, Progress, Ready, Stage, Stopped, WorkOrder
from silo.errors import ResourceError, SiloError, WorkerError
from silo.phrases import NO_LIMIT, flag
from silo.report.progress import Reporter
from silo.resources.governor import Governor
from silo.resources.planner import Budget
from silo.resources.usage import cpu_seconds, held_bytes

_TICK_SECONDS = 0.04
_PATIENCE_SECONDS = 0.25
_FAILED_STARTS = 6


@dataclass(eq=False)
class _Slot:
    process: WorkerProcess
    is_ready: bool = False
    attempts: Attempts | None = None
    order: WorkOrder | None = None
    budget: Budget | None = None
    place: Place | None = None
    progress: int = 0
    silent_seconds: float = 0
    cpu_seconds: float = 0
    extensions: int = 0


class Pool(Executor):
    def __init__(
        self, stage: Stage, governor: Governor, commit: Commit, reporter: Reporter, stall_timeout: float, host: Host
    ) -> None:
        super().__init__(stage, commit, reporter)
        self._governor, self._early_workers = governor, host.early_workers
        self._stall_timeout, self._reaps_orphans = stall_timeout, host.is_init
        self._slots: list[_Slot] = []
        self._waiting: list[Attempts] = []
        self._submitted = self._failed_starts = 0
        self._no_more = self._closing = False
        self._process_limit = 2**31
        self._crash: BaseException | None = None
        self._changed = threading.Condition()
        self._alarm, self._bell = socket.socketpair()
        self._bell.setblocking(False)
        self._thread = threading.Thread(target=self._supervise, name="silo-supervisor", daemon=True)
        self._thread.start()

    # The caller's thread.

    def submit(self, span: Span) -> None:
        with self._changed:
            self._waiting.append(Attempts(self._submitted, span))
            self._submitted += 1
            self._ring()
            while self._thread.is_alive() and not self._has_room():
                self._changed.wait(_PATIENCE_SECONDS)
        self.check()

    def finish(self) -> None:
        self._no_more = True
        self._ring()
        while self._thread.is_alive():
            self._thread.join(_PATIENCE_SECONDS)
        if self._crash:
            raise self._crash

    def check(self) -> None:
        if self._crash:
            raise self._crash
        super().check()

    def close(self) -> None:
        self._closing = True
        self._ring()
        self._thread.join(3)
        for attempts in self._waiting:
            attempts.span.release()
        self._alarm.close()
        self._bell.close()

    def _ring(self) -> None:
        with contextlib.suppress(OSError):
            self._bell.send(b"!")

    # The supervisor's thread.

    def _supervise(self) -> None:
        # Workers inherit this, so Ctrl-C reaches the caller alone.
        signal.pthread_sigmask(signal.SIG_BLOCK, [signal.SIGINT])
        try:
            last_tick = time.monotonic()
            while not self._closing:
                with self._changed:
                    if (self._no_more or self.failure) and not self._in_flight():
                        break
                    self._assign()
                    if self._has_room():
                        self._changed.notify_all()
                self._listen()
                if (elapsed := time.monotonic() - last_tick) >= _TICK_SECONDS:
                    last_tick += elapsed
                    # Time for which the whole job was suspended is no worker's silence.
                    self._tick(min(elapsed, 0.5))
        except BaseException as error:
            self._crash = error
        finally:
            for slot in self._slots:
                slot.process.kill()
            for attempts in self._in_flight():
                attempts.span.release()
            for slot in self._slots:
                slot.process.stop()

    def _in_flight(self) -> list[Attempts]:
        return [*self._waiting, *(attempts for slot in self._slots if (attempts := slot.attempts))]

    def _has_room(self) -> bool:
        """Spans in flight are bounded: one for each worker, and the one that the caller is about to read."""
        return bool(self.failure) or len(self._in_flight()) <= self._allowed()

    def _allowed(self) -> int:
        needs = max((attempts.needs_bytes for attempts in self._in_flight()), default=0)
        return max(1, min(self._process_limit, self._governor.workers_allowed(needs)))

    def _assign(self) -> None:
        if self.failure:
            self._abandon_from(self.failure.attempts.number)
        allowed = self._allowed()
        while len(self._slots) > allowed:
            self._retire(max(self._slots, key=lambda slot: slot.attempts.number if slot.attempts else NO_LIMIT))
        # Workers start while the first spans are still being read.
        expected = 0 if self._no_more or self.failure else self._governor.spans_expected
        while len(self._slots) < min(allowed, max(expected, len(self._in_flight()))) and self._start_worker():
            pass
        while self._early_workers:
            self._early_workers.pop().stop()
        self._hand_out(self._governor.budget(allowed), [slot for slot in self._slots if slot.is_ready])

    def _hand_out(self, budget: Budget, slots: list[_Slot]) -> None:
        for slot in slots:
            if not slot.attempts and self._waiting and self._waiting[0].not_before <= time.monotonic():
                slot.attempts = self._waiting.pop(0)
                order, staged = slot.attempts.order(budget), slot.attempts.span.staged
                slot.order, slot.place, slot.silent_seconds = order, None, 0
                slot.process.channel.send(order, [staged.fileno()] if staged else [])
            elif slot.budget != budget:
                slot.process.channel.send(budget)
            slot.budget = budget

    def _start_worker(self) -> bool:
        try:
            self._slots.append(_Slot(self._early_workers.pop() if self._early_workers else WorkerProcess()))
            self._slots[-1].process.channel.send(self._stage, self._stage.descriptors())
        except OSError as error:
            if not self._slots:
                remedy = "Raise the limit on processes or open files."
                raise ResourceError(f"cannot start a worker: {error.strerror}. {remedy}") from error
            self._process_limit = len(self._slots)
            self._reporter.notice(f"cannot start more than {len(self._slots)} of the workers: {error.strerror}")
            return False
        return True

    def _listen(self) -> None:
        poller = select.poll()
        poller.register(self._alarm, select.POLLIN)
        for slot in self._slots:
            channel = slot.process.channel
            poller.register(channel.socket, select.POLLIN | (select.POLLOUT if channel.has_backlog else 0))
        ready = {descriptor for descriptor, _ in poller.poll(_TICK_SECONDS * 1000)}
        if self._alarm.fileno() in ready:
            self._alarm.recv(4096)
        for slot in [slot for slot in self._slots if slot.process.channel.socket.fileno() in ready]:
            self._hear(slot)

    def _hear(self, slot: _Slot) -> bool:
        """Handles a worker's messages, and tells whether any came."""
        slot.process.channel.flush()
        try:
            messages = slot.process.channel.receive()
        except EOFError:
            self._bury(slot, stalled=False)
            return True
        for message in messages:
            slot.silent_seconds = 0
            self._handle(slot, message)
        return bool(messages)

    def _handle(self, slot: _Slot, message: Any) -> None:
        attempts = slot.attempts
        if isinstance(message, Ready):
            slot.is_ready, self._failed_starts = True, 0
            self._governor.measured_start(message.loaded_bytes)
        elif attempts is None:
            if isinstance(message, SiloError):
                raise message
        elif isinstance(message, Progress):
            slot.place = message.place
            self._governor.measured_chunk(message.bytes_per_input_byte)
            share = min(1, message.bytes_done / max(1, attempts.span.size))
            self._show_progress(slot, int(attempts.span.stored_size * share))
        elif isinstance(message, Done):
            self._show_progress(slot, attempts.span.stored_size)
            attempts.span.release()
            with self._changed:  # The worker need not wait for the disk.
                slot.attempts, slot.progress = None, 0
                if not self.failure and len(self._slots) <= self._allowed():
                    self._hand_out(self._governor.budget(self._allowed()), [slot])
            self._commit(message.result)
        elif isinstance(message, Stopped) and message.needs_bytes:
            had = max(attempts.needs_bytes, slot.budget.total_bytes if slot.budget else 0)
            needs = max(message.needs_bytes, had + 1)
            if self._governor.workers_allowed(needs):
                attempts.needs_bytes = needs
                self._take_back(slot)
            elif needs <= self._governor.first_plan.pool_bytes and attempts.waits_for_memory():
                self._take_back(slot)  # A neighbour has the memory now, and may let go of it.
            else:
                self._fail(slot, too_little_memory(message, self._governor.plan))
        else:
            self._fail(slot, message)

    def _show_progress(self, slot: _Slot, progress: int) -> None:
        self._reporter.advance(progress - slot.progress)
        slot.progress = progress

    def _tick(self, elapsed: float) -> None:
        for slot in list(self._slots):
            slot.silent_seconds += elapsed if slot.attempts or not slot.is_ready else 0
            # A child of the transform may hold the socket open after the worker's death.
            if slot.process.has_exited and not self._hear(slot):
                self._bury(slot, stalled=False)
            elif slot in self._slots and slot.silent_seconds > self._stall_timeout and not self._is_loading(slot):
                self._bury(slot, stalled=True)
        staged = sum(attempts.span.staged.shm_bytes for attempts in self._in_flight() if attempts.span.staged)
        self._governor.watch(staged + sum(held_bytes(slot.process.pid) for slot in self._slots))
        if self._reaps_orphans:
            reap_orphans({slot.process.pid for slot in self._slots})

    def _is_loading(self, slot: _Slot) -> bool:
        before, slot.cpu_seconds = slot.cpu_seconds, cpu_seconds(slot.process.pid)
        is_overdue = slot.extensions * self._stall_timeout > start_seconds(self._stall_timeout)
        if slot.is_ready or slot.cpu_seconds <= before or is_overdue:
            return False
        slot.silent_seconds, slot.extensions = 0, slot.extensions + 1
        return True

    def _bury(self, slot: _Slot, stalled: bool) -> None:
        status = slot.process.stop(grace_seconds=0 if stalled else 1)
        if self._closing:
            return
        manner, remedy = manner_of_death(status), "Check the record, and the transform if there is one."
        if stalled:
            manner = f"made no progress for {self._stall_timeout:g} s"
            remedy = f"If it is only slow, raise {flag('stall_timeout')}."
        elif status == -signal.SIGKILL:
            remedy = f"Give the job more memory or, if silo cannot see the limit, state it with {flag('memory')}."
            self._governor.after_memory_kill(again=(slot.attempts.deaths if slot.attempts else self._failed_starts) > 0)
        self._failed_starts += not slot.is_ready
        if self._failed_starts >= _FAILED_STARTS + len(self._slots):
            raise WorkerError(f"{self._failed_starts} workers in a row failed to start; the last {manner}. {remedy}")
        if slot.attempts and (error := slot.attempts.died(slot.place, manner, remedy)):
            self._fail(slot, error)
        else:
            self.retries += 1
            sequel = "its span is tried again" if slot.attempts else "it is replaced"
            self._reporter.notice(f"a worker {manner}; {sequel}")
        self._retire(slot)

    def _retire(self, slot: _Slot) -> None:
        slot.process.stop()
        with self._changed:
            self._take_back(slot)
            self._slots.remove(slot)

    def _take_back(self, slot: _Slot) -> None:
        if slot.attempts and slot.order:
            self._stage.discard(slot.order)
            self._show_progress(slot, 0)
            with self._changed:
                insort(self._waiting, slot.attempts)
                slot.attempts = None

    def _fail(self, slot: _Slot, error: SiloError | Stopped) -> None:
        assert slot.attempts is not None
        if not self.failure or slot.attempts < self.failure.attempts:
            self.failure = Failure(slot.attempts, error)
        self._take_back(slot)

    def _abandon_from(self, number: int) -> None:
        for slot in [slot for slot in self._slots if slot.attempts and slot.attempts.number >= number]:
            self._retire(slot)
        while self._waiting and self._waiting[-1].number >= number:
            self._waiting.pop().span.release()
