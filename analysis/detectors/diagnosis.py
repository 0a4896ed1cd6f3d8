"""All of a run's incidents.

It remembers where each detector stood, so an append costs the same however long the run is.
"""

from __future__ import annotations

from collections.abc import Hashable, Iterable, Mapping, Sequence
from dataclasses import dataclass, field

import numpy as np
from msgspec import Struct

from analysis.detectors import planned, registry
from analysis.detectors.episodes import across_attempts, with_first_signs, without_echoes
from analysis.detectors.failures import Failures
from analysis.detectors.registry import CheckRow, Choice, RunCheckRow, ScanRow
from analysis.detectors.rules import Rules
from analysis.detectors.scan import AttemptCheck, Context, RunCheck, Scan
from analysis.detectors.track import Scans, Track
from analysis.detectors.training_type import TrainingType, training_type_of_run
from domain.curves import EMPTY, Series
from domain.history import AttemptLog, RunLog
from domain.incidents import Incident
from domain.kinds import KINDS
from domain.logs import SegmentId
from domain.options import RunOptions
from domain.runs import Exit


class _Handover(Struct, frozen=True):
    """Where a resumed attempt takes over the scans of the attempt that trained its checkpoint."""

    track: Track
    position: int
    step: int
    open_episodes: tuple[tuple[str, int], ...]  # the kind and start of each


class _Followed(Struct, eq=False):
    """A track, and everything that it was built on. It goes on only while that stands."""

    metric: str
    basis: Hashable
    track: Track


@dataclass(eq=False)
class _Examined:
    """What one attempt showed."""

    attempt: AttemptLog
    source: _Examined | None  # the ancestor whose state it took over
    plans: planned.Plans
    followed: dict[Choice, _Followed] = field(default_factory=dict)
    checks: dict[str, AttemptCheck] = field(default_factory=dict)
    incidents: list[Incident] = field(default_factory=list)
    failures: Failures = field(default_factory=Failures)


class Diagnosis:
    """Keep one for each run. A fresh one gives the same answer, only more slowly."""

    def __init__(self, changed_rules: Iterable[object] = ()) -> None:
        self._changed_rules = tuple(changed_rules)
        self._settings: Hashable = None
        self._examiner: _Examiner | None = None
        # After an update: the error of each detector that raised one.
        self.failures: Mapping[str, str] = {}

    def update(self, log: RunLog, exits: Mapping[int, Exit], options: RunOptions) -> list[Incident]:
        """The run's incidents in order, with no advice and no ids."""
        training = training_type_of_run(log, options.headline)
        settings = (options.sensitivity, options.planned_steps, training)
        if self._examiner is None or settings != self._settings:
            rules = Rules(options.sensitivity, self._changed_rules)
            self._examiner = _Examiner(rules, training, options.planned_steps)
            self._settings = settings
        failures = Failures()
        with np.errstate(all="ignore"):  # a diverging run logs numbers that overflow
            trained = self._examiner.trained_attempts(log)
            of_the_run = self._examiner.run_incidents(log, exits, failures)
        for examined in trained:
            failures |= examined.failures
        self.failures = failures
        episodes = across_attempts(log, ((one.attempt, one.incidents) for one in trained))
        found = with_first_signs(without_echoes(episodes)) + of_the_run
        return sorted(found, key=lambda incident: (incident.attempt, incident.start, incident.kind))


def ends_diverged(series: Mapping[str, Series]) -> bool:
    """Whether one launch's curves, taken alone, end in trouble that has damaged the weights."""
    needed = ("loss", "reward", "reward_margin", "lr", "epoch")
    curves = {name: series[name] for name in needed if len(series.get(name, EMPTY))}
    if (lead := curves.get("reward") or curves.get("loss")) is None:
        return False
    first, last = int(lead.read(0, 1).steps[0]), int(lead.read(-1).steps[0])
    attempt = AttemptLog(SegmentId(0, 0), 1, curves, first_step=first, last_step=last)
    found = Diagnosis().update(RunLog("", [attempt]), {}, RunOptions())
    return any(KINDS[one.kind].harm == "certain" and one.outcome != "healed" for one in found)


class _Examiner:
    """Runs the detectors of one type of training, with one set of thresholds."""

    def __init__(self, rules: Rules, training: TrainingType, planned_steps: Sequence[int]) -> None:
        self._rules, self._training = rules, training
        self._marked = planned.marked(planned_steps)
        self._scans: dict[Choice, list[ScanRow]] = {}
        self._checks: list[CheckRow] = []
        self._run_checks: dict[RunCheckRow, RunCheck | None] = {}
        for row in registry.DETECTORS:
            if training not in row.speaks_in:
                continue
            if isinstance(row, ScanRow):
                self._scans.setdefault(row.reads, []).append(row)
            elif isinstance(row, CheckRow):
                self._checks.append(row)
            else:
                self._run_checks[row] = None
        self._examined: list[_Examined] = []

    def trained_attempts(self, log: RunLog) -> list[_Examined]:
        known = {examined.attempt.id: examined for examined in self._examined}
        self._examined = []
        for attempt in log.attempts:
            examined, ancestor = known.get(attempt.id), log.source(attempt)
            source = self._examined[ancestor.number - 1] if ancestor else None
            if examined is None or examined.attempt is not attempt or examined.source is not source:
                examined = self._examine(log, attempt, source, examined)
            self._examined.append(examined)
        return [one for one in self._examined if one.attempt.first_step is not None]

    def run_incidents(
        self, log: RunLog, exits: Mapping[int, Exit], failures: Failures
    ) -> list[Incident]:
        found: list[Incident] = []
        for row, kept in self._run_checks.items():
            if check := kept or failures.guard(row.name, row.make, self._rules):
                found += failures.guard(row.name, check.incidents, log, exits) or ()
            self._run_checks[row] = None if row.name in failures else check
        return found

    def _examine(
        self, log: RunLog, attempt: AttemptLog, source: _Examined | None, old: _Examined | None
    ) -> _Examined:
        if old and _id_of(old.source) != _id_of(source):
            old = None
        examined = _Examined(attempt, source, self._plans(log, attempt, source, old))
        context = Context(log, attempt, examined.plans, self._training)
        for choice in self._scans:
            if followed := self._follow(choice, examined, context, old):
                examined.followed[choice] = followed
                examined.incidents += followed.track.incidents
                examined.failures |= followed.track.failures
        if attempt.first_step is not None:
            self._check(examined, context, old.checks if old and _only_grew(old, examined) else {})
        return examined

    def _plans(
        self, log: RunLog, attempt: AttemptLog, source: _Examined | None, old: _Examined | None
    ) -> planned.Plans:
        def told(one: AttemptLog) -> Hashable:
            return one.segments, one.first_step, one.parent, one.facts

        if old and old.source is source and told(old.attempt) == told(attempt):
            return old.plans
        inherited = source.plans.changes if source else self._marked
        return planned.Plans(inherited + planned.logged(log, attempt))

    def _follow(
        self, choice: Choice, examined: _Examined, context: Context, old: _Examined | None
    ) -> _Followed | None:
        """Bring the scans of one metric up to date with an attempt."""
        attempt, source = examined.attempt, examined.source
        parent = source.followed.get(choice) if source else None
        name = self._scans[choice][0].name
        metric = examined.failures.guard(name, choice, attempt, self._training)
        if metric is None and parent:
            metric = parent.metric
        if metric is None:
            return None
        series = attempt.series.get(metric, EMPTY)
        handover = _handover(examined, parent) if parent and parent.metric == metric else None
        basis = (metric, series.identity, handover, context.plans, _fixed_facts(attempt))
        followed = old.followed.get(choice) if old else None
        if followed is None or followed.basis != basis or followed.track.position > len(series):
            track = self._new_track(choice, metric, examined, context, handover)
            followed = _Followed(metric, basis, track)
        if followed.track.position < len(series):
            forks = [series.search(step + 1) for step in _resumes_from(context.log, attempt)]
            followed.track.advance(series, context, forks)
        return followed

    def _new_track(
        self,
        choice: Choice,
        metric: str,
        examined: _Examined,
        context: Context,
        handover: _Handover | None,
    ) -> Track:
        taken_over: Scans = {}
        step, hindsight = 0, list[Incident]()
        if handover and (source := examined.source):
            theirs = Context(context.log, source.attempt, source.plans, self._training)
            series = source.attempt.series.get(metric, EMPTY)
            taken_over = handover.track.at(handover.position, series, theirs)
            step, hindsight = handover.step, _open_at(handover.track, handover.step)
        rows, rules = self._scans[choice], self._rules

        def make_scans(failures: Failures) -> Scans:
            scans: dict[str, Scan] = {}
            for row in rows:
                if row.name in taken_over:
                    scan = scans[row.name] = taken_over[row.name].copied()
                    failures.guard(row.name, scan.resume, step, hindsight)
                elif made := failures.guard(row.name, row.make, rules, metric):
                    scans[row.name] = made
            return scans

        return Track(make_scans)

    def _check(
        self, examined: _Examined, context: Context, kept: Mapping[str, AttemptCheck]
    ) -> None:
        failures = examined.failures
        for row in self._checks:
            check = kept.get(row.name) or failures.guard(row.name, row.make, self._rules)
            found = failures.guard(row.name, check.incidents, context) if check else None
            if check and found is not None:
                examined.checks[row.name] = check
                examined.incidents += found


def _id_of(examined: _Examined | None) -> SegmentId | None:
    return examined.attempt.id if examined else None


def _only_grew(old: _Examined, new: _Examined) -> bool:
    """Whether every track went on from where it stood, which shows that nothing was rewritten."""
    return old.source is new.source and old.plans == new.plans and old.followed == new.followed


def _open_at(track: Track, step: int) -> list[Incident]:
    """The incidents that an attempt left open, and that had begun by a step."""
    return [found for found in track.incidents if found.outcome == "open" and found.start <= step]


def _handover(examined: _Examined, parent: _Followed) -> _Handover:
    assert examined.source is not None
    step = examined.attempt.resume_step or 0
    inherited = examined.source.attempt.series.get(parent.metric, EMPTY)
    episodes = tuple((found.kind, found.start) for found in _open_at(parent.track, step))
    return _Handover(parent.track, inherited.search(step + 1), step, episodes)


def _fixed_facts(attempt: AttemptLog) -> Hashable:
    """What scans take as given about an attempt. If one changes, they start again."""
    facts = attempt.facts
    limits = facts.devices, facts.device_memory, facts.total_steps, facts.warmup_steps
    return attempt.number, attempt.first_step, facts.hosts, limits


def _resumes_from(log: RunLog, attempt: AttemptLog) -> list[int]:
    return [child.resume_step for child in log.children(attempt) if child.resume_step is not None]
