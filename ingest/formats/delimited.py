"""CSV and its relatives, as programs write them and as spreadsheets save them again."""

from __future__ import annotations

import csv
import re
from collections.abc import Iterator, Sequence
from itertools import accumulate, islice

import msgspec
import numpy as np

from domain.errors import LogError
from domain.logs import Mark, SegmentChunk
from domain.metrics import is_validation_file
from ingest.formats import cells
from ingest.formats.base import Context, Format, Parsed
from ingest.formats.columns import looks_like_log, role
from ingest.formats.downloads import download_of
from ingest.formats.state import restore, stored
from ingest.formats.tables import Cells, Table, TableReader, TableState, label

DELIMITERS = ",;\t|"
MAX_ROW = 16 << 20  # bytes; 50,000 columns with long names fit
_TITLE_ROWS = 40  # how far down a header may stand in a file that is named as a table
_TITLE_ROWS_ELSEWHERE = 3  # further down in any other file, it is a table inside a text log
_PROSE = 80  # characters: longer than any label
# An open quote is given this many bytes to close before it counts as a stray one.
_TRAILING_ROW = 64 << 10
_NUMERIC = b"0123456789+-.eE,\r\n"
_GROUPED = re.compile(
    r"[-+]?[1-9]\d{0,2}(?:([,."
    r" '\N{NO-BREAK SPACE}\N{NARROW NO-BREAK SPACE}’])\d{3})(?:\1\d{3})*([.,]\d+)?"
)
_DECIMAL_COMMA = re.compile(r"[-+\N{MINUS SIGN}]?\d*,\d+(?:[eE][-+]?\d+)?\s*%?")
_HOLDS_VALUE = re.compile(r"[=:]\s*[-\d]|\s\d+\.\d+$")
_NUMBER_TROUBLE = re.compile(r"\d[, '\N{NO-BREAK SPACE}\N{NARROW NO-BREAK SPACE}’]\d")


class _State(msgspec.Struct, omit_defaults=True):
    table: TableState = msgspec.field(default_factory=TableState)
    header: list[str] = []
    delimiter: str = ","
    decimal: str = ""  # "," or "." once a number has shown which
    line: int = 0


def _split(line: str, delimiter: str) -> list[str]:
    if '"' not in line:
        return line.split(delimiter)
    try:
        return next(csv.reader([line], delimiter=delimiter, skipinitialspace=True), [])
    except csv.Error:
        return []


def _header(line: str, context: Context) -> tuple[str, list[str]] | None:
    """The delimiter and names, if this line heads a training log."""
    one_column = not any(map(line.__contains__, DELIMITERS))
    if line.lstrip().startswith(("{", "[")) or (one_column and not _named_as_table(context)):
        return None
    delimiter = max(DELIMITERS, key=lambda mark: len(_split(line, mark)))
    names = [label(name) for name in _split(line.lstrip("# "), delimiter)]
    if any(_HOLDS_VALUE.search(name) or cells.number(name) is not None for name in names):
        return None
    if len(names) == 1 and (role(names[0]).kind != "metric" or not _named_as_table(context)):
        return None
    if (download := download_of(context.path)).names(names) != names:
        return delimiter, download.names(names)
    return (delimiter, names) if looks_like_log(names, context.options.aliases) else None


def _named_as_table(context: Context) -> bool:
    return context.path.lower().endswith((".csv", ".tsv"))


def _rows(data: bytes, last: bool) -> Iterator[bytes]:
    """The whole rows, with their line ends. A quoted cell may hold line ends."""
    lines = data.splitlines(keepends=True)
    if lines and not last and not lines[-1].endswith(b"\n"):
        lines.pop()  # a lone CR may yet be followed by LF
    if b'"' not in data:
        yield from lines
        return
    index = 0
    while index < len(lines):
        end, size = index + 1, 0
        if lines[index].count(b'"') % 2:
            while end < len(lines) and size < _TRAILING_ROW and lines[end].count(b'"') % 2 == 0:
                end, size = end + 1, size + len(lines[end])
            if end == len(lines) and size < _TRAILING_ROW and not last:
                break
            end = end + 1 if end < len(lines) and size < _TRAILING_ROW else index + 1
        yield b"".join(lines[index:end])
        index = end


def _text(row: bytes) -> str:
    return row.decode(errors="replace").strip("\r\n\0")


def _recognise(head: bytes, context: Context) -> bool | None:
    named = _named_as_table(context)
    lines = (text for row in _rows(head, False) if (text := _text(row)).strip(DELIMITERS + ' "'))
    allowed = 1 + (_TITLE_ROWS if named else _TITLE_ROWS_ELSEWHERE)
    seen = 0
    for line in islice(lines, allowed):
        seen += 1
        if found := _header(line, context):
            delimiter, names = found
            if (first := next(lines, None)) is None:
                return True if named else None
            row = _split(first, delimiter)
            if not named and (
                len(row) != len(names) or not any(cells.number(cell) is not None for cell in row)
            ):
                return False
            return (
                looks_like_log(names, context.options.aliases, prose=True)
                or max(map(len, row), default=0) < _PROSE
            )
    return None if seen == 0 or (named and seen < allowed) else False


def _decimal_mark(cell: str) -> str:
    """The decimal mark that a cell shows beyond doubt, if it does."""
    if grouped := _GROUPED.fullmatch(cell):
        return (grouped[2] or "")[:1]
    if _DECIMAL_COMMA.fullmatch(cell):
        return ","
    return "." if "." in cell and cells.number(cell) is not None else ""


class _Parser:
    def __init__(self, state: bytes, context: Context) -> None:
        self._state, self._context = restore(state, _State), context
        download = download_of(context.path)
        self._reader = TableReader(
            self._state.table,
            context,
            download.facts,
            download.evaluation or is_validation_file(context.path),
        )

    def state(self) -> bytes:
        return stored(self._state)

    def feed(self, data: bytes, position: int, last: bool) -> Parsed:
        if not last and (table := self._regular(block := data[: data.rfind(b"\n") + 1], position)):
            return Parsed(len(block), self._read(table))
        rows = list(_rows(data, last))
        starts = list(accumulate(map(len, rows), initial=position))
        if len(data) - (starts[-1] - position) > MAX_ROW:
            raise LogError(f"a row is longer than {MAX_ROW >> 20} MB")
        segments = [chunk for table in self._tables(rows, starts) for chunk in self._read(table)]
        return Parsed(starts[-1] - position, segments)

    def _regular(self, block: bytes, position: int) -> Table | None:
        """Rows of nothing but numbers and commas, as a program writes them, split all at once."""
        state, width = self._state, len(self._state.header)
        if not block or not width or state.delimiter != "," or block.translate(None, _NUMERIC):
            return None
        codes = np.frombuffer(block, np.uint8)
        marks = np.flatnonzero((codes == ord(",")) | (codes == ord("\n")))
        ends = marks[width - 1 :: width]
        if len(marks) != width * block.count(b"\n") or (codes[ends] != ord("\n")).any():
            return None
        starts = np.append(0, ends[:-1] + 1)
        if block.count(b"\r") != block.count(b"\r\n") or (codes[starts] > ord("9")).any():
            return None
        flat = block.decode().replace("\r", "").replace("\n", ",").split(",")[:-1]
        rows = np.arange(len(starts))
        state.line += len(rows)
        return Table(
            starts + position,
            {name: Cells(rows, flat[state.header.index(name) :: width]) for name in state.header},
        )

    def _read(self, table: Table) -> list[SegmentChunk]:
        if any(name.endswith("__MIN") for name in table.columns):
            self._state.table.framework = "wandb"
        return self._reader.read(table)

    def _tables(self, lines: Sequence[bytes], starts: Sequence[int]) -> Iterator[Table]:
        """One table for the rows under each header."""
        state = self._state
        rows: list[list[str]] = []
        positions: list[int] = []
        gaps: list[Mark] = []
        for number, (raw, start) in enumerate(zip(lines, starts, strict=False), state.line + 1):
            line = _text(raw)
            row = _split(line, state.delimiter)
            has_number = line[:1].isdigit() or any(cell[:1].isdigit() for cell in row)
            if not (state.header and has_number) and (found := _header(line, self._context)):
                yield self._table(rows, positions, gaps)
                rows, positions, gaps = [], [], []
                state.delimiter, state.header = found
            elif not state.header:
                continue
            elif len(row) > len(state.header) and "".join(row[len(state.header) :]).strip():
                is_first = not rows and not state.table.lanes
                gaps.append(self._misfit(start, number, len(row), is_first))
            elif (tidy := self._tidy(line, row, number)) is not None:
                rows.append(tidy)
                positions.append(start)
        state.line += len(lines)
        yield self._table(rows, positions, gaps)

    def _tidy(self, line: str, row: list[str], number: int) -> list[str] | None:
        """A cell under each name, with plain numbers; None for a row such as "Total" or "Mean"."""
        state, width = self._state, len(self._state.header)
        if len(row) != width:
            row = (row + [""] * width)[:width]
        by_hand = state.delimiter != "," or '"' in line or " " in line or not line.isascii()
        if by_hand and (not state.decimal or "." in line or _NUMBER_TROUBLE.search(line)):
            row = self._plain(row, number)
        if line[:1].isalpha() and role(state.header[0]).kind in ("step", "epoch"):
            return None if cells.number(row[0]) is None else row
        return row

    def _misfit(self, position: int, number: int, size: int, is_first: bool) -> Mark:
        """A gap for a row with too many cells. If it is the first row, the file is refused."""
        fault = f"line {number} has {size} cells under {len(self._state.header)} names"
        if is_first:
            raise LogError(
                f"{fault}; if its numbers hold commas, quote them or save the file with semicolons"
            )
        return Mark(position, "gap", text=fault)

    def _table(
        self, rows: Sequence[list[str]], positions: Sequence[int], gaps: Sequence[Mark]
    ) -> Table:
        everywhere = np.arange(len(rows))
        columns: dict[str, Cells] = {}
        for name, raw in zip(self._state.header, zip(*rows, strict=True), strict=False):
            columns.setdefault(name, Cells(everywhere, raw))
        return Table(np.array(positions, np.int64), columns, gaps)

    def _plain(self, row: list[str], number: int) -> list[str]:
        """A row with a decimal point in its numbers, and no thousands separators."""
        state = self._state
        split = [cells.split_unit(cell.strip()) for cell in row]
        if not state.decimal:
            bare = [cell for cell, unit in split if not unit]
            state.decimal = next(filter(None, map(_decimal_mark, reversed(bare))), "")
        plain = []
        for (cell, unit), name in zip(split, state.header, strict=True):
            # To a spreadsheet a number with a unit is text, so it keeps the program's point.
            as_printed = unit and "," not in cell
            plain.append(
                f"{cell if as_printed else self._spelled(cell, name, number)} {unit}".rstrip()
            )
        return plain

    def _spelled(self, cell: str, name: str, number: int) -> str:
        state = self._state
        if not (grouped := _GROUPED.fullmatch(cell)):
            return cell.replace(",", ".") if _DECIMAL_COMMA.fullmatch(cell) else cell
        mark = grouped[1]
        if not grouped[2] and cell.count(mark) == 1 and mark in ",." and role(name).kind != "step":
            # 1,234 is either a little over one or over a thousand.
            if not state.decimal and mark == "," and state.delimiter != ";":
                raise LogError(
                    f'line {number}: "{cell}" under "{name}" could be a fraction or thousands; save'
                    " it with a point"
                )
            if (state.decimal or mark) == mark:
                return cell.replace(",", ".")
        if mark == "." and state.decimal != "," and cell.endswith(".000") and cell.count(".") == 1:
            return cell  # a step printed as a float
        return cell.replace(mark, "").replace(",", ".")


CSV = Format(
    "csv",
    "CSV: home-made, Lightning, Keras, W&B exports, TensorBoard downloads",
    "text",
    _recognise,
    _Parser,
)
