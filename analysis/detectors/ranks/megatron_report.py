"""A slow rank in Megatron's straggler report, which names only the slowest and the fastest."""

from __future__ import annotations

from dataclasses import replace

import numpy as np

from analysis.detectors.arrays import Flags, count_recent, finite, median, start_of_last_stretch
from analysis.detectors.pace import seconds_before
from analysis.detectors.ranks.incident import Lag, described
from analysis.detectors.ranks.stages import pipeline_stages
from analysis.detectors.ranks.timings import Stragglers
from analysis.detectors.reviews import ReviewScan
from analysis.detectors.rules import Rules
from analysis.detectors.scan import Context
from domain.curves import Curve, Floats
from domain.incidents import Incident

SLOWEST, FASTEST = "slowest_rank_time", "fastest_rank_time"
REPORTS = 8  # in a row that must name one rank


class StragglerReportScan(ReviewScan):
    """Reads the number of the slowest rank. Among sound ones, that changes at random."""

    def __init__(self, rules: Rules, metric: str) -> None:
        super().__init__(SLOWEST)
        self.rule = rules.of(Stragglers)

    def suspect(self, values: Floats, records: Floats) -> Flags:
        same = np.concatenate([[False], values[1:] == values[:-1]])
        return count_recent(same, REPORTS - 1) == REPORTS - 1

    def judge(self, context: Context) -> Incident | None:
        rank, allowed = self.recent.values[-1], self._allowed(context)
        ratios = _ratios(context.until(SLOWEST, self.now, len(self.recent)), context)
        if len(ratios) < REPORTS or ratios.values[-REPORTS:].min() < allowed * (
            1 + self.rule.slower
        ):
            return None
        slow_from = ratios.steps[
            start_of_last_stretch(ratios.values > allowed * (1 + self.rule.slower / 2))
        ]
        at = max(start_of_last_stretch(self.recent.values == rank), self.recent.search(slow_from))
        found = self.begin("throughput_drop", "warning", min(at, len(self.recent) - 1), context)
        return self._described(replace(found, suspect_ranks=(int(rank),)), allowed, context)

    def _allowed(self, context: Context) -> float:
        """The slowest rank's time over the fastest's that pipeline stages may account for."""
        if pipeline_stages(context.attempt) == 1:
            return 1.0
        first = _ratios(context.first(SLOWEST, REPORTS), context).values
        return median(first) if len(first) and median(first) < self.rule.beyond_any_stage else 1.0

    def review(self, found: Incident, context: Context) -> Incident:
        named = self.recent.values[-REPORTS:] == found.suspect_ranks[0]
        ratios = _ratios(context.until(SLOWEST, self.now, REPORTS), context).values
        allowed = self._allowed(context)
        if 2 * named.sum() < REPORTS or not median(ratios) > allowed * (1 + self.rule.slower / 2):
            return replace(found, outcome="healed")
        return self._described(found, allowed, context)

    def _described(self, found: Incident, allowed: float, context: Context) -> Incident:
        seconds = median(finite(context.until(SLOWEST, self.now, REPORTS)).values)
        peer = allowed * median(finite(context.until(FASTEST, self.now, REPORTS)).values)
        lag = Lag(
            ranks=found.suspect_ranks,
            seconds=seconds,
            peer_seconds=peer,
            step_seconds=seconds_before(context, self.now),
            lost_seconds=(seconds - peer) * (self.now - found.start),
        )
        return described(found, lag, "its timed work", context.attempt)


def _ratios(slowest: Curve, context: Context) -> Curve:
    """The slowest rank's times, each divided by the fastest's in the same report."""
    if not len(slowest):
        return slowest
    fastest = context.between(FASTEST, int(slowest.steps[0]), int(slowest.steps[-1]))
    _, mine, theirs = np.intersect1d(slowest.steps, fastest.steps, return_indices=True)
    return finite(slowest[mine].with_values(slowest.values[mine] / fastest.values[theirs]))
