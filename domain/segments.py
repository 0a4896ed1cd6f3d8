"""A stored segment, with its steps, clock, names and units corrected."""

from __future__ import annotations

import math
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any, get_args, get_type_hints

from msgspec import Struct

from domain.curves import EMPTY, Curve, Series
from domain.logs import Facts, Line, Mark, SegmentHeader, SegmentId, Source
from domain.metrics import TRAINING_METRICS

HEAD_POINTS = 64  # enough to tell the logging interval and the level of the loss

_FACT_TYPES = {name: get_args(hint)[0] for name, hint in get_type_hints(Facts).items()}


def with_facts(facts: Facts, marks: Iterable[Mark]) -> Facts:
    """Add `fact` marks.

    Hosts add up; otherwise the latest value wins, and one that does not parse is passed over.
    """
    found: dict[str, Any] = {}
    for mark in marks:
        kind = _FACT_TYPES.get(mark.key)
        if mark.key == "hosts":
            names = (
                *found.get("hosts", facts.hosts),
                *(name.strip() for name in mark.text.split(",")),
            )
            found["hosts"] = tuple(dict.fromkeys(filter(None, names)))
        elif kind is bool:
            found[mark.key] = mark.text.lower() == "true"
        elif kind is str and mark.text:
            found[mark.key] = mark.text
        elif kind in (int, float):
            try:
                number = float(mark.text)
            except ValueError:
                continue
            if math.isfinite(number) and abs(number) < 2**62:
                found[mark.key] = kind(number)
    return replace(facts, **found) if found else facts


def pooled_facts(all_facts: Sequence[Facts]) -> Facts:
    """The first known value of each fact, and every host."""
    if len(all_facts) == 1:
        return all_facts[0]
    found: dict[str, Any] = {
        k: v for facts in reversed(all_facts) for k, v in vars(facts).items() if v is not None
    }
    found["hosts"] = tuple(dict.fromkeys(host for facts in all_facts for host in facts.hosts))
    return Facts(**found)


@dataclass(eq=False)  # never altered, but a frozen one takes four times as long to make
class Segment:
    """A snapshot: when its source grows, another object takes its place."""

    id: SegmentId
    source: Source
    header: SegmentHeader
    series: Mapping[str, Series] = field(default_factory=dict)  # none is empty
    marks: Sequence[Mark] = ()  # without settings and facts
    facts: Facts = Facts()
    modified: float | None = None  # its file's, if nothing in the file comes after it
    loss_write: float | None = None  # when the file had changed, as its newest loss was read
    text_revision: int = 0  # changes when its kept lines or marks do
    settings: Callable[[], Mapping[str, str]] = dict
    lines: Callable[[], Sequence[Line]] = tuple

    @cached_property
    def lead(self) -> Series:
        """The series whose steps stand for the segment's."""
        return lead_series(self.series)

    @cached_property
    def trains(self) -> bool:
        return any(metric in self.series for metric in TRAINING_METRICS)

    @cached_property
    def outcomes(self) -> tuple[str, ...]:
        """Its metrics that tell one training from another, the most telling first."""
        return tuple(metric for metric in ("reward", "loss") if metric in self.series)

    @cached_property
    def head(self) -> Curve:
        return self.lead.read(0, HEAD_POINTS).copy()

    @cached_property
    def first_step(self) -> int:
        return int(self.head.steps[0])

    @cached_property
    def _last_point(self) -> tuple[int, float]:
        points = self.head if len(self.lead) <= HEAD_POINTS else self.lead.read(-1)
        return int(points.steps[-1]), float(points.times[-1])

    @property
    def last_step(self) -> int:
        return self._last_point[0]

    @cached_property
    def record_period(self) -> tuple[float, float] | None:
        """The times of its first and last record, if they are dates."""
        if not (self.series and self.period):
            return None
        first, last = float(self.head.times[0]), self._last_point[1]
        return (first, last) if first <= last else None

    @cached_property
    def interval(self) -> int | None:
        return logging_interval(self.head)

    @cached_property
    def kinds(self) -> frozenset[str]:
        return frozenset(mark.kind for mark in self.marks)

    @cached_property
    def period(self) -> tuple[float, float] | None:
        """Its first and last printed time, if they are dates."""
        first, last = self.header.first_time, self.header.last_time
        if first is None or last is None or not self.header.wall_clock:
            return None
        return first + self.header.clock_offset, max(first, last) + self.header.clock_offset


def lead_series(series: Mapping[str, Series]) -> Series:
    """The most trusted training metric, or else the longest series."""
    for metric in TRAINING_METRICS:
        if metric in series:
            return series[metric]
    return max(series.values(), key=len, default=EMPTY)


def logging_interval(points: Curve) -> int | None:
    """The usual number of steps between these records; None if no two differ in their step."""
    gaps = points.steps[1:] - points.steps[:-1]
    gaps = gaps[gaps > 0]
    gaps.sort()
    return int(gaps[len(gaps) // 2]) if len(gaps) else None


class Member(Struct, frozen=True):
    """A segment's share in an attempt.

    A file that repeats earlier launches, as a trainer state does, gives only a range.
    """

    segment: SegmentId
    since: int | None = None  # the first step that counts
    until: int | None = None  # the last


# A run's attempts in order, each with its first segment first.
Layout = tuple[tuple[Member, ...], ...]


def segments_in(layout: Layout) -> Iterable[SegmentId]:
    return (member.segment for members in layout for member in members)
