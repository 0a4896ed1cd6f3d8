"""One segment: what is remembered of it between reads, and what one read adds to it."""

from __future__ import annotations

from dataclasses import replace

import numpy as np
from msgspec import Struct
from msgspec import field as default

from domain.curves import Curve
from domain.logs import Column, Line, Mark, SegmentChunk, SegmentHeader, StepRule
from domain.metrics import METRICS
from domain.secrets import mask_line
from ingest.formats.names import in_validation_log
from ingest.formats.text import layouts
from ingest.formats.text.decorations import plain
from ingest.formats.text.excerpts import ExcerptPicker
from ingest.formats.text.inference import StepInference
from ingest.formats.text.launch import LaunchState, Progress
from ingest.formats.text.layouts import LineField
from ingest.formats.text.step_tracker import Placement, Record, StepTracker

MAX_COLUMNS = 2000  # a mixture of experts that logs every layer's load reaches several hundred
_SPARE_COLUMNS = 100  # past that limit, for canonical metrics
MAX_KEPT = 2000  # characters of a kept line
_NEW_TRACKS = ("verl", "openrlhf")  # whose lines the first release read as a home-made loop's


class _Name(Struct, array_like=True):
    track: str
    metric: str | None
    scale: float
    rank: int
    outdated: bool = False  # an earlier release gave it this meaning, which is to be judged again


# Each rank's own columns are in canonical units already, and too many to remember by name.
_OF_ONE_RANK = _Name("", None, 1.0, 0)


class SegmentState(Struct, array_like=True):
    start: int
    tracks: StepTracker = default(default_factory=StepTracker)
    launch: LaunchState = default(default_factory=LaunchState)
    inference: StepInference = default(default_factory=StepInference)
    excerpts: ExcerptPicker = default(default_factory=ExcerptPicker)
    names: dict[str, _Name] = {}
    framework: tuple[int, str | None] = (0, None)  # that of the records with the highest priority
    clock_offset: float = 0.0
    wall_clock: bool = True
    first_time: float | None = None
    last_time: float | None = None
    last_record: int | None = None
    evaluated: int | None = None
    settings: int = 0
    # Dump lines since the last record, which are the next launch's if one follows.
    spare: list[str] = []
    gaps: int = 0
    chatter: list[int] = []  # the wording of opening lines that it also prints while it trains
    in_source: bool = False  # whether the latest lines are a script that the job printed
    rank: int | None = None  # the first to print a record
    many_ranks: bool = False
    timer: str = ""  # the one whose time on each rank is being listed
    nesting: list[tuple[int, str]] = []  # the open sections of a dump: their column and name
    reached: int = -1  # the step of the latest training record that was handed over

    def goes_on_without_loss(self, record: Record) -> Record:
        """A line that has only lost its loss, as a record of the track that had it."""
        layout, lead = record.layout, self.tracks.lead
        if layout.priority != layouts.LOSSLESS or layout.framework or lead is None:
            return record
        track = next(name for name, known in self.tracks.tracks.items() if known is lead)
        columns = (self.names.get(value.name) for value in layout.fields)
        is_later = record.step + lead.offset > lead.step
        if not (is_later and all(column and column.track == track for column in columns)):
            return record
        return record._replace(layout=replace(layout, track=track, priority=lead.priority))

    def count_record(self, record: Record) -> None:
        """Tell `inference` of a training record, if it is of a kind that prints no step."""
        layout = record.layout
        if layout.priority == layouts.COUNTED:
            self.inference.note_record(
                None if layout.epoch is None else record.values[layout.epoch]
            )
        elif layout.priority == layouts.BARE and len(self.tracks.tracks) == 1:
            self.inference.note_bare_record()

    def progress(self) -> Progress:
        tracks, lead = self.tracks, self.tracks.lead
        # A mark's step is never a count of records.
        step = self.inference.bar() if tracks.counted or lead is None else None
        if step is None and not tracks.counted:
            step = None if tracks.latest is None else tracks.latest - tracks.surplus
        running = tracks.trained or (
            lead is None and bool(step) and bool(self.inference.total_steps)
        )
        return Progress(
            running,
            tracks.first_step,
            step,
            lead.label if lead else "",
            lead.time if lead else np.nan,
            tracks.counted_out,
        )

    @property
    def full(self) -> bool:
        return len(self.names) >= MAX_COLUMNS

    def column(self, value: LineField, place: Placement) -> str | None:
        """The name under which a value is stored; None past the limit.

        Two tracks never share one.
        """
        name = place.prefix + value.name
        if (
            (known := self.names.get(name))
            and known.outdated
            and place.track in (known.track, *_NEW_TRACKS)
        ):
            del self.names[name]
        if name in self.names and self.names[name].track != place.track:
            name = f"{place.track}/{value.name}"
        if name not in self.names:
            # The loss may come after every layer's numbers.
            spare = _SPARE_COLUMNS * (value.claim is not None and value.claim.metric in METRICS)
            if len(self.names) >= MAX_COLUMNS + spare:
                return None
            order = (
                list(self.tracks.tracks).index(place.track)
                if place.track in self.tracks.tracks
                else 0
            )
            metric, scale, rank = value.claim or (None, 1.0, 0)
            self.names[name] = _Name(
                place.track,
                metric,
                scale,
                place.priority * 10_000 - order * 200 + rank if metric else 0,
            )
        return name

    def has_room_for(self, name: str) -> bool:
        """Whether a name that is canonical as it stands may be stored."""
        if name not in self.names and not self.full:
            self.names[name] = _Name("report", None, 1.0, 0)
        return name in self.names and self.names[name].track == "report"

    def header(self) -> SegmentHeader:
        rule = None
        if self.tracks.counted and (lead := self.tracks.lead):
            by_trainer = lead.priority == layouts.COUNTED
            rule = self.inference.rule() if by_trainer else self.inference.bare_rule()
        elif self.tracks.surplus:
            basis = "the printed count, which goes on through the epochs"
            rule = StepRule(offset=-self.tracks.surplus, basis=basis)
        return SegmentHeader(
            self.start,
            framework=self.launch.framework(self.framework[1]),
            step_rule=rule,
            clock_offset=self.clock_offset,
            wall_clock=self.wall_clock,
            first_time=self.first_time,
            last_time=self.last_time,
            last_record=self.last_record,
        )


class SegmentAddition(Struct):
    """What one read adds to a segment."""

    segment: SegmentState
    held_before: set[int]
    curves: dict[str, list[Curve]] = {}
    marks: list[Mark] = []
    # Lines that are kept so far, by position: their number, bytes and time. Only those still kept
    # at the end are decoded.
    lines: dict[int, tuple[int, bytes, float | None]] = {}

    def chunk(self, *, of_validations: bool) -> SegmentChunk:
        segment = self.segment
        columns = []
        for name, curves in self.curves.items():
            curve = Curve.join(curves)
            if len(curves) > 1 and (np.diff(curve.positions) < 0).any():
                curve = curve[np.argsort(curve.positions, kind="stable")]
            known = segment.names.get(name, _OF_ONE_RANK)
            metric = in_validation_log(known.metric) if of_validations else known.metric
            columns.append(Column(name, curve, metric, known.scale, known.rank))
        lines = [
            Line(position, number, mask_line(plain(raw).rstrip())[:MAX_KEPT], time)
            for position, (number, raw, time) in sorted(self.lines.items())
        ]
        return SegmentChunk(
            segment.header(),
            columns,
            self.marks,
            lines,
            sorted(self.held_before - segment.excerpts.held()),
        )
