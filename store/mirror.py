"""The catalog's sources and segments in memory, kept up to date by reading only what is new."""

from __future__ import annotations

import sqlite3
from collections import defaultdict
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import replace
from functools import partial

import msgspec
from msgspec import Struct
from msgspec.structs import replace as amend

from domain.curves import Scaled, Series
from domain.logs import Facts, Mark, SegmentHeader, SegmentId, Source, StepRule
from domain.metrics import TRAINING_METRICS
from domain.segments import Segment, with_facts
from store.catalog import Catalog
from store.extents import EXTENT_COLUMNS, SOUND_EXTENTS, Extent, ExtentReader
from store.parts import Parts
from store.series import RecordOrder, StoredSeries
from store.texts import Texts

_SOURCE = msgspec.msgpack.Decoder(Source)
_HEADER = msgspec.msgpack.Decoder(SegmentHeader)
_MARK_COLUMNS = "m.segment, m.position, m.kind, m.step, m.time, m.key, m.text, m.seconds"
# From this many training records that all carry step 0, the job is taken to give no step.
_STEPLESS_RECORDS = 10
_IN_ORDER = StepRule(basis="the order of the records, which all carry step 0")
_ALIAS_RANK = 1 << 30  # the user's choice beats any reader's


class _SeriesRow(msgspec.Struct, frozen=True, gc=False):
    id: int
    name: str
    metric: str | None
    scale: float
    rank: int
    generation: int
    written: float | None


class _Rows(Struct):
    """One segment's rows, as stored."""

    source: int
    header: SegmentHeader
    series: dict[int, _SeriesRow] = {}
    extents: dict[int, tuple[Extent, ...]] = {}
    marks: list[Mark] = []
    facts: Facts = Facts()
    text_revision: int = 0
    timed_marks: tuple[Mark, ...] = ()  # `marks`, with `timed_offset` added
    timed_offset: float = 0.0

    def add_extent(self, extent: Extent) -> None:
        """An extent that compaction made takes the place of those that it covers."""
        held = self.extents.get(extent.series, ())
        if not held or held[-1].first + held[-1].size <= extent.first:
            self.extents[extent.series] = (*held, extent)
            return
        rest = [
            e
            for e in held
            if e.first + e.size <= extent.first or e.first >= extent.first + extent.size
        ]
        self.extents[extent.series] = tuple(sorted([*rest, extent], key=lambda e: e.first))

    def corrected_marks(self) -> tuple[Mark, ...]:
        offset = self.header.clock_offset
        if offset != self.timed_offset:
            self.timed_marks, self.timed_offset = (), offset
        new = self.marks[len(self.timed_marks) :]
        self.timed_marks += tuple(
            amend(m, time=m.time + offset) if offset and m.time is not None else m for m in new
        )
        return self.timed_marks


def _source(record: bytes) -> Source:
    source = _SOURCE.decode(record)
    # The first release stored no such field, and had one cumulative format.
    return amend(source, cumulative=True) if source.format == "trainer-state" else source


def stored_sources(catalog: Catalog) -> list[Source]:
    return [_source(record) for (record,) in catalog.rows("SELECT record FROM sources ORDER BY id")]


def sources_since(catalog: Catalog, revision: int) -> tuple[int, set[int]]:
    """The sources that changed after a revision, and the revision to ask with next time."""
    rows = catalog.rows("SELECT id, revision FROM sources WHERE revision > ?", [revision])
    return max((row[1] for row in rows), default=revision), {row[0] for row in rows}


class Mirror:
    def __init__(
        self,
        catalog: Catalog,
        parts: Parts,
        aliases: Mapping[str, str],
        before_read: Callable[[], None] = lambda: None,
    ) -> None:
        """`before_read` is called whenever points of its segments are about to be read."""
        self.sources: dict[int, Source] = {}
        self.segments: dict[SegmentId, Segment] = {}
        self._catalog, self.aliases = catalog, aliases
        self._reader = ExtentReader(catalog, parts, before_read)
        self._texts = Texts(catalog)
        self._rows: dict[int, _Rows] = {}
        self._by_source: dict[int, dict[int, SegmentId]] = defaultdict(dict)
        self._newest: dict[int, dict[str, int]] = defaultdict(dict)  # by source and lane
        self._epochs: dict[int, int] = {}
        self._revision = self._last_extent = self._last_mark = 0

    def refresh(self) -> set[SegmentId]:
        """Catch up, and return the segments that are new, changed or gone."""
        with self._catalog.reading() as db:
            if (revision := self._catalog.revision()) == self._revision:
                return set()
            gone, touched, reloaded = self._load_sources(db)
            touched |= self._load(db, reloaded)
            self._revision = revision
            (self._last_extent,) = db.execute("SELECT coalesce(max(id), 0) FROM extents").fetchone()
            (self._last_mark,) = db.execute("SELECT coalesce(max(id), 0) FROM marks").fetchone()
        # As they lie in the parts, for whoever reads them all.
        fresh = [self._snapshot(key) for key in sorted(touched)]
        self.segments.update((segment.id, segment) for segment in fresh)
        return gone | {segment.id for segment in fresh}

    def segments_of(self, sources: Iterable[int]) -> list[SegmentId]:
        return [segment for source in sources for segment in self._by_source[source].values()]

    def _load_sources(self, db: sqlite3.Connection) -> tuple[set[SegmentId], set[int], list[int]]:
        gone: set[SegmentId] = set()
        touched: set[int] = set()
        reloaded = []
        for record, epoch in db.execute(
            "SELECT record, epoch FROM sources WHERE revision > ?", [self._revision]
        ).fetchall():
            source = _source(record)
            before, self.sources[source.id] = self.sources.get(source.id), source
            held = self._by_source[source.id]
            if self._epochs.get(source.id, epoch) != epoch:
                reloaded.append(source.id)
                for key, segment in held.items():
                    del self._rows[key], self.segments[segment]
                gone.update(held.values())
                held.clear()
                self._newest[source.id].clear()
            elif before and (before.path, before.state, before.cluster) != (
                source.path,
                source.state,
                source.cluster,
            ):
                touched.update(held)
            else:  # only its newest segments can have been written to
                touched.update(self._newest[source.id].values())
            self._epochs[source.id] = epoch
        return gone, touched, reloaded

    def _load(self, db: sqlite3.Connection, reloaded: Sequence[int]) -> set[int]:
        """New rows of all sources, and the older rows too of those that lost some."""
        touched: set[int] = set()
        for source in reloaded:
            touched |= self._load_segments(db, "g.source = ?", [source])
            touched |= self._load_extents(
                db, "g.source = ? AND e.id <= ?", [source, self._last_extent]
            )
            touched |= self._load_marks(db, "g.source = ? AND m.id <= ?", [source, self._last_mark])
        touched |= self._load_segments(db, "g.revision > ?", [self._revision])
        touched |= self._load_marks(db, "m.id > ?", [self._last_mark])
        return touched | self._load_extents(db, "e.id > ?", [self._last_extent])

    def _load_segments(
        self, db: sqlite3.Connection, where: str, parameters: Sequence[int]
    ) -> set[int]:
        keys = set()
        query = f"SELECT g.id, g.source, g.header, g.text_revision FROM segments g WHERE {where}"
        for key, source, record, text_revision in db.execute(query, parameters):
            header = _HEADER.decode(record)
            if key in self._rows:
                self._rows[key].header = header
            else:
                self._rows[key] = _Rows(source, header)
                self._by_source[source][key] = SegmentId(source, header.start, header.lane)
                self._newest[source][header.lane] = max(
                    key, self._newest[source].get(header.lane, 0)
                )
            self._rows[key].text_revision = text_revision
            keys.add(key)
        columns = "s.segment, s.id, s.name, s.metric, s.scale, s.rank, s.generation, s.written"
        tables = "segments g CROSS JOIN series s ON s.segment = g.id"
        query = f"SELECT {columns} FROM {tables} WHERE {where}"
        for key, *row in db.execute(query, parameters).fetchall():
            self._rows[key].series[row[0]] = _SeriesRow(*row)
        return keys

    def _load_extents(
        self, db: sqlite3.Connection, where: str, parameters: Sequence[int]
    ) -> set[int]:
        tables = (
            f"{SOUND_EXTENTS} JOIN series s ON s.id = e.series JOIN segments g ON g.id = s.segment"
        )
        keys = set()
        for key, *row in db.execute(
            f"SELECT g.id, {EXTENT_COLUMNS} FROM {tables} WHERE {where} ORDER BY e.id", parameters
        ):
            self._rows[key].add_extent(Extent(*row))
            keys.add(key)
        return keys

    def _load_marks(
        self, db: sqlite3.Connection, where: str, parameters: Sequence[int]
    ) -> set[int]:
        found = defaultdict(list)
        query = (
            f"SELECT {_MARK_COLUMNS} FROM marks m JOIN segments g ON g.id = m.segment WHERE {where}"
            " ORDER BY m.id"
        )
        for key, *row in db.execute(query, parameters):
            found[key].append(Mark(*row))
        for key, marks in found.items():
            rows = self._rows[key]
            rows.facts = with_facts(rows.facts, (mark for mark in marks if mark.kind == "fact"))
            rows.marks.extend(mark for mark in marks if mark.kind != "fact")
        return set(found)

    def _named(self, rows: Iterable[_SeriesRow]) -> dict[str, _SeriesRow]:
        """The best claim gets each canonical name; the others keep their logged name and unit."""
        claims = [
            (
                amend(
                    row,
                    metric=alias,
                    scale=row.scale if alias == row.metric else 1.0,
                    rank=_ALIAS_RANK,
                )
                if (alias := self.aliases.get(row.name))
                else row
            )
            for row in rows
        ]
        named: dict[str, _SeriesRow] = {}
        for row in sorted(claims, key=lambda row: (row.metric is None, -row.rank, row.name)):
            if row.metric and row.metric not in named:
                named[row.metric] = row
            else:
                name = f"{row.name} (logged)" if row.name in named else row.name
                named[name] = amend(row, scale=1.0)
        return named

    def _snapshot(self, key: int) -> Segment:
        rows = self._rows[key]
        header = rows.header
        named = self._named(row for row in rows.series.values() if row.id in rows.extents)
        stored = {
            metric: StoredSeries(
                self._reader,
                id=row.id,
                generation=row.generation,
                source=rows.source,
                name=row.name,
                extents=rows.extents[row.id],
                step_rule=header.step_rule,
                clock_offset=header.clock_offset,
            )
            for metric, row in named.items()
        }
        if (order := _record_order(stored)) is not None:
            header = replace(header, step_rule=_IN_ORDER)
            stored = {metric: found.in_order(order) for metric, found in stored.items()}
        series: dict[str, Series] = {
            metric: found if named[metric].scale == 1 else Scaled(found, named[metric].scale)
            for metric, found in stored.items()
        }
        lead = next((named[metric] for metric in TRAINING_METRICS if metric in named), None)
        return Segment(
            id=self._by_source[rows.source][key],
            source=self.sources[rows.source],
            header=header,
            series=series,
            marks=rows.corrected_marks(),
            facts=rows.facts,
            modified=(
                self.sources[rows.source].modified
                if self._newest[rows.source][header.lane] == key
                else None
            ),
            loss_write=lead.written if lead else None,
            text_revision=rows.text_revision,
            settings=partial(self._texts.settings, key, rows.text_revision),
            lines=partial(self._texts.lines, key, rows.text_revision, header.clock_offset),
        )


def _record_order(series: Mapping[str, StoredSeries]) -> RecordOrder | None:
    """What stands in for the steps of a segment that was logged without them."""
    lead = next((series[metric] for metric in TRAINING_METRICS if metric in series), None)
    if lead is None or lead.step_rule or any(extent.top_step for extent in lead.extents):
        return None
    return RecordOrder(lead) if len(lead) >= _STEPLESS_RECORDS else None
