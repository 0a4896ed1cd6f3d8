"""Curves in memory, and the narrow interface through which stored ones are read."""

from __future__ import annotations

from collections.abc import Hashable, Iterator, Sequence
from dataclasses import dataclass
from typing import Protocol

import numpy as np
from msgspec import Struct
from numpy.typing import ArrayLike, NDArray

from domain.outline import VALUE_FIELDS, Outline

Ints = NDArray[np.int64]
Floats = NDArray[np.float64]

BATCH = 1 << 19  # points read at once when a whole series is walked: 16 MB


class Series(Protocol):
    """One metric's points in log order. It may be far larger than memory, so read what you need.

    The steps of a training metric never fall, but may repeat. An evaluation value may come late.
    """

    @property
    def identity(self) -> Hashable:
        """Equal identities mean that the longer series begins with the shorter one."""

    def __len__(self) -> int: ...

    def read(self, start: int = 0, stop: int | None = None) -> Curve:
        """The points that a slice `[start:stop]` would give."""

    def search(self, step: int) -> int:
        """The index of the first point at or after a step."""

    def outline(self, buckets: int, start: int = 0, stop: int | None = None) -> Outline:
        """A slice summarised in at most this many buckets. Quick at any length."""


class Curve(Struct, frozen=True, eq=False, gc=False):
    """Points in memory, and the simplest `Series`."""

    steps: Ints
    values: Floats
    times: Floats  # seconds since 1970; NaN where the log printed none
    positions: Ints  # where each record starts in its source

    @classmethod
    def of(
        cls,
        steps: ArrayLike,
        values: ArrayLike,
        times: ArrayLike | None = None,
        positions: ArrayLike | None = None,
    ) -> Curve:
        at = np.asarray(steps, np.int64)
        return cls(
            at,
            np.asarray(values, np.float64),
            np.full(len(at), np.nan) if times is None else np.asarray(times, np.float64),
            np.arange(len(at), dtype=np.int64)
            if positions is None
            else np.asarray(positions, np.int64),
        )

    @classmethod
    def join(cls, curves: Sequence[Curve]) -> Curve:
        if len(curves) <= 1:
            return curves[0] if curves else EMPTY
        return cls(
            np.concatenate([curve.steps for curve in curves]),
            np.concatenate([curve.values for curve in curves]),
            np.concatenate([curve.times for curve in curves]),
            np.concatenate([curve.positions for curve in curves]),
        )

    @property
    def identity(self) -> Hashable:
        return self

    def __len__(self) -> int:
        return len(self.steps)

    def __getitem__(self, rows: slice | NDArray[np.bool_] | Ints) -> Curve:
        return Curve(self.steps[rows], self.values[rows], self.times[rows], self.positions[rows])

    def with_values(self, values: Floats) -> Curve:
        return Curve(self.steps, values, self.times, self.positions)

    def copy(self) -> Curve:
        """One that keeps no larger array in memory."""
        return Curve(
            self.steps.copy(), self.values.copy(), self.times.copy(), self.positions.copy()
        )

    def read(self, start: int = 0, stop: int | None = None) -> Curve:
        return self[start:stop]

    def search(self, step: int) -> int:
        return int(self.steps.searchsorted(step))

    def outline(self, buckets: int, start: int = 0, stop: int | None = None) -> Outline:
        part = self[start:stop]
        return Outline.of(part.steps, part.values, part.times, Outline.width(len(part), buckets))


EMPTY = Curve.of([], [])


@dataclass(frozen=True)
class Span:
    """A slice of a series. With no `stop` it grows as the series does."""

    series: Series
    start: int = 0
    stop: int | None = None

    def __len__(self) -> int:
        size = len(self.series)
        return max(0, (size if self.stop is None else min(self.stop, size)) - self.start)


class Chain:
    """Spans read as one series."""

    def __init__(self, spans: Sequence[Span]) -> None:
        self.spans = [span for span in spans if len(span)]
        self._sizes = [len(span) for span in self.spans]

    @property
    def identity(self) -> Hashable:
        return tuple((span.series.identity, span.start, span.stop) for span in self.spans)

    def __len__(self) -> int:
        return sum(self._sizes)

    def pieces(self, start: int, stop: int | None) -> Iterator[tuple[Series, int, int]]:
        start, stop, _ = slice(start, stop).indices(len(self))
        for span, size in zip(self.spans, self._sizes, strict=True):
            if max(start, 0) < min(stop, size):
                yield span.series, span.start + max(start, 0), span.start + min(stop, size)
            start, stop = start - size, stop - size

    def read(self, start: int = 0, stop: int | None = None) -> Curve:
        return Curve.join(
            [series.read(low, high) for series, low, high in self.pieces(start, stop)]
        )

    def search(self, step: int) -> int:
        before = 0
        for span, size in zip(self.spans, self._sizes, strict=True):
            if (index := span.series.search(step) - span.start) < size:
                return before + max(index, 0)
            before += size
        return before

    def outline(self, buckets: int, start: int = 0, stop: int | None = None) -> Outline:
        pieces = list(self.pieces(start, stop))
        total = sum(high - low for _, low, high in pieces)
        parts = [
            series.outline(-(-buckets * (high - low) // total), low, high)
            for series, low, high in pieces
        ]
        return Outline.join(parts).coarsened(buckets)


class Scaled(Struct, frozen=True, eq=False):
    """A series in another unit."""

    series: Series
    factor: float
    derived: bool = False  # whether it stands for a metric that the log does not print

    @property
    def identity(self) -> Hashable:
        return self.series.identity, self.factor

    def __len__(self) -> int:
        return len(self.series)

    def read(self, start: int = 0, stop: int | None = None) -> Curve:
        curve = self.series.read(start, stop)
        return curve.with_values(curve.values * self.factor)

    def search(self, step: int) -> int:
        return self.series.search(step)

    def outline(self, buckets: int, start: int = 0, stop: int | None = None) -> Outline:
        rows = self.series.outline(buckets, start, stop).rows.copy()
        for name in VALUE_FIELDS:
            rows[name] *= self.factor
        return Outline(rows)


def between(series: Series, first: int, last: int) -> Curve:
    """The points from one step to another, both included."""
    return series.read(series.search(first), series.search(last + 1))
