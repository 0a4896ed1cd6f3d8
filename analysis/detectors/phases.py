"""Splits a slowdown by the phases of a step, where the log times them."""

from __future__ import annotations

from msgspec import Struct

from analysis.detectors.arrays import finite, median
from analysis.detectors.reporting import figure
from analysis.detectors.scan import Context
from domain.metrics import PHASE_TIME, PHASE_TIME_MIN

POINTS = 12  # that give a level
LARGE_SHARE = 0.25  # of the greatest growth, from which another phase is named too
MOST_NAMED = 3


class Growth(Struct, frozen=True):
    before: float
    after: float

    @property
    def added(self) -> float:
        return self.after - self.before


def growth(context: Context, metric: str, baseline: int, start: int, now: int) -> Growth | None:
    """A metric's level up to the step `baseline`, and its latest between `start` and `now`."""
    before = finite(context.until(metric, baseline, POINTS)).values
    after = finite(context.between(metric, start, now, POINTS)).values
    if not len(before) or not len(after):
        return None
    return Growth(median(before), median(after))


def where_the_time_went(context: Context, baseline: int, start: int, now: int) -> str:
    """A sentence to append to a slowdown's summary; empty if no timed phase grew."""
    grown = {
        metric.removeprefix(PHASE_TIME): found
        for metric in context.attempt.series
        if metric.startswith(PHASE_TIME)
        and _in_most_steps(context, metric, start, now)
        and (found := growth(context, metric, baseline, start, now))
        and found.added > 0.05 * found.before
    }
    if not grown:
        return ""
    ranked = sorted(grown, key=lambda phase: (-grown[phase].added, phase))[:MOST_NAMED]
    most = grown[ranked[0]].added
    parts = [
        f"{phase} from {figure(grown[phase].before)} s to {figure(grown[phase].after)} s"
        for phase in ranked
        if grown[phase].added >= LARGE_SHARE * most
    ]
    sentence = f" By step {now:,} the phase that had grown most was {', then '.join(parts)}."
    fastest = growth(context, PHASE_TIME_MIN + ranked[0], baseline, start, now)
    if fastest and fastest.added < LARGE_SHARE * most:
        sentence += " The fastest rank is as quick in it as before, so only some ranks are slower."
    return sentence


def _in_most_steps(context: Context, metric: str, start: int, now: int) -> bool:
    """An evaluation or a save is timed too, but a median step does not hold it."""
    steps = context.between("step_time", start, now, POINTS).steps
    since = int(steps[0]) if len(steps) else start
    return 2 * len(context.between(metric, since, now, POINTS)) > len(steps)
