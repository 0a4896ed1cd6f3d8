"""Where the loss should be and how far it usually strays, judged from earlier calm points."""

from __future__ import annotations

from functools import cached_property

import numpy as np
from msgspec import Struct

from analysis.detectors.arrays import extended, indices, median, windows
from analysis.detectors.scan import Context, State
from domain.curves import EMPTY, Curve, Floats

BLOCK = 16  # points summarised together; the first block only arms the detectors
BLOCKS = 16  # of look-back: enough to have met the occasional hard batch
LEVEL_BLOCKS = 3  # that give the level
# For Gaussian noise, the upper quartile of a block's highest point above the level, in standard
# deviations.
SWING = 2.2
TREND_SLACK = 0.04  # half of the least rise that is a divergence
_PLACES = np.arange(BLOCK) - (BLOCK - 1) / 2
# For each of a curve's first blocks: which of the swings before it gives its noise, and the margin.
_YOUNG = np.arange(BLOCKS)
_YOUNG_RANKS = BLOCKS - 1 - np.minimum(_YOUNG // 2, BLOCKS // 4)
_WIDENING = 1 + 1.5 / np.maximum(_YOUNG, 1)


class Levels:
    """One entry a block, made from the blocks before it; NaN for a curve's first."""

    def __init__(self, blocks: Floats, hardest: float) -> None:
        """`hardest` is that of the points before the blocks."""
        ranked = blocks.copy()
        ranked.sort()
        medians, tops = _middle(ranked), ranked[:, -1].copy()

        padded = np.concatenate([medians[:1].repeat(LEVEL_BLOCKS), medians])
        third, second, last = padded[:-2], padded[1:-1], padded[2:]
        middle = np.maximum(np.minimum(third, second), np.minimum(np.maximum(third, second), last))
        # The middle of three ignores one odd block. It lags a falling curve, so the last is
        # believed as far as the trend goes.
        level = np.minimum(middle, np.maximum(last, 2 * second - third))
        # Two blocks show a fall, but no trend yet.
        level[0] = np.nan
        if len(level) > 2:
            level[2] = min(level[2], last[2])
        self.level: Floats = level
        self.decline: Floats = third - last  # how far the level fell over the last three blocks

        swings = tops - medians
        halfway = (tops - swings / 2)[1:]
        is_alone = np.maximum(ranked[1:, -2], blocks[:-1, -1]) < halfway
        alone = np.where(is_alone, swings[1:], 0)
        # The most that one batch alone has ever stood above the level.
        self.hardest: Floats = np.maximum.accumulate(np.concatenate([[hardest, hardest], alone]))
        self._blocks, self._tops, self._swings = blocks, tops, swings

    @cached_property
    def noise(self) -> Floats:
        """A standard deviation taken from upward swings alone, so that a long tail widens it."""
        blocks, swings = self._blocks, self._swings.copy()
        # A steep fall is no noise, while the wandering of a smoothed loss away from its level is.
        if len(steep := indices(blocks[:, 0] - blocks[:, -1] > 1.5 * swings)):
            swings[steep] = np.minimum(swings[steep], _swings_about_a_line(blocks[steep]))
        strays = np.fmax(swings, self._tops - self.level[:-1])
        ranked = np.sort(windows(strays, BLOCKS, -1.0), axis=1)
        noise = ranked[:, BLOCKS - 1 - BLOCKS // 4] / SWING
        # A young curve's first blocks hold the bend of early training, so its median is taken, and
        # widened as it is less sure.
        young = min(len(blocks) + 1, BLOCKS)
        noise[:young] = ranked[_YOUNG[:young], _YOUNG_RANKS[:young]] / SWING * _WIDENING[:young]
        return noise


class Bands(Struct, frozen=True, eq=False):
    """Some new points, with the levels that they are measured against."""

    points: Floats  # the look-back, then the new points
    known: int  # how many of them are look-back
    levels: Levels

    def all_within(self, *, above: float, below: float) -> bool:
        """Whether the new points are sure to lie within these shares of their positive levels."""
        levels, new = self.levels.level[self.known // BLOCK :].tolist(), self.points[self.known :]
        low, high = min(levels), max(levels)
        return bool(low > 0 and new.max() <= low + above * low and new.min() >= high - below * low)

    def each(self, per_block: Floats) -> Floats:
        """A value for each new point."""
        return per_block.repeat(BLOCK)[self.known : len(self.points)]

    def block(self, index: int) -> int:
        """The block of a new point."""
        return (self.known + index) // BLOCK


class Baseline(State):
    """The latest calm points.

    Those of an episode are left out, so that one spike never hides the next.
    """

    def __init__(self) -> None:
        self.calm = EMPTY  # whole blocks, then the one in progress
        self.hardest = 0.0
        # The last levels and the whole blocks that gave them: most appends complete no block.
        self.known: tuple[bytes, Levels] | None = None

    def add(self, points: Curve, bands: Bands | None = None) -> None:
        if bands and len(points):
            self.hardest = float(bands.levels.hardest[bands.block(len(points) - 1)])
        keep = BLOCK * (BLOCKS + LEVEL_BLOCKS) + (len(self.calm) + len(points)) % BLOCK
        self.calm = extended(self.calm, points, keep)

    def forget_from(self, step: int) -> None:
        """Take back the points that turned out to be the foot of an episode."""
        self.calm = self.calm[: max(self.calm.search(step), BLOCK)]

    def move(self, by: float) -> None:
        """Go on at another level with the same noise."""
        self.calm = self.calm.with_values(self.calm.values + by)

    def before(self, points: Curve, index: int, count: int) -> Curve:
        """The last `count` points up to and including one of the new ones."""
        return Curve.join([self.calm, points[max(0, index - count) : index + 1]])[-count:]

    def bands(self, values: Floats) -> Bands:
        """What each of some finite values is measured against, if those before it are calm.

        Needs one whole block.
        """
        points = np.concatenate([self.calm.values, values])
        blocks = points[: (len(points) - 1) // BLOCK * BLOCK].reshape(-1, BLOCK)
        if len(values) > BLOCK:
            return Bands(points, len(self.calm), Levels(blocks, self.hardest))
        if self.known is None or self.known[0] != blocks.tobytes():
            self.known = blocks.tobytes(), Levels(blocks, self.hardest)
        return Bands(points, len(self.calm), self.known[1])


def before_any_dip(context: Context, step: int, since: int) -> float:
    """The highest loss that is no worse than the run's long trend up to a step.

    Coming back from easy data reaches only this.
    """
    values = context.between("loss", max(step // 2, since), step - 1).values
    if len(values := values[np.isfinite(values)]) < 4 * BLOCK:
        return -np.inf
    earlier, later = (median(half) for half in np.array_split(values, 2))
    level = min(later, 2 * later - earlier)
    return level + TREND_SLACK * abs(level)


def _middle(ranked: Floats) -> Floats:
    half = ranked.shape[1] // 2
    return (ranked[:, half - 1] + ranked[:, half]) / 2


def _swings_about_a_line(blocks: Floats) -> Floats:
    halves = _middle(np.sort(blocks.reshape(-1, BLOCK // 2), axis=1))
    ranked = np.sort(
        blocks - (halves[1::2] - halves[::2])[:, None] / (BLOCK // 2) * _PLACES, axis=1
    )
    return ranked[:, -1] - _middle(ranked)
