"""One JSON object a line: home-made logs, LLaMA-Factory, ms-swift, mmengine, verl and W&B."""

from __future__ import annotations

import json
import re
from collections.abc import Iterator

import msgspec

from domain.errors import LogError
from domain.logs import Mark
from ingest.formats.base import Context, Format, Parsed
from ingest.formats.cells import number
from ingest.formats.frameworks import framework_of
from ingest.formats.records import Record, is_log_record, table_of
from ingest.formats.state import restore, stored
from ingest.formats.tables import TableReader, TableState

MAX_LINE = 64 << 20  # ms-swift's last line holds a run's whole history
_OPENING = 50  # records that may come before the first one with a loss
_OPENING_BYTES = 32 << 10
_TELLTALES = {"data_time": "mmengine"}
_COMMENTS = (b"#", b"//")
_NUMBER_FIELD = re.compile(rb'"\s*:\s*-?\d')
_WIDE = 10_000  # numbers in a line whose end is out of sight; no dataset's record has so many names
_PADDING = b" \t\r\n\0,\x1e"

_decode = msgspec.json.Decoder().decode


def parse_json(data: bytes) -> object:
    """Raises ValueError. Python writes NaN and Infinity, which only its own slower parser reads."""
    try:
        try:
            return _decode(data)
        except (msgspec.DecodeError, UnicodeDecodeError):
            return json.loads(data.decode(errors="replace"))
    except RecursionError:
        raise ValueError("nested too deeply") from None


def _record(line: bytes) -> Record | None:
    try:
        record = parse_json(line)
    except ValueError:
        # Typed by hand.
        if (tidy := line.removesuffix(b"}").rstrip()).endswith(b",") and line.endswith(b"}"):
            return _record(tidy.rstrip(b", ") + b"}")
        # A launch that died in mid-line leaves half a record before its successor's first.
        start = line.rfind(line[: line.find(b":") + 1], 1)
        return _record(line[start:]) if start > 0 and line.startswith(b'{"') else None
    return record if isinstance(record, dict) else None


def _lines(data: bytes, last: bool) -> Iterator[tuple[int, bytes]]:
    at = 0
    lines = data.splitlines(keepends=True)
    for line in lines if last or data.endswith(b"\n") else lines[:-1]:
        yield at, line
        at += len(line)


def _recognise(head: bytes, context: Context) -> bool | None:
    path = context.path.lower()
    if path.endswith(".json") and b"\n" not in head.strip():
        return False if head.strip(_PADDING) else None  # one object is a result, not a log
    named = path.endswith((".jsonl", ".ndjson"))
    if not named and head.lstrip(_PADDING)[:1] not in b"{#/":
        return False
    seen = 0
    for _, raw in _lines(head, True):
        if not (line := raw.strip(_PADDING)) or line.startswith(_COMMENTS):
            continue
        record = _record(line) if line.startswith(b"{") else None
        if record is None and line.startswith(b"{") and not raw.endswith((b"\n", b"\r")):
            if len(_NUMBER_FIELD.findall(line)) >= _WIDE:
                return True
            break
        if (verdict := _verdict(record, named, context)) is not None:
            return verdict
        if (seen := seen + 1) > _OPENING:
            return False
    may_yet_be = named or not (seen or head.lstrip().startswith(_COMMENTS))
    return None if may_yet_be and len(head) < _OPENING_BYTES else False


def _verdict(record: Record | None, named: bool, context: Context) -> bool | None:
    """What one whole line says of its file. One `named` as JSON Lines may hold stray text."""
    if record is None:
        return None if named else False
    if "log_history" in record:
        return False
    return is_log_record(record, context.options.aliases) or None


class _State(msgspec.Struct, omit_defaults=True):
    table: TableState = msgspec.field(default_factory=TableState)
    line: int = 0
    lost: bool = False  # whether the line before was no record
    finished: bool = False


class _Parser:
    def __init__(self, state: bytes, context: Context) -> None:
        self._state = restore(state, _State)
        self._reader = TableReader(self._state.table, context)

    def state(self) -> bytes:
        return stored(self._state)

    def feed(self, data: bytes, position: int, last: bool) -> Parsed:
        state, records, marks, consumed = self._state, [], list[Mark](), 0
        for at, line in _lines(data, last):
            consumed, state.line = at + len(line), state.line + 1
            if not (text := line.strip(_PADDING)) or text.startswith(_COMMENTS):
                continue
            if (record := _record(text)) is not None:
                records.append((position + at, record))
                # ms-swift's "10/438"
                if isinstance(share := record.get("global_step/max_steps"), str):
                    record["max_steps"] = share.partition("/")[2]
                marks += self._finish(position + at, record) if "current_steps" in record else ()
            elif not state.lost and line.endswith((b"\n", b"\r")):
                marks.append(
                    Mark(position + at, "gap", text=f"line {state.line} is not a JSON object")
                )
            state.lost = record is None
        if len(data) - consumed > MAX_LINE:
            raise LogError(f"line {state.line + 1} is longer than {MAX_LINE >> 20} MB")
        table = table_of(records, marks)
        state.table.framework = state.table.framework or framework_of(table.columns, _TELLTALES)
        return Parsed(consumed, self._reader.read(table))

    def _finish(self, position: int, record: Record) -> list[Mark]:
        """LLaMA-Factory's last record stands at the last step and holds no loss."""
        was = self._state.finished
        at_end = number(record["current_steps"]) == number(record.get("total_steps")) is not None
        self._state.finished = at_end and (
            was or (record.get("loss") is None and record.get("eval_loss") is None)
        )
        return [Mark(position, "finish")] if self._state.finished and not was else []


JSON_LINES = Format(
    "jsonl", "JSON Lines: home-made, LLaMA-Factory, ms-swift, mmengine", "text", _recognise, _Parser
)
