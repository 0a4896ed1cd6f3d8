"""Cuts the points of a structured log into segments, one a launch."""

from __future__ import annotations

import hashlib
from bisect import bisect_right
from collections.abc import Iterator, Mapping, Sequence
from functools import lru_cache
from itertools import pairwise

import msgspec
import numpy as np
from msgspec import Struct
from msgspec.structs import replace as amend

from domain.curves import Curve, Ints
from domain.errors import LogError
from domain.logs import Column, Line, Mark, SegmentChunk, SegmentHeader, StepRule
from domain.metrics import METRICS, TRAINING_METRICS
from domain.secrets import mask_line
from ingest.formats import names
from ingest.formats.base import Context
from ingest.formats.names import Claim
from ingest.formats.settings import settings_beside

# In one file; statistics for every layer of a large model come to a few thousand.
MAX_METRICS = 50_000
MAX_LANES = 5_000
MAX_SEGMENTS = 10_000  # in one lane; the longest real histories have a few hundred launches
KEPT_LINES = 150  # the last of a launch's captured output: a long traceback, and what led to it
_SKETCH = 32  # gives the count within a fifth or so, and half the estimate is taken to be safe
# An evaluation whose number is below this share of the training step is counted in epochs.
_EPOCH_SHARE = 1 / 8
_PLACEHOLDERS = ("mfu", "hfu", "memory")  # negative until they are first measured

_is_evaluation = lru_cache(maxsize=1 << 16)(names.is_evaluation)


class Lane(msgspec.Struct, omit_defaults=True):
    """What is remembered about the open segment of one of a file's runs."""

    start: int
    segments: int = 1
    steps: dict[str, int] = {}  # the latest of each training metric
    peaks: dict[str, float] = {}  # of the metrics whose unit shows in their size
    names: list[int] = []  # the smallest hashes of its names, from which their number is estimated
    first_time: float | None = None
    last_time: float | None = None
    last_record: int | None = None
    last_record_time: float | None = None
    # By evaluation metric: whether it is counted in epochs, as its first point showed.
    by_epoch: dict[str, bool] = {}
    lines: list[tuple[int, float | None]] = []  # the position and time of each kept line


class Batch(Struct):
    """What one read found for one lane, each list in the order of its positions."""

    curves: dict[str, Curve] = {}
    marks: list[Mark] = []
    # Positions at which the file itself says that a launch begins.
    launches: list[int] = []
    lines: list[Line] = []  # with their secrets not yet masked

    def first_position(self) -> int | None:
        positions = [int(curve.positions[0]) for curve in self.curves.values()]
        positions += [mark.position for mark in self.marks[:1]]
        positions += [line.position for line in self.lines[:1]]
        return min(positions, default=None)


class Segmenter(Struct):
    """Gives names their metrics, and starts a segment where a training metric's step goes back."""

    lanes: dict[str, Lane]  # part of the parser's state
    context: Context
    framework: str | None = None
    wall_clock: bool = True
    step_rule: StepRule | None = None
    evaluation: bool = False  # the whole file is a validation log, whatever its names say
    facts: Mapping[str, str] = {}  # true of every segment

    def claim(self, name: str) -> Claim | None:
        claim = names.canonical(name)
        if claim and self.evaluation:
            metric = names.in_validation_log(claim.metric)
            return claim._replace(metric=metric) if metric else None
        return claim

    def trains(self, name: str) -> bool:
        """Whether a name is logged at training steps."""
        if (alias := self.context.options.aliases.get(name)) in METRICS:
            return alias in TRAINING_METRICS
        return (claim := self.claim(name)) is not None and claim.metric in TRAINING_METRICS

    def evaluates(self, name: str) -> bool:
        return _is_evaluation(name) and not self.trains(name)

    def cut(self, batch: Batch, name: str = "") -> list[SegmentChunk]:
        """The chunks that a batch adds to a lane."""
        if (first := batch.first_position()) is None:
            return []
        if opened := name not in self.lanes:
            if len(self.lanes) >= MAX_LANES:
                raise LogError(f"it holds more than {MAX_LANES:,} runs; split the file")
            self.lanes[name] = Lane(first)
        _count_names(self.lanes[name], batch.curves)
        cuts = self._cuts(self.lanes[name], batch)
        chunks = []
        for index, piece in enumerate(_pieces(batch, cuts)):
            if index:
                self.lanes[name] = Lane(cuts[index - 1], self.lanes[name].segments + 1)
            if piece.curves or piece.marks or piece.lines:
                chunks.append(self._chunk(name, piece, opens=opened or index > 0))
        return chunks

    def _cuts(self, lane: Lane, batch: Batch) -> list[int]:
        """The positions at which new segments start."""
        cuts = [lane.start]
        for position, before in sorted(self._restarts(lane, batch)):
            # Each metric shows the same restart, and only the first to do so cuts.
            if before >= cuts[-1] and position > cuts[-1]:
                cuts.append(position)
        if lane.segments + len(cuts) - 1 > MAX_SEGMENTS:
            raise LogError(
                f"its step goes back more than {MAX_SEGMENTS:,} times; "
                "log the global step, and one run to a file"
            )
        return cuts[1:]

    def _restarts(self, lane: Lane, batch: Batch) -> Iterator[tuple[int, int]]:
        """Each sign of a restart: its position, and that of the last record before it."""
        yield from ((position, position - 1) for position in batch.launches)
        training = {name: curve for name, curve in batch.curves.items() if self.trains(name)}
        for name, curve in training.items():
            if curve.steps[0] < lane.steps.get(name, curve.steps[0]):
                yield int(curve.positions[0]), lane.start
            if len(falls := np.flatnonzero(curve.steps[1:] < curve.steps[:-1])):
                after, before = curve.positions[falls + 1], curve.positions[falls]
                yield from zip(after.tolist(), before.tolist(), strict=True)
        for resume in (mark.position for mark in batch.marks if mark.kind == "resume"):
            latest = -1 if lane.last_record is None else lane.last_record
            for curve in training.values():
                if count := curve.positions.searchsorted(resume):
                    latest = max(latest, int(curve.positions[count - 1]))
            yield resume, latest

    def _chunk(self, name: str, piece: Batch, *, opens: bool) -> SegmentChunk:
        lane = self.lanes[name]
        marks = self._opening(lane) if opens else []
        self._place_epochs(lane, piece.curves)
        columns = []
        for logged, curve in piece.curves.items():
            claim = self.claim(logged)
            if claim and claim.metric == "tokens_per_sec" and logged not in lane.steps:
                marks += _device_fact(logged, int(curve.positions[0]))
            if self.trains(logged):
                _note_training(lane, logged, curve)
            if claim and claim.metric in _PLACEHOLDERS:
                claim = claim._replace(scale=_scale(lane, logged, claim, curve))
                curve = curve[~(curve.values < 0)]
            if len(curve):
                columns.append(Column(logged, curve, *(claim or ())))
        _note_times(lane, piece)
        lines, dropped = _keep_lines(lane, piece.lines)
        header = SegmentHeader(
            start=lane.start,
            lane=name,
            framework=self.framework,
            step_rule=self.step_rule,
            wall_clock=self.wall_clock,
            first_time=lane.first_time,
            last_time=lane.last_time,
            last_record=_last_record(lane),
        )
        marks = sorted(marks + piece.marks, key=lambda mark: mark.position)
        return SegmentChunk(header, columns, marks, lines, dropped)

    def _place_epochs(self, lane: Lane, curves: dict[str, Curve]) -> None:
        """Move evaluations that are numbered by epoch to the training step at which they ran."""
        training = {name: curve for name, curve in curves.items() if self.trains(name)}
        for name, curve in curves.items():
            if lane.by_epoch.get(name) is False or not self.evaluates(name):
                continue
            reached = _training_steps(lane, training, curve.positions)
            if name not in lane.by_epoch:
                if not (trained := np.flatnonzero(reached > 0)).size:
                    continue
                first = trained[0]
                lane.by_epoch[name] = bool(curve.steps[first] + 1 <= reached[first] * _EPOCH_SHARE)
            if lane.by_epoch[name]:
                steps = np.maximum(curve.steps, reached)
                curves[name] = Curve(steps, curve.values, curve.times, curve.positions)

    def _opening(self, lane: Lane) -> list[Mark]:
        is_first = lane.segments == 1 and len(self.lanes) == 1
        marks = settings_beside(self.context, lane.start) if is_first else []
        return marks + [
            Mark(lane.start, "fact", key=key, text=text) for key, text in self.facts.items()
        ]


def _training_steps(lane: Lane, training: Mapping[str, Curve], positions: Ints) -> Ints:
    """The step that training had reached at each position.

    Speeds may be counted in samples, so only a loss or a reward is believed.
    """
    reached = np.zeros(len(positions), np.int64)
    for name in filter(_leads, {*lane.steps, *training}):
        steps = np.array([lane.steps.get(name, 0)])
        if (curve := training.get(name)) is not None:
            passed = curve.positions.searchsorted(positions, "right")
            steps = np.where(passed > 0, curve.steps[passed - 1], steps)
        reached = np.maximum(reached, steps)
    return reached


def _leads(name: str) -> bool:
    return (claim := names.canonical(name)) is not None and claim.metric in ("loss", "reward")


def _note_training(lane: Lane, name: str, curve: Curve) -> None:
    lane.steps[name] = int(curve.steps[-1])
    if curve.positions[-1] >= (lane.last_record or 0):
        lane.last_record, time = int(curve.positions[-1]), float(curve.times[-1])
        lane.last_record_time = time if np.isfinite(time) else None


def _note_times(lane: Lane, piece: Batch) -> None:
    times = [lane.first_time, lane.last_time]
    times += [mark.time for mark in piece.marks]
    times += [line.time for line in piece.lines]
    for curve in piece.curves.values():
        times += [float(np.fmin.reduce(curve.times)), float(np.fmax.reduce(curve.times))]
    if known := [time for time in times if time is not None and np.isfinite(time)]:
        lane.first_time, lane.last_time = min(known), max(known)


def _keep_lines(lane: Lane, new: Sequence[Line]) -> tuple[list[Line], list[int]]:
    """The new lines that are kept, and the positions of the old ones that make room for them."""
    kept = [amend(line, text=mask_line(line.text)) for line in new[-KEPT_LINES:]]
    held = lane.lines + [(line.position, line.time) for line in kept]
    lane.lines = held[-KEPT_LINES:]
    return kept, [position for position, _ in held[:-KEPT_LINES]]


def _last_record(lane: Lane) -> int | None:
    """Where the last training record stands among the kept lines.

    W&B writes a step's record once the next step begins or the process exits, so the last one
    follows the traceback. Their times give the true order.
    """
    if lane.last_record is None or lane.last_record_time is None:
        return lane.last_record
    later = (at for at, time in lane.lines if time is not None and time > lane.last_record_time)
    return min(lane.last_record, next(later, lane.last_record + 1) - 1)


def _count_names(lane: Lane, curves: Mapping[str, Curve]) -> None:
    """Refuse a lane with too many names.

    The state is too small to hold them all. But of n evenly spread hashes, the kth smallest lies
    near k/n of their range.
    """
    lane.names = sorted({*lane.names, *map(_hash, curves)})[:_SKETCH]
    estimate = _SKETCH * 2**31 // lane.names[-1] if len(lane.names) == _SKETCH else 0
    if max(len(curves), estimate) > MAX_METRICS:
        raise LogError(f"it holds more than {MAX_METRICS:,} metrics; does a name contain the step?")


@lru_cache(maxsize=1 << 16)
def _hash(name: str) -> int:
    return int.from_bytes(hashlib.blake2b(name.encode(errors="replace"), digest_size=4).digest())


def _device_fact(name: str, position: int) -> list[Mark]:
    if (one := names.counts_one_device(name)) is None:
        return []
    return [Mark(position, "fact", key="tokens_per_device", text=str(one).lower())]


def _scale(lane: Lane, name: str, claim: Claim, curve: Curve) -> float:
    """Where a name gives no unit, the largest value so far does."""
    sizes = np.abs(curve.values[np.isfinite(curve.values)])
    peak = lane.peaks[name] = float(sizes.max(initial=lane.peaks.get(name, 0.0)))
    if claim.metric != "memory":
        return 1.0 if peak > 1 or "%" in name else 100.0  # a fraction never passes 1
    # No device holds a thousand GiB, and none that trains a model uses less than that many MiB.
    if claim.scale != 1 or peak < 1e3:
        return claim.scale
    return 2**-10 if peak < 1e6 else 2**-30


def _pieces(batch: Batch, cuts: Sequence[int]) -> list[Batch]:
    if not cuts:
        return [batch]
    pieces = [Batch() for _ in range(len(cuts) + 1)]
    for name, curve in batch.curves.items():
        bounds = np.concatenate([[0], np.searchsorted(curve.positions, cuts), [len(curve)]])
        for index in np.flatnonzero(np.diff(bounds)):
            pieces[index].curves[name] = curve[bounds[index] : bounds[index + 1]]
    for mark in batch.marks:
        pieces[bisect_right(cuts, mark.position)].marks.append(mark)
    for line in batch.lines:
        pieces[bisect_right(cuts, line.position)].lines.append(line)
    return pieces


def merged(curves: Sequence[Curve]) -> Curve:
    """Pieces of one curve, in the order of their positions."""
    curve = Curve.join(curves)
    if all(before.positions[-1] <= after.positions[0] for before, after in pairwise(curves)):
        return curve
    return curve[np.argsort(curve.positions, kind="stable")]
