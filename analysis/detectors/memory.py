"""Memory creeping towards the device's limit: a leak that will end in an out-of-memory crash."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from analysis.detectors.arrays import newest
from analysis.detectors.reporting import figure, moment, numbers
from analysis.detectors.rules import Rules, Thresholds, bar
from analysis.detectors.scan import Context, Scan
from domain.curves import EMPTY, Curve, Floats
from domain.history import AttemptLog
from domain.incidents import Incident

BLOCKS = 8  # that show the trend
# Points in one; it doubles as the attempt goes on, so that the trend covers a quarter to a half of
# it.
FIRST_WIDTH = 8


class MemoryCreep(Thresholds, frozen=True):
    # Of the blocks, this share must peak higher than the one before: an allocator's cache grows in
    # a few jumps and then rests.
    rising: float = 0.8
    # The later half of them must have grown at least this share as much as the earlier: a cache
    # that is filling slows down.
    steady: float = 0.6
    # Growth over them under this share of the memory in use is no trend.
    growth: float = bar(0.01)
    # With no known limit, growth by this share is worth a note.
    unbounded_growth: float = bar(0.05)
    # With no known last step, it warns if memory runs out within this many times the steps that the
    # attempt has made.
    horizon: float = 4.0


class MemoryScan(Scan):
    def __init__(self, rules: Rules, metric: str) -> None:
        self.rule = rules.of(MemoryCreep)
        self.open: Incident | None = None
        self._start_over()

    def _start_over(self) -> None:
        self.peaks = EMPTY  # of each block, at its last step
        self.peak, self.filled, self.width = -np.inf, 0, FIRST_WIDTH

    def resume(self, step: int, hindsight: Sequence[Incident]) -> None:
        """A new process starts with empty memory."""
        self.open = None
        self._start_over()

    def ongoing(self) -> list[Incident]:
        return [self.open] if self.open else []

    def feed(self, points: Curve, context: Context) -> list[Incident]:
        ended: list[Incident] = []
        while len(points):
            taken, points = points[: self.width - self.filled], points[self.width - self.filled :]
            self.peak = float(np.fmax.reduce(taken.values, initial=self.peak))
            self.filled += len(taken)
            self.open = self.open and replace(self.open, end=int(taken.steps[-1]))
            if self.filled == self.width:
                self.peaks = Curve.join(
                    [self.peaks, newest(taken, 1).with_values(np.array([self.peak]))]
                )
                self.peak, self.filled = -np.inf, 0
                if len(self.peaks) > BLOCKS:  # the first block holds the start-up
                    self._judge(self.peaks[-BLOCKS:], context, ended)
                if len(self.peaks) == 4 * BLOCKS:
                    self.peaks = self.peaks[1::2].with_values(
                        self.peaks.values.reshape(-1, 2).max(axis=1)
                    )
                    self.width *= 2
        return ended

    def _judge(self, peaks: Curve, context: Context, ended: list[Incident]) -> None:
        if not self.open and not peaks.values[-1] > (1 + self.rule.growth) * peaks.values[0]:
            return  # as nearly always
        gains = np.diff(peaks.values)
        if self.open and not gains[len(gains) // 2 :].mean() > 0:
            ended.append(replace(self.open, outcome="lasting"))
            self.open = None
        latest, start, now = float(peaks.values[-1]), int(peaks.steps[0]), int(peaks.steps[-1])
        if now <= start or not self._grows_steadily(gains, latest):
            return
        grown, limit = float(gains.sum()), context.attempt.facts.device_memory
        rate = grown / (now - start)
        full_at = now + round(max(0.0, limit - latest) / rate) if limit else None
        in_reach = full_at is not None and full_at <= self._horizon(context.attempt, now)
        worth_a_note = limit is None and grown > self.rule.unbounded_growth * latest
        if not (self.open or in_reach or worth_a_note):
            return
        found = self.open or _incident(peaks, context.attempt)
        if in_reach and found.severity == "info":
            found = replace(found, severity="warning", detected_at=now)
        self.open = _described(found, latest=latest, rate=rate, limit=limit, full_at=full_at)

    def _grows_steadily(self, gains: Floats, latest: float) -> bool:
        early, late = gains[: len(gains) // 2].mean(), gains[len(gains) // 2 :].mean()
        return bool(
            (gains > 0).mean() >= self.rule.rising
            and late >= self.rule.steady * early
            and gains.sum() > self.rule.growth * latest
        )

    def _horizon(self, attempt: AttemptLog, now: int) -> float:
        """The last step that the attempt is expected to reach."""
        made = now - (attempt.first_step or 0)
        return attempt.facts.total_steps or now + self.rule.horizon * made


def _incident(peaks: Curve, attempt: AttemptLog) -> Incident:
    return Incident(
        kind="memory_creep",
        severity="info",
        attempt=attempt.number,
        start=int(peaks.steps[0]),
        end=int(peaks.steps[-1]),
        detected_at=int(peaks.steps[-1]),
        summary="",
        metric="memory",
        time=moment(peaks.times[0]),
    )


def _described(
    found: Incident, *, latest: float, rate: float, limit: float | None, full_at: int | None
) -> Incident:
    outlook = "The limit is unknown."
    if limit:
        outlook = f"At that rate the device's {figure(limit)} GiB run out near step {full_at:,}."
    summary = (
        f"Memory is at {figure(latest)} GiB and growing by {figure(1000 * rate)} GiB every 1,000"
        f" steps. {outlook}"
    )
    evidence = numbers(
        latest=latest, limit=limit, gib_per_1000_steps=1000 * rate, full_at_step=full_at
    )
    return replace(found, summary=summary, evidence=evidence)
