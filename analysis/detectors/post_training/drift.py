"""A policy that drifts too fast: its entropy collapses or runs away, or its KL blows up.

Entropy falls and KL grows in any run that learns, so none is reported while the reward gains.
"""

from __future__ import annotations

from abc import abstractmethod
from dataclasses import replace

import numpy as np

from analysis.detectors.arrays import Flags, median, rolling, start_of_last_stretch, windows
from analysis.detectors.post_training.levels import (
    change_across,
    has_ever_gained,
    reward_is_rising,
)
from analysis.detectors.reporting import figure, numbers
from analysis.detectors.reviews import ReviewScan
from analysis.detectors.rules import Rules, Thresholds, bar
from analysis.detectors.scan import Context
from domain.curves import Curve, Floats
from domain.incidents import Incident
from domain.kinds import IncidentKind

HELD = 4  # points in a row that must show it: a lone tall KL comes from one rare token
RECENT = 24  # points before those, against which a quick change is measured
HUGE = 1e30  # stands for a KL that is not a number


class Drift(Thresholds, frozen=True):
    # Entropy must fall to one part in this many within `RECENT` points. Ordinary decay takes
    # hundreds of steps for as much.
    entropy_fall: float = bar(5.0)
    # Or slowly to one part in this many, if the reward has gained nothing for it and this share of
    # the groups have become uniform.
    entropy_spent: float = bar(8.0)
    uniform_groups: float = 0.8
    # Or rise to this many times its lowest level, and by this many nats. Recipes that keep a policy
    # exploring let it double.
    entropy_rise: float = bar(2.5)
    entropy_nats: float = bar(0.5)
    # KL must rise to this many times its recent level, and by this much. It starts at 0, and
    # doubles often at first.
    kl_rise: float = bar(5.0)
    kl_nats: float = bar(0.5)


class _DriftScan(ReviewScan):
    kind: IncidentKind
    verb: str  # as the summary has it: "Entropy fell"
    rises: bool

    def __init__(self, rules: Rules, metric: str) -> None:
        super().__init__(metric)
        self.rule = rules.of(Drift)

    @abstractmethod
    def baseline(self, context: Context) -> float:
        """The level from which the newest points have drifted; NaN if they have not after all."""

    def _beyond(self, values: Floats, level: float) -> Flags:
        return values > level if self.rises else values < level

    def judge(self, context: Context) -> Incident | None:
        values = self.recent.values
        if np.isnan(baseline := self.baseline(context)):
            return None
        level = median(values[-HELD:])
        # A blow-up is dated to where it had doubled, however far it then went.
        edge = baseline + min((level - baseline) / 4, max(baseline, 0.1))
        at = min(start_of_last_stretch(self._beyond(values, edge)), len(values) - HELD)
        found = self.begin(self.kind, "warning", at, context)
        planned = context.plans.covering("loss", found.start, found.start, context, self.metric)
        if planned or reward_is_rising(context, found.start, self.now):
            return None
        return self._described(replace(found, evidence=numbers(baseline=baseline)), level)

    def review(self, found: Incident, context: Context) -> Incident:
        baseline, furthest = found.evidence["baseline"], found.evidence["furthest"]
        latest = self.recent.values[-2 * HELD :]
        if not self._beyond(latest, self._healed_level(baseline, furthest)).any():
            found = replace(found, outcome="healed")
            self.start_over()
        elif self._still_learns(found, context):
            found = replace(found, outcome="lasting")
            self.start_over()
        return self._described(found, median(latest[-HELD:]))

    def _healed_level(self, baseline: float, furthest: float) -> float:
        if self.rises:
            return baseline + min((furthest - baseline) / 3, max(baseline, self.rule.kl_nats))
        return baseline / 2

    def _still_learns(self, found: Incident, context: Context) -> bool:
        """A reward that has clearly gained since shows that the new level does no harm."""
        change = change_across(context, "reward", found.start, self.now)
        return change is not None and change.rose(errors=4)

    def _described(self, found: Incident, level: float) -> Incident:
        baseline = found.evidence["baseline"]
        furthest = (max if self.rises else min)(level, found.evidence.get("furthest", level))
        reached = "NaN or infinity" if furthest >= HUGE else figure(furthest)
        summary = f"{self.verb} from {figure(baseline)} to {reached}, from step {found.start:,}"
        summary += {
            "open": ", with no gain in reward.",
            "healed": f", and was back by step {found.end:,}.",
            "lasting": f". The reward had gained again by step {found.end:,}.",
        }[found.outcome]
        evidence = numbers(baseline=baseline, furthest=furthest, latest=level)
        return replace(found, summary=summary, evidence=evidence)


class EntropyCollapseScan(_DriftScan):
    kind, verb, rises = "entropy_collapse", "Entropy fell", False
    record_points = 1
    has_gained = False  # the reward has, so the entropy that it cost was well spent

    def suspect(self, values: Floats, records: Floats) -> Flags:
        held = rolling(values, HELD, np.maximum)
        lately = windows(values, 2 * RECENT, -np.inf)[:-1].max(axis=1)
        quick = (held * self.rule.entropy_fall < lately) & (lately > 0)
        return quick if self.has_gained else quick | (held * self.rule.entropy_spent < records)

    def baseline(self, context: Context) -> float:
        values = self.recent.values
        held = values[-HELD:].max()
        # A fall back from a short rise is no collapse, so the level is that of many points.
        just_before = median(values[-2 * RECENT : -RECENT // 2])
        if just_before > 0 and held * self.rule.entropy_fall < just_before:
            return just_before
        self.has_gained = self.has_gained or has_ever_gained(context, self.now)
        first = median(context.first(self.metric, 3).values)
        spent = first > 0 and held * self.rule.entropy_spent < first
        return first if spent and not self.has_gained and self._groups_agree(context) else np.nan

    def _groups_agree(self, context: Context) -> bool:
        """Whether the policy has stopped exploring, so that most groups teach it nothing."""
        shares = context.until("uniform_group_share", self.now, RECENT).values
        if not len(shares):
            shares = (context.until("grad_norm", self.now, RECENT).values == 0).astype(float)
        return len(shares) > 0 and bool(shares.mean() >= self.rule.uniform_groups)


class EntropyRunawayScan(_DriftScan):
    kind, verb, rises = "entropy_runaway", "Entropy rose", True
    record_points, record_sign = 2 * HELD, -1

    def suspect(self, values: Floats, records: Floats) -> Flags:
        limit = np.maximum(records * self.rule.entropy_rise, records + self.rule.entropy_nats)
        return (rolling(values, HELD, np.minimum) > limit) & (records > 0)

    def baseline(self, context: Context) -> float:
        return self.record


class KlScan(_DriftScan):
    kind, verb, rises = "kl_blowup", "KL from the reference rose", True

    def usable(self, points: Curve) -> Curve:
        return points.with_values(np.where(points.values < HUGE, points.values, HUGE))

    def suspect(self, values: Floats, records: Floats) -> Flags:
        held = rolling(values, HELD, np.minimum)
        if not (held > self.rule.kl_nats).any():
            return np.zeros(len(values), bool)
        lowest = rolling(np.nan_to_num(held, nan=np.inf), RECENT + HELD, np.minimum)
        return self._is_blown_up(held, lowest) & (held > self.rule.kl_nats)

    def _is_blown_up(self, level: Floats, before: Floats | float) -> Flags:
        return level > np.maximum(before * self.rule.kl_rise, before + self.rule.kl_nats)

    def baseline(self, context: Context) -> float:
        values = self.recent.values
        before = median(values[-RECENT - HELD : -HELD])
        return before if self._is_blown_up(values[-HELD:], before).all() else np.nan
