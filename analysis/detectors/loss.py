"""Follows the loss from calm into an episode and back.

A spike, the divergence that it becomes and the NaN that ends it are one incident.
"""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from analysis.detectors.arrays import first_true, median, newest
from analysis.detectors.baseline import BLOCK, Bands, Baseline, before_any_dip
from analysis.detectors.creep import Creep
from analysis.detectors.falls import Fall, Falls, first_fall, new_epoch, rate_was_cut
from analysis.detectors.frequent import Crowding, FrequentSpikes
from analysis.detectors.gradients import first_sign
from analysis.detectors.planned import planned_change
from analysis.detectors.reporting import moment
from analysis.detectors.rules import Rules
from analysis.detectors.sawtooth import Teeth
from analysis.detectors.scan import Context, Scan
from analysis.detectors.spikes import (
    WINDOW,
    Divergence,
    Rise,
    Spikes,
    blown_up,
    first_spike,
    rate_in_warm_up,
)
from domain.curves import EMPTY, Curve
from domain.incidents import Incident
from domain.segments import logging_interval

# Points taken at once: few after an event, which wastes the rest, and then as many as fit the
# cache.
REACH = (1 << 9, 1 << 16)
ONSET = 64  # points searched backwards for the foot of a spike
# A change under this share of the first loss, and under this many nats, never matters: near zero,
# any blip is a large share.
LEAST_SHARE, LEAST_NATS = 0.02, 0.1
NAN_AGAIN = 10  # periods within which another NaN reopens the last one's incident


class LossScan(Scan):
    def __init__(self, rules: Rules, metric: str) -> None:
        self.spikes, self.divergence = rules.of(Spikes), rules.of(Divergence)
        self.falls = rules.of(Falls)
        self.baseline = Baseline()
        self.creep = Creep(self.divergence, self.spikes.patience)
        self.crowding = Crowding(rules.of(FrequentSpikes))
        self.teeth = Teeth()
        self.step = 0  # the latest
        self.episode: Rise | Fall | None = None
        self.last_nan: Rise | None = None
        self.calm_since = -1  # the step at which the last episode ended
        self.opening = EMPTY  # the first two finite points
        self.least = 0.0  # the smallest change that matters

    def ongoing(self) -> list[Incident]:
        found = [
            replace(incident, end=self.step)
            for incident in (*self.creep.ongoing(), self.crowding.open)
            if incident
        ]
        return found + ([self.episode.incident()] if self.episode and self._stands_alone() else [])

    def resume(self, step: int, hindsight: Sequence[Incident]) -> None:
        """A checkpoint from inside a divergence carries it on, even if that was found later."""
        self.step = step
        if isinstance(self.episode, Rise):
            self.episode.restarted = True
        for known in hindsight:
            if known.kind == "divergence" and known.start <= step and known.outcome == "open":
                self.creep.shift, self.episode = None, self._carried(known, step)

    def _carried(self, known: Incident, step: int) -> Rise:
        facts = known.evidence
        noise = (
            float(self.baseline.bands(np.zeros(1)).levels.noise[-1])
            if len(self.baseline.calm) >= BLOCK
            else 0.0
        )
        period = self._period(self.baseline.calm)
        return Rise(
            attempt=known.attempt,
            start=known.start,
            time=known.time,
            detected_at=known.detected_at,
            baseline=facts.get("baseline", np.nan),
            noise=noise,
            least=self.least,
            period=period,
            review_at=step + period,
            end=step,
            first_sign=known.first_sign,
            cause=known.cause,
            peak=facts.get("peak", -np.inf),
            peak_step=int(facts.get("peak_step", known.end)),
            reviews=1,
            diverged_at=known.detected_at,
            nan_step=int(facts["nan_step"]) if "nan_step" in facts else None,
            critical=known.severity == "critical",
            restarted=True,
            warm_up_lr=facts.get("warm_up_lr"),
        )

    def feed(self, points: Curve, context: Context) -> list[Incident]:
        ended: list[Incident] = []
        reach = REACH[0] if len(self.opening) < 2 else REACH[1]
        self.step = int(points.steps[-1])
        done, size = 0, len(points)
        while done < size:
            ahead = points[done : done + reach] if done or size > reach else points
            if isinstance(self.episode, Rise):
                used = self._follow_rise(self.episode, ahead, ended)
            elif (bad := first_true(~np.isfinite(ahead.values))) == 0:
                used = self._meet_nan(ahead, context, ended)
            elif self.episode:
                used = self.episode.follow(ahead[:bad], self.falls)
                self._close(self.episode, ended)
            else:
                used = self._search(ahead if bad is None else ahead[:bad], context, ended)
            done, reach = done + used, min(max(REACH[0], 2 * used), REACH[1])
        return ended

    def _search(self, points: Curve, context: Context, ended: list[Incident]) -> int:
        """Take calm points up to the first that shows an episode."""
        if len(self.baseline.calm) < BLOCK:
            return self._arm(points[: BLOCK - len(self.baseline.calm)], context, ended)
        bands = self.baseline.bands(points.values)
        spike, fall = self._first_spike_and_fall(points, bands)
        if spike is None and fall is None:
            ended += self._take_calm(points, bands, context)
            return len(points)
        at = min(index for index in (spike, fall) if index is not None)
        lead = self.baseline.before(points, at, ONSET)
        ended += self._take_calm(points[:at], bands, context)
        levels, block = bands.levels, bands.block(at)
        level, noise = float(levels.level[block]), float(levels.noise[block])
        if at == spike:
            self.episode = self._open_rise(lead, level, noise, context)
            self.baseline.forget_from(self.episode.start)
            if self._stands_alone() and not (self.episode.plan or self.episode.early_until):
                self.crowding.spike(self.episode)
        else:
            self._open_fall(lead, level, context, ended)
        return at + 1

    def _first_spike_and_fall(self, points: Curve, bands: Bands) -> tuple[int | None, int | None]:
        # Noise can only raise the bars, so for points within the lowest it is not worked out.
        if bands.all_within(above=self.spikes.echo * self.spikes.rise, below=self.falls.fall):
            return None, None
        steps = np.concatenate([self.baseline.calm.steps, points.steps])
        spike = first_spike(self.spikes, bands, steps, self.least, self.teeth)
        return spike, first_fall(self.falls, bands, self.least)

    def _take_calm(self, points: Curve, bands: Bands, context: Context) -> list[Incident]:
        self.baseline.add(points, bands)
        return self.creep.feed(points, context) + self.crowding.calm(points.steps)

    def _arm(self, points: Curve, context: Context, ended: list[Incident]) -> int:
        """Take the points of a baseline's first block."""
        if len(self.opening) < 2:
            self.opening = newest(Curve.join([self.opening, points[:1]]), 2)
            first = abs(float(self.opening.values.max()))
            self.least = min(LEAST_SHARE * first, LEAST_NATS) or LEAST_NATS
            points = points[:1]
        known = len(self.baseline.calm)
        values = np.concatenate([self.baseline.calm.values, points.values])
        at = next(
            (
                i
                for i in range(len(points))
                if blown_up(self.spikes, values[: known + i], values[known + i])
            ),
            len(points),
        )
        self.baseline.add(points[:at])
        ended += self.creep.feed(points[:at], context)
        calm = self.baseline.calm
        if len(calm) == BLOCK:
            self.creep.begin(calm.values, self.least, self._fine_tune)
        if at == len(points):
            return at
        self.episode = self._open_rise(
            Curve.join([calm, points[at : at + 1]]), float(calm.values.max()), 0.0, context
        )
        # With the noise unknown, anything under double is in doubt.
        self.episode.least = abs(self.episode.baseline)
        return at + 1

    @property
    def _fine_tune(self) -> bool:
        first, second = self.opening.steps[0], self.opening.steps[-1]
        return bool(
            first <= 2 * (second - first) and self.opening.values.max() < self.falls.fine_tune_loss
        )

    def _period(self, recent: Curve) -> int:
        """Steps between reviews: fewer in a young run, but always enough points to show healing."""
        interval = logging_interval(recent) or 1
        so_far = int(recent.steps[-1]) if len(recent) else 0
        return max(
            min(self.spikes.patience, max(so_far // 2, 4 * WINDOW)), round(1.5 * WINDOW * interval)
        )

    def _open_rise(self, lead: Curve, level: float, noise: float, context: Context) -> Rise:
        """Begin at the foot of the climb that `lead` ends with, across dips of one point."""
        normal = level + max(3 * noise, self.spikes.healed_rise * abs(level))
        high = ~(lead.values <= normal) & (lead.steps > self.calm_since)
        foot = len(lead) - 1
        while (
            np.isfinite(level) and (earlier := np.flatnonzero(high[max(0, foot - 2) : foot])).size
        ):
            foot = max(0, foot - 2) + int(earlier[0])
        start, now, period = int(lead.steps[foot]), int(lead.steps[-1]), self._period(lead)
        total = context.attempt.facts.total_steps
        first_steps = int(min(self.spikes.first_steps, self.spikes.first_share * (total or np.inf)))
        rise = Rise(
            attempt=context.owner(start).number,
            start=start,
            time=moment(lead.times[foot]),
            detected_at=now,
            baseline=level,
            noise=noise,
            least=self.least,
            period=period,
            review_at=max(now + 1, start + period // 2),
            end=now,
            first_sign=first_sign(context, start),
            cause="resume" if context.just_resumed(start, WINDOW // 2) else None,
            plan=context.plans.covering("loss", start, start, context, "loss"),
            in_creep=bool(self.creep.ongoing()),
            total_steps=total,
            harmless=before_any_dip(context, start, self.creep.fell_at),
            warm_up_lr=rate_in_warm_up(context, start),
            early_until=first_steps if start <= first_steps / 4 and now <= first_steps else None,
        )
        rise.take(lead[foot:])
        return rise

    def _meet_nan(self, points: Curve, context: Context, ended: list[Incident]) -> int:
        if isinstance(self.episode, Fall):
            self.episode.outcome = "lasting"
            ended.append(self.episode.incident())
        if (last := self.last_nan) and points.steps[0] - last.end <= NAN_AGAIN * last.period:
            self.episode = replace(last, outcome="open", recent=EMPTY)
            self.episode.take(points[:1])
        else:
            calm = self.baseline.calm.values
            level, noise = (
                (median(calm[-BLOCK:]), float(np.std(calm[-BLOCK:])))
                if len(calm)
                else (np.nan, 0.0)
            )
            self.episode = self._open_rise(
                self.baseline.before(points, 0, ONSET), level, noise, context
            )
        self._join_creep(self.episode)
        return 1

    def _follow_rise(self, rise: Rise, points: Curve, ended: list[Incident]) -> int:
        used = rise.follow(points, self.spikes, self.divergence)
        self._join_creep(rise)
        self._close(rise, ended)
        return used

    def _join_creep(self, rise: Rise) -> None:
        """A creep that ends in a blow-up is one divergence, which began with the creep."""
        if (shift := self.creep.shift) is None or rise.diverged_at is None:
            return
        if shift.detected_at is None:
            self.creep.shift = None
            return
        rise.attempt, rise.start, rise.time = shift.attempt, shift.start, shift.time
        rise.baseline, rise.warm_up_lr = shift.baseline, self.creep.warm_up_lr
        rise.first_sign, rise.cause = shift.foot if shift.foot < shift.start else None, "creep"
        rise.diverged_at = shift.detected_at
        rise.critical |= self.creep.critical
        if shift.peak > rise.peak:
            rise.peak, rise.peak_step = shift.peak, shift.end
        self.creep.shift = None

    def _stands_alone(self) -> bool:
        """The ups and downs of a run that has already diverged are no news."""
        return not (self.creep.critical and self.creep.ongoing())

    def _close(self, episode: Rise | Fall, ended: list[Incident]) -> None:
        if episode.outcome == "open":
            return
        if self._stands_alone():
            ended.append(episode.incident())
        if isinstance(episode, Rise) and episode.nan_step is not None:
            self.last_nan = episode
        elif isinstance(episode, Rise) and episode.outcome == "healed":
            self.teeth = self.teeth.after(
                episode.start, episode.peak - episode.baseline, episode.baseline
            )
        self.episode, self.calm_since = None, int(episode.recent.steps[-1])
        if episode.outcome != "lasting":
            return
        if isinstance(episode, Rise) and not episode.plan and episode.diverged_at is None:
            # Small steps up may add up to a creep, so its floor stays.
            self.baseline.move(episode.latest - episode.baseline)
        else:
            self.baseline, self.creep.fell_at = Baseline(), episode.start
            self.creep.rebase()

    def _open_fall(
        self, lead: Curve, level: float, context: Context, ended: list[Incident]
    ) -> None:
        recent = newest(lead, WINDOW)
        low, now = median(recent.values), int(lead.steps[-1])
        high = np.flatnonzero(
            (lead.values[:-WINDOW] > (level + low) / 2) | (lead.steps[:-WINDOW] <= self.calm_since)
        )
        foot = int(high[-1]) + 1 if len(high) else len(lead) - WINDOW
        start, before = int(lead.steps[foot]), int(lead.steps[max(0, foot - WINDOW)])
        fall = Fall(
            attempt=context.owner(start).number,
            start=start,
            time=moment(lead.times[foot]),
            detected_at=now,
            baseline=level,
            low=low,
            recent=recent,
            end=now,
            outcome="lasting",
        )
        epoch = new_epoch(context, before, now)
        if plan := context.plans.covering("loss", start, start, context, "loss"):
            ended.append(planned_change(fall.incident(), plan, level, low))
        elif low != 0 and epoch is None and self._fine_tune:
            ended.append(fall.incident(epoch=True))
        elif not (epoch or self.creep.shift or rate_was_cut(self.falls, context, before, now)):
            fall.outcome, self.episode = "open", fall
            self.baseline.forget_from(start)
            return
        self.creep.fell_at = start
        # Within an epoch the loss climbs some of the way back, as the model forgets what it saw
        # last.
        self.baseline, self.creep.ceiling, self.least = Baseline(), level, (level - low) / 3
