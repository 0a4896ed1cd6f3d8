"""Wall time, split into steps kept and lost, start-up, saves, evaluations, hangs and waits."""

from __future__ import annotations

import math
from collections.abc import Sequence

import numpy as np
from msgspec.structs import replace as amend

from analysis.detectors.arrays import indices
from analysis.endings.final_errors import end_of, timed_to_the_end
from analysis.time.pauses import Stretch, stretch_of
from analysis.time.readings import EVALUATING, SAVING, Pauses, Readings
from domain.goodput import Goodput, TimeSplit
from domain.history import AttemptLog, RunLog
from domain.options import RunOptions
from domain.runs import Attempt, Exit

_SPARSEST_LOG = 1000  # steps: a lone record no later than this is a fresh start's first


def split_time(
    log: RunLog, attempt: AttemptLog, exit: Exit, readings: Readings | None = None
) -> TimeSplit | None:
    """From the end of the attempt before to the end of this one.

    None where its logs tell no durations.
    """
    down, readings = _wait_before(log, attempt), readings or Readings()
    if (stretch := stretch_of(attempt, readings)) is None:
        split = _without_step_times(attempt)
        return None if split is None else amend(split, down=down)
    # The steps up to the first record were taken before it was printed, in what otherwise looks
    # like start-up or downtime.
    head = max(0.0, stretch.first_time - attempt.started) if attempt.started is not None else 0.0
    work = min(
        _steps_before_first_record(attempt, stretch) * stretch.first_pace,
        head + (0.0 if head else down),
    )
    opening = TimeSplit(startup=max(0.0, head - work), down=down - max(0.0, work - head))
    first_kept = _share_kept(attempt, _origin(attempt), stretch.first_step)
    return (
        opening
        + TimeSplit(kept=work * first_kept, lost=work * (1 - first_kept))
        + stretch.split
        + _tail(attempt, stretch, readings.pauses(attempt), exit)
    )


def _wait_before(log: RunLog, attempt: AttemptLog) -> float:
    before = next((other for other in log.before(attempt) if other.ended is not None), None)
    if before is None or attempt.started is None or not (before.wall_clock and attempt.wall_clock):
        return 0.0
    # An attempt in between that trained with no clock was not downtime.
    if any(
        other.first_step is not None for other in log.attempts[before.number : attempt.number - 1]
    ):
        return 0.0
    return max(0.0, attempt.started - (end_of(before) or 0.0))


def _origin(attempt: AttemptLog | Attempt) -> int:
    """The step that an attempt's work starts from. A first log may be that of a resumed job."""
    if attempt.first_step is None or attempt.last_step is None:
        return 0
    if attempt.resume_step is not None:
        return min(attempt.resume_step, attempt.first_step)
    before = max(0, attempt.first_step - 1)
    if attempt.first_step == attempt.last_step:
        fresh = before < _SPARSEST_LOG
    else:
        fresh = 2 * before <= attempt.last_step  # as its second record already shows
    return 0 if fresh else before


def _steps_before_first_record(attempt: AttemptLog, stretch: Stretch) -> float:
    return min(stretch.first_step - _origin(attempt), stretch.interval)


def _share_kept(attempt: AttemptLog, first: int, last: int) -> float:
    """Of the steps after `first` up to `last`."""
    if not attempt.kept or attempt.kept_until is None:
        return float(attempt.kept)
    return min(1.0, max(0.0, (attempt.kept_until - first) / max(1, last - first)))


def _tail(attempt: AttemptLog, stretch: Stretch, pauses: Pauses, exit: Exit) -> TimeSplit:
    """From the last record to the attempt's end."""
    end = attempt.ended if exit.ending is None else end_of(attempt)
    left = 0.0 if end is None else max(0.0, end - stretch.last_time)
    last = indices(pauses.steps >= stretch.last_step).tolist()
    kinds = [(int(pauses.kinds[at]), float(pauses.seconds[at])) for at in last]
    saving = min(left, sum((took for kind, took in kinds if kind == SAVING), 0.0))
    evaluating = min(left - saving, sum((took for kind, took in kinds if kind == EVALUATING), 0.0))
    split, left = TimeSplit(saving=saving, evaluating=evaluating), left - saving - evaluating
    untimed = [kind for kind, took in kinds if took == 0]
    if exit.ending == "finished" or (exit.ending is None and untimed):
        return split + TimeSplit(
            **{"saving" if SAVING in untimed else "evaluating" if untimed else "unknown": left}
        )
    # Steps go on until the next record would have been due. A hang began, on average, half way
    # there.
    due = stretch.interval * stretch.last_pace
    work = left if left <= 1.5 * due else due / 2
    kept = attempt.keeps(stretch.last_step + 1)
    rest = "unknown" if exit.ending is None else "hanging"
    return split + TimeSplit(
        **{"kept" if kept and exit.ending is None else "lost": work, rest: left - work}
    )


def _without_step_times(attempt: AttemptLog) -> TimeSplit | None:
    """For records with no time, where the logged step time may tell how much was training."""
    if attempt.started is None or attempt.ended is None:
        return None
    span = max(0.0, attempt.ended - attempt.started)
    if attempt.first_step is None or attempt.last_step is None:
        return TimeSplit(startup=span)
    series = attempt.series.get("step_time")
    if series is None or not len(series):
        return TimeSplit(unknown=span) if timed_to_the_end(attempt) else None
    rows = series.outline(64).rows
    pace = float(np.nansum(rows["mean"] * rows["finite"]) / max(1, rows["finite"].sum()))
    work = pace * (attempt.last_step - _origin(attempt))
    # The printed times stop short of the steps.
    if not math.isfinite(work) or not 0 < work <= 1.1 * span:
        return None
    work, kept = min(work, span), _share_kept(attempt, _origin(attempt), attempt.last_step)
    return TimeSplit(kept=work * kept, lost=work * (1 - kept), unknown=span - work)


def steps_taken(attempt: Attempt) -> range:
    return (
        range(0)
        if attempt.last_step is None
        else range(_origin(attempt) + 1, attempt.last_step + 1)
    )


def abandoned(attempt: Attempt) -> range:
    """The steps of an attempt that are not on the kept curve."""
    steps = steps_taken(attempt)
    if not attempt.kept:
        return steps
    return (
        range(0)
        if attempt.kept_until is None
        else range(max(steps.start, attempt.kept_until + 1), steps.stop)
    )


def devices_of(attempts: Sequence[Attempt]) -> list[int] | None:
    """Each attempt's devices. One that did not say is taken to have had those of its neighbour."""
    latest = next((attempt.facts.devices for attempt in attempts if attempt.facts.devices), None)
    if latest is None:
        return None
    return [latest := attempt.facts.devices or latest for attempt in attempts]


def goodput_of(attempts: Sequence[Attempt], options: RunOptions) -> Goodput:
    lost_steps = sum(len(abandoned(attempt)) for attempt in attempts)
    split = sum((attempt.time for attempt in attempts if attempt.time is not None), TimeSplit())
    if not split.total:
        return Goodput(lost_steps=lost_steps)
    whole = _all_time_is_told(attempts)
    gpu_hours = None
    if (devices := devices_of(attempts)) is not None:
        gpu_hours = (
            sum(a.time.total * count for a, count in zip(attempts, devices, strict=True) if a.time)
            / 3600
        )
    return Goodput(
        fraction=split.kept / split.total if whole and split.unknown < split.total / 2 else None,
        wall_seconds=split.total if whole else None,
        lost_steps=lost_steps,
        split=split,
        gpu_hours=gpu_hours,
        cost=None if gpu_hours is None or options.price is None else gpu_hours * options.price,
    )


def _all_time_is_told(attempts: Sequence[Attempt]) -> bool:
    """With no dates, the waits between attempts are unknown, and so is the whole."""
    trained = [attempt for attempt in attempts if attempt.first_step is not None]
    for attempt in trained:
        if attempt.time is None or (attempt.started is None and len(trained) > 1):
            return False
        wait_unknown = attempt.restart is not None and attempt.restart.down_seconds is None
        if wait_unknown and attempts[attempt.number - 2].first_step is not None:
            return False
    return True
