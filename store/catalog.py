"""The SQLite catalog: its schema, its version and short transactions on it."""

from __future__ import annotations

import os
import sqlite3
import threading
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from itertools import chain
from pathlib import Path
from typing import Any

from domain.errors import StoreError

# Format 2 has the tables of format 1, and records of kinds that its readers cannot decode.
FORMAT_VERSION = 2
CATALOG = "catalog.sqlite"
RESTORE = "`runsitter restore` puts back the newest copy in backups/"
BUSY_SECONDS = 60
# Few sizes, so that each stays compiled. An old SQLite takes 999 values in a statement.
_ROWS_A_STATEMENT = (100, 10, 1)

# Records are MessagePack maps of the domain's dataclasses, so a field with a default can be added
# without a new version. Ids are never used twice, which lets readers follow the catalog by the
# highest id that they have seen.
SCHEMA = """
CREATE TABLE revision (value INTEGER NOT NULL);
INSERT INTO revision VALUES (0);
CREATE TABLE state (key TEXT PRIMARY KEY, value BLOB NOT NULL);
CREATE TABLE edits (id INTEGER PRIMARY KEY AUTOINCREMENT, record BLOB NOT NULL);
CREATE TABLE sources (
    id INTEGER PRIMARY KEY, record BLOB NOT NULL, revision INTEGER NOT NULL,
    epoch INTEGER NOT NULL DEFAULT 0,  -- rises when rows of this source are removed
    provisional INTEGER NOT NULL DEFAULT 0);
CREATE INDEX sources_revision ON sources (revision);
CREATE TABLE segments (
    id INTEGER PRIMARY KEY AUTOINCREMENT, source INTEGER NOT NULL, lane TEXT NOT NULL,
    start INTEGER NOT NULL, header BLOB NOT NULL,
    settled_header BLOB,  -- as it stood before the provisional line; NULL if that line began it
    revision INTEGER NOT NULL, text_revision INTEGER NOT NULL DEFAULT 0,
    UNIQUE (source, lane, start));
CREATE INDEX segments_revision ON segments (revision);
CREATE TABLE series (
    id INTEGER PRIMARY KEY AUTOINCREMENT,
    segment INTEGER NOT NULL REFERENCES segments ON DELETE CASCADE,
    name TEXT NOT NULL, metric TEXT, scale REAL NOT NULL, rank INTEGER NOT NULL,
    size INTEGER NOT NULL DEFAULT 0,  -- points ever appended
    generation INTEGER NOT NULL DEFAULT 0,  -- rises when points are removed
    written REAL, UNIQUE (segment, name));
CREATE TABLE parts (
    id INTEGER PRIMARY KEY AUTOINCREMENT, rows INTEGER NOT NULL, checksum INTEGER NOT NULL,
    retired REAL, damage TEXT);
CREATE TABLE extents (  -- consecutive points of one series, within one row group of a part
    id INTEGER PRIMARY KEY AUTOINCREMENT,
    series INTEGER NOT NULL REFERENCES series ON DELETE CASCADE,
    first INTEGER NOT NULL, count INTEGER NOT NULL, part INTEGER NOT NULL, row INTEGER NOT NULL,
    top_step INTEGER NOT NULL, provisional INTEGER NOT NULL, outline BLOB);
CREATE INDEX extents_series ON extents (series, first);
CREATE INDEX extents_part ON extents (part);
CREATE TABLE marks (
    id INTEGER PRIMARY KEY AUTOINCREMENT,
    segment INTEGER NOT NULL REFERENCES segments ON DELETE CASCADE,
    position INTEGER NOT NULL, kind TEXT NOT NULL, step INTEGER, time REAL, key TEXT NOT NULL,
    text TEXT NOT NULL, seconds REAL, provisional INTEGER NOT NULL);
CREATE INDEX marks_segment ON marks (segment);
CREATE TABLE settings (
    segment INTEGER NOT NULL REFERENCES segments ON DELETE CASCADE, key TEXT NOT NULL,
    provisional INTEGER NOT NULL, text TEXT NOT NULL,
    PRIMARY KEY (segment, key, provisional)) WITHOUT ROWID;
CREATE TABLE lines (
    segment INTEGER NOT NULL REFERENCES segments ON DELETE CASCADE, position INTEGER NOT NULL,
    provisional INTEGER NOT NULL, number INTEGER NOT NULL, text TEXT NOT NULL, time REAL,
    PRIMARY KEY (segment, position, provisional)) WITHOUT ROWID;
CREATE INDEX marks_gaps ON marks (segment) WHERE kind = 'gap';
CREATE TABLE runs (name TEXT PRIMARY KEY, revision INTEGER NOT NULL, record BLOB NOT NULL);
CREATE INDEX runs_revision ON runs (revision, name)
"""


Row = Sequence[object]


def open_read_only(path: Path) -> sqlite3.Connection:
    return sqlite3.connect(f"{path.absolute().as_uri()}?mode=ro", uri=True)


def insert(db: sqlite3.Connection, head: str, rows: Sequence[Row], tail: str = "") -> None:
    """Run `head VALUES (...) tail` for some rows, many to a statement.

    Each statement lets go of the interpreter, and getting it back from a busy thread is slow.
    """
    done = 0
    for count in _ROWS_A_STATEMENT:
        if whole := (len(rows) - done) // count:
            places = ", ".join([f"({', '.join('?' * len(rows[0]))})"] * count)
            starts = range(done, done := done + whole * count, count)
            batches = ([*chain.from_iterable(rows[at : at + count])] for at in starts)
            db.executemany(f"{head} VALUES {places} {tail}", batches)


def daily_copies(folder: Path) -> list[Path]:
    """Oldest first, by their age on the disk, since a clock that jumped leaves a date far ahead."""
    copies = (folder / "backups").glob("catalog-*.sqlite")
    return sorted(copies, key=lambda path: path.stat().st_mtime_ns)


class Catalog:
    """One connection, shared by threads.

    It uses the rollback journal, since WAL does not work across NFS clients.
    """

    def __init__(self, folder: Path, *, durable: bool = True) -> None:
        self.folder = folder
        self.durable = durable  # False for a store that is thrown away
        self._lock = threading.RLock()
        with self._explained():
            if not self.path.exists():
                self._make_folder()
            self._db = self._connect()
            self._check_version()
            self._db.execute("PRAGMA foreign_keys = ON")
            self._db.execute(f"PRAGMA synchronous = {'FULL' if durable else 'OFF'}")
            if self._version() == 0:
                self._create()
            elif self._version() < FORMAT_VERSION:
                self._upgrade()

    def _connect(self) -> sqlite3.Connection:
        return sqlite3.connect(
            self.path, BUSY_SECONDS, isolation_level=None, check_same_thread=False
        )

    def reconnect(self) -> None:
        """For a forked process, which may neither use nor close its parent's connection."""
        self._inherited, self._db = self._db, self._connect()

    @property
    def path(self) -> Path:
        return self.folder / CATALOG

    def _make_folder(self) -> None:
        if self.folder.exists() and not self.folder.is_dir():
            raise StoreError(
                f"{self.folder} is a file, and a store is a folder. Name another with --store."
            )
        self._refuse_to_start_over()
        self.folder.mkdir(parents=True, exist_ok=True)
        if not any(self.folder.iterdir()):
            self.folder.chmod(0o700)

    def _refuse_to_start_over(self) -> None:
        """A store with no catalog is new only if it holds nothing else."""
        if any((self.folder / "parts").glob("*.parquet")) or daily_copies(self.folder):
            raise StoreError(
                f"The store {self.folder} has lost its catalog: {CATALOG} is missing or empty. "
                f"Nothing was changed. {RESTORE}."
            )

    def _version(self) -> int:
        return int(self._db.execute("PRAGMA user_version").fetchone()[0])

    def _check_version(self) -> None:
        if (version := self._version()) > FORMAT_VERSION:
            raise StoreError(
                f"The store {self.folder} was written by a newer runsitter (format {version}; this"
                f" one reads up to {FORMAT_VERSION}). Upgrade runsitter, or name another store with"
                " --store."
            )

    def _upgrade(self) -> None:
        """Keep a copy that the older release opens. A read-only store is read as it is."""
        with suppress(StoreError, OSError):
            (self.folder / "backups").mkdir(mode=0o700, exist_ok=True)
            self.copy_to(self.folder / "backups" / f"catalog-format-{self._version()}.sqlite")
        with suppress(sqlite3.OperationalError):
            self._db.execute(f"PRAGMA user_version = {FORMAT_VERSION}")

    def _create(self) -> None:
        with self._transaction("IMMEDIATE") as db:
            if self._version() == 0:  # another process may have been first
                self._refuse_to_start_over()
                for statement in SCHEMA.split(";\n"):
                    db.execute(statement)
                db.execute(f"PRAGMA user_version = {FORMAT_VERSION}")
        self.path.chmod(0o600)

    @contextmanager
    def _explained(self) -> Iterator[None]:
        try:
            yield
        except (sqlite3.IntegrityError, sqlite3.ProgrammingError):
            raise
        except (sqlite3.OperationalError, OSError) as error:
            raise StoreError(f"Cannot use the store {self.folder}: {error}") from error
        except sqlite3.DatabaseError as error:
            raise StoreError(f"The catalog {self.path} is damaged ({error}). {RESTORE}.") from error

    @contextmanager
    def _transaction(self, mode: str) -> Iterator[sqlite3.Connection]:
        with self._lock, self._explained():
            if self._db.in_transaction:
                yield self._db
                return
            self._db.execute(f"BEGIN {mode}")
            try:
                yield self._db
                self._db.execute("COMMIT")
            finally:
                self._db.rollback()

    @contextmanager
    def reading(self) -> Iterator[sqlite3.Connection]:
        """A consistent view. It holds up writers, so keep it short."""
        with self._transaction("DEFERRED") as db:
            yield db

    @contextmanager
    def writing(self) -> Iterator[sqlite3.Connection]:
        """All or nothing, under a new revision."""
        with self._transaction("IMMEDIATE") as db:
            db.execute("UPDATE revision SET value = value + 1")
            yield db

    def rows(self, query: str, parameters: Sequence[object] = ()) -> list[Any]:
        with self._lock, self._explained():
            return self._db.execute(query, parameters).fetchall()

    def revision(self) -> int:
        return int(self.rows("SELECT value FROM revision")[0][0])

    def state(self, key: str) -> bytes | None:
        return next(
            (value for (value,) in self.rows("SELECT value FROM state WHERE key = ?", [key])), None
        )

    def set_state(self, key: str, value: bytes) -> None:
        with self.writing() as db:
            db.execute("INSERT OR REPLACE INTO state VALUES (?, ?)", [key, value])

    def copy_to(self, path: Path) -> None:
        """A consistent copy, which appears whole or not at all."""
        draft = path.with_suffix(f".{os.getpid()}.draft")
        with self._lock, self._explained():
            draft.unlink(missing_ok=True)
            try:
                self._db.execute("VACUUM INTO ?", [str(draft)])
                draft.chmod(0o600)
                draft.replace(path)
            finally:
                draft.unlink(missing_ok=True)

    def close(self) -> None:
        with self._lock:
            self._db.close()
