"""What tells a quiet run from a hung or dead one."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass

from msgspec import Struct

from domain.logs import SegmentId


class Sighting(Struct, frozen=True):
    """How far a run's latest attempt had come when it was last looked at."""

    attempt: SegmentId
    files: int
    points: int
    marks: int
    written: float | None  # when the file that brought its newest point had changed
    printed: float | None  # the time printed with its newest step, save or evaluation


@dataclass(frozen=True)
class SeenError:
    """A line that looked like the end of an attempt, and what the attempt has done since."""

    attempt: SegmentId
    path: str
    line: int
    written: float  # when the attempt's files had last changed, as the line was first seen
    later_writes: int = 0  # how many times new steps have arrived since
    survived: bool = False


@dataclass(frozen=True)
class Rhythm:
    """How long a run is normally silent, and when it last was not. Durations are in seconds."""

    patience: float = 1800.0  # the silence after which it is stalled
    # When it last launched, stepped, saved or evaluated, by this machine's clock.
    progress: float | None = None
    usual: float | None = None  # between two records
    dated: bool = False  # whether the dates in its lines bear `progress` out
    watched: bool = False  # whether it was seen to grow, which no old log does
    pauses: tuple[float, ...] = ()  # the longest between printed times
    waits: tuple[float, ...] = ()  # the longest between writes, which shows buffering
    observed: float = 0.0  # how much of its history those cover
    sighting: Sighting | None = None
    errors: tuple[SeenError, ...] = ()

    @property
    def proven(self) -> bool:
        """Whether `progress` rests on more than a file's time, which copying the file renews."""
        return self.watched or self.dated


@dataclass(frozen=True)
class Job:
    """What the scheduler last said of a run's job."""

    id: str
    # Slurm's own word, or "HELD", or "GONE" for a job that left the queue with no account of why
    state: str
    checked: float
    ended: float | None = None
    successor: str | None = None  # a job that is waiting or starting to go on from it
    started: float | None = None  # when a running job last began to run


@dataclass(frozen=True, kw_only=True)
class Writer:
    """The process that was seen writing a log on this machine."""

    pid: int
    name: str
    checked: float
    started: float | None = None
    exited: bool = False  # it is gone, and so is everything else that held the log open
    written: float = 0.0  # when the log had last changed, as it exited


class Signs(Struct, frozen=True):
    """What is known of the runs' jobs from outside their logs."""

    jobs: Mapping[str, Job] = {}  # by job id
    writers: Mapping[str, Writer] = {}  # by the log's path
