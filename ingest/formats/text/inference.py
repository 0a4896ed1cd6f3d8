"""Infers the steps of records that print none, as Hugging Face's Trainer does."""

from __future__ import annotations

import math
import re
from collections.abc import Mapping

from msgspec import Struct

from domain.logs import Mark, StepRule
from ingest.formats.base import Context

_MAX_BARS = 8
_TOLERANCE = 0.05  # how far an estimate may be from a round interval, which is what people set
_ROUND = (1000, 500, 100, 50, 10, 5)
_EPOCH_SPAN = 0.1  # epochs are printed with two decimals, so over less than this they tell little
_LEAP = 20  # times its next move: a fast loop's bar skips steps too, but evenly
_USUAL_INTERVALS = (10, 1, 5, 100, 50, 20, 500, 25, 200, 2, 1000)
_USUAL_EPOCHS = (3, 10)  # the Trainer's default, and then the most that tells intervals apart
# What the job's standard error, or the Trainer's own state, tells where standard output was saved
# apart.
_NEARBY = (
    ("interval", re.compile(rb"""logging_steps["']?\s*[=:]\s*([\d.]+)""")),
    (
        "total_epochs",
        re.compile(rb"""(?:Num Epochs =|num_train_epochs["']?\s*[=:])\s*(\d(?:[\d.]|,\d{3})*)"""),
    ),
    (
        "total_steps",
        re.compile(rb"""(?:Total optimization steps = |"max_steps": )([\d,]+)"""),
    ),
)
_FIRST_BARS = re.compile(
    rb"\| 0/(\d{1,12}) " + rb"\[[^|]{0,2000}\|[^|]{0,300}\| (\d{1,12})/\1 " * 2
)
_BAR_TIME = re.compile(rb"\r *\d+%\|[^|]{0,300}\| *\d+/(\d{1,12}) \[([\d:]{5,12})<")
_RESUMED = re.compile(rb"Continuing training from global step (\d{1,12})")


class StepInference(Struct, array_like=True):
    interval: float = 0.0  # `logging_steps`; below 1 it is a share of the total
    first_step_logged: bool = False
    total_steps: float = 0.0
    total_epochs: float = 0.0
    finished: bool = False
    resumed_at: int = 0
    bars: dict[int, int] = {}  # each progress bar's count by its total, the latest last
    first_counts: dict[int, list[int]] = {}  # and the first three that each showed
    bar_total: int = 0  # that of the training loop's bar
    count: int = 0
    readings: list[int] = []  # the bar's count at the first, second and latest record
    # Whether records came in bursts, so that the bar is right only for the last of each.
    buffered: bool = False
    epochs: list[float] = []  # at the first, second and latest record
    # Of a home-made loop's lines with a loss alone: how many, and as in `readings`.
    bare_count: int = 0
    bare_readings: list[int] = []

    def note_mark(self, mark: Mark) -> None:
        if mark.kind == "setting":
            self._note_setting(mark.key.rpartition(".")[2], mark.text)
        elif mark.kind == "resume" and mark.step is not None:
            self.resumed_at = mark.step
        elif mark.key == "total_steps":
            self.total_steps = _number(mark.text)

    def note_message(self, groups: Mapping[str, str]) -> None:
        """Learn from the groups of a message's pattern."""
        if "epochs" in groups:
            self.total_epochs = self.total_epochs or _number(groups["epochs"])
        if "runtime" in groups:
            self.finished, self.total_epochs = True, _number(groups["reached"])
            self.total_steps = (
                self.total_steps
                or self.bar_total
                or _number(groups["runtime"]) * _number(groups["rate"])
            )

    def _note_setting(self, key: str, text: str) -> None:
        if key == "logging_first_step":
            self.first_step_logged = text.lower() == "true"
        elif key == "logging_steps":
            self.interval = _number(text)
        elif key == "max_num_steps":
            self.total_steps = _number(text)
        elif key == "num_train_epochs":
            self.total_epochs = _number(text)

    def look_around(self, context: Context) -> None:
        """Fill in what the log has not said from the files beside it."""
        if self.interval or self.bars:
            return
        name = context.path.rpartition("/")[2]
        twin = re.sub(r"(?<=[._-])out\b|(?<=std)out|(?<!out\.)(?<=\.)log$", "err", name)
        for data in filter(
            None,
            (context.neighbour(other) for other in (twin, "trainer_state.json") if other != name),
        ):
            for field, pattern in _NEARBY:
                if not getattr(self, field) and (found := pattern.search(data)):
                    setattr(self, field, _number(found[1].decode()))
            self.total_steps = self.total_steps or _longest_bar(data)
            if self.epochs and self.total_steps and not self.resumed_at:
                self._find_resume(data)

    def _find_resume(self, data: bytes) -> None:
        """Find this launch's resume step in a neighbouring file.

        Its messages and the leaps of its bar give candidates, and the first record's epoch picks.
        """
        leaps = (
            _leap(*map(int, counts))
            for total, *counts in _FIRST_BARS.findall(data)
            if int(total) == self.total_steps
        )
        for step in filter(None, (*map(int, _RESUMED.findall(data)), *leaps)):
            epochs = self.total_epochs or max(1, round(self.epochs[0] * self.total_steps / step))
            an_epoch = self.total_steps / epochs
            first, slack = (
                self.epochs[0] * an_epoch,
                0.01 * an_epoch + max(self.interval, _USUAL_INTERVALS[0]),
            )
            if first > slack and abs(first - step) <= slack:
                self.resumed_at, self.total_epochs = step, epochs
                return

    def note_bar(self, count: int, total: int) -> None:
        self.bars.pop(total, None)
        self.bars[total] = count
        if len(first := self.first_counts.setdefault(total, [])) < 3 and count not in first:
            first.append(count)
        if len(self.bars) > _MAX_BARS:
            oldest = next(total for total in self.bars if total != self.bar_total)
            del self.bars[oldest], self.first_counts[oldest]

    def starts_again(self, total: int, died: bool) -> bool:
        """Whether a bar at 0 shows a relaunch.

        It does if it is the training loop's and records came before, or if a death broke it off.
        """
        reached = self.bars.get(total, 0)
        return reached > 0 and (
            (total == self.bar_total and bool(self.readings)) or (died and reached < total)
        )

    def bar(self) -> int | None:
        """Where the training loop's bar stands."""
        return self.bars.get(self.bar_total or self._training_bar()) if self.bars else None

    def total_by_bar(self) -> int:
        """The total of the training loop's bar, once records have shown which that is; else 0."""
        if len(self.readings) < 3 or not self.readings[-1]:
            return 0
        return self.bar_total if not self.buffered or self.bar_total == max(self.bars) else 0

    def _training_bar(self) -> int:
        if self.total_steps in self.bars:
            return int(self.total_steps)
        # Evaluation has bars too, but they have run to their end by the time that a record comes.
        return next(
            (total for total, count in reversed(self.bars.items()) if count < total), max(self.bars)
        )

    def note_record(self, epoch: float | None) -> None:
        self.count += 1
        if epoch is not None and 0 <= epoch < 1e9:
            self.epochs = [*self.epochs[:2], epoch]
        if self.bars and len(self.readings) == min(self.count - 1, 3):
            self.bar_total = self.bar_total or self._training_bar()
            match self.first_counts[self.bar_total]:
                case [0, first, second]:
                    self.resumed_at = self.resumed_at or _leap(first, second)
            reading = self.bars[self.bar_total]
            self.buffered |= bool(self.readings) and reading <= self.readings[-1]
            self.readings = [*self.readings[:2], reading]

    def note_bare_record(self) -> None:
        """The bar gives the steps only while it has moved on evenly from each line to the next."""
        self.bare_count += 1
        readings, reading = self.bare_readings, self.bar()
        if len(readings) < min(self.bare_count - 1, 3):
            return
        even = reading is not None and (not readings or reading > readings[-1])
        if reading is not None and len(readings) == 3:
            usual = (readings[2] - readings[1]) / (self.bare_count - 3)
            even &= abs(reading - readings[2] - usual) <= usual / 2
        self.bare_readings = [*readings[:2], reading or 0] if even else []

    def bare_rule(self) -> StepRule:
        if len(self.bare_readings) == 3:
            return _by_bar(self.bare_readings, self.bare_count)
        return StepRule(basis="the order of the lines, which print no step")

    def rule(self) -> StepRule:
        """The best rule that the evidence so far allows."""
        total = self.total_steps or self.bar_total
        given = self.interval if self.interval >= 1 else math.ceil(self.interval * total)

        if len(self.readings) == 3 and not self.buffered:
            return _by_bar(self.readings, self.count, self.resumed_at)
        if given:
            return self._every(given, "the logging interval")
        records = self.count + self._records_before() - self._first_is_extra()
        # A bar that has moved less than a step a record was not redrawn, or was cut off.
        if self.readings and self.readings[-1] - self.resumed_at >= max(1, self.count):
            return self._by_last_reading(records, total)
        if total and self.total_epochs and (a_record := self._epochs_a_record()):
            return self._every(_rounded(a_record * total / self.total_epochs), "the epoch")
        if total > self.resumed_at and self.finished:
            return self._every(
                self._interval_within(total - self.resumed_at, records), "the total number of steps"
            )
        if total and (usual := self._usual_interval(total)):
            return self._every(usual, "the epoch, taking the run to last a whole number of them")
        return StepRule(
            1,
            self.resumed_at,
            basis="the order of the records, as nothing gives the logging interval",
        )

    def _by_last_reading(self, records: int, total: float) -> StepRule:
        steps = self.readings[-1] - self.resumed_at
        if self.buffered:
            basis = "the progress bar at the end of each buffered burst"
            return self._every(self._interval_within(steps, records), basis)
        if self.readings[-1] == total:
            return self._every(self._interval_within(steps, records), "the progress bar")
        return self._every(_rounded(steps / max(1, records)), "the progress bar")

    def _interval_within(self, steps: float, records: int) -> int:
        """The roundest logging interval at which `steps` steps give `records` records."""
        records = max(1, records)
        by_epoch = bool(self.epochs) and self.epochs[-1] >= 1 and self.epochs[-1] % 1 == 0
        if steps % records == 0 and (by_epoch or (records > 1 and steps % (5 * records) == 0)):
            return max(1, int(steps // records))
        fitting = (
            interval
            for unit in _ROUND
            if (interval := steps // records // unit * unit) > steps / (records + 1)
        )
        return int(next(fitting, 0)) or _rounded(steps / records)

    def _usual_interval(self, total: float) -> int:
        """The commonest interval with which the run would last a few whole epochs."""
        for most in _USUAL_EPOCHS if self._epochs_a_record() else ():
            for interval in _USUAL_INTERVALS:
                epochs = self._epochs_a_record() * total / interval
                if (
                    self.epochs[-1] <= round(epochs) <= most
                    and abs(round(epochs) - epochs) < epochs * _TOLERANCE
                ):
                    return interval
        return 0

    def _every(self, interval: float, basis: str) -> StepRule:
        if interval > 1 and self._first_is_extra():
            return StepRule(interval, -interval, 1, basis)
        return StepRule(
            interval,
            self.resumed_at - self.resumed_at % interval + interval * self._records_before(),
            0,
            basis,
        )

    def _epochs_a_record(self) -> float:
        if (
            len(self.epochs) == 3
            and self.epochs[2] - self.epochs[1] >= _EPOCH_SPAN
            and self.count > 2
        ):
            return (self.epochs[2] - self.epochs[1]) / (self.count - 2)
        return (
            self.epochs[-1] / self.count
            if self.finished and self.epochs and self.epochs[-1] >= _EPOCH_SPAN
            else 0.0
        )

    def _records_before(self) -> int:
        """How many an earlier launch logged, where only the epoch shows that there was one."""
        a_record = self._epochs_a_record()
        if self.resumed_at or not a_record or self.epochs[0] < 0.02 + 2 * a_record:
            return 0
        return round(self.epochs[0] / a_record) - 1

    def _first_is_extra(self) -> bool:
        """Whether the first record is at step 1, as `logging_first_step` makes it."""
        a_record = self._epochs_a_record()
        early = len(self.epochs) == 3 and a_record > 0.02 and self.epochs[1] < 1.4 * a_record
        return not self.resumed_at and (self.first_step_logged or early)


def _by_bar(readings: list[int], records: int, resumed_at: int = 0) -> StepRule:
    first, second, last = readings
    interval = max(1, round((last - second) / (records - 2)))
    offset = last - interval * records
    if -offset % interval <= interval / 2:
        offset += -offset % interval  # it is redrawn ten times a second at most, so it can lag
    if resumed_at:  # even by a whole interval, but no record comes at or before that step
        offset = max(offset, resumed_at - resumed_at % interval)
    return StepRule(interval, offset, first if offset + interval < first else 0, "the progress bar")


def _longest_bar(data: bytes) -> float:
    """The total of the unnamed bar that has run longest, which is the training loop's; or 0."""
    bars = _BAR_TIME.findall(data)
    return float(max(bars, key=lambda bar: (len(bar[1]), bar[1]), default=(0,))[0])


def _leap(first: int, second: int) -> int:
    """The step that a launch resumed from, where its bar leaps there from 0; or else 0."""
    if not 0 < (second - first) * _LEAP <= first:
        return 0
    return first - 1 if first % 10 else first  # it is usually drawn after one more step


def _rounded(estimate: float) -> int:
    """The roundest interval near an estimate."""
    for unit in _ROUND:
        if abs(round(estimate / unit) * unit - estimate) < estimate * _TOLERANCE:
            return round(estimate / unit) * unit
    return max(1, round(min(estimate, 1e12)))


def _number(text: str) -> float:
    try:
        return number if 1e-6 <= (number := float(text.replace(",", ""))) < 1e12 else 0.0
    except ValueError:
        return 0.0
