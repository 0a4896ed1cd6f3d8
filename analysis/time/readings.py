"""The little of an attempt that its time split needs: a bounded number of times, and its pauses."""

from __future__ import annotations

from collections.abc import Hashable, Sequence

import numpy as np
from msgspec import Struct

from domain.curves import Floats, Ints, Series
from domain.history import AttemptLog
from domain.logs import Mark
from domain.outline import Outline

# Times read, however long the series: a stall that hides between two is a few thousandths of the
# attempt.
NODES = 2048
FEW = 256  # points, which are quicker to read again than to keep
SAVING, EVALUATING = 0, 1


class Pauses(Struct, frozen=True, eq=False):
    kinds: Ints
    steps: Ints
    seconds: Floats  # as logged; 0 where it was not

    def __getitem__(self, rows: np.typing.NDArray[np.bool_]) -> Pauses:
        return Pauses(self.kinds[rows], self.steps[rows], self.seconds[rows])


class Readings:
    """Keeps what it last read, so that a live attempt's new step costs reading one point.

    A new one gives the same answers.
    """

    def __init__(self) -> None:
        self._grid: tuple[Hashable, int] | None = None
        self._steps, self._times = np.empty(0, np.int64), np.empty(0)
        self._pauses: tuple[object, Pauses] | None = None

    def nodes(self, series: Series) -> tuple[Ints, Floats]:
        """Rising steps with their times: evenly spaced points, and the last."""
        width = Outline.width(len(series), NODES)
        if len(series) <= FEW:
            points = series.read()
            return _rising(points.steps, points.times)
        if (
            self._grid != (series.identity, width)
            or len(series) - len(self._steps) * width > 16 * NODES
        ):
            rows = series.outline(NODES).rows
            self._grid = (series.identity, width)
            self._steps, self._times = rows["first_step"], rows["time"]
        due = len(self._steps) * width
        new = series.read(min(due, len(series) - 1))
        if due < len(series):
            self._steps = np.append(self._steps, new.steps[::width])
            self._times = np.append(self._times, new.times[::width])
        return _rising(np.append(self._steps, new.steps[-1]), np.append(self._times, new.times[-1]))

    def pauses(self, attempt: AttemptLog) -> Pauses:
        validation = attempt.series.get("val_loss") or attempt.series.get("val_score")
        key = (tuple(attempt.marks), validation and (validation.identity, len(validation)))
        if self._pauses is None or self._pauses[0] != key:
            evaluated = (
                validation.read().steps.tolist() if validation and len(validation) <= NODES else []
            )
            self._pauses = key, _pauses(attempt.marks, evaluated)
        return self._pauses[1]


def _rising(steps: Ints, times: Floats) -> tuple[Ints, Floats]:
    """Each step once, with the first time that it has."""
    timed = np.isfinite(times)
    steps, times = steps[timed], times[timed]
    if np.count_nonzero(steps[1:] <= steps[:-1]):
        steps, first = np.unique(steps, return_index=True)
        times = times[first]
    return steps, times


def _pauses(marks: Sequence[Mark], evaluated: Sequence[int]) -> Pauses:
    """One a step and kind, however many ranks or lines announced it."""
    found = {(EVALUATING, step): 0.0 for step in evaluated}
    begun: dict[int, float] = {}
    for mark in marks:
        if mark.step is None or mark.kind not in ("save_begin", "save", "eval"):
            continue
        seconds = mark.seconds or 0.0
        if mark.kind == "save_begin" and mark.time is not None:
            begun.setdefault(mark.step, mark.time)
        elif mark.kind == "save" and not seconds and mark.time is not None:
            seconds = mark.time - begun.get(mark.step, mark.time)
        key = (EVALUATING if mark.kind == "eval" else SAVING, mark.step)
        found[key] = max(found.get(key, 0.0), seconds)
    kinds, steps = np.array(list(found), np.int64).reshape(-1, 2).T
    return Pauses(kinds, steps, np.array(list(found.values())))
