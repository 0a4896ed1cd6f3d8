"""The monitor: read a bounded slice, store it, analyse what changed, tell whoever is on call."""

from __future__ import annotations

import ctypes
import logging
import os
import sys
import time
from collections.abc import Callable, Collection, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import suppress
from importlib import import_module
from typing import TYPE_CHECKING

from domain.errors import StoreError
from domain.logs import Chunk, Problem, Source
from domain.options import Root
from domain.runs import Run
from ingest.files.roots import public_path
from ingest.follow.follower import Follower, points_in
from ingest.follow.routine import eventful
from monitor.config import Config
from monitor.page_patterns import patterns_by_path
from monitor.signs import load_signs
from monitor.source_reports import save_root_problems
from monitor.store_client import StoreClient
from monitor.tuning import Tuning
from store.compaction import SETTLED_ROWS, compact, sweep
from store.lock import HEARTBEAT_SECONDS, Lock
from store.mirror import stored_sources
from store.upkeep import back_up_catalog, backed_up_parts
from store.writer import commit

if TYPE_CHECKING:
    from monitor.oncall import OnCall
    from monitor.record_updater import RecordUpdater

ROUND_SECONDS = 0.5  # the least between commits, so that many live runs share one
ANALYSIS_SECONDS = 0.3  # in a round; what is left goes on in the next
# An analysis that goes on beside a round gives the interpreter back within this many seconds. A
# commit asks for it at every statement, so Python's own 5 ms would add up.
SWITCH_SECONDS = 0.0002
BATCH_SECONDS = 1.0  # of a single read, at most, between commits
IDLE_SECONDS = 1.0
CHORES_SECONDS = 60
# From this many runs changing in a round, those that only log more numbers are analysed every few
# seconds, and not every round.
CROWD, CROWDED_SECONDS = 20, 5.0
RETRY_SECONDS = 5  # after the store refused a write

logger = logging.getLogger("runsitter.monitor")
Progress = Callable[[int, int], None]


def roots_of(config: Config, paths: Sequence[str]) -> list[Root]:
    """The PATHs given, with what the config says of them; with none, the config's sources."""
    configured = {public_path(root.path): root for root in config.sources}
    given = [configured.get(public_path(path)) or Root(path) for path in paths]
    return given or list(config.sources)


def _standing(run: Run | None) -> object:
    """What can change in a record while its data does not."""
    if run is None:
        return None
    verdicts = [(incident.acknowledged_by, incident.false_alarm) for incident in run.incidents]
    return (
        run.status,
        run.status_reason,
        run.notes,
        run.tags,
        run.hidden,
        run.snoozed_until,
        verdicts,
    )


def _keep_freed_memory() -> None:
    """Have glibc reuse large blocks.

    By default it maps each large array anew, and the page faults cost a tenth of an import. It
    also gives each thread a heap, so that what one frees is of no use to the next.
    """
    os.environ.setdefault("ARROW_DEFAULT_MEMORY_POOL", "system")  # and Arrow has one of its own
    trim_threshold, mmap_threshold, most_arenas = -1, -3, -8  # from malloc.h
    with suppress(AttributeError, OSError):  # another C library
        mallopt = ctypes.CDLL(None).mallopt
        mallopt(mmap_threshold, 32 << 20)
        mallopt(trim_threshold, 64 << 20)
        mallopt(most_arenas, 1)


class Monitor:
    """Holds the store's lock until it is closed. It has no clock of its own."""

    def __init__(
        self,
        client: StoreClient,
        roots: Sequence[Root],
        now: float,
        *,
        follow: bool,
        tuning: Tuning | None = None,
    ) -> None:
        self.client, self._roots, self._follow = client, roots, follow
        self._tuning = tuning or Tuning.of(client.config)
        self._lock = Lock(client.folder, now)
        self._beat_at = self._chores_at = float("-inf")
        self._merged_at = now
        self._told: dict[str, Run] = {}  # what the on-call side last heard of each run
        self._untold: set[str] = set()
        # The sources that were read in part, each with the last revision at which it was.
        self._read_in_part: dict[int, int] = {}
        self._waits: dict[str, int] = {}  # ended runs, each with the `segments_seen` that it awaits
        self._analysed = 0  # runs, since the analysis last caught up
        self._news: object = None
        # When a crowd of runs was last analysed, if nothing has happened since.
        self._crowded_at = float("-inf")
        self.trouble: str | None = None
        self.restarted: set[int] = set()  # sources that were read again from their start
        try:
            self._open(now)
        except BaseException:
            self._lock.release()
            raise

    def _open(self, now: float) -> None:
        client = self.client
        known, options = stored_sources(client.catalog), client.config.read_options
        self.follower = Follower(
            self._roots, known, options, follow=self._follow, exclude=[str(client.folder)]
        )
        self.follower.use_patterns(patterns_by_path(client.catalog))
        self._opened_at = now
        self._updater: RecordUpdater | None = None

    @property
    def updater(self) -> RecordUpdater:
        """Made when first needed, so that reading does not wait for the analysis to be imported."""
        if self._updater is None:
            from monitor.record_updater import RecordUpdater

            catalog, parts = self.client.catalog, self.client.parts
            self._updater = RecordUpdater(catalog, parts, self._tuning, self._opened_at)
        return self._updater

    def _stop_work(self) -> None:
        self.follower.close()
        if self._updater:
            self._updater.close()

    def close(self) -> None:
        self._stop_work()
        self._lock.release()

    @property
    def busy(self) -> bool:
        """Whether there is more to read or to analyse now."""
        return self.follower.busy or self.updater.busy

    def read(self, now: float) -> bool:
        """One bounded round of reading. Whether it stored anything."""
        chunks = list(self.follower.poll(now))
        # An import's parts gain little from a merge, and alerts would wait for it.
        if merge := not self.follower.busy or abs(now - self._merged_at) >= CHORES_SECONDS:
            self._merged_at = now
        self._store(chunks, now, merge=merge)
        if behind := self.follower.behind:
            self._read_in_part |= dict.fromkeys(behind, self.client.catalog.revision())
        if self._resting(now) and any(map(eventful, chunks)):
            self._crowded_at = float("-inf")
        self._beat(now)
        return bool(chunks)

    def _resting(self, now: float) -> bool:
        return 0 < now - self._crowded_at < CROWDED_SECONDS

    def _store(
        self,
        chunks: Sequence[Chunk],
        now: float,
        *,
        merge: bool = True,
        after: Future[None] | None = None,
    ) -> None:
        if after and not chunks:
            after.result()
        if chunks:
            commit(self.client.catalog, self.client.parts, chunks, after)
            self.restarted.update(chunk.source.id for chunk in chunks if chunk.restart)
            if merge:
                compact(self.client.catalog, self.client.parts, now)

    def read_all(
        self, clock: Callable[[], float] = time.time, progress: Progress | None = None
    ) -> None:
        """Read to the end of every source, then analyse."""
        _keep_freed_memory()
        known = self.client.names()
        # While a batch is parsed, the one before is encoded and the one before that is synced.
        with ThreadPoolExecutor(2, "runsitter-store") as writers:
            older = last = None
            while last is None or self.follower.busy:
                chunks = self._batch(clock, progress)
                if older:
                    older.result()
                older, last = last, writers.submit(self._store, chunks, clock(), after=last)
                self._beat(clock())
                import_module("monitor.record_updater")  # while the workers are busy
            last.result()
        changed = self.updater.update(clock(), thorough=True)
        self.updater.recheck_checkpoints(set(known) - changed, clock())
        self.updater.update(clock(), thorough=True)
        self._tidy(clock())

    def _batch(self, clock: Callable[[], float], progress: Progress | None) -> list[Chunk]:
        """Rounds of reading that share a commit: small parts would only have to be merged."""
        chunks: list[Chunk] = []
        deadline, points = time.monotonic() + BATCH_SECONDS, 0
        while True:
            for chunk in self.follower.poll(clock()):
                chunks.append(chunk)
                points += points_in(chunk)
            if progress:
                progress(*self.follower.backlog)
            if not self.follower.busy or points >= SETTLED_ROWS or time.monotonic() > deadline:
                return chunks

    def findings(self, now: float) -> tuple[list[Run], list[Problem]]:
        """The runs and the problems under this monitor's roots, in a store that may hold others."""
        sources = stored_sources(self.client.catalog)
        own = self._under_roots(sources)
        elsewhere = {source.path for source in sources} - {source.path for source in own}
        problems = [problem for problem in self.client.problems() if problem.path not in elsewhere]
        return self._runs_in(own, now), problems

    def runs(self, now: float) -> list[Run]:
        """Those under this monitor's roots."""
        return self._runs_in(self._under_roots(stored_sources(self.client.catalog)), now)

    def _under_roots(self, sources: Sequence[Source]) -> list[Source]:
        roots = self.watched
        folders = tuple(f"{root.rstrip('/')}/" for root in roots)
        return [
            s for s in sources if s.root in roots or s.path in roots or s.path.startswith(folders)
        ]

    def _runs_in(self, sources: Sequence[Source], now: float) -> list[Run]:
        ids = {source.id for source in sources}
        return [
            run
            for run in self.client.runs(now, hidden=True)
            if any(
                segment.source in ids for attempt in run.attempts for segment in attempt.segments
            )
        ]

    def step(self, now: float, seconds: float | None = None) -> list[Run]:
        """One round of following, with a limit on the seconds that go to analysis.

        It returns the runs whose data, edits or status changed.
        """
        try:
            if self.trouble:  # what was read may not have been stored, so go on from what was
                self._stop_work()
                self._open(now)
            self.follower.use_patterns(patterns_by_path(self.client.catalog))
            self.read(now)
            chores = abs(now - self._chores_at) >= CHORES_SECONDS
            if chores:
                self._chores_at = now
                watched = [name for name, run in self._told.items() if run.live or run.advice]
                self.updater.recheck_checkpoints(watched, now, hurried=seconds is not None)
                self._tidy(now)
            save_root_problems(self.client.catalog, self.follower.problems)
            changed = self._changed(now, self._analyse(now, seconds), everything=chores)
        except StoreError as error:
            if str(error) != self.trouble:
                logger.warning("%s. Nothing is lost; trying again.", str(error).rstrip("."))
            self.trouble = str(error)
            self._beat(now)
            return []
        self.trouble = None
        return changed

    def _analyse(self, now: float, seconds: float | None) -> set[str]:
        if self._resting(now) and not (self.updater.busy or self._read_in_part):
            return set()
        analysed = self.updater.update(now, seconds=seconds)
        self._untold |= analysed
        self._analysed += len(analysed)
        if not self.updater.busy:
            self._crowded_at = now if self._analysed >= CROWD else float("-inf")
            self._analysed = 0
            behind = self.follower.behind
            self._read_in_part = {
                id_: at for id_, at in self._read_in_part.items() if id_ in behind
            }
        return analysed

    def _changed(self, now: float, analysed: set[str], *, everything: bool) -> list[Run]:
        news = (len(self.client.edits()), load_signs(self.client.state))
        edited, self._news = news != self._news, news
        if everything or edited:
            runs = self.client.runs(now, hidden=True)
            self._told = {run.name: self._told[run.name] for run in runs if run.name in self._told}
        else:
            statuses = self.client.statuses(
                [name for name, run in self._told.items() if run.live], now
            )
            restless = {
                name for name, status in statuses.items() if status != self._told[name].status
            }
            runs = self.client.some_runs(self._untold | restless, now)
        changed = [
            run
            for run in runs
            if run.name in self._untold or _standing(self._told.get(run.name)) != _standing(run)
        ]
        self._untold = self._held_back(changed, analysed)
        changed = [run for run in changed if run.name not in self._untold]
        self._told.update((run.name, run) for run in changed)
        return changed

    def _held_back(self, runs: Sequence[Run], analysed: Collection[str]) -> set[str]:
        """Those whose verdict may yet be changed by an import, or by work that is under way."""
        updater, behind = self.updater, self.follower.behind
        outdated = updater.outdated()
        # A run that has ended may go on in a segment that is not yet placed. It waits for those
        # that had come by then, and for no later ones: in a sweep there are always more.
        waits = {r.name: self._waits.get(r.name, updater.segments_seen) for r in runs if not r.live}
        self._waits = {name: at for name, at in waits.items() if at > updater.segments_placed}
        if not (behind or outdated or self._waits):
            return set()

        def held(run: Run) -> bool:
            sources = {s.source for attempt in run.attempts for s in attempt.segments}
            # One first met as dead may also go on in a file that is not yet read.
            met_dead = not run.live and run.name not in self._told
            if run.name in self._waits or (behind and met_dead) or sources & behind:
                return True
            if run.name not in outdated:
                return False
            # A large live run is always due again, so a new record counts unless it is partial.
            return run.name not in analysed or any(
                self._read_in_part.get(source, -1) >= outdated[run.name] for source in sources
            )

        return {run.name for run in runs if held(run)}

    def _tidy(self, now: float) -> None:
        save_root_problems(self.client.catalog, self.follower.problems)
        sweep(self.client.catalog, self.client.parts, now, backed_up_parts(self.client.catalog))
        if self.client.catalog.durable:
            with suppress(StoreError):  # no room for a backup must not stop the watching
                back_up_catalog(self.client.catalog, now)

    def _beat(self, now: float) -> None:
        # Each round of an import, and its end.
        if self.follower.busy or abs(now - self._beat_at) >= HEARTBEAT_SECONDS:
            self._beat_at = float("-inf") if self.follower.busy else now
            self._lock.beat(now, self.watched, self.follower.backlog, self.trouble)

    @property
    def watched(self) -> tuple[str, ...]:
        return tuple(public_path(root.path) for root in self._roots)

    def follow(self, on_call: OnCall, keep_going: Callable[[], bool]) -> None:
        usual = sys.getswitchinterval()
        while keep_going():
            unfinished = self._updater is not None and self._updater.busy
            sys.setswitchinterval(SWITCH_SECONDS if unfinished else usual)
            began = time.monotonic()
            on_call.tick(self.step(time.time(), ANALYSIS_SECONDS), time.time())
            if self.trouble:
                time.sleep(RETRY_SECONDS)
            elif not self.busy:
                self.follower.wait(IDLE_SECONDS)
                time.sleep(max(0.0, ROUND_SECONDS - (time.monotonic() - began)))
