"""Turns rows into points: the part that CSV, JSON, Parquet and W&B files share."""

from __future__ import annotations

import re
from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import lru_cache, partial
from typing import Any

import msgspec
import numpy as np
from msgspec import Struct
from numpy.typing import NDArray

from domain.curves import Curve, Floats, Ints
from domain.logs import Line, Mark, SegmentChunk, StepRule
from ingest.formats import cells
from ingest.formats.base import Context
from ingest.formats.cells import Raw, Reader
from ingest.formats.columns import (
    EPOCH_STRENGTH,
    NAMED_STEP_STRENGTH,
    is_long,
    is_loss,
    lane_and_metric,
    role,
    strongest,
)
from ingest.formats.frameworks import TIMED_FROM_LAUNCH, framework_of
from ingest.formats.segments import Batch, Lane, Segmenter, merged

MAX_STEP = 2.0**53  # beyond it a float holds no whole numbers
MAX_NAME = 500
WITHOUT_LOSS = "records_without_loss"
_FEW_WITHOUT_LOSS = 2  # a closing record, or a save's, may have a step and no loss
_AMBIGUOUS_DATE = re.compile(r"\d\d?[/-]\d\d?[/-]\d\d")
Points = tuple[str, Ints, Floats]  # a metric's name, rows and values
_COUNTED = StepRule(basis="the order of the rows")


class Cells(Struct, frozen=True, eq=False):
    """One column, which may have cells in only some rows."""

    rows: Ints
    raw: Raw

    def numbers(self, read: Reader = cells.number) -> tuple[Ints, Floats]:
        values, present = cells.numbers(self.raw, read)
        return self.rows if present is None else self.rows[present], values

    def first(self) -> tuple[int, Any] | None:
        """The first cell that is not empty, and its row."""
        pairs = zip(self.rows, self.raw, strict=True)
        return next(((int(row), cell) for row, cell in pairs if cell not in (None, "")), None)

    def groups(self) -> dict[str, Ints]:
        """The rows of each distinct text."""
        found = defaultdict(list)
        for row, cell in zip(self.rows.tolist(), self.raw, strict=True):
            if isinstance(cell, str | int | float):
                found[label(str(cell))].append(row)
        return {text: np.array(rows) for text, rows in found.items() if text}


@dataclass(frozen=True, eq=False)
class Table:
    positions: Ints
    columns: Mapping[str, Cells]
    marks: Sequence[Mark] = ()  # one without a step or time gets that of the row at or before it
    launches: Sequence[int] = ()
    lines: Sequence[Line] = ()  # output that a tracker captured

    def take(self, rows: Ints) -> Table:
        renumbered = np.full(len(self.positions), -1)
        renumbered[rows] = np.arange(len(rows))
        columns = {}
        for name, column in self.columns.items():
            if len(held := np.flatnonzero(renumbered[column.rows] >= 0)):
                raw = (
                    column.raw[held]
                    if isinstance(column.raw, np.ndarray)
                    else [column.raw[i] for i in held.tolist()]
                )
                columns[name] = Cells(renumbered[column.rows[held]], raw)
        return replace(self, positions=self.positions[rows], columns=columns)

    def column(self, kind: str) -> Cells | None:
        return None if (name := strongest(self.columns, kind)) is None else self.columns[name]


@lru_cache(maxsize=1 << 16)
def label(text: str) -> str:
    """A metric's or a run's name as it can be stored."""
    return text.strip()[:MAX_NAME].encode(errors="replace").decode()


class Axis(msgspec.Struct, omit_defaults=True):
    """Where one lane's steps stand."""

    strength: int = 0  # of the best step column so far; 0 while rows are only counted
    loss_strength: int = 0  # the same, among the rows that hold a loss
    step: int = 0
    printed: int = 0  # the latest training row's step and epoch, as printed
    epoch: float = 0.0
    offset: int = 0  # added to steps that start again with each epoch
    offsets: dict[int, int] = {}  # by epoch
    attempt: float | None = None
    trained: int | None = None  # the step of the latest row with a training metric
    lossless: int = 0  # rows since then that have a later step and an empty loss
    elapsed: float = 0.0  # since the launch, at the latest row with a loss


class TableState(msgspec.Struct, omit_defaults=True):
    lanes: dict[str, Lane] = {}
    axes: dict[str, Axis] = {}
    lane: str = ""  # of the latest row
    rank: float | None = None  # of several ranks that write one file, the first is read
    clock_seen: bool = False
    dated: bool = False
    elapsed: bool = False
    total: float | None = None
    framework: str | None = None


def _carried(values: NDArray[Any], held: NDArray[np.bool_], before: float) -> NDArray[Any]:
    """Each row's value, or else the latest before it."""
    if held.all():
        return values
    latest = np.maximum.accumulate(np.where(held, np.arange(len(held)), -1))
    return np.where(latest >= 0, values[latest], before)


@dataclass
class TableReader:
    state: TableState
    context: Context
    facts: Mapping[str, str] = field(default_factory=dict)
    evaluation: bool = False

    def __post_init__(self) -> None:
        self._segmenter = Segmenter(
            self.state.lanes, self.context, facts=self.facts, evaluation=self.evaluation
        )

    def read(self, table: Table) -> list[SegmentChunk]:
        self.state.framework = self.state.framework or framework_of(table.columns, {})
        self._segmenter.framework = self.state.framework
        table = replace(table, marks=[*table.marks, *self._unreadable_date(table)])
        return [
            chunk
            for lane, rows in self._lanes(self._one_rank(table))
            for chunk in self._read_lane(lane, rows)
        ]

    def _unreadable_date(self, table: Table) -> list[Mark]:
        """Says once, at the first time in a file, that its dates are left out."""
        if self.state.clock_seen:
            return []
        clocks = [name for name in sorted(table.columns) if role(name).kind == "time"]
        firsts = [first for name in clocks if (first := table.columns[name].first())]
        if not firsts:
            return []
        row, cell = min(firsts, key=lambda first: first[0])
        self.state.clock_seen = True
        if not isinstance(cell, str) or not _AMBIGUOUS_DATE.match(cell):
            return []
        text = (
            f"dates such as {label(cell[:10])} are left out, since day and month could be swapped; "
            "write the year first"
        )
        return [Mark(int(table.positions[row]), "gap", text=text)]

    def _one_rank(self, table: Table) -> Table:
        if (column := table.column("rank")) is None:
            return table
        rows, ranks = column.numbers()
        if self.state.rank is None and len(ranks):
            self.state.rank = float(ranks[0])
        others = rows[(ranks != self.state.rank) & np.isfinite(ranks)]
        return (
            table.take(np.setdiff1d(np.arange(len(table.positions)), others))
            if len(others)
            else table
        )

    def _lanes(self, table: Table) -> Iterator[tuple[str, Table]]:
        column = table.column("lane") or (
            table.columns.get("run_id") if is_long(table.columns) else None
        )
        if column is None or not (groups := column.groups()):
            yield self.state.lane, table
            return
        names = list(dict.fromkeys([self.state.lane, *groups]))
        codes = np.full(len(table.positions), -1)
        for code, name in enumerate(names):
            codes[groups.get(name, [])] = code
        codes = _carried(codes, codes >= 0, 0)
        self.state.lane = names[codes[-1]]
        owners = np.concatenate([[0], codes])

        def owner(position: int) -> int:
            return int(owners[np.searchsorted(table.positions, position, "right")])

        for code, name in enumerate(names):
            own = replace(
                table.take(np.flatnonzero(codes == code)),
                marks=[mark for mark in table.marks if owner(mark.position) == code],
                launches=[position for position in table.launches if owner(position) == code],
                lines=[line for line in table.lines if owner(line.position) == code],
            )
            yield name, own

    def _read_lane(self, lane: str, table: Table) -> Iterator[SegmentChunk]:
        axis = self.state.axes.setdefault(lane, Axis())
        times, spent = self._times(table)
        points = list(_points(table, spent))
        steps = self._steps(table, axis, points)
        points += self._without_loss(table, axis, points, steps)
        pieces: dict[str, dict[str, list[Curve]]] = {lane: {}}
        for name, rows, values in points:
            run, name = lane_and_metric(name) if not lane else (lane, name)
            if role(name).kind != "skip" and (run == lane or role(name).kind == "metric"):
                curve = Curve(steps[rows], values, times[rows], table.positions[rows])
                pieces.setdefault(run, {}).setdefault(name, []).append(curve)
        self._segmenter.wall_clock = self.state.dated or not self.state.elapsed
        self._segmenter.step_rule = _COUNTED if axis.strength == 0 and axis.step else None
        for run, curves in pieces.items():
            batch = Batch({name: merged(parts) for name, parts in curves.items()})
            if run == lane:
                batch.marks = sorted(
                    [*_placed(table, steps, times), *self._totals(table)],
                    key=lambda mark: mark.position,
                )
                batch.launches = [*table.launches, *_attempts(table, axis)]
                if self.state.framework in TIMED_FROM_LAUNCH and not self.state.dated:
                    batch.launches += _clock_restarts(table, axis, points, times)
                batch.lines = list(table.lines)
            yield from self._segmenter.cut(batch, run)

    def _without_loss(
        self, table: Table, axis: Axis, points: Sequence[Points], steps: Ints
    ) -> list[Points]:
        """Counts the rows on end in which steps go on with an empty loss and no other sign of life.

        Many writers turn NaN into null, but sparse logs use null too, so the detectors judge it.
        """
        trained, measured, empty = np.zeros((3, len(steps)), np.bool_)
        for name, rows, _ in points:
            if self._segmenter.trains(name):
                trained[rows] = measured[rows] = True
            elif self._segmenter.evaluates(name):
                measured[rows] = True
        for name, column in table.columns.items():
            if is_loss(name) and self._segmenter.trains(name):
                empty[column.rows] = True
        if not len(steps):
            return []
        last_trained = _carried(steps, trained, np.nan if axis.trained is None else axis.trained)
        lossless = empty & ~measured & (steps > last_trained)
        so_far = axis.lossless + np.cumsum(lossless)
        counts = so_far - _carried(so_far, trained, 0)
        axis.lossless = int(counts[-1])
        if trained.any():
            axis.trained = int(last_trained[-1])
        rows = np.flatnonzero(lossless & (counts > _FEW_WITHOUT_LOSS))
        return [(WITHOUT_LOSS, rows, counts[rows].astype(np.float64))] if len(rows) else []

    def _totals(self, table: Table) -> Iterator[Mark]:
        if (column := table.column("total")) is None:
            return
        rows, totals = column.numbers()
        plausible = (totals > 0) & (totals < MAX_STEP)
        rows, totals = rows[plausible], totals[plausible]
        for index in np.flatnonzero(np.diff(totals, prepend=self.state.total or 0)):
            self.state.total = float(totals[index])
            yield Mark(
                int(table.positions[rows[index]]),
                "fact",
                key="total_steps",
                text=str(int(totals[index])),
            )

    def _times(self, table: Table) -> tuple[Floats, dict[str, tuple[Ints, Floats]]]:
        """Each row's time, and the numbers that only look like times, such as durations."""
        dates = np.full(len(table.positions), np.nan)
        elapsed = dates.copy()
        others = {}
        for name in sorted(table.columns, key=lambda name: (role(name).strength, name)):
            column, kind = table.columns[name], role(name).kind
            if kind == "time":
                rows, values = column.numbers(partial(cells.moment, zone=self.context.zone))
                dated = np.isfinite(seconds := cells.epoch_seconds(values))
                dates[rows[dated]] = seconds[dated]
                if "wall" in name.lower():  # a wall time that is no date counts from the launch
                    elapsed[rows[~dated]] = values[~dated]
                else:
                    others[name] = rows[~dated], values[~dated]
            elif kind == "elapsed":
                rows, values = column.numbers(partial(cells.duration, unit=role(name).unit))
                elapsed[rows] = values * role(name).unit
        since_dated: NDArray[np.bool_] = (
            np.logical_or.accumulate(np.isfinite(dates)) | self.state.dated
        )
        self.state.dated |= bool(since_dated.any())
        self.state.elapsed |= bool(np.isfinite(elapsed).any())
        return np.where(since_dated | np.isinf(elapsed), dates, elapsed), others

    def _steps(self, table: Table, axis: Axis, points: Sequence[Points]) -> Ints:
        """Each row's step.

        A row belongs to the step before it, unless it has the best step column so far, or one as
        good as the losses have.
        """
        size = len(table.positions)
        if not size:
            return np.zeros(0, np.int64)
        printed, strengths, epochs = _printed_steps(table)
        best = np.maximum(np.maximum.accumulate(strengths), axis.strength)
        training, counted = np.zeros((2, size), np.bool_)
        for name, rows, _ in points:
            if self._segmenter.trains(name):
                training[rows] = True
                counted[rows] |= is_loss(name)
        of_losses = np.maximum(np.maximum.accumulate(strengths * counted), axis.loss_strength)
        own = (strengths == best) & (best > 0)
        own |= strengths >= np.maximum(of_losses, NAMED_STEP_STRENGTH)
        if best[0] == 0:
            printed = np.where(best == 0, axis.step + np.cumsum(counted), printed)
        printed += _epoch_offsets(
            axis, printed, epochs, np.flatnonzero(own & training & np.isfinite(epochs))
        )
        steps: Ints = _carried(printed, own | (best == 0), axis.step)
        axis.strength, axis.step = int(best[-1]), int(steps[-1])
        axis.loss_strength = int(of_losses[-1])
        return steps


def _printed_steps(table: Table) -> tuple[Ints, Ints, Floats]:
    """Each row's best step cell, the strength of that cell's column, and the row's whole epoch."""
    printed, strengths = np.zeros((2, len(table.positions)), np.int64)
    epochs = np.full(len(table.positions), np.nan)
    counters = [name for name in table.columns if role(name).kind in ("step", "epoch")]
    counters.sort(key=lambda name: (role(name).kind == "step", role(name).strength, name))
    for name in counters:
        rows, values = table.columns[name].numbers()
        if is_epoch := role(name).kind == "epoch":
            epochs[rows] = np.floor(values)
        whole = (np.abs(values) < MAX_STEP) & (values == np.floor(values))
        printed[rows[whole]] = values[whole]
        strengths[rows[whole]] = EPOCH_STRENGTH if is_epoch else role(name).strength
    return printed, strengths, epochs


def _epoch_offsets(axis: Axis, printed: Ints, epochs: Floats, rows: Ints) -> Ints:
    """What turns a step that starts again with each epoch into a global one.

    A step that falls in any other way is a restart.
    """
    offsets, changed = np.zeros(len(printed), np.int64), np.zeros(len(printed), np.bool_)
    before = axis.offset
    steps, within = np.append(axis.printed, printed[rows]), np.append(axis.epoch, epochs[rows])
    for index in np.flatnonzero((np.diff(steps) < 0) | (np.diff(within) < 0)):
        epoch = int(np.clip(within[index + 1], -MAX_STEP, MAX_STEP))
        if within[index + 1] > within[index]:
            axis.offsets[epoch] = int(
                min(axis.offset + steps[index] + (steps[index + 1] == 0), MAX_STEP)
            )
        axis.offset = axis.offsets.get(epoch, 0)
        offsets[rows[index]], changed[rows[index]] = axis.offset, True
    axis.printed, axis.epoch = int(steps[-1]), float(within[-1])
    return _carried(offsets, changed, before)


def _points(table: Table, spent: Mapping[str, tuple[Ints, Floats]]) -> Iterator[Points]:
    """Each metric's name, rows and values."""
    found = dict(spent)
    named, valued = table.column("name"), table.column("value")
    for name, column in table.columns.items():
        if role(name).kind in ("metric", "epoch") or (column is valued and named is None):
            found[name] = column.numbers(partial(cells.quantity, name=name))
    if named and valued:
        rows, numbers = valued.numbers()
        values, held = np.zeros(len(table.positions)), np.zeros(len(table.positions), np.bool_)
        values[rows], held[rows] = numbers, True
        yield from (
            (name, at, values[at])
            for name, rows in named.groups().items()
            if len(at := rows[held[rows]])
        )
    yield from ((name, rows, values) for name, (rows, values) in found.items() if len(rows))


def _attempts(table: Table, axis: Axis) -> list[int]:
    """Where the launch changes, in a table that numbers them."""
    if (column := table.column("attempt")) is None:
        return []
    rows, numbers = column.numbers()
    rows, numbers = rows[np.isfinite(numbers)], numbers[np.isfinite(numbers)]
    if not len(rows):
        return []
    changes = np.diff(numbers, prepend=numbers[0] if axis.attempt is None else axis.attempt) != 0
    axis.attempt = float(numbers[-1])
    return [int(position) for position in table.positions[rows[changes]]]


def _clock_restarts(table: Table, axis: Axis, points: Sequence[Points], times: Floats) -> list[int]:
    """Where the time since the launch starts again: the only sign of a resume that redid no step.

    Two nodes that write one file differ a little, so it must fall by half.
    """
    rows = next((rows for name, rows, _ in points if name == "loss"), None)
    if rows is None or not len(rows := rows[np.isfinite(times[rows])]):
        return []
    elapsed = np.append(axis.elapsed, times[rows])
    axis.elapsed = float(elapsed[-1])
    return [int(position) for position in table.positions[rows[elapsed[1:] < elapsed[:-1] / 2]]]


def _placed(table: Table, steps: Ints, times: Floats) -> Iterator[Mark]:
    """The marks, with the step and time of the row that each stands on."""
    for mark in table.marks:
        row = int(np.searchsorted(table.positions, mark.position))
        if (
            mark.kind not in ("setting", "fact")
            and row < len(steps)
            and table.positions[row] == mark.position
        ):
            time = float(times[row]) if np.isfinite(times[row]) else None
            step = int(steps[row]) if mark.step is None else mark.step
            mark = Mark(
                mark.position, mark.kind, step, mark.time or time, mark.key, mark.text, mark.seconds
            )
        yield mark
