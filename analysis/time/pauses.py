"""Splits the time between an attempt's first and last record into steps, pauses and stalls."""

from __future__ import annotations

from dataclasses import dataclass
from statistics import median

import numpy as np

from analysis.detectors.arrays import indices, moves, windows
from analysis.time.readings import EVALUATING, SAVING, Pauses, Readings
from domain.curves import Floats, Ints
from domain.goodput import TimeSplit
from domain.history import AttemptLog
from domain.metrics import TRAINING_METRICS

# Intervals whose median is the pace around one, so that a lasting slowdown is still training.
WINDOW = 15
STALL_SECONDS = 300.0  # shorter silences are compilation, garbage collection or a slow batch
STALL_FACTOR = 4.0  # and so is an interval of less than this many times its usual length
JITTER = 0.2  # the share of an interval by which a logged pause may exceed the delay that it caused


@dataclass(frozen=True)
class Stretch:
    split: TimeSplit
    first_step: int
    last_step: int
    first_time: float
    last_time: float
    first_pace: float  # seconds a step
    last_pace: float
    interval: float  # steps from one record to the next


def stretch_of(attempt: AttemptLog, readings: Readings) -> Stretch | None:
    """None where the records carry no times."""
    for metric in TRAINING_METRICS:
        if (series := attempt.series.get(metric)) is not None and len(series):
            steps, times = readings.nodes(series)
            if len(steps):
                return _measure(
                    attempt,
                    readings.pauses(attempt),
                    steps,
                    times,
                    (steps[-1] - steps[0]) / max(1, len(series) - 1),
                )
    return None


def _measure(
    attempt: AttemptLog, pauses: Pauses, steps: Ints, times: Floats, interval: float
) -> Stretch:
    ends = int(steps[0]), int(steps[-1]), float(times[0]), float(times[-1])
    if len(steps) == 1:
        logged = attempt.series.get("step_time")
        step_time = (
            max(0.0, float(np.nan_to_num(logged.read(0, 1).values[0], posinf=0))) if logged else 0.0
        )
        return Stretch(
            TimeSplit(), *ends, step_time, step_time, max(1, ends[0] - (attempt.resume_step or 0))
        )
    counts, lengths = moves(steps), moves(times)
    pauses = pauses[(pauses.steps >= steps[0]) & (pauses.steps < steps[-1])]
    slots = _slots(pauses.steps, steps, lengths / counts)
    clean = lengths >= 0
    clean[slots] = False
    forward, any_clean = np.maximum(lengths, 0), bool(np.count_nonzero(clean))
    pace = _pace(forward / counts, indices(clean) if any_clean else np.arange(len(counts)))
    usual = pace * counts
    lengths = np.where(lengths < -1, usual, forward)  # the clock was set back
    delay = np.maximum(lengths - usual, 0)
    # A save in the background is logged with a duration that delays nothing. Only intervals with no
    # pause can show that.
    room = np.minimum(lengths, delay + JITTER * usual) if any_clean else lengths
    saving, evaluating = _paused(pauses, slots, delay, room)
    stalled = delay - saving - evaluating
    stalled[stalled < np.fmax((STALL_FACTOR - 1) * usual, STALL_SECONDS)] = 0
    work = np.maximum(lengths - saving - evaluating - stalled, 0)
    limit = (
        -1 if not attempt.kept else steps[-1] if attempt.kept_until is None else attempt.kept_until
    )
    kept = float(work @ np.minimum(np.maximum((limit - steps[:-1]) / counts, 0), 1))
    # A table of numbers cannot tell a stall from a save or a restart that it does not mention.
    hanging, unknown = (float(stalled.sum()), 0.0) if attempt.marks else (0.0, float(stalled.sum()))
    split = TimeSplit(
        kept,
        max(0.0, float(work.sum()) - kept),
        saving=float(saving.sum()),
        evaluating=float(evaluating.sum()),
        hanging=hanging,
        unknown=unknown,
    )
    return Stretch(split, *ends, float(pace[0]), float(pace[-1]), max(1.0, interval))


def _slots(paused: Ints, steps: Ints, paces: Floats) -> Ints:
    """The interval that holds each pause.

    Some loops print a step's record after its pause, and some before.
    """
    after = steps.searchsorted(paused, "right") - 1
    on_record = (steps[after] == paused) & (after > 0)
    if len(at := after[on_record]) and paces[at - 1].sum() > paces[at].sum():
        return after - on_record
    return after


def _pace(paces: Floats, where: Ints) -> Floats:
    """Seconds a step around each interval, judged by some of them."""
    if len(where) <= WINDOW:
        return np.full(len(paces), np.sort(paces[where])[(len(where) - 1) // 2])
    ranked = windows(paces[where], WINDOW, 0)[WINDOW:].copy()
    ranked.sort()
    medians = ranked[:, WINDOW // 2]
    return np.interp(np.arange(len(paces)), where[WINDOW // 2 : -(WINDOW // 2)], medians)


def _paused(pauses: Pauses, slots: Ints, delay: Floats, room: Floats) -> tuple[Floats, Floats]:
    """Seconds of saving and of evaluation in each interval: as logged, or else their delay."""
    logged, untimed = np.zeros((2, len(delay))), np.zeros((2, len(delay)))
    timed = np.count_nonzero(pauses.seconds)
    if timed:
        np.add.at(logged, (pauses.kinds, slots), pauses.seconds)
        logged *= np.minimum(1, room / np.maximum(logged.sum(0), 1e-9))
    if timed < len(slots):
        np.add.at(untimed, (pauses.kinds, slots), (pauses.seconds == 0).astype(float))
        left = np.maximum(delay - logged.sum(0), 0) if timed else delay
        logged += _shared_out(left, untimed)
    return logged[SAVING], logged[EVALUATING]


def _shared_out(delay: Floats, untimed: Floats) -> Floats:
    """Each interval's delay, given to its pauses. `untimed` counts those, in a row for each kind.

    Where both kinds fall in one interval, each is taken to have lasted as long as it does alone.
    """
    saves, evaluations = untimed > 0
    alone = delay[saves > evaluations].tolist(), delay[evaluations > saves].tolist()
    usual = [median(own) if own else np.nan for own in alone]
    if both := delay[saves & evaluations].tolist():
        usual = [
            own if own >= 0 else max(0, median(both) - other)
            for own, other in zip(usual, usual[::-1], strict=True)
        ]
    weights = untimed * [[(own if own > 0 else 0) + 1e-6] for own in usual]
    return np.divide(delay * weights, np.maximum(weights[SAVING] + weights[EVALUATING], 1e-12))
