"""Workers that parse, so that an import uses the other cores and holds up no live file.

A worker is given a copy of a reader and a slice, and gives back what came of them. It keeps nothing
that matters, so whatever goes wrong there is simply done again in this process.
"""

from __future__ import annotations

import gc
import os
import pickle
import signal
import socket
import subprocess
import sys
from collections.abc import Callable
from concurrent.futures import CancelledError, Future, ThreadPoolExecutor
from contextlib import suppress
from functools import partial
from typing import Any

from ingest.follow import forks
from ingest.follow.io_pool import Job, Lane, Task, pulse

MOST_WORKERS = 3  # beyond this, storing what they give is the slower part
# A worker is given two slices, or as many as make up this many bytes. That keeps it busy while this
# process parses a slice of its own, or stores a round.
DEPTH, MOST_QUEUED = 2, 3 << 20
WORTH_STARTING = 1 << 20  # bytes of text, which take about as long to parse as a process to start
PRIORITY = 2.5  # of an answer: after a look at a file, and before the next slice of an import
_SIZE_BYTES = 8
_NICENESS = 5


def _send(channel: socket.socket, data: bytes) -> None:
    channel.sendall(len(data).to_bytes(_SIZE_BYTES) + data)


def _exactly(channel: socket.socket, size: int) -> bytes:
    data = b""
    while len(data) < size:
        # In one call, since after each this thread would wait for its turn at the interpreter.
        if not (more := channel.recv(size - len(data), socket.MSG_WAITALL)):
            raise EOFError
        data += more
    return data


def _receive(channel: socket.socket) -> bytes:
    return _exactly(channel, int.from_bytes(_exactly(channel, _SIZE_BYTES)))


def _pack(message: object) -> bytes:
    return pickle.dumps(message, pickle.HIGHEST_PROTOCOL)


def _unpack(data: bytes) -> Any:
    """The socket has no name, and our own process at its other end. No log is unpickled."""
    return pickle.loads(data)


class Worker:
    """The worker for large event files is a thread.

    NumPy decodes them outside the interpreter's lock, and sending their points back from another
    process would take as long again. It also takes any binary slice that no process has room for.
    """

    def __init__(self) -> None:
        self._lane = Lane(self, threads=2, remote=True)
        self.jobs = self.queued = 0  # the slices that it has yet to answer, and their bytes

    def do(self, work: Callable[[], Any], path: str, size: int) -> Task[Any]:
        """The result, or None if there is none to be had from this worker."""
        self.jobs, self.queued = self.jobs + 1, self.queued + size
        try:
            return (yield Job(self._lane, path, self._begin(work), PRIORITY))
        finally:
            self.jobs, self.queued = self.jobs - 1, self.queued - size

    def _begin(self, work: Callable[[], Any]) -> Callable[[], Any]:
        """Returns the call that waits for the result."""
        return partial(_outcome, work)


class _Process(Worker):
    """Each end has a thread that sends and one that receives, so that the worker never waits for
    this process to get its turn at the interpreter."""

    def __init__(self, start: Callable[[socket.socket], Callable[[], None]]) -> None:
        super().__init__()
        self._channel, theirs = socket.socketpair()
        with theirs:
            self._end = start(theirs)
        self._sender = ThreadPoolExecutor(1, "runsitter-send")
        self._receiver = ThreadPoolExecutor(1, "runsitter-receive")
        self._greeted = self._broken = False

    @property
    def ready(self) -> bool:
        """Whether it has finished its imports, and still works."""
        if not self._greeted and not self._broken:
            with suppress(BlockingIOError):
                self._broken = not self._channel.recv(1, socket.MSG_DONTWAIT)
                self._greeted = True
        return self._greeted and not self._broken

    def _begin(self, work: Callable[[], Any]) -> Callable[[], Any]:
        self._sender.submit(_send, self._channel, _pack(work))
        return partial(self._result, self._receiver.submit(_receive, self._channel))

    def _result(self, answer: Future[bytes]) -> Any:
        while True:
            try:
                return _unpack(answer.result(timeout=1))
            except TimeoutError:
                pulse()
            except (OSError, EOFError, CancelledError):
                self._broken = True
                return None

    def close(self) -> None:
        self._broken = True
        self._end()
        for thread in (self._sender, self._receiver):
            thread.shutdown(cancel_futures=True)
        self._channel.close()


def _spawn(channel: socket.socket) -> Callable[[], None]:
    """Start a worker as a new program. Returns the call that ends it."""
    process = subprocess.Popen(
        [sys.executable, "-P", "-m", __name__],
        stdin=channel.fileno(),
        stdout=subprocess.DEVNULL,
        stderr=subprocess.DEVNULL,
        env=os.environ | {"PYTHONPATH": os.pathsep.join(filter(None, sys.path))},
    )

    def end() -> None:
        process.kill()
        process.wait()

    return end


def _fork(channel: socket.socket) -> Callable[[], None]:
    return forks.fork(partial(_serve, channel), [channel.fileno()])


class Workers:
    """The processes are used when there is much to read, and end when it is done."""

    def __init__(self, follow: bool = False) -> None:
        # A worker's queue is of smaller files than those that are left, and so costs more a byte.
        # Without a margin, a single read would end in waiting for it.
        self._margin = 1 if follow else 2
        self._processes: list[_Process] = []
        self._thread = Worker()
        self._wanted = False  # since the processes were last ended

    def stand_by(self) -> None:
        """Start the processes before they are known to be needed, if that costs next to nothing."""
        if forks.may_fork():
            self._start(_fork)

    def _start(self, start: Callable[[socket.socket], Callable[[], None]]) -> None:
        with suppress(OSError):  # no more processes are allowed
            while len(self._processes) < min(MOST_WORKERS, forks.cores() - 1):
                self._processes.append(_Process(start))

    def free(
        self,
        kind: str,
        more_than: Callable[[int], bool],
        *,
        is_last: bool = True,
        dense: bool = False,
    ) -> Worker | None:
        """A worker with room for a slice of a kind of format.

        `more_than` tells whether this process has more than so many bytes to get on with meanwhile.
        Only a file's last slice joins a long queue, since each waits for the one before. A `dense`
        slice is mostly points, which NumPy decodes.
        """
        if kind == "database" or not more_than(0):
            return None
        if not dense and (process := self._free_process(more_than, is_last)):
            return process
        return self._thread if kind == "binary" and not self._thread.jobs else None

    def _free_process(self, more_than: Callable[[int], bool], is_last: bool) -> Worker | None:
        if not self._wanted and more_than(WORTH_STARTING):
            self._wanted = True
            self._start(_spawn)
        ready = [process for process in self._processes if self._wanted and process.ready]
        if (worker := min(ready, key=lambda process: process.queued, default=None)) is None:
            return None
        has_room = worker.jobs < DEPTH or (is_last and worker.queued < MOST_QUEUED)
        return worker if has_room and more_than(self._margin * worker.queued) else None

    def close(self) -> None:
        self._wanted = False
        while self._processes:
            self._processes.pop().close()


def _outcome(work: Callable[[], Any]) -> Any:
    with suppress(BaseException):
        return work()
    return None


def _serve(channel: socket.socket) -> None:
    """Ends with its parent, whose end of the socket closes however it dies."""
    signal.signal(signal.SIGINT, signal.SIG_IGN)
    gc.set_threshold(50_000, 50)
    import ingest.follow.reader  # noqa: F401 (so that the first job does not wait for it)

    parser, sender = ThreadPoolExecutor(1), ThreadPoolExecutor(1)

    def answer(job: bytes) -> None:
        packed = _outcome(lambda: _pack(_unpack(job)()))
        sender.submit(_send, channel, packed or _pack(None))

    with suppress(OSError, EOFError):
        channel.sendall(b"!")
        while True:
            parser.submit(answer, _receive(channel))
    os._exit(0)  # without the jobs that are left


if __name__ == "__main__":
    os.nice(_NICENESS)  # for the live files' sake; a single read would only wait for it
    _serve(socket.socket(fileno=0))
