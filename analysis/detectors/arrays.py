"""Rolling statistics whose value at a point does not depend on where the array begins or ends."""

from __future__ import annotations

from typing import TypeVar

import numpy as np
from numpy.typing import NDArray

from domain.curves import Curve, Floats, Ints

Flags = NDArray[np.bool_]
Number = TypeVar("Number", np.float64, np.int64)


def first_true(flags: Flags) -> int | None:
    return index if len(flags) and flags[index := int(flags.argmax())] else None


def indices(flags: Flags) -> Ints:
    """As `np.flatnonzero`, which on a short curve spends most of its time on its arguments."""
    return flags.nonzero()[0]


def moves(values: NDArray[Number]) -> NDArray[Number]:
    """From each value to the next: `np.diff`, likewise."""
    return np.subtract(values[1:], values[:-1])


def count_recent(flags: Flags, window: int) -> Ints:
    """How many of the last `window` flags are set, at each flag."""
    total = flags.cumsum(dtype=np.int64)
    total[window:] -= total[:-window].copy()
    return total


def rolling(values: Floats, count: int, combine: np.ufunc) -> Floats:
    """The sum, least or greatest of the last `count` values; NaN until there are that many."""
    out = values.copy()
    for lag in range(1, min(count, len(values))):
        combine(out[lag:], values[:-lag], out=out[lag:])
    out[: count - 1] = np.nan
    return out


def rolling_mean(values: Floats, count: int) -> Floats:
    return rolling(values, count, np.add) / count


def windows(values: Floats, count: int, fill: float) -> Floats:
    """Row `i` holds the `count` values before index `i`, padded at the start.

    It has one more row than there are values.
    """
    padded = np.concatenate([np.full(count, fill), values])
    return np.ndarray((len(values) + 1, count), padded.dtype, padded, strides=padded.strides * 2)


def median(values: NDArray[Number]) -> float:
    """As `np.median` of finite values, in a tenth of the time on a few dozen. NaN of none."""
    if not len(values):
        return np.nan
    ranked = values.copy()
    ranked.sort()
    return float(ranked[(len(ranked) - 1) // 2] + ranked[len(ranked) // 2]) / 2


def scatter(values: Floats) -> float:
    """The standard deviation of the noise about a slow trend, from the moves between neighbours."""
    # Two Gaussian draws differ by 1.128 standard deviations on average.
    return float(np.abs(np.diff(values)).mean()) / 1.128 if len(values) > 1 else np.nan


def start_of_last_stretch(flags: Flags) -> int:
    """The index from which the set flags most outnumber the others."""
    return len(flags) - 1 - int(np.cumsum(np.where(flags, 1, -1)[::-1]).argmax())


def finite(points: Curve) -> Curve:
    usable = np.isfinite(points.values)
    return points if usable.all() else points[usable]


def extended(recent: Curve, points: Curve, count: int) -> Curve:
    """A look-back of `count` points after some new ones, which holds no view of a large batch."""
    if len(points) >= count:
        return newest(points, count)
    return Curve.join([recent, points])[-count:]


def newest(points: Curve, count: int) -> Curve:
    """A copy of the last points, which lets a large batch be freed."""
    surplus = len(points.steps) - count
    return (points[surplus:] if surplus > 0 else points).copy()
