"""Feeds an attempt's metric to its scans, goes on after an append, and hands over at a resume."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence

from analysis.detectors.failures import Failures
from analysis.detectors.scan import Context, Scan
from domain.curves import BATCH, Curve, Series
from domain.incidents import Incident

SLICE = 1 << 16  # points fed at once: they stay in the processor's cache from one scan to the next

Scans = Mapping[str, Scan]  # by the detector's name


class Track:
    def __init__(self, make_scans: Callable[[Failures], Scans]) -> None:
        """`make_scans` gives them as they stand before the first point, anew at each call."""
        self._make_scans = make_scans
        self.failures = Failures()
        self.scans = make_scans(self.failures)
        self.position = 0
        self._ended: list[Incident] = []
        self.incidents = self._ongoing()
        self._saved: dict[int, Scans] = {}  # after each batch, and where a later attempt resumed

    def advance(self, series: Series, context: Context, forks: Sequence[int] = ()) -> None:
        """Read the points that are new. `forks` are positions that `at` will be asked for."""
        size = len(series)
        while self.position < size:
            start, next_batch = self.position, self.position // BATCH * BATCH + BATCH
            end = min(size, next_batch)
            points = series.read(start, end)
            for stop in sorted({end, *(fork for fork in forks if start < fork < end)}):
                piece = points[self.position - start : stop - start]
                self._ended += self._feed(self.scans, piece, context)
                self.position = stop
                if stop == next_batch or stop in forks:
                    self._saved[stop] = self._copied(self.scans)
        self.incidents = self._ended + self._ongoing()

    def at(self, position: int, series: Series, context: Context) -> Scans:
        """The scans as they stood after this many points, without any that failed.

        Nothing changes them afterwards, so whoever goes on with them must copy them.
        """
        if position in self._saved:
            scans = self._saved[position]
        elif position == self.position:
            scans = self._copied(self.scans)
        else:
            nearest = max((saved for saved in self._saved if saved < position), default=0)
            scans = (
                self._copied(self._saved[nearest]) if nearest else self._make_scans(self.failures)
            )
            self._feed(scans, series.read(nearest, position), context)
        return {name: scan for name, scan in scans.items() if name not in self.failures}

    def _ongoing(self) -> list[Incident]:
        found: list[Incident] = []
        for name, scan in self.scans.items():
            found += self.failures.guard(name, scan.ongoing) or ()
        return found

    def _copied(self, scans: Scans) -> Scans:
        return {name: scan.copied() for name, scan in scans.items() if name not in self.failures}

    def _feed(self, scans: Scans, points: Curve, context: Context) -> list[Incident]:
        ended: list[Incident] = []
        for low in range(0, size := len(points.steps), SLICE):
            part = points[low : low + SLICE] if size > SLICE else points
            for name, scan in scans.items():
                ended += self.failures.guard(name, scan.feed, part, context) or ()
        return ended
