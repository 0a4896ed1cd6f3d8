"""Extents: the catalog's rows that place each stretch of a series in a part."""

from __future__ import annotations

import sqlite3
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager

import numpy as np
from msgspec import Struct

from domain.curves import Curve
from domain.errors import StoreError
from domain.outline import BUCKET, Outline
from store.catalog import Catalog, insert
from store.parts import GROUP_ROWS, DamagedPart, Encoded, Parts, Stretch

# Of a stored outline: 0.2 bytes a point, and a chart decodes at most this many points a pixel.
BUCKET_POINTS = 512


class Extent(Struct, frozen=True, gc=False):
    id: int
    series: int
    first: int  # orders the extents of a series; it is no index, since removed points leave holes
    size: int
    part: int
    row: int
    top_step: int  # the highest, as stored


EXTENT_COLUMNS = "e.id, e.series, e.first, e.count, e.part, e.row, e.top_step"
SOUND_EXTENTS = "extents e JOIN parts p ON p.id = e.part AND p.damage IS NULL"


class Placed(Struct, eq=False):
    """A stretch, where it goes in its series, and where it lies in its part."""

    series: int
    first: int
    stretch: Stretch
    row: int
    provisional: bool = False


def last_part(catalog: Catalog) -> int:
    """The highest id that the catalog has given to a part."""
    rows = catalog.rows("SELECT seq FROM sqlite_sequence WHERE name = 'parts'")
    return int(rows[0][0]) if rows else 0


@contextmanager
def new_part(
    catalog: Catalog, parts: Parts, stretches: Sequence[Stretch], encoded: Encoded | None = None
) -> Iterator[tuple[sqlite3.Connection, int]]:
    """Write a part, and open the transaction that lists it. With no stretches, none is written.

    Only the holder of the lock writes parts, so the id stays free until it commits.
    """
    if not stretches:
        with catalog.writing() as db:
            yield db, 0
        return
    part = last_part(catalog) + 1
    while parts.path(part).exists():  # a newer catalog's, or a killed monitor's
        part += 1
    checksum = parts.write(part, stretches, encoded)
    rows = sum(len(stretch.curve) for stretch in stretches)
    try:
        with catalog.writing() as db:
            db.execute(
                "INSERT INTO parts (id, rows, checksum) VALUES (?, ?, ?)", [part, rows, checksum]
            )
            yield db, part
    except StoreError:
        if last_part(catalog) < part:  # or each try on a full disk would leave a file
            parts.discard(part)
        raise


def add_extents(db: sqlite3.Connection, part: int, placed: Sequence[Placed]) -> None:
    rows = []
    for item in placed:
        curve, size, done = item.stretch.curve, len(item.stretch.curve), 0
        while done < size:
            first, row = item.first + done, item.row + done
            count = min(size - done, GROUP_ROWS - row % GROUP_ROWS)
            piece = curve if count == size else curve[done : done + count]
            outline = _outline(piece).rows.tobytes() if count >= BUCKET_POINTS else None
            top = int(piece.steps[piece.steps.argmax()])  # `max` takes longer over a few
            rows.append((item.series, first, count, part, row, top, int(item.provisional), outline))
            done += count
    columns = "series, first, count, part, row, top_step, provisional, outline"
    insert(db, f"INSERT INTO extents ({columns})", rows)


def _outline(curve: Curve) -> Outline:
    return Outline.of(curve.steps, curve.values, curve.times, BUCKET_POINTS)


def mark_damaged(catalog: Catalog, part: int, damage: str | None) -> None:
    """Leave a part's points out of every read, or with None take them in again.

    Any process may do this.
    """
    with catalog.writing() as db:
        db.execute("UPDATE parts SET damage = ? WHERE id = ?", [damage, part])
        affected = "SELECT series FROM extents WHERE part = ?"
        db.execute(
            f"UPDATE series SET generation = generation + 1 WHERE id IN ({affected})", [part]
        )
        db.execute(
            "UPDATE sources SET epoch = epoch + 1, revision = (SELECT value FROM revision) WHERE"
            " id IN (SELECT g.source FROM segments g JOIN series s ON s.segment = g.id WHERE s.id"
            f" IN ({affected}))",
            [part],
        )


class Outdated(DamagedPart):
    """Points that a snapshot counted on are no longer there. A new snapshot does without them."""


class ExtentReader:
    """Reads extents, also after compaction has moved them."""

    def __init__(self, catalog: Catalog, parts: Parts, before_read: Callable[[], None]) -> None:
        self._catalog, self._parts, self.before_read = catalog, parts, before_read

    def points(self, extent: Extent, start: int, stop: int) -> Curve:
        self.before_read()
        try:
            return self._parts.read(extent.part, extent.row + start, stop - start)
        except DamagedPart as error:
            low, high = extent.first + start, extent.first + stop
            query = (
                f"SELECT {EXTENT_COLUMNS} FROM {SOUND_EXTENTS} WHERE e.series = ? AND e.first < ?"
                " AND e.first + e.count > ?"
            )
            moved = [
                Extent(*row)
                for row in self._catalog.rows(
                    query + " ORDER BY e.first", [extent.series, high, low]
                )
            ]
            if extent in moved:
                mark_damaged(self._catalog, extent.part, str(error))
            elif sum(min(high, e.first + e.size) - max(low, e.first) for e in moved) == high - low:
                return Curve.join(
                    [
                        self.points(e, max(0, low - e.first), min(e.size, high - e.first))
                        for e in moved
                    ]
                )
            raise Outdated(
                f"The points in {self._parts.path(extent.part)} are lost: {error}. The rest can be"
                " read."
            ) from error

    def outline(self, pieces: Sequence[tuple[Extent, int, int]]) -> Outline:
        """Consecutive slices of extents in fine buckets, from stored outlines where possible."""
        first, last = pieces[0][0], pieces[-1][0]
        query = (
            "SELECT id, outline FROM extents WHERE series = ? AND first BETWEEN ? AND ? AND outline"
            " IS NOT NULL"
        )
        stored = dict(self._catalog.rows(query, [first.series, first.first, last.first]))
        found: list[Outline] = []
        loose: list[Curve] = []
        for extent, start, stop in pieces:
            low = -(-start // BUCKET_POINTS) * BUCKET_POINTS
            high = stop if stop == extent.size else stop // BUCKET_POINTS * BUCKET_POINTS
            if extent.id not in stored or low >= high:
                loose.append(self.points(extent, start, stop))
                continue
            if start < low:
                loose.append(self.points(extent, start, low))
            if loose:
                found.append(_outline(Curve.join(loose)))
            found.append(
                Outline(
                    np.frombuffer(stored[extent.id], BUCKET)[
                        low // BUCKET_POINTS : -(-high // BUCKET_POINTS)
                    ]
                )
            )
            loose = [self.points(extent, high, stop)] if high < stop else []
        return Outline.join([*found, _outline(Curve.join(loose))])
