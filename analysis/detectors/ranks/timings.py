"""Each rank's timings side by side, and which ranks are slower than their peers."""

from __future__ import annotations

import re
from collections.abc import Mapping

import numpy as np
from msgspec import Struct

from analysis.detectors.arrays import Flags
from analysis.detectors.rules import Thresholds, bar
from domain.curves import Curve, Floats, Ints, Series, between
from domain.history import AttemptLog
from domain.metrics import PHASE_TIME

MOST_METRICS = 4  # followed in one attempt: Megatron can print twenty timers for each rank
# A rank that is long in one of these is waiting for another, or the phase is not of every step.
_NOT_WORK = re.compile(
    r"wait|comm(?![a-z])|communic|reduce|gather|scatter|barrier|sync|send|recv|broadcast|nccl"
    r"|idle|bubble|eval|valid|save|checkpoint|setup"
)
_BEFORE_ANY_EXCHANGE = re.compile(r"data|batch|load|forward|fwd|compute")
_BACKWARD = re.compile(r"backward|bwd")


class Stragglers(Thresholds, frozen=True):
    # A rank must take this share longer than its peers. Sound GPUs differ by a few percent.
    slower: float = bar(0.1)
    # And add this share to the step: rank 0 always spends a little more on logging.
    of_step: float = bar(0.05)
    # And this many standard deviations of its own noise, as when its batches vary in length.
    sigmas: float = bar(2.0)
    # Over this many records, all but an eighth of them. A sparse log needs half, since each of its
    # records covers many steps.
    points: int = 24
    sparse_interval: int = 10
    # No pipeline stage takes this many times as long as the others.
    beyond_any_stage: float = 3.0


def work_metrics(attempt: AttemptLog) -> list[str]:
    """The per-rank timings in which longer means slower, the most telling first."""
    found = []
    for metric, ranks in attempt.rank_series.items():
        phase = metric.removeprefix(PHASE_TIME).lower()
        if metric != "step_time" and (not metric.startswith(PHASE_TIME) or _NOT_WORK.search(phase)):
            continue
        own_work = bool(_BEFORE_ANY_EXCHANGE.search(phase)) and not _BACKWARD.search(phase)
        # Other phases may hold the wait for gradients. Of two ranks, the sound one is then longer.
        if own_work or len(ranks) > 2 or metric == "step_time":
            found.append((not own_work, metric != "step_time", metric))
    return [metric for *_, metric in sorted(found)[:MOST_METRICS]]


class Timings(Struct, frozen=True, eq=False):
    ranks: Ints
    records: Curve  # of the lowest rank, which give the columns their steps and times
    seconds: Floats  # a row for each rank; NaN where it logged none
    peers: Floats  # the usual rank's, at each step

    @classmethod
    def read(cls, by_rank: Mapping[int, Series], start: int, stop: int) -> Timings:
        """At the steps of a slice of the lowest rank's points, which must not be empty."""
        ranks = sorted(by_rank)
        records = by_rank[ranks[0]].read(start, stop)
        steps = records.steps
        seconds = np.full((len(ranks), len(steps)), np.nan)
        for row, rank in zip(seconds, ranks, strict=True):
            if len(own := between(by_rank[rank], int(steps[0]), int(steps[-1]))):
                at = np.minimum(np.searchsorted(own.steps, steps), len(own) - 1)
                row[:] = np.where(own.steps[at] == steps, own.values[at], np.nan)
        seconds[~((seconds > 0) & (seconds < np.inf))] = np.nan
        return cls(np.array(ranks), records, seconds, _lower_median(seconds))

    def __len__(self) -> int:
        return len(self.records)

    def __getitem__(self, columns: slice) -> Timings:
        return Timings(
            self.ranks, self.records[columns], self.seconds[:, columns], self.peers[columns]
        )

    @property
    def ratios(self) -> Floats:
        """Each rank's usual time, divided by that of its peers."""
        return _lower_median((self.seconds / self.peers).T)

    def excess(self, allowed: float) -> Floats:
        """The seconds by which each rank passed `allowed` times its peers', at each step."""
        return np.nan_to_num(self.seconds - allowed * self.peers)

    def often_late(self, rule: Stragglers, allowed: float) -> Flags:
        """Which ranks are late at nearly every step, by at least half of what counts."""
        late = self.seconds > allowed * self.peers * (1 + rule.slower / 2)
        return np.asarray(8 * late.sum(axis=1) >= 7 * len(self))

    def slow(self, rule: Stragglers, allowed: float, step_seconds: float | None) -> Flags:
        """Which ranks take over `allowed` times their peers' time, surely and at some cost."""
        slow = self.often_late(rule, allowed)
        if not slow.any():
            return slow
        excess = self.excess(allowed)[slow]
        usual = np.median(excess, axis=1)
        noise = 1.48 * np.median(np.abs(excess - usual[:, None]), axis=1)
        peer = allowed * float(np.nanmedian(self.peers))
        least = max(rule.slower * peer, rule.of_step * (step_seconds or 0))
        sigmas = rule.sigmas * rule.points / len(self)
        slow[slow] = usual > np.maximum(least, sigmas * noise)
        return slow


def _lower_median(table: Floats) -> Floats:
    """Of each column, without NaN. Of two ranks it is the quicker, so half of all may be slow."""
    ranked, counts = np.sort(table, axis=0), np.isfinite(table).sum(axis=0)
    return np.asarray(ranked[np.maximum(counts - 1, 0) // 2, np.arange(table.shape[1])])
