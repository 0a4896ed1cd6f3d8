"""Replayed data: attempts that resumed at different steps met the same batches in order."""

from __future__ import annotations

import math
from collections.abc import Callable, Hashable, Mapping, Sequence
from functools import lru_cache
from itertools import islice

import numpy as np
from msgspec import Struct

from analysis.detectors.arrays import first_true
from analysis.detectors.reporting import moment, numbers
from analysis.detectors.rules import Rules, Thresholds
from analysis.detectors.scan import RunCheck
from domain.curves import EMPTY, Curve, Floats, Ints
from domain.history import AttemptLog, RunLog
from domain.incidents import Incident, Outcome
from domain.logs import SegmentId
from domain.runs import FAILURES, Exit

LOOKS = (16, 32, 64, 128, 256)  # it is tested when the attempts share this many points
# A quick first test: the share of points at which both noises have one sign. It is a half by
# chance, and three quarters at the least correlation that counts.
SAME_SIGN = 0.62
COMPARED = 2  # ancestors, besides the first: a loader that starts over does so every time


class Replay(Thresholds, frozen=True):
    # Rank correlation of the two attempts' loss noise. The same batches give 0.9 or more, and
    # others about 0.
    correlation: float = 0.7
    # In standard errors, so that a few points must agree almost perfectly.
    sigmas: float = 4.5


class Match(Struct, frozen=True):
    attempt: int
    other: int
    correlation: float
    points: int
    detected_at: int
    time: float | None


class ReplayCheck(RunCheck):
    def __init__(self, rules: Rules) -> None:
        super().__init__(rules)
        # For each attempt: what its first losses and its parent's were read from, and the result.
        self._known: dict[SegmentId, tuple[Hashable, Match | None]] = {}

    def incidents(self, log: RunLog, exits: Mapping[int, Exit]) -> list[Incident]:
        known, self._known = self._known, {}
        renewed: set[int | None] = set()
        # Each attempt is compared with the next few.
        start_of = lru_cache(maxsize=2 * (COMPARED + 2))(_Start.of)
        for attempt in log.attempts:
            basis = _opening(attempt)
            old_basis, match = known.get(attempt.id, (None, None))
            if basis != old_basis or attempt.parent in renewed:
                match = _find_match(self.rules.of(Replay), log, attempt, start_of)
                renewed.add(attempt.number)
            self._known[attempt.id] = basis, match
        return _data_replay(log, [match for _, match in self._known.values() if match], exits)


def _opening(attempt: AttemptLog) -> Hashable:
    """All of an attempt that bears on a match. It stops changing after the first points."""
    losses = attempt.series.get("loss", EMPTY)
    points = min(len(losses), LOOKS[-1] + 1)
    return attempt.number, attempt.parent, attempt.resume_step, losses.identity, points


def _origin(attempt: AttemptLog) -> int | None:
    """The step before an attempt's first batch; unknown for a log that begins in mid-run."""
    if attempt.parent is not None:
        return attempt.resume_step
    resumed = next((mark.step for mark in attempt.marks if mark.kind == "resume"), None)
    steps = attempt.series["loss"].read(0, 3).steps
    return resumed or (0 if len(steps) == 3 and steps[0] <= steps[2] - steps[1] else None)


class _Noise(Struct, frozen=True, eq=False):
    """Each loss against its two neighbours, which leaves out the trend. It ends at a NaN."""

    values: list[float]
    signs: int  # bit i is set where value i is positive

    @classmethod
    def of(cls, losses: Floats) -> _Noise:
        noise = 2 * losses[1:-1] - losses[:-2] - losses[2:]
        noise = noise[: first_true(~np.isfinite(noise))]
        signs = np.packbits(noise > 0, bitorder="little").tobytes()
        return cls(noise.tolist(), int.from_bytes(signs, "little"))


class _Start(Struct, frozen=True, eq=False):
    """An attempt's first losses."""

    points: Curve
    origin: int
    offsets: list[int]  # of the points, in steps from the origin
    noise: _Noise

    @classmethod
    def of(cls, attempt: AttemptLog) -> _Start | None:
        if not len(attempt.series.get("loss", EMPTY)) or (origin := _origin(attempt)) is None:
            return None
        points = attempt.series["loss"].read(0, LOOKS[-1] + 1).copy()
        return cls(points, origin, (points.steps - origin).tolist(), _Noise.of(points.values))


def _in_step(own: _Start, other: _Start) -> tuple[Ints, _Noise, _Noise]:
    """The steps of `own` at the offsets that both logged, and the noise of each there."""
    steps, size = own.points.steps, min(len(own.offsets), len(other.offsets))
    logged_alike = own.offsets[:size] == other.offsets[:size]
    if logged_alike and len(set(own.offsets[:size])) == size:
        return steps, own.noise, other.noise
    wanted = steps - own.origin + other.origin
    at = np.minimum(other.points.steps.searchsorted(wanted), len(other.points) - 1)
    shared = other.points.steps[at] == wanted
    shared[1:] &= wanted[1:] != wanted[:-1]
    ours, theirs = own.points.values[shared], other.points.values[at[shared]]
    return steps[shared], _Noise.of(ours), _Noise.of(theirs)


def _ranks(values: list[float]) -> list[int]:
    """From 0, and the same for equal values."""
    places = {value: place for place, value in enumerate(sorted(set(values)))}
    return [places[value] for value in values]


def _rank_correlation(ours: list[float], theirs: list[float]) -> float:
    """By ranks, so that no outlier decides; 0 for a rounded loss, which has no noise."""
    a, b = _ranks(ours), _ranks(theirs)
    if min(max(a), max(b)) < len(ours) // 4:
        return 0.0
    x, y = np.subtract(a, sum(a) / len(a)), np.subtract(b, sum(b) / len(b))
    return float(x.dot(y)) / math.sqrt(x.dot(x) * y.dot(y))


def _compare(rule: Replay, own: _Start, other: _Start) -> tuple[float, int, int] | None:
    """The correlation, the number of points and the step at which two attempts first agree."""
    steps, ours, theirs = _in_step(own, other)
    usable, other_signs = min(len(ours.values), len(theirs.values)), ours.signs ^ theirs.signs
    for points in LOOKS:
        count = points - 2
        if usable < count:
            return None
        same_sign = count - (other_signs % (1 << count)).bit_count()
        if same_sign < SAME_SIGN * count:
            continue
        correlation = _rank_correlation(ours.values[:count], theirs.values[:count])
        # Neighbours share points, which leaves about half as many independent ones.
        if correlation >= max(rule.correlation, math.tanh(rule.sigmas / math.sqrt(points / 2))):
            return correlation, points, int(steps[points - 1])
    return None


def _find_match(
    rule: Replay, log: RunLog, attempt: AttemptLog, start_of: Callable[[AttemptLog], _Start | None]
) -> Match | None:
    if attempt.parent is None or not attempt.resume_step or (own := start_of(attempt)) is None:
        return None
    ancestors = list(islice(log.ancestors(attempt), COMPARED + 1))
    ancestors[COMPARED:] = [log.oldest(attempt)] if len(ancestors) > COMPARED else []
    matches = []
    for ancestor in ancestors:
        other = start_of(ancestor)
        if other and other.origin != own.origin and (found := _compare(rule, own, other)):
            time = moment(own.points.times[0])
            matches.append(Match(attempt.number, ancestor.number, *found, time))
    return min(matches, key=lambda match: match.detected_at, default=None)


def _data_replay(
    log: RunLog, matches: Sequence[Match], exits: Mapping[int, Exit]
) -> list[Incident]:
    """One incident for all the attempts that repeat data, since the fault is one."""
    if not matches:
        return []
    first, last = matches[0], log.attempt(matches[-1].attempt)
    attempt = log.attempt(first.attempt)
    numbered = sorted({n for match in matches for n in (match.attempt, match.other)})
    summary = (
        "The data loader starts over at each resume: counted from their resumes, the loss noise of"
        f" attempts {first.other} and {first.attempt} correlates at {first.correlation:.2f}, so"
        " they trained on the same batches."
    )
    offset = _crash_offset([log.attempt(number) for number in numbered], exits)
    if offset is not None:
        summary += (
            f" Two attempts crashed {offset:,} steps in, which points at a batch and not at a host."
        )
    latest = log.trained[-1]
    # An attempt too young to compare is presumed to have the fault still.
    unproven = len(latest.series.get("loss", ())) < max(match.points for match in matches) * 2
    start = attempt.first_step or 0
    past: Outcome = "lasting" if last.kept else "abandoned"
    return [
        Incident(
            kind="data_replay",
            severity="warning",
            attempt=attempt.number,
            start=start,
            end=max(first.detected_at, (latest if unproven else last).last_step or 0),
            detected_at=first.detected_at,
            summary=summary,
            outcome="open" if last is latest or unproven else past,
            cause="loader_restart",
            evidence=numbers(
                correlation=first.correlation,
                points=first.points,
                other_attempt=first.other,
                crash_offset=offset,
            ),
            time=first.time,
        )
    ]


def _crash_offset(attempts: Sequence[AttemptLog], exits: Mapping[int, Exit]) -> int | None:
    """How many steps in two of them crashed, if it was the same number."""
    seen = set()
    for attempt in attempts:
        origin = _origin(attempt)
        if (
            exits.get(attempt.number, Exit()).ending in FAILURES
            and origin is not None
            and attempt.last_step is not None
        ):
            if (offset := attempt.last_step - origin) in seen:
                return offset
            seen.add(offset)
    return None
