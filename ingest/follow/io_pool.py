"""Threads that do the waiting on disks, so that a hung mount holds up only the files on it.

Work on a file or folder is written as a task: a generator that yields a `Job` wherever it needs a
disk, and is resumed with the answer. Only jobs leave the caller's thread, so tasks share their
state without locks.
"""

from __future__ import annotations

import heapq
import threading
from collections.abc import Callable, Generator, Hashable
from itertools import count
from math import inf
from time import monotonic
from typing import Any, NamedTuple, TypeVar

from msgspec import Struct

SLOW = 0.05  # seconds; a healthy disk answers sooner, so nothing else is kept waiting for longer
HUNG = 15.0  # seconds of silence after which a job fails; a loaded metadata server can take several
READ_AHEAD = 8 << 20  # bytes that one lane may fetch before they are parsed
SMALL = 64 << 10  # bytes, which are fetched sooner than another thread wakes
TENDING = 0.002  # seconds between looks at the lanes, while there are answers to get on with
IDLE = 60.0  # seconds after which a thread with no work ends

T = TypeVar("T")


class Lane(NamedTuple):
    """Jobs that would hang together: those of one mount or server."""

    name: Hashable
    threads: int = 8  # more than one is started only while the others are slow
    remote: bool = False


class Job(Struct, eq=False):
    lane: Lane
    path: str
    work: Callable[[], Any]
    priority: float = 1.0  # lowest first; below 1 is a live source, which is exempt from READ_AHEAD
    size: int = 0  # bytes that it will hold
    routine: bool = False  # a periodic look, which is no sign of work to do
    task: Task[None] | None = None
    result: Any = None
    error: Exception | None = None


Task = Generator[Job, Any, T]


class _Worker(threading.Thread):
    job: Job | None = None
    heard = 0.0  # when the job last showed life
    lost = False  # its job has been failed, and the answer is no longer wanted


def pulse() -> None:
    """Tell the pool that a long job is moving."""
    if isinstance(worker := threading.current_thread(), _Worker):
        worker.heard = monotonic()


class _Queue(Struct, eq=False):
    lane: Lane
    ready: threading.Condition
    jobs: list[tuple[float, int, Job]] = []
    workers: list[_Worker] = []
    held: int = 0  # bytes fetched and not yet handed to their task

    def next_job(self) -> Job | None:
        job = self.jobs[0][2] if self.jobs else None
        return job if job and (job.priority < 1 or not job.size or self.held < READ_AHEAD) else None

    def prompt_priority(self, clock: float) -> float:
        """The best priority among the jobs that should be done in a moment."""
        prompt = [
            worker for worker in self.workers if not worker.job or clock - worker.heard < SLOW
        ]
        jobs = (
            [self.next_job(), *(worker.job for worker in prompt)]
            if prompt and not self.lane.remote
            else []
        )
        return min((job.priority for job in jobs if job), default=inf)


class IoPool:
    def __init__(self, wake: threading.Event) -> None:
        self._wake = wake
        self._lock = threading.Lock()
        self._finished = threading.Condition(self._lock)
        self._queues: dict[Lane, _Queue] = {}
        self._done: list[tuple[float, int, Job]] = []
        self._order = count()
        self._closed = False
        self._coming = 0.0  # the best priority that may be worth waiting for
        self._tended = 0.0
        self.pending = 0  # jobs of tasks, routine ones aside

    def start(self, task: Task[None], job: Job | None = None) -> None:
        """Run a task up to its next job, giving it the answer to its last."""
        try:
            job = (
                next(task)
                if job is None
                else task.throw(job.error)
                if job.error
                else task.send(job.result)
            )
        except StopIteration:
            return
        job.task = task
        self.pending += not job.routine
        self._coming = min(self._coming, job.priority)
        with self._lock:
            if (queue := self._queues.get(job.lane)) is None:
                queue = self._queues[job.lane] = _Queue(job.lane, threading.Condition(self._lock))
            if any(
                worker.lost and worker.job and worker.job.path == job.path
                for worker in queue.workers
            ):
                self._fail(queue, job)
            else:
                heapq.heappush(queue.jobs, (job.priority, next(self._order), job))

    def step(self, timeout: float, patient: bool) -> bool:
        """Resume the most urgent task that has its answer.

        Slow disks are waited for only if `patient`.
        """
        clock = monotonic()
        with self._lock:
            at_hand = self._done and self._done[0][0] <= self._coming
            lately_tended = clock < self._tended + TENDING
            if not ((at_hand and lately_tended) or self._await(clock + timeout, patient)):
                return False
            job = heapq.heappop(self._done)[2]
            self._queues[job.lane].held -= job.size
        self.pending -= not job.routine
        assert job.task
        self.start(job.task, job)
        return True

    def _await(self, deadline: float, patient: bool) -> bool:
        """Whether there is an answer to go on with."""
        while True:
            self._tended = clock = monotonic()
            self._coming = coming = min(
                (self._tend(queue, clock) for queue in self._queues.values()), default=inf
            )
            if self._done and (self._done[0][0] <= coming or clock >= deadline):
                return True
            if clock >= deadline or (coming == inf and not (patient and self.pending)):
                return False
            self._finished.wait(min(SLOW / 2, deadline - clock))

    @property
    def has_answers(self) -> bool:
        return bool(self._done)

    def close(self) -> None:
        with self._lock:
            self._closed = True
            for queue in self._queues.values():
                queue.ready.notify_all()

    def _tend(self, queue: _Queue, clock: float) -> float:
        """Keep a lane staffed and give up on what hangs.

        Returns the priority of what is worth waiting for.
        """
        for worker in queue.workers:
            if worker.job and not worker.lost and clock - worker.heard > HUNG:
                worker.lost = True
                queue.held -= worker.job.size
                self._fail(queue, worker.job)
        if queue.next_job():
            if any(not worker.job for worker in queue.workers):
                queue.ready.notify()
            elif len(queue.workers) < queue.lane.threads:
                if queue.lane.remote or all(
                    clock - worker.heard > SLOW for worker in queue.workers
                ):
                    queue.workers.append(
                        _Worker(
                            target=self._serve, args=(queue,), name="runsitter-disk", daemon=True
                        )
                    )
                    queue.workers[-1].start()
            elif all(worker.lost for worker in queue.workers):
                while queue.jobs:
                    self._fail(queue, heapq.heappop(queue.jobs)[2])
        return queue.prompt_priority(clock)

    def _fail(self, queue: _Queue, job: Job) -> None:
        job.error = TimeoutError(f"no answer for {HUNG:g} seconds")
        queue.held += job.size
        heapq.heappush(self._done, (job.priority, next(self._order), job))

    def _serve(self, queue: _Queue) -> None:
        me = threading.current_thread()
        assert isinstance(me, _Worker)
        while self._take(queue, me):
            self._do(queue, me)

    def _take(self, queue: _Queue, me: _Worker) -> bool:
        with self._lock:
            while not self._closed and not queue.next_job():
                if not queue.ready.wait(IDLE):
                    break
            if self._closed or not queue.next_job():
                queue.workers.remove(me)
                return False
            me.job, me.heard, me.lost = heapq.heappop(queue.jobs)[2], monotonic(), False
            queue.held += me.job.size
            return True

    def _do(self, queue: _Queue, me: _Worker) -> None:
        job, result, failure = me.job, None, None
        assert job
        try:
            result = job.work()
        except Exception as error:
            failure = error
        with self._lock:
            me.job, lost, me.lost = None, me.lost, False
            if lost:
                return
            job.result, job.error = result, failure
            heapq.heappush(self._done, (job.priority, next(self._order), job))
            following = queue.next_job()
            # One wake-up serves a whole batch of looks, or of small files.
            if not following or int(following.priority) > job.priority or job.size > SMALL:
                self._finished.notify()
                self._wake.set()
