"""A sudden fall in loss: repeated or junk data, unless an epoch, rate cut or plan explains it."""

from __future__ import annotations

from dataclasses import dataclass
from math import floor

import numpy as np

from analysis.detectors.arrays import (
    count_recent,
    first_true,
    indices,
    median,
    newest,
)
from analysis.detectors.baseline import BLOCK, Bands
from analysis.detectors.reporting import figure, numbers
from analysis.detectors.rules import Thresholds, bar
from analysis.detectors.scan import Context, State
from analysis.detectors.spikes import WINDOW
from domain.curves import Curve
from domain.incidents import Incident, Outcome


class Falls(Thresholds, frozen=True):
    # Every one of the last points must be this share under the trend: learning never gains so much
    # at once.
    fall: float = bar(0.1)
    # And this many standard deviations, which for so many points in a row is far beyond chance.
    sigmas: float = bar(2.5)
    # And this many times what the level fell over the look-back, which rules out the steep start of
    # training.
    steepness: float = 4.0
    # Blocks of look-back needed. Before that a run may still be leaving its first plateau.
    blocks: int = 4
    # A rate that fell to this share explains it.
    rate_cut: float = 0.7
    # A run that starts under this loss is a fine-tune; from scratch it starts at the logarithm of
    # the vocabulary, 4 or more.
    fine_tune_loss: float = 3.0
    # After this many steps down there, the lower level is the baseline.
    settle_steps: int = 2000


def first_fall(rule: Falls, bands: Bands, least: float) -> int | None:
    """The index of the first new point that completes a fall."""
    levels = bands.levels
    depth = np.maximum(
        np.maximum(rule.sigmas * levels.noise, rule.fall * np.abs(levels.level)), least
    )
    limit = levels.level - np.maximum(depth, rule.steepness * levels.decline)
    limit[: rule.blocks] = np.nan
    at = indices(bands.points[bands.known :] < bands.each(limit)) + bands.known
    for lag in range(1, WINDOW):
        if not len(at):
            return None
        at = at[bands.points[at - lag] < limit[at // BLOCK]]
    return int(at[0]) - bands.known if len(at) else None


def new_epoch(context: Context, before: int, after: int) -> bool | None:
    """Whether an epoch began between two steps; None if the log does not count epochs."""
    old, new = context.value("epoch", before), context.value("epoch", after)
    if old is None or new is None:
        return None
    # Where epochs are counted in fractions, a whole number is the last step of the one before.
    at_boundary = old % 1 == 0 and new % 1 != 0
    return floor(new) > floor(old) - at_boundary


def rate_was_cut(rule: Falls, context: Context, before: int, after: int) -> bool:
    old, new = context.value("lr", before), context.value("lr", after)
    return old is not None and new is not None and new < rule.rate_cut * old


@dataclass(kw_only=True)
class Fall(State):
    """An open fall. The old baseline stands meanwhile, so the loss coming back up is no spike."""

    attempt: int
    start: int
    time: float | None
    detected_at: int
    baseline: float
    low: float
    recent: Curve
    end: int
    outcome: Outcome = "open"

    def follow(self, points: Curve, rule: Falls) -> int:
        """Take finite points until it ends, and return how many."""
        seen = np.concatenate([self.recent.values, points.values])
        back = (
            count_recent(seen > (self.baseline + self.low) / 2, WINDOW)[len(self.recent) :]
            > WINDOW // 2
        )
        over = first_true(back | (points.steps >= self.start + rule.settle_steps))
        used = len(points) if over is None else over + 1
        self.recent = newest(Curve.join([self.recent, points[:used]]), WINDOW)
        self.end = int(points.steps[used - 1])
        if over is not None:
            self.outcome = "healed" if back[over] else "lasting"
        return used

    def incident(self, epoch: bool = False) -> Incident:
        summary = (
            f"Loss fell at once from {figure(self.baseline)} to {figure(self.low)} at step"
            f" {self.start:,}"
        )
        if epoch:
            summary += ". In a fine-tune that is usually a new epoch; the log does not count them."
        else:
            summary += f" and came back by step {self.end:,}" if self.outcome == "healed" else ""
            summary += ". Learning is never that quick: the data may be repeated or junk."
        return Incident(
            kind="suspicious_fall",
            severity="info" if epoch else "warning",
            attempt=self.attempt,
            start=self.start,
            end=self.end,
            detected_at=self.detected_at,
            summary=summary,
            outcome=self.outcome,
            cause="epoch" if epoch else "data",
            evidence=numbers(
                baseline=self.baseline,
                latest=median(self.recent.values),
                fall=(self.baseline - self.low) / abs(self.baseline) if self.baseline else None,
            ),
            time=self.time,
        )
