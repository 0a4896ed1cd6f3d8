"""Everything known about a run's attempts: the input of every analysis and chart."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from functools import cached_property

from msgspec import Struct

from domain.curves import Chain, Series, Span
from domain.logs import Facts, Line, Mark, SegmentId
from domain.segments import HEAD_POINTS, lead_series, logging_interval


class Excerpt(Struct, frozen=True):
    """The lines kept from one segment, with the clock offset applied."""

    path: str
    lines: Sequence[Line]
    # The position of the segment's last training record, if it holds any.
    last_record: int | None = None
    modified: float | None = None


@dataclass(eq=False)  # never altered, but a frozen one takes four times as long to make
class AttemptLog:
    """One launch, over all its segments. Steps, clocks, names and units are already corrected."""

    id: SegmentId  # of its first segment
    number: int  # from 1
    series: Mapping[str, Series] = field(default_factory=dict)
    marks: Sequence[Mark] = ()  # in log order, without settings and facts
    # Each rank's own timings and memory, by metric and rank. They are not in `series`.
    rank_series: Mapping[str, Mapping[int, Series]] = field(default_factory=dict)
    rank_hosts: Mapping[int, str] = field(default_factory=dict)
    facts: Facts = Facts()  # the user's `RunOptions` already override these
    framework: str | None = None
    cluster: str | None = None
    first_step: int | None = None  # None for a launch that died before its first step
    last_step: int | None = None
    # The number of the attempt that it went on from; None for a fresh start.
    parent: int | None = None
    resume_step: int | None = None  # the parent's last step that it builds on
    # Whether it is an ancestor of the latest attempt that logged a step, or that one itself.
    kept: bool = True
    # A kept attempt's later steps are abandoned; None if there is no limit.
    kept_until: int | None = None
    started: float | None = None
    ended: float | None = None  # the latest time printed
    wall_clock: bool = True  # False where point times give durations but no dates
    last_write: float | None = None  # when any of its files last changed
    last_loss_write: float | None = None  # when the file that brought its newest loss had changed
    inferred_steps: str | None = None  # what the steps were inferred from, if they were
    text_revision: int = 0  # changes when its kept lines or marks do
    paths: tuple[str, ...] = ()
    segments: tuple[SegmentId, ...] = ()
    # These two read the store, so call them only when needed.
    settings: Callable[[], Mapping[str, str]] = dict
    excerpts: Callable[[], Sequence[Excerpt]] = tuple

    @cached_property
    def lead(self) -> Series:
        """The series whose steps stand for the attempt's: the loss, or else the reward, ..."""
        return lead_series(self.series)

    @cached_property
    def interval(self) -> int | None:
        """The usual number of steps between its training records; None with fewer than two."""
        return logging_interval(self.lead.read(0, HEAD_POINTS))

    @cached_property
    def saved_steps(self) -> frozenset[int]:
        """The steps at which its logs confirm a save."""
        return frozenset(m.step for m in self.marks if m.kind == "save" and m.step is not None)

    def keeps(self, step: int) -> bool:
        return self.kept and (self.kept_until is None or step <= self.kept_until)

    def kept_points(self, metric: str) -> int:
        """How many of a metric's first points lie on the kept curve."""
        series = self.series.get(metric)
        if series is None or not self.kept:
            return 0
        return len(series) if self.kept_until is None else series.search(self.kept_until + 1)


class RunLog(Struct, frozen=True, eq=False, dict=True):
    name: str
    attempts: Sequence[AttemptLog]

    def attempt(self, number: int) -> AttemptLog:
        return self.attempts[number - 1]

    @property
    def trained(self) -> list[AttemptLog]:
        """The attempts that logged a step."""
        return [attempt for attempt in self.attempts if attempt.first_step is not None]

    def before(self, attempt: AttemptLog) -> Iterator[AttemptLog]:
        """The attempts before one, the latest first."""
        return map(self.attempt, range(attempt.number - 1, 0, -1))

    def parent(self, attempt: AttemptLog) -> AttemptLog | None:
        """The attempt that one went on from; None for a fresh start."""
        return None if attempt.parent is None else self.attempt(attempt.parent)

    def ancestors(self, attempt: AttemptLog) -> Iterator[AttemptLog]:
        """Its parent, then that one's parent, back to the fresh start."""
        while attempt.parent is not None:
            attempt = self.attempt(attempt.parent)
            yield attempt

    def oldest(self, attempt: AttemptLog) -> AttemptLog:
        """The fresh start that an attempt descends from, or is."""
        return self._oldest[attempt.number - 1]

    @cached_property
    def _oldest(self) -> list[AttemptLog]:
        found: list[AttemptLog] = []
        for attempt in self.attempts:
            found.append(attempt if attempt.parent is None else found[attempt.parent - 1])
        return found

    def source(self, attempt: AttemptLog) -> AttemptLog | None:
        """The ancestor that trained the step from which an attempt resumed."""
        if (step := attempt.resume_step) is None:
            return None
        for ancestor in self.ancestors(attempt):
            if ancestor.parent is None or step >= (ancestor.resume_step or 0):
                return ancestor
        return None

    def children(self, attempt: AttemptLog) -> Sequence[AttemptLog]:
        """The attempts that went on from one, in order."""
        return self._children.get(attempt.number, ())

    @cached_property
    def _children(self) -> dict[int | None, list[AttemptLog]]:
        found: dict[int | None, list[AttemptLog]] = {}
        for attempt in self.attempts:
            found.setdefault(attempt.parent, []).append(attempt)
        return found

    def inherited(self, attempt: AttemptLog, metric: str) -> Series:
        """The ancestors' points that an attempt builds on: what a detector looks back into."""
        return Chain(self._ancestry(attempt, metric))

    def kept(self, metric: str) -> Series:
        """A metric along the kept curve."""
        if not (trained := self.trained):
            return Chain([])
        own = [Span(trained[-1].series[metric])] if metric in trained[-1].series else []
        return Chain(self._ancestry(trained[-1], metric) + own)

    def _ancestry(self, attempt: AttemptLog, metric: str) -> list[Span]:
        spans: list[Span] = []
        limit = attempt.resume_step
        if limit is None:
            return spans
        for ancestor in self.ancestors(attempt):
            if (series := ancestor.series.get(metric)) is not None:
                spans.append(Span(series, 0, series.search(limit + 1)))
            if ancestor.resume_step is not None:
                limit = min(limit, ancestor.resume_step)
        return spans[::-1]
