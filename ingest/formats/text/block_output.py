"""Notes what became of each line of a block, and hands a segment its points and lines in bulk."""

from __future__ import annotations

import math
from collections.abc import Iterator
from itertools import chain

import numpy as np
from msgspec import Struct

from domain.curves import Curve, Ints
from domain.metrics import of_rank
from ingest.formats.text.block import Block
from ingest.formats.text.clock import Clock
from ingest.formats.text.decorations import plain
from ingest.formats.text.excerpts import SURE, Alarm
from ingest.formats.text.layouts import LineLayout
from ingest.formats.text.numbers import numbers_at
from ingest.formats.text.pairs import Span
from ingest.formats.text.reading import FileRead
from ingest.formats.text.segment import MAX_COLUMNS, MAX_KEPT, SegmentAddition, SegmentState
from ingest.formats.text.step_tracker import Placement


class _Points(Struct):
    """The lines of one layout that became points, and their steps."""

    names: list[str | None]  # of each field's column
    singles: list[tuple[int, int]] = []
    streaks: list[Ints] = []

    def in_order(self) -> Ints:
        both = np.concatenate([np.array(self.singles, np.int64).T, *self.streaks], 1)
        return both[:, both[0].argsort(kind="stable")]


class BlockOutput:
    """Arrays have an item a line."""

    def __init__(self, reading: FileRead, block: Block, position: int) -> None:
        self.reading, self.block, state = reading, block, reading.state
        self.positions = block.starts + position
        self.clock = Clock(state.clock, reading.context)
        self.times = block.read_times(self.clock)
        stamped = np.maximum.accumulate(np.where(np.isnan(self.times), -1, np.arange(len(block))))
        self.latest = np.where(
            stamped < 0, np.nan if state.time is None else state.time, self.times[stamped]
        )
        newline = block.breaks == ord("\n")
        self.newlines = newline.cumsum() + state.newlines
        self.numbers = self.newlines - newline + 1
        # A line leaves this when it proves to be a record.
        self.text = block.where(lambda shape: shape.text)
        self.training = np.zeros(len(block), bool)
        self.reached = np.full(len(block), -1)  # the step of each training record
        self._first = 0  # of the lines not yet handed over
        self._points: dict[tuple[LineLayout, str], _Points] = {}
        self._of_ranks: dict[tuple[LineLayout, int], list[tuple[int, int]]] = {}  # lines and steps
        self._times_of_ranks: dict[str, list[int]] = {}  # the lines of each column

    def position(self, line: int) -> int:
        return self.positions.item(line)

    def time(self, line: int) -> float | None:
        """The latest printed, on this line or before it."""
        return None if math.isnan(time := self.latest.item(line)) else time

    def add(self, line: int, layout: LineLayout, place: Placement) -> None:
        if (points := self._points.get(key := (layout, place.track))) is None:
            segment = self.reading.additions[-1].segment
            was_full = segment.full
            points = _Points([segment.column(value, place) for value in layout.fields])
            self._points[key] = points
            if segment.full and not was_full:
                why = f"{MAX_COLUMNS:,} metrics were read, and any further names are passed over"
                self.reading.gap(self.position(line), why, self.time(line))
        points.singles.append((line, place.step))

    def add_streak(self, lines: Ints, layout: LineLayout, place: Placement, offset: int) -> None:
        """Training records that go on from one just added."""
        self.reached[lines] = self.block.steps[lines].astype(np.int64) + offset
        self._points[layout, place.track].streaks.append(np.array([lines, self.reached[lines]]))
        self.text[lines], self.training[lines] = False, True

    def add_of_rank(self, line: int, layout: LineLayout, rank: int, step: int) -> None:
        """One rank's own measures, from a record that several ranks print."""
        self._of_ranks.setdefault((layout, rank), []).append((line, step))

    def add_time_of_rank(self, line: int, name: str) -> None:
        self._times_of_ranks.setdefault(name, []).append(line)

    def _curves(self) -> Iterator[tuple[str, Curve]]:
        for (layout, _), points in self._points.items():
            named = zip(points.names, layout.fields, strict=True)
            columns = [(name, value.at, value.factor) for name, value in named if name is not None]
            yield from self._columns(layout, points.in_order(), columns)
        for (layout, rank), records in self._of_ranks.items():
            columns = [
                (of_rank(name, rank), at, factor) for name, at, factor in layout.own_measures
            ]
            yield from self._columns(layout, np.array(records, np.int64).T, columns)

    def _reports(self, segment: SegmentState, stop: int) -> Iterator[tuple[str, Curve]]:
        """The values of the reports on the ranks, each at the step of the record before it."""
        block = self.block
        records = np.flatnonzero(self.reached[self._first : stop] >= 0) + self._first
        before = segment.reached
        segment.reached = self.reached.item(records[-1]) if len(records) else before
        if not any(shape.report for shape in block.shapes):
            return
        steps = np.append(before, self.reached[records])
        for name, lines, span, divisor in self._report_lines(segment, stop):
            at = steps[records.searchsorted(lines)]
            if len(lines := lines[at >= 0]):
                values = numbers_at(block.data, block.starts[lines, None] + span)
                times, positions = self.latest[lines], self.positions[lines]
                self.text[lines] = False
                yield name, Curve(at[at >= 0], values / divisor, times, positions)

    def _report_lines(
        self, segment: SegmentState, stop: int
    ) -> Iterator[tuple[str, Ints, Span, float]]:
        """A column, some lines of one shape that give it, and where and in what unit they do."""
        block, kinds = self.block, self.block.kinds[self._first : stop]
        for kind, shape in enumerate(block.shapes):
            if shape.report and not shape.report.lists_ranks:
                lines = np.flatnonzero(kinds == kind) + self._first
                for name, span, divisor in shape.report.values:
                    if len(lines) and segment.has_room_for(name):
                        yield name, lines, span, divisor
        for name, listed in self._times_of_ranks.items():
            lines = np.array(listed)
            for kind in set(block.kinds[lines].tolist()):
                if report := block.shapes[kind].report:
                    _, span, divisor = report.values[0]
                    yield name, lines[block.kinds[lines] == kind], span, divisor

    def _columns(
        self, layout: LineLayout, records: Ints, columns: list[tuple[str, int, float]]
    ) -> Iterator[tuple[str, Curve]]:
        """`records` is a row of lines and a row of steps. A column has a name, place and factor."""
        lines, steps = records
        values = self.block.values[layout].T.take(self.block.rows[lines], 1)
        times, positions = self.times[lines], self.positions[lines]
        for name, at, factor in columns:
            scaled = values[at] if factor == 1 else values[at] * factor
            yield name, Curve(steps, scaled, times, positions)

    def hand_over(self, stop: int) -> None:
        """Give the open segment its share of the lines before `stop`."""
        addition = self.reading.additions[-1]
        with np.errstate(over="ignore"):
            for name, curve in chain(self._curves(), self._reports(addition.segment, stop)):
                addition.curves.setdefault(name, []).append(curve)
        segment, times = addition.segment, self.times[self._first : stop]
        if len(times := times[~np.isnan(times)]):
            segment.first_time = (
                float(times[0]) if segment.first_time is None else segment.first_time
            )
            segment.last_time = max(float(times.max()), segment.last_time or -math.inf)
        segment.clock_offset, segment.wall_clock = self.clock.offset_at(stop - 1)
        self._keep(addition, slice(self._first, stop))
        self._first, self._points, self._of_ranks, self._times_of_ranks = stop, {}, {}, {}

    def _keep(self, addition: SegmentAddition, share: slice) -> None:
        excerpts = addition.segment.excerpts
        records = np.where(self.training[share], self.positions[share], -1)
        record_before = np.maximum.accumulate(np.concatenate([[excerpts.last_record], records]))
        excerpts.last_record = int(record_before[-1])
        within = np.flatnonzero(self.text[share])
        if not len(within):
            return
        lines = within + share.start
        positions = self.positions[lines].tolist()
        alarms = [
            Alarm(at, strength, key, float(self.latest[lines[at]]), int(record_before[within[at]]))
            for at, (strength, key) in sorted(self._alarms(lines).items())
        ]
        head = excerpts.take(positions, alarms)
        held = excerpts.held()
        addition.lines = {
            at: kept for at, kept in addition.lines.items() if at in held or at <= excerpts.head_end
        }
        new = self.positions.searchsorted(
            sorted({*head, *(at for at in held if at >= positions[0])})
        )
        starts = self.block.starts[new]
        ends = np.minimum(self.block.ends[new], starts + 4 * MAX_KEPT)
        columns = self.positions[new], self.numbers[new], starts, ends, self.latest[new]
        for at, number, start, end, time in zip(*(each.tolist() for each in columns), strict=True):
            raw = self.block.data[start:end]
            addition.lines[at] = number, raw, None if math.isnan(time) else time

    def _alarms(self, lines: Ints) -> dict[int, tuple[int, int]]:
        """The strength and key of each that may be an error, by its place among `lines`."""
        block, found = self.block, {}
        kinds = block.kinds[lines]
        for at in np.flatnonzero(
            np.array([shape.alarm is not None for shape in block.shapes])[kinds]
        ).tolist():
            if alarm := block.shapes[kinds[at]].alarm:
                found[at] = alarm
        for at, line in enumerate(lines.tolist() if self.reading.signatures else ()):
            text = plain(block.raw(line)[:MAX_KEPT])
            for row, signature in enumerate(self.reading.signatures):
                if signature.search(text):
                    found[at] = SURE, row
        return found
