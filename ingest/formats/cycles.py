"""Decodes a stretch of an event file in which the same tags come round again and again.

A training loop writes such stretches. They are tables, with a turn of the loop in each row, so
their records need neither searching for nor sorting, and each byte is fetched from memory once.
"""

from __future__ import annotations

from collections.abc import Callable, Iterator
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from domain.curves import Curve, Floats, Ints
from ingest.formats.scalars import Rows, Template
from ingest.formats.tfrecords import FOOTER, HEADER, add_up, length_at, padded

Words = NDArray[np.uint64]
SAMPLE = 256  # records in which a cycle is looked for
LEAST_TURNS = 256  # each record of a turn costs a few dozen calls, however many turns there are
_LONGEST = 1024  # bytes in a record of a few numbers
_BLOCK = 512 << 10  # bytes that are gone over several times, and stay in the nearest caches
_WORD = 8
_ABREAST = 8  # turns, which are a whole number of words


class _Record(NamedTuple):
    start: int  # in a turn
    length: int
    template: Template

    @property
    def body(self) -> int:
        return self.start + HEADER

    @property
    def end(self) -> int:
        return self.body + self.length + FOOTER

    def offsets(self) -> Iterator[int]:
        """Of its checksum and of each number, in a turn."""
        event = self.template.event
        fields = (field.start for field in (event.time_field, event.step_field) if field)
        for offset in (self.length, *fields, *(scalar.offset for scalar in event.scalars)):
            yield self.body + offset


class Cycle(NamedTuple):
    size: int  # in bytes
    curves: list[tuple[str, Curve]]


def cycle_at_start(
    data: memoryview, position: int, template_of: Callable[[bytes, int], Template | None]
) -> Cycle | None:
    """None if there is no long one, or if a checksum fails in it."""
    if len(data) < SAMPLE * LEAST_TURNS or not (turn := _first_turn(data, template_of)):
        return None
    size, offsets = turn[-1].end, [offset for record in turn for offset in record.offsets()]
    words, folded = _scan(data, turn, offsets)
    if (turns := words.shape[1]) < LEAST_TURNS:
        return None
    columns, curves = dict(zip(offsets, words, strict=True)), []
    starts = np.arange(position, position + turns * size, size)
    for record in turn:
        event, body = record.template.event, record.body
        checksums = columns[body + record.length].astype(np.uint32)
        if not add_up(folded[body : body + record.length], checksums):
            return None
        positions = starts + record.start
        if field := event.step_field:
            steps = _varints(columns[body + field.start], field.end - field.start)
        else:
            steps = np.zeros(turns, np.int64)
        if field := event.time_field:
            times = _numbers(columns[body + field.start], "<f8")
        else:
            times = np.full(turns, np.nan)
        for tag, offset, dtype in event.scalars:
            values = _numbers(columns[body + offset], dtype)
            curves.append((tag, Curve(steps, values, times, positions)))
    return Cycle(turns * size, curves)


def _first_turn(
    data: memoryview, template_of: Callable[[bytes, int], Template | None]
) -> list[_Record]:
    """The shortest run of records that the sample repeats, if there is one."""
    places, at = list[tuple[int, int]](), 0
    while len(places) < SAMPLE and at + HEADER + padded(_LONGEST) <= len(data):
        if (length := length_at(data, at)) is None or length > _LONGEST:
            return []
        places.append((at, length))
        at += HEADER + length + FOOTER
    if not _period([length for _, length in places]):
        return []
    records = []
    for start, length in places:
        record = bytes(data[start + HEADER : start + HEADER + padded(length)])
        if (template := template_of(record, length)) is None:
            return []
        if (field := template.event.step_field) and field.end - field.start > _WORD:
            return []
        records.append(_Record(start, length, template))
    return records[: _period([record.template for record in records])]


def _period(items: list[int] | list[Template]) -> int:
    counts = range(1, len(items) // 2)
    return next((n for n in counts if items[n] == items[0] and items[n:] == items[:-n]), 0)


def _scan(data: memoryview, turn: list[_Record], offsets: list[int]) -> tuple[Words, bytes]:
    """Goes on for as long as the turns differ from the first only in numbers and checksums.

    Returns the word at each offset of each of those turns, and the XOR of the turns.
    """
    size = turn[-1].end
    fixed = b"".join(
        b"\xff" * HEADER + record.template.mask[: record.length + FOOTER] for record in turn
    )
    count = (len(data) - _WORD) // size
    rows = np.frombuffer(data, np.uint8, count * size).reshape(count, size)
    mask = np.frombuffer(fixed, np.uint8)
    shared = rows[0] & mask
    by_offset: Words = np.ndarray((size, count), "<u8", data, strides=(1, size))
    words, folded = np.empty((len(offsets), count), np.uint64), np.zeros(size, np.uint8)
    picks, done, reach = np.array(offsets), 0, max(1, _BLOCK // (size * _ABREAST)) * _ABREAST
    while done < count:
        block = rows[done : min(count, done + reach)]
        ever, always = _folded(np.bitwise_or, block), _folded(np.bitwise_and, block)
        if ((ever ^ shared | always ^ shared) & mask).any():
            block = block[: (block & mask != shared).any(axis=1).argmax()]
            count = done + len(block)
        folded ^= _folded(np.bitwise_xor, block)
        turns = slice(done, done := done + len(block))
        words[:, turns] = by_offset[:, turns][picks]
    return words[:, :count], folded.tobytes()


def _folded(operation: np.ufunc, rows: Rows) -> Rows:
    """Rows combined into one. NumPy reduces narrow rows slowly, so they go several abreast."""
    if len(rows) > _ABREAST and not len(rows) % _ABREAST:
        wide = rows.reshape(-1, _ABREAST * rows.shape[1]).view(np.uint64)
        rows = operation.reduce(wide).view(np.uint8).reshape(_ABREAST, -1)
    return np.asarray(operation.reduce(rows))


def _numbers(words: Words, dtype: str) -> Floats:
    """The number with which each word starts."""
    with np.errstate(invalid="ignore"):  # a signalling NaN is a value like any other
        return words.view(dtype)[:: _WORD // np.dtype(dtype).itemsize].astype(np.float64)


def _varints(words: Words, size: int) -> Ints:
    signed = words.view(np.int64)
    numbers = signed & 0x7F
    for byte in range(1, size):
        numbers |= signed >> byte & 0x7F << 7 * byte
    return numbers
