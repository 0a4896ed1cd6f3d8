"""No learning signal: the answers of a group all get one reward, so their gradient is zero."""

from __future__ import annotations

from dataclasses import replace

import numpy as np

from analysis.detectors.arrays import (
    Flags,
    finite,
    rolling_mean,
    start_of_last_stretch,
)
from analysis.detectors.pace import seconds_before
from analysis.detectors.post_training.levels import POINTS, change_since_start
from analysis.detectors.reporting import cost, figure, numbers
from analysis.detectors.reviews import ReviewScan
from analysis.detectors.rules import Rules, Thresholds
from analysis.detectors.scan import Context
from domain.curves import Curve, Floats
from domain.incidents import Incident
from domain.segments import logging_interval

UNIFORM = "uniform_group_share"
ALL = 0.99  # a share from which a step teaches nothing
WHAT = {
    UNIFORM: "groups gave all their answers one reward",
    "grad_norm": "steps had no gradient",
    "reward": "steps gave the very same reward",
}


class NoSignal(Thresholds, frozen=True):
    # Steps in a row that teach nothing.
    points: int = 10
    # Small batches are often all uniform, so the streak must also be this unlikely by chance.
    chance: float = 1e-5
    # Or this share of the groups of `long_points` steps. Half of them is usual as a task is learnt.
    share: float = 0.9
    long_points: int = 32
    # It is over at this share.
    healed: float = 0.75
    # Entropy is named as the likely cause when it is down to this share of what it began at.
    entropy_left: float = 0.1


class SignalScan(ReviewScan):
    """Follows the share of each step that teaches nothing.

    That is the share of uniform groups, or else 1 where the gradient norm is 0, or where the mean
    reward repeats a round number such as 0 or 1, as only equal rewards make it.
    """

    def __init__(self, rules: Rules, metric: str) -> None:
        super().__init__(metric)
        self.rule = rules.of(NoSignal)
        self.reward: float | None = None  # the latest, where that is the metric
        # Of the open incident: the steps' worth that it has wasted, up to its last review.
        self.wasted = 0.0
        self.counted_to = 0

    def usable(self, points: Curve) -> Curve:
        points = finite(points)
        if self.metric == UNIFORM:
            return points
        values = points.values
        if self.metric == "grad_norm":
            return points.with_values((values == 0).astype(float))
        if not len(points):
            return points
        before = np.concatenate([values[:1] if self.reward is None else [self.reward], values[:-1]])
        self.reward = float(values[-1])
        is_round = np.abs(values - values.round(1)) < 1e-6
        return points.with_values(((values == before) & is_round).astype(float))

    def suspect(self, values: Floats, records: Floats) -> Flags:
        rule = self.rule
        if not (values >= rule.share).any():
            return np.zeros(len(values), bool)
        return rolling_mean(values, rule.points) >= rule.share

    def judge(self, context: Context) -> Incident | None:
        if not self._beyond_chance() or self._is_left_to_others(context):
            return None
        at = start_of_last_stretch(self.recent.values >= (self.rule.share + self.rule.healed) / 2)
        at = min(at, len(self.recent) - self.rule.points)
        found = self.begin("no_learning_signal", "info", at, context)
        self.wasted, self.counted_to = 0.0, found.start - 1
        return self.review(found, context)

    def _beyond_chance(self) -> bool:
        rule, shares = self.rule, self.recent.values
        if self._long_share(shares) >= rule.share:
            return True
        if not (shares[-rule.points :] >= ALL).all():
            return False
        if not len(live := np.flatnonzero(shares < ALL)):
            return True
        before = shares[: live[-1] + 1][-2 * rule.long_points :]
        usual = (np.count_nonzero(before >= ALL) + 1) / (len(before) + 2)
        return bool(usual ** (len(shares) - live[-1] - 1) < rule.chance)

    def _long_share(self, shares: Floats) -> float:
        """The mean over the last `long_points` steps; 0 if there are fewer."""
        count = self.rule.long_points
        if self.metric == UNIFORM:  # a sparse log gives the mean of the steps between its points
            count = max(self.rule.points, count // (logging_interval(self.recent[-8:]) or 1))
        return float(shares[-count:].mean()) if len(shares) >= count else 0.0

    def _is_left_to_others(self, context: Context) -> bool:
        """Whether a more telling metric shows the same, or a zero gradient is a placeholder."""
        if self.metric == UNIFORM:
            return False
        groups = finite(context.until(UNIFORM, self.now, self.rule.points)).values
        if self.metric == "reward":  # the last resort
            norms = context.until("grad_norm", self.now, self.rule.points).values
            return len(groups) > 0 or (len(norms) > 0 and not norms.any())
        if len(groups) and groups.mean() >= self.rule.healed:
            return True
        return bool(self.recent.values.all()) and _has_learnt(context, self.now)

    def review(self, found: Incident, context: Context) -> Incident:
        rule, new = self.rule, self.recent[self.recent.search(self.counted_to + 1) :]
        self.wasted += float(new.values.mean()) * (self.now - self.counted_to) if len(new) else 0
        self.counted_to = self.now
        since = self.recent.values[self.recent.search(found.start) :]
        if since[-2 * rule.points :].mean() < rule.healed and found.detected_at < self.now:
            self.start_over()
            return replace(found, outcome="healed")
        if since[-rule.points // 2 :].mean() < rule.healed and found.summary:
            return found  # it may be ending, and the reward of these steps says nothing about it
        solved = _is_solved(context, found.start, self.now, exactly=self.metric != UNIFORM)
        if not solved or self._long_share(since) >= ALL:
            found = self.raised(found)
        cause = "zero_gradient" if self.metric == "grad_norm" else "uniform_groups"
        return self._described(replace(found, cause="solved" if solved else cause), context)

    def _described(self, found: Incident, context: Context) -> Incident:
        share = min(1.0, self.wasted / (self.now - found.start + 1))
        from_start = found.start <= context.first(self.metric, 1).steps.max(initial=0)
        since = "From the start" if from_start else f"Since step {found.start:,}"
        summary = f"{since}, {share:.0%} of {WHAT[self.metric]},"
        summary += " so that share of the compute taught nothing."
        rewards = finite(context.between("reward", found.start, self.now, POINTS)).values
        reward = float(rewards.mean()) if len(rewards) else None
        entropy = self._collapsed_entropy(context)
        if found.cause == "solved" and reward is not None:
            summary += (
                f" The reward has risen to {figure(reward)} and stays there: the task is solved, or"
                " the policy has settled on one kind of answer."
            )
        elif reward is not None:
            summary += f" The reward is {figure(reward)}."
        if entropy is not None:
            summary += f" Entropy has collapsed to {figure(entropy)}."
        seconds = seconds_before(context, self.now)
        sentence, lost = cost(seconds and seconds * self.wasted, context.attempt.facts.devices)
        evidence = numbers(
            wasted_share=share, reward=reward, entropy=entropy, from_start=from_start
        )
        return replace(found, summary=summary + sentence, evidence=evidence | lost)

    def _collapsed_entropy(self, context: Context) -> float | None:
        first = context.first("entropy", 4).values
        latest = context.value("entropy", self.now)
        if latest is None or not len(first):
            return None
        return latest if abs(latest) < self.rule.entropy_left * first.max() else None


def _has_learnt(context: Context, now: int) -> bool:
    metric = "reward" if context.training == "reinforcement" else "reward_margin"
    gain = change_since_start(context, metric, now)
    return gain is not None and gain.rose(errors=2)


def _is_solved(context: Context, start: int, now: int, *, exactly: bool) -> bool:
    """Whether the reward has risen to a level that nearly every step reaches, and never bettered.

    Groups that all fail, or a policy with one answer to each prompt, leave it lower or uneven.
    Where whole steps have no gradient, most must reach it `exactly`.
    """
    gain = change_since_start(context, "reward", now)
    if gain is None or not gain.rose(errors=3):
        return False
    latest = finite(context.between("reward", start, now, POINTS)).values
    best = np.nanmax(
        rolling_mean(finite(context.until("reward", now, 256)).values, 4), initial=-np.inf
    )
    if exactly and 2 * np.count_nonzero(latest == latest.max(initial=-np.inf)) < len(latest):
        return False
    slack = 0.15 * (gain.after - gain.before)
    if not len(latest) or latest.mean() < slack:
        return False  # a rise to 0 has only escaped the penalties
    return bool(latest.std() < slack and best - latest.mean() < slack)
