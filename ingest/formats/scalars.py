"""Decodes event records of one length all at once.

Two scalar events under one tag differ only in their time, step and value. So one record is parsed,
and gives the offsets at which the same three are read from every record whose other bytes equal its
own.
"""

from __future__ import annotations

from itertools import pairwise

import numpy as np
from msgspec import Struct
from numpy.typing import NDArray

from domain.curves import Curve, Floats, Ints
from ingest.formats.protobuf import Malformed
from ingest.formats.summaries import Event, read_event
from ingest.formats.tfrecords import fold

Rows = NDArray[np.uint8]  # a record in each, padded to whole 8-byte words

FEW = 8  # fewer records than this are quicker to parse one by one
_MAX_SHAPES = 16  # tried on one length; records that fit none are parsed one by one
_MAX_TEMPLATES = 100_000
_MIXER = np.uint64(0x9E3779B97F4A7C15)


class Template(Struct, frozen=True, eq=False):
    event: Event
    mask: bytes  # over the padded record: the bits that every record of this kind shares

    @classmethod
    def of(cls, record: bytes, length: int) -> Template | None:
        try:
            event = read_event(record[:length])
        except Malformed:
            return None
        if not event.plain:
            return None
        mask = np.full(len(record), 0xFF, np.uint8)
        mask[length:] = 0
        if event.time_field:
            mask[event.time_field.start : event.time_field.end] = 0
        if event.step_field:
            # These bits give the varint's length.
            mask[event.step_field.start : event.step_field.end] = 0x80
        for scalar in event.scalars:
            mask[scalar.offset : scalar.offset + int(scalar.dtype[2])] = 0
        return cls(event, mask.tobytes())


# By mask and masked record. The files of a project share their tags, so all decoders share these.
_TEMPLATES: dict[tuple[bytes, int], Template | None] = {}


class ScalarDecoder:
    def __init__(self) -> None:
        self._kinds: set[tuple[bytes, int]] = set()
        # The latest for each length, which the next records most likely share.
        self._masks: dict[int, bytes] = {}

    def __len__(self) -> int:
        """How many kinds of record it has seen."""
        return len(self._kinds)

    def decode(
        self, rows: Rows, length: int, positions: Ints
    ) -> tuple[list[tuple[str, Curve]], Ints]:
        """The points by tag, and the positions of the records that must be parsed one by one."""
        found: list[tuple[str, Curve]] = []
        odd = []
        for _ in range(_MAX_SHAPES):
            if len(rows) < FEW:
                break
            if (first := self.template_of(rows[0].tobytes(), length)) is None:
                odd.append(positions[:1])
                rows, positions = rows[1:], positions[1:]
                continue
            order, bounds = _alike(rows, first.mask)
            if order is not None:
                rows, positions = rows.take(order, axis=0), positions.take(order)
            steps, times = _steps(rows, first.event), _times(rows, first.event)
            values: dict[tuple[int, str], Floats] = {}
            left = []
            for low, high in pairwise(bounds):
                if (template := self._template(rows[low].tobytes(), length, first.mask)) is None:
                    left.append(np.arange(low, high))
                    continue
                for tag, offset, dtype in template.event.scalars:
                    if (offset, dtype) not in values:
                        values[offset, dtype] = _numbers(rows, offset, dtype)
                    curve = Curve(
                        steps[low:high],
                        values[offset, dtype][low:high],
                        times[low:high],
                        positions[low:high],
                    )
                    found.append((tag, curve))
            rest = np.concatenate([*left, positions[:0]])
            rest = rest[positions[rest].argsort()]
            rows, positions = rows[rest], positions[rest]
        return found, np.concatenate([*odd, positions])

    def template_of(self, record: bytes, length: int) -> Template | None:
        """Records of one kind get the same object. `record` is padded."""
        mask = self._masks.get(length)
        if mask and (known := self._template(record, length, mask)):
            return known
        if (new := Template.of(record, length)) is None:
            return None
        self._masks[length] = new.mask
        return self._template(record, length, new.mask)

    def _template(self, record: bytes, length: int, mask: bytes) -> Template | None:
        """A record's template, if it has this mask."""
        key = mask, int.from_bytes(record) & int.from_bytes(mask)
        if len(self._kinds) < _MAX_TEMPLATES:
            self._kinds.add(key)
        try:
            return _TEMPLATES[key]
        except KeyError:
            if len(_TEMPLATES) >= _MAX_TEMPLATES:
                _TEMPLATES.clear()
        template = Template.of(record, length)
        _TEMPLATES[key] = template = template if template and template.mask == mask else None
        return template


def _alike(rows: Rows, mask: bytes) -> tuple[Ints | None, list[int]]:
    """An order that groups the rows that are equal under a mask, and the groups' bounds."""
    varying = (fold(np.bitwise_or, rows) ^ fold(np.bitwise_and, rows)) & np.frombuffer(
        mask, np.uint64
    )
    keys = None
    for index in np.flatnonzero(varying):
        masked = rows.view(np.uint64)[:, index] & varying[index]
        # One word is its own key. Several are mixed into 64 bits, where a collision is beyond any
        # file's reach.
        keys = masked if keys is None else (keys ^ keys >> 29) * _MIXER + masked
    if keys is None:
        return None, [0, len(rows)]
    # Tags mostly come round in a fixed turn, which saves sorting.
    turn = int((keys[1:] == keys[0]).argmax()) + 1
    if np.array_equal(keys[turn:], keys[:-turn]) and turn * FEW < len(keys):
        order = np.arange(-(-len(keys) // turn) * turn).reshape(-1, turn).T.ravel()
        sizes = (len(keys) - np.arange(turn) - 1) // turn + 1
        return order[order < len(keys)], [0, *np.cumsum(sizes).tolist()]
    # Not by `np.unique` alone, which would import NumPy's masked arrays.
    known = np.unique(keys[: max(256, len(keys) // 16)], return_counts=True)[0]
    codes = known.searchsorted(keys).clip(max=len(known) - 1)
    return grouped(
        codes
        if np.array_equal(known.take(codes), keys)
        else np.unique(keys, return_inverse=True)[1]
    )


def grouped(codes: Ints) -> tuple[Ints, list[int]]:
    """The stable order that sorts small non-negative numbers, and the bounds of equal ones."""
    narrow = codes.astype(np.min_scalar_type(codes.max()))  # 8 and 16 bits get a radix sort
    order = narrow.argsort(kind="stable")
    ranked = narrow.take(order)
    return order, [0, *(np.flatnonzero(ranked[1:] != ranked[:-1]) + 1).tolist(), len(order)]


def _numbers(rows: Rows, offset: int, dtype: str) -> Floats:
    with np.errstate(invalid="ignore"):  # a signalling NaN is a value like any other
        return rows[:, offset : offset + int(dtype[2])].view(dtype)[:, 0].astype(np.float64)


def _times(rows: Rows, event: Event) -> Floats:
    return (
        _numbers(rows, event.time_field.start, "<f8")
        if event.time_field
        else np.full(len(rows), np.nan)
    )


def _steps(rows: Rows, event: Event) -> Ints:
    steps = np.zeros(len(rows), np.int64)
    if event.step_field:
        for offset in reversed(range(event.step_field.start, event.step_field.end)):
            steps <<= 7
            steps |= rows[:, offset] & 0x7F
    return steps
