"""What each cause cost a run, how often it fails, and how often it should save.

Computed on read, since notes change it.
"""

from __future__ import annotations

import math
from collections import Counter, defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from itertools import pairwise

from msgspec import Struct

from analysis.time.goodput import abandoned, devices_of, steps_taken
from domain.edits import Note
from domain.goodput import TimeSplit
from domain.runs import ENDINGS, ROUTINE_ENDINGS, Attempt, Run, Status

# Stops that no cluster is to blame for, and that do not come at random.
OWN_FAULTS = frozenset({"oom", "nan", "divergence", "code_error"})
FEWEST_FAILURES = 3  # for a failure rate: with fewer, its 90% interval spans over tenfold
SAVES_BETWEEN_FAILURES = 10  # at least, in time; Young's formula takes saves to be short


class Stop(Struct, frozen=True):
    """The end of an attempt, with what people said of it."""

    attempt: Attempt
    cause: str | None  # a person's, or else the detected one; None while it runs
    confirmed: Note | None  # the newest note that gives a cause
    notes: tuple[Note, ...]
    unplanned: bool
    status: Status | None = None  # the run's, for an attempt that has not ended

    @property
    def unexplained(self) -> bool:
        return self.unplanned and all(note.automatic for note in self.notes)


class CauseLoss(Struct, frozen=True):
    cause: str
    stops: int
    seconds: float
    gpu_hours: float | None
    cost: float | None


@dataclass(frozen=True)
class Reliability:
    failures: int  # unplanned stops
    between: float | None  # mean seconds of running between them
    recovery: float | None  # mean seconds from the last step before one to training again


class SavingPlan(Struct, frozen=True):
    """The best checkpoint interval for a run. Intervals are seconds of training."""

    failures: int
    between_failures: float
    save_seconds: float
    interval: float
    best_interval: float
    best_steps: int
    saved_seconds: float  # over the run so far, in expectation


def stops_of(run: Run) -> list[Stop]:
    """One an attempt."""
    notes: dict[int | None, list[Note]] = defaultdict(list)
    for note in sorted(run.notes, key=lambda note: (note.time, note.id)):
        if note.step is None:
            notes[note.attempt].append(note)
    rolled_back = {
        incident.attempt
        for incident in run.incidents
        if (incident.kind, incident.outcome, incident.false_alarm)
        == ("divergence", "abandoned", False)
    }
    return [
        _stop(run, attempt, tuple(notes[attempt.number]), attempt.number in rolled_back)
        for attempt in run.attempts
    ]


def _stop(run: Run, attempt: Attempt, notes: tuple[Note, ...], rolled_back: bool) -> Stop:
    last, detected = attempt is run.attempts[-1], attempt.exit.ending
    if last and detected is None:
        return Stop(attempt, None, None, notes, unplanned=False, status=run.status)
    confirmed = next((note for note in reversed(notes) if _gives_ending(note, attempt)), None)
    cause: str = detected or "unknown"
    if confirmed and confirmed.cause:
        cause = confirmed.cause
    elif rolled_back and cause in ("cancelled", "unknown", "finished"):
        cause = "divergence"  # it was stopped, or run again, in order to go back
    return Stop(attempt, cause, confirmed, notes, _is_unplanned(cause, detected, last))


def _gives_ending(note: Note, attempt: Attempt) -> bool:
    """A cause that was noted while an attempt ran says nothing once that has finished after all."""
    outlived = attempt.exit.ending == "finished" and note.time < (attempt.ended or 0)
    return bool(note.cause) and not outlived


def _is_unplanned(cause: str, detected: str | None, last: bool) -> bool:
    if cause == "unknown":
        return not last  # a last log that just stops may be a copy, or a run that was given up
    if cause == "divergence" or cause in ENDINGS:
        return cause not in ROUTINE_ENDINGS
    planned = cause.lower().startswith("planned") or "maintenance" in cause.lower()
    return not planned and detected not in ROUTINE_ENDINGS


def losses_of(run: Run, price: float | None) -> list[CauseLoss]:
    """Costliest first.

    A stop costs its hang, the steps that were then thrown away, the wait and the next start-up.
    """
    stops, devices = stops_of(run), devices_of(run.attempts)
    seconds: dict[str, float] = defaultdict(float)
    hours: dict[str, float] = defaultdict(float)
    for blamed, spender, spent in _charges(run.attempts):
        if (cause := stops[blamed].cause) is not None:
            seconds[cause] += spent
            hours[cause] += spent * devices[spender] / 3600 if devices else 0
    counted = Counter(stop.cause for stop in stops if stop.cause)
    last = stops[-1]
    # A run's own end is no stop to charge, unless it was a failure or cost something.
    costless = not (last.unplanned or seconds[last.cause or ""] or counted[last.cause or ""] > 1)
    if last.cause and (last.cause == "finished" or costless):
        counted[last.cause] -= 1
    losses = []
    for cause, count in (+counted).items():
        gpu_hours = hours[cause] if devices else None
        cost = None if gpu_hours is None or price is None else gpu_hours * price
        losses.append(CauseLoss(cause, count, seconds[cause], gpu_hours, cost))
    return sorted(losses, key=lambda loss: (-loss.seconds, -loss.stops))


def _charges(attempts: Sequence[Attempt]) -> Iterator[tuple[int, int, float]]:
    """Each loss: the index of the attempt to blame, of the one that bore it, and its seconds."""
    for index, attempt in enumerate(attempts):
        time = attempt.time or TimeSplit()
        yield index, index, time.hanging
        if attempt.first_step is None:
            yield index, index, time.startup
        if index:
            startup = time.startup if attempt.first_step is not None else 0
            yield index - 1, index, time.down + startup
        for blamed, share in _who_abandoned(attempts, index):
            yield blamed, index, time.lost * share


def _who_abandoned(attempts: Sequence[Attempt], index: int) -> Iterator[tuple[int, float]]:
    """A rollback that reaches into an earlier attempt is the fault of the stop that it followed."""
    steps = abandoned(attempts[index])
    top, head = steps.stop - 1, index
    for later in range(index + 1, len(attempts)):
        if not steps or top < steps.start:
            break
        if attempts[later].first_step is None:
            continue
        if (floor := max(attempts[later].resume_step or 0, steps.start - 1)) < top:
            yield head, (top - floor) / len(steps)
            top = floor
        head = later
    if not steps or top >= steps.start:
        yield index, (top - steps.start + 1) / len(steps) if steps else 1.0


def reliability_of(run: Run) -> Reliability:
    failed = [stop.attempt for stop in stops_of(run) if stop.unplanned]
    timed = [attempt for attempt in failed if attempt.time is not None]
    running = sum(attempt.time.running for attempt in run.attempts if attempt.time)
    outages = [
        seconds for attempt in timed if (seconds := _outage(run.attempts, attempt)) is not None
    ]
    return Reliability(
        len(failed),
        running / len(timed) if timed and running else None,
        sum(outages) / len(outages) if outages else None,
    )


def _outage(attempts: Sequence[Attempt], failed: Attempt) -> float | None:
    """Launches that fail before their first step prolong an outage, and start none."""
    if failed.first_step is None or failed.time is None:
        return None
    seconds = failed.time.hanging
    for later in attempts[failed.number :]:
        seconds += later.time.down + later.time.startup if later.time else 0
        if later.first_step is not None:
            return (
                seconds if later.time and (later.time.down or later.started is not None) else None
            )
    return None


def save_times(run: Run) -> dict[int, tuple[float, int]]:
    """By attempt: how long one save held it up on average, and how many it made."""
    saves = Counter(checkpoint.attempt for checkpoint in run.checkpoints)
    return {
        a.number: (a.time.saving / count, count)
        for a in run.attempts
        if a.time and a.time.saving and (count := saves[a.number])
    }


def chance_failures(run: Run) -> int:
    """The failures that more checkpoints would have softened: those that struck training at random.

    A bug or a divergence is mended and not lived with. Deaths at one step are one fault, and so
    are deaths after one number of steps.
    """
    stops = [stop for stop in stops_of(run) if stop.unplanned and stop.cause not in OWN_FAULTS]
    taken = [steps for stop in stops if stop.attempt.time and (steps := steps_taken(stop.attempt))]
    return min(len({steps[-1] for steps in taken}), len({len(steps) for steps in taken}))


def saving_plan(run: Run) -> SavingPlan | None:
    """Young's optimum, or None where the run's record cannot bear one.

    Saving every τ wastes C/τ of the time, and a failure every M seconds τ/2M more.
    """
    times = [attempt.time for attempt in run.attempts if attempt.time]
    whole = sum(times, TimeSplit())
    training = whole.kept + whole.lost
    steps = sum(len(steps_taken(attempt)) for attempt in run.attempts if attempt.time)
    failures, measured = chance_failures(run), save_times(run).values()
    if failures < FEWEST_FAILURES or not (measured and training and steps):
        return None
    between = whole.running / failures
    cost = sum(seconds * count for seconds, count in measured) / sum(count for _, count in measured)
    if between < SAVES_BETWEEN_FAILURES * cost:
        return None
    pace = training / steps
    interval = _steps_between_saves(run, steps) * pace
    best = max(math.sqrt(2 * cost * between), pace)

    def waste(every: float) -> float:
        return cost / every + min(every / (2 * between), 1.0)

    expected_saving = (waste(interval) - waste(best)) * training
    return SavingPlan(
        failures=failures,
        between_failures=between,
        save_seconds=cost,
        interval=interval,
        best_interval=best,
        best_steps=max(1, int(float(f"{best / pace:.2g}"))),
        # A lucky run had less to save.
        saved_seconds=max(0.0, min(expected_saving, whole.lost + whole.saving)),
    )


def _steps_between_saves(run: Run, trained: int) -> int:
    """The usual distance, since a job also saves when it exits."""
    steps = sorted({checkpoint.step for checkpoint in run.checkpoints})
    gaps = sorted(later - earlier for earlier, later in pairwise(steps))
    return gaps[len(gaps) // 2] if gaps else run.attempts[-1].facts.save_interval or trained
