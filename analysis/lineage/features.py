"""What grouping knows of one launch: its ids, folders, times, steps and how it ended."""

from __future__ import annotations

import math
from collections import Counter, defaultdict
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from weakref import WeakKeyDictionary

from analysis.detectors.diagnosis import ends_diverged
from analysis.endings.finish import reached_end
from analysis.lineage.evidence import Claim, Pointer, at_mark
from analysis.lineage.paths import LogPath, file_order, where
from analysis.lineage.save_folders import Folder, load_folder, save_folders
from domain.clock_changes import spans_going_back
from domain.logs import Facts, Mark, SegmentId
from domain.segments import Segment, pooled_facts

Period = tuple[float, float]

LAG_SECONDS = 120  # between the times at which two files of one launch record a step
FLUSH_SECONDS = 20  # between a process's last error and the last of its buffered output
SAME_MOMENT_SECONDS = 5  # less than any launch takes to start
ZONE_SECONDS = 1800  # time zones differ by a multiple of this,
WIDEST_ZONE = 14.1 * 3600  # and from UTC by less than this
REPEATED_HOUR = 3600
LIKE_FIRST_VALUE = 0.02  # a share: the first loss of one model and data set varies by less
USUAL_INTERVALS = (5, 10, 20, 25, 50, 100)
OPENINGS = frozenset({"launch", "resume", "fresh"})

# For as long as a snapshot lives, since it takes a scan of the whole curve.
_DIVERGED: WeakKeyDictionary[Segment, bool] = WeakKeyDictionary()


def is_text(segment: Segment) -> bool:
    return segment.source.format == "text"


def file_of(segment: Segment) -> tuple[int, str]:
    """What the segments of one log share."""
    return segment.id.source, segment.id.lane


def spacing(segment: Segment) -> int:
    """The steps between its records; 0 if not known. A lone record may be a fresh start's first."""
    return segment.interval or (segment.first_step if segment.first_step in USUAL_INTERVALS else 0)


def overlap(a: Period, b: Period) -> float:
    """The seconds that two periods share; negative for the time between them."""
    return min(a[1], b[1]) - max(a[0], b[0])


def whole_zones(lag: float) -> float:
    """The part of a lag between two clocks that a wrongly assumed zone can explain."""
    return ZONE_SECONDS * round(lag / ZONE_SECONDS) if abs(lag) < WIDEST_ZONE else 0.0


class Clocks:
    """Puts every file's times on the clock of the text logs under the same PATH.

    Text is often printed in another zone than this machine's, while event files are in UTC. A
    launch that wrote both shows the difference.
    """

    def __init__(self, launches: Iterable[Sequence[Segment]]) -> None:
        votes: dict[tuple[str, str | None], Counter[float]] = defaultdict(Counter)
        for segments in launches:
            dated = [(s, s.record_period or s.period) for s in segments if s.trains]
            text = next((period for s, period in dated if is_text(s) and period), None)
            for segment, period in dated:
                if text and period and not is_text(segment):
                    votes[self._key(segment)][whole_zones(text[0] - period[0])] += 1
        self._shifts = {key: counts.most_common(1)[0][0] for key, counts in votes.items()}

    @staticmethod
    def _key(segment: Segment) -> tuple[str, str | None]:
        return segment.source.root, segment.source.format

    def shifted(self, segment: Segment, period: Period | None) -> Period | None:
        shift = self._shifts.get(self._key(segment), 0.0)
        return (period[0] + shift, period[1] + shift) if period else None


@dataclass(eq=False)
class Launch:
    """The segments of one attempt, those with training records first."""

    segments: list[Segment]
    clocks: Clocks
    claims: list[Claim] = field(default_factory=list)  # why its segments are one launch
    detached: bool = False  # by a person, from the launch that it was taken for
    # The range of steps that counts, for segments that repeat other launches.
    since: dict[SegmentId, int] = field(default_factory=dict)
    until: dict[SegmentId, int] = field(default_factory=dict)

    def __post_init__(self) -> None:
        self.segments.sort(key=lambda segment: (not segment.trains, file_order(segment)))

    @cached_property
    def curves(self) -> list[Segment]:
        return [s for s in self.segments if s.trains] or [s for s in self.segments if s.series]

    @cached_property
    def main(self) -> Segment:
        """The segment that opens its curve, by logged steps if any are."""
        if not self.curves:
            return self.segments[0]
        return min(
            self.curves, key=lambda s: (not s.outcomes, bool(s.header.step_rule), s.first_step)
        )

    @cached_property
    def path(self) -> LogPath:
        return where(self.main)

    @property
    def first_step(self) -> int:
        return self.since.get(self.main.id, self.main.first_step)

    @cached_property
    def last_step(self) -> int:
        return max(segment.last_step for segment in self.curves)

    @cached_property
    def facts(self) -> Facts:
        facts = pooled_facts([segment.facts for segment in self.segments])
        tracker_ids = (where(segment).tracker_id for segment in self.segments)
        run_id = next(filter(None, tracker_ids), None)
        return replace(facts, run_id=run_id) if run_id else facts

    @cached_property
    def kinds(self) -> frozenset[str]:
        return frozenset().union(*(segment.kinds for segment in self.segments))

    @cached_property
    def framework(self) -> str | None:
        return next(filter(None, (segment.header.framework for segment in self.segments)), None)

    @cached_property
    def _resumes(self) -> list[tuple[Segment, Mark]]:
        """Its resume messages, those that give a step first."""
        resumed = (s for s in self.segments if "resume" in s.kinds)
        found = [(s, mark) for s in resumed for mark in s.marks if mark.kind == "resume"]
        return sorted(found, key=lambda pair: pair[1].step is None)

    @property
    def resume(self) -> Mark | None:
        return self._resumes[0][1] if self._resumes else None

    @cached_property
    def opening(self) -> Pointer:
        """Where its log shows how it began."""
        if self._resumes:
            return at_mark(*self._resumes[0])
        return self.pointer_to("fresh") or self.pointer_to("launch") or Pointer(self.main.id)

    def pointer_to(self, kind: str) -> Pointer | None:
        """To its first mark of a kind, in a text log if it has one."""
        having = [segment for segment in self.segments if kind in segment.kinds]
        if not having:
            return None
        segment = next(filter(is_text, having), having[0])
        return at_mark(segment, next(mark for mark in segment.marks if mark.kind == kind))

    def pointer_to_fact(self, name: str) -> Pointer:
        value = getattr(self.facts, name)
        segment = next((s for s in self.segments if getattr(s.facts, name) == value), self.main)
        return Pointer(segment.id, words=str(value))

    @cached_property
    def period(self) -> Period | None:
        """From one format alone where that tells it, since formats may differ in their zone."""
        dated = [s for s in self.segments if s.period]
        alike = [s for s in dated if s.source.format == self.main.source.format] or dated
        return _span([self.clocks.shifted(s, s.period) for s in alike])

    @cached_property
    def training_period(self) -> Period | None:
        """From its first record to its last: a successor may start up while it is torn down."""
        if not self.curves:
            return None
        dated = next((s for s in self.curves if s.record_period), None)
        return self.clocks.shifted(dated, dated.record_period) if dated else self.period

    @cached_property
    def modified(self) -> float | None:
        """When any of its files last changed."""
        return max(filter(None, (s.source.modified for s in self.segments)), default=None)

    @cached_property
    def save_folders(self) -> list[Folder]:
        return save_folders(self.segments)

    @cached_property
    def saved_paths(self) -> frozenset[str]:
        marks = (mark for segment in self.segments for mark in segment.marks)
        return frozenset(mark.text for mark in marks if mark.kind == "save" and mark.text)

    @cached_property
    def load_folder(self) -> Folder | None:
        return load_folder(self.segments)

    @cached_property
    def model_size(self) -> tuple[float | None, ...]:
        # The model's name will not do: a resume may give the checkpoint's path there.
        return self.facts.parameters, self.facts.layers, self.facts.hidden

    @property
    def crash_tracked(self) -> bool:
        """Whether a tracker saw it exit with an error before any closing line."""
        return "exit" in self.kinds and "finish" not in self.kinds

    @cached_property
    def finished(self) -> bool:
        if not self.curves or self.crash_tracked:
            return False
        return any(
            reached_end(
                marks=segment.marks,
                first_step=self.first_step,
                last_step=self.last_step,
                total_steps=self.facts.total_steps,
                over=True,
            )
            for segment in self.segments
        )

    @property
    def diverged(self) -> bool:
        if not self.curves:
            return False
        furthest = max(self.curves, key=lambda segment: segment.last_step)
        if furthest not in _DIVERGED:
            _DIVERGED[furthest] = ends_diverged(furthest.series)
        return _DIVERGED[furthest]

    @property
    def midway(self) -> bool:
        """Whether its steps begin where no fresh start would."""
        if "fresh" in self.kinds:
            return False
        if not self.curves:
            return self.resume is not None
        if self.main.source.cumulative and self.main.id not in self.since:
            return False  # a trainer state holds its history from the start
        interval = self.main.interval if self.resume else spacing(self.main)
        late = self.first_step > 1.5 * (interval or 1) + 1
        return late or bool(self.resume and self.resume.step)

    @property
    def starts_anew(self) -> bool:
        """Whether it counts its steps from the start."""
        return not self.midway if self.curves else "fresh" in self.kinds


def _span(periods: Iterable[Period | None]) -> Period | None:
    known = [period for period in periods if period]
    return (min(p[0] for p in known), max(p[1] for p in known)) if known else None


def at_once(a: Period | None, b: Period | None) -> bool:
    """Whether two periods of training overlap by more than clocks and buffers explain."""
    if not (a and b):
        return False
    shorter = min(a[1] - a[0], b[1] - b[0])
    if overlap(a, b) <= min(LAG_SECONDS, max(shorter / 2, 5)):
        return False
    # An hour is printed twice when the clocks go back, perhaps in a zone that is not known here.
    shared = max(a[0], b[0]), min(a[1], b[1])
    return overlap(a, b) > REPEATED_HOUR or not spans_going_back(*shared)


def concurrent(a: Launch, b: Launch) -> bool:
    return at_once(a.training_period, b.training_period)


def sizes_differ(a: Sequence[float | None], b: Sequence[float | None]) -> bool:
    return any(x and y and abs(x - y) > 0.02 * max(x, y) for x, y in zip(a, b, strict=True))


def other_model(a: Launch, b: Launch) -> bool:
    return sizes_differ(a.model_size, b.model_size)


_SETTINGS: Mapping[str, str] = {
    "peak_lr": "learning rate",
    "batch_size": "batch size",
    "model": "model",
}


def like_first_value(a: Launch, b: Launch) -> bool:
    """Whether both begin as one model on one data set would."""
    return math.isclose(a.main.head.values[0], b.main.head.values[0], rel_tol=LIKE_FIRST_VALUE)


def other_setting(a: Launch, b: Launch) -> str | None:
    """A main setting that both state, and state differently."""
    for name, title in _SETTINGS.items():
        mine, theirs = getattr(a.facts, name), getattr(b.facts, name)
        if mine is not None and theirs is not None and mine != theirs:
            return title
    return None
