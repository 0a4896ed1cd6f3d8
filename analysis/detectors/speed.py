"""Which metric stands for an attempt's speed, and its values as paces: higher is slower."""

from __future__ import annotations

import numpy as np

from analysis.detectors.arrays import newest
from analysis.detectors.scan import State
from analysis.detectors.training_type import TrainingType
from domain.curves import EMPTY, Curve
from domain.history import AttemptLog

# Rates come first, since a growing batch makes steps longer but no slower.
SPEEDS = ("tokens_per_sec", "tflops", "mfu", "hfu", "samples_per_sec", "step_time")
# In RL a rate of tokens falls when answers get shorter, and MFU covers the update alone.
RL_SPEEDS = ("step_time",)
# With none of them, the time between the records of one of these gives the step time.
CLOCKS = ("loss", "reward")
TIMES = ("step_time", *CLOCKS)  # their paces are seconds a step
WHOLE_SECONDS = 30  # a clock that prints whole seconds is too coarse for records closer than this


def speed_metric(attempt: AttemptLog, training: TrainingType) -> str | None:
    for metric in RL_SPEEDS if training == "reinforcement" else SPEEDS:
        series = attempt.series.get(metric)
        # A framework that cannot compute one prints zeros.
        if series is not None and (series.read(0, 16).values > 0).any():
            return metric
    return next((metric for metric in CLOCKS if metric in attempt.series), None)


def paces(points: Curve, metric: str) -> Curve:
    """The time for a unit of work at each point. From a clock, the first point gives none."""
    if metric in CLOCKS:
        gaps = np.diff(points.times)
        coarse = (gaps < WHOLE_SECONDS) & (gaps == np.rint(gaps))
        values = np.where(coarse, np.nan, gaps / np.diff(points.steps))
        points = points[1:]
    else:
        values = points.values if metric == "step_time" else 1 / points.values
    usable = (values > 0) & (values < np.inf)
    found = points.with_values(values)
    return found if np.count_nonzero(usable) == len(usable) else found[usable]


class Pacer(State):
    """Turns the batches of a speed metric into paces."""

    def __init__(self, metric: str) -> None:
        self.metric = metric
        self.last = EMPTY

    def __call__(self, points: Curve) -> Curve:
        if self.metric in CLOCKS:
            if np.isnan(points.times).all():
                self.last = EMPTY
                return EMPTY
            points, self.last = Curve.join([self.last, points]), newest(points, 1)
        return paces(points, self.metric)
