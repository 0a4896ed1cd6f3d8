"""Shares a list of jobs among the cores, for a read that ends with analysing many runs."""

from __future__ import annotations

import os
import pickle
from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack, suppress
from functools import partial
from time import thread_time
from typing import BinaryIO, TypeVar

from ingest.follow import forks

T = TypeVar("T")
MOST_HELPERS = 3
# Of work done here first. A short list is done by then, and in a long one the first jobs compile
# the patterns that all need.
ALONE_SECONDS = 0.03
_TICKETS = 256  # each is one byte, and stands for a share of the jobs
_STDERR = 2


def done_in_parallel(jobs: Sequence[Callable[[], T]], prepare: Callable[[], None]) -> dict[int, T]:
    """The results, by their jobs' places. A job may change nothing that outlives it.

    The longest should come last: the first are done here alone, and the rest shared from the end.
    A copy of this process calls `prepare` before its first job. Whatever goes wrong, there or
    here, only leaves results out: the caller does those jobs again, and so meets any error itself.
    """
    results: dict[int, T] = {}
    with suppress(Exception):
        began = thread_time()
        while len(results) < len(jobs) and thread_time() - began < ALONE_SECONDS:
            results[len(results)] = jobs[len(results)]()
        left = range(len(results), len(jobs))[::-1]
        helpers = min(MOST_HELPERS, forks.cores() - 1, len(left) - 1)
        if helpers > 0 and forks.may_fork():
            _share(jobs, left, helpers, prepare, results)
    return results


def _share(
    jobs: Sequence[Callable[[], T]],
    places: range,
    helpers: int,
    prepare: Callable[[], None],
    results: dict[int, T],
) -> None:
    parent = os.getpid()
    with ExitStack() as stack:
        tickets, box = _pipe(stack)
        with box:
            box.write(bytes(range(_TICKETS)))

        def help_out(answer: BinaryIO) -> None:
            prepare()
            own = {}
            for place in _claimed(tickets, places):
                if os.getppid() != parent:
                    return
                own[place] = jobs[place]()
            with answer:
                pickle.dump(own, answer, pickle.HIGHEST_PROTOCOL)

        answers = []
        for _ in range(helpers):
            ours, theirs = _pipe(stack)
            with theirs:
                files = (_STDERR, tickets.fileno(), theirs.fileno())
                stack.callback(forks.fork(partial(help_out, theirs), files))
            answers.append(ours)
        for place in _claimed(tickets, places):
            results[place] = jobs[place]()
        for answer in answers:
            # The pipe has no name, and our own process at its other end. No log is unpickled.
            results.update(pickle.load(answer))


def _pipe(stack: ExitStack) -> tuple[BinaryIO, BinaryIO]:
    reading, writing = os.pipe()
    return stack.enter_context(open(reading, "rb")), stack.enter_context(open(writing, "wb"))


def _claimed(tickets: BinaryIO, places: range) -> Iterator[int]:
    """The jobs that fall to this process: whichever is free takes the next ticket."""
    while ticket := os.read(tickets.fileno(), 1):
        start, stop = (len(places) * number // _TICKETS for number in (ticket[0], ticket[0] + 1))
        yield from places[start:stop]
