"""The settings and extremes of many runs at once, without building each run's history."""

from __future__ import annotations

import math
from collections.abc import Callable, Iterator, Mapping
from typing import NamedTuple

import numpy as np
from msgspec import Struct

from domain.curves import Chain, Series, Span
from domain.history import RunLog
from domain.logs import SegmentId
from domain.segments import Segment
from store.extents import BUCKET_POINTS, Outdated
from store.records import StoredRun

Segments = Mapping[SegmentId, Segment]


class Extremes(NamedTuple):
    """Over the finite points of a kept curve."""

    low: float
    low_step: int
    high: float
    high_step: int


class _Known(Struct):
    stored: StoredRun  # what the rest was worked out for
    settings: Mapping[str, str] | None = None
    extremes: dict[str, Extremes | None] = {}


class RunFigures:
    """Each answer is kept until its run's record changes. It is not for several threads at once."""

    def __init__(self, segments: Callable[[], Segments]) -> None:
        self._segments = segments  # the up-to-date ones
        self._known: dict[str, _Known] = {}
        self._configs: dict[str, tuple[object, Mapping[str, str]]] = {}

    def _of(self, stored: StoredRun) -> _Known:
        known = self._known.get(stored.run.name)
        if known is None or known.stored is not stored:
            known = self._known[stored.run.name] = _Known(stored)
        return known

    def settings(self, stored: StoredRun) -> Mapping[str, str]:
        """The config of the latest attempt that has one: the same object while it is unchanged."""
        known = self._of(stored)
        if known.settings is None:
            known.settings = self._read_settings(stored)
        return known.settings

    def _read_settings(self, stored: StoredRun) -> Mapping[str, str]:
        segments = self._segments()
        attempts = [
            [segments[member.segment] for member in members if member.segment in segments]
            for members in stored.layout
        ]
        version = [(s.id, s.text_revision) for attempt in attempts for s in attempt]
        read_at, before = self._configs.get(stored.run.name, (None, {}))
        if version == read_at:
            return before
        config: dict[str, str] = {}
        while attempts and not config:
            for segment in reversed(attempts.pop()):
                config |= segment.settings()
        self._configs[stored.run.name] = version, before if config == before else config
        return self._configs[stored.run.name][1]

    def extremes(
        self, stored: StoredRun, metric: str, log: Callable[[], RunLog]
    ) -> Extremes | None:
        """`log` is called only where several files give the metric, or none does."""
        if metric not in stored.run.metrics:
            return None
        known = self._of(stored)
        if metric not in known.extremes:
            try:
                series = _kept(stored, metric, self._segments())
                known.extremes[metric] = _extremes(log().kept(metric) if series is None else series)
            except Outdated:  # a damaged part, which the next record leaves out
                return None
        return known.extremes[metric]


def _kept(stored: StoredRun, metric: str, segments: Segments) -> Series | None:
    """The kept curve, where no choice between files is needed to find it."""
    spans = []
    for attempt, members in zip(stored.run.attempts, stored.layout, strict=True):
        giving = [
            m for m in members if m.segment in segments and metric in segments[m.segment].series
        ]
        if not attempt.kept or not giving:
            continue
        if giving[1:] or giving[0].since is not None or giving[0].until is not None:
            return None
        series, until = segments[giving[0].segment].series[metric], attempt.kept_until
        spans.append(Span(series, 0, None if until is None else series.search(until + 1)))
    return Chain(spans) if spans else None


def _candidates(series: Series) -> Iterator[tuple[float, int]]:
    """The lowest and the highest finite value, each with its step."""
    if len(series) <= 8 * BUCKET_POINTS:  # reading the points is quicker than summarising them
        curve = series.read()
        if not (finite := np.isfinite(curve.values)).all():
            curve = curve[finite]
        for index in (curve.values.argmin(), curve.values.argmax()) if len(curve) else ():
            yield float(curve.values[index]), int(curve.steps[index])
        return
    for bucket in series.outline(1).rows:
        if math.isfinite(bucket["low"]):
            yield float(bucket["low"]), int(bucket["low_step"])
            yield float(bucket["high"]), int(bucket["high_step"])


def _extremes(series: Series) -> Extremes | None:
    found = list(_candidates(series))
    return Extremes(*min(found), *max(found)) if found else None
