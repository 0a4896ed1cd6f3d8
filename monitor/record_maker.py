"""A run's stored record: its analysis, joined with what the grouping says of it."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import replace

from msgspec import Struct

from analysis.lineage.evidence import Claim, reason_for
from analysis.lineage.grouping import Grouped
from analysis.verdicts import Verdicts
from domain.evidence import Reason
from domain.logs import SegmentId, Source
from domain.options import RunOptions, Signature
from domain.runs import MergeOffer, Run
from domain.segments import Segment
from monitor.run_analysis import RunAnalysis
from store.records import StoredRun


class Snapshot(Struct, frozen=True, eq=False):
    """The store at one moment. Nothing in it changes afterwards."""

    now: float
    segments: Mapping[SegmentId, Segment]
    sources: Mapping[int, Source]
    verdicts: Verdicts


class RecordMaker:
    """Keep one for each run, and use it from one thread at a time."""

    def __init__(self, signatures: Sequence[Signature], watching_since: float) -> None:
        self._analysis = RunAnalysis(signatures, watching_since)
        self._run: Grouped | None = None
        self._reasons: dict[Claim, Reason] = {}
        self.used = watching_since  # when it last had work

    def record(
        self, run: Grouped, options: RunOptions, before: Sequence[Run], store: Snapshot
    ) -> StoredRun:
        """`before` holds the stored runs that shared a segment with this one."""
        self.used = store.now
        log = self._analysis.history_builder.log(run.name, run.layout, store.segments, options)
        record = self._analysis.record(log, options, before, store.now, store.verdicts)
        return StoredRun(self._with_grouping(record, run, store), run.layout, options)

    def checkpoints_changed(self, stored: StoredRun, store: Snapshot) -> bool:
        """Look at the disk again."""
        self.used = store.now
        run, options = stored.run, stored.options
        log = self._analysis.history_builder.log(run.name, stored.layout, store.segments, options)
        return self._analysis.checkpoints(log, options, store.now) != run.checkpoints

    def _with_grouping(self, record: Run, run: Grouped, store: Snapshot) -> Run:
        if run is not self._run:
            standing = {claim for own in run.attempt_claims for claim in own}
            self._reasons = {c: why for c, why in self._reasons.items() if c in standing}
            self._run = run
        states = {store.sources[member.segment.source].state for member in run.layout[-1]}
        attempts = (
            replace(attempt, grouping=self._explained(claims, store)) if claims else attempt
            for attempt, claims in zip(record.attempts, run.attempt_claims, strict=True)
        )
        offers = (
            MergeOffer(run=name, why=self._explained([why], store)[0]) for name, why in run.offers
        )
        return replace(
            record,
            attempts=tuple(attempts),
            parent=run.parent,
            follows=run.follows,
            bystander=run.bystander,
            aliases=run.aliases,
            grouping=self._explained(run.claims, store),
            merge_offers=tuple(offers),
            reachable="unreachable" not in states and "reading" in states,
        )

    def _explained(self, claims: Sequence[Claim], store: Snapshot) -> tuple[Reason, ...]:
        """Each claim's lines are looked up once."""
        for claim in claims:
            if claim not in self._reasons:
                self._reasons[claim] = reason_for(claim, store.segments)
        return tuple(self._reasons[claim] for claim in claims)
