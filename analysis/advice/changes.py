"""What one attempt did differently from another: its real learning rate, and its data."""

from __future__ import annotations

import re

import numpy as np

from analysis.detectors.arrays import median
from analysis.memo import per_attempt
from domain.curves import EMPTY, Curve, Series
from domain.history import AttemptLog, RunLog

# A rate within this ratio of another is the same: logs print as few as two digits, and OPT's
# smallest cut was 10%.
CHANGED = 0.95

# Points. Their median ignores the first step after a resume, which may still run at the saved rate.
_COMPARED = 9
_DATA_SETTING = re.compile(
    r"skip.*(iter|batch|step|range)|(iteration|step)s?.to.skip|fast.forward|(^|[._-])seed$|data.(path|blend)|dataset$",
    re.I,
)


def rate_change(log: RunLog, before: AttemptLog, after: AttemptLog) -> float | None:
    """The later attempt's logged rate divided by the earlier one's; None if that is unknown.

    They are compared at the same steps, so that the schedule cancels out.
    """
    if before is after:
        return 1.0
    if (direct := _ratio(before, after)) is not None:
        return direct
    # They share no step, so go through the ancestor that both went on from.
    lines = [before, *log.ancestors(before)], [after, *log.ancestors(after)]
    shared = set(lines[0]) & set(lines[1])
    if not shared:
        return None
    change = 1.0
    for line, power in zip(lines, (-1, 1), strict=True):
        for attempt in line:
            if attempt not in shared and attempt.parent is not None:
                if (ratio := _ratio(log.attempt(attempt.parent), attempt)) is None:
                    return None
                change *= ratio**power
    return change


@per_attempt
def _known_ratios(after: AttemptLog) -> dict[tuple[object, int | None], float | None]:
    return {}


def _ratio(before: AttemptLog, after: AttemptLog) -> float | None:
    known, key = _known_ratios(after), (before.id, before.last_step)
    if key not in known:
        ratio = _compare(before.series.get("lr", EMPTY), after.series.get("lr", EMPTY))
        known[key] = 1.0 if ratio is not None and CHANGED < ratio < 1 / CHANGED else ratio
    return known[key]


def _compare(before: Series, after: Series) -> float | None:
    if not len(before) or not len(after):
        return None
    shared = after.search(int(before.read(-1).steps[0]) + 1)
    return _at_shared_steps(before, after, shared) if shared else _across_the_join(before, after)


def _at_shared_steps(before: Series, after: Series, shared: int) -> float | None:
    new = _positive(after.read(max(0, shared - _COMPARED), shared))
    if not len(new):
        return None
    low, high = before.search(int(new.steps[0])), before.search(int(new.steps[-1]))
    old = _positive(before.read(max(0, low - 1), min(high + 1, low + 100 * _COMPARED)))
    if not len(old):
        return None
    new = new[(new.steps >= old.steps[0]) & (new.steps <= old.steps[-1])]
    if not len(new):
        return None
    return median(new.values / np.interp(new.steps, old.steps, old.values))


def _across_the_join(before: Series, after: Series) -> float | None:
    """One goes on where the other stopped, so the old schedule is continued in a straight line."""
    tail, new = _positive(before.read(-2)), _positive(after.read(0, 3))
    if len(tail) < 2 or not len(new):
        return None
    interval = tail.steps[1] - tail.steps[0]
    if not 0 < new.steps[0] - tail.steps[1] <= 3 * interval:
        return None
    slope = (tail.values[1] - tail.values[0]) / interval
    expected = tail.values[1] + slope * (new.steps - tail.steps[1])
    return median(new.values / expected) if (expected > 0).all() else None


def _positive(curve: Curve) -> Curve:
    return curve[np.isfinite(curve.values) & (curve.values > 0)]


def rates_before(log: RunLog, attempt: AttemptLog, step: int, points: int) -> Curve:
    """The last rates logged up to a step on an attempt's own curve."""
    own = attempt.series.get("lr", EMPTY)
    stop = own.search(step + 1)
    earlier = log.inherited(attempt, "lr").read(stop - points) if stop < points else EMPTY
    return _positive(Curve.join([earlier, own.read(max(0, stop - points), stop)]))


def rate_at(attempt: AttemptLog, step: int) -> float | None:
    """The rate that an attempt logged at a step, or on either side of it."""
    series = attempt.series.get("lr", EMPTY)
    index = series.search(step)
    near = _positive(series.read(max(0, index - 1), index + 1))
    return float(np.interp(step, near.steps, near.values)) if len(near) else None


def data_changed(before: AttemptLog, after: AttemptLog) -> bool:
    """Whether the logged settings show a skip, another seed or other data."""
    old, new = _data_settings(before), _data_settings(after)
    return any(old.get(key, "") != value for key, value in new.items()) and bool(before.settings())


@per_attempt
def _data_settings(attempt: AttemptLog) -> dict[str, str]:
    settings = attempt.settings().items()
    return {
        key: value
        for key, value in settings
        if _DATA_SETTING.search(key) and value not in ("", "None", "[]")
    }
