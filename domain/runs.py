"""The RUN record: what the command line, the pages, the reports and the alerts all read."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Literal, get_args

from msgspec import Struct

from domain.advice import Advice, Resume
from domain.edits import Note
from domain.evidence import Evidence, Reason
from domain.forecasts import Forecast
from domain.goodput import Goodput, TimeSplit
from domain.incidents import Incident
from domain.kinds import KINDS
from domain.liveness import Rhythm
from domain.logs import Facts, SegmentId
from domain.metrics import Goal

# Worst first.
Status = Literal["stalled", "failed", "unreachable", "queued", "running", "stopped", "finished"]
STATUSES: tuple[Status, ...] = get_args(Status)

Ending = Literal[
    "finished",
    "time_limit",
    "preempted",
    "cancelled",
    "oom",
    "host_oom",
    "hardware",
    "network",
    "nccl_timeout",
    "cuda_error",
    "disk",
    "checkpoint",
    "data_loader",
    "nan",
    "code_error",
    "unknown",
]
ENDINGS: tuple[Ending, ...] = get_args(Ending)
# What a person can give; the config adds more.
CAUSES: tuple[str, ...] = (*ENDINGS, "divergence", "planned")
ROUTINE_ENDINGS: frozenset[Ending] = frozenset({"finished", "time_limit", "preempted", "cancelled"})
FAILURES: frozenset[Ending] = frozenset(ENDINGS) - ROUTINE_ENDINGS - {"unknown"}

JUST_DIED_SECONDS = 3600

CheckpointState = Literal["complete", "incomplete", "missing", "logged", "set_aside"]


@dataclass(frozen=True)
class Checkpoint:
    step: int
    state: CheckpointState
    attempt: int
    kept: bool = True
    path: str | None = None
    time: float | None = None
    modified: float | None = None  # when the disk says that its save ended

    @property
    def usable(self) -> bool:
        return self.kept and self.state in ("complete", "logged")


@dataclass(frozen=True)
class Exit:
    """Why an attempt ended, as far as its logs tell."""

    ending: Ending | None = None  # None where they show no end
    evidence: tuple[Evidence, ...] = ()
    suspect_hosts: tuple[str, ...] = ()
    suspect_ranks: tuple[int, ...] = ()
    time: float | None = None  # of the deciding line
    why: Reason | None = None


class Change(Struct, frozen=True):
    """One difference between an attempt and the one before it."""

    key: str
    before: str | None
    after: str | None


class Restart(Struct, frozen=True):
    """What a restart changed and what it cost."""

    changes: tuple[Change, ...] = ()
    lost_steps: int | None = None
    down_seconds: float | None = None


@dataclass(frozen=True)
class Attempt:
    """The fields that it shares with `AttemptLog` mean the same."""

    id: SegmentId
    number: int
    first_step: int | None = None
    last_step: int | None = None
    started: float | None = None
    ended: float | None = None
    exit: Exit = Exit()
    restart: Restart | None = None  # None for the first
    parent: int | None = None
    resume_step: int | None = None
    kept: bool = True
    kept_until: int | None = None
    facts: Facts = Facts()
    framework: str | None = None
    cluster: str | None = None
    inferred_steps: str | None = None
    time: TimeSplit | None = None
    mfu: float | None = None  # typical, in percent
    paths: tuple[str, ...] = ()
    segments: tuple[SegmentId, ...] = ()
    # Why its files are one launch, and why it belongs to its run.
    grouping: tuple[Reason, ...] = ()


class Latest(Struct, frozen=True):
    """A metric's newest point."""

    metric: str
    step: int
    value: float


class Loss(Struct, frozen=True):
    points: int = 0  # over all attempts, abandoned ones included
    first: tuple[int, float] | None = None
    last: tuple[int, float] | None = None
    time: float | None = None  # of the newest: as printed, or else when its file changed


@dataclass(frozen=True, kw_only=True)
class Headline:
    """The metric that a run is judged by: the loss, the reward in RL, or the user's choice."""

    metric: str = "loss"
    goal: Goal = "min"
    points: int = 0  # over all attempts, abandoned ones included
    last: tuple[int, float] | None = None
    time: float | None = None  # of the newest: as printed, or else when its file changed
    sparkline: tuple[float, ...] = ()  # the kept curve's bucket means


class MergeOffer(Struct, frozen=True, kw_only=True):
    """Another run that might be this one, on evidence too weak to act on."""

    run: str
    why: Reason


class Caveat(Struct, frozen=True):
    """Something that cannot be checked for this run, and how to make it checkable."""

    text: str
    fix: str
    blinds: bool = False  # whether it is so grave that the run cannot be called healthy


@dataclass(frozen=True)
class Run:
    """The monitor stores it; `status`, `notes`, acknowledgements and the last attempt's ending are
    settled on read."""

    name: str
    attempts: tuple[Attempt, ...]
    status: Status = "stopped"
    status_reason: str = ""
    status_why: Reason | None = None  # what the status rests on
    advice: Advice | None = None  # for a failed or stalled run
    resume: Resume | None = None
    parent: str | None = None  # the run that it was forked from
    follows: str | None = None  # the stage before it
    aliases: tuple[str, ...] = ()
    # Why it is a fork or a stage, or is kept apart from a run that looks like it.
    grouping: tuple[Reason, ...] = ()
    merge_offers: tuple[MergeOffer, ...] = ()
    bystander: bool = False  # a job that never logged a step and belongs to no run
    headline: Headline = Headline()
    loss: Loss = Loss()
    metrics: tuple[str, ...] = ()
    latest: tuple[Latest, ...] = ()
    checkpoints: tuple[Checkpoint, ...] = ()
    best_checkpoint: int | None = None  # by the headline metric, held-out figures first
    incidents: tuple[Incident, ...] = ()
    caveats: tuple[Caveat, ...] = ()
    mfu_basis: str | None = None  # "logged", or how it was computed
    goodput: Goodput | None = None
    forecast: Forecast | None = None
    rhythm: Rhythm = Rhythm()
    last_write: float | None = None
    reachable: bool = True
    notes: tuple[Note, ...] = ()
    tags: tuple[str, ...] = ()
    hidden: bool = False
    sensitivity: float = 1.0
    planned_steps: tuple[int, ...] = ()
    snoozed_until: float | None = None

    @property
    def id(self) -> SegmentId:
        """What an edit to the whole run attaches to."""
        return self.attempts[0].id

    @property
    def names(self) -> tuple[str, ...]:
        """Every name that it has had. A glob in the config matches any of them."""
        return (self.name, *self.aliases)

    @property
    def step(self) -> int | None:
        return next((a.last_step for a in reversed(self.attempts) if a.last_step is not None), None)

    @property
    def live(self) -> bool:
        return self.status in ("running", "queued", "stalled")

    @property
    def unjudged(self) -> Caveat | None:
        """Why the absence of an incident says nothing about this run, if it does not."""
        return next((caveat for caveat in self.caveats if caveat.blinds), None)

    def folded(self, now: float) -> bool:
        """Whether lists put it among the other jobs.

        A bystander that is seen to run, or has just died, may yet be a training launch.
        """
        if not self.bystander:
            return False
        if self.status != "failed":
            return not (self.live and self.rhythm.proven)
        died = self.last_write if self.rhythm.watched else self.attempts[-1].ended
        return died is None or now - died > JUST_DIED_SECONDS

    def spoilt(self, saved: Checkpoint) -> bool:
        """Whether it was saved inside open trouble that harms the weights, however whole it is."""
        harmful = (each for each in self.alarms if KINDS[each.kind].harm == "certain")
        return saved.kept and any(saved.step >= each.start for each in harmful)

    @property
    def alarms(self) -> list[Incident]:
        """The incidents that still need somebody, worst and then newest first."""
        found = [incident for incident in self.incidents if incident.alarming]
        return sorted(
            found,
            key=lambda incident: (
                incident.severity != "critical",
                -incident.attempt,
                -incident.start,
            ),
        )
