"""MLflow's mlflow.db: a SQLite database of many runs, which is only ever opened to be read.

A point's position is the number of its row in the `metrics` table, and each run is a lane.
"""

from __future__ import annotations

import shutil
import sqlite3
import sys
from collections import defaultdict
from collections.abc import Iterator
from contextlib import ExitStack, closing, contextmanager
from pathlib import Path
from tempfile import TemporaryDirectory

import msgspec
import numpy as np

from domain.curves import Curve
from domain.errors import LogError
from domain.logs import CLEAN_EXIT, Mark
from ingest.formats.base import Context, Format, NewRows, Parsed, Rewritten
from ingest.formats.cells import epoch_seconds
from ingest.formats.datasets import NotALog
from ingest.formats.frameworks import framework_of
from ingest.formats.segments import Batch, Lane, Segmenter
from ingest.formats.settings import setting_marks
from ingest.formats.state import restore, stored
from ingest.formats.tables import label

MAGIC = b"SQLite format 3\0"
# At once, so that the job's own writes wait for a few hundredths of a second at most.
MAX_ROWS = 30_000
_BUSY_SECONDS = 5
_EXIT_STATUS = {"FAILED": "1", "KILLED": "130"}
_POINT = "rowid, run_uuid, key, iif(is_nan, NULL, value), timestamp, step"

Point = tuple[int, str, str, float | None, float, int]


class _Run(msgspec.Struct, omit_defaults=True):
    """A row of the `runs` table, as far as it is of use."""

    name: str = ""
    status: str = "RUNNING"
    ended: float | None = None  # milliseconds since 1970
    parameters: int = 0  # how many it has


class _State(msgspec.Struct, omit_defaults=True):
    lanes: dict[str, Lane] = {}
    runs: dict[str, _Run] = {}  # as last told
    last: Point | None = None
    frameworks: dict[str, str] = {}


class _News(msgspec.Struct):
    points: list[Point]
    runs: dict[str, _Run]  # those that have changed
    parameters: dict[str, dict[str, str]]


def _recognise(head: bytes, context: Context) -> bool | None:
    return head.startswith(MAGIC) or (None if MAGIC.startswith(head) else False)


@contextmanager
def _opened(path: Path) -> Iterator[sqlite3.Connection]:
    """A connection that changes no file and makes none.

    `mode=ro` is not enough for that where the database has a write-ahead log.
    """
    path = path.resolve()
    log, index = Path(f"{path}-wal"), Path(f"{path}-shm")
    with path.open("rb") as file:
        has_log = file.read(20)[18:19] == b"\2"
    with ExitStack() as stack:
        options = "mode=ro"
        if has_log and not log.exists():
            options += "&immutable=1"  # nobody has it open
        elif has_log and index.exists():
            options += "&readonly_shm=1"
        elif has_log:  # copied without the log's index, which SQLite would make anew
            scratch = Path(stack.enter_context(TemporaryDirectory(prefix="runsitter-")))
            shutil.copyfile(log, scratch / log.name)
            path = Path(shutil.copyfile(path, scratch / path.name))
        db = sqlite3.connect(f"{path.as_uri()}?{options}", _BUSY_SECONDS, uri=True)
        stack.enter_context(closing(db))
        db.text_factory = lambda raw: raw.decode(errors="replace")
        db.execute("PRAGMA trusted_schema = OFF")
        db.execute("BEGIN")
        yield db


def _new_rows(path: str, state: bytes) -> NewRows:
    try:
        with _opened(Path(path)) as db:
            return _query(db, restore(state, _State))
    except sqlite3.OperationalError as error:  # locked, or its writer died in a transaction
        if "no such" in str(error):
            raise NotALog(f"it is an MLflow database of an unknown layout ({error})") from None
        raise OSError(str(error)) from None
    except sqlite3.DatabaseError as error:
        raise LogError(f"it is a damaged or cut SQLite database: {error}") from None


def _query(db: sqlite3.Connection, state: _State) -> NewRows:
    tables = {name for (name,) in db.execute("SELECT name FROM sqlite_master WHERE type = 'table'")}
    if not {"runs", "metrics", "params"} <= tables:
        raise NotALog("it is a SQLite database, but not MLflow's")
    after = state.last[0] if state.last else 0
    known = db.execute(f"SELECT {_POINT} FROM metrics WHERE rowid = ?", [after]).fetchone()
    if known != state.last:
        raise Rewritten
    query = f"SELECT {_POINT} FROM metrics WHERE rowid > ? ORDER BY rowid LIMIT ?"
    points = db.execute(query, [after, MAX_ROWS]).fetchall()
    (rows,) = db.execute("SELECT max(rowid) FROM metrics").fetchone()
    share = points[-1][0] / rows if points else 1.0
    runs = dict(_changed_runs(db, state, {point[1] for point in points}, at_end=share == 1))
    parameters = {
        run: dict(db.execute("SELECT key, value FROM params WHERE run_uuid = ?", [run]))
        for run, now in runs.items()
        if now.parameters != state.runs.get(run, _Run()).parameters
    }
    return NewRows(msgspec.msgpack.encode(_News(points, runs, parameters)), share)


def _changed_runs(
    db: sqlite3.Connection, state: _State, logging: set[str], *, at_end: bool
) -> Iterator[tuple[str, _Run]]:
    """A run counts from its first point, unless it is deleted, and ends after its last."""
    counts = dict(db.execute("SELECT run_uuid, count(*) FROM params GROUP BY run_uuid"))
    query = "SELECT run_uuid, name, status, end_time FROM runs WHERE lifecycle_stage = 'active'"
    for run, name, status, ended in db.execute(query):
        if run not in logging and run not in state.runs:
            continue
        now = _Run(name=name or "", parameters=counts.get(run, 0))
        if at_end:
            now.status, now.ended = status, ended
        elif run in state.runs:
            now.status, now.ended = state.runs[run].status, state.runs[run].ended
        if now != state.runs.get(run):
            yield run, now


def _curve(points: list[Point]) -> Curve:
    positions, _, _, values, times, steps = zip(*points, strict=True)
    numbers = np.array(values, np.float64)  # NULL, which stands for NaN here, becomes NaN
    numbers[np.abs(numbers) == sys.float_info.max] *= np.inf  # as MLflow stores infinity
    return Curve.of(steps, numbers, epoch_seconds(np.array(times, np.float64)), positions)


class _Parser:
    def __init__(self, state: bytes, context: Context) -> None:
        self._state = restore(state, _State)
        # A config file beside the database describes none of its runs.
        self._context = Context(context.path, context.options)

    def state(self) -> bytes:
        return stored(self._state)

    def feed(self, data: bytes, position: int, last: bool) -> Parsed:
        try:
            news = msgspec.msgpack.decode(data, type=_News)
        except msgspec.ValidationError as error:
            raise LogError(f"a row is not as MLflow writes it: {error}") from None
        state = self._state
        points = defaultdict[str, defaultdict[str, list[Point]]](lambda: defaultdict(list))
        for point in news.points:
            points[point[1]][label(point[2])].append(point)
        state.last = news.points[-1] if news.points else state.last
        chunks = []
        for run in dict.fromkeys([*points, *news.runs]):
            if run not in news.runs and run not in state.runs:
                continue  # it was deleted before it was first read
            batch = Batch({name: _curve(found) for name, found in points[run].items()})
            if run in news.runs:
                batch.marks = self._marks(run, news, batch)
                state.runs[run] = news.runs[run]
            if framework := state.frameworks.get(run) or framework_of(batch.curves, {}):
                state.frameworks[run] = framework
            facts = {"run_id": run, "run_name": label(state.runs[run].name)}
            chunks += Segmenter(state.lanes, self._context, framework, facts=facts).cut(batch, run)
        return Parsed(len(data), chunks)

    def _marks(self, run: str, news: _News, batch: Batch) -> list[Mark]:
        """What has changed in a run's row: its parameters, its name and its end."""
        now, before = news.runs[run], self._state.runs.get(run, _Run())
        lane = self._state.lanes.get(run)
        start = lane.start if lane else batch.first_position() or 0
        marks = setting_marks(news.parameters.get(run, {}), start)
        if lane and now.name != before.name:
            marks.append(Mark(start, "fact", key="run_name", text=label(now.name)))
        if (now.status, now.ended) != (before.status, before.ended):
            end = self._state.last[0] if self._state.last else start
            time = now.ended and now.ended / 1000
            if now.status == "FINISHED":
                marks.append(Mark(end, "finish", time=time, key=CLEAN_EXIT))
            elif now.status in _EXIT_STATUS:
                marks.append(Mark(end, "exit", time=time, text=_EXIT_STATUS[now.status]))
        return marks


MLFLOW_DB = Format(
    "mlflow-db", "MLflow's mlflow.db", "database", _recognise, _Parser, new_rows=_new_rows
)
