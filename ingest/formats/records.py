"""Turns records with named fields, as JSON and W&B files hold them, into a table and marks."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from functools import lru_cache
from itertools import chain
from typing import Any

import numpy as np
from msgspec import Struct

from domain.logs import Line, Mark, MarkKind
from domain.secrets import mask_line
from ingest.formats import cells
from ingest.formats.columns import is_long, is_loss, looks_like_log, role
from ingest.formats.names import words
from ingest.formats.settings import MAX_DEPTH, setting_marks
from ingest.formats.tables import Cells, Table, label

Record = dict[str, Any]

_PROSE = 80  # characters: longer than any label
# Add nothing to a name.
_WRAPPERS = frozenset({"metrics", "data", "logs", "log", "values", "scalars", "stats", "payload"})
_CONFIGS = ("config", "args", "hparams", "hyperparameters", "cfg")
_KIND_KEYS = ("event", "type", "mode", "split", "phase", "kind", "stage")
_PATH_KEYS = ("path", "checkpoint", "checkpoint_path", "ckpt", "dir")
# What a record announces, by the words under one of `_KIND_KEYS`. The first row that fits wins.
_ANNOUNCEMENTS: tuple[tuple[MarkKind, frozenset[str]], ...] = (
    ("resume", frozenset({"resume", "resumed", "restore", "restored", "loaded"})),
    ("save", frozenset({"checkpoint", "ckpt", "save", "saved"})),
    ("eval", frozenset({"val", "valid", "validation", "eval", "evaluation", "test"})),
    ("launch", frozenset({"config", "start", "started", "launch", "init", "begin"})),
    ("finish", frozenset({"finish", "finished", "done", "complete", "completed", "end"})),
)
# "train_end" is the run's end; "epoch_end" is not
_WHOLE_RUN = frozenset({"run", "train", "training", "job"})
# Hugging Face's closing summary has one key of each row. Any record may hold `train_runtime`.
_RUNTIME = ("train_runtime", "train/train_runtime")
_SUMMARY = ("train_loss", "total_flos", "train/train_loss", "train/total_flos")


def flat(record: Mapping[str, Any], prefix: str = "", depth: int = 0) -> Record:
    """A record with its nested fields named by their paths."""
    result: Record = {}
    for key, value in record.items():
        if not isinstance(value, dict):
            result[prefix + key] = value
        elif depth < MAX_DEPTH and (depth or key not in _CONFIGS):
            result |= flat(
                value, prefix if not depth and key in _WRAPPERS else f"{prefix}{key}/", depth + 1
            )
    return result


def is_log_record(record: Record, aliases: Mapping[str, str]) -> bool:
    record = flat(record)
    numeric = [
        key
        for key, value in record.items()
        if cells.number(value) is not None or role(key).kind == "name"
    ]
    prose = any(_is_prose(value) for value in record.values())
    return looks_like_log(numeric, aliases, prose)


def _is_prose(value: object) -> bool:
    if isinstance(value, list):
        # Token ids, or a conversation.
        return len(value) > _PROSE or any(isinstance(item, dict) for item in value)
    return isinstance(value, str) and len(value) > _PROSE and " " in value


class _Shape(Struct, frozen=True):
    """What a record's keys alone tell."""

    measures: bool  # it has a step or a loss
    special: bool  # it may be more than a row of numbers


@lru_cache(maxsize=4096)
def _shape(keys: tuple[str, ...]) -> _Shape:
    counted = any(role(key).kind in ("step", "epoch") or is_loss(key) for key in keys)
    measures = counted or is_long(keys)
    announces = not {*_CONFIGS, *_KIND_KEYS, *_RUNTIME, "log_history"}.isdisjoint(keys)
    return _Shape(measures=measures, special=announces or not measures)


@lru_cache(maxsize=1024)
def _announced(text: str) -> MarkKind | None:
    said = set(words(text))
    for kind, signs in _ANNOUNCEMENTS:
        if said & signs and (kind not in ("launch", "finish") or said <= signs | _WHOLE_RUN):
            return kind
    return None


def _kind(record: Record) -> MarkKind | None:
    if any(key in record for key in _RUNTIME) and any(key in record for key in _SUMMARY):
        return "finish"
    if any(isinstance(record.get(key), dict) for key in _CONFIGS):
        return "launch"
    said = (
        _announced(text)
        for key in _KIND_KEYS
        if isinstance(text := record.get(key), str) and len(text) < _PROSE
    )
    return next((kind for kind in said if kind), None)


class _Rows:
    def __init__(self) -> None:
        self.positions: list[int] = []
        self.marks: list[Mark] = []
        self.launches: list[int] = []
        self._shapes: defaultdict[tuple[str, ...], tuple[list[int], list[Any]]] = defaultdict(
            lambda: ([], [])
        )

    def add(self, position: int, record: Record) -> None:
        row = flat(record) if dict in map(type, record.values()) else record
        shape = _shape(keys := tuple(row))
        if shape.special or row is not record:
            keys = tuple(row := self._interpreted(position, record, row, shape))
        rows, values = self._shapes[keys]
        rows.append(len(self.positions))
        values.append(row.values())
        self.positions.append(position)

    def _interpreted(self, position: int, record: Record, row: Record, shape: _Shape) -> Record:
        if "log_history" in record:
            return {}  # ms-swift ends by repeating everything
        kind = _kind(record)
        has_loss = any(is_loss(key) and value is not None for key, value in row.items())
        if not has_loss and (kind == "launch" or (position == 0 and not shape.measures)):
            return self._launch(position, record, row)
        if kind == "eval":
            return {evaluated(key): value for key, value in row.items()}
        if kind in ("save", "resume", "finish"):
            path = next((value for key in _PATH_KEYS if isinstance(value := row.get(key), str)), "")
            self.marks.append(Mark(position, kind, text=label(mask_line(path))))
        return row

    def _launch(self, position: int, record: Record, row: Record) -> Record:
        """Take a record as a config, and return the cells that say when and whose it is."""
        configs = (record[key] for key in _CONFIGS if isinstance(record.get(key), dict))
        self.marks += [Mark(position, "launch"), *setting_marks(next(configs, record), position)]
        self.launches.append(position)
        return {key: row[key] for key in row if role(key).kind in ("time", "lane", "rank")}

    def columns(self) -> Iterator[tuple[str, Cells]]:
        pieces = defaultdict(list)
        for keys, (rows, values) in self._shapes.items():
            at = np.array(rows)
            for key, raw in zip(keys, zip(*values, strict=True), strict=True):
                pieces[label(key)].append(Cells(at, raw))
        for name, parts in pieces.items():
            if len(parts) == 1:
                yield name, parts[0]
            else:
                at = np.concatenate([part.rows for part in parts])
                joined = list(chain.from_iterable(part.raw for part in parts))
                order = np.argsort(at, kind="stable")
                yield name, Cells(at[order], [joined[index] for index in order.tolist()])


@lru_cache(maxsize=4096)
def evaluated(name: str) -> str:
    """The name of a number in a row that says it is an evaluation's."""
    said = _announced(name) == "eval"
    return name if said or role(name).kind != "metric" else f"val/{name}"


def table_of(
    records: Sequence[tuple[int, Record]], marks: Sequence[Mark] = (), lines: Sequence[Line] = ()
) -> Table:
    """One row for each record, which comes with its position."""
    rows = _Rows()
    for position, record in records:
        rows.add(position, record)
    return Table(
        np.array(rows.positions, np.int64),
        dict(rows.columns()),
        [*marks, *rows.marks],
        rows.launches,
        lines,
    )
