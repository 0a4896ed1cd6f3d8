"""A rising gradient norm, which often leads the loss. A lone tall gradient is not trouble."""

from __future__ import annotations

from dataclasses import replace

import numpy as np

from analysis.detectors.arrays import median
from analysis.detectors.reporting import figure, numbers
from analysis.detectors.rules import Rules, Thresholds, bar
from analysis.detectors.scan import Context
from analysis.detectors.shifts import Bars, Shift, ShiftScan
from domain.curves import Curve
from domain.incidents import Incident, Outcome

WIDEST = 32  # points in a block
LEAD_POINTS = 128  # before a spike: the first half shows the usual norm, and the second is searched
LEAD_RATIO = 2.0  # the norm has given a sign when it stands at this many times the usual


class GradientNorm(Thresholds, frozen=True):
    # A rise by this share within a few blocks. OPT-175B was rolled back at about double.
    sudden: float = bar(1.0)
    # Or by this share above its lowest level. Healthy runs double or triple slowly as the rate
    # decays.
    gradual: float = bar(4.0)
    # Standard deviations of the block medians, as for a creep.
    sigmas: float = bar(6.0)
    # It must last this many steps: a burst that passes sooner is the loss's to report, if it did
    # any harm.
    steps: int = 30
    # The norm swings widely while a fresh run finds its feet.
    settling_steps: int = 100


class GradientScan(ShiftScan):
    def __init__(self, rules: Rules, metric: str) -> None:
        rule = rules.of(GradientNorm)
        super().__init__(Bars(rule.sudden, rule.gradual, rule.sigmas), WIDEST)
        self.rule = rule

    def feed(self, points: Curve, context: Context) -> list[Incident]:
        usable = (
            (points.values > 0)
            & (points.values < np.inf)
            & (points.steps > self.rule.settling_steps)
        )
        return super().feed(points if usable.all() else points[usable], context)

    def levels(self, context: Context, first: int, last: int) -> Curve:
        return context.between("grad_norm", first, last)

    def judge(self, shift: Shift, context: Context) -> Shift | list[Incident]:
        if context.plans.covering("loss", shift.foot, shift.start, context, "grad_norm"):
            return []
        return replace(shift, due=shift.start + self.rule.steps)

    def incident(self, shift: Shift, outcome: Outcome) -> Incident:
        level = shift.peak if outcome == "healed" else shift.latest
        return Incident(
            kind="grad_norm_rising",
            severity="warning",
            attempt=shift.attempt,
            start=shift.start,
            end=shift.end,
            detected_at=shift.end if shift.detected_at is None else shift.detected_at,
            summary=f"The gradient norm rose from {figure(shift.baseline)} to "
            f"{figure(level)} ({level / shift.baseline:.1f}×), starting at step {shift.start:,}"
            + (f", and was back by step {shift.end:,}." if outcome == "healed" else "."),
            outcome=outcome,
            metric="grad_norm",
            cause="sudden" if shift.sudden else "gradual",
            evidence=numbers(
                baseline=shift.baseline, latest=shift.latest, ratio=level / shift.baseline
            ),
            time=shift.time,
        )


def first_sign(context: Context, start: int) -> int | None:
    """Where the gradient norm went up, if it did so before the loss and stayed up until then."""
    norms = context.until("grad_norm", start - 1, LEAD_POINTS)
    early = norms.values[: len(norms) // 2]
    if len(early := early[np.isfinite(early)]) < 8 or (usual := median(early)) <= 0:
        return None
    calm = np.flatnonzero(norms.values <= LEAD_RATIO * usual)
    return int(norms.steps[calm[-1] + 1]) if calm[-1] + 1 < len(norms) else None
