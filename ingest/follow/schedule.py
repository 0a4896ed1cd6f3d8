"""When each file and folder is next looked at."""

from __future__ import annotations

import heapq
from collections.abc import Callable
from itertools import count
from typing import NamedTuple

from msgspec import Struct

from ingest.follow.io_pool import IoPool, Task

LOOKS = 100  # a second, in all, cost well under 1% of a core
DORMANT = 3600.0  # seconds of quiet after which nobody is waiting for a file


class Pace(NamedTuple):
    """Seconds between looks: a share of the time since the last change, within bounds."""

    least: float
    most: float

    def after(self, quiet: float) -> float:
        return min(max(self.least, quiet / 30), self.most)


class Chore(Struct, eq=False, kw_only=True):
    due: float | None = None
    running: bool = False
    called_again: bool = False  # woken while it ran, so perhaps after it had looked


class Schedule:
    def __init__(self, pool: IoPool, follow: bool) -> None:
        self._pool = pool
        self._follow = follow
        self._heap: list[tuple[float, int, Chore, Callable[[], Task[float | None]]]] = []
        self._order = count()
        self.now = 0.0

    def wake(self, chore: Chore, visit: Callable[[], Task[float | None]]) -> None:
        """Start a visit at once.

        It returns the seconds until the next, or None to wait for another call.
        """
        if chore.running:
            chore.called_again = True
        else:
            chore.due = -1.0
            heapq.heappush(self._heap, (chore.due, next(self._order), chore, visit))

    def pause(self, pace: Pace, quiet: float) -> float:
        """Seconds until the next look at something local.

        While there is little to follow, more looks are affordable.
        """
        return min(
            pace.after(quiet), max(1.0, len(self._heap) / LOOKS) if quiet < DORMANT else pace.most
        )

    def advance(self, now: float) -> None:
        if now < self.now - 1:  # the clock was set back, which would otherwise put every look off
            waiting, self._heap = self._heap, []
            for due, _, chore, visit in waiting:
                if chore.due == due:
                    self.wake(chore, visit)
        self.now = now

    @property
    def woken(self) -> bool:
        return bool(self._heap) and self._heap[0][0] < 0

    def start_due(self) -> None:
        while self._heap and self._heap[0][0] <= self.now:
            due, _, chore, visit = heapq.heappop(self._heap)
            if chore.due == due:
                chore.due, chore.running, chore.called_again = None, True, False
                self._pool.start(self._run(chore, visit))

    def _run(self, chore: Chore, visit: Callable[[], Task[float | None]]) -> Task[None]:
        delay = yield from visit()
        chore.running = False
        if chore.called_again:
            self.wake(chore, visit)
        elif delay is not None and self._follow:
            chore.due = self.now + delay
            heapq.heappush(self._heap, (chore.due, next(self._order), chore, visit))
