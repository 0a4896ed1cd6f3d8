"""A stored series, read lazily, with the catalog's corrections applied."""

from __future__ import annotations

from bisect import bisect_left, bisect_right
from collections.abc import Hashable, Iterator
from copy import copy
from functools import cached_property
from itertools import accumulate
from operator import attrgetter

import numpy as np
from msgspec import Struct

from domain.curves import Chain, Curve, Ints, Scaled, Series
from domain.logs import StepRule
from domain.outline import STEP_FIELDS, Outline
from store.extents import BUCKET_POINTS, Extent, ExtentReader

# A series of at most this many points is kept once it is read, in about 4 KB. An analysis looks at
# it dozens of times, and a run may have thousands.
SHORT_POINTS = 128
_SIZE, _TOP_STEP = attrgetter("size"), attrgetter("top_step")


class StoredSeries:
    """A snapshot, in the logged unit."""

    def __init__(
        self,
        reader: ExtentReader,
        *,
        id: int,
        generation: int,
        source: int,
        name: str,
        extents: tuple[Extent, ...],
        step_rule: StepRule | None,
        clock_offset: float,
    ) -> None:
        self.reader, self.id, self.generation = reader, id, generation
        self.source, self.name, self.extents = source, name, extents
        self.step_rule, self.clock_offset = step_rule, clock_offset
        self.order: RecordOrder | None = None  # gives the steps, where the stored ones are all 0
        self._ends = list(accumulate(map(_SIZE, extents)))
        self._short = len(extents) == 1 and extents[0].size <= SHORT_POINTS
        # Copies, so that they keep no row group in memory. Most analyses ask for the last point.
        self._whole: Curve | None = None
        self._last: Curve | None = None

    def in_order(self, order: RecordOrder) -> StoredSeries:
        """The same points, numbered by the order of the records."""
        twin = copy(self)
        twin.order, twin._whole, twin._last = order, None, None
        return twin

    @property
    def identity(self) -> Hashable:
        return self.id, self.generation, self.step_rule, self.clock_offset, self.order is None

    def __len__(self) -> int:
        return self._ends[-1]

    def _steps(self, stored: Ints) -> Ints:
        return self.step_rule.apply(stored) if self.step_rule else stored

    def pieces(self, start: int = 0, stop: int | None = None) -> Iterator[tuple[Extent, int, int]]:
        """A slice, as slices of extents."""
        start, stop, _ = slice(start, stop).indices(len(self))
        index = bisect_right(self._ends, start)
        while start < stop:
            extent, end = self.extents[index], self._ends[index]
            yield extent, start - end + extent.size, min(stop, end) - end + extent.size
            start, index = end, index + 1

    def read(self, start: int = 0, stop: int | None = None) -> Curve:
        if start == -1 and stop is None:
            return self._last_point()
        if self._short:
            whole = self._all_points()
            is_all = start == 0 and (stop is None or stop >= self._ends[-1])
            return whole if is_all else whole[start:stop]
        start, stop, _ = slice(start, stop).indices(self._ends[-1])
        last = self.extents[-1]
        if (before := self._ends[-1] - last.size) <= start < stop:  # as most reads are
            return self._corrected(self.reader.points(last, start - before, stop - before))
        return self._corrected(
            Curve.join([self.reader.points(*piece) for piece in self.pieces(start, stop)])
        )

    def _all_points(self) -> Curve:
        if self._whole is None:
            self._whole = self._corrected(
                self.reader.points(self.extents[0], 0, self._ends[-1]).copy()
            )
        else:
            self.reader.before_read()
        return self._whole

    def _last_point(self) -> Curve:
        if self._last is None and self._whole is not None:
            self._last = self._whole[-1:]
        elif self._last is None:
            extent = self.extents[-1]
            point = self.reader.points(extent, extent.size - 1, extent.size)
            self._last = self._corrected(point.copy())
        return self._last

    def _corrected(self, curve: Curve) -> Curve:
        if not (self.step_rule or self.order or self.clock_offset):
            return curve
        steps = self.order.steps(curve.positions) if self.order else self._steps(curve.steps)
        return Curve(steps, curve.values, curve.times + self.clock_offset, curve.positions)

    def search(self, step: int) -> int:
        if self._short:
            return self._all_points().search(step)
        if self.order:
            return self.read().search(step)
        if self.step_rule:
            index = int(
                np.searchsorted(
                    self._steps(np.array([extent.top_step for extent in self.extents])), step
                )
            )
        else:
            index = bisect_left(self.extents, step, key=_TOP_STEP)
        if index == len(self.extents):
            return len(self)
        extent = self.extents[index]
        steps = self._steps(self.reader.points(extent, 0, extent.size).steps)
        return self._ends[index] - extent.size + int(steps.searchsorted(step))

    def outline(self, buckets: int, start: int = 0, stop: int | None = None) -> Outline:
        start, stop, _ = slice(start, stop).indices(len(self))
        if self.order or Outline.width(stop - start, buckets) < BUCKET_POINTS:
            return self.read(start, stop).outline(buckets)
        outline = self.reader.outline(list(self.pieces(start, stop))).coarsened(buckets)
        for name in STEP_FIELDS:
            outline.rows[name] = self._steps(outline.rows[name])
        outline.rows["time"] += self.clock_offset
        return outline


class RecordOrder(Struct, eq=False, dict=True):
    """Steps for a log that gave none: how many training records it had logged by each point."""

    lead: StoredSeries

    @cached_property
    def _positions(self) -> Ints:
        return self.lead.read().positions

    def steps(self, positions: Ints) -> Ints:
        return np.maximum(self._positions.searchsorted(positions, "right"), 1)


class Slice(Struct, frozen=True):
    """Points of a stored series, and the factor that gives them their unit."""

    series: StoredSeries
    start: int
    stop: int
    factor: float


def slices(series: Series, start: int, stop: int, factor: float = 1.0) -> Iterator[Slice]:
    """The stored points behind a slice of any series that was put together from stored ones."""
    if isinstance(series, StoredSeries):
        yield Slice(series, start, stop, factor)
    elif isinstance(series, Scaled):
        yield from slices(series.series, start, stop, factor * series.factor)
    elif isinstance(series, Chain):
        for inner, low, high in series.pieces(start, stop):
            yield from slices(inner, low, high, factor)


def origin(series: Series, index: int) -> tuple[int, int]:
    """The source of a point, and the position of its record there."""
    found = next(slices(series, index, index + 1))
    return found.series.source, int(found.series.read(found.start, found.stop).positions[0])
