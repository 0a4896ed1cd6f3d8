"""The framing of event files: a length, its checksum, the record, and the record's checksum."""

from __future__ import annotations

import re
import struct
from functools import cache, lru_cache

import numpy as np
from msgspec import Struct
from numpy.typing import NDArray

from domain.curves import Ints

HEADER, FOOTER = 12, 4
MAX_RECORD = 4 << 20  # a longer one is an image or a graph, and is passed over unread
_FEW_BYTES = 4096  # below this, walking the records costs less than setting up arrays
_MASK_DELTA = 0xA282EAD8
_HEADER = struct.Struct("<QI")
# A length from 1 byte to 4 GB.
_MAYBE_HEADER = re.compile(rb"(?=(?!\0{4}).{4}\0{4}.{4})", re.DOTALL)


def _table() -> list[int]:
    table = np.arange(256, dtype=np.uint32)
    for _ in range(8):
        table = (table >> 1) ^ (np.uint32(0x82F63B78) * (table & 1))
    return [int(entry) for entry in table]


_TABLE = _table()


def _crc(data: bytes | memoryview) -> int:
    """CRC-32C, which the standard library lacks."""
    crc, table = 0xFFFFFFFF, _TABLE
    for byte in data:
        crc = table[(crc ^ byte) & 0xFF] ^ (crc >> 8)
    return crc ^ 0xFFFFFFFF


def checksum(data: bytes | memoryview) -> int:
    crc = _crc(data)
    return ((crc >> 15 | crc << 17) + _MASK_DELTA) & 0xFFFFFFFF


@lru_cache(maxsize=4096)
def _length_checksum(length: int) -> int:
    return checksum(length.to_bytes(8, "little"))


@lru_cache(maxsize=4096)
def _crc_of_zeros(length: int) -> int:
    return _crc(bytes(length))


@cache
def _short_checksums() -> NDArray[np.uint64]:
    return np.array([_length_checksum(length) << 32 for length in range(256)], np.uint64)


def length_at(data: bytes | memoryview, at: int) -> int | None:
    """The length of the record that starts here; None if none does."""
    length, stored = _HEADER.unpack_from(data, at)
    return int(length) if length >> 32 == 0 and _length_checksum(length) == stored else None


def intact(data: memoryview, start: int, length: int) -> bool:
    end = start + HEADER + length
    return checksum(data[start + HEADER : end]) == int.from_bytes(
        data[end : end + FOOTER], "little"
    )


def unaligned(data: memoryview, dtype: str) -> NDArray[np.generic]:
    """A view in which item i starts at byte i."""
    return np.ndarray(max(0, len(data) - np.dtype(dtype).itemsize + 1), dtype, data, strides=(1,))


def padded(length: int) -> int:
    """The bytes of a record and its checksum, in whole words."""
    return -(-(length + FOOTER) // 8) * 8


def _unmasked(checksums: NDArray[np.uint32]) -> NDArray[np.uint32]:
    rotated = checksums - np.uint32(_MASK_DELTA)
    return np.bitwise_or(rotated >> 17, rotated << 15)


def add_up(folded: bytes, checksums: NDArray[np.uint32]) -> bool:
    """Whether some records of one length are all intact, given their XOR.

    A CRC is linear, so the XOR of the records has the XOR of their CRCs: one CRC checks them all.
    It would miss the same bits flipped in two records of one read, which is not how files break.
    """
    # Each CRC also holds a constant, which cancels in an even number of them.
    constant = 0 if len(checksums) % 2 else _crc_of_zeros(len(folded))
    return bool(_crc(folded) ^ constant == np.bitwise_xor.reduce(_unmasked(checksums)))


def intact_rows(rows: NDArray[np.uint8], length: int) -> NDArray[np.bool_] | None:
    """Which of some records of one length, each followed by its checksum, are intact; None if all
    are."""
    checksums = rows[:, length : length + FOOTER].view(np.uint32)[:, 0]
    if add_up(fold(np.bitwise_xor, rows).tobytes()[:length], checksums):
        return None
    crcs, table = np.full(len(rows), 0xFFFFFFFF, np.uint32), np.array(_TABLE, np.uint32)
    for column in rows.T[:length]:
        crcs[:] = table[(crcs ^ column) & 0xFF] ^ (crcs >> 8)
    good: NDArray[np.bool_] = ~crcs == _unmasked(checksums)
    return good


def fold(operation: np.ufunc, rows: NDArray[np.uint8]) -> NDArray[np.uint64]:
    """Rows of whole words combined into one.

    NumPy reduces narrow rows slowly, so they go 64 abreast.
    """
    words = rows.view(np.uint64)
    if whole := len(words) // 64 * 64:
        abreast = operation.reduce(words[:whole].reshape(whole // 64, -1))
        words = np.concatenate([abreast.reshape(64, -1), words[whole:]])
    return np.asarray(operation.reduce(words))


def _short_records(data: memoryview) -> tuple[Ints, Ints]:
    """Every place where a whole record of under 256 bytes seems to start, and its length.

    Such a length is followed by seven zero bytes, which hold exactly one aligned zero word after a
    word that is not zero.
    """
    words = np.frombuffer(data, np.uint32, len(data) // 4)
    zero = words[:-2] == 0
    before = np.flatnonzero(zero[1:] > zero[:-1])
    word = words.take(before)
    top = (
        (word > 0xFF).view(np.uint8)
        + (word > 0xFFFF).view(np.uint8)
        + (word > 0xFFFFFF).view(np.uint8)
    )
    starts, lengths = before * 4 + top, (word >> (top << 3)).astype(np.int64)
    # The next two words hold what is left of the zeros, and then the length's checksum.
    tails = words[3:].take(before).astype(np.uint64) << 32 | words[2:].take(before)
    good = tails << (32 - (top << 3)) == _short_checksums().take(lengths)
    good &= starts + lengths <= len(data) - HEADER - FOOTER
    return starts[good], lengths[good]


class Frames(Struct, frozen=True, eq=False):
    starts: Ints
    lengths: Ints
    losses: list[int]  # where stretches that hold no record begin
    end: int  # beyond the data if the last record is being passed over
    lost: bool  # whether it ends inside such a stretch


def frames(data: memoryview, lost: bool) -> Frames:
    """The records in some bytes. After damage, reading goes on at the next valid header."""
    starts, lengths = (
        _short_records(data) if len(data) >= _FEW_BYTES else (np.zeros(0, np.int64),) * 2
    )
    ends = starts + lengths + (HEADER + FOOTER)
    # Most records follow one another. Only where that chain breaks is there anything to do one at a
    # time.
    breaks = np.append(np.flatnonzero(ends[:-1] != starts[1:]) + 1, len(starts))
    chains: list[slice] = []
    singles: list[tuple[int, int]] = []
    losses, at = list[int](), 0
    while at + HEADER <= len(data):
        if (length := length_at(data, at)) is None:
            losses += [] if lost else [at]
            lost, at = True, _next_header(data, at + 1)
        elif (
            length < 256
            and len(starts)
            and (index := starts.searchsorted(at)) < len(starts)
            and starts[index] == at
        ):
            chains.append(slice(index, breaks[breaks.searchsorted(index, "right")]))
            lost, at = False, int(ends[chains[-1].stop - 1])
        elif length > MAX_RECORD or at + HEADER + length + FOOTER <= len(data):
            singles += [(at, length)] if length <= MAX_RECORD else []
            lost, at = False, at + HEADER + length + FOOTER
        else:
            break
    extra = np.array(singles, np.int64).reshape(-1, 2)
    starts = np.concatenate([*(starts[chain] for chain in chains), extra[:, 0]])
    lengths = np.concatenate([*(lengths[chain] for chain in chains), extra[:, 1]])
    return Frames(starts, lengths, losses, at, lost)


def _next_header(data: memoryview, at: int) -> int:
    found = (
        match.start()
        for match in _MAYBE_HEADER.finditer(data, at)
        if length_at(data, match.start()) is not None
    )
    return next(found, max(at, len(data) - HEADER + 1))
