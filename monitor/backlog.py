"""The runs whose stored records are out of date, and the work that has begun on them."""

from __future__ import annotations

from collections.abc import Collection, Iterable, Mapping, Sequence
from typing import NamedTuple

from msgspec import Struct

from analysis.lineage.grouping import Grouped
from analysis.lineage.union_find import UnionFind
from domain.options import RunOptions
from monitor.errands import Errand
from store.records import StoredRun


class Progress(NamedTuple):
    """How much of the store has been taken into account."""

    revision: int
    edit: int


def earliest(stages: Iterable[Progress]) -> Progress:
    revisions, edits = zip(*stages, strict=True)
    return Progress(min(revisions), min(edits))


class Job(Struct, frozen=True, eq=False):
    """The making of one family's records."""

    runs: Sequence[tuple[Grouped, RunOptions]]
    errand: Errand[list[StoredRun]]

    @property
    def names(self) -> list[str]:
        return [run.name for run, _ in self.runs]


class Backlog:
    """A family is the runs that share out the segments of some stored ones: most often, one run.

    Its records are stored together, so that no segment is ever in two runs or in none.
    """

    def __init__(self) -> None:
        # Each of these is given with what its stored records do take into account.
        self._due: dict[str, Progress] = {}
        self._jobs: dict[Job, Progress] = {}
        # For runs that were regrouped: the stored runs that held their segments.
        self._forebears: dict[str, Sequence[str]] = {}

    def __bool__(self) -> bool:
        return bool(self._due or self._jobs)

    @property
    def jobs(self) -> list[Job]:
        return list(self._jobs)

    @property
    def in_hand(self) -> set[str]:
        return {name for job in self._jobs for name in job.names}

    def runs(self) -> dict[str, Progress]:
        """All that are due or in hand."""
        return self._due | {name: since for job, since in self._jobs.items() for name in job.names}

    def add(self, names: Iterable[str], since: Progress) -> None:
        for name in names:
            self._due[name] = earliest([self._due[name], since]) if name in self._due else since

    def regroup(self, forebears: Mapping[str, Sequence[str]]) -> None:
        """Given for all the runs that there now are."""
        self._due = {name: since for name, since in self._due.items() if name in forebears}
        self._forebears = dict(forebears)

    def forebears(self, name: str) -> Sequence[str]:
        return self._forebears.get(name, (name,))

    def still_needed(self) -> set[str]:
        """The stored runs whose places are yet to be taken."""
        return {old for name in self.runs() for old in self.forebears(name)}

    def waiting(self) -> list[list[str]]:
        """The families that can be begun, the longest waiting first."""
        in_hand, names = self.in_hand, self.runs()
        families = UnionFind(names)
        heirs: dict[str, str] = {}
        for name in names:
            for old in (name, *self.forebears(name)):
                families.join(heirs.setdefault(old, name), name)
        return [family for family in families.groups() if in_hand.isdisjoint(family)]

    def begin(self, job: Job) -> None:
        self._jobs[job] = earliest([self._due.pop(name) for name in job.names])

    def finish(self, job: Job) -> None:
        del self._jobs[job]
        for name in job.names:
            self._forebears.pop(name, None)

    def drop(self, job: Job, runs: Collection[str]) -> None:
        """Its records are of no use, so those of its runs that still exist are due again."""
        self.add([name for name in job.names if name in runs], self._jobs.pop(job))
