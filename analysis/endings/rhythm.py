"""A run's rhythm: when it last made progress, and how long it is normally silent."""

from __future__ import annotations

from collections.abc import Iterable
from dataclasses import replace
from statistics import median

import numpy as np

from domain.curves import EMPTY, Series
from domain.history import AttemptLog, RunLog
from domain.liveness import Rhythm, SeenError, Sighting
from domain.metrics import TRAINING_METRICS
from domain.options import RunOptions
from domain.runs import ROUTINE_ENDINGS, Exit

MINUTE, HOUR, DAY = 60.0, 3600.0, 86400.0

RECORDS = 10  # missed in a row: BLOOM's evaluations took seven steps' time
MARGIN = 3  # over the longest pause so far: saves slow down that much on a busy file system
# Event files are flushed every two minutes, and NFS caches sizes for one more.
LEAST_PATIENCE = 5 * MINUTE
YOUNG_PATIENCE = 20 * MINUTE  # before a run has shown how long it saves and evaluates
MATURE = 6 * HOUR  # of history, by when it has
START_PATIENCE = 45 * MINUTE  # start-up takes 5 to 20 minutes, and building a data index longer
BLIND_PATIENCE = 2 * HOUR  # with no times at all: such a file may be written only at each save
ONE_OFF = 30 * MINUTE  # a longer pause that came only once was a hang that passed, not a habit
BUFFER = 8192  # bytes of output that Python holds back when it writes to a file
FIRST_RECORDS = 3  # are slow, with compilation, and give no rhythm yet
LOOK_BACK = 1 << 15  # points, and
LOOK_BACK_ATTEMPTS = 3  # attempts, read at first sight

LARGEST_ZONE = 14 * HOUR
ZONE_STEP = 30 * MINUTE
ZONE_SLACK = 3 * MINUTE  # for clocks that drift, and a line written a little after its time
LEAP = 6 * HOUR  # printed times that outrun the clock by this much come from a file being copied

LONGEST_JOB = 14 * DAY

# A dying process flushes its buffers once or twice. Steps that arrive more often are new ones.
LATER_WRITES = 3
ORDER_GRACE = 10 * MINUTE  # for which a job may step on after the scheduler told it to go
REMEMBERED_ERRORS = 16


def rhythm_of(
    log: RunLog,
    options: RunOptions | None = None,
    before: Rhythm | None = None,
    since: float = 0.0,
    exit: Exit | None = None,
) -> Rhythm:
    """A run's rhythm, given its last one and its latest attempt's ending.

    `since` is when the monitor began to watch without a break.
    """
    attempt, before = log.attempts[-1], before or Rhythm()
    seen = _sighting(attempt)
    rhythm = _with_writes(_with_pauses(before, log, seen), seen, since)
    usual = _usual(log.trained[-1]) if log.trained else None
    rhythm = replace(rhythm, usual=usual, dated=_dated(attempt, usual))
    patience = (options and options.stall_after) or _patience(attempt, rhythm)
    if seen.points < FIRST_RECORDS:
        patience = max(patience, START_PATIENCE, MARGIN * _start_up(log))
    return replace(
        rhythm,
        patience=patience,
        progress=_progress(rhythm, attempt, seen),
        errors=_errors(before, attempt, seen, exit or Exit()),
        sighting=seen,
    )


def _same_attempt(rhythm: Rhythm, seen: Sighting) -> Sighting | None:
    """The previous sighting, if it was of the same attempt."""
    last = rhythm.sighting
    return last if last is not None and last.attempt == seen.attempt else None


def _with_pauses(rhythm: Rhythm, log: RunLog, seen: Sighting) -> Rhythm:
    """Takes in the gaps between the times printed since the last look."""
    if (last := _same_attempt(rhythm, seen)) is None:
        recent = log.trained[-LOOK_BACK_ATTEMPTS:]
        gaps = np.concatenate([np.zeros(0), *(_gaps(_records(attempt)) for attempt in recent)])
        return replace(rhythm, pauses=_longest(_largest(gaps)), observed=float(gaps.sum()))
    if seen.points <= last.points:
        return rhythm
    gaps = _gaps(_records(log.attempts[-1]), last.points - 1)
    pauses = _longest([*rhythm.pauses, *_largest(gaps)])
    return replace(rhythm, pauses=pauses, observed=rhythm.observed + float(gaps.sum()))


def _with_writes(rhythm: Rhythm, seen: Sighting, since: float) -> Rhythm:
    """Takes in whether the log has grown since the last look, and after what wait."""
    last = rhythm.sighting
    if last is None or last.written is None or seen.written is None:
        return rhythm
    wait = seen.written - last.written
    if last.printed and seen.printed and seen.printed - last.printed > wait + LEAP:
        return replace(rhythm, watched=False)
    same_files = (seen.attempt, seen.files) == (last.attempt, last.files)
    grew = seen.points > last.points or not seen.points  # start-up prints no records
    if not (same_files and grew and wait > 0):
        return rhythm
    if last.written < since or not last.points:
        return replace(rhythm, watched=True)
    # Where records carry times, the pauses between those have counted this stretch already.
    observed = rhythm.observed + (0.0 if rhythm.pauses else wait)
    return replace(rhythm, watched=True, waits=_longest([*rhythm.waits, wait]), observed=observed)


def _progress(rhythm: Rhythm, attempt: AttemptLog, seen: Sighting) -> float | None:
    """When the attempt last launched, stepped, saved or evaluated."""
    last = _same_attempt(rhythm, seen)
    if last and (seen.points, seen.marks, seen.files) == (last.points, last.marks, last.files):
        return rhythm.progress  # whatever else was printed is noise
    has_dates = attempt.wall_clock and attempt.ended is not None
    if has_dates and not rhythm.watched and not _stepped_since_its_last_date(attempt):
        return _by_this_clock(seen.printed, attempt)
    stepped_only = last is not None and seen.marks == last.marks and seen.points != last.points
    return seen.written if stepped_only or rhythm.sighting is None else attempt.last_write


def _errors(
    before: Rhythm, attempt: AttemptLog, seen: Sighting, exit: Exit
) -> tuple[SeenError, ...]:
    """Follows the lines that seem to end an attempt, to see whether its steps go on past them.

    That places an error which has no time, in another file than the steps.
    """
    survived = [error for error in before.errors if error.survived][-REMEMBERED_ERRORS:]
    pending = {(e.attempt, e.path, e.line): e for e in before.errors if not e.survived}
    last, written = _same_attempt(before, seen), attempt.last_write or 0.0
    stepped = last is not None and seen.points > last.points
    grace = ORDER_GRACE if exit.ending in ROUTINE_ENDINGS else 0.0
    followed = []
    for line in exit.evidence if exit.ending != "finished" else ():
        key = (attempt.id, line.path, line.line)
        if (error := pending.get(key)) is None:
            error = SeenError(*key, written)
        elif stepped:
            writes = error.later_writes + 1
            outlived = writes >= LATER_WRITES and written - error.written > grace
            error = replace(error, later_writes=writes, survived=outlived)
        followed.append(error)
    return (*survived, *followed)


def _records(attempt: AttemptLog) -> Series:
    found = (attempt.series.get(name, EMPTY) for name in (*TRAINING_METRICS, "val_loss"))
    return next((series for series in found if len(series)), EMPTY)


def _sighting(attempt: AttemptLog) -> Sighting:
    records, evaluations = _records(attempt), attempt.series.get("val_loss", EMPTY)
    skips = attempt.series.get("skipped_steps", EMPTY)
    lossless = 0  # steps that overflowed since the last record, and were logged without a loss
    if len(skips) and len(records):
        lossless = len(skips) - skips.search(int(records.read(-1).steps[0]) + 1)
    printed = _newest_time(attempt, [records, evaluations, skips if lossless else EMPTY])
    written = attempt.last_loss_write or attempt.last_write
    others = len(attempt.marks) + len(evaluations) + lossless
    return Sighting(attempt.id, len(attempt.paths), len(records), others, written, printed)


def _newest_time(attempt: AttemptLog, curves: Iterable[Series]) -> float | None:
    times = [attempt.started, *(mark.time for mark in attempt.marks[-1:])]
    times += [float(series.read(-1).times[0]) for series in curves if len(series)]
    if _undated_steps(attempt):
        times.append(attempt.ended)  # so any line's time must do
    return max((t for t in times if t is not None and np.isfinite(t)), default=attempt.ended)


def _undated_steps(attempt: AttemptLog) -> bool:
    records = _records(attempt)
    return len(records) > 0 and bool(np.isnan(records.read(-1).times[0]))


def _file_ahead(attempt: AttemptLog) -> float:
    """Seconds from the last date in the attempt's lines to the last change of its files."""
    return (attempt.last_write or 0.0) - (attempt.ended or 0.0)


def _stepped_since_its_last_date(attempt: AttemptLog) -> bool:
    """Where steps carry no time the file's own is the best, unless no job lasts that long."""
    return _undated_steps(attempt) and _file_ahead(attempt) <= LONGEST_JOB


def _dated(attempt: AttemptLog, usual: float | None) -> bool:
    """Whether dates in the log bear out its progress, and not the file's time alone."""
    if not attempt.wall_clock or attempt.ended is None:
        return False
    if not _stepped_since_its_last_date(attempt):
        return True
    # Only a banner is dated, so the steps since then have to fill the time.
    trained = (usual or 0.0) * len(_records(attempt))
    return _file_ahead(attempt) <= START_PATIENCE + 2 * trained


def _by_this_clock(printed: float | None, attempt: AttemptLog) -> float | None:
    """A printed time, moved by the zone that the file's own time betrays.

    Any other difference is the age of a copy.
    """
    if printed is None or attempt.ended is None or attempt.last_write is None:
        return printed
    offset = attempt.last_write - attempt.ended
    zone = (
        abs(offset - round(offset / ZONE_STEP) * ZONE_STEP) <= ZONE_SLACK
        and offset <= LARGEST_ZONE + ZONE_SLACK
    )
    return printed + offset if zone or offset < 0 else printed


def _gaps(records: Series, start: int = 0) -> np.ndarray:
    times = records.read(max(start, len(records) - LOOK_BACK, 0)).times
    gaps = np.diff(times[np.isfinite(times)])
    return gaps[gaps > 0]


def _largest(gaps: np.ndarray) -> list[float]:
    return [float(gap) for gap in np.sort(gaps)[-2:]]


def _longest(pauses: Iterable[float]) -> tuple[float, ...]:
    return tuple(sorted(pauses, reverse=True)[:2])


def _habit(pauses: tuple[float, ...]) -> float:
    longest, second = (*pauses, 0.0, 0.0)[:2]
    return min(longest, max(2 * second, ONE_OFF))


def _usual(attempt: AttemptLog) -> float | None:
    """Seconds between recent records: by their times, or else by the step time."""
    recent = _records(attempt).read(-64)
    if len(recent) < 2:
        return None
    gaps = np.diff(recent.times)
    if len(gaps := gaps[gaps > 0]):
        return float(median(gaps.tolist()))
    step_times = attempt.series.get("step_time", EMPTY).read(-64).values
    if len(step_times := step_times[np.isfinite(step_times) & (step_times > 0)]):
        return float(
            median(step_times.tolist()) * max(1.0, median(np.diff(recent.steps).tolist() or [1]))
        )
    return None


def _patience(attempt: AttemptLog, rhythm: Rhythm) -> float:
    logged = max((mark.seconds or 0.0 for mark in attempt.marks[-64:]), default=0.0)
    return max(
        LEAST_PATIENCE if rhythm.observed >= MATURE else YOUNG_PATIENCE,
        RECORDS * (rhythm.usual or 0.0),
        MARGIN * max(_habit(rhythm.pauses), _habit(rhythm.waits), logged),
        _buffering(attempt, rhythm),
    )


def _buffering(attempt: AttemptLog, rhythm: Rhythm) -> float:
    """How long the log may hold its records back, until its own writes have shown that."""
    if len(rhythm.waits) >= 2:
        return 0.0
    if rhythm.usual is None:
        return BLIND_PATIENCE
    # Lines with no time come from print(), which holds them back until its buffer is full.
    sizes = np.diff(_records(attempt).read(-64).positions)
    if rhythm.pauses or not len(sizes):
        return 0.0
    return 2 * rhythm.usual * BUFFER / max(32.0, float(median(sizes.tolist())))


def _start_up(log: RunLog) -> float:
    """The longest that a recent attempt took to its first record."""
    recent = [attempt for attempt in log.trained[-LOOK_BACK_ATTEMPTS:] if len(_records(attempt))]
    delays = [
        float(_records(attempt).read(0, 1).times[0]) - attempt.started
        for attempt in recent
        if attempt.started is not None
    ]
    return _habit(_longest(delay for delay in delays if delay > 0))
