"""In which order, and on which thread or process, the records that are due get made."""

from __future__ import annotations

from collections.abc import Callable, Collection, Sequence
from functools import partial
from time import monotonic

from msgspec import Struct

from analysis.lineage.grouping import Grouped
from domain.options import RunOptions, Signature
from domain.runs import Run
from domain.segments import Segment
from monitor.backlog import Backlog, Job
from monitor.errands import Errand, run_in_pairs
from monitor.record_maker import RecordMaker, Snapshot
from monitor.shared_work import done_in_parallel
from store.records import StoredRun

TURN_SECONDS = 0.1  # enough for a usual run, and for what is new in a large one
# Each unfinished analysis holds a batch of points in memory. With this many in hand, a run that has
# not been analysed before is begun only if it is small.
MOST_UNFINISHED = 4
SHORT_POINTS, FEW_SEGMENTS = 50_000, 20  # a small run is done within a turn, so it needs no thread
# After which a run's scan state is dropped, so that memory follows the live runs only.
IDLE_SECONDS = 3600

Work = Callable[[], list[StoredRun]]


class Family(Struct, frozen=True, eq=False):
    """One of the backlog's, with all that its records are made from."""

    runs: Sequence[tuple[Grouped, RunOptions]]
    before: Sequence[Sequence[Run]]  # for each, the stored runs that shared a segment with it
    segments: Sequence[Segment]
    store: Snapshot

    @property
    def short(self) -> bool:
        return sum(len(segment.lead) for segment in self.segments) < SHORT_POINTS

    @property
    def small(self) -> bool:
        return len(self.segments) <= FEW_SEGMENTS and self.short

    @property
    def modified(self) -> float:
        return max(segment.source.modified or 0 for segment in self.segments)

    def records(self, makers: Sequence[RecordMaker]) -> list[StoredRun]:
        return [
            maker.record(run, options, before, self.store)
            for maker, (run, options), before in zip(makers, self.runs, self.before, strict=True)
        ]


class RecordJobs:
    """It begins jobs in a backlog, and runs them. The backlog's owner takes their results."""

    def __init__(self, backlog: Backlog, signatures: Sequence[Signature], since: float) -> None:
        self._backlog = backlog
        self._new_maker = partial(RecordMaker, signatures, since)
        self._makers: dict[str, RecordMaker] = {}

    def maker(self, name: str) -> RecordMaker:
        if name not in self._makers:
            self._makers[name] = self._new_maker()
        return self._makers[name]

    def drop_idle_makers(self, runs: Collection[str], now: float) -> None:
        self._makers = {
            name: maker
            for name, maker in self._makers.items()
            if name in runs and now - maker.used < IDLE_SECONDS
        }

    def take_turns(self, families: Sequence[Family], deadline: float) -> None:
        """Runs that are being followed come first, then the others, the last written to first.

        Each kind gets at least one turn, and so does the work that is left unfinished.
        """
        followed = [family for family in families if self._is_followed(family)]
        others = [family for family in families if not self._is_followed(family)]
        others.sort(key=lambda family: -family.modified)
        unfinished = [job.errand for job in self._backlog.jobs if not job.errand.done]
        for queue in (followed, others):
            for family in queue:
                if queue is others and len(unfinished) >= MOST_UNFINISHED and not family.small:
                    continue
                errand = self._begin(family, self._going_on(family))
                if not errand.run(None if family.small else TURN_SECONDS):
                    unfinished.append(errand)
                if monotonic() > deadline:
                    break
        left = max(deadline - monotonic(), TURN_SECONDS)
        for errand in unfinished:
            errand.run(left / len(unfinished))

    def do_all(self, families: Sequence[Family]) -> None:
        for family in families:
            self._begin(family, self._going_on(family))
        for job in self._backlog.jobs:
            job.errand.run(None)

    def do_all_for_good(self, families: Sequence[Family], in_a_copy: Callable[[], None]) -> None:
        """No scan is kept to go on with, so other processes can take a share of the short runs.

        Each calls `in_a_copy` first. The time of long runs goes to NumPy and Arrow, outside the
        interpreter's lock, so for them threads do.
        """
        # In the order read, so that runs which share a row group find it decoded.
        ordered = sorted(families, key=lambda family: family.segments[-1].id)
        short = [family for family in ordered if family.short]
        short.sort(key=lambda family: len(family.segments))
        shared = done_in_parallel([partial(self._last_time, f) for f in short], in_a_copy)
        for place, family in enumerate(short):
            work = shared[place].copy if place in shared else partial(self._last_time, family)
            self._begin(family, work).run(None)
        long = (family for family in ordered if not family.short)
        run_in_pairs([self._begin(family, partial(self._last_time, family)) for family in long])

    def _is_followed(self, family: Family) -> bool:
        return all(run.name in self._makers for run, _ in family.runs)

    def _going_on(self, family: Family) -> Work:
        return partial(family.records, [self.maker(run.name) for run, _ in family.runs])

    def _last_time(self, family: Family) -> list[StoredRun]:
        work = self._going_on(family)
        for run, _ in family.runs:
            del self._makers[run.name]
        return work()

    def _begin(self, family: Family, work: Work) -> Errand[list[StoredRun]]:
        self._backlog.begin(job := Job(family.runs, Errand(work)))
        return job.errand
