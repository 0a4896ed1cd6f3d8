"""Planned changes: a shift in level that begins at one is only information, and a new baseline."""

from __future__ import annotations

import re
from collections.abc import Sequence
from typing import Literal

from msgspec import Struct

from analysis.detectors.reporting import figure, numbers
from analysis.detectors.scan import Context
from domain.history import AttemptLog, RunLog
from domain.incidents import Incident
from domain.logs import Facts
from domain.metrics import METRICS, Metric

Effect = Literal["loss", "speed"]

# The settings that move a level. Others, such as a port, a load path or the seed, change at any
# restart and excuse nothing.
_SHAPE = r"seq(uence)?_?len|block_size|context_len|max_length|cutoff_len|batch_size|accum"
_SETTINGS: dict[Effect, re.Pattern[str]] = {
    "loss": re.compile(
        rf"{_SHAPE}|data_?(path|set|dir|mix|blend)|data\.paths|blend|mixture|loss_(coeff|weight)|smoothing|dropout"
    ),
    "speed": re.compile(
        rf"{_SHAPE}|parallel|world_size|recompute|(activation|gradient)_checkpoint|compile|offload|fp8|zero_stage"
    ),
}
_IRRELEVANT = re.compile(r"eval|valid|test|cache|worker")
_FACTS: dict[Effect, tuple[str, ...]] = {
    "loss": ("seq_len", "batch_size"),
    "speed": ("seq_len", "batch_size", "devices", "device_name"),
}

NEAR_POINTS = 8  # a shift is placed only to within a few logged points
NEAR_STEPS = 50  # and a person marks a round number
# In the rate: nobody raises it further on a trained model, and a mistyped exponent gives ten.
MEANT_RISE = 3


class Plan(Struct, frozen=True):
    step: int
    effect: Effect
    reason: str


class Plans(Struct, frozen=True):
    changes: tuple[Plan, ...] = ()

    def covering(
        self, effect: Effect, first: int, last: int, context: Context, metric: str
    ) -> Plan | None:
        """The plan that explains a shift which began between two steps."""
        if not self.changes:
            return None
        before = context.until(metric, first, NEAR_POINTS).steps
        earliest = min(first - NEAR_STEPS, int(before[0]) if len(before) else first)
        return next(
            (
                plan
                for plan in self.changes
                if plan.effect == effect and earliest <= plan.step <= last + NEAR_STEPS
            ),
            None,
        )


def marked(steps: Sequence[int]) -> tuple[Plan, ...]:
    return tuple(
        Plan(step, effect, f"step {step:,} is marked as planned")
        for step in steps
        for effect in _SETTINGS
    )


def logged(log: RunLog, attempt: AttemptLog) -> tuple[Plan, ...]:
    """What an attempt's config changed, against the attempt that it went on from."""
    if attempt.parent is None or attempt.first_step is None:
        return ()
    parent = log.attempt(attempt.parent)
    old, new = parent.settings(), attempt.settings()
    changed = [
        key
        for key, text in new.items()
        if old.get(key, text) != text and not _IRRELEVANT.search(key.lower())
    ]
    plans = []
    for effect in _SETTINGS:
        keys = _bearing_on(effect, changed, parent.facts, attempt.facts)
        # A higher rate raises the loss for a while. A lower one is a remedy, and must not hide that
        # it failed.
        if effect == "loss" and 1 < rate_ratio(log, attempt) <= MEANT_RISE:
            keys.append("the learning rate")
        if keys:
            reason = f"attempt {attempt.number} changed {keys[0]}"
            plans.append(Plan(attempt.first_step, effect, reason))
    return tuple(plans)


def _bearing_on(effect: Effect, changed: Sequence[str], old: Facts, new: Facts) -> list[str]:
    """The changed settings and facts that move the level of the loss, or of the speed."""
    keys = [key for key in changed if _SETTINGS[effect].search(key.lower().replace("-", "_"))]
    for name in _FACTS[effect]:
        before, after = getattr(old, name), getattr(new, name)
        if before and after and before != after:
            keys.append(name)
    return keys


def rate_ratio(log: RunLog, attempt: AttemptLog) -> float:
    """An attempt's peak learning rate divided by its parent's; 1.0 if either is unknown."""
    parent = log.parent(attempt)
    if parent is None or not parent.facts.peak_lr or not attempt.facts.peak_lr:
        return 1.0
    return attempt.facts.peak_lr / parent.facts.peak_lr


def planned_change(trouble: Incident, plan: Plan, before: float, after: float) -> Incident:
    """What would have been trouble, had it not been planned."""
    name = METRICS.get(trouble.metric, Metric(trouble.metric)).title
    return Incident(
        kind="planned_change",
        severity="info",
        attempt=trouble.attempt,
        start=trouble.start,
        end=trouble.end,
        detected_at=trouble.detected_at,
        summary=f"{name} went from {figure(before)} to {figure(after)} at step {trouble.start:,};"
        f" {plan.reason}.",
        outcome=trouble.outcome,
        metric=trouble.metric,
        evidence=numbers(baseline=before, latest=after),
        time=trouble.time,
    )
