"""Storing chunks: a part is written and synced, then its name and the cursors commit together."""

from __future__ import annotations

import sqlite3
from collections.abc import Collection, Iterator, Sequence
from concurrent.futures import Future
from itertools import accumulate

import msgspec

from domain.logs import Chunk, SegmentChunk, SegmentId, Source
from store.catalog import Catalog, Row, insert
from store.extents import Placed, add_extents, new_part
from store.parts import Parts, Stretch, as_stored, encode

_encode = msgspec.msgpack.encode
_NOW = "(SELECT value FROM revision)"
_OF_SOURCE = "segment IN (SELECT id FROM segments WHERE source = ?)"


def commit(
    catalog: Catalog, parts: Parts, chunks: Sequence[Chunk], after: Future[None] | None = None
) -> None:
    """Only for the holder of the store's lock.

    The points are encoded while the commit `after` goes on. If that fails, nothing is written.
    """
    columns = [
        (chunk.source.id, column)
        for chunk in chunks
        for segment in chunk.segments
        for column in segment.columns
        if len(column.curve)
    ]
    curves = as_stored([column.curve for _, column in columns])
    stretches = [
        Stretch(source, column.name, curve)
        for (source, column), curve in zip(columns, curves, strict=True)
    ]
    # So that a read decodes little of other series.
    ordered = sorted(stretches, key=lambda item: (item.source, item.name))
    *starts, _ = accumulate((len(item.curve) for item in ordered), initial=0)
    rows = dict(zip(ordered, starts, strict=True))
    encoded = encode(ordered) if ordered and catalog.durable else None
    if after:
        after.result()
    with new_part(catalog, parts, ordered, encoded) as (db, part):
        pending = ((item, rows[item]) for item in stretches)
        sources = _Sources(db, chunks)
        for turn in _turns(chunks):
            for chunk in turn:
                sources.make_way_for(chunk)
            additions = _put_segments(db, turn)
            _put_text(db, additions)
            add_extents(db, part, _put_series(db, additions, pending))
        sources.write()


def _turns(chunks: Sequence[Chunk]) -> Iterator[list[Chunk]]:
    """Consecutive chunks of different sources, whose rows can share statements."""
    turn: dict[int, Chunk] = {}
    for chunk in chunks:
        if chunk.source.id in turn:
            yield list(turn.values())
            turn = {}
        turn[chunk.source.id] = chunk
    yield list(turn.values())


def erase(
    db: sqlite3.Connection, source: int, segments: Collection[SegmentId] | None = None
) -> None:
    """Remove what a source gave, or only some of its segments. Its cursor stays."""
    if segments is None:
        db.execute("DELETE FROM segments WHERE source = ?", [source])
    else:
        db.executemany(
            "DELETE FROM segments WHERE source = ? AND start = ? AND lane = ?", list(segments)
        )
    db.execute(f"UPDATE sources SET epoch = epoch + 1, revision = {_NOW} WHERE id = ?", [source])


def _withdraw_provisional(db: sqlite3.Connection, source: int) -> None:
    db.execute("DELETE FROM segments WHERE source = ? AND settled_header IS NULL", [source])
    db.execute(
        f"UPDATE segments SET header = settled_header, text_revision = {_NOW} WHERE source = ?",
        [source],
    )
    extents = (
        f"FROM extents WHERE provisional AND series IN (SELECT id FROM series WHERE {_OF_SOURCE})"
    )
    db.execute(
        f"UPDATE series SET generation = generation + 1 WHERE id IN (SELECT series {extents})",
        [source],
    )
    db.execute(f"DELETE {extents}", [source])
    for table in ("marks", "settings", "lines"):
        db.execute(f"DELETE FROM {table} WHERE provisional AND {_OF_SOURCE}", [source])
    db.execute("UPDATE sources SET epoch = epoch + 1 WHERE id = ?", [source])


class _Sources:
    """The sources' rows. They are written last and together, since a round may bring thousands."""

    def __init__(self, db: sqlite3.Connection, chunks: Sequence[Chunk]) -> None:
        self._db = db
        self._latest = {chunk.source.id: chunk.source for chunk in chunks}
        listed = _listed(self._latest)
        rows = db.execute(f"SELECT id, record FROM sources WHERE provisional AND id IN {listed}")
        # Where the cursor stands in each source whose last line is provisional.
        self._provisional = {
            id_: msgspec.msgpack.decode(record, type=Source).cursor.offset for id_, record in rows
        }

    def make_way_for(self, chunk: Chunk) -> None:
        """Remove what a chunk takes the place of."""
        id_, offset = chunk.source.id, chunk.source.cursor.offset
        if chunk.restart:
            erase(self._db, id_)
        # A file that only changed its state, such as by being deleted, keeps its last line.
        elif id_ in self._provisional and (
            self._provisional[id_] != offset or chunk.segments or chunk.provisional
        ):
            _withdraw_provisional(self._db, id_)
            del self._provisional[id_]
        if chunk.provisional or id_ in self._provisional:
            self._provisional[id_] = offset

    def write(self) -> None:
        (revision,) = self._db.execute("SELECT value FROM revision").fetchone()
        insert(
            self._db,
            "INSERT INTO sources (id, record, revision, provisional)",
            [
                (id_, _encode(source), revision, id_ in self._provisional)
                for id_, source in self._latest.items()
            ],
            _updating("id", "record", "revision", "provisional"),
        )


def _updating(key: str, *columns: str) -> str:
    changes = ", ".join(f"{column} = excluded.{column}" for column in columns)
    return f"ON CONFLICT ({key}) DO UPDATE SET {changes}"


class _Addition(msgspec.Struct, frozen=True, eq=False):
    """What a chunk adds to one segment."""

    key: int  # of the segment's row
    segment: SegmentChunk
    source: Source
    provisional: int  # 0 or 1: SQLite's module takes several times as long over a bool


def _put_segments(db: sqlite3.Connection, chunks: Sequence[Chunk]) -> list[_Addition]:
    (revision,) = db.execute("SELECT value FROM revision").fetchone()
    added = [(chunk, segment) for chunk in chunks for segment in chunk.segments]
    places = [(chunk.source.id, s.header.lane, s.header.start) for chunk, s in added]
    rows = []
    for place, (chunk, segment) in zip(places, added, strict=True):
        header = _encode(segment.header)
        settled = None if chunk.provisional else header
        has_text = segment.marks or segment.lines or segment.dropped_lines
        rows.append((*place, header, settled, revision, revision if has_text else 0))
    columns = "source, lane, start, header, settled_header, revision, text_revision"
    insert(
        db,
        f"INSERT INTO segments ({columns})",
        rows,
        _updating("source, lane, start", "header", "revision")
        + ", settled_header = coalesce(excluded.settled_header, settled_header)"
        + ", text_revision = max(excluded.text_revision, text_revision)",
    )
    listed = _listed({source for source, _, _ in places})
    query = (
        f"SELECT source, lane, start, id FROM segments WHERE revision = ? AND source IN {listed}"
    )
    keys = {row[:3]: row[3] for row in db.execute(query, [revision])}
    return [
        _Addition(keys[place], segment, chunk.source, int(chunk.provisional))
        for place, (chunk, segment) in zip(places, added, strict=True)
    ]


def _put_text(db: sqlite3.Connection, additions: Sequence[_Addition]) -> None:
    settings, marks, lines, dropped = list[Row](), list[Row](), list[Row](), list[Row]()
    for addition in additions:
        key, segment, provisional = addition.key, addition.segment, addition.provisional
        settings += [
            (key, m.key, provisional, m.text) for m in segment.marks if m.kind == "setting"
        ]
        marks += [
            (key, m.position, m.kind, m.step, m.time, m.key, m.text, m.seconds, provisional)
            for m in segment.marks
            if m.kind != "setting"
        ]
        lines += [
            (key, line.position, provisional, line.number, line.text, line.time)
            for line in segment.lines
        ]
        if not provisional:
            dropped += [(key, position) for position in segment.dropped_lines]
    insert(db, "INSERT OR REPLACE INTO settings", settings)
    columns = "segment, position, kind, step, time, key, text, seconds, provisional"
    insert(db, f"INSERT INTO marks ({columns})", marks)
    insert(db, "INSERT OR REPLACE INTO lines", lines)
    if dropped:
        db.executemany("DELETE FROM lines WHERE segment = ? AND position = ?", dropped)


def _put_series(
    db: sqlite3.Connection, additions: Sequence[_Addition], stretches: Iterator[tuple[Stretch, int]]
) -> list[Placed]:
    """`stretches` has one for each column that holds points, with its row in the part."""
    columns = [
        (addition, column, size)
        for addition in additions
        for column in addition.segment.columns
        if (size := len(column.curve))
    ]
    if not columns:
        return []
    insert(
        db,
        "INSERT INTO series (segment, name, metric, scale, rank, size, written)",
        [(a.key, c.name, c.metric, c.scale, c.rank, n, a.source.modified) for a, c, n in columns],
        _updating("segment, name", "metric", "scale", "rank", "written")
        + ", size = size + excluded.size",
    )
    listed = _listed({addition.key for addition, _, _ in columns})
    query = f"SELECT segment, name, id, size FROM series WHERE segment IN {listed}"
    ends = {row[:2]: row[2:] for row in db.execute(query)}
    starts = []
    for addition, column, size in reversed(columns):  # one name may come in several columns
        series, end = ends[addition.key, column.name]
        ends[addition.key, column.name] = (series, end - size)
        starts.append((series, end - size, addition.provisional))
    return [
        Placed(series, first, *next(stretches), bool(provisional))
        for series, first, provisional in reversed(starts)
    ]


def _listed(ids: Collection[int]) -> str:
    return f"({', '.join(map(str, ids))})"
