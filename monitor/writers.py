"""Follows the local processes that write the live runs' logs, so that a death is known at once.

Finding a log's writers takes a pass over every open file, which is shared among the runs and done
seldom. After that each costs one small read a look.
"""

from __future__ import annotations

import os
import threading
from collections.abc import Collection, Iterable, Mapping, Sequence
from contextlib import suppress
from dataclasses import replace
from typing import TYPE_CHECKING

from msgspec import Struct

from analysis.endings.status import may_be_live
from domain.liveness import Writer
from domain.logs import SegmentId
from domain.runs import Run
from monitor.processes import Handle, Holders, Process, holders_of
from monitor.signs import WRITERS, load_signs, save_signs

if TYPE_CHECKING:
    from monitor.store_client import StoreClient

EVERY = 2.0  # seconds between looks
LONGEST_PAUSE = 300.0  # between searches for a writer that has not been found
LAST_WORDS = 6.0  # seconds for the log's last lines to be read, before an exit is told
RENEWED = 60.0  # how often the news that a process lives is stored again
REMEMBERED = 7 * 86400.0  # how long an exit is
MOST_FILES = 8  # of one attempt: its ranks' files go down together


class Trail(Struct):
    """What has been seen of the writers of one attempt's files."""

    run: Run
    files: dict[str, str] = {}  # each path, and the same without links
    holders: Holders = Holders()
    programs: list[Process] = []  # the job's own, while they live
    main: Process | None = None
    # Whether the holders were seen to write the steps. Until then their exit says nothing: the job
    # may open its log anew for each line, and they may be its helpers.
    proven: bool = False
    positions: dict[Handle, int] = {}
    noted_at: int | None = None  # the step at which the positions were
    died_at: int | None = None  # the step at which its programs did
    search_at: float = 0.0
    pause: float = EVERY
    gone_at: float | None = None
    written: float = 0.0  # when its files had last changed, as the last holder went

    @property
    def step(self) -> int | None:
        return self.run.attempts[-1].last_step

    def look(self, now: float) -> bool:
        """Looks at the known processes, and says whether a search for others is due."""
        if not self.proven and self.step != self.noted_at:
            self.proven = any(_wrote_last(*each) for each in self.positions.items())
            self._note_positions()
        programs = [each for each in self.programs if each.lives()]
        if self.programs and not programs and self.proven:
            self.died_at = self.step
        self.programs = programs
        if programs and self.proven:
            return False
        held = self.holders.processes
        if held and not programs and not any(each.lives() for each in held):
            return True
        # It gets one search even if its log says that it is over: it may have lived on.
        return now >= self.search_at and (may_be_live(self.run) or not self.search_at)

    def take(self, found: Sequence[Holders], now: float) -> None:
        """Takes in what a search found on its files."""
        handles = tuple(handle for each in found for handle in each.handles)
        processes = frozenset().union(*(each.processes for each in found))
        before, self.holders = self.holders, Holders(handles, processes)
        self.search_at, self.pause = now + self.pause, min(2 * self.pause, LONGEST_PAUSE)
        if not processes:
            self._lost(before, now)
            return
        self.gone_at = None
        # What outlives the job, such as a data loader's worker, is not the job.
        if self.died_at is None or self.died_at != self.step:
            self.programs = self.holders.programs
        self.main = next(iter(self.programs), self.main or min(processes, key=lambda p: p.born))
        if handles != before.handles:
            self._note_positions()
        if self.step is not None and any(map(_wrote_all, handles)):
            self.proven = True

    def sign(self, now: float) -> Writer | None:
        """None where only a shell or an orphan is left, which says nothing either way."""
        if self.programs:
            oldest = self.programs[0]
            return Writer(pid=oldest.pid, name=oldest.name, checked=now, started=oldest.started)
        if self.main is None or self.gone_at is None or now - self.gone_at < LAST_WORDS:
            return None
        pid, name = self.main.pid, self.main.name
        return Writer(pid=pid, name=name, checked=self.gone_at, exited=True, written=self.written)

    def _lost(self, before: Holders, now: float) -> None:
        """Nothing holds the files open. That is an exit only if those that did are dead."""
        if living := frozenset(each for each in before.processes if each.lives()):
            self.holders = Holders((), living)
        elif before.processes and (self.proven or self.step is None):
            self.written = max(_stat(path).st_mtime for path in self.files.values())
            self.gone_at, self.proven = now, False
            self.search_at = now + LAST_WORDS  # its script may be between two commands

    def _note_positions(self) -> None:
        self.positions = {handle: handle.position() for handle in self.holders.handles}
        self.noted_at = self.step


def _wrote_last(handle: Handle, before: int) -> bool:
    """Whether it has written since it stood at `before`, and its bytes end the file."""
    size = _stat(handle.target).st_size
    return handle.position() >= max(size, before + 1)


def _wrote_all(handle: Handle) -> bool:
    return not handle.appends() and _wrote_last(handle, 0)


class Writers:
    def __init__(self, client: StoreClient) -> None:
        self.writers: Mapping[str, Writer] = load_signs(client.state).writers
        self._client = client
        self._runs: dict[SegmentId, Run] = {}  # by their latest attempt
        self._trails: dict[SegmentId, Trail] = {}
        self._looked = float("-inf")
        self._looking = threading.Lock()
        self._thread: threading.Thread | None = None

    def tick(self, changed: Iterable[Run], now: float) -> None:
        """Takes in new records, and looks in the background when that is due."""
        runs = dict(self._runs)  # other threads read it
        for run in changed:
            for attempt in run.attempts:
                runs.pop(attempt.id, None)
            if may_be_live(run) or _just_ended(run, now):
                runs[run.attempts[-1].id] = run
        self._runs = runs
        if abs(now - self._looked) < EVERY or (self._thread and self._thread.is_alive()):
            return
        self._looked = now
        self._thread = threading.Thread(target=self.look, args=(now,), name="writers", daemon=True)
        self._thread.start()

    def wait(self, timeout: float) -> None:
        if self._thread is not None:
            self._thread.join(timeout)

    def look(self, now: float, afresh: Collection[SegmentId] = ()) -> None:
        """Brings `writers` up to date. The attempts in `afresh` are searched for in any case."""
        with self._looking:
            self._trails = {key: self._trail(key, run) for key, run in self._runs.items()}
            trails = {key: trail for key, trail in self._trails.items() if trail.files}
            due = [trail for key, trail in trails.items() if trail.look(now) or key in afresh]
            if due:
                found = holders_of({path for trail in due for path in trail.files.values()})
                for trail in due:
                    trail.take([found[path] for path in trail.files.values()], now)
            self._publish(trails.values(), now)

    def _trail(self, key: SegmentId, run: Run) -> Trail:
        trail = self._trails.get(key) or Trail(run)
        trail.run = run
        paths = [path for path in run.attempts[-1].paths if "://" not in path][:MOST_FILES]
        if paths != list(trail.files):
            trail.files, trail.search_at = {path: os.path.realpath(path) for path in paths}, 0.0
        return trail

    def _publish(self, trails: Iterable[Trail], now: float) -> None:
        writers = {
            path: writer
            for path, writer in self.writers.items()
            if writer.exited and now - writer.checked < REMEMBERED
        }
        for trail in trails:
            if (sign := trail.sign(now)) is not None:
                writers |= dict.fromkeys(trail.files, sign)
            elif trail.holders.processes:
                writers = {path: each for path, each in writers.items() if path not in trail.files}
        if _differ(self.writers, writers):
            self.writers = writers
            save_signs(self._client.set_state, WRITERS, writers)


def _just_ended(run: Run, now: float) -> bool:
    recent = now - (run.last_write or 0.0) <= run.rhythm.patience
    return recent and run.status != "finished"


def _differ(old: Mapping[str, Writer], new: Mapping[str, Writer]) -> bool:
    if old.keys() != new.keys():
        return True
    return any(
        replace(writer, checked=old[path].checked) != old[path]
        or abs(writer.checked - old[path].checked) >= RENEWED
        for path, writer in new.items()
    )


def _stat(path: str) -> os.stat_result:
    """All zeros for a file that is gone."""
    with suppress(OSError):
        return os.stat(path)
    return os.stat_result((0,) * 10)
