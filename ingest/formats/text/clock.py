"""Puts a file's time stamps on one scale, whether or not they name a zone, a year or a day."""

from __future__ import annotations

import math
import time
from bisect import bisect_right
from collections.abc import Sequence
from datetime import UTC, date, datetime, tzinfo
from functools import lru_cache
from itertools import pairwise

import numpy as np
from msgspec import Struct

from domain.clock_changes import DAY, HOUR, may_be_skipped, may_go_back
from domain.curves import Floats, Ints
from ingest.formats.base import Context
from ingest.formats.text.stamps import Stamp

_LATE = 120.0  # seconds by which lines may be out of order without the clock having gone back
_STEADY = 600.0  # a job that logs at least this often shows a clock change as one
_FIRST_YEAR, _LAST_YEAR = 1990, 2200  # outside these, the digits were not a date
_FEW_STAMPS = 10  # are converted one by one as soon as in bulk
_EPOCH_DAY = date(1970, 1, 1).toordinal()
NOTHING, TIME_OF_DAY, DAY_OF_YEAR, FULL_DATE = range(4)


class ClockState(Struct, array_like=True):
    known: int = NOTHING  # the most that a stamp has told so far
    # A stored time is UTC plus this. When a guess proves wrong, it moves and no stored time does.
    frame: float = 0.0
    local: float = 0.0  # the latest stamp, as a wall clock shows it
    taught: float | None = None  # the job's own offset from UTC, where the log gives it away
    zoned: bool = False  # whether a stamp with a zone was stored, which ties the frame to UTC
    day_first: bool | None = None  # how 04/03 is read, once it has been met
    swapped: float | None = None  # `local` if it is the other way round; None once that is settled
    went_back: float = 0.0  # what the wall clock showed after it was last put back
    shift: float = 0.0  # makes up for clock changes that the zone that we take does not have


class Clock:
    """Converts the stamps of one block of lines."""

    def __init__(self, state: ClockState, context: Context) -> None:
        self.state, self.context = state, context
        self._changes = [(-1, state.frame, state.known)]

    def offset_at(self, line: int) -> tuple[float, bool]:
        """What makes stored times true as of a line, and whether they have a date."""
        _, frame, known = self._changes[
            bisect_right(self._changes, line, key=lambda change: change[0]) - 1
        ]
        return -frame or 0.0, known != TIME_OF_DAY

    def convert(
        self, lines: Ints, stamps: Sequence[Stamp], which: Ints, parts: Floats, inner: Floats
    ) -> Floats:
        """The stored time of each line.

        `which` indexes `stamps`; `inner` is a local time beside a UTC one, or NaN.
        """
        locals_ = local_seconds(parts)
        times = np.full(len(lines), np.nan)

        def convert_one(row: int) -> None:
            before = self.state.frame, self.state.known
            times[row] = self._convert(
                stamps[which.item(row)], parts[row].tolist(), locals_.item(row), inner.item(row)
            )
            if (self.state.frame, self.state.known) != before:
                self._changes.append((lines.item(row), self.state.frame, self.state.known))

        row = 0
        for start, stop in _plain_stretches(stamps, which):
            while row < start or (row < stop and not self._is_settled):
                convert_one(row)
                row += 1
            if row < stop and self._is_ordinary(locals_[row:stop]):
                times[row:stop], row = self._convert_all(locals_[row:stop]), stop
        for rest in range(row, len(lines)):
            convert_one(rest)
        return times

    @property
    def _is_settled(self) -> bool:
        """Whether a full date can teach nothing more."""
        return self.state.known == FULL_DATE and self.state.swapped is None

    def _is_ordinary(self, locals_: Floats) -> bool:
        """Whether no clock change touches these times, or the one before them."""
        hours = locals_[~np.isnan(locals_)] // HOUR
        changes = hours[1:][hours[1:] != hours[:-1]]
        distinct = {self.state.local // HOUR, *hours[:1].tolist(), *changes.tolist()}
        return not any(
            self._may_repeat(hour * HOUR) or may_be_skipped((hour - 1) * HOUR) for hour in distinct
        )

    def _convert_all(self, locals_: Floats) -> Floats:
        valid = locals_[~np.isnan(locals_)]
        if not len(valid):
            return locals_
        self.state.local = float(valid[-1])
        if (hour := valid.min() // HOUR) == valid.max() // HOUR:
            zone = self._zone(float(hour) * HOUR)
            return locals_ + (self.state.frame + self.state.shift - zone)
        hours, inverse = np.unique(
            np.where(np.isnan(locals_), valid[0], locals_) // HOUR, return_inverse=True
        )
        zones = np.array([self._zone(hour * HOUR) for hour in hours.tolist()])
        return locals_ + (self.state.frame + self.state.shift - zones[inverse])

    def _convert(self, stamp: Stamp, parts: list[float], local: float, inner: float) -> float:
        state = self.state
        known, local = self._read(stamp, parts, local)
        if math.isnan(local):
            return local
        if stamp.zone is not None:
            utc = local - parts[4]
            self._learn_zone(parts[4] if stamp.zone else round((inner - utc) / 900, 0) * 900, utc)
            self._move_to(utc + self._zone(utc), known)
            return utc + state.frame
        if state.known > TIME_OF_DAY and local != state.local:
            if self._is_from_before_going_back(local):
                return local + (state.frame + state.shift - self._zone(local) - HOUR)
            self._follow_clock_change(local)
        self._move_to(local, known)
        return local + (state.frame + state.shift - self._zone(local))

    def _read(self, stamp: Stamp, parts: list[float], local: float) -> tuple[int, float]:
        """How much a stamp tells, and its time on the wall clock: `local`, if it is plain."""
        _, month, day, seconds, _ = parts
        known = FULL_DATE if stamp.has_year else DAY_OF_YEAR if stamp.has_date else TIME_OF_DAY
        if seconds > DAY and stamp.zone == 0 and not stamp.has_date:
            return FULL_DATE, seconds  # counted from 1970
        if stamp.either_order:
            return known, self._in_either_order(known, parts)
        if known < FULL_DATE:
            return known, self._complete(known, month, day, seconds, self.state.local)
        if self.state.swapped is not None:
            self._settle_order(local, local)
            self.state.swapped = None
        return known, local

    def _move_to(self, local: float, known: int) -> None:
        """Take the latest stamp. If it tells more than any before, it corrects what was guessed."""
        state = self.state
        if state.known == NOTHING:
            state.frame = self._zone(local)
        elif known > state.known:
            then = time.gmtime(local)
            guess = self._complete(state.known, then.tm_mon, then.tm_mday, local % DAY, state.local)
            state.frame += 0 if math.isnan(guess) else round(guess - local)
        state.known, state.local = max(state.known, known), local

    def _in_either_order(self, known: int, parts: list[float]) -> float:
        """A date such as 04/03, in the order that makes the job's time go on most smoothly."""
        state = self.state
        year, first, second, seconds, _ = parts

        def reading(day_first: bool, near: float) -> float:
            month, day = (second, first) if day_first else (first, second)
            if known == FULL_DATE:
                return _seconds(year, month, day, seconds)
            return self._complete(known, month, day, seconds, near)

        if state.day_first is None:
            self._guess_order(reading(False, state.local), reading(True, state.local))
        day_first = bool(state.day_first)
        kept = reading(day_first, state.local)
        if state.swapped is None:
            return reading(not day_first, state.local) if math.isnan(kept) else kept
        return self._settle_order(kept, reading(not day_first, state.swapped))

    def _guess_order(self, month_first: float, day_first: float) -> None:
        """Go by the stamp before, or else by a change of the file soon after; else month first."""
        state = self.state
        if math.isnan(month_first) and math.isnan(day_first):
            return
        if math.isnan(month_first) or math.isnan(day_first):
            state.day_first = math.isnan(month_first)
        elif state.known > TIME_OF_DAY:
            state.day_first = abs(day_first - state.local) < abs(month_first - state.local)
        else:
            changed = self.context.modified or time.time()
            soon_after = -DAY < changed - day_first < 7 * DAY < abs(changed - month_first)
            state.day_first = soon_after or day_first < changed + DAY < month_first
            if state.known == NOTHING:
                state.local, state.swapped = (
                    (day_first, month_first) if state.day_first else (month_first, day_first)
                )

    def _settle_order(self, kept: float, swapped: float) -> float:
        """Choose between a stamp's readings in the order taken so far and in the other."""
        state = self.state
        if state.swapped is None or (math.isnan(kept) and math.isnan(swapped)):
            return kept
        leap, other_leap = abs(kept - state.local), abs(swapped - state.swapped)
        if math.isnan(kept) or other_leap < leap - DAY / 2:
            was, is_now = state.local, state.swapped
            state.frame += round((was - self._zone(was)) - (is_now - self._zone(is_now)))
            state.local, state.swapped, state.day_first = is_now, None, not state.day_first
            return swapped
        state.swapped = swapped if other_leap <= leap + DAY / 2 else None
        return kept

    def _repeats(self, local: float) -> bool:
        """Whether a time comes twice in the zone that we take."""
        hour, zone = local // HOUR, self.context.zone
        return self.state.taught is None and _utc_offset(hour, zone, 0) > _utc_offset(hour, zone, 1)

    def _may_repeat(self, local: float) -> bool:
        return may_go_back(local) or self._repeats(local)

    def _has_gone_back(self, local: float) -> bool:
        return -HOUR < local - self.state.went_back < 3 * HOUR

    def _is_from_before_going_back(self, local: float) -> bool:
        """Whether a line was held in a buffer while the clock was put back."""
        state = self.state
        return local // HOUR == state.went_back // HOUR and local - state.local > HOUR - _STEADY

    def _follow_clock_change(self, local: float) -> None:
        """A job's time never goes back, and does not leap by just the hour that clocks do."""
        state = self.state
        gap = local - state.local
        steady = gap >= -_LATE and local // HOUR == state.local // HOUR
        if steady or self._has_gone_back(local):
            return
        if -HOUR - _LATE < gap < -_LATE and self._may_repeat(local):
            state.went_back = local
            state.shift += 0 if self._repeats(local) else HOUR
        elif 0 < gap < _STEADY and self._repeats(state.local) and not self._repeats(local):
            state.frame -= HOUR  # it never went back, so it began in the second of the two hours
        elif HOUR < gap < HOUR + _STEADY and local // HOUR - state.local // HOUR == 2:
            zone_knows = self._zone(local) != self._zone(state.local)
            state.shift -= HOUR if may_be_skipped(local - HOUR) and not zone_knows else 0

    def _learn_zone(self, offset: float, utc: float) -> None:
        state = self.state
        if state.taught is None and self.context.zone is None and abs(offset) <= 14 * 3600:
            if not state.zoned:
                state.frame += offset - self._zone(utc)
            state.taught = offset
        state.zoned = True

    def _complete(self, known: int, month: float, day: float, seconds: float, near: float) -> float:
        """A stamp with no year or no date, as near to `near` as can be.

        The file's first is the latest that is not after the file changed.
        """
        first = self.state.known == NOTHING
        near = (self.context.modified or time.time()) if first else near
        if known == TIME_OF_DAY:
            # Lines come a little out of order, but a silence may last most of a day.
            return seconds + DAY * math.ceil((near - HOUR - seconds) / DAY)
        year = time.gmtime(near).tm_year
        if not first and abs((same_year := _seconds(year, month, day, seconds)) - near) < 100 * DAY:
            return same_year
        readings = (_seconds(year + shift, month, day, seconds) for shift in (1, 0, -1, -2, -3))
        valid = [reading for reading in readings if not math.isnan(reading)]
        if first:
            return next((reading for reading in valid if reading <= near + DAY), math.nan)
        return min(valid, key=lambda reading: abs(reading - near), default=math.nan)

    def _zone(self, local: float) -> float:
        """The offset from UTC at a time on the wall clock."""
        if self.state.taught is not None:
            return self.state.taught
        fold = self._has_gone_back(local) and self._repeats(local)
        return _utc_offset(local // HOUR, self.context.zone, int(fold))


def _plain_stretches(stamps: Sequence[Stamp], which: Ints) -> list[tuple[int, int]]:
    """The long stretches of rows whose stamps have a full date, in a sure order, and no zone."""
    odd = [not stamp.has_year or stamp.zone is not None or stamp.either_order for stamp in stamps]
    odd_rows = np.flatnonzero(np.array(odd)[which]).tolist() if any(odd) else []
    bounds = pairwise([-1, *odd_rows, len(which)])
    return [(before + 1, stop) for before, stop in bounds if stop - before > _FEW_STAMPS]


@lru_cache(maxsize=1024)
def _utc_offset(hour: float, zone: tzinfo | None, fold: int) -> float:
    wall = datetime.fromtimestamp(hour * HOUR, UTC).replace(tzinfo=zone, fold=fold)
    return hour * HOUR - wall.timestamp()


def local_seconds(parts: Floats) -> Floats:
    """Full dates as seconds since 1970 on their own wall clock; NaN for the rest."""
    year, month, day, seconds = parts[:, :4].T
    months = ((year - 1970) * 12 + month - 1).astype(np.int64).astype("datetime64[M]")
    valid = (
        (year >= _FIRST_YEAR)
        & (year <= _LAST_YEAR)
        & (month >= 1)
        & (month <= 12)
        & (day >= 1)
        & (day <= 31)
    )
    return np.where(
        valid, (months.astype("datetime64[D]").astype(np.int64) + day - 1) * DAY + seconds, np.nan
    )


def _seconds(year: float, month: float, day: float, seconds: float) -> float:
    if not _FIRST_YEAR <= year <= _LAST_YEAR:
        return math.nan
    try:
        return (date(int(year), int(month), int(day)).toordinal() - _EPOCH_DAY) * DAY + seconds
    except ValueError:
        return math.nan
