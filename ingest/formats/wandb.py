"""The run-<id>.wandb file that W&B's client writes, online or not.

It holds protobuf records in LevelDB's log format.
"""

from __future__ import annotations

import re
import struct
import zlib
from collections.abc import Iterator
from contextlib import suppress
from typing import NamedTuple

import msgspec
from msgspec import Struct

from domain.logs import CLEAN_EXIT, Line, Mark
from ingest.formats.base import Context, Format, Parsed
from ingest.formats.json_lines import parse_json
from ingest.formats.protobuf import FIXED64, VARINT, Malformed, Message
from ingest.formats.records import Record, table_of
from ingest.formats.settings import setting_marks
from ingest.formats.state import restore, stored
from ingest.formats.tables import TableReader, TableState, label

MAGIC = b":W&B"
_FILE_HEADER, _BLOCK = 7, 32 << 10
_FRAGMENT = struct.Struct("<IHB")  # checksum, length, kind
_FULL, _FIRST, _MIDDLE, _LAST = 1, 2, 3, 4
_MAX_RECORD = 16 << 20
# Fields of wandb_internal.proto's Record.
_HISTORY, _SUMMARY, _OUTPUT, _CONFIG, _RAW_OUTPUT, _RUN, _EXIT = 2, 3, 4, 5, 13, 17, 18
_RUN_FACTS = {"run_id": 1, "run_name": 8, "hosts": 13}  # and of its RunRecord
_LINE_WIDTH = 1000  # characters kept of a line of output
_ESCAPES = re.compile(r"\x1b\[[0-?]*[ -/]*[@-~]|[\x00-\x08\x0b\x0c\x0e-\x1f\x7f]")
# Of the client's own keys, which begin with "_", the others are bookkeeping.
_OWN_KEYS = ("_step", "_timestamp")


def _recognise(head: bytes, context: Context) -> bool | None:
    return head.startswith(MAGIC) or (None if MAGIC.startswith(head) else False)


class _State(msgspec.Struct, omit_defaults=True):
    table: TableState = msgspec.field(default_factory=TableState)
    lost: bool = False
    lines: int = 0  # of captured output
    unended: dict[int, str] = {}  # by stream: a line whose end is still to come


class _Found(Struct):
    """What one read has given so far."""

    rows: list[tuple[int, Record]] = []
    marks: list[Mark] = []
    lines: list[Line] = []


def _items(message: Message) -> Record:
    """History and config items have the same fields: a key or a path of keys, and a value."""
    items = {}
    for item in message.children(1):
        with suppress(ValueError):
            items[item.text(1) or "/".join(item.texts(2))] = _value(item)
    return items


def _value(item: Message) -> object:
    # Newer clients write numbers as such, and older ones everything as JSON.
    if held := item.field(6, FIXED64):
        return struct.unpack_from("<d", item.data, held.start)[0]
    if item.field(5, VARINT):
        return (item.integer(5) % 2**64 >> 1) ^ -(item.integer(5) & 1)  # zigzag
    return parse_json(item.text(16).encode())


def _row(history: Message) -> Record:
    items = _items(history)
    if history.field(2):
        items.setdefault("_step", history.child(2).integer(1))
    # Histograms, images and tables are mappings with a "_type".
    media = {key.removesuffix("/_type") for key in items if key.endswith("/_type")}
    media |= {key for key, value in items.items() if isinstance(value, dict) and "_type" in value}
    wanted = (key for key in items if key in _OWN_KEYS or not key.startswith("_"))
    return {
        key: items[key]
        for key in wanted
        if key not in media and key.rpartition("/")[0] not in media
    }


def _config(message: Message) -> Record:
    return {key: value for key, value in _items(message).items() if not key.startswith("_wandb")}


class _Parser:
    def __init__(self, state: bytes, context: Context) -> None:
        self._state = restore(state, _State)
        self._reader = TableReader(self._state.table, context)

    def state(self) -> bytes:
        return stored(self._state)

    def feed(self, data: bytes, position: int, last: bool) -> Parsed:
        found, consumed = _Found(), 0
        for start, end, record in _records(data, position):
            consumed = end - position
            try:
                if record is None:
                    raise Malformed
                if record:
                    self._read(start, Message(record), found)
                    self._state.lost = False
            except Malformed:
                if not self._state.lost:
                    found.marks.append(Mark(start, "gap", text="a damaged record"))
                self._state.lost = True
        table = table_of(found.rows, found.marks, found.lines)
        if "train/global_step" in table.columns:
            self._state.table.framework = "hf-trainer"
        return Parsed(consumed, self._reader.read(table))

    def _read(self, position: int, record: Message, found: _Found) -> None:
        if record.field(_HISTORY):
            found.rows.append((position, _row(record.child(_HISTORY))))
        elif record.field(_SUMMARY):
            # A Trainer puts its closing figures here. Several may train in one W&B run.
            if any(item.text(1) == "train_runtime" for item in record.child(_SUMMARY).children(1)):
                found.rows.append((position, {"event": "finish"}))
        elif record.field(_CONFIG):
            found.marks += setting_marks(_config(record.child(_CONFIG)), position)
        elif record.field(_RUN):
            run = record.child(_RUN)
            # The tracker's own facts come last, so that they win over the config's.
            found.marks += setting_marks(_config(run.child(4)), position)
            for key, number in _RUN_FACTS.items():
                if text := label(run.text(number)):
                    found.marks.append(Mark(position, "fact", key=key, text=text))
        elif record.field(_RAW_OUTPUT) or record.field(_OUTPUT):
            output = record.child(_RAW_OUTPUT if record.field(_RAW_OUTPUT) else _OUTPUT)
            found.lines += self._lines(position, output)
        elif record.field(_EXIT):
            self._exit(position, record.child(_EXIT), found)

    def _lines(self, position: int, output: Message) -> Iterator[Line]:
        """The lines that a piece of output ends, as a terminal would show them."""
        state, stream, stamp = self._state, output.integer(1), output.child(2)
        time = stamp.integer(1) + stamp.integer(2) / 1e9 or None
        *ended, rest = (state.unended.pop(stream, "") + output.text(3)).split("\n")
        if rest:
            state.unended[stream] = _shown(rest) + "\r" * rest.endswith("\r")
        for index, raw in enumerate(ended):
            state.lines += 1
            if text := _ESCAPES.sub("", _shown(raw)).rstrip():
                # Each line takes a byte of the record at least, so no two share a position.
                yield Line(position + index, state.lines, text[:_LINE_WIDTH], time)

    def _exit(self, position: int, ending: Message, found: _Found) -> None:
        code, goes_on = ending.integer(1), ending.integer(3)
        if goes_on:  # one of several writers has left
            return
        found.marks.append(Mark(position, "exit", text=str(code)))
        if code == 0:  # as also when a notebook closes the run after Ctrl-C
            found.marks.append(Mark(position, "finish", key=CLEAN_EXIT))


def _shown(line: str) -> str:
    """What is left of a line after a progress bar has drawn over it."""
    return line.rstrip("\r").rpartition("\r")[2][: 2 * _LINE_WIDTH]


class _Fragment(NamedTuple):
    start: int
    end: int
    kind: int | None  # None for damage, which reaches to the end of its block
    body: bytes


def _fragments(data: bytes, position: int) -> Iterator[_Fragment]:
    """Those that are whole. None crosses the end of a block."""
    at, stop = position or _FILE_HEADER, position + len(data)
    while True:
        if (room := _BLOCK - at % _BLOCK) < _FRAGMENT.size:
            at, room = at + room, _BLOCK  # padding
        if at + _FRAGMENT.size > stop:
            return
        checksum, length, kind = _FRAGMENT.unpack_from(data, at - position)
        end = at + _FRAGMENT.size + length
        plausible = _FULL <= kind <= _LAST and end <= at + room
        if plausible and end > stop:
            return
        body = data[at - position + _FRAGMENT.size : end - position]
        if not plausible or zlib.crc32(body, zlib.crc32(bytes([kind]))) != checksum:
            kind, end = None, at + room  # the next place that is known to start a fragment
        if end > stop:
            return
        yield _Fragment(at, end, kind, body)
        at = end


def _records(data: bytes, position: int) -> Iterator[tuple[int, int, bytes | None]]:
    """Each record's start, end and bytes, joined from its fragments; None for damage."""
    start, pieces = position, list[bytes]()
    for at, end, kind, body in _fragments(data, position):
        if kind in (_FULL, _FIRST):
            if pieces:
                yield start, at, None
            start, pieces = at, [body]
        elif kind and pieces and end - start <= _MAX_RECORD:
            pieces.append(body)
        else:
            yield (start if pieces else at), end, None
            pieces = []
        if pieces and kind in (_FULL, _LAST):
            yield start, end, b"".join(pieces)
            pieces = []


WANDB = Format("wandb", "W&B local run files (.wandb)", "binary", _recognise, _Parser)
