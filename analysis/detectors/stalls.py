"""Time lost in pauses that a median cannot see: stalls that begin to recur."""

from __future__ import annotations

from dataclasses import replace

import numpy as np

from analysis.detectors.arrays import median, newest, windows
from analysis.detectors.pace import seconds_before
from analysis.detectors.reporting import cost, moment, numbers
from analysis.detectors.rules import Rules, Thresholds, bar
from analysis.detectors.scan import Context, Scan
from analysis.detectors.speed import Pacer
from domain.curves import EMPTY, Curve, Floats
from domain.incidents import Incident

WINDOW = 128  # points
USUAL = 4  # earlier windows, whose worst shows what the run's evaluations and saves cost
LASTING = 2  # windows in a row that open or close an incident


class Stalls(Thresholds, frozen=True):
    # A step this many times as long as the median is a stall.
    ratio: float = 2.0
    # Stalls must add this share to a window's time, beyond the usual. Its longest one is free: that
    # may be a rare evaluation.
    added: float = bar(0.15)
    # They must keep a rhythm, or else number this many in two windows: shared storage gives every
    # job the odd stall.
    many: int = 12


class StallScan(Scan):
    def __init__(self, rules: Rules, metric: str) -> None:
        self.rule, self.metric = rules.of(Stalls), metric
        self.pacer = Pacer(metric)
        self.pending = EMPTY
        self.previous = EMPTY  # the last whole window
        self.added: Floats = np.empty(0)  # what stalls added to each of the last windows
        self.usual = 0.0
        self.seconds: float | None = None
        self.lost_steps = 0.0
        self.open: Incident | None = None

    def ongoing(self) -> list[Incident]:
        return [self.open] if self.open else []

    def feed(self, points: Curve, context: Context) -> list[Incident]:
        paces = Curve.join([self.pending, self.pacer(points)])
        whole = len(paces) // WINDOW * WINDOW
        self.pending = newest(paces, len(paces) - whole) if whole else paces
        ended = self._take_windows(paces[:whole], context) if whole else []
        self.open = self.open and replace(self.open, end=int(points.steps[-1]))
        return ended

    def _take_windows(self, paces: Curve, context: Context) -> list[Incident]:
        known, added = len(self.added), np.concatenate([self.added, self._added(paces.values)])
        ended = self._follow(paces, added, known, context) if self.open or added.any() else []
        self.added, self.previous = added[-USUAL - LASTING :].copy(), newest(paces, WINDOW)
        return ended

    def _follow(self, paces: Curve, added: Floats, known: int, context: Context) -> list[Incident]:
        """`added` is given for `known` earlier windows, and then for those of `paces`."""
        worst_before = windows(added, USUAL, -np.inf).max(axis=1)
        worst = worst_before[np.maximum(np.arange(len(added)) - 1, 0)]
        grown = np.minimum(added, np.roll(added, 1)) >= 1.5 * worst + self.rule.added
        grown[:LASTING] = False
        ended = []
        for index in range(known, len(added)) if self.open or grown[known:].any() else ():
            if self.open or grown[index]:
                at = (index - known) * WINDOW
                before = paces[at - WINDOW : at] if at else self.previous
                both = Curve.join([before, paces[at : at + WINDOW]])
                ended += self._judge(added[: index + 1][-USUAL - LASTING :], both, context)
        return ended

    def _added(self, paces: Floats) -> Floats:
        """The share that stalls add to the time of each window."""
        rows = paces.reshape(-1, WINDOW)
        added = np.zeros(len(rows))
        uneven = np.flatnonzero(rows.max(axis=1) > self.rule.ratio * rows.min(axis=1))
        if not len(uneven):
            return added
        rows = rows[uneven] / np.sort(rows[uneven], axis=1)[:, WINDOW // 2, None]
        stalled = rows > self.rule.ratio
        extra = np.where(stalled, rows - 1, 0)
        recurring = (stalled[:, 1:] & ~stalled[:, :-1]).sum(axis=1) >= 2
        all_but_longest = extra.sum(axis=1) - extra.max(axis=1, initial=0)
        added[uneven] = np.where(recurring, all_but_longest, 0) / WINDOW
        return added

    def _judge(self, added: Floats, both: Curve, context: Context) -> list[Incident]:
        """Open, update or close the incident. `both` holds the paces of the last two windows."""
        recent, first, now = added[-LASTING:], int(both.steps[0]), int(both.steps[-1])
        if self.open and recent.max() < self.usual + self.rule.added / 2:
            healed = replace(self.open, end=max(first, self.open.detected_at), outcome="healed")
            self.open = None
            return [healed]
        stalled = both.values > self.rule.ratio * median(both.values)
        stalls = both[np.flatnonzero(stalled[1:] & ~stalled[:-1]) + 1]
        window_steps = (now - first) / LASTING
        if self.open is None:
            if not self._recur(stalls) or _are_logged_pauses(stalls, range(first, now), context):
                return []
            self.usual = float(added[:-LASTING].max())
            self.lost_steps = (recent[0] - self.usual) * window_steps
            self.open = self._begin(stalls, now, context)
        self.lost_steps += max(0.0, recent[-1] - self.usual) * window_steps
        if len(stalls) > 1 and recent.min() > self.usual:
            self.open = self._described(self.open, stalls, float(recent.mean()), context)
        return []

    def _recur(self, stalls: Curve) -> bool:
        if len(stalls) < 2 * LASTING:
            return False
        strides = np.diff(stalls.steps)
        return len(stalls) >= self.rule.many or bool(np.ptp(strides) <= median(strides) / 2)

    def _begin(self, stalls: Curve, now: int, context: Context) -> Incident:
        start = int(stalls.steps[0])
        self.seconds = seconds_before(context, start - 1)
        return Incident(
            kind="throughput_drop",
            severity="warning",
            attempt=context.owner(start).number,
            start=start,
            end=now,
            detected_at=now,
            summary="",
            metric=self.metric,
            cause="stalls",
            time=moment(stalls.times[0]),
        )

    def _described(
        self, found: Incident, stalls: Curve, added: float, context: Context
    ) -> Incident:
        period, drop = median(np.diff(stalls.steps)), 1 - (1 + self.usual) / (1 + added)
        lost_seconds = self.seconds and self.lost_steps * self.seconds
        sentence, lost = cost(lost_seconds, context.attempt.facts.devices)
        summary = (
            f"Since step {found.start:,} training has stalled about every {period:,.0f} steps,"
            f" which slows it by {drop:.0%}. The steps between are as quick as before, so it is"
            f" probably waiting for data.{sentence}"
        )
        return replace(
            found, summary=summary, evidence=numbers(drop=drop, period_steps=period) | lost
        )


def _are_logged_pauses(stalls: Curve, steps: range, context: Context) -> bool:
    """Whether logged evaluations and saves account for most of the stalls."""
    paused = {
        mark.step
        for mark in context.attempt.marks
        if mark.kind in ("eval", "save") and mark.step is not None and mark.step in steps
    }
    return 2 * len(paused) > len(stalls)
