"""Loss spikes: when one has begun, whether it is healing, and when it has become a divergence."""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np

from analysis.detectors.arrays import (
    count_recent,
    extended,
    first_true,
    indices,
    median,
)
from analysis.detectors.baseline import BLOCK, Bands
from analysis.detectors.planned import Plan, planned_change
from analysis.detectors.reporting import figure, numbers
from analysis.detectors.rules import Thresholds, bar
from analysis.detectors.sawtooth import Teeth
from analysis.detectors.scan import Context, State
from domain.curves import EMPTY, Curve, Floats, Ints
from domain.incidents import Incident, Outcome, Severity

WINDOW = 8  # points that together say where a noisy loss stands


class Spikes(Thresholds, frozen=True):
    # The peak must stand this far above the noise. Healthy real curves reach 4 or 5 in their tails.
    sigmas: float = bar(6.0)
    # And this share above the trend: on a very smooth curve, many sigmas can still be nothing worth
    # a look.
    rise: float = bar(0.06)
    # A hard batch lifts one point, while damaged weights lift the next too: by this share of the
    # bar that the peak must pass.
    echo: float = 0.5
    # A sparse log may catch a whole spike in one point, which must then pass the bar, and the
    # hardest batch, this many times.
    lone: float = 1.6
    # Where nearly every step is logged, a spike that is gone by the next did no harm, so one point
    # must pass the hardest batch by twice that, and stand this share above the trend.
    lone_rise: float = bar(0.25)
    # Among a curve's first points the noise is unknown: the loss must double, and rise by this many
    # nats, as no batch makes it.
    first_nats: float = 8.0
    # It has healed when most of the last points are within this many standard deviations of the old
    # trend, or `healed_rise`.
    healed_sigmas: float = 2.0
    healed_rise: float = 0.02
    # Steps between reviews of an open spike. Those that heal by themselves have done most of it by
    # then.
    patience: int = 100
    # It is given another period if it shed this share of its height in the last one.
    progress: float = 0.3
    # But not once it has lasted this share of the planned steps: a short run has no time to make up
    # what it lost.
    affordable: float = 0.1
    # One that is over within a run's first steps, and began in their first quarter, is only
    # information: a fresh optimiser overshoots, and there is nothing yet to lose. In a short run
    # they are at most this share of all.
    first_steps: int = 100
    first_share: float = 0.1


class Divergence(Thresholds, frozen=True):
    # A loss that stays this share above its trend has diverged. Shifts in the data mix move healthy
    # runs by up to about 5%.
    rise: float = bar(0.08)
    # In a fine-tune a creep must reach this share, since its loss may climb by a sixth within each
    # epoch.
    fine_tune_rise: float = bar(0.2)
    # A creep must also stand this many standard deviations above the scatter of block medians,
    # since the floor is a record low.
    sigmas: float = bar(6.0)
    # From this share it is critical: a language model has then lost most of its training.
    critical: float = 0.2
    # A spike this share above the trend is given half the patience if it is still at its top, and
    # no second period if not.
    runaway: float = 0.5
    # A mild one that has not healed in this many periods has become the new level, and spikes are
    # looked for again.
    settle_periods: int = 10

    def is_critical(self, height: float, baseline: float, warm_up_lr: float | None) -> bool:
        """One that began in warm-up is critical at any height: the rate only gets higher."""
        return warm_up_lr is not None or height >= self.critical * abs(baseline)


def rate_in_warm_up(context: Context, step: int) -> float | None:
    """The learning rate at a step, if it was still climbing there."""
    rates = context.until("lr", step, 4).values
    return float(rates[-1]) if len(rates) > 2 and (np.diff(rates) > 0).all() else None


def first_spike(rule: Spikes, bands: Bands, steps: Ints, least: float, teeth: Teeth) -> int | None:
    """The index of the first new point that shows a spike.

    `steps` is of the look-back and the new points.
    """
    levels = bands.levels
    height = np.maximum(
        np.maximum(rule.sigmas * levels.noise, rule.rise * np.abs(levels.level)), least
    )
    at = indices(bands.points[bands.known :] > bands.each(levels.level + rule.echo * height))
    if not len(at):
        return None
    at += bands.known
    block = at // BLOCK
    level, height = levels.level[block], height[block]
    now, previous, earlier = (bands.points[at - lag] - level for lag in range(3))
    peak, hardest = np.maximum(np.maximum(previous, earlier), now), levels.hardest[block]
    # In a run that has met batches as hard as this, two in a row may be chance.
    echoed = (
        (peak > height)
        & (previous > rule.echo * height)
        & ((peak > rule.lone * hardest) | (earlier > rule.echo * height))
    )
    alone = now > rule.lone * np.maximum(height, hardest)
    alone &= (steps[at] - steps[at - 1] >= WINDOW) | (
        now > np.maximum(2 * rule.lone * hardest, rule.lone_rise * np.abs(level))
    )
    hit = first_true((echoed | alone) & ~teeth.explain(steps[at], peak))
    return None if hit is None else int(at[hit]) - bands.known


def blown_up(rule: Spikes, earlier: Floats, value: float) -> bool:
    """The one test for a curve's first points, before its noise is known."""
    return len(earlier) > 0 and value - earlier.max() > max(abs(earlier.max()), rule.first_nats)


@dataclass(kw_only=True)
class Rise(State):
    """The loss above its trend, or not a number: a spike until it fails to heal."""

    attempt: int
    start: int
    time: float | None
    detected_at: int
    baseline: float  # NaN if no finite loss came before it
    noise: float
    least: float  # the smallest rise that matters
    period: int  # steps between reviews
    review_at: int
    end: int
    first_sign: int | None = None
    cause: str | None = None
    plan: Plan | None = None
    peak: float = -np.inf
    peak_step: int = 0
    reviewed: float | None = None  # its height at the last review
    reviews: int = 0
    diverged_at: int | None = None
    nan_step: int | None = None
    critical: bool = False
    in_creep: bool = False  # it began during one, which already accounts for a mild lasting rise
    total_steps: int | None = None  # of the whole run
    harmless: float = -np.inf  # a level that the run held until a recent dip
    restarted: bool = False  # an attempt resumed inside it
    warm_up_lr: float | None = None  # the rate at its start, if that was still climbing
    early_until: int | None = None  # it is no warning unless the loss is still up after this step
    outcome: Outcome = "open"
    recent: Curve = EMPTY

    @property
    def latest(self) -> float:
        return median(self.recent.values[np.isfinite(self.recent.values)])

    def follow(self, points: Curve, spikes: Spikes, divergence: Divergence) -> int:
        """Take points until it ends or is next reviewed, and return how many."""
        review = first_true(points.steps >= self.review_at)
        points = points if review is None else points[: review + 1]
        seen = Curve.join([self.recent, points])
        finite = np.isfinite(seen.values)
        slack = max(
            spikes.healed_sigmas * self.noise,
            spikes.healed_rise * abs(self.baseline),
            self.least / 2,
        )
        back = finite & ~(seen.values > self.baseline + slack)
        healed = (
            (count_recent(back, WINDOW) >= WINDOW - 2)
            & (count_recent(finite, WINDOW) == WINDOW)
            & back
        )
        over = first_true(healed[len(self.recent) :])
        used = len(points) if over is None else over + 1
        self.take(points[:used])
        if self.early_until is not None:
            self._outlast(points.steps[:used][~back[-len(points) :][:used]], self.early_until)
        if over is not None:
            first_back = np.argmax(self.recent.values <= self.baseline + slack)
            self.outcome = "healed"
            self.end = max(self.detected_at, int(self.recent.steps[first_back]))
        elif review is not None:
            self._review(spikes, divergence)
        return used

    def _outlast(self, high_steps: Ints, early_until: int) -> None:
        """A spike of the first steps becomes a warning at its first high point after them."""
        if (late := first_true(high_steps > early_until)) is not None:
            self.detected_at, self.early_until = int(high_steps[late]), None

    def take(self, points: Curve) -> None:
        finite = np.isfinite(points.values)
        top = int(np.where(finite, points.values, -np.inf).argmax())
        if finite[top] and points.values[top] > self.peak:
            self.peak, self.peak_step = float(points.values[top]), int(points.steps[top])
        if self.nan_step is None and (bad := first_true(~finite)) is not None:
            self.nan_step, self.critical, self.plan = int(points.steps[bad]), True, None
            self.diverged_at = self.nan_step if self.diverged_at is None else self.diverged_at
        self.recent = extended(self.recent, points, WINDOW)
        self.end = int(points.steps[-1])

    def _review(self, spikes: Spikes, divergence: Divergence) -> None:
        """Reviews come each half period at first, and then less often as it grows old."""
        self.reviews += 1
        wait = self.period // 2 if self.reviews == 1 else self.period
        self.review_at = self.end + max(1, wait, (self.end - self.start) // 8)
        if not np.isfinite(self.recent.values).all() or np.isnan(self.baseline):
            return
        height, scale = self.latest - self.baseline, abs(self.baseline)
        # The window's median lags a loss that is coming down quickly.
        lowest = min(height, median(self.recent.values[-3:]) - self.baseline)
        earlier = self.peak - self.baseline if self.reviewed is None else self.reviewed
        healing = lowest < (1 - spikes.progress) * earlier
        if self.reviews > 1:
            self.reviewed = height
        elif (
            healing
            or self.plan
            or height < max(divergence.runaway * scale, spikes.sigmas * self.noise)
        ):
            return  # only a runaway is judged at the first review
        if self._is_excused(height, divergence):
            self.outcome = "lasting"
        elif self.diverged_at is not None:
            self._diverge(height, divergence)
        elif healing and lowest < self._bearable(spikes, divergence) * scale:
            return
        elif height < self._least_divergence(divergence):
            self.outcome = "lasting"
        else:
            self.diverged_at, self.plan = self.end, None
            self._diverge(height, divergence)

    def _is_excused(self, height: float, divergence: Divergence) -> bool:
        """Whether a plan accounts for the new level, or the run held it until a recent dip."""
        if self.plan and height < divergence.runaway * abs(self.baseline):
            return True
        return self.diverged_at is None and self.latest < self.harmless

    def _bearable(self, spikes: Spikes, divergence: Divergence) -> float:
        """The share above its trend at which a healing spike is still given more time."""
        lasted, total = self.end - self.start, self.total_steps
        overdue = total is not None and lasted >= spikes.affordable * total
        return divergence.rise if overdue else divergence.runaway

    def _least_divergence(self, divergence: Divergence) -> float:
        share = divergence.critical if self.in_creep else divergence.rise
        return max(share * abs(self.baseline), self.least)

    def _diverge(self, height: float, divergence: Divergence) -> None:
        self.critical |= divergence.is_critical(height, self.baseline, self.warm_up_lr)
        if not self.critical and self.reviews > divergence.settle_periods:
            self.outcome = "lasting"

    @property
    def diverged(self) -> bool:
        """One that came back by itself, with no restart, was a slow spike after all."""
        if self.diverged_at is None:
            return False
        was_a_spike = self.cause != "creep" and self.nan_step is None
        return not (was_a_spike and self.outcome == "healed" and not self.restarted)

    @property
    def _severity(self) -> Severity:
        if self.critical and self.outcome != "healed":
            return "critical"
        return "info" if self.early_until is not None and not self.diverged else "warning"

    @property
    def _cause(self) -> str | None:
        if self.nan_step is not None:
            return "nan"
        return "unhealed" if self.diverged and self.cause != "creep" else self.cause

    def incident(self) -> Incident:
        diverged_at = self.diverged_at if self.diverged else None
        heal_by = self.review_at + (self.period // 2 if self.reviews == 0 else 0)
        found = Incident(
            kind="spike" if diverged_at is None else "divergence",
            severity=self._severity,
            attempt=self.attempt,
            start=self.start,
            end=self.end,
            detected_at=self.detected_at if diverged_at is None else diverged_at,
            summary=self._summary(),
            outcome=self.outcome,
            first_sign=self.first_sign,
            heal_by=heal_by if self.outcome == "open" and diverged_at is None else None,
            closed_at=int(self.recent.steps[-1]) if self.outcome == "healed" else None,
            diverged_at=self.diverged_at if diverged_at is None else None,
            cause=self._cause,
            evidence=self._evidence(),
            time=self.time,
        )
        if self.plan:
            level = self.peak if self.outcome == "healed" else self.latest
            return planned_change(found, self.plan, self.baseline, level)
        return found

    def _evidence(self) -> dict[str, float]:
        height = self.peak - self.baseline
        return numbers(
            baseline=self.baseline,
            peak=self.peak,
            peak_step=self.peak_step if np.isfinite(self.peak) else None,
            height=height / abs(self.baseline) if self.baseline else None,
            sigmas=height / self.noise if self.noise else None,
            duration_steps=self.end - self.start,
            latest=self.recent.values[-1] if len(self.recent) else None,
            nan_step=self.nan_step,
            warm_up_lr=self.warm_up_lr if self.diverged else None,
        )

    def _summary(self) -> str:
        steps = "1 step" if self.end - self.start == 1 else f"{self.end - self.start:,} steps"
        rose = f"from {figure(self.baseline)} to {figure(self.peak)}"
        if self.nan_step is not None:
            opening = f"Loss became NaN or infinite at step {self.nan_step:,}"
            if self.nan_step > self.start and self.peak > self.baseline:
                opening += f", after rising {rose} since step {self.start:,}"
            return opening + (
                f", and was normal again by step {self.end:,}." if self.outcome == "healed" else "."
            )
        if self.cause == "creep":
            opening = f"Loss has climbed {rose} since step {self.start:,}"
        else:
            opening = f"Loss jumped {rose} at step {self.start:,}"
            if self.peak_step > self.detected_at:  # so the peak may move from one alert to the next
                opening = (
                    f"Loss rose from {figure(self.baseline)} at step {self.start:,} to a peak of"
                    f" {figure(self.peak)} at step {self.peak_step:,}"
                )
            opening += ", just after a resume" if self.cause == "resume" else ""
        if self.outcome == "healed":
            return f"{opening}, and was back on its trend after {steps}."
        if self.outcome == "lasting":
            return f"{opening}, and settled at {figure(self.latest)}, above its old trend."
        if self.diverged:
            return (
                f"{opening}, and was still at {figure(self.latest)} after {steps}."
                if len(self.recent)
                else f"{opening}."
            )
        return f"{opening}, and was at {figure(self.recent.values[-1])} at step {self.end:,}."
