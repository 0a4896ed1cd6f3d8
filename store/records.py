"""The edit log, and the run records that the monitor leaves for every reader."""

from __future__ import annotations

from collections.abc import Collection, Sequence
from dataclasses import replace

import msgspec
from msgspec import Struct

from domain.edits import Edit
from domain.options import RunOptions
from domain.runs import Run
from domain.segments import Layout
from store.catalog import Catalog

_encode = msgspec.msgpack.encode
_decode = msgspec.msgpack.decode  # a `Decoder` would study its type on import, before any reading


def append_edits(catalog: Catalog, edits: Sequence[Edit]) -> list[Edit]:
    with catalog.writing() as db:
        ids = [
            db.execute("INSERT INTO edits (record) VALUES (?)", [_encode(edit)]).lastrowid
            for edit in edits
        ]
    return [replace(edit, id=id_ or 0) for edit, id_ in zip(edits, ids, strict=True)]


def edits_after(catalog: Catalog, last: int) -> list[Edit]:
    rows = catalog.rows("SELECT id, record FROM edits WHERE id > ? ORDER BY id", [last])
    return [replace(_decode(record, type=Edit), id=id_) for id_, record in rows]


class StoredRun(Struct, frozen=True):
    run: Run
    layout: Layout
    options: RunOptions


def _plain(value: object) -> object:
    """NumPy's scalars, which analysis may leave in a record."""
    if hasattr(value, "item"):
        return value.item()
    raise NotImplementedError(type(value))


def put_runs(
    catalog: Catalog, runs: Sequence[StoredRun], removed: Collection[str]
) -> dict[bytes, StoredRun]:
    """Returns the runs by their stored bytes."""
    records = {_encode(item, enc_hook=_plain): item for item in runs}
    with catalog.writing() as db:
        db.executemany("DELETE FROM runs WHERE name = ?", [(name,) for name in removed])
        rows = [(item.run.name, record) for record, item in records.items()]
        db.executemany(
            "INSERT OR REPLACE INTO runs VALUES (?, (SELECT value FROM revision), ?)", rows
        )
    return records


class RunShelf:
    """The stored runs by name, kept up to date by reading only those that changed."""

    def __init__(self, catalog: Catalog) -> None:
        self.runs: dict[str, StoredRun] = {}
        self._catalog = catalog
        self._revision = 0
        self._written: dict[bytes, StoredRun] = {}  # by this shelf, so they need no decoding

    def put(self, runs: Sequence[StoredRun], removed: Collection[str]) -> None:
        """They show after the next refresh."""
        self._written = put_runs(self._catalog, runs, removed)

    def refresh(self) -> bool:
        """Catch up, and say whether any run came, went or was regrouped."""
        with self._catalog.reading() as db:
            if (revision := self._catalog.revision()) == self._revision:
                return False
            rows = db.execute(
                "SELECT name, record FROM runs WHERE revision > ?", [self._revision]
            ).fetchall()
            names = self.runs.keys() | {name for name, _ in rows}
            if removed := db.execute("SELECT count(*) FROM runs").fetchone()[0] != len(names):
                self.runs = {
                    name: self.runs[name]
                    for (name,) in db.execute("SELECT name FROM runs")
                    if name in self.runs
                }
        new = {
            name: self._written.get(record) or _decode(record, type=StoredRun)
            for name, record in rows
        }
        regrouped = removed or any(
            name not in self.runs or self.runs[name].layout != item.layout
            for name, item in new.items()
        )
        self.runs, self._revision = self.runs | new, revision
        return regrouped
